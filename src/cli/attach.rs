//! The commands that take over the terminal: the lead's console, `attach` and `top`.

use std::time::Duration;

use anyhow::Result;

use super::wait::WaitResult;
use super::{Code, console_verbs, trust};
use crate::config::{Name, TEAM_LEAD};
use crate::lead::options::LeadOptions;
use crate::lead::{background, stopping};
use crate::os::signal;
use crate::store::Team;
use crate::store::roster::Roster;
use crate::ui::console;
use crate::ui::console::ConsoleEnd;
use crate::{lead, text};

#[derive(clap::Args)]
pub struct Attach {
    name: Name,
    /// Only watch
    #[arg(long)]
    read_only: bool,
}

/// A signal must let these commands end by themselves, so that the terminal is put back.
fn catch_signals() -> Result<()> {
    Ok(signal::catch_stop(Duration::from_secs(2), Code::Interrupted as i32)?)
}

pub async fn home(team: &Team, options: LeadOptions) -> Result<Code> {
    if !lead::is_running(team) {
        trust::offer(team, &options.flags)?;
    }
    let started = background::ensure_lead(team, &options).await?;

    catch_signals()?;
    let start_of_lead =
        || [vec!["up".into(), "--detach".into()], options.as_switched(team).arguments()].concat();
    let options = console::ConsoleOptions {
        name: Name::lead(),
        home: Some(&start_of_lead),
        read_only: false,
        verbs: &console_verbs(),
    };
    match console::run(team, options).await? {
        ConsoleEnd::Detach => text::warn(format!(
            "The team works on. `{TEAM_LEAD}` brings you back, and `{TEAM_LEAD} down` stops it."
        )),
        ConsoleEnd::StopTeam => {
            stopping::stop_team(team)?;
            text::warn(format!("The team is down. `{TEAM_LEAD}` resumes it."));
        }
        ConsoleEnd::Settled { outcome, stops_team } => {
            // A script leaves things as it found them.
            if started || stops_team {
                stopping::stop_team(team)?;
            }
            return Ok(WaitResult::from(outcome).explain());
        }
    }
    Ok(if signal::is_stopping() { Code::Interrupted } else { Code::Done })
}

impl Attach {
    pub async fn run(self, team: &Team) -> Result<Code> {
        Roster::read(team)?.check_member(&self.name)?;
        if !self.read_only {
            Roster::create(team)?;
        }
        catch_signals()?;
        console::run(
            team,
            console::ConsoleOptions {
                name: self.name,
                home: None,
                read_only: self.read_only,
                verbs: &console_verbs(),
            },
        )
        .await?;
        Ok(if signal::is_stopping() { Code::Interrupted } else { Code::Done })
    }
}

pub async fn top(team: &Team) -> Result<()> {
    catch_signals()?;
    crate::ui::top::run(team, &console_verbs()).await
}
