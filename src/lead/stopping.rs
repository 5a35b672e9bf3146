//! Stopping one member or the whole team. It works with or without a lead, and on a full disk.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::config::{self, Flags, Name, Settings};
use crate::os::fs::{Durability, Obstacle};
use crate::os::lock;
use crate::os::process::{Process, Signal};
use crate::store::journal::{ExitCause, Journal, MemberExit, Record};
use crate::store::roster::{Roster, Want};
use crate::store::terms::SettingsInForce;
use crate::store::{Team, member_lock};
use crate::supervisor::LEAVING_TIME;
use crate::team::view::TeamView;
use crate::team::{exit, goals};
use crate::text;

const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// Says whether it was running.
pub fn stop_member(team: &Team, name: &Name, signal: Signal) -> Result<bool> {
    let mut entry = Roster::read(team)?.entry(name)?.clone();
    entry.want = Want::Stopped;
    // Written before the signal, or the supervisor would take the death for a crash.
    best_effort(Roster::update(team, |roster| {
        roster.entry_mut(name).map(|entry| entry.want = Want::Stopped)
    }))?;
    let process = member_lock::holder(team, name);
    end(process.as_slice(), signal, grace(team))?;
    member_lock::await_commands(team, name);
    if team.member_dir(name).exists() {
        best_effort(exit::confirm_stop(team, &entry))?;
    }
    Ok(process.is_some())
}

/// A full disk or a frozen holder of a lock must not keep a stop from working.
fn best_effort(result: Result<()>) -> Result<()> {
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
    let in_force = SettingsInForce::read(team)
        .ok()
        .flatten()
        .filter(|_| super::is_running(team))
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

/// Says whether anybody was running.
pub fn stop_team(team: &Team) -> Result<bool> {
    let (grace, names) = (grace(team), member_lock::names(team));
    let running = || {
        names
            .iter()
            .filter(|name| !name.is_lead())
            .filter_map(|name| member_lock::holder(team, name))
            .collect::<Vec<Process>>()
    };
    let lead = member_lock::holder(team, &Name::lead());
    if lead.is_none() && running().is_empty() {
        let _ = lock::in_a_hurry(|| goals::end_if_finished(team));
        return Ok(false);
    }
    // Even a roster that cannot be read or written stops nothing here.
    let paused = Roster::pause_all(team).inspect_err(|error| text::warn(format_args!("warning: {error:#}")));
    // If the roster could not say so, only this signal tells a teammate to keep its task.
    let signal = if paused.is_ok() { Signal::TERM } else { crate::os::signal::OBEY_ROSTER };
    match lead {
        Some(lead) if lead.is_frozen() => kill_lead(team, lead),
        Some(lead) => lead.signal(Signal::TERM),
        None => {}
    }
    let began = Instant::now();
    end(&running(), signal, grace)?;
    // The lead has its last records to write and hooks to finish. It has had its signal.
    if let Some(lead) = lead.filter(|lead| !lead.exits_within((2 * grace).saturating_sub(began.elapsed()))) {
        kill_lead(team, lead);
        end(&[lead], Signal::KILL, grace)?;
    }
    // The lead may have started one more as it was told to stop.
    end(&running(), signal, grace)?;
    names.iter().for_each(|name| member_lock::await_commands(team, name));
    let _ = TeamView::read(team).and_then(|view| view.mirror_statuses());
    let _ = lock::in_a_hurry(|| goals::end_if_finished(team));
    Ok(true)
}

/// Said first, or a `run` beside it would take the death for a crash and start the team again.
fn kill_lead(team: &Team, lead: Process) {
    let leaving = Record::Leaving(MemberExit::new(ExitCause::Paused, "the team is down", 0));
    let _ =
        lock::in_a_hurry(|| Journal::open(team.journal(&Name::lead()))?.append(&leaving, Durability::Cached));
    lead.signal(Signal::KILL);
}
