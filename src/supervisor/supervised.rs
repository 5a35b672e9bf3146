//! One teammate's process: seeing which event applies, and carrying out what the table decides.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::launch::Launcher;
use super::table::{Action, MAX_CRASHES, Observation, Phase, decide};
use crate::config::Name;
use crate::os::children;
use crate::os::process::{Pid, Process, Signal};
use crate::os::signal::{self, OBEY_ROSTER};
use crate::store::inbox::Attempt;
use crate::store::journal::{ExitCause, Journal, MemberExit};
use crate::store::roster::Want;
use crate::team::exit;
use crate::team::status::StartWhen;
use crate::team::view::{MemberView, TeamView};

/// On top of `stop_grace`, for a member to write its last records.
pub const LEAVING_TIME: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Supervised {
    state: Phase,
    body: Option<TeammateProcess>,
    pub deadline: Option<Instant>,
}

enum TeammateProcess {
    /// With how many runs the journal had when it was started.
    Child(Child, u64),
    Adopted(Process),
    Dead {
        status: Option<ExitStatus>,
        runs_before: Option<u64>,
    },
}

pub struct Supervision<'a> {
    pub view: &'a mut TeamView,
    pub launcher: &'a Launcher,
    pub grace: Duration,
    /// Those for whom there is a task that no running teammate takes.
    pub needed: &'a BTreeSet<Name>,
}

impl Supervised {
    pub fn has_process(&self) -> bool {
        matches!(self.body, Some(TeammateProcess::Child(..) | TeammateProcess::Adopted(_)))
    }

    /// Says whether its child has just been found dead.
    pub fn reap(&mut self) -> bool {
        let Some(TeammateProcess::Child(child, runs)) = &mut self.body else { return false };
        let Ok(Some(status)) = child.try_wait() else { return false };
        children::disown(Pid::of(child));
        self.body = Some(TeammateProcess::Dead { status: Some(status), runs_before: Some(*runs) });
        true
    }

    /// Acts until the table has nothing more to say.
    pub fn tend(&mut self, name: &Name, world: &mut Supervision) -> Result<()> {
        let mut is_due = self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some();
        loop {
            let mut event = self.observe(name, world);
            // One that was started by hand may have asked for its entry since the roster was read.
            if (self.state, event) == (Phase::Running, Observation::Unwanted)
                && matches!(self.body, Some(TeammateProcess::Adopted(_)))
                && !signal::is_stopping()
            {
                world.view.refresh_roster()?;
                let is_starting =
                    world.view.member(name).is_some_and(|member| member.process != member.state().process.id);
                event = if is_starting { Observation::Alive } else { self.observe(name, world) };
            }
            let mut decision = decide(self.state, event);
            if decision.is_none() && is_due {
                decision = decide(self.state, Observation::Deadline);
            }
            let Some((state, action)) = decision else { return Ok(()) };
            is_due = false;
            self.deadline = None;
            if let Err(error) = self.perform(action, name, world) {
                self.deadline = Some(Instant::now() + RETRY_AFTER);
                return Err(error);
            }
            self.state = state;
        }
    }

    fn observe(&mut self, name: &Name, world: &Supervision) -> Observation {
        let member = world.view.member(name);
        if let Some(TeammateProcess::Adopted(process)) = self.body
            && member.is_none_or(|member| member.process != Some(process))
            && !process.is_alive()
        {
            self.body = Some(TeammateProcess::Dead { status: None, runs_before: None });
        }
        let member = match (member, &self.body) {
            (_, Some(TeammateProcess::Dead { .. })) => return Observation::Died,
            (None, Some(_)) => return Observation::Unwanted,
            (None, None) => return Observation::Unneeded,
            (Some(member), _) => member,
        };
        let (entry, state) = (&member.entry, member.state());
        if self.body.is_some() || member.process.is_some_and(Process::is_alive) {
            let is_outdated = member.is_running() && entry.restart_generation > state.process.generation;
            return if entry.want != Want::Running || is_outdated || signal::is_stopping() {
                Observation::Unwanted
            } else {
                Observation::Alive
            };
        }
        match (member.start_when(), &state.process.exit) {
            (_, None) if state.process.runs > 0 => Observation::Died,
            _ if signal::is_stopping() => Observation::Unneeded,
            (StartWhen::Now, Some(exit))
                if exit.cause == ExitCause::Crashed && exit.generation >= entry.generation =>
            {
                Observation::Crashed(state.process.crashes)
            }
            (StartWhen::Now, _) => Observation::Needed,
            (StartWhen::ThereIsWork, _) if world.view.has_to_come_back(member, world.needed) => {
                Observation::Needed
            }
            (StartWhen::ThereIsWork | StartWhen::Asked, _) => Observation::Unneeded,
        }
    }

    fn perform(&mut self, action: Action, name: &Name, world: &mut Supervision) -> Result<()> {
        let team = world.view.team.clone();
        let member = world.view.member(name);
        let generation = member.map_or(0, |member| member.entry.generation);
        let write_up =
            |exit| exit::finish(&team, name, &mut Journal::open(team.journal(name))?, &exit, Attempt::Replay);
        match action {
            Action::Start => match world.launcher.start(&team, name) {
                Ok(child) => {
                    self.body = Some(TeammateProcess::Child(
                        child,
                        member.map_or(0, |member| member.state().process.runs),
                    ))
                }
                Err(error) => {
                    write_up(MemberExit::new(ExitCause::Crashed, format!("{error:#}"), generation))?
                }
            },
            Action::Adopt => {
                if let Some(process) = member.and_then(|member| member.process) {
                    self.body = Some(TeammateProcess::Adopted(process));
                    world.view.await_exit(name, process);
                }
            }
            Action::AskToStop => {
                self.signal(OBEY_ROSTER);
                self.deadline = Some(Instant::now() + world.grace + LEAVING_TIME);
            }
            Action::Kill => self.signal(Signal::KILL),
            Action::WriteUp => {
                // `kill` writes the roster and then signals, and its event may not have reached us yet.
                world.view.refresh_roster()?;
                world.view.refresh_member(name)?;
                if let Some(exit) =
                    world.view.member(name).and_then(|member| self.unwritten_exit(member, world))
                {
                    write_up(exit)?;
                }
                self.body = None;
            }
            Action::Wait(backoff) => self.deadline = Some(Instant::now() + backoff),
            Action::Fail => {
                let last = member
                    .and_then(|member| member.state().process.exit.as_ref())
                    .map_or("", |exit| &exit.detail);
                write_up(MemberExit::new(
                    ExitCause::Failed,
                    format!("crashed {MAX_CRASHES} times in a row, last: {last}"),
                    generation,
                ))?;
            }
            Action::Forget => {}
        }
        world.view.refresh_member(name).map(drop)
    }

    /// What a dead process did not get to write about its end.
    fn unwritten_exit(&self, member: &MemberView, world: &Supervision) -> Option<MemberExit> {
        let (status, runs_before) = match self.body {
            Some(TeammateProcess::Dead { status, runs_before }) => (status, runs_before),
            _ => (None, None),
        };
        let (entry, state) = (&member.entry, member.state());
        let never_ran = runs_before == Some(state.process.runs);
        let left_in_peace =
            status.is_some_and(|status| status.success() || status.signal() == Some(OBEY_ROSTER.as_raw()));
        let was_asked = self.state == Phase::Stopping || entry.want != Want::Running;
        let has_successor = member.process.is_some_and(Process::is_alive);
        let needs_no_record =
            if never_ran { left_in_peace || was_asked } else { state.process.exit.is_some() };
        if has_successor || needs_no_record {
            return None;
        }
        Some(match &state.process.leaving {
            Some(exit) if !never_ran => exit.clone(),
            _ if was_asked || left_in_peace => exit::exit_for_signal(entry, &member.journal, !was_asked),
            _ => {
                // A restart that was asked for since this process began is still owed.
                let generation = if never_ran {
                    entry.generation
                } else {
                    state.process.generation.max(entry.restart_generation.saturating_sub(1))
                };
                MemberExit::new(
                    ExitCause::Crashed,
                    world.launcher.cause_of_death(&world.view.team, member.name(), status),
                    generation,
                )
            }
        })
    }

    fn signal(&self, signal: Signal) {
        match &self.body {
            Some(TeammateProcess::Child(child, _)) => {
                if let Some(handle) = Pid::of(child).handle() {
                    handle.signal(signal);
                }
            }
            Some(TeammateProcess::Adopted(process)) => process.signal(signal),
            _ => {}
        }
    }
}
