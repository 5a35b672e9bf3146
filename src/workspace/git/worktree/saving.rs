//! Keeping a member's work: committing it as it lies, and putting its branch into the user's repository.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{OpenWorktree, SetAside, submodules};
use crate::os::fs::{self, write_error};
use crate::workspace::Git;
use crate::workspace::git::borrowing::Borrower;
use crate::workspace::git::changes::Dirt;
use crate::workspace::git::follow::Tip;
use crate::workspace::git::repo::{KeptPack, Repo};

/// Files in `.git` by which git knows that a rebase or the like is under way.
const OPERATIONS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];

impl OpenWorktree<'_> {
    /// Commits every change but the leftovers, with no hook. The member's own history stays as it is.
    pub(super) async fn save(&mut self) -> Result<()> {
        self.forget_changed_leftovers().await?;
        self.save_in(&self.git).await
    }

    async fn save_in(&self, git: &Git) -> Result<()> {
        let mut dirty = git.dirty_paths().await?;
        dirty.retain(|dirty| {
            dirty.kind != Dirt::NestedRepository && !self.is_leftover(&git.dir.join(&dirty.path))
        });
        for submodule in dirty.iter().filter(|dirty| matches!(dirty.kind, Dirt::Submodule(_))) {
            Box::pin(self.save_in(&git.in_submodule(&submodule.path))).await?;
        }
        let paths: Vec<&Path> = dirty.iter().map(|dirty| dirty.path.as_path()).collect();
        git.run_on_paths(&["update-index", "--add", "--remove", "--replace"], &paths).await?;

        let is_staged = git
            .ask(&["diff-index", "--cached", "--quiet", "--ignore-submodules=none", "HEAD", "--"])
            .await?
            .is_none();
        if is_staged || git.dir.join(".git/MERGE_HEAD").exists() {
            let message = format!("Save the work of {}", self.worktree.member);
            git.run(&["commit", "--quiet", "--no-verify", "--allow-empty", "-m", &message]).await?;
        }
        Ok(())
    }

    /// Whether it holds anything that is not on the team's branch.
    pub async fn has_unlanded_work(&self, tip: &Tip) -> Result<bool> {
        let is_staged = self.git.ask(&["diff-index", "--cached", "--quiet", "HEAD", "--"]).await?.is_none();
        let dirty = self.dirty_files(&self.git).await?;
        Ok(is_staged
            || self.is_merging()
            || dirty.iter().any(|(path, _)| !self.is_leftover(path))
            || self.git.has_work("HEAD", &tip.history).await?)
    }

    /// Puts all that the checkout holds where the next owner, or the user, finds it.
    pub async fn put_away(&mut self, tip: &Tip) -> Result<()> {
        // Committed as a merge, a conflict that nobody has looked at would count as resolved.
        if !self.unresolved_conflicts().await?.is_empty() {
            fs::if_present(std::fs::remove_file(self.git_file("MERGE_HEAD")))?;
        }
        let nested = self
            .dirty_files(&self.git)
            .await?
            .into_iter()
            .filter(|(_, kind)| *kind == Dirt::NestedRepository);
        let nested: Vec<PathBuf> =
            nested.map(|(path, _)| path).filter(|path| !self.is_leftover(path)).collect();
        self.keep_in_folder(&nested, "a repository of its own cannot be put on a branch")?;
        self.save().await?;

        let head = self.head().await?;
        let is_at_place = head.branch.is_some()
            && head.branch.as_ref() == self.state.place.as_ref().map(|place| &place.branch);
        if !is_at_place
            && self.git.has_work(&head.commit, &tip.history).await?
            && !self.is_users(&head.commit).await?
        {
            let why = format!("{} had left its branch", self.worktree.member);
            let _pack = self.send_objects(&head.commit, tip).await?;
            self.set_aside(&self.repo.lock_refs().await?, self.worktree.member.as_str(), &head.commit, &why)
                .await?;
        }
        for operation in OPERATIONS {
            fs::remove_tree(&self.git_file(operation))?;
        }
        self.export(tip).await
    }

    /// Whether some ref of the user's repository has this commit.
    async fn is_users(&self, commit: &str) -> Result<bool> {
        Ok(self.repo.git.commit_id(commit).await?.is_some()
            && !self.repo.git.run(&["for-each-ref", "--count=1", "--contains", commit]).await?.is_empty())
    }

    /// The place's branch, if the user's repository has unlanded work on it.
    pub async fn branch_with_work(&self, tip: &Tip) -> Result<Option<&str>> {
        let (Some(place), Some(commit)) = (self.place(), &self.state.exported) else { return Ok(None) };
        Ok(self.git.has_work(commit, &tip.history).await?.then_some(&place.branch))
    }

    /// Brings the place's branch in the user's repository up to the member's.
    pub(super) async fn export(&mut self, tip: &Tip) -> Result<()> {
        let Some(place) = self.state.place.clone() else { return Ok(()) };
        let name = format!("refs/heads/{}", place.branch);
        let Some(commit) = self.git.commit_id(&name).await? else { return Ok(()) };
        let is_known = match &self.state.exported {
            Some(exported) => *exported == commit,
            None => !self.git.has_work(&commit, &tip.history).await?,
        };
        if is_known {
            return Ok(());
        }

        let _pack = self.send_objects(&commit, tip).await?;
        let repo = self.repo.lock_refs().await?;
        if !self.worktree.holds(&place) {
            self.set_aside(&repo, &place.branch, &commit, "it was done after the task had gone elsewhere")
                .await?;
        } else if repo.checked_out_in(&place.branch).await?.is_some() {
            return self
                .set_aside(&repo, &place.branch, &commit, &format!("you had {} checked out", place.branch))
                .await;
        } else {
            let old = repo.git.commit_id(&name).await?;
            if let Some(old) = old.as_ref().filter(|old| Some(*old) != self.state.exported.as_ref())
                && !repo.git.is_ancestor(old, &commit).await?
            {
                self.set_aside(
                    &repo,
                    &place.branch,
                    old,
                    &format!("it was committed on {} meanwhile", place.branch),
                )
                .await?;
            }
            repo.move_ref(&name, &commit, old.as_deref().unwrap_or_default()).await?;
        }
        self.state.exported = Some(commit);
        self.write_state()
    }

    /// With all that the commit refers to: large files, and commits in submodules.
    async fn send_objects(&self, commit: &str, tip: &Tip) -> Result<KeptPack> {
        Borrower { git: &self.git, user: self.repo }.return_large_files().await?;
        submodules::export(&self.git, self.repo, &tip.commit, commit, self.tell).await?;
        self.repo.import(&self.git, commit, &[&tip.history]).await
    }

    /// `repo` has the lock on our refs.
    pub(super) async fn set_aside(
        &self,
        repo: &Repo,
        from_branch: &str,
        commit: &str,
        why: &str,
    ) -> Result<()> {
        let branch = &crate::workspace::git::repo::aside_branch(from_branch, commit);
        (self.tell)(SetAside::OnBranch { branch, why })?;
        let name = format!("refs/heads/{branch}");
        if repo.git.commit_id(&name).await?.is_none() {
            repo.move_ref(&name, commit, "").await?;
        }
        Ok(())
    }

    /// Deletes the checkout of a member that is not running, after putting its work away.
    /// Returns the branch that this work is on, if there is any.
    pub async fn remove(mut self, tip: &Tip) -> Result<Option<String>> {
        self.put_away(tip).await?;
        let branch = self.branch_with_work(tip).await?.map(str::to_owned);
        if let Some(stash) = self.git.commit_id("refs/stash").await? {
            let _pack = self.repo.import(&self.git, &stash, &[&tip.history]).await?;
            let why = format!("it was the latest stash of {}", self.worktree.member);
            self.set_aside(&self.repo.lock_refs().await?, "stash", &stash, &why).await?;
        }
        let mut foreign = Vec::new();
        for (path, _) in self.git.submodules().await? {
            if self.worktree.top.join(&path).join(".git").exists()
                && self.repo.submodule(&path).await?.is_none()
            {
                foreign.push(self.worktree.top.join(path));
            }
        }
        self.keep_in_folder(&foreign, "it is a submodule that you have not checked out")?;

        if std::fs::read_link(&self.worktree.link).is_ok_and(|target| target == self.worktree.top) {
            std::fs::remove_file(&self.worktree.link)
                .map_err(|error| write_error(&self.worktree.link, error))?;
        }
        // If we die halfway, what is left must not pass for a checkout with deleted files.
        self.state = super::WorktreeState::default();
        self.begin(super::Unfinished::Creating)?;
        fs::remove_tree(&self.worktree.top)?;
        fs::remove_tree(&self.worktree.home)?;
        Ok(branch)
    }
}
