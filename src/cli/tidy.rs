//! `remove`, `gc` and `reset`. They archive, and never destroy work.

use anyhow::{Result, bail};

use super::output;
use crate::config::{Keys, Name};
use crate::lead::stopping;
use crate::os::process::Signal;
use crate::store::Team;
use crate::store::member_lock::{self, MemberLock};
use crate::store::roster::Roster;
use crate::team::archive::Archive;
use crate::text;
use crate::workspace::Shell;
use crate::workspace::git::repo::Repo;
use crate::workspace::git::worktree::Worktree;

pub async fn remove(team: &Team, name: &Name) -> Result<()> {
    stopping::stop_member(team, name, Signal::TERM)?;
    remove_worktrees(team, std::slice::from_ref(name)).await?;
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

pub async fn gc(team: &Team) -> Result<()> {
    let Some(_place) = hold_stopped_team(team, "gc")? else { return Ok(()) };
    let (archive, names) = (Archive::new(team), member_lock::names(team));
    let tasks = archive.finished_tasks()?;
    let messages = names.iter().map(|name| archive.read_mail(name)).sum::<Result<usize>>()?;
    let roster = Roster::read(team)?;
    let left: Vec<Name> = Name::all_in(&team.worktrees_dir())
        .into_iter()
        .filter(|name| roster.check_member(name).is_err())
        .collect();
    remove_worktrees(team, &left).await?;
    prune_branches(team).await?;
    let place = if tasks + messages > 0 { format!(" to {}", archive.dir.display()) } else { String::new() };
    output::say(format_args!(
        "Archived {} and {}{place}.",
        text::count(tasks, "task"),
        text::count(messages, "message")
    ))
}

pub async fn reset(team: &Team) -> Result<()> {
    let Some(_place) = hold_stopped_team(team, "reset")? else { return Ok(()) };
    remove_worktrees(team, &Name::all_in(&team.worktrees_dir())).await?;
    prune_branches(team).await?;
    let archive = Archive::new(team);
    archive.all_tasks()?;
    archive.logs()?;
    Roster::update(team, |roster| {
        let names: std::collections::BTreeSet<Name> =
            roster.names().chain(member_lock::names(team)).collect();
        roster.members.clear();
        names.iter().try_for_each(|name| archive.member(name))
    })?;
    output::say(format_args!("Archived the team to {}.", archive.dir.display()))
}

/// Takes the lead's place, so that none starts meanwhile. `None` if there is no team.
fn hold_stopped_team(team: &Team, verb: &str) -> Result<Option<MemberLock>> {
    if !team.dir().exists() && !team.tasks_dir().exists() {
        return output::say("There is no team here.").map(|()| None);
    }
    if let Some(name) = member_lock::names(team).iter().find(|name| member_lock::holder(team, name).is_some())
    {
        bail!("{name} is running. Stop the team with `team-lead down`, then run `team-lead {verb}` again");
    }
    Roster::create(team)?;
    MemberLock::take(team, &Name::lead()).map(Some)
}

async fn remove_worktrees(team: &Team, names: &[Name]) -> Result<()> {
    let shell = Shell::plain(Keys::default());
    for name in names.iter().filter(|name| team.worktrees_dir().join(name.as_str()).exists()) {
        let worktree = Worktree::new(Repo::find(&shell, team.root()).await?, &team.worktrees_dir(), name);
        for place in worktree.remove(&shell).await? {
            output::say(format_args!("The unmerged work of {name} is saved {place}."))?;
        }
    }
    Ok(())
}

async fn prune_branches(team: &Team) -> Result<()> {
    if !team.worktrees_dir().exists() {
        return Ok(());
    }
    let shell = Shell::plain(Keys::default());
    let kept = Repo::find(&shell, team.root()).await?.prune_branches(&shell).await?;
    kept.iter().try_for_each(|branch| {
        output::say(format_args!("Kept the branch {branch}, whose work has not landed."))
    })
}
