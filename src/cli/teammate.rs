//! The `teammate` program: one member, started by a lead or by hand.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::Code;
use crate::config::{self, Flags, Keys, Loaded, Name, Settings};
use crate::os::{children, signal};
use crate::store::Team;
use crate::store::journal::ExitCause;
use crate::store::member_lock::{self, AlreadyRunning, MemberLock};
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::terms::{SettingsInForce, Terms};
use crate::supervisor::LEAVING_TIME;
use crate::team::profile;
use crate::{agent, lead, text};

/// Run one member of the team in the foreground, with or without a lead.
#[derive(clap::Parser)]
#[command(name = "teammate", version, after_help = "Example:\n  teammate alice")]
pub struct Teammate {
    name: Name,
    /// Use the project in DIR
    #[arg(short = 'C', value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Add it to the roster with this role, if it is not there
    #[arg(long)]
    role: Option<String>,
    /// The model, as PROVIDER:ID, unless the member has its own
    #[arg(long)]
    model: Option<String>,
    #[arg(long, hide = true)]
    supervised: bool,
}

impl Teammate {
    pub async fn run(self) -> Result<Code> {
        let team = Team::find(self.dir.as_deref())?;
        let name = &self.name;
        let (settings, keys) = match self.supervised {
            true => (
                SettingsInForce::read(&team)?
                    .context("the lead's settings are gone; start it again")?
                    .settings,
                Keys::from_lead()?,
            ),
            false => Box::pin(self.own_settings(&team)).await?,
        };
        // Handlers come before the lock, which is what shows our pid to those who would signal it.
        signal::catch_stop(settings.stop_grace.0 + LEAVING_TIME / 2, 0)?;
        signal::survive_hangup()?;
        children::become_subreaper()?;
        let lock = Arc::new(MemberLock::take(&team, name)?);
        // Read after the lock is ours: a `stop` either sees our pid or has written this already.
        let entry = if self.supervised {
            Roster::read(&team)?.find(name).cloned()
        } else {
            Some(self.join_roster(&team)?)
        };
        let Some(entry) = entry.filter(|entry| entry.want == Want::Running) else { return Ok(Code::Done) };
        if !self.supervised {
            text::warn(format_args!(
                "{name} runs as pid {}. `team-lead attach {name}` follows it, and Ctrl-C stops it.",
                std::process::id()
            ));
        }
        let exit = agent::run(team.clone(), entry, settings, keys, lock).await?;
        if exit.cause == ExitCause::Failed {
            bail!("{name} failed: {}", exit.detail);
        }
        if !self.supervised {
            text::warn(format_args!("{name} is down: {}.", exit.detail));
        }
        Ok(Code::Done)
    }

    /// The project's settings, with the flags of the lead if one runs.
    async fn own_settings(&self, team: &Team) -> Result<(Settings, Keys)> {
        let name = &self.name;
        if let Some(holder) = member_lock::holder(team, name) {
            return Err(AlreadyRunning(name.clone(), holder).into());
        }
        let leads = SettingsInForce::read(team)?
            .filter(|_| lead::is_running(team))
            .map(|in_force| in_force.flags)
            .unwrap_or_default();
        let mut loaded =
            config::load(team.root(), &Flags { model: self.model.clone().or(leads.model), ..leads })?;
        lead::choose_model(team, &mut loaded).await?;
        let Loaded { settings, keys, .. } = loaded;
        let is_declared = settings.members.iter().any(|member| member.name.as_ref() == Some(name));
        let entry = match Roster::read(team)?.entry(name) {
            Ok(entry) => entry.clone(),
            Err(_) if !name.is_reserved() && (is_declared || self.role.is_some()) => {
                RosterEntry::new(name.clone(), &self.role_in(&settings))
            }
            Err(error) => {
                return Err(config::invalid(format!("{error}. With --role, a new member is added")));
            }
        };
        settings.resolve_model(profile::of(team, &settings, &entry)?.model.as_deref(), &keys)?;
        lead::catch_up(team, &settings, &keys).await?;
        Roster::create(team)?;
        if !lead::is_running(team) {
            crate::store::ledger::append_synced(
                team,
                &[crate::store::ledger::LedgerRecord::Configured { budget: settings.budget }],
            )?;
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

    fn role_in(&self, settings: &Settings) -> String {
        self.role.clone().or(settings.profile(&self.name, "").role).unwrap_or_else(|| "teammate".into())
    }

    fn join_roster(&self, team: &Team) -> Result<RosterEntry> {
        Roster::update(team, |roster| {
            roster.upgrade();
            let entry = roster.entry_mut(&self.name)?;
            entry.ask_for();
            Ok(entry.clone())
        })
    }
}
