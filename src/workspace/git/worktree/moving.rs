//! Changing the files of a checkout: to another branch, or to take in what has landed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Head, OpenWorktree, Place, Unfinished, submodules};
use crate::os::fs::Durability;
use crate::os::{crash, fs};
use crate::workspace::git::changes::{ChangedPath, MergedTree};
use crate::workspace::git::follow::Tip;
use crate::workspace::git::repo::SetAside;

/// Stands for the team's branch in conflict markers.
pub(super) const LANDED_BRANCH: &str = "team/landed";
/// With more changed files than this, one sync of the file system is quicker than one for each.
const MAX_FILES_SYNCED: usize = 64;

impl OpenWorktree<'_> {
    /// Goes to `place`, with the work that it has so far, or else from `tip`.
    pub async fn switch(&mut self, place: &Place, tip: &Tip, brings_own_work: bool) -> Result<()> {
        let is_own_place = self
            .state
            .place
            .as_ref()
            .is_some_and(|old| old.branch == self.repo.branches.own(&self.worktree.member));
        // What a job writes is the member's, and must not vanish from under it. An unfinished task's must.
        let carries_changes =
            (self.state.has_landed || (self.is_in_use && is_own_place)) && !self.is_merging();
        if carries_changes {
            self.export(tip).await?;
        } else {
            self.put_away(tip).await?;
        }
        if let Some(branch) = self.branch_with_work(tip).await?.filter(|_| !is_own_place) {
            let why = format!("{} left the task before it had landed", self.worktree.member);
            (self.tell)(SetAside::OnBranch { branch, why: &why })?;
        }
        self.refresh().await?;
        let (earlier, from) = (self.take_branch(place, tip).await?, self.head().await?);
        let brings_work =
            brings_own_work && is_own_place && self.git.has_work(&from.commit, &tip.history).await?;
        let start = earlier.as_ref().unwrap_or(if brings_work { &from.commit } else { &tip.commit });
        self.begin_move(&from, start).await?;
        self.set_head(&Head { branch: Some(place.branch.clone()), commit: start.clone() }).await?;
        self.state.place = Some(place.clone());
        self.state.exported.clone_from(&earlier);
        self.state.has_landed = false;
        self.finish()?;
        if brings_work && earlier.is_none() {
            self.leave_own_branch(tip).await?;
        }
        // As with `git switch`, its failure changes nothing.
        let hook = ["hook", "run", "--ignore-missing", "post-checkout", "--", &from.commit, start, "1"];
        self.with_hooks().await?.attempt(&hook, b"").await.map(drop)
    }

    /// Once the present place has its work. If we die before this, that work is only there twice.
    async fn leave_own_branch(&mut self, tip: &Tip) -> Result<()> {
        self.export(tip).await?;
        let (branch, repo) = (self.repo.branches.own(&self.worktree.member), self.repo.lock_refs().await?);
        if repo.checked_out_in(&branch).await?.is_none() {
            repo.git.run(&["update-ref", "-d", &format!("refs/heads/{branch}")]).await?;
        }
        Ok(())
    }

    /// Becomes the holder of the place's branch. Returns its commit, if that is this place's work.
    async fn take_branch(&self, place: &Place, tip: &Tip) -> Result<Option<String>> {
        let repo = self.repo.lock_refs().await?;
        let name = format!("refs/heads/{}", place.branch);
        let mut commit = repo.git.commit_id(&name).await?;
        let is_ours = repo.owner_of(&place.branch).is_some_and(|owner| owner.work == place.work);
        if let Some(old) = commit.take_if(|_| !is_ours) {
            if repo.git.has_work(&old, &tip.history).await? {
                repo.set_aside(
                    &place.branch,
                    &old,
                    "it is from an earlier task or team with the same name",
                    self.tell,
                )
                .await?;
            }
            if repo.checked_out_in(&place.branch).await?.is_some() {
                bail!(
                    "{} holds other work, and the user has it checked out. They have to switch away from it",
                    place.branch
                );
            }
            repo.clear_stale_lock(&name).await?;
            repo.git.run(&["update-ref", "-d", &name, &old]).await?;
        }
        if !self.worktree.holds(place) {
            repo.set_owner(&place.branch, &self.worktree.as_owner(place))?;
        }
        Ok(commit)
    }

    /// Takes in what has landed, unless that conflicts; then it is left for the landing to report.
    pub async fn follow(&mut self, tip: &Tip) -> Result<()> {
        let is_at_place =
            self.git.branch().await? == self.state.place.as_ref().map(|place| place.branch.clone());
        if !is_at_place || self.is_merging() || self.git.is_ancestor(&tip.commit, "HEAD").await? {
            return Ok(());
        }
        self.refresh().await?;
        self.save().await?;
        self.merge(tip, false).await.map(drop)
    }

    /// Merges `tip` into committed work. Returns what git says of the conflicts, if there are any.
    pub(super) async fn merge(&mut self, tip: &Tip, shows_conflicts: bool) -> Result<Option<String>> {
        let (git, head) = (self.git.clone(), self.head().await?);
        let branch = head.branch.clone().context("HEAD is on no branch")?;
        let theirs = self.to_merge(tip).await?;
        if git.is_ancestor(theirs, &head.commit).await? {
            return Ok(None);
        }
        let mut merged_commit = theirs.to_owned();
        if !git.is_ancestor(&head.commit, theirs).await? {
            git.run(&["update-ref", &format!("refs/heads/{LANDED_BRANCH}"), theirs]).await?;
            let merged = git.merge_tree(&branch, LANDED_BRANCH).await?;
            if !merged.is_clean {
                if shows_conflicts {
                    self.stop_at_conflicts(&head, &merged, theirs).await?;
                }
                return Ok(Some(merged.messages));
            }
            merged_commit = git
                .commit_tree(
                    &merged.tree,
                    &[&head.commit, theirs],
                    &format!("Merge {}", self.repo.branches.main),
                )
                .await?;
        }
        self.begin_move(&head, &merged_commit).await?;
        self.set_head(&Head { branch: Some(branch), commit: merged_commit }).await?;
        self.finish().map(|()| None)
    }

    /// The tip, or its history if our work is built on commits that the user has dropped since.
    pub(super) async fn to_merge<'t>(&self, tip: &'t Tip) -> Result<&'t str> {
        if tip.history != tip.commit {
            let bases =
                self.git.ask(&["merge-base", "--all", "HEAD", &tip.history]).await?.unwrap_or_default();
            for base in bases.lines() {
                if !self.git.is_ancestor(base, &tip.commit).await? {
                    return Ok(&tip.history);
                }
            }
        }
        Ok(&tip.commit)
    }

    /// Leaves the checkout as `git merge` would have, so that all of git's ways to resolve it work.
    async fn stop_at_conflicts(&mut self, head: &Head, merged: &MergedTree, theirs: &str) -> Result<()> {
        self.begin_move(head, &merged.tree).await?;
        let conflicts = merged.conflicts();
        let conflicts: Vec<&Path> = conflicts.iter().map(PathBuf::as_path).collect();
        self.git.run_on_paths(&["update-index", "--force-remove"], &conflicts).await?;
        let stages: Vec<u8> = merged.stages.iter().flat_map(|entry| [&entry[..], b"\0"].concat()).collect();
        self.git.run_with_input(&["update-index", "-z", "--index-info"], &stages).await?;
        fs::replace(
            &self.git_file("MERGE_MSG"),
            format!("Merge {}\n", self.repo.branches.main).as_bytes(),
            Durability::Cached,
        )?;
        fs::replace(&self.git_file("MERGE_HEAD"), format!("{theirs}\n").as_bytes(), Durability::Synced)?;
        self.finish()
    }

    pub(super) fn git_file(&self, name: &str) -> PathBuf {
        self.worktree.top.join(".git").join(name)
    }

    pub(super) fn is_merging(&self) -> bool {
        self.git_file("MERGE_HEAD").exists()
    }

    /// Changes the files and the index, and leaves HEAD and `finish` to the caller. Changes to
    /// other files stay. If we die or the disk fills, [`undo_move`](Self::undo_move) goes back.
    pub(super) async fn begin_move(&mut self, head: &Head, to: &str) -> Result<()> {
        let changed = self.git.changed_paths(&head.commit, to).await?;
        if !changed.is_empty() {
            self.clear_the_way(&changed).await?;
        }
        self.begin(Unfinished::Moving { head: head.clone(), to: to.to_owned() })?;
        crash::point("worktree.switching");
        self.write_files(&head.commit, to, &changed).await
    }

    pub(super) async fn undo_move(&mut self, head: &Head, to: &str) -> Result<()> {
        fs::if_present(std::fs::remove_file(self.git_file("MERGE_HEAD")))?;
        let changed = self.git.changed_paths(to, &head.commit).await?;
        // Any of them may be cut short. git writes a missing file without asking.
        let files =
            changed.iter().filter(|change| change.old_gitlink.is_none() && change.new_gitlink.is_none());
        let paths = files.map(|change| change.path.as_path()).filter(|path| !self.is_folder(path));
        self.discard(&paths.collect::<Vec<_>>())?;
        self.git.run(&["read-tree", "--reset", to]).await?;
        self.write_files(to, &head.commit, &changed).await?;
        self.set_head(head).await?;
        self.finish()
    }

    fn is_folder(&self, path: &Path) -> bool {
        self.worktree.top.join(path).symlink_metadata().is_ok_and(|meta| meta.is_dir())
    }

    async fn write_files(&self, from: &str, to: &str, changed: &[ChangedPath]) -> Result<()> {
        if changed.is_empty() {
            return Ok(());
        }
        let is_checked_out =
            |change: &&ChangedPath| self.worktree.top.join(&change.path).join(".git").exists();
        let removed =
            changed.iter().filter(|change| change.old_gitlink.is_some() && change.new_gitlink.is_none());
        self.discard(
            &removed.filter(is_checked_out).map(|change| change.path.as_path()).collect::<Vec<_>>(),
        )?;
        self.git.attempt(&["update-index", "-q", "--refresh"], b"").await?;
        self.git.run(&["read-tree", "-m", "-u", from, to]).await?;

        let mut has_submodules = false;
        for change in changed {
            if let Some(commit) = &change.new_gitlink {
                submodules::check_out(&self.git, self.repo, &change.path, commit).await?;
                has_submodules = true;
            }
        }
        if has_submodules || changed.len() > MAX_FILES_SYNCED {
            return self.sync_files();
        }
        let files = changed.iter().map(|change| self.worktree.top.join(&change.path));
        files.filter(|path| path.is_file() && !path.is_symlink()).try_for_each(|path| fs::sync(&path))
    }
}
