//! Landing a member's work on the team's branch: combine, check, then compare and swap.
//!
//! Each landing is one commit whose first parent is the old tip and whose second is the member's
//! own history. So every commit on the first-parent line has passed the checks, and a landing
//! that was done by a process that then died can be recognised.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::os::crash;
use crate::os::fs;
use crate::text;
use crate::workspace::Git;
use crate::workspace::Shell;
use crate::workspace::git::repo::TEAM_BRANCH;
use crate::workspace::git::repo::TEAM_REF;
use crate::workspace::git::worktree::Worktree;

pub struct Landing<'a> {
    pub worktree: &'a Worktree,
    pub shell: &'a Shell,
    pub git: Git<'a>,
    pub subject: &'a str,
    /// Such as "Task: 3".
    pub trailer: String,
    /// How long the landings ahead in the queue may take.
    pub patience: Duration,
}

/// Why the work goes back to its author.
pub enum Refusal {
    Conflict(String),
    /// A check or a commit hook failed.
    Check(String),
}

impl Landing<'_> {
    /// Returns the files that changed. `check` runs on the combined tree, and returns its complaint.
    pub async fn run(
        self,
        check: impl AsyncFnOnce() -> Result<Option<String>>,
    ) -> Result<Result<Vec<PathBuf>, Refusal>> {
        let Self { worktree, shell, .. } = self;
        let git = self.git.clone().with_identity().await?;
        worktree.discard_half_done(&git).await?;
        if let Some(refusal) = self.commit(&git).await? {
            return Ok(Err(refusal));
        }
        worktree.forget_finished_picks()?;
        crash::point("land.committed");
        if let Some(landed) = self.earlier_landing(&git).await? {
            return changed_files(&git, &landed).await.map(Ok);
        }

        let lock = worktree.repo.lock_branch(self.patience).await?;
        worktree.repo.check_not_checked_out(shell).await?;
        let tip = worktree.repo.tip(shell).await?;
        let before = git.run(&["rev-parse", "HEAD"]).await?;
        worktree.mark_in_flux()?;
        let merged = git
            .attempt(&[
                "merge",
                "--quiet",
                "--ff",
                "--no-edit",
                "--no-verify",
                "-m",
                &format!("Merge {TEAM_BRANCH}"),
                &tip,
            ])
            .await?;
        if let Err(said) = merged {
            if !worktree.is_merging() {
                worktree.discard_half_done(&git).await?;
                return Ok(Err(Refusal::Conflict(format!(
                    "git could not combine your work with {TEAM_BRANCH}:\n{said}"
                ))));
            }
            // The markers in the files are now the author's to resolve.
            worktree.mark_stable()?;
            return Ok(Err(Refusal::Conflict(format!(
                "Your work conflicts with what has landed on {TEAM_BRANCH}:\n{said}\nResolve the conflicts in those files, keeping both sides' intent, and try again."
            ))));
        }
        let head = git.run(&["rev-parse", "HEAD"]).await?;
        crash::point("land.combined");
        let complaint = check().await?;
        // What a check leaves behind is not the member's work.
        worktree.discard_half_done(&git).await?;
        if let Some(complaint) = complaint {
            let note = if head == before {
                ""
            } else {
                "\nThis ran on your work combined with what others have landed, which is now in your worktree."
            };
            return Ok(Err(Refusal::Check(complaint + note)));
        }
        crash::point("land.checked");
        if head == tip {
            return Ok(Ok(Vec::new()));
        }

        let trusted = Git::trusted(shell, &worktree.repo.root).holding(&lock).with_identity().await?;
        let message = format!("{}\n\n{}", text::one_line(self.subject, 200), self.trailer);
        let landed = trusted
            .run(&["commit-tree", &format!("{head}^{{tree}}"), "-p", &tip, "-p", &head, "-m", &message])
            .await?;
        // The commit point. The task is marked completed only after it is on disk.
        trusted.run(&["update-ref", TEAM_REF, &landed, &tip]).await?;
        nix::unistd::syncfs(&lock)?;
        crash::point("land.advanced");
        changed_files(&git, &landed).await.map(Ok)
    }

    /// Commits what is left, unless it still has conflict markers or a hook objects.
    async fn commit(&self, git: &Git<'_>) -> Result<Option<Refusal>> {
        let worktree = self.worktree;
        let is_dirty = worktree.is_dirty(git).await?;
        // A binary or a deleted file conflicts with no markers. Adding it as it lies would drop a side.
        if worktree.is_merging() {
            let unmerged = git.paths(&["diff", "--name-only", "-z", "--diff-filter=U"]).await?;
            let untouched = text::join(
                unmerged
                    .iter()
                    .filter(|path| !worktree.was_touched_since_merge(path))
                    .map(|path| path.display()),
                ", ",
            );
            if !untouched.is_empty() {
                return Ok(Some(Refusal::Conflict(format!(
                    "There are still conflicts in {untouched}. Edit each, or settle it with `git add` or `git rm`."
                ))));
            }
        }
        if is_dirty {
            git.run(&["add", "--all"]).await?;
        }
        let modules = fs::read_text(&worktree.top().join(".gitmodules"), fs::MIB)?.unwrap_or_default();
        let is_submodule =
            |path: &String| modules.lines().any(|line| line.trim().strip_prefix("path = ") == Some(path));
        if let Some(nested) =
            worktree.nested_repositories(git).await?.into_iter().find(|path| !is_submodule(path))
        {
            git.run(&["rm", "--quiet", "--cached", "--force", "--", &nested]).await?;
            return Ok(Some(Refusal::Conflict(format!(
                "{nested} is a git repository of its own, so its files would not land. Remove {nested}/.git and try again."
            ))));
        }
        // Against the merge base, so that markers which were committed along the way count too.
        let base = if self.worktree.is_merging() {
            "MERGE_HEAD".to_owned()
        } else {
            git.run(&["merge-base", "HEAD", TEAM_REF]).await?
        };
        let touched = git.paths(&["diff", "--cached", "--name-only", "-z", "-G^(<{7}|>{7}) ", &base]).await?;
        let has_markers = |path: &&PathBuf| {
            let text = fs::read_text(&self.worktree.top().join(path), 16 * fs::MIB)
                .ok()
                .flatten()
                .unwrap_or_default();
            text.lines().any(|line| line == "<<<<<<< HEAD")
        };
        let unresolved = text::join(touched.iter().filter(has_markers).map(|path| path.display()), ", ");
        if !unresolved.is_empty() {
            return Ok(Some(Refusal::Conflict(format!(
                "There are still conflict markers in {unresolved}. Resolve them and try again."
            ))));
        }
        if is_dirty && (self.worktree.is_merging() || !git.succeeds(&["diff", "--cached", "--quiet"]).await?)
        {
            let committed =
                git.attempt(&["commit", "--quiet", "-m", &text::one_line(self.subject, 200)]).await?;
            return Ok(committed.err().map(|said| {
                Refusal::Check(format!("git refused the commit, most likely in a hook:\n{said}"))
            }));
        }
        Ok(None)
    }

    /// The commit that landed exactly this work already, if there is one.
    async fn earlier_landing(&self, git: &Git<'_>) -> Result<Option<String>> {
        if !git.is_ancestor("HEAD", TEAM_REF).await? {
            return Ok(None);
        }
        let head = git.run(&["rev-parse", "HEAD"]).await?;
        let (pattern, range) = (format!("--grep=^{}$", self.trailer), format!("HEAD..{TEAM_REF}"));
        let landings = git.run(&["log", "--first-parent", "--format=%H %P", &pattern, &range]).await?;
        let ours = landings.lines().find(|line| line.split(' ').nth(2) == Some(&head));
        Ok(ours.and_then(|line| line.split(' ').next()).map(str::to_owned))
    }
}

async fn changed_files(git: &Git<'_>, landed: &str) -> Result<Vec<PathBuf>> {
    git.paths(&["diff", "--name-only", "-z", &format!("{landed}^1"), landed]).await
}
