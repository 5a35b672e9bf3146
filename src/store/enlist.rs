//! Putting a member on the roster, or waking one that is there. The supervisor does the rest.

use anyhow::{Result, bail};

use super::events::{self, Happening};
use super::ids::ActionId;
use super::inbox::{self, Attempt};
use super::member::Journal;
use super::message::Message;
use super::policy::Grant;
use super::roster::{Roster, Seat, Want};
use super::{Team, approvals, presence};
use crate::config::{Boss, Name, Settings, invalid};
use crate::os::{crash, fs};
use crate::text;

pub struct Spawn {
    pub name: Name,
    pub by: Boss,
    pub id: ActionId,
    /// What is asked for. An empty role, or no model, leaves an old member's as it was.
    pub terms: Grant,
    pub prompt: Option<Message>,
}

/// Returns the member's seat, and whether it is new.
pub fn spawn(team: &Team, settings: &Settings, request: &Spawn, attempt: Attempt) -> Result<(Seat, bool)> {
    let Spawn { name, by, id, .. } = request;
    if name.is_reserved() {
        return Err(invalid(format!("the name '{name}' is reserved; choose another")));
    }
    if request.terms.role.len() > 200 {
        return Err(invalid("a role is a word or a few; put instructions in the prompt"));
    }
    let (seat, is_new) = Roster::update(team, |roster| {
        let old = roster.find(name).cloned();
        match &old {
            Some(seat) if seat.spawn_id.as_ref() == Some(id) => {
                return Ok((seat.clone(), seat.generation == 1));
            }
            Some(_) if is_working(team, name)? => {
                bail!("{name} is working. Send it a message, or wait until it is idle")
            }
            None if *by == Boss::Lead => check_room(team, settings, roster)?,
            _ => {}
        }
        let old_grant = match &old {
            Some(seat) => Some(
                Grant::read(team, name)?.unwrap_or(Grant { role: seat.role.clone(), ..Grant::default() }),
            ),
            None => None,
        };
        let grant = terms(settings, request, old_grant.as_ref());
        fs::create_private_dir(&team.member_dir(name))?;
        if grant.require_plan && old_grant.as_ref().is_some_and(|old| !old.require_plan) {
            approvals::lapse(team, name)?;
        }
        grant.write(team, name)?;
        // Before the seat, or the member could start and claim a task ahead of its instructions.
        request.prompt.as_ref().map(|prompt| inbox::send(team, name, prompt, attempt)).transpose()?;
        crash::point("spawn.prompted");
        if old.is_none() {
            roster.members.push(Seat::new(name.clone(), &grant.role));
        }
        let seat = roster.seat_mut(name)?;
        let same_terms = |old: &Grant| Grant { by_user: grant.by_user, ..old.clone() } == grant;
        if old_grant.as_ref().is_none_or(same_terms) && seat.want == Want::Running {
            seat.ask_for()
        } else {
            seat.ask_for_restart()
        }
        (seat.role, seat.spawn_id) = (grant.role, Some(id.clone()));
        if old.is_none() {
            events::publish(team, name, Happening::Spawned { role: seat.role.clone(), by: by.name() });
        }
        Ok((seat.clone(), old.is_none()))
    })?;
    crash::point("spawn.seated");
    Ok((seat, is_new))
}

fn is_working(team: &Team, name: &Name) -> Result<bool> {
    Ok(presence::holder(team, name).is_some() && Journal::open(team.journal(name))?.state().is_working())
}

/// `max_members` counts the seats that the lead's model filled.
fn check_room(team: &Team, settings: &Settings, roster: &Roster) -> Result<()> {
    let is_users = |seat: &&Seat| matches!(Grant::read(team, &seat.name), Ok(Some(grant)) if grant.by_user);
    let leads: Vec<&Name> =
        roster.members.iter().filter(|seat| !is_users(seat)).map(|seat| &seat.name).collect();
    if leads.len() >= settings.max_members {
        bail!(
            "the limit of max_members = {} is reached. Reuse a teammate: {}",
            settings.max_members,
            text::join(leads, ", ")
        );
    }
    Ok(())
}

fn terms(settings: &Settings, request: &Spawn, old: Option<&Grant>) -> Grant {
    let (asked, before) = (&request.terms, old.cloned().unwrap_or_default());
    let role =
        [asked.role.trim(), &before.role].into_iter().find(|role| !role.is_empty()).unwrap_or("teammate");
    let mut grant = Grant {
        role: role.to_owned(),
        model: asked.model.clone().or(before.model.clone()),
        permissions: asked.permissions.or(before.permissions),
        require_plan: asked.require_plan || before.require_plan,
        by_user: before.by_user || old.is_none() && request.by == Boss::User,
    };
    // Another role must not be the lead's way around the terms that a member already has.
    if request.by == Boss::Lead && old.is_some() && grant.role != before.role {
        let profile = |grant: &Grant| grant.over(settings.profile(&request.name, &grant.role));
        let mode = |grant: &Grant| profile(grant).permissions.unwrap_or(settings.permissions);
        grant.permissions = Some(mode(&before)).filter(|old| *old < mode(&grant)).or(grant.permissions);
        grant.require_plan |= profile(&before).require_plan;
        if before.by_user {
            grant.role = before.role;
        }
    }
    grant
}

/// As a lead starts: seats the members that `team.toml` declares, and wants the paused again.
pub fn muster(team: &Team, settings: &Settings) -> Result<()> {
    Roster::update(team, |roster| {
        for (name, declared) in
            settings.members.iter().filter_map(|member| Some((member.name.as_ref()?, member)))
        {
            let old = Grant::read(team, name)?.unwrap_or_default();
            let role = declared.role.clone().unwrap_or_else(|| "teammate".into());
            Grant { role: role.clone(), by_user: true, ..old }.write(team, name)?;
            if let Ok(seat) = roster.seat_mut(name) {
                seat.role = role;
                continue;
            }
            let mut seat = Seat::new(name.clone(), &role);
            seat.ask_for();
            roster.members.push(seat);
            events::publish(team, name, Happening::Spawned { role, by: Name::user() });
        }
        for seat in &mut roster.members {
            fs::create_private_dir(&team.member_dir(&seat.name))?;
            if seat.want == Want::Paused {
                seat.want = Want::Running;
            }
        }
        Ok(())
    })
}
