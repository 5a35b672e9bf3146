//! What `remove`, `gc` and `reset` share. They archive, and never destroy work.

use anyhow::{Result, bail};

use crate::config::{Keys, Name};
use crate::store::Team;
use crate::store::member_lock::{self, MemberLock};
use crate::store::roster::Roster;
use crate::workspace::Shell;
use crate::workspace::git::repo::Repo;
use crate::workspace::git::worktree::Worktree;

/// Takes the lead's place, so that none starts meanwhile. `None` if there is no team.
pub fn hold_stopped_team(team: &Team, verb: &str) -> Result<Option<MemberLock>> {
    if !team.dir().exists() && !team.tasks_dir().exists() {
        return Ok(None);
    }
    if let Some(name) = member_lock::names(team).iter().find(|name| member_lock::holder(team, name).is_some())
    {
        bail!("{name} is running. Stop the team with `team-lead down`, then run `team-lead {verb}` again");
    }
    Roster::create(team)?;
    MemberLock::take(team, &Name::lead()).map(Some)
}

/// `say` hears at once where work was saved, because a later worktree may fail.
pub async fn remove_worktrees(team: &Team, names: &[Name], say: impl Fn(String) -> Result<()>) -> Result<()> {
    let shell = Shell::plain(Keys::default());
    for name in names.iter().filter(|name| team.worktrees_dir().join(name.as_str()).exists()) {
        let worktree = Worktree::new(Repo::find(&shell, team.root()).await?, &team.worktrees_dir(), name);
        for place in worktree.remove(&shell).await? {
            say(format!("The unmerged work of {name} is saved {place}."))?;
        }
    }
    Ok(())
}

pub async fn prune_branches(team: &Team, say: impl Fn(String) -> Result<()>) -> Result<()> {
    if !team.worktrees_dir().exists() {
        return Ok(());
    }
    let shell = Shell::plain(Keys::default());
    let kept = Repo::find(&shell, team.root()).await?.prune_branches(&shell).await?;
    kept.iter().try_for_each(|branch| say(format!("Kept the branch {branch}, whose work has not landed.")))
}
