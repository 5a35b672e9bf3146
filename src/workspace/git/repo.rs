//! The user's repository and the team's branch in it. The user's checkout is only ever read.

use std::fs::File;
use std::path::Path;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use anyhow::Result;

use crate::config::invalid;
use crate::os::fs;
use crate::os::lock;
use crate::workspace::Git;
use crate::workspace::Shell;

pub const TEAM_BRANCH: &str = "team/main";
pub const TEAM_REF: &str = "refs/heads/team/main";
/// Members' branches have a folder of their own, which a sandbox can allow without `team/main`.
pub const WORK_BRANCHES: &str = "team/work";

#[derive(Clone)]
pub struct Repo {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// Where the project lies inside the repository.
    pub prefix: PathBuf,
}

impl Repo {
    pub async fn find(shell: &Shell, root: &Path) -> Result<Self> {
        let git = Git::trusted(shell, root);
        let found = git
            .attempt(&["rev-parse", "--path-format=absolute", "--git-common-dir", "--show-prefix"])
            .await?;
        let found = found.map_err(|said| {
            let remedy = "Run `git init` and commit, or use workspace = \"shared\"";
            invalid(format!(
                "worktrees need a git repository at {}. {remedy}. git said: {said}",
                root.display()
            ))
        })?;
        let (git_dir, prefix) = found.split_once('\n').unwrap_or((&found, ""));
        Ok(Self { root: root.to_owned(), git_dir: git_dir.into(), prefix: prefix.into() })
    }

    /// Takes a lock that may be held for as long as checks run, and so is waited for off this thread.
    pub async fn lock(&self, name: &str, patience: Duration) -> Result<File> {
        let path = self.git_dir.join(format!("team-lead-{name}"));
        tokio::task::spawn_blocking(move || lock::hold(&path, patience)).await?
    }

    /// Whoever holds this may move the team's branch.
    pub async fn lock_branch(&self, patience: Duration) -> Result<File> {
        let lock = self.lock("landing", patience).await?;
        // Every git that moves the branch shares our lock, so this was left by one that was killed.
        fs::if_present(std::fs::remove_file(self.git_dir.join(format!("{TEAM_REF}.lock"))))?;
        Ok(lock)
    }

    pub async fn tip(&self, shell: &Shell) -> Result<String> {
        let tip = Git::trusted(shell, &self.root).commit_id(TEAM_REF).await?;
        tip.with_context(|| format!("there is no branch {TEAM_BRANCH}; `team-lead run --worktrees` makes it"))
    }

    /// Moving a branch that somebody has checked out would change what their `git status` says.
    pub async fn check_not_checked_out(&self, shell: &Shell) -> Result<()> {
        let checkout = Git::trusted(shell, &self.root)
            .attempt(&["for-each-ref", "--format=%(worktreepath)", TEAM_REF])
            .await?;
        if let Some(path) = checkout.ok().filter(|path| !path.is_empty()) {
            return Err(invalid(format!(
                "{TEAM_BRANCH} is checked out in {path}, and the team has to move it. Run `git switch --detach` there"
            )));
        }
        Ok(())
    }

    pub async fn has_unlanded(&self, shell: &Shell, branch: &str) -> Result<bool> {
        Ok(unlanded_tip(&Git::trusted(shell, &self.root), branch).await?.is_some())
    }

    /// The files that merging the team's branch would change for the user.
    pub async fn unmerged_files(&self, shell: &Shell) -> Result<Vec<PathBuf>> {
        Git::trusted(shell, &self.root)
            .paths(&["diff", "--name-only", "-z", &format!("HEAD...{TEAM_REF}")])
            .await
    }

    /// Deletes members' branches that have landed and are not in use. Returns those that hold other work.
    pub async fn prune_branches(&self, shell: &Shell) -> Result<Vec<String>> {
        let git = Git::trusted(shell, &self.root);
        let list = async |which| {
            git.run(&[
                "for-each-ref",
                "--format=%(refname:short)",
                which,
                TEAM_REF,
                &format!("refs/heads/{WORK_BRANCHES}"),
            ])
            .await
        };
        for branch in list("--merged").await?.lines() {
            git.succeeds(&["branch", "-D", branch]).await?;
        }
        Ok(list("--no-merged").await?.lines().map(str::to_owned).collect())
    }
}

/// The commit that `branch` is at, if it holds work that is not on the team's branch.
pub async fn unlanded_tip(git: &Git<'_>, branch: &str) -> Result<Option<String>> {
    let Some(tip) = git.commit_id(branch).await? else { return Ok(None) };
    Ok((!git.is_ancestor(&tip, TEAM_REF).await?).then_some(tip))
}
