//! `reset`.

use anyhow::Result;

use crate::cli::output;
use crate::config::Name;
use crate::lead::tidying;
use crate::store::roster::Roster;
use crate::store::steering::Steering;
use crate::store::{Team, member_lock};
use crate::team::archive::Archive;
use crate::team::{asking, goals, vanished};

pub async fn run(team: &Team) -> Result<()> {
    let Some(_place) = tidying::hold_stopped_team(team, "reset")? else {
        return output::say("There is no team here.");
    };
    if let Some(worktrees) = tidying::worktrees(team).await? {
        tidying::remove_checkouts(&worktrees, |_| true, output::say).await?;
        tidying::prune_branches(&worktrees, output::say).await?;
    }
    goals::prepare_archive(team, true)?;
    asking::require_plan_of_lead(team, false)?;
    Steering::update(team, &|steering| steering.is_paused = false)?;
    let archive = Archive::new(team);
    archive.all_tasks()?;
    archive.logs()?;
    Roster::update(team, |roster| {
        let names: std::collections::BTreeSet<Name> =
            roster.names().chain(member_lock::names(team)).collect();
        roster.members.clear();
        names.iter().try_for_each(|name| archive.member(name))
    })?;
    vanished::prune_snapshots(team)?;
    output::say(format_args!("Archived the team to {}.", archive.dir.display()))
}
