//! `merge`: the only way that the team's branch reaches the user's.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::input;
use crate::config::Keys;
use crate::store::Team;
use crate::team::worktrees::Worktrees;
use crate::text;
use crate::workspace::Shell;
use crate::workspace::git::repo::{Repo, TEAM_BRANCH};

/// The user's own git, with their hooks and settings. The team's branch is brought up to date first,
/// or it would bring back commits that the user has rewritten since.
pub async fn git(team: &Team) -> Result<(Command, Worktrees)> {
    let worktrees = Worktrees::find(team, &Shell::plain(Keys::default())).await?;
    worktrees.repo.team_tip().await?;
    if let Some(problem) = worktrees.try_to_catch_up().await?.problem {
        text::warn(format_args!("warning: {problem}"));
    }
    let mut git = Command::new("git");
    git.current_dir(team.root());
    if !worktrees.repo.has_identity().await? {
        git.args(["-c", "user.name=team-lead", "-c", "user.email=team-lead@team-lead.invalid"]);
    }
    Ok((git, worktrees))
}

pub async fn run(team: &Team) -> Result<()> {
    let (mut git, worktrees) = git(team).await?;
    if let Some(elsewhere) = worktrees.elsewhere().await? {
        text::warn(format_args!("warning: {elsewhere}, whose commits this merge brings in too"));
        if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
            ensure!(input::confirm("Merge all the same?")?, "nothing was merged");
        }
    }
    let submodules = worktrees.repo.unmerged_submodules().await?;
    let status = git.args(["merge", "--no-edit", TEAM_BRANCH]).status().context("cannot run git")?;
    ensure!(
        status.success(),
        "the merge of {TEAM_BRANCH} is not done. Do as git says above; the team's work is safe on its branch"
    );
    if team.dir().exists() {
        worktrees.catch_up().await?;
    }
    if submodules.is_empty() { Ok(()) } else { update_submodules(&worktrees.repo, &submodules).await }
}

/// `git merge` leaves them as they were, and the next `git commit -a` would undo the team's work in them.
async fn update_submodules(repo: &Repo, paths: &[PathBuf]) -> Result<()> {
    let mut update = Command::new("git");
    update
        .current_dir(&repo.top)
        .args(["--literal-pathspecs", "submodule", "update", "--recursive", "--"])
        .args(paths);
    if !repo.recurses_into_submodules().await? || !update.status().context("cannot run git")?.success() {
        text::warn(
            "warning: the merge changed a submodule. Run `git submodule update --recursive`, or `git commit -a` undoes that",
        );
    }
    Ok(())
}
