//! What a member is doing, in words. A dead one is never shown as working.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use super::journal::{Cause, Halt, Waiting};
use super::roster::{Roster, Seat, Want};
use super::view::{MemberView, TeamView};
use super::watch::Watch;
use super::{Team, presence};
use crate::config::Name;
use crate::os::clock;
use crate::os::process::Process;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Working,
    Idle,
    Waiting,
    Restarting,
    Shutdown,
    Failed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a lead should do about a teammate that has no process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Start it.
    Due,
    /// Start it when there is work for it.
    Dozing,
    /// Leave it.
    Down,
}

impl TeamView {
    /// Copies each teammate's status into the roster, in the three words that the course knows.
    pub fn mirror_statuses(&self) -> Result<()> {
        let word = |member: &MemberView| match member.status_dead(self.lead.process.is_some()).0 {
            _ if member.is_alive() => {
                if member.state().is_working() {
                    "working"
                } else {
                    "idle"
                }
            }
            Status::Restarting => "working",
            // One that has never run must not come to look as if it had idled out.
            Status::Shutdown if member.state().runs == 0 && member.seat.generation == 0 => "",
            _ => "shutdown",
        };
        let stale = |seat: &Seat| {
            self.teammates.get(&seat.name).map(word).filter(|word| !word.is_empty() && *word != seat.status)
        };
        if self.roster.members.iter().all(|seat| stale(seat).is_none()) || !self.team.roster().exists() {
            return Ok(());
        }
        Roster::update(&self.team, |roster| {
            for seat in &mut roster.members {
                seat.status = stale(seat).map_or(std::mem::take(&mut seat.status), str::to_owned);
            }
            Ok(())
        })
    }
}

impl MemberView {
    pub fn standing(&self) -> Standing {
        let (seat, state) = (&self.seat, self.state());
        let stopped_at =
            state.exit.as_ref().filter(|exit| exit.releases_task()).map_or(0, |exit| exit.generation);
        match &state.exit {
            _ if seat.want != Want::Running => Standing::Down,
            _ if seat.generation > state.generation.max(stopped_at) => Standing::Due,
            // How the course marks a member that idled out.
            None if state.runs == 0 && seat.status == "shutdown" => Standing::Dozing,
            None => Standing::Due,
            Some(exit) => match exit.cause {
                Cause::IdledOut => Standing::Dozing,
                Cause::Paused | Cause::Crashed => Standing::Due,
                Cause::Stopped if exit.boot.as_ref().is_some_and(|boot| boot != clock::boot_id()) => {
                    Standing::Due
                }
                Cause::Stopped | Cause::Failed => Standing::Down,
            },
        }
    }

    /// Whether its process has started up, and is not on its way out.
    pub fn is_running(&self) -> bool {
        let state = self.state();
        self.process.is_some()
            && self.process == state.process
            && state.leaving.is_none()
            && state.exit.is_none()
    }

    /// Why mail to this name will lie unread for now, if it will.
    pub fn why_queued(team: &Team, roster: &Roster, name: &Name) -> Option<String> {
        if name.is_user() || presence::holder(team, name).is_some() {
            return None;
        }
        let lead_runs = presence::holder(team, &Name::lead()).is_some();
        let standing = roster
            .find(name)
            .and_then(|seat| Self::read(team, seat.clone()).ok())
            .map(|member| member.standing());
        match standing {
            Some(Standing::Due | Standing::Dozing) if lead_runs => None,
            Some(Standing::Down) if lead_runs => {
                Some("who is down and reads it when spawned or restarted".into())
            }
            _ => Some("who is not running and reads it when started".into()),
        }
    }

    /// Returns once the member runs as `seat` asks, and fails if it went down instead.
    pub async fn await_start(team: &Team, seat: &Seat, patience: Duration) -> Result<()> {
        let name = &seat.name;
        let watch = Watch::new([team.journal(name)]);
        let mut member = Self::read(team, seat.clone())?;
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let state = member.state();
            match &state.exit {
                Some(exit)
                    if exit.cause == Cause::Failed
                        && exit.generation >= seat.generation
                        && state.generation < seat.generation =>
                {
                    bail!("{name} failed to start: {}", exit.detail)
                }
                _ if state.generation >= seat.generation
                    || member.is_running() && state.generation >= seat.restart_generation =>
                {
                    return Ok(());
                }
                _ => {}
            }
            if tokio::time::timeout_at(deadline, watch.changed()).await.is_err() {
                bail!("{name} has not started after {}; see `team-lead logs {name}`", text::span(patience));
            }
            member.refresh(team)?;
        }
    }

    /// One that has recorded its exit counts as gone.
    fn is_alive(&self) -> bool {
        self.process.is_some() && (self.process != self.state().process || self.state().exit.is_none())
    }

    /// Whether it is thinking or running a tool, as opposed to waiting or being down.
    pub fn is_active(&self) -> bool {
        self.is_alive() && self.state().is_working() && self.state().waiting.is_none()
    }

    /// Its status and the reason for it.
    pub fn status(&self, lead_runs: bool) -> (Status, String) {
        if self.is_alive() { self.status_alive() } else { self.status_dead(lead_runs) }
    }

    fn status_alive(&self) -> (Status, String) {
        let state = self.state();
        let busy_with = |activity: &str| {
            (Status::Working, format!("{activity} for {}", text::span(state.since.elapsed())))
        };
        if self.process.is_some_and(Process::is_frozen) {
            return (Status::Waiting, "frozen by a signal; `kill -CONT` resumes it".into());
        }
        match (&state.halt, &state.waiting, state.calls.as_ref().and_then(|calls| calls.running.as_ref())) {
            (Some(Halt::Failed(reason)), ..) => (Status::Failed, reason.clone()),
            (Some(Halt::Looping(reason)), ..) => (Status::Waiting, format!("paused: {reason}")),
            (_, Some(Waiting::Retry { reason } | Waiting::Budget { reason, .. }), _) => {
                (Status::Waiting, reason.clone())
            }
            (_, Some(Waiting::Approval(id)), _) => (Status::Waiting, format!("needs approval {id}")),
            (.., Some(tool)) => busy_with(tool),
            _ if state.is_working() => busy_with("thinking"),
            _ => match &state.plan {
                Some(id) => (Status::Waiting, format!("its plan needs approval {id}")),
                None if !state.jobs.is_empty() => {
                    (Status::Waiting, text::count(state.jobs.len(), "background job"))
                }
                None => (Status::Idle, String::new()),
            },
        }
    }

    fn status_dead(&self, lead_runs: bool) -> (Status, String) {
        let state = self.state();
        let detail =
            |otherwise: &str| state.exit.as_ref().map_or(otherwise.to_owned(), |exit| exit.detail.clone());
        let cause = state.exit.as_ref().map(|exit| exit.cause);
        match (self.standing(), cause, &state.halt) {
            (.., Some(Halt::Failed(reason))) => (Status::Failed, reason.clone()),
            _ if self.name().is_lead() => (Status::Shutdown, "`team-lead up` starts it".into()),
            (Standing::Down, Some(Cause::Failed), _) => (Status::Failed, detail("")),
            (Standing::Down, ..) => (Status::Shutdown, detail("stopped")),
            (Standing::Dozing, ..) => (Status::Shutdown, detail("idled out")),
            (Standing::Due, Some(Cause::Crashed), _) if lead_runs => (Status::Restarting, detail("")),
            (Standing::Due, ..) if lead_runs => (Status::Restarting, "starting".into()),
            (Standing::Due, ..) => {
                let what = detail(if state.runs > 0 { "crashed" } else { "not started" });
                (Status::Shutdown, format!("{what}; the next lead starts it"))
            }
        }
    }
}
