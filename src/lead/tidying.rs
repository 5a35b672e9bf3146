//! What `remove`, `gc` and `reset` share. They archive, and never destroy work.

use anyhow::{Result, bail};

use crate::config::{Keys, Name, TEAM_LEAD};
use crate::store::alerts::{Alert, Concern};
use crate::store::inbox::client_lead;
use crate::store::member_lock::MemberLock;
use crate::store::roster::Roster;
use crate::store::{Team, alerts, member_lock};
use crate::team::worktrees::Worktrees;
use crate::workspace::Shell;

/// Takes the lead's place, so that none starts meanwhile. `None` if there is no team.
pub fn hold_stopped_team(team: &Team, verb: &str) -> Result<Option<MemberLock>> {
    if !team.exists() {
        return Ok(None);
    }
    if let Some(name) = member_lock::names(team).iter().find(|name| member_lock::holder(team, name).is_some())
    {
        bail!(
            "{name} is running. Stop the team with `{TEAM_LEAD} down`, then run `{TEAM_LEAD} {verb}` again"
        );
    }
    Roster::create(team)?;
    // It goes by a place in the lead's inbox, which may be about to shrink.
    client_lead::end(team);
    MemberLock::take(team, &Name::lead()).map(Some)
}

/// `None` for a team that has never had a checkout.
pub async fn worktrees(team: &Team) -> Result<Option<Worktrees>> {
    if !team.worktrees_dir().exists() && !team.checkouts_dir().exists() {
        return Ok(None);
    }
    let worktrees = Worktrees::find(team, &Shell::plain(Keys::default())).await?;
    if Worktrees::needs_migration(team)? {
        worktrees.migrate().await?;
    }
    worktrees.catch_up().await?;
    Ok(Some(worktrees))
}

/// Those of the members that `goes` picks. `say` hears at once where work was saved, because a later one may fail.
pub async fn remove_checkouts(
    worktrees: &Worktrees,
    goes: impl Fn(&Name) -> bool,
    say: impl Fn(String) -> Result<()>,
) -> Result<()> {
    let say_saved = |name: &Name, place| say(format!("The unmerged work of {name} is saved {place}."));
    for name in worktrees.members().into_iter().filter(goes) {
        let earlier = alerts::read(&worktrees.team)?;
        let removed = worktrees.remove(&name).await;
        let is_new = |alert: &Alert| earlier.iter().all(|old| old.about != alert.about);
        for alert in alerts::read(&worktrees.team)?.into_iter().filter(is_new) {
            match alert.about {
                Concern::Branch(branch) => say_saved(&name, format!("on the branch {branch}"))?,
                Concern::Folder(folder) => say_saved(&name, format!("in {}", folder.display()))?,
                _ => {}
            }
        }
        if let Some(branch) = removed? {
            say_saved(&name, format!("on the branch {branch}"))?;
        }
    }
    Ok(())
}

pub async fn prune_branches(worktrees: &Worktrees, say: impl Fn(String) -> Result<()>) -> Result<()> {
    let kept = worktrees.repo.prune_branches().await?;
    if kept.is_empty() && worktrees.members().is_empty() {
        worktrees.repo.forget_history().await?;
    }
    kept.iter().try_for_each(|branch| say(format!("Kept the branch {branch}, whose work has not landed.")))
}
