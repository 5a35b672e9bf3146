//! What tasks have changed, whichever workspace they were done in.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::config::{Keys, Name};
use crate::os::sandbox::Confinement;
use crate::store::archived::Archives;
use crate::store::landings::OwnLanding;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, goal_log, landings};
use crate::team::goals::Goal;
use crate::team::vanished;
use crate::team::worktrees::Worktrees;
use crate::text;
use crate::workspace::Shell;
use crate::workspace::git::repo::Repo;
use crate::workspace::snapshots::{Author, FileEdit, FileEdits, GitReader, Snapshots};

pub struct ChangeReader {
    pub snapshots: Snapshots,
    /// `None` unless the team has had checkouts.
    pub worktrees: Option<Worktrees>,
}

/// Work that a member did outside any task.
pub struct OwnWork {
    pub member: Name,
    pub files: BTreeSet<PathBuf>,
    commits: Vec<String>,
    edits: FileEdits,
}

impl ChangeReader {
    pub async fn open(team: &Team) -> Self {
        Self { snapshots: vanished::snapshots(team), worktrees: Worktrees::if_used(team).await }
    }

    /// Oldest first.
    pub async fn commits(&self, task: &Task) -> Result<Vec<String>> {
        let Some(Worktrees { repo, .. }) = &self.worktrees else { return Ok(task.commits.clone()) };
        let is_of_format_1 = task.status == TaskStatus::Completed && task.completed_at.is_none();
        if is_of_format_1 && task.commits.is_empty() && !task.files.is_empty() {
            return Ok(Vec::from_iter(repo.commit_of_task(task.id.0).await?));
        }
        Ok(task.commits.clone())
    }

    /// Fails unless git has them all.
    pub async fn repo_with(&self, commits: &[String]) -> Result<&Repo> {
        let repo =
            &self.worktrees.as_ref().context("this work is in a git repository that is not here")?.repo;
        for commit in commits {
            ensure!(
                repo.has_commit(commit).await?,
                "git no longer has the commit {}",
                text::one_line(commit, 64)
            );
        }
        Ok(repo)
    }

    async fn patch_of(&self, commits: &[String], edits: &FileEdits) -> Result<Vec<u8>> {
        let mut patch = self.snapshots.patch(edits)?;
        if !commits.is_empty() {
            let repo = self.repo_with(commits).await?;
            for commit in commits {
                patch.extend(repo.patch_of_commit(commit).await?);
            }
        }
        Ok(patch)
    }

    /// What has landed, and then what the task's branch has on top of that.
    pub async fn patch(&self, task: &Task) -> Result<Vec<u8>> {
        let mut patch =
            self.patch_of(&self.commits(task).await?, &self.snapshots.edits_of(task.work())).await?;
        if let Some(worktrees) = &self.worktrees
            && let Some(branch) = worktrees
                .branch_of(task)
                .filter(|_| task.undone_from.unwrap_or(task.status) != TaskStatus::Completed)
        {
            patch.extend(worktrees.repo.patch_of_branch(&branch).await?);
        }
        Ok(patch)
    }

    pub async fn own_work(&self, team: &Team, goal: &Goal) -> Result<Vec<OwnWork>> {
        let mut all: BTreeMap<Name, OwnWork> = BTreeMap::new();
        let new = |member: &Name| OwnWork {
            member: member.clone(),
            files: BTreeSet::new(),
            commits: Vec::new(),
            edits: FileEdits::new(),
        };
        for (path, edits) in self.snapshots.edits_since(goal.from.time) {
            for edit in edits.into_iter().filter(|edit| edit.author.task.is_none() && goal.covers(edit.time))
            {
                let work = all.entry(edit.author.name.clone()).or_insert_with_key(new);
                work.files.insert(path.clone().into());
                work.edits.entry(path.clone()).or_default().push(edit);
            }
        }
        let Some(Worktrees { repo, .. }) = &self.worktrees else { return Ok(all.into_values().collect()) };
        let landings = landings::read(team, goal.from.time)?;
        for landing in landings.iter().filter(|landing| goal.covers(landing.time)) {
            let OwnLanding { member, commit } = &landing.event;
            if repo.has_commit(commit).await? {
                let work = all.entry(member.clone()).or_insert_with_key(new);
                work.files.extend(repo.files_of_commit(commit).await?);
                work.commits.push(commit.clone());
            }
        }
        Ok(all.into_values().collect())
    }

    pub async fn patch_of_own(&self, work: &OwnWork) -> Result<Vec<u8>> {
        self.patch_of(&work.commits, &work.edits).await
    }

    /// All that members have changed in the shared workspace since the last reset, and that is not committed.
    pub async fn uncommitted(&self, team: &Team) -> Result<Vec<u8>> {
        let mut edits = self.snapshots.edits_since(goal_log::open(team)?.state().reset_at);
        let archives = Archives::of(team);
        let ids =
            BTreeSet::from_iter(edits.values().flatten().filter_map(|edit| edit.author.task.map(TaskId)));
        let tasks = Vec::from_iter(ids.into_iter().filter_map(|id| archives.task(id).ok()));
        let is_gone = |author: &Author| {
            author.task.is_some_and(|id| tasks.binary_search_by_key(&id, |task| task.id.0).is_err())
        };
        let standing: HashSet<&str> =
            tasks.iter().filter(|task| task.undone_from.is_none()).map(Task::work).collect();
        for edits in edits.values_mut() {
            edits.retain(|FileEdit { author, .. }| {
                author.task.is_none() || standing.contains(&*author.work) || is_gone(author)
            });
        }
        let shell = Shell::plain(Keys::default());
        let git = GitReader { shell: &shell, root: team.root(), confinement: Confinement::FullAccess };
        if let Some(head) = git.head().await {
            self.snapshots.drop_committed(&mut edits, &git.tree(&head).await);
        }
        // Nothing says any more whether those were undone.
        let mut left_out = 0;
        for edits in edits.values_mut() {
            left_out += edits.extract_if(.., |edit| is_gone(&edit.author)).count();
        }
        if left_out > 0 {
            text::warn(
                "note: this leaves out tasks whose records were deleted; `git status` lists every change",
            );
        }
        self.snapshots.patch(&edits)
    }
}

/// What `merge` would bring.
#[derive(Serialize)]
pub struct Unmerged {
    pub branch: String,
    pub files: Vec<PathBuf>,
}

impl Unmerged {
    /// `None` unless the team has a branch.
    pub async fn read(team: &Team) -> Option<Self> {
        Self::of(&Worktrees::if_used(team).await?).await
    }

    pub async fn of(Worktrees { repo, .. }: &Worktrees) -> Option<Self> {
        let files = repo.unmerged_files().await.ok()?;
        let files = files.iter().map(|path| path.to_string_lossy().as_ref().into()).collect();
        Some(Self { branch: repo.branches.main.clone(), files })
    }
}

/// How many lines a patch adds to and removes from each file.
#[derive(Default)]
pub struct PatchSize(pub BTreeMap<String, (usize, usize)>);

impl PatchSize {
    pub fn of(patch: &[u8]) -> Self {
        let (mut size, mut file, mut is_in_hunk) = (Self::default(), String::new(), false);
        for line in String::from_utf8_lossy(patch).split('\n') {
            if let Some(name) = file_in_header(line) {
                (file, is_in_hunk) = (name.to_owned(), false);
                size.0.entry(file.clone()).or_default();
            }
            match (line.chars().next(), size.0.get_mut(&file)) {
                (Some('@'), _) => is_in_hunk = true,
                (Some('+'), Some((added, _))) if is_in_hunk => *added += 1,
                (Some('-'), Some((_, removed))) if is_in_hunk => *removed += 1,
                _ => {}
            }
        }
        size
    }

    pub fn added(&self) -> usize {
        self.0.values().map(|(added, _)| added).sum()
    }

    pub fn removed(&self) -> usize {
        self.0.values().map(|(_, removed)| removed).sum()
    }
}

impl fmt::Display for PatchSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, +{} -{}", text::count(self.0.len(), "file"), self.added(), self.removed())
    }
}

/// The new name, if the line starts a file's part of a patch.
pub fn file_in_header(line: &str) -> Option<&str> {
    let names = line.strip_prefix("diff --git ")?;
    let (old, new) = names.split_at_checked(names.len() / 2).unwrap_or_default();
    let same = new.strip_prefix(" b/").filter(|new| old.strip_prefix("a/") == Some(new));
    let last = || names.rsplit_once(" b/").or_else(|| names.strip_suffix('"')?.rsplit_once(" \"b/"));
    Some(same.or_else(|| Some(last()?.1)).unwrap_or(names))
}
