//! `pause` and `resume`.

use anyhow::Result;

use super::output;
use crate::config::TEAM_LEAD;
use crate::store::Team;
use crate::store::roster::Roster;
use crate::store::steering::Steering;

pub fn pause(team: &Team) -> Result<()> {
    Roster::create(team)?;
    Steering::update(team, &|steering| steering.is_paused = true)?;
    output::say(format_args!(
        "Paused. Each member ends the step that it is in, and waits for `{TEAM_LEAD} resume`."
    ))
}

pub fn resume(team: &Team) -> Result<()> {
    if !Steering::read(team)?.is_paused {
        return output::say("The team is not paused.");
    }
    Steering::update(team, &|steering| steering.is_paused = false)?;
    output::say(format_args!("Resumed.{}", super::task::how_to_go_on(team)))
}
