//! One teammate's process: seeing which event applies, and carrying out what the table decides.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::launch::Launcher;
use super::table::{Action, Event, MAX_CRASHES, State, decide};
use crate::config::Name;
use crate::os::children;
use crate::os::process::{Pid, Process, Signal};
use crate::os::signal::{self, OBEY_ROSTER};
use crate::store::inbox::Attempt;
use crate::store::journal::{Cause, Exit};
use crate::store::member::Journal;
use crate::store::roster::Want;
use crate::store::status::Standing;
use crate::store::view::{MemberView, TeamView};
use crate::store::{departure, presence};

/// On top of `stop_grace`, for a member to write its last records.
pub const LEAVING_TIME: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Ward {
    state: State,
    body: Option<Body>,
    pub deadline: Option<Instant>,
}

enum Body {
    /// With how many runs the journal had when it was started.
    Child(Child, u64),
    Adopted(Process),
    Corpse {
        status: Option<ExitStatus>,
        runs_before: Option<u64>,
    },
}

pub struct Circumstances<'a> {
    pub view: &'a mut TeamView,
    pub launcher: &'a Launcher,
    pub grace: Duration,
    /// There is a task for it, which no running teammate can take.
    pub has_task: bool,
}

impl Ward {
    pub fn has_process(&self) -> bool {
        matches!(self.body, Some(Body::Child(..) | Body::Adopted(_)))
    }

    /// Says whether its child has just been found dead.
    pub fn reap(&mut self) -> bool {
        let Some(Body::Child(child, runs)) = &mut self.body else { return false };
        let Ok(Some(status)) = child.try_wait() else { return false };
        children::disown(Pid::of(child));
        self.body = Some(Body::Corpse { status: Some(status), runs_before: Some(*runs) });
        true
    }

    /// Acts until the table has nothing more to say.
    pub fn tend(&mut self, name: &Name, world: &mut Circumstances) -> Result<()> {
        let mut is_due = self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some();
        loop {
            let mut event = self.observe(name, world);
            // One that was started by hand may have asked for its seat since the roster was read.
            if (self.state, event) == (State::Running, Event::Unwanted)
                && matches!(self.body, Some(Body::Adopted(_)))
                && !signal::is_stopping()
            {
                world.view.refresh_roster()?;
                let is_starting =
                    world.view.member(name).is_some_and(|member| member.process != member.state().process);
                event = if is_starting { Event::Alive } else { self.observe(name, world) };
            }
            let decision = decide(self.state, event)
                .or_else(|| std::mem::take(&mut is_due).then(|| decide(self.state, Event::Deadline))?);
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

    fn observe(&mut self, name: &Name, world: &Circumstances) -> Event {
        let member = world.view.member(name);
        if let Some(Body::Adopted(process)) = self.body
            && member.is_none_or(|member| member.process != Some(process))
            && !process.is_alive()
        {
            self.body = Some(Body::Corpse { status: None, runs_before: None });
        }
        let (Some(member), false) = (member, matches!(self.body, Some(Body::Corpse { .. }))) else {
            return match self.body {
                Some(Body::Corpse { .. }) => Event::Died,
                Some(_) => Event::Unwanted,
                None => Event::Unneeded,
            };
        };
        let (seat, state) = (&member.seat, member.state());
        if self.body.is_some() || member.process.is_some_and(Process::is_alive) {
            let is_outdated = member.is_running() && seat.restart_generation > state.generation;
            return if seat.want != Want::Running || is_outdated || signal::is_stopping() {
                Event::Unwanted
            } else {
                Event::Alive
            };
        }
        match (member.standing(), &state.exit) {
            (_, None) if state.runs > 0 => Event::Died,
            _ if signal::is_stopping() => Event::Unneeded,
            (Standing::Due, Some(exit))
                if exit.cause == Cause::Crashed && exit.generation >= seat.generation =>
            {
                Event::Crashed(state.crashes)
            }
            (Standing::Due, _) => Event::Needed,
            (Standing::Dozing, _) if world.has_task || world.view.has_work(member) => Event::Needed,
            (Standing::Dozing | Standing::Down, _) => Event::Unneeded,
        }
    }

    fn perform(&mut self, action: Action, name: &Name, world: &mut Circumstances) -> Result<()> {
        let team = world.view.team.clone();
        let member = world.view.member(name);
        let generation = member.map_or(0, |member| member.seat.generation);
        let write_up = |exit| {
            departure::finish(&team, name, &mut Journal::open(team.journal(name))?, &exit, Attempt::Replay)
        };
        match action {
            Action::Start => match world.launcher.start(&team, name) {
                Ok(child) => {
                    self.body = Some(Body::Child(child, member.map_or(0, |member| member.state().runs)))
                }
                Err(error) => write_up(Exit::new(Cause::Crashed, format!("{error:#}"), generation))?,
            },
            Action::Adopt => {
                if let Some(process) = member.and_then(|member| member.process) {
                    self.body = Some(Body::Adopted(process));
                    world.view.await_exit(name, process);
                    // Wakes it to see that there is a lead again.
                    let _ = presence::offer(&team, name, presence::offered(&team, name));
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
                let last =
                    member.and_then(|member| member.state().exit.as_ref()).map_or("", |exit| &exit.detail);
                write_up(Exit::new(
                    Cause::Failed,
                    format!("crashed {MAX_CRASHES} times in a row, last: {last}"),
                    generation,
                ))?;
            }
            Action::Forget => {}
        }
        world.view.refresh_member(name).map(drop)
    }

    /// What a dead process did not get to write about its end.
    fn unwritten_exit(&self, member: &MemberView, world: &Circumstances) -> Option<Exit> {
        let (status, runs_before) = match self.body {
            Some(Body::Corpse { status, runs_before }) => (status, runs_before),
            _ => (None, None),
        };
        let (seat, state) = (&member.seat, member.state());
        let never_ran = runs_before == Some(state.runs);
        let left_in_peace =
            status.is_some_and(|status| status.success() || status.signal() == Some(OBEY_ROSTER.as_raw()));
        let was_asked = self.state == State::Stopping || seat.want != Want::Running;
        let has_successor = member.process.is_some_and(Process::is_alive);
        if has_successor || if never_ran { left_in_peace || was_asked } else { state.exit.is_some() } {
            return None;
        }
        Some(match &state.leaving {
            Some(exit) if !never_ran => exit.clone(),
            _ if was_asked || left_in_peace => departure::exit_for_signal(seat, &member.journal, !was_asked),
            _ => {
                // A restart that was asked for since this process began is still owed.
                let generation = if never_ran {
                    seat.generation
                } else {
                    state.generation.max(seat.restart_generation.saturating_sub(1))
                };
                Exit::new(
                    Cause::Crashed,
                    world.launcher.cause_of_death(&world.view.team, member.name(), status),
                    generation,
                )
            }
        })
    }

    fn signal(&self, signal: Signal) {
        match &self.body {
            Some(Body::Child(child, _)) => {
                Pid::of(child).handle().into_iter().for_each(|handle| handle.signal(signal))
            }
            Some(Body::Adopted(process)) => process.signal(signal),
            _ => {}
        }
    }
}
