//! Putting a member on the roster, or waking one that is there. The supervisor does the rest.

use anyhow::{Result, bail};

use super::{asking, profile};
use crate::config::project::agents;
use crate::config::{Boss, Flags, Name, Settings, TEAM_LEAD, invalid};
use crate::os::{crash, fs};
use crate::store::events::EventKind;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::Message;
use crate::store::journal::Journal;
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::terms::Terms;
use crate::store::{Team, events, inbox, member_lock};
use crate::text;

pub struct SpawnRequest {
    pub name: Name,
    pub by: Boss,
    pub id: ActionId,
    /// What is asked for. An empty role, or no model, leaves an old member's as it was.
    pub asked: Terms,
    pub prompt: Option<Message>,
    /// The member may have taken up work through this very request: the lead has created tasks in the
    /// same reply, or `spawn` has started the team. If its terms stay, that is no reason to refuse.
    pub expects_work: bool,
}

/// Returns the member's entry, and whether it is new.
pub fn spawn(
    team: &Team,
    settings: &Settings,
    request: &SpawnRequest,
    attempt: Attempt,
) -> Result<(RosterEntry, bool)> {
    let SpawnRequest { name, by, id, .. } = request;
    if name.is_reserved() {
        return Err(invalid(format!("the name '{name}' is reserved; choose another")));
    }
    if request.asked.role.len() > 200 {
        return Err(invalid("a role is a word or a few; put instructions in the prompt"));
    }
    agents::check_usable(team.root(), settings, [request.asked.role.trim()])?;
    let (entry, is_new) = Roster::update(team, |roster| {
        let old = roster.find(name).cloned();
        match &old {
            Some(entry) if entry.spawn_id.as_ref() == Some(id) => {
                return Ok((entry.clone(), entry.generation == 1));
            }
            None if *by == Boss::Lead => check_room(team, settings, roster)?,
            _ => {}
        }
        let old_terms = old.as_ref().map(|entry| profile::terms(team, settings, entry)).transpose()?;
        let terms = merge_terms(settings, request, old_terms.as_ref());
        let mut entry = old.clone().unwrap_or_else(|| RosterEntry::new(name.clone(), &terms.role));
        let has_same_terms =
            old_terms.clone().is_none_or(|old| Terms { by_user: terms.by_user, ..old } == terms);
        let is_harmless = request.expects_work && has_same_terms && entry.want == Want::Running;
        if old.is_some() && !is_harmless && is_working(team, name)? {
            bail!("{name} is working. Send it a message, or wait until it is idle");
        }
        fs::create_private_dir(&team.member_dir(name))?;
        if terms.require_plan && old_terms.as_ref().is_some_and(|old| !old.require_plan) {
            asking::lapse(team, name)?;
        }
        terms.write(team, &mut entry)?;
        // Before the roster, or the member could start and claim a task ahead of its instructions.
        if let Some(prompt) = &request.prompt {
            inbox::send(team, name, prompt, attempt)?;
        }
        crash::point("spawn.prompted");

        if has_same_terms && entry.want == Want::Running {
            entry.ask_for();
        } else {
            entry.ask_for_restart();
        }
        entry.only_reviews = settings.is_reviewing_role(&terms.role);
        entry.role = terms.role;
        entry.spawn_id = Some(id.clone());
        if old.is_some() {
            *roster.entry_mut(name)? = entry.clone();
        } else {
            events::publish(team, name, EventKind::Spawned { role: entry.role.clone(), by: by.name() });
            roster.members.push(entry.clone());
        }
        Ok((entry, old.is_none()))
    })?;
    crash::point("spawn.seated");
    Ok((entry, is_new))
}

/// Asks for a new process, with another model or a new conversation if those are given.
pub fn restart(
    team: &Team,
    settings: &Settings,
    name: &Name,
    model: Option<String>,
    fresh: bool,
) -> Result<RosterEntry> {
    Roster::update(team, |roster| {
        let entry = roster.entry_mut(name)?;
        if model.is_some() {
            Terms { model, ..profile::terms(team, settings, entry)? }.write(team, entry)?;
        }
        entry.ask_for_restart();
        if fresh {
            entry.fresh_generation = entry.generation;
        }
        Ok(entry.clone())
    })
}

fn is_working(team: &Team, name: &Name) -> Result<bool> {
    Ok(member_lock::holder(team, name).is_some() && Journal::open(team.journal(name))?.state().is_working())
}

/// `max_members` counts the members that the lead's model spawned.
fn check_room(team: &Team, settings: &Settings, roster: &Roster) -> Result<()> {
    let is_users =
        |entry: &&RosterEntry| matches!(Terms::read(team, &entry.name), Ok(Some(terms)) if terms.by_user);
    let leads: Vec<&Name> =
        roster.members.iter().filter(|entry| !is_users(entry)).map(|entry| &entry.name).collect();
    if leads.len() >= settings.max_members {
        bail!(
            "the limit of max_members = {} is reached. Reuse a teammate: {}",
            settings.max_members,
            text::join(leads, ", ")
        );
    }
    Ok(())
}

fn merge_terms(settings: &Settings, request: &SpawnRequest, old: Option<&Terms>) -> Terms {
    let (asked, before) = (&request.asked, old.cloned().unwrap_or_default());
    let role =
        [asked.role.trim(), &before.role].into_iter().find(|role| !role.is_empty()).unwrap_or("teammate");
    let mut terms = Terms {
        role: role.to_owned(),
        model: asked.model.clone().or(before.model.clone()),
        permissions: asked.permissions.or(before.permissions),
        require_plan: asked.require_plan || before.require_plan,
        only_lead_wants_plan: match asked.require_plan {
            true => request.by == Boss::Lead && (before.only_lead_wants_plan || !before.require_plan),
            false => before.only_lead_wants_plan,
        },
        by_user: before.by_user || old.is_none() && request.by == Boss::User,
    };
    // Another role must not be the lead's way around the terms that a member already has.
    if request.by == Boss::Lead && old.is_some() && terms.role != before.role {
        let profile = |terms: &Terms| terms.over(settings.profile(&request.name, &terms.role));
        let mode = |terms: &Terms| profile(terms).permissions.unwrap_or(settings.permissions);
        terms.permissions = Some(mode(&before)).filter(|old| *old < mode(&terms)).or(terms.permissions);
        terms.require_plan |= profile(&before).require_plan;
        terms.only_lead_wants_plan &= !settings.profile(&request.name, &before.role).require_plan;
        if before.by_user {
            terms.role = before.role;
        }
    }
    terms
}

/// As a lead starts: adds the members that `team.toml` declares, and wants the paused again.
pub fn add_declared_members(team: &Team, settings: &Settings, flags: &Flags) -> Result<()> {
    Roster::update(team, |roster| {
        roster.flags = Some(flags.clone());
        roster.upgrade();
        for entry in &mut roster.members {
            if profile::has_lost_terms(team, entry)? {
                let name = &entry.name;
                let problem = format!(
                    "the terms that {name} was spawned with are not in {}, so it is read-only. `{TEAM_LEAD} spawn {name} --permissions MODE` gives it new ones",
                    team.state_dir().display()
                );
                events::warn(team, name, problem);
            }
            if entry.spawn_id.is_some() {
                profile::terms(team, settings, entry)?.write(team, entry)?;
            }
        }
        for declared in &settings.members {
            let Some(name) = &declared.name else { continue };
            let role = declared.role.clone().unwrap_or_else(|| "teammate".into());
            if roster.find(name).is_none() {
                let mut entry = RosterEntry::new(name.clone(), &role);
                entry.ask_for();
                roster.members.push(entry);
                events::publish(team, name, EventKind::Spawned { role: role.clone(), by: Name::user() });
            }
            let old = Terms::read(team, name)?.unwrap_or_default();
            let entry = roster.entry_mut(name)?;
            entry.role.clone_from(&role);
            Terms { role, by_user: true, ..old }.write(team, entry)?;
        }
        for entry in &mut roster.members {
            fs::create_private_dir(&team.member_dir(&entry.name))?;
            entry.only_reviews = settings.is_reviewing_role(&entry.role);
            if entry.want == Want::Paused {
                entry.want = Want::Running;
            }
        }
        Ok(())
    })
}
