//! `down`.

use anyhow::Result;

use super::output;
use crate::lead::stopping;
use crate::store::Team;

pub fn run(team: &Team) -> Result<()> {
    let was_running = stopping::stop_team(team)?;
    output::say(if was_running {
        "The team is down. The next start resumes it."
    } else {
        "The team was not running."
    })
}
