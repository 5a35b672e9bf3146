//! Landing a member's work as one commit on the team's branch: prepare a candidate, check it, publish it.
//!
//! The candidate is checked in the member's own checkout, where what it has installed and built is.
//! Just before it is published, the member's branch gets it as a second parent. So that branch has
//! no work left once the candidate has landed, and a landing whose process died can be recognised.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::{Head, OpenWorktree};
use crate::os::fs::{Durability, write_error};
use crate::os::{crash, fs};
use crate::workspace::git::follow::Tip;
use crate::workspace::git::repo::{KeptPack, Repo};
use crate::workspace::{Git, Shell};

/// HEAD is on it while the hooks run, so that they see the whole change as one commit.
const CANDIDATE_BRANCH: &str = "team/candidate";
const LANDING_MARK: &str = "Land as ";

/// Why the work goes back to its author.
pub enum Refusal {
    /// Something has to be resolved first.
    Conflict(String),
    /// A check or a commit hook failed.
    Check(String),
}

pub struct Candidate {
    /// `None` if the work changes nothing.
    pub commit: Option<String>,
    pub onto: Tip,
    pub files: Vec<PathBuf>,
    /// Whether others' work has come into the checkout for it.
    pub is_combined: bool,
    /// The files that changed while the hooks ran, and had to stay because of a job.
    pub stayed: Vec<PathBuf>,
}

/// A candidate that is in the user's repository. It holds the lock on the team's branch.
pub struct Publication(Option<BranchMove>);

struct BranchMove {
    repo: Repo,
    old: String,
    new: String,
    _pack: Option<KeptPack>,
}

/// The team's branch is no longer what the candidate was checked on.
#[derive(Debug)]
pub struct TipMoved;

impl std::error::Error for TipMoved {}

impl fmt::Display for TipMoved {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the team's branch has moved during the check")
    }
}

impl OpenWorktree<'_> {
    /// The commit and the files of this very work, if it has landed already.
    pub async fn earlier_landing(&self, tip: &Tip) -> Result<Option<(String, Vec<PathBuf>)>> {
        let subject = self.git.run(&["log", "-1", "--format=%s"]).await?;
        let (Some(landed), true) = (self.git.commit_id("HEAD^2").await?, subject.starts_with(LANDING_MARK))
        else {
            return Ok(None);
        };
        if !self.git.is_ancestor(&landed, &tip.history).await? || self.has_unlanded_work(tip).await? {
            return Ok(None);
        }
        let files = self.files_between(&format!("{landed}^"), &landed).await?;
        Ok(Some((landed, files)))
    }

    /// The committed work, before it is combined and before any hook has seen it again.
    pub async fn patch_of_work(&self, tip: &Tip) -> Result<Vec<u8>> {
        self.git.patch_of_work("HEAD", &tip.history).await
    }

    /// What landing it would change.
    pub async fn patch_of(&self, candidate: &Candidate) -> Result<Vec<u8>> {
        self.git
            .patch(&candidate.onto.commit, candidate.commit.as_ref().unwrap_or(&candidate.onto.commit))
            .await
    }

    /// The subject of the last commit that the member has made itself, and that has not landed.
    pub async fn own_subject(&self, tip: &Tip) -> Result<Option<String>> {
        let range = format!("{}..HEAD", tip.history);
        let subjects = self.git.run(&["log", "--first-parent", "--format=%s", &range]).await?;
        let is_ours =
            |subject: &&str| subject.starts_with("Save the work of ") || subject.starts_with("Merge ");
        let mut unlanded = subjects.lines().take_while(|subject| !subject.starts_with(LANDING_MARK));
        Ok(unlanded.find(|subject| !is_ours(subject)).map(str::to_owned))
    }

    /// Combines committed work with `tip`. The candidate has no commit yet.
    pub async fn combine(&mut self, tip: &Tip) -> Result<Result<Candidate, Refusal>> {
        let before = match &self.state.stacked_from {
            Some(own) => own.clone(),
            None => self.git.head().await?,
        };
        if let Some(conflicts) = self.merge(tip, true).await? {
            return Ok(Err(Refusal::Conflict(format!(
                "Your work conflicts with what has landed on {}:\n{conflicts}\nResolve the conflicts in those files, keeping both sides' intent, and try again.",
                self.repo.branches.main
            ))));
        }
        let is_combined = self.head().await?.commit != before;
        Ok(Ok(Candidate {
            commit: None,
            onto: tip.clone(),
            files: Vec::new(),
            is_combined,
            stayed: Vec::new(),
        }))
    }

    /// Makes one commit of what was combined, under the user's hooks.
    pub async fn commit_candidate(
        &mut self,
        mut candidate: Candidate,
        message: &str,
    ) -> Result<Result<Candidate, Refusal>> {
        let (mut head, tip) = (self.head().await?, &candidate.onto.clone());
        if self.files_between(&tip.commit, &head.commit).await?.is_empty() {
            return Ok(Ok(candidate));
        }

        let hooked = self.with_hooks().await?;
        self.begin_checking(&head)?;
        self.set_head(&Head { branch: Some(CANDIDATE_BRANCH.into()), commit: tip.commit.clone() }).await?;
        let complaint = self.commit_under_hooks(&hooked, message).await?;
        crash::point("land.hooked");
        if let Some(complaint) = complaint {
            // What a hook made of others' unlanded work must not stay.
            match self.is_stacked() {
                true => self.end_checking().await.map(drop)?,
                false => self.end_refused_commit(&head).await?,
            }
            return Ok(Err(Refusal::Check(format!("A commit hook refused the commit:\n{complaint}"))));
        }

        let commit = self.git.head().await?;
        let parents = self.git.run(&["rev-parse", "HEAD^@"]).await?;
        ensure!(parents == tip.commit, "a commit hook has moved HEAD, so the work has not landed");
        if !self.files_between(&head.commit, &commit).await?.is_empty() {
            head.commit =
                self.git.commit_tree(&commit, &[&head.commit], "Save the work of the commit hooks").await?;
            self.begin_checking(&head)?;
        }
        candidate.stayed = self.end_checking().await?;
        candidate.files = self.files_between(&tip.commit, &commit).await?;
        candidate.commit = Some(commit);
        Ok(Ok(candidate))
    }

    /// As `git commit` does, but for `post-commit`, which might push what is not checked yet.
    /// Returns what was said, if the commit is refused.
    async fn commit_under_hooks(&self, hooked: &Git, message: &str) -> Result<Option<String>> {
        const MESSAGE_FILE: &str = ".git/COMMIT_EDITMSG";
        fs::replace(&self.worktree.top.join(MESSAGE_FILE), message.as_bytes(), Durability::Cached)?;
        let hooked = hooked.clone().with("GIT_EDITOR", ":").with("GIT_INDEX_FILE", ".git/index");
        let hooks: [&[&str]; 3] = [
            &["pre-commit"],
            &["prepare-commit-msg", "--", MESSAGE_FILE, "message"],
            &["commit-msg", "--", MESSAGE_FILE],
        ];
        for hook in
            hooks.into_iter().filter(|hook| self.worktree.top.join(&hooked.hooks).join(hook[0]).exists())
        {
            let output = hooked.attempt(&[&["hook", "run", "--ignore-missing"], hook].concat(), b"").await?;
            if output.code != 0 {
                return Ok(Some(output.said));
            }
        }
        let output = self
            .git
            .attempt(&["commit", "--quiet", "--cleanup=whitespace", "--file", MESSAGE_FILE], b"")
            .await?;
        Ok((output.code != 0).then_some(output.said))
    }

    /// Runs `checks` on the candidate. Also returns the files that changed meanwhile and had to stay.
    pub async fn check<T>(
        &mut self,
        checks: impl AsyncFnOnce(&Shell) -> Result<T>,
    ) -> Result<(T, Vec<PathBuf>)> {
        self.begin_checking(&self.head().await?)?;
        let verdict = checks(self.shell()).await?;
        Ok((verdict, self.end_checking().await?))
    }

    /// All of publishing but its last step. The inner error says why the team's branch cannot move.
    pub async fn deliver(&mut self, candidate: &Candidate) -> Result<Result<Publication, String>> {
        let mut head = self.head().await?;
        if let Some(commit) = &candidate.commit {
            head.commit = self
                .git
                .commit_tree(commit, &[&head.commit, commit], &format!("{LANDING_MARK}{commit:.12}"))
                .await?;
            self.set_head(&head).await?;
        }
        // The candidate goes along, and is then safe from `git gc`.
        self.export(&candidate.onto).await?;
        let Some(commit) = &candidate.commit else { return Ok(Ok(Publication::of_nothing())) };

        let repo = self.repo.lock_refs().await?;
        if let Some(problem) = repo.team_branch_in_use().await? {
            return Ok(Err(problem));
        }
        if repo.git.commit_id(&self.repo.branches.main_ref).await?.as_ref() != Some(&candidate.onto.commit) {
            bail!(TipMoved);
        }
        repo.clear_stale_lock(&self.repo.branches.main_ref).await?;
        Ok(Ok(Publication::of_move(repo, candidate.onto.commit.clone(), commit.clone(), None)))
    }

    /// What changes from now on is not the task's work.
    pub fn mark_landed(&mut self) -> Result<()> {
        self.state.has_landed = true;
        self.write_state()
    }

    pub fn mark_unlanded(&mut self) -> Result<()> {
        if std::mem::take(&mut self.state.has_landed) { self.write_state() } else { Ok(()) }
    }

    async fn files_between(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        Ok(self.git.changed_paths(from, to).await?.into_iter().map(|change| change.path).collect())
    }
}

impl Publication {
    pub fn of_nothing() -> Self {
        Self(None)
    }

    pub(in super::super) fn of_move(repo: Repo, old: String, new: String, pack: Option<KeptPack>) -> Self {
        Self(Some(BranchMove { repo, old, new, _pack: pack }))
    }

    pub fn commit(&self) -> Option<&str> {
        self.0.as_ref().map(|planned| planned.new.as_str())
    }

    /// The commit point: a compare-and-swap of the team's branch. It blocks, so that it can be done
    /// under the board's lock.
    pub fn publish(&self) -> Result<()> {
        let Some(BranchMove { repo, old, new, .. }) = &self.0 else { return Ok(()) };
        let arguments = ["update-ref", "-m", "land", &repo.branches.main_ref, new, old];
        let output = repo.git.attempt_blocking(&arguments)?;
        if output.code != 0 {
            return Err(repo.git.failure(&arguments, &output));
        }
        // git syncs a ref's file but not its new name, and the task is marked completed next.
        let mut folder = repo.git_dir.join("reftable");
        if !folder.is_dir() {
            folder = repo.git_dir.join(&repo.branches.main_ref);
            folder.pop();
        }
        fs::if_present(File::open(&folder).and_then(|folder| folder.sync_all()))
            .map_err(|error| write_error(&folder, error))?;
        crash::point("land.advanced");
        Ok(())
    }
}
