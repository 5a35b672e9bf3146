//! `stop` and `kill`. They work with or without a lead, and on a full disk.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::output;
use crate::config::{self, Flags, Name, Settings};
use crate::os::fs::Obstacle;
use crate::os::process::{Process, Signal};
use crate::store::policy::InForce;
use crate::store::roster::{Roster, Want};
use crate::store::{Team, departure, presence};
use crate::supervisor::LEAVING_TIME;
use crate::text;

const KILL_PATIENCE: Duration = Duration::from_secs(10);

pub fn run(team: &Team, name: &Name, signal: Signal) -> Result<()> {
    output::say(match take_down(team, name, signal)? {
        true if signal == Signal::KILL => format!("Killed {name}."),
        true => format!("Stopped {name}."),
        false => format!("{name} was not running, and stays down."),
    })
}

/// Says whether it was running.
pub fn take_down(team: &Team, name: &Name, signal: Signal) -> Result<bool> {
    let mut seat = Roster::read(team)?.seat(name)?.clone();
    seat.want = Want::Stopped;
    // Written before the signal, or the supervisor would take the death for a crash.
    best_effort(Roster::update(team, |roster| roster.seat_mut(name).map(|seat| seat.want = Want::Stopped)))?;
    let process = presence::holder(team, name);
    end(process.as_slice(), signal, grace(team))?;
    presence::await_commands(team, name);
    if team.member_dir(name).exists() {
        best_effort(departure::confirm_stop(team, &seat))?;
    }
    Ok(process.is_some())
}

/// A full disk or a frozen holder of a lock must not keep a stop from working.
pub fn best_effort(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.is::<Obstacle>() => {
            text::warn(format_args!("warning: {error:#}"));
            Ok(())
        }
        other => other,
    }
}

/// How long a member gets between SIGTERM and SIGKILL.
pub fn grace(team: &Team) -> Duration {
    let in_force = InForce::read(team)
        .ok()
        .flatten()
        .filter(|_| super::lead::is_running(team))
        .map(|in_force| in_force.settings);
    let settings = in_force.or_else(|| {
        config::load_untrusted(team.root(), &Flags::default()).ok().map(|loaded| loaded.settings)
    });
    settings.map_or(Settings::default().stop_grace, |settings| settings.stop_grace).0 + LEAVING_TIME
}

/// Signals them all, kills those that are still there after `grace`, and returns when they are gone.
pub fn end(processes: &[Process], signal: Signal, grace: Duration) -> Result<()> {
    processes.iter().for_each(|process| process.signal(signal));
    let deadline = Instant::now() + grace;
    for process in processes {
        if !process.exits_within(deadline.saturating_duration_since(Instant::now())) {
            text::warn(format_args!(
                "Process {} did not stop within {}, and is killed.",
                process.pid,
                text::span(grace)
            ));
            process.signal(Signal::KILL);
        }
    }
    match processes.iter().find(|process| !process.exits_within(KILL_PATIENCE)) {
        Some(process) => bail!(
            "process {} does not die, even of SIGKILL. It may be another user's, or stuck on a disk",
            process.pid
        ),
        None => Ok(()),
    }
}
