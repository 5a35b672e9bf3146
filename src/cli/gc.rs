//! `gc`.

use anyhow::Result;

use super::output;
use crate::config::TEAM_LEAD;
use crate::lead::tidying;
use crate::os::fs::{self, MIB};
use crate::store::roster::Roster;
use crate::store::{Team, member_lock};
use crate::team::archive::Archive;
use crate::team::{goals, purge, vanished};
use crate::text;

#[derive(clap::Args)]
pub struct Gc {
    /// Then free the disk: delete the archive and the saved outputs of commands, for good
    ///
    /// The archive has finished tasks, read mail, and all that `remove` and `reset` have put there, even
    /// open tasks and unread mail. `report`, `why`, `undo` and `diff` no longer know those tasks. Your
    /// files, the team's branch, work that has not landed and what the team has now stay.
    #[arg(long)]
    delete: bool,
}

pub async fn run(team: &Team, Gc { delete }: Gc) -> Result<()> {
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
    ))?;
    let mebibytes = purge::bytes(team) as f64 / MIB as f64;
    if delete {
        purge::delete(team)?;
        return output::say(format_args!(
            "Deleted the whole archive and the saved outputs of commands: {mebibytes:.1} MiB."
        ));
    }
    if mebibytes >= 1.0 {
        text::warn(format_args!(
            "note: `{TEAM_LEAD} gc --delete` would free {mebibytes:.1} MiB; its --help says what is lost"
        ));
    }
    Ok(())
}
