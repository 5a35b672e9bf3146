//! Why work goes back to its author: something would land that should not, or be lost that should land.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::moving::LANDED_BRANCH;
use super::{OpenWorktree, Refusal, submodules};
use crate::os::fs;
use crate::os::fs::MIB;
use crate::text;
use crate::text::Digest;
use crate::workspace::git::changes::Dirt;
use crate::workspace::git::follow::Tip;
use crate::workspace::is_plain;

impl OpenWorktree<'_> {
    /// Commits what is left, unless there is an objection. `written` is what the file tools wrote.
    pub async fn commit_work(&mut self, tip: &Tip, written: &[PathBuf]) -> Result<Result<(), Refusal>> {
        let mut objection = self.objection_to_saving(tip).await?;
        if objection.is_none() {
            self.save().await?;
            let base =
                self.git.ask(&["merge-base", "HEAD", &tip.history]).await?.unwrap_or(tip.commit.clone());
            self.uncommit_furnishings(&base).await?;
            objection = submodules::objection(&self.git, self.repo, &base).await?;
        }
        if objection.is_none() {
            objection = self.objection_to_markers(tip).await?;
        }
        if objection.is_none() {
            objection = self.objection_to_ignored(written).await?;
        }
        Ok(objection.map_or(Ok(()), |objection| Err(Refusal::Conflict(objection))))
    }

    /// A check sees the files and not the commit, so a job must not have made them differ. A log that
    /// the task began and that has only grown may.
    pub async fn objection_to_checked_files(&self, tip: &Tip) -> Result<Option<Refusal>> {
        let mut differing = Vec::new();
        for (path, _) in self.files_beside_job().await?.into_iter().filter(|(_, kind)| *kind == Dirt::Tracked)
        {
            let path = path.strip_prefix(&self.worktree.top)?;
            let (git, name) = (self.git.literally(), path.to_string_lossy());
            let lines = git.run(&["diff", "--numstat", "HEAD", "--", &name]).await?;
            let is_new = git.run(&["ls-tree", &tip.commit, "--", &name]).await?.is_empty();
            if !is_new || lines.split('\t').nth(1) != Some("0") {
                differing.push(path.to_owned());
            }
        }
        Ok((!differing.is_empty()).then(|| {
            Refusal::Conflict(format!(
                "{} changed during a check, by it or by your job, so the check does not see what would land. Stop the job or wait for it, `git add` or `git restore` each, and try again.",
                list(&differing)
            ))
        }))
    }

    /// Once, since they may be meant as scratch files.
    async fn objection_to_ignored(&mut self, written: &[PathBuf]) -> Result<Option<String>> {
        let paths: Vec<String> = written
            .iter()
            .filter(|path| is_plain(path))
            .map(|path| self.repo.prefix.join(path).to_string_lossy().into_owned())
            .collect();
        if paths.is_empty() {
            return Ok(None);
        }
        let mut listing = vec!["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--"];
        listing.extend(paths.iter().map(String::as_str));
        let ignored = self.git.literally().paths(&listing).await?;
        let told = Some(Digest::of(format!("{ignored:?} {:?}", self.place().map(|place| &place.work))));
        if ignored.is_empty() || self.state.told_ignored == told {
            return Ok(None);
        }
        self.state.told_ignored = told;
        self.write_state()?;
        Ok(Some(format!(
            "git ignores {}, which would not land, though the check would see it. `git add -f` what belongs to the work, and try again.",
            list(&ignored)
        )))
    }

    async fn objection_to_saving(&self, tip: &Tip) -> Result<Option<String>> {
        let branch = &self.place().context("the task's branch has gone to another member")?.branch;
        if self.git.branch().await?.as_ref() != Some(branch) {
            return Ok(Some(format!(
                "You are not on {branch}, and only that lands. Finish any rebase, run `git switch {branch}`, bring over what belongs there and try again."
            )));
        }
        if let Some((side, _)) = self.side_branches(tip).await?.first() {
            return Ok(Some(format!(
                "The branch {side} has work that would not land. Merge it, or run `git branch -D {side}`, and try again."
            )));
        }
        let is_from_here = |(title, _): &(String, String)| title.contains(&format!("n {branch}:"));
        if self.stashes().await?.iter().any(is_from_here) {
            return Ok(Some("Some of your work is in the stash, and would not land. Run `git stash pop` or `git stash drop`, and try again.".into()));
        }
        let unresolved = self.unresolved_conflicts().await?;
        if !unresolved.is_empty() {
            return Ok(Some(format!(
                "There are still conflicts in {}. Edit each, or settle it with `git add` or `git rm`.",
                list(&unresolved)
            )));
        }
        let dirty = self.dirty_files(&self.git).await?;
        let nested =
            dirty.iter().find(|(path, kind)| *kind == Dirt::NestedRepository && !self.is_leftover(path));
        Ok(nested.map(|(path, _)| {
            submodules::nested_repository(path.strip_prefix(&self.worktree.top).unwrap_or(path))
        }))
    }

    /// A binary or a deleted file conflicts with no markers, and adding it as it lies would drop a side.
    pub(super) async fn unresolved_conflicts(&self) -> Result<Vec<PathBuf>> {
        let modified = |path: &Path| path.symlink_metadata().ok()?.modified().ok();
        let merged_at = modified(&self.git_file("MERGE_HEAD"));
        let is_unresolved = |path: &PathBuf| {
            let file = self.worktree.top.join(path);
            let is_untouched = modified(&file).is_some_and(|at| Some(at) <= merged_at);
            is_untouched
                || has_line(&file, |line| line.starts_with("<<<<<<< ") || line.starts_with(">>>>>>> "))
        };
        let conflicted =
            self.git.dirty_paths().await?.into_iter().filter(|dirty| dirty.kind == Dirt::Conflicted);
        Ok(conflicted.map(|dirty| dirty.path).filter(is_unresolved).collect())
    }

    /// Only markers that name our own branches. Any others may be what the file is about.
    async fn objection_to_markers(&self, tip: &Tip) -> Result<Option<String>> {
        let is_ours = |line: &str| match line.split_once(' ') {
            Some(("<<<<<<<", label)) => label.starts_with(&self.repo.branches.work_prefix()),
            Some((">>>>>>>", label)) => {
                [LANDED_BRANCH, &self.repo.branches.main].contains(&label.split(':').next().unwrap_or(label))
            }
            _ => false,
        };
        let range = format!("{}...HEAD", tip.history);
        let mut marked =
            self.git.paths(&["diff", "--name-only", "-z", "-G^(<{7}|>{7}) team/", &range, "--"]).await?;
        marked.retain(|path| has_line(&self.worktree.top.join(path), is_ours));
        Ok((!marked.is_empty()).then(|| {
            format!("There are still conflict markers in {}. Resolve them and try again.", list(&marked))
        }))
    }
}

fn has_line(file: &Path, is_wanted: impl Fn(&str) -> bool) -> bool {
    let bytes = fs::read_bytes(file, 64 * MIB).ok().flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().any(is_wanted)
}

fn list(paths: &[PathBuf]) -> String {
    text::join(paths.iter().take(50).map(|path| path.display()), ", ")
}
