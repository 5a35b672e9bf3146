//! Starting the team's branch from the user's commits, and following them as they change.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::config::invalid;
use crate::workspace::Git;
use crate::workspace::Shell;
use crate::workspace::git::repo::Repo;
use crate::workspace::git::repo::TEAM_BRANCH;
use crate::workspace::git::repo::TEAM_REF;
use crate::workspace::git::repo::WORK_BRANCHES;
use crate::workspace::git::worktree::Worktree;

/// The user's commit that the team's branch last took in.
const BASE_REF: &str = "refs/team-lead/base";

impl Repo {
    /// Makes the team's branch, or brings the user's newer commits into it.
    pub async fn catch_up(&self, shell: &Shell, worktrees: &Path, patience: Duration) -> Result<()> {
        let git = Git::trusted(shell, &self.root);
        let no_commit =
            || invalid("worktrees need a commit to start from. Run `git add -A && git commit -m start`");
        let head = git.commit_id("HEAD").await?.ok_or_else(no_commit)?;
        self.check_not_checked_out(shell).await?;
        let base = git.commit_id(BASE_REF).await?;
        if base.as_ref() == Some(&head) && git.is_ancestor(&head, TEAM_REF).await? {
            return Ok(());
        }
        if git.commit_id("refs/heads/team").await?.is_some() {
            return Err(invalid(format!(
                "git cannot have {TEAM_BRANCH} beside your branch `team`. Rename that: `git branch -m team NAME`"
            )));
        }
        let lock = self.lock_branch(patience).await?;
        let git = git.holding(&lock);
        let tip = git.commit_id(TEAM_REF).await?;
        // The user has dropped commits or gone to another branch, and must not get them back from us.
        let has_left_base = base.is_some() && !git.is_ancestor(BASE_REF, &head).await?;
        let new = match &tip {
            Some(tip) if git.is_ancestor(tip, &head).await? => head.clone(),
            Some(tip) if !has_left_base => combine(&git, tip, &head).await?,
            Some(_) if tip != base && !is_on_users_branch(&git).await? => {
                return Err(in_the_way(
                    "the team's unmerged work is built on commits that your branch no longer has",
                ));
            }
            _ => {
                self.retire_work_branches(shell, &git, worktrees).await?;
                head.clone()
            }
        };
        git.run(&["update-ref", TEAM_REF, &new, tip.as_deref().unwrap_or("")]).await?;
        git.run(&["update-ref", BASE_REF, &head]).await.map(drop)
    }

    /// Members' branches from a history that was given up would bring it back when they land.
    async fn retire_work_branches(&self, shell: &Shell, git: &Git<'_>, worktrees: &Path) -> Result<()> {
        let now = jiff::Timestamp::now().as_second();
        let branches = git
            .run(&["for-each-ref", "--format=%(refname:short)", &format!("refs/heads/{WORK_BRANCHES}")])
            .await?;
        for branch in branches.lines() {
            for (_, worktree) in Worktree::all(self, worktrees) {
                worktree.hand_over(shell, branch, true).await?;
            }
            git.run(&[
                "branch",
                "-m",
                branch,
                &branch.replacen(WORK_BRANCHES, &format!("team/old-{now}"), 1),
            ])
            .await?;
        }
        Ok(())
    }
}

async fn combine(git: &Git<'_>, tip: &str, head: &str) -> Result<String> {
    if git.is_ancestor(head, tip).await? {
        return Ok(tip.to_owned());
    }
    let merged =
        git.attempt(&["merge-tree", "--write-tree", "--name-only", "--no-messages", tip, head]).await?;
    let files = |said: &str| {
        said.lines().skip(1).filter(|line| !line.starts_with('(')).collect::<Vec<_>>().join(", ")
    };
    let tree = merged.map_err(|said| {
        in_the_way(&format!("your commits conflict with the team's unmerged work in {}", files(&said)))
    })?;
    git.clone()
        .with_identity()
        .await?
        .run(&["commit-tree", &tree, "-p", tip, "-p", head, "-m", "Bring in the user's commits"])
        .await
}

async fn is_on_users_branch(git: &Git<'_>) -> Result<bool> {
    let branches =
        git.run(&["for-each-ref", "--format=%(refname)", "--contains", TEAM_REF, "refs/heads"]).await?;
    Ok(branches.lines().any(|branch| !branch.starts_with("refs/heads/team/")))
}

fn in_the_way(problem: &str) -> anyhow::Error {
    invalid(format!(
        "{problem}. Take that work with `team-lead merge`, or set it aside with `git branch -m {TEAM_BRANCH} NAME`"
    ))
}
