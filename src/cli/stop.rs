//! `stop` and `kill`. They work with or without a lead, and on a full disk.

use anyhow::Result;

use super::output;
use crate::config::Name;
use crate::lead::stopping;
use crate::os::process::Signal;
use crate::store::Team;

pub fn run(team: &Team, name: &Name, signal: Signal) -> Result<()> {
    if !stopping::stop_member(team, name, signal)? {
        return output::say(format_args!("{name} was not running, and stays down."));
    }
    let done = if signal == Signal::KILL { "Killed" } else { "Stopped" };
    output::say(format_args!("{done} {name}."))
}
