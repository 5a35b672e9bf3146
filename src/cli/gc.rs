//! `gc`.

use anyhow::Result;

use super::output;
use crate::lead::tidying;
use crate::os::fs;
use crate::store::roster::Roster;
use crate::store::{Team, member_lock};
use crate::team::archive::Archive;
use crate::team::{goals, vanished};
use crate::text;

pub async fn run(team: &Team) -> Result<()> {
    let Some(_place) = tidying::hold_stopped_team(team, "gc")? else {
        return output::say("There is no team here.");
    };
    goals::prepare_archive(team, false)?;
    let archive = Archive::new(team);
    let names = member_lock::names(team);
    let tasks = archive.finished_tasks()?;
    let messages = names.iter().map(|name| archive.read_mail(name)).sum::<Result<usize>>()?;
    let roster = Roster::read(team)?;
    if let Some(worktrees) = tidying::worktrees(team).await? {
        tidying::remove_checkouts(&worktrees, |name| roster.check_member(name).is_err(), output::say).await?;
        tidying::prune_branches(&worktrees, output::say).await?;
    }
    vanished::prune_snapshots(team)?;
    fs::remove_tree(&team.parcels_dir())?;
    let place = if tasks + messages > 0 { format!(" to {}", archive.dir.display()) } else { String::new() };
    output::say(format_args!(
        "Archived {} and {}{place}.",
        text::count(tasks, "task"),
        text::count(messages, "message")
    ))
}
