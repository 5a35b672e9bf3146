//! The `teammate` program: one member, started by a lead or by hand.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::Code;
use crate::config::{Keys, Name, TEAM_LEAD, TeamName};
use crate::lead::by_hand::HandStart;
use crate::os::{children, signal};
use crate::store::Team;
use crate::store::journal::ExitCause;
use crate::store::member_lock::MemberLock;
use crate::store::roster::{Roster, Want};
use crate::store::steering::Steering;
use crate::store::terms::SettingsInForce;
use crate::supervisor::LEAVING_TIME;
use crate::{agent, text};

/// Run one member of the team in the foreground, with or without a lead.
#[derive(clap::Parser)]
#[command(name = "teammate", version, after_help = "Example:\n  teammate alice")]
pub struct Teammate {
    name: Name,
    /// Use the project in DIR
    #[arg(short = 'C', value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Join the team with this name
    #[arg(short, long, value_name = "NAME")]
    team: Option<TeamName>,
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
        let team = Team::find(self.dir.as_deref(), self.team)?;
        TEAM_LEAD.serve(team.name());
        let name = &self.name;
        let by_hand = HandStart { name, role: self.role.as_deref(), model: self.model.as_deref() };
        // Before the settings, so that a switch in between is taken in twice, and not missed.
        let switch = Steering::read(&team)?.switch;
        let (settings, keys) = if self.supervised {
            let in_force =
                SettingsInForce::read(&team)?.context("the lead's settings are gone; start it again")?;
            (in_force.settings, Keys::from_lead()?)
        } else {
            Box::pin(by_hand.prepare(&team)).await?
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
            Some(by_hand.ask_for_entry(&team)?)
        };
        let Some(entry) = entry.filter(|entry| entry.want == Want::Running) else { return Ok(Code::Done) };
        if !self.supervised {
            text::warn(format_args!(
                "{name} runs as pid {}. `{TEAM_LEAD} attach {name}` follows it, and Ctrl-C stops it.",
                std::process::id()
            ));
        }
        let exit = agent::run(team.clone(), entry, settings, switch, keys, lock).await?;
        if exit.cause == ExitCause::Failed {
            bail!("{name} failed: {}", exit.detail);
        }
        if !self.supervised {
            text::warn(format_args!("{name} is down: {}.", exit.detail));
        }
        Ok(Code::Done)
    }
}
