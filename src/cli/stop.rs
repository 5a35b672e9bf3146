//! `stop` and `kill`. They work with or without a lead, and on a full disk.

use anyhow::Result;

use super::output;
use crate::config::Name;
use crate::lead::stopping;
use crate::os::process::Signal;
use crate::store::Team;

pub fn run(team: &Team, name: &Name, signal: Signal) -> Result<()> {
    output::say(match stopping::stop_member(team, name, signal)? {
        true if signal == Signal::KILL => format!("Killed {name}."),
        true => format!("Stopped {name}."),
        false => format!("{name} was not running, and stays down."),
    })
}
