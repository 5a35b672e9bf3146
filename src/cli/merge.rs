//! `merge`: the only way that the team's branch reaches the user's.

use std::process::Command;

use anyhow::Context;
use anyhow::Result;
use anyhow::ensure;

use crate::config::Keys;
use crate::store::Team;
use crate::workspace::Git;
use crate::workspace::Shell;
use crate::workspace::git::repo::Repo;
use crate::workspace::git::repo::TEAM_BRANCH;

/// The user's own git, with their hooks and settings.
pub async fn git(team: &Team) -> Result<Command> {
    let shell = Shell::plain(Keys::default());
    Repo::find(&shell, team.root()).await?.tip(&shell).await?;
    let mut git = Command::new("git");
    git.current_dir(team.root());
    if !Git::trusted(&shell, team.root()).succeeds(&["var", "GIT_COMMITTER_IDENT"]).await? {
        git.args(["-c", "user.name=team-lead", "-c", "user.email=team-lead@team-lead.invalid"]);
    }
    Ok(git)
}

pub async fn run(team: &Team) -> Result<()> {
    let status =
        git(team).await?.args(["merge", "--no-edit", TEAM_BRANCH]).status().context("cannot run git")?;
    ensure!(
        status.success(),
        "the merge of {TEAM_BRANCH} is not done. Do as git says above; the team's work is safe on its branch"
    );
    Ok(())
}
