//! What a member is doing, in words. A dead one is never shown as working.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use super::view::{MemberView, TeamView};
use crate::config::{Name, TEAM_LEAD};
use crate::os::clock;
use crate::os::process::Process;
use crate::os::watch::Watch;
use crate::store::journal::{ExitCause, Halt, Waiting};
use crate::store::roster::{Roster, RosterEntry, RosterStatus, Want};
use crate::store::steering::Steering;
use crate::store::{Team, member_lock};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberStatus {
    Working,
    Idle,
    Waiting,
    Restarting,
    Shutdown,
    Failed,
}

impl fmt::Display for MemberStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// When a lead starts a teammate that has no process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartWhen {
    Now,
    ThereIsWork,
    /// Only once somebody spawns or restarts it.
    Asked,
}

impl TeamView {
    /// Copies each teammate's status into the roster, in the three words that its format has.
    pub fn mirror_statuses(&self) -> Result<()> {
        let present = |member: &MemberView| {
            if member.is_alive() {
                return Some(if member.state().is_working() {
                    RosterStatus::Working
                } else {
                    RosterStatus::Idle
                });
            }
            let was_never_asked_for = member.state().process.runs == 0 && member.entry.generation == 0;
            match member.status_dead(self.lead_runs()).0 {
                MemberStatus::Restarting => Some(RosterStatus::Working),
                // It must not come to look as if it had idled out.
                MemberStatus::Shutdown if was_never_asked_for => None,
                _ => Some(RosterStatus::Shutdown),
            }
        };
        let new_status = |entry: &RosterEntry| {
            present(self.teammates.get(&entry.name)?).filter(|status| *status != entry.status)
        };
        if self.roster.members.iter().all(|entry| new_status(entry).is_none()) || !self.team.roster().exists()
        {
            return Ok(());
        }
        Roster::update(&self.team, |roster| {
            for entry in &mut roster.members {
                if let Some(status) = new_status(entry) {
                    entry.status = status;
                }
            }
            Ok(())
        })
    }
}

impl MemberView {
    pub fn start_when(&self) -> StartWhen {
        let (entry, state) = (&self.entry, self.state());
        let stopped_at =
            state.process.exit.as_ref().filter(|exit| exit.releases_task()).map_or(0, |exit| exit.generation);
        match &state.process.exit {
            _ if entry.want != Want::Running => StartWhen::Asked,
            _ if entry.generation > state.process.generation.max(stopped_at) => StartWhen::Now,
            // A roster from the learn-claude-code course marks a member that idled out in this way.
            None if state.process.runs == 0 && entry.status == RosterStatus::Shutdown => {
                StartWhen::ThereIsWork
            }
            None => StartWhen::Now,
            Some(exit) => match exit.cause {
                ExitCause::IdledOut => StartWhen::ThereIsWork,
                ExitCause::Paused | ExitCause::Crashed => StartWhen::Now,
                ExitCause::Stopped if exit.boot.as_ref().is_some_and(|boot| boot != clock::boot_id()) => {
                    StartWhen::Now
                }
                ExitCause::Stopped | ExitCause::Failed => StartWhen::Asked,
            },
        }
    }

    /// Whether its process has started up, and is not on its way out.
    pub fn is_running(&self) -> bool {
        let state = self.state();
        self.process.is_some()
            && self.process == state.process.id
            && state.process.leaving.is_none()
            && state.process.exit.is_none()
    }

    /// Whether it has idled out, so that work or mail starts it again.
    pub fn is_resting(&self) -> bool {
        !self.name().is_lead() && !self.is_alive() && self.start_when() == StartWhen::ThereIsWork
    }

    /// Why mail to this name will lie unread for now, if it will.
    pub fn why_queued(team: &Team, roster: &Roster, name: &Name) -> Option<String> {
        if !name.is_user() && Steering::read(team).is_ok_and(|steering| steering.is_paused) {
            return Some("who reads it when the paused team is resumed".into());
        }
        if name.is_user() || member_lock::holder(team, name).is_some() {
            return None;
        }
        let lead_runs = member_lock::holder(team, &Name::lead()).is_some();
        let start_when = roster
            .find(name)
            .and_then(|entry| Self::read(team, entry.clone()).ok())
            .map(|member| member.start_when());
        match start_when {
            Some(StartWhen::Now | StartWhen::ThereIsWork) if lead_runs => None,
            Some(StartWhen::Asked) if lead_runs => {
                Some("who is down and reads it when spawned or restarted".into())
            }
            _ => Some("who is not running and reads it when started".into()),
        }
    }

    /// Returns once the member runs as `entry` asks, and fails if it went down instead.
    pub async fn await_start(team: &Team, entry: &RosterEntry, patience: Duration) -> Result<()> {
        let name = &entry.name;
        let watch = Watch::new([team.journal(name)]);
        let mut member = Self::read(team, entry.clone())?;
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let state = member.state();
            match &state.process.exit {
                Some(exit)
                    if exit.cause == ExitCause::Failed
                        && exit.generation >= entry.generation
                        && state.process.generation < entry.generation =>
                {
                    bail!("{name} failed to start: {}", exit.detail)
                }
                _ if state.process.generation >= entry.generation
                    || (member.is_running() && state.process.generation >= entry.restart_generation) =>
                {
                    return Ok(());
                }
                _ => {}
            }
            if tokio::time::timeout_at(deadline, watch.changed()).await.is_err() {
                let remedy = match member_lock::holder(team, &Name::lead()).filter(|lead| lead.is_frozen()) {
                    Some(lead) => format!("the lead is frozen, and `kill -CONT {}` resumes it", lead.pid),
                    None => format!("see `{TEAM_LEAD} logs {name}`"),
                };
                bail!("{name} has not started after {}; {remedy}", text::span(patience));
            }
            member.refresh(team)?;
        }
    }

    /// One that has recorded its exit counts as gone.
    fn is_alive(&self) -> bool {
        self.process.is_some()
            && (self.process != self.state().process.id || self.state().process.exit.is_none())
    }

    /// Whether it is thinking or running a tool, as opposed to waiting or being down.
    pub fn is_active(&self) -> bool {
        let protocol = &self.state().protocol;
        self.is_alive() && self.state().is_working() && protocol.waiting.is_none() && !protocol.is_paused
    }

    /// Its status and the reason for it.
    pub fn status(&self, lead_runs: bool) -> (MemberStatus, String) {
        if self.is_alive() { self.status_alive() } else { self.status_dead(lead_runs) }
    }

    fn status_alive(&self) -> (MemberStatus, String) {
        let state = self.state();
        let busy_with = |activity: &str| {
            (MemberStatus::Working, format!("{activity} for {}", text::span(state.since.elapsed())))
        };
        if self.process.is_some_and(Process::is_frozen) {
            return (MemberStatus::Waiting, "frozen by a signal; `kill -CONT` resumes it".into());
        }
        match (
            &state.protocol.halt,
            &state.protocol.waiting,
            state.conversation.calls.as_ref().and_then(|calls| calls.running.as_ref()),
        ) {
            (Some(Halt::Failed(reason)), ..) => (MemberStatus::Failed, reason.clone()),
            (Some(Halt::Looping(reason)), ..) => (MemberStatus::Waiting, format!("paused: {reason}")),
            _ if state.protocol.is_paused => (MemberStatus::Waiting, "the team is paused".into()),
            (_, Some(Waiting::Retry { reason } | Waiting::Budget { reason, .. }), _) => {
                (MemberStatus::Waiting, reason.clone())
            }
            (_, Some(Waiting::Approval(id)), _) => (MemberStatus::Waiting, format!("needs approval {id}")),
            (_, Some(Waiting::Question(id)), _) => {
                (MemberStatus::Waiting, format!("needs an answer to question {id}"))
            }
            (_, Some(Waiting::Review(id)), _) => {
                (MemberStatus::Waiting, format!("its work needs review {id}"))
            }
            (.., Some(tool)) => busy_with(tool),
            _ if state.is_working() => busy_with("thinking"),
            _ => match &state.protocol.plan {
                Some(id) => (MemberStatus::Waiting, format!("its plan needs approval {id}")),
                None if !state.protocol.jobs.is_empty() => {
                    (MemberStatus::Waiting, text::count(state.protocol.jobs.len(), "background job"))
                }
                None => (MemberStatus::Idle, String::new()),
            },
        }
    }

    fn status_dead(&self, lead_runs: bool) -> (MemberStatus, String) {
        let state = self.state();
        let detail = |otherwise: &str| {
            state.process.exit.as_ref().map_or(otherwise.to_owned(), |exit| exit.detail.clone())
        };
        let cause = state.process.exit.as_ref().map(|exit| exit.cause);
        match (self.start_when(), cause, &state.protocol.halt) {
            (.., Some(Halt::Failed(reason))) => (MemberStatus::Failed, reason.clone()),
            _ if self.name().is_lead() => (MemberStatus::Shutdown, format!("`{TEAM_LEAD} up` starts it")),
            (StartWhen::Asked, Some(ExitCause::Failed), _) => (MemberStatus::Failed, detail("")),
            (StartWhen::Asked, ..) => (MemberStatus::Shutdown, detail("stopped")),
            (StartWhen::ThereIsWork, ..) => (MemberStatus::Shutdown, detail("idled out")),
            (StartWhen::Now, Some(ExitCause::Crashed), _) if lead_runs => {
                (MemberStatus::Restarting, detail(""))
            }
            (StartWhen::Now, ..) if lead_runs => (MemberStatus::Restarting, "starting".into()),
            (StartWhen::Now, ..) => {
                let what = detail(if state.process.runs > 0 { "crashed" } else { "not started" });
                (MemberStatus::Shutdown, format!("{what}; the next lead starts it"))
            }
        }
    }
}
