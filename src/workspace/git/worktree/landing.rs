//! Landing a member's work as one commit on the team's branch: prepare a candidate, check it, publish it.
//!
//! The candidate is checked in the member's own checkout, where what it has installed and built is.
//! Just before it is published, the member's branch gets it as a second parent. So that branch has
//! no work left once the candidate has landed, and a landing whose process died can be recognised.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::moving::LANDED_BRANCH;
use super::{Head, OpenWorktree, submodules};
use crate::os::crash;
use crate::os::fs::{self, MIB, write_error};
use crate::text;
use crate::workspace::Shell;
use crate::workspace::git::changes::Dirt;
use crate::workspace::git::follow::Tip;
use crate::workspace::git::repo::{Repo, TEAM_BRANCH, TEAM_REF};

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
    commit: Option<String>,
    onto: Tip,
    pub files: Vec<PathBuf>,
    /// Whether others' work has come into the checkout for it.
    pub is_combined: bool,
}

/// A candidate that is in the user's repository. It holds the lock on the team's branch.
pub struct Publication(Option<(Repo, String, String)>);

/// The team's branch is no longer what the candidate was checked on.
#[derive(Debug)]
pub struct TipMoved;

impl std::error::Error for TipMoved {}

impl fmt::Display for TipMoved {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{TEAM_BRANCH} has moved during the check")
    }
}

impl OpenWorktree<'_> {
    /// The files of this very work, if it has landed already.
    pub async fn earlier_landing(&self, tip: &Tip) -> Result<Option<Vec<PathBuf>>> {
        let subject = self.git.run(&["log", "-1", "--format=%s"]).await?;
        let (Some(landed), true) = (self.git.commit_id("HEAD^2").await?, subject.starts_with(LANDING_MARK))
        else {
            return Ok(None);
        };
        if !self.git.is_ancestor(&landed, &tip.history).await? || self.has_unlanded_work(tip).await? {
            return Ok(None);
        }
        self.files_between(&format!("{landed}^"), &landed).await.map(Some)
    }

    /// Commits what is left, unless something would land that should not, or be lost that should land.
    pub async fn commit_work(&mut self, tip: &Tip) -> Result<Result<(), Refusal>> {
        let mut objection = self.objection_to_saving().await?;
        if objection.is_none() {
            self.save().await?;
            objection = submodules::objection(&self.git, self.repo, &tip.commit).await?;
        }
        if objection.is_none() {
            objection = self.objection_to_markers(tip).await?;
        }
        Ok(objection.map_or(Ok(()), |objection| Err(Refusal::Conflict(objection))))
    }

    async fn objection_to_saving(&self) -> Result<Option<String>> {
        let branch = &self.place().context("the task's branch has gone to another member")?.branch;
        if self.git.branch().await?.as_ref() != Some(branch) {
            return Ok(Some(format!(
                "You are not on {branch}, and only that lands. Finish any rebase, run `git switch {branch}`, bring over what belongs there and try again."
            )));
        }
        let stashes = self.git.run(&["stash", "list", "--format=%gs"]).await?;
        if stashes.lines().any(|stash| {
            stash.trim_start_matches("WIP ").to_lowercase().starts_with(&format!("on {branch}:"))
        }) {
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
            Some(("<<<<<<<", label)) => label.starts_with("team/work/"),
            Some((">>>>>>>", label)) => {
                [LANDED_BRANCH, TEAM_BRANCH].contains(&label.split(':').next().unwrap_or(label))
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

    /// The subject of the last commit that the member has made itself, and that has not landed.
    pub async fn own_subject(&self, tip: &Tip) -> Result<Option<String>> {
        let range = format!("{}..HEAD", tip.history);
        let subjects = self.git.run(&["log", "--first-parent", "--format=%s", &range]).await?;
        let is_ours =
            |subject: &&str| subject.starts_with("Save the work of ") || subject.starts_with("Merge ");
        let unlanded = subjects.lines().take_while(|subject| !subject.starts_with(LANDING_MARK));
        Ok(unlanded.into_iter().find(|subject| !is_ours(subject)).map(str::to_owned))
    }

    /// Combines committed work with `tip`, and makes one commit of it under the user's hooks.
    pub async fn prepare(&mut self, tip: &Tip, message: &str) -> Result<Result<Candidate, Refusal>> {
        let before = self.git.head().await?;
        if let Some(conflicts) = self.merge(tip, true).await? {
            return Ok(Err(Refusal::Conflict(format!(
                "Your work conflicts with what has landed on {TEAM_BRANCH}:\n{conflicts}\nResolve the conflicts in those files, keeping both sides' intent, and try again."
            ))));
        }
        let mut head = self.head().await?;
        let is_combined = head.commit != before;
        let mut candidate = Candidate { commit: None, onto: tip.clone(), files: Vec::new(), is_combined };
        if self.files_between(&tip.commit, &head.commit).await?.is_empty() {
            return Ok(Ok(candidate));
        }

        let hooked = self.with_hooks().await?;
        self.begin_checking(&head)?;
        self.set_head(&Head { branch: Some(CANDIDATE_BRANCH.into()), commit: tip.commit.clone() }).await?;
        let output = hooked
            .attempt(&["commit", "--quiet", "--cleanup=whitespace", "--file=-"], message.as_bytes())
            .await?;
        crash::point("land.hooked");
        if output.code != 0 {
            // As for a person, what a formatter has changed stays for the next try.
            self.set_head(&head).await?;
            self.finish()?;
            return Ok(Err(Refusal::Check(format!("A commit hook refused the commit:\n{}", output.said))));
        }

        let commit = self.git.head().await?;
        let parents = self.git.run(&["rev-parse", "HEAD^@"]).await?;
        ensure!(parents == tip.commit, "a commit hook has moved HEAD, so the work has not landed");
        if !self.files_between(&head.commit, &commit).await?.is_empty() {
            head.commit =
                self.git.commit_tree(&commit, &[&head.commit], "Save the work of the commit hooks").await?;
            self.begin_checking(&head)?;
        }
        self.end_checking().await?;
        candidate.files = self.files_between(&tip.commit, &commit).await?;
        candidate.commit = Some(commit);
        Ok(Ok(candidate))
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
        let Some(commit) = &candidate.commit else { return Ok(Ok(Publication(None))) };

        let repo = self.repo.lock_refs().await?;
        if let Some(problem) = repo.team_branch_in_use().await? {
            return Ok(Err(problem));
        }
        if repo.git.commit_id(TEAM_REF).await?.as_ref() != Some(&candidate.onto.commit) {
            bail!(TipMoved);
        }
        repo.clear_stale_lock(TEAM_REF).await?;
        Ok(Ok(Publication(Some((repo, candidate.onto.commit.clone(), commit.clone())))))
    }

    /// What changes from now on is not the task's work.
    pub fn mark_landed(&mut self) -> Result<()> {
        self.state.has_landed = true;
        self.write_state()
    }

    async fn files_between(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        Ok(self.git.changed_paths(from, to).await?.into_iter().map(|change| change.path).collect())
    }
}

impl Publication {
    /// The commit point: a compare-and-swap of the team's branch. It blocks, so that it can be done
    /// under the board's lock.
    pub fn publish(&self) -> Result<()> {
        let Some((repo, old, new)) = &self.0 else { return Ok(()) };
        let arguments = ["update-ref", "-m", "land", TEAM_REF, new, old];
        let output = repo.git.attempt_blocking(&arguments)?;
        if output.code != 0 {
            return Err(repo.git.failure(&arguments, &output));
        }
        // git syncs a ref's file but not its new name, and the task is marked completed next.
        let folder = repo.git_dir.join(if repo.git_dir.join("reftable").is_dir() {
            "reftable"
        } else {
            "refs/heads/team"
        });
        fs::if_present(File::open(&folder).and_then(|folder| folder.sync_all()))
            .map_err(|error| write_error(&folder, error))?;
        crash::point("land.advanced");
        Ok(())
    }
}

fn has_line(file: &Path, is_wanted: impl Fn(&str) -> bool) -> bool {
    let bytes = fs::read_bytes(file, 64 * MIB).ok().flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().any(is_wanted)
}

fn list(paths: &[PathBuf]) -> String {
    text::join(paths.iter().take(50).map(|path| path.display()), ", ")
}
