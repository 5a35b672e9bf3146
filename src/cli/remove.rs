//! `remove`.

use anyhow::Result;

use crate::cli::output;
use crate::config::Name;
use crate::lead::stopping;
use crate::lead::tidying;
use crate::os::process::Signal;
use crate::store::Team;
use crate::store::member_lock;
use crate::store::roster::Roster;
use crate::team::archive::Archive;

pub async fn run(team: &Team, name: &Name) -> Result<()> {
    stopping::stop_member(team, name, Signal::TERM)?;
    if let Some(worktrees) = tidying::worktrees(team).await? {
        tidying::remove_checkouts(&worktrees, |member| member == name, output::say).await?;
    }
    let archive = Archive::new(team);
    Roster::update(team, |roster| {
        anyhow::ensure!(
            member_lock::holder(team, name).is_none(),
            "{name} was started again meanwhile; remove it once more"
        );
        roster.members.retain(|entry| entry.name != *name);
        archive.member(name)
    })?;
    output::say(format_args!("Removed {name}. Its files are in {}.", archive.dir.display()))
}
