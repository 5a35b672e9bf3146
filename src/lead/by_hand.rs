//! Preparing a teammate that a person starts, with or without a lead.

use anyhow::Result;

use crate::config::{self, Keys, Loaded, Name, Settings, invalid};
use crate::store::Team;
use crate::store::ledger::{self, LedgerRecord};
use crate::store::member_lock::{self, AlreadyRunning};
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::terms::{SettingsInForce, Terms};
use crate::team::profile;

pub struct HandStart<'a> {
    pub name: &'a Name,
    /// Adds it to the roster if it is not there.
    pub role: Option<&'a str>,
    pub model: Option<&'a str>,
}

impl HandStart<'_> {
    /// The project's settings, with the flags of the lead if one runs.
    pub async fn prepare(&self, team: &Team) -> Result<(Settings, Keys)> {
        let name = self.name;
        if let Some(holder) = member_lock::holder(team, name) {
            return Err(AlreadyRunning(name.clone(), holder).into());
        }
        let in_force = SettingsInForce::read(team)?.filter(|_| super::is_running(team));
        let mut flags = in_force.map(|in_force| in_force.flags).unwrap_or_default();
        if let Some(model) = self.model {
            flags.model = Some(model.to_owned());
        }
        let mut loaded = config::load(team.root(), &flags.for_team(team.name()))?;
        super::choose_model(team, &mut loaded).await?;
        let Loaded { settings, keys, .. } = loaded;

        let entry = self.entry(team, &settings)?;
        settings.resolve_model(profile::of(team, &settings, &entry)?.model.as_deref(), &keys)?;
        super::catch_up(team, &settings, &keys, false).await?;
        Roster::create(team)?;
        if !super::is_running(team) {
            ledger::append_synced(team, &[LedgerRecord::Configured { budget: settings.budget }])?;
        }
        Roster::update(team, |roster| {
            if roster.find(name).is_none() {
                // Not wanted yet, or a lead would race us to start it.
                let mut entry = RosterEntry { want: Want::Stopped, ..entry };
                Terms { role: entry.role.clone(), by_user: true, ..Terms::default() }
                    .write(team, &mut entry)?;
                roster.members.push(entry);
            }
            Ok(())
        })?;
        Ok((settings, keys))
    }

    fn entry(&self, team: &Team, settings: &Settings) -> Result<RosterEntry> {
        let name = self.name;
        let is_declared = settings.members.iter().any(|member| member.name.as_ref() == Some(name));
        match Roster::read(team)?.entry(name) {
            Ok(entry) => Ok(entry.clone()),
            Err(_) if !name.is_reserved() && (is_declared || self.role.is_some()) => {
                let declared = settings.profile(name, "").role;
                Ok(RosterEntry::new(name.clone(), self.role.or(declared.as_deref()).unwrap_or("teammate")))
            }
            Err(error) => Err(invalid(format!("{error}. With --role, a new member is added"))),
        }
    }

    /// Once the process has the member's lock.
    pub fn ask_for_entry(&self, team: &Team) -> Result<RosterEntry> {
        Roster::update(team, |roster| {
            roster.upgrade();
            let entry = roster.entry_mut(self.name)?;
            entry.ask_for();
            Ok(entry.clone())
        })
    }
}
