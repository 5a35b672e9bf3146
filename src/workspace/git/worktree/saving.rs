//! Keeping a member's work: committing it as it lies, and putting its branch into the user's repository.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{OpenWorktree, submodules};
use crate::os::fs::{self, write_error};
use crate::workspace::Git;
use crate::workspace::git::borrowing::Borrower;
use crate::workspace::git::changes::Dirt;
use crate::workspace::git::follow::Tip;
use crate::workspace::git::repo::KeptPack;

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
        self.make_accessible();
        if let Some(place) = self.state.place.as_ref()
            && self.git.commit_id("HEAD").await?.is_none()
        {
            // After `git checkout --orphan`.
            self.git.run(&["symbolic-ref", "HEAD", &format!("refs/heads/{}", place.branch)]).await?;
        }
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
        let name = &self.worktree.member;
        if !is_at_place && self.is_own_work(&head.commit, tip).await? {
            self.keep_on_branch(name.as_str(), &head.commit, &format!("{name} had left its branch"), tip)
                .await?;
        }
        for (branch, commit) in self.side_branches(tip).await? {
            self.keep_on_branch(
                name.as_str(),
                &commit,
                &format!("it was the branch {branch} of {name}"),
                tip,
            )
            .await?;
            self.git.run(&["update-ref", "-d", &format!("refs/heads/{branch}")]).await?;
        }
        let stashes = self.stashes().await?;
        for (_, commit) in &stashes {
            self.keep_on_branch(
                "stash",
                commit,
                &format!("it was a stash of {name}, for `git stash apply`"),
                tip,
            )
            .await?;
        }
        if !stashes.is_empty() {
            self.git.run(&["stash", "clear"]).await?;
        }
        for operation in OPERATIONS {
            fs::remove_tree(&self.git_file(operation))?;
        }
        self.export(tip).await
    }

    /// Whether the commit has changes that are nowhere but here.
    async fn is_own_work(&self, commit: &str, tip: &Tip) -> Result<bool> {
        Ok(self.git.has_work(commit, &tip.history).await?
            && !self.repo.git.has_ref_to(commit, &[]).await?
            && !self.git.is_pushed(commit).await?)
    }

    /// The branches that the member has committed on, with work that HEAD lacks. Each with its commit.
    pub(super) async fn side_branches(&self, tip: &Tip) -> Result<Vec<(String, String)>> {
        let format = "--format=%(refname) %(objectname)";
        let listed = self.git.run(&["for-each-ref", format, "--no-merged=HEAD", "refs/heads"]).await?;
        let copied = Borrower { git: &self.git, user: self.repo }.copied_refs()?;
        let copied: HashSet<&str> = copied.lines().collect();
        let mut branches = Vec::new();
        for (name, commit) in
            listed.lines().filter(|line| !copied.contains(line)).filter_map(|line| line.split_once(' '))
        {
            let branch = name.trim_start_matches("refs/heads/");
            if !branch.starts_with("team/") && self.is_own_work(commit, tip).await? {
                branches.push((branch.to_owned(), commit.to_owned()));
            }
        }
        Ok(branches)
    }

    /// Those of `git stash`, and not the backups of tools such as lint-staged. Each with its commit.
    pub(super) async fn stashes(&self) -> Result<Vec<(String, String)>> {
        let listed = self.git.run(&["stash", "list", "--format=%H %gs"]).await?;
        let stashes = listed.lines().filter_map(|line| line.split_once(' '));
        let stashes = stashes.filter(|(_, title)| title.starts_with("WIP on ") || title.starts_with("On "));
        Ok(stashes.map(|(commit, title)| (title.to_owned(), commit.to_owned())).collect())
    }

    async fn keep_on_branch(&self, label: &str, commit: &str, why: &str, tip: &Tip) -> Result<()> {
        let _pack = self.send_objects(commit, tip).await?;
        self.repo.lock_refs().await?.set_aside(label, commit, why, self.tell).await
    }

    /// The place's branch, if the user's repository has unlanded work on it.
    pub async fn branch_with_work(&self, tip: &Tip) -> Result<Option<&str>> {
        let (Some(place), Some(commit)) = (self.place(), &self.state.exported) else { return Ok(None) };
        Ok(self.git.has_work(commit, &tip.history).await?.then_some(&place.branch))
    }

    /// Brings the place's branch in the user's repository up to the member's.
    pub async fn export(&mut self, tip: &Tip) -> Result<()> {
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
            repo.set_aside(
                &place.branch,
                &commit,
                "it was done after the task had gone elsewhere",
                self.tell,
            )
            .await?;
        } else if repo.checked_out_in(&place.branch).await?.is_some() {
            return repo
                .set_aside(
                    &place.branch,
                    &commit,
                    &format!("you had {} checked out", place.branch),
                    self.tell,
                )
                .await;
        } else {
            let old = repo.git.commit_id(&name).await?;
            if let Some(old) = old.as_ref().filter(|old| Some(*old) != self.state.exported.as_ref())
                && !repo.git.is_ancestor(old, &commit).await?
            {
                repo.set_aside(
                    &place.branch,
                    old,
                    &format!("it was committed on {} meanwhile", place.branch),
                    self.tell,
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

    /// Deletes the checkout of a member that is not running, after putting its work away.
    /// Returns the branch that this work is on, if there is any.
    pub async fn remove(mut self, tip: &Tip) -> Result<Option<String>> {
        self.put_away(tip).await?;
        let branch = self.branch_with_work(tip).await?.map(str::to_owned);
        let output: Vec<PathBuf> = self.files_beside_job().await?.into_iter().map(|(path, _)| path).collect();
        self.keep_in_folder(&output, "a job or a check wrote it during a landing")?;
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
