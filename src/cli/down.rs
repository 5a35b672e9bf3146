//! `down`.

use anyhow::Result;

use super::{output, stop};
use crate::config::Name;
use crate::os::process::{Process, Signal};
use crate::store::roster::Roster;
use crate::store::view::TeamView;
use crate::store::{Team, presence};

pub fn run(team: &Team) -> Result<()> {
    let was_running = take_down(team)?;
    output::say(if was_running {
        "The team is down. The next start resumes it."
    } else {
        "The team was not running."
    })
}

/// Says whether anybody was running.
pub fn take_down(team: &Team) -> Result<bool> {
    let (grace, names) = (stop::grace(team), presence::names(team));
    let running = || {
        names
            .iter()
            .filter(|name| !name.is_lead())
            .filter_map(|name| presence::holder(team, name))
            .collect::<Vec<Process>>()
    };
    let lead = presence::holder(team, &Name::lead());
    if lead.is_none() && running().is_empty() {
        return Ok(false);
    }
    // Even a roster that cannot be read or written stops nothing here.
    let paused =
        Roster::pause_all(team).inspect_err(|error| crate::text::warn(format_args!("warning: {error:#}")));
    // If the roster could not say so, only this signal tells a teammate to keep its task.
    let signal = if paused.is_ok() { Signal::TERM } else { crate::os::signal::OBEY_ROSTER };
    lead.iter().for_each(|lead| lead.signal(if lead.is_frozen() { Signal::KILL } else { Signal::TERM }));
    let began = std::time::Instant::now();
    stop::end(&running(), signal, grace)?;
    // The lead has its last records to write and hooks to finish. It has had its signal.
    if let Some(lead) = lead.filter(|lead| !lead.exits_within((2 * grace).saturating_sub(began.elapsed()))) {
        stop::end(&[lead], Signal::KILL, grace)?;
    }
    // The lead may have started one more as it was told to stop.
    stop::end(&running(), signal, grace)?;
    names.iter().for_each(|name| presence::await_commands(team, name));
    let _ = TeamView::read(team).and_then(|view| view.mirror_statuses());
    Ok(true)
}
