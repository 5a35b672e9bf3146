//! The commits with which work has landed: finding them, showing them, and taking them out again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{Git, is_object_id};
use crate::config::{Name, TeamName};
use crate::os::clock::Timestamp;
use crate::text;
use crate::workspace::git::branches::Branches;
use crate::workspace::git::follow::Tip;
use crate::workspace::git::repo::Repo;
use crate::workspace::git::worktree::landing::Publication;
use crate::workspace::snapshots::Direction;

const MAX_LANDINGS_LISTED: &str = "-n1000";

/// A commit of a member's, as its trailers describe it.
pub struct LandedCommit {
    pub id: String,
    /// To the second. A rebase keeps it.
    pub time: Timestamp,
    pub subject: String,
    pub member: Name,
    pub task: Option<u32>,
    pub team: TeamName,
}

impl LandedCommit {
    fn parse(entry: &str) -> Option<Self> {
        let mut lines = entry.trim_start().lines();
        let (id, time, subject) = (lines.next()?, lines.next()?, lines.next()?);
        // The last of each, since a result above them may hold anything.
        let trailer = |key| lines.clone().rev().find_map(|line| line.strip_prefix(key));
        Some(Self {
            id: id.to_owned(),
            time: Timestamp(time.parse().ok()?),
            subject: subject.to_owned(),
            member: trailer("Member: ")?.parse().ok()?,
            task: trailer("Task: ").and_then(|task| task.parse().ok()),
            team: trailer("Team: ").and_then(|team| team.parse().ok()).unwrap_or_default(),
        })
    }
}

/// Why commits could not be taken out or put back.
pub struct Overlap {
    pub files: BTreeSet<PathBuf>,
    /// The later commits that change them, each as a person would name it.
    pub commits: Vec<String>,
}

impl Repo {
    /// Newest first. `selection` is for `git log`.
    async fn landings(&self, selection: &[&str]) -> Result<Vec<LandedCommit>> {
        let format = "--format=%H%n%at%n%s%n%(trailers:only,unfold)%x00";
        let listing =
            ["log", MAX_LANDINGS_LISTED, "--no-merges", "--basic-regexp", "--grep=^Member: ", format];
        let listed = self.git.literally().run(&[&listing, selection].concat()).await?;
        Ok(listed.split('\0').filter_map(LandedCommit::parse).collect())
    }

    /// Of any team, also if they were squashed or rebased since. `path` is from the project's root.
    pub async fn landings_in_file(&self, path: &Path) -> Result<Vec<LandedCommit>> {
        let path = self.prefix.join(path).to_string_lossy().into_owned();
        let places = ["HEAD", "--branches=team/*main", "--glob=refs/team-lead/*"];
        self.landings(&[&["--full-history", "--date-order"], &places[..], &["--", &path]].concat()).await
    }

    /// Those that the user's branch lacks.
    pub async fn unmerged_landings(&self) -> Result<Vec<LandedCommit>> {
        let selection = self.unmerged_selection().await?;
        self.landings(&selection.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    /// Newest first, with undos.
    pub async fn unmerged_subjects(&self) -> Result<Vec<String>> {
        let selection = self.unmerged_selection().await?;
        let listing =
            ["log", "--no-merges", "--format=%s"].into_iter().chain(selection.iter().map(String::as_str));
        let subjects = self.git.literally().run(&listing.collect::<Vec<_>>()).await?;
        Ok(subjects.lines().map(str::to_owned).collect())
    }

    /// For `git log`. By their files, since commits that were squashed elsewhere are not the user's ancestors either.
    async fn unmerged_selection(&self) -> Result<Vec<String>> {
        const MAX_PATHS: usize = 500;
        let files = Some(self.unmerged_files().await?).filter(|files| files.len() <= MAX_PATHS);
        let start = ["--full-history".into(), format!("HEAD..{}", self.branches.main_ref), "--".into()];
        Ok(start
            .into_iter()
            .chain(files.iter().flatten().map(|path| path.to_string_lossy().into_owned()))
            .collect())
    }

    /// Whether merging the team's branch would change this file. `path` is from the project's root.
    pub async fn is_unmerged(&self, path: &Path) -> bool {
        self.unmerged_files().await.is_ok_and(|files| files.contains(&self.prefix.join(path)))
    }

    /// The id came from a file that a shell can write, and git may have pruned the commit.
    pub async fn has_commit(&self, id: &str) -> Result<bool> {
        Ok(is_object_id(id) && self.git.commit_id(id).await?.is_some())
    }

    pub async fn uncommitted_among(&self, files: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let edited = self
            .git
            .clone()
            .with("GIT_OPTIONAL_LOCKS", "0")
            .paths(&["diff", "--name-only", "--no-renames", "-z", "HEAD", "--"])
            .await?;
        Ok(edited.into_iter().filter(|path| files.contains(path)).collect())
    }

    /// The name that the file had before the commit, if that renamed it. Both are from the project's root.
    pub async fn renamed_from(&self, commit: &str, path: &Path) -> Result<Option<PathBuf>> {
        let listing = [
            "diff-tree",
            "-r",
            "-z",
            "-M",
            "--diff-filter=R",
            "--name-status",
            &format!("{commit}^"),
            commit,
        ];
        let fields = self.git.paths(&listing).await.unwrap_or_default();
        let rename = fields.chunks_exact(3).find(|rename| rename[2] == self.prefix.join(path));
        Ok(rename.and_then(|rename| Some(rename[1].strip_prefix(&self.prefix).ok()?.to_owned())))
    }

    pub async fn was_ever_on_branch(&self, commit: &str, tip: &Tip) -> Result<bool> {
        Ok(self.has_commit(commit).await? && self.git.is_ancestor(commit, &tip.history).await?)
    }

    /// For a task of format 1, which noted no commit and had no named teams. Ids come again, so the newest counts.
    pub async fn commit_of_task(&self, task: u32) -> Result<Option<String>> {
        let trailer = format!("--grep=^Task: {task}$");
        let landings = self.landings(&["--all-match", &trailer, &self.branches.main_ref, "--"]).await?;
        let is_its = |landing: &LandedCommit| landing.task == Some(task) && landing.team.own().is_none();
        Ok(landings.into_iter().find(is_its).map(|landing| landing.id))
    }

    /// It applies, also to files that are not UTF-8.
    pub async fn patch_of_commit(&self, commit: &str) -> Result<Vec<u8>> {
        self.git.patch(&format!("{commit}^"), commit).await
    }

    pub async fn files_of_commit(&self, commit: &str) -> Result<Vec<PathBuf>> {
        self.git.paths(&["diff-tree", "-r", "-z", "--name-only", &format!("{commit}^"), commit]).await
    }

    /// Empty if the commit has no such file. `path` is from the project's root.
    pub async fn file_at(&self, commit: &str, path: &Path) -> Result<Vec<u8>> {
        let object = format!("{commit}:{}", self.prefix.join(path).display());
        let output = self.git.attempt(&["cat-file", "blob", &object], b"").await?;
        Ok(if output.code == 0 { output.stdout } else { Vec::new() })
    }

    /// Adds one commit that takes `commits` out of the team's branch, or puts them back, and holds
    /// the lock on that branch until it is published. If they are out or in already, it adds none.
    pub async fn reverse(
        &self,
        commits: &[String],
        direction: Direction,
        message: &str,
    ) -> Result<Result<Publication, Overlap>> {
        let repo = self.lock_refs().await?;
        if let Some(problem) = repo.team_branch_in_use().await? {
            bail!(problem);
        }
        let (tip, scratch) = (repo.team_tip().await?, repo.scratch().await?);
        let mut steps: Vec<[String; 2]> =
            commits.iter().map(|commit| [format!("{commit}^"), commit.clone()]).collect();
        if direction == Direction::Undo {
            steps = steps.into_iter().rev().map(|[old, new]| [new, old]).collect();
        }
        let mut tree = tip.clone();
        for [from, to] in &steps {
            // Two commits with `from` as their only parent stand for `--merge-base`, which needs git 2.40.
            let ours = scratch.commit_tree(&tree, &[from], "Stand in for the tip").await?;
            let theirs = scratch.commit_tree(to, &[from], "Stand in for the change").await?;
            let merged = scratch.merge_tree(&ours, &theirs).await?;
            if !merged.is_clean {
                return repo.overlap(merged.conflicts(), commits).await.map(Err);
            }
            tree = merged.tree;
        }
        if scratch.changed_paths(&tip, &tree).await?.is_empty() {
            return Ok(Ok(Publication::of_nothing()));
        }
        let commit = scratch.commit_tree(&tree, &[&tip], message).await?;
        let pack = repo.import(&scratch, &commit, &[&tip]).await?;
        repo.clear_stale_lock(&repo.branches.main_ref).await?;
        Ok(Ok(Publication::of_move(repo, tip, commit, Some(pack))))
    }

    async fn overlap(&self, files: BTreeSet<PathBuf>, own: &[String]) -> Result<Overlap> {
        let range = format!("{}..{}", own.first().map_or("HEAD", String::as_str), self.branches.main_ref);
        let format = "--format=%H %(trailers:key=Task,key=Member,separator=%x2C )%x09%(trailers:key=Team,valueonly,separator=%x2C)%x09%s";
        let paths: Vec<String> =
            files.iter().take(100).map(|path| path.to_string_lossy().into_owned()).collect();
        let mut listing = vec!["log", "-n20", "--no-merges", format, &range, "--"];
        listing.extend(paths.iter().map(String::as_str));
        let describe = |line: &str| {
            let (id, rest) = line.split_once(' ').filter(|(id, _)| !own.iter().any(|own| own == id))?;
            let (who, (team, subject)) =
                rest.split_once('\t').and_then(|(who, rest)| Some((who, rest.split_once('\t')?)))?;
            let team: TeamName = team.parse().unwrap_or_default();
            let who = match who
                .replace("Task: ", "task #")
                .replace(", Member: ", " by ")
                .replace("Member: ", "work of ")
            {
                _ if subject.starts_with("Undo task ") || subject.starts_with("Redo task ") => return None,
                who if who.is_empty() => format!("your commit {id:.8}"),
                who if Branches::of(&team).main != self.branches.main => format!("{who}, of the team {team}"),
                who => who,
            };
            Some(format!("{who} ({})", text::one_line(subject, 60)))
        };
        let listed = self.git.literally().run(&listing).await?;
        Ok(Overlap { files, commits: listed.lines().filter_map(describe).collect() })
    }
}

impl Git {
    /// What `commit` changes since it last took in `history`.
    pub(super) async fn patch_of_work(&self, commit: &str, history: &str) -> Result<Vec<u8>> {
        let base = self.ask(&["merge-base", history, commit]).await?;
        self.patch(base.as_deref().unwrap_or(history), commit).await
    }

    /// In the one format, whatever the user's settings.
    pub(super) async fn patch(&self, from: &str, to: &str) -> Result<Vec<u8>> {
        self.run_with_input(&["diff-tree", "-p", "-M", "--full-index", from, to], b"").await
    }
}
