//! What a task has changed: its files, its commit and its diff.

use std::path::PathBuf;

use anyhow::Result;

use super::Member;
use crate::os::fs;
use crate::os::fs::MIB;
use crate::store::task::{Task, TaskStatus};
use crate::team::board_view::BoardView;
use crate::team::changes::ChangeReader;
use crate::team::vanished;
use crate::text;
use crate::text::Digest;

impl Member {
    /// The last commit with which a task landed. A task that changed nothing has none.
    pub async fn commit_of(&self, task: &Task) -> Option<String> {
        if task.completed_at.is_some() || task.files.is_empty() {
            return task.commits.last().cloned();
        }
        ChangeReader::open(&self.team).await.commits(task).await.ok()?.pop()
    }

    pub async fn diff_of(&self, task: &Task) -> Result<String> {
        let changes = ChangeReader::open(&self.team).await;
        let patch = String::from_utf8_lossy(&changes.patch(task).await?).into_owned();
        Ok(match self.worktree().await? {
            Some((worktrees, _)) if task.status != TaskStatus::Completed => {
                let owner = task.owner.as_ref().filter(|_| task.status == TaskStatus::InProgress);
                let checkout =
                    owner.map(|owner| format!(" The latest is in {}.", worktrees.of(owner).dir().display()));
                format!(
                    "It is not completed, and this is only what git has of it.{}\n{patch}",
                    checkout.unwrap_or_default()
                )
            }
            _ if !patch.is_empty() => patch,
            _ if task.files.is_empty() => "It changed no file.".into(),
            _ => "No record of its changes is left.".into(),
        })
    }

    /// What a task has changed in the shared workspace, with a line for each of `files` that no snapshot has.
    pub(super) fn shared_patch(&self, task: &Task, files: &[PathBuf]) -> Result<Vec<u8>> {
        let snapshots = vanished::snapshots(&self.team);
        let edits = snapshots.edits_of(task.work());
        let mut patch = snapshots.patch(&edits)?;
        for path in
            files.iter().map(|path| path.to_string_lossy()).filter(|path| !edits.contains_key(&**path))
        {
            let content =
                fs::read_bytes(&self.team.root().join(&*path), 256 * MIB).ok().flatten().unwrap_or_default();
            patch.extend(
                format!("{path} was changed too, and is not shown (content {}).\n", Digest::of(content))
                    .bytes(),
            );
        }
        patch.extend(
            snapshots.why_off().map(|why| format!("This is not all: {why}\n")).unwrap_or_default().bytes(),
        );
        Ok(patch)
    }

    /// The files that the member has changed for a task that has not landed.
    pub async fn touched_files(&self, task: &Task) -> Vec<PathBuf> {
        let Ok(Some((_, worktree))) = self.worktree().await else { return self.task_files(task).await };
        let mut files = self.state().protocol.task.clone().map(|held| held.files).unwrap_or_default();
        if worktree.last_place().is_some_and(|place| place.branch == worktree.repo.branches.task(task.id.0)) {
            files.extend(self.git_reader(&worktree.dir()).unlanded_files(&worktree.repo.branches.main).await);
        }
        files.into_iter().collect()
    }

    /// In a shared workspace, the unfinished work of others that a check may have failed on. Output
    /// that names only the task's own files clears them.
    pub(super) async fn suspects(&self, task: &Task, complaint: &str) -> Result<Vec<(Task, Vec<PathBuf>)>> {
        let (board, snapshots) = (BoardView::read(&self.team)?, vanished::snapshots(&self.team));
        let begun = board
            .summaries()
            .filter(|(id, other)| *id != task.id && other.status.is_open() && other.is_begun);
        let with_files = |other: Task| {
            let files = snapshots.files_of(&other.work_id.as_ref()?.0);
            (!files.is_empty()).then_some((other, files))
        };
        let mut others: Vec<_> =
            begun.filter_map(|(id, _)| with_files(Task::read(&self.team, id).ok()?)).collect();

        // Its first line is the command, which may name anything.
        let output = complaint.split_once('\n').map_or("", |(_, output)| output);
        let is_named =
            |path: &PathBuf| path.file_name().is_some_and(|name| output.contains(&*name.to_string_lossy()));
        if !others.is_empty() && self.task_files(task).await.iter().any(is_named) {
            others.retain(|(_, files)| files.iter().any(is_named));
        }
        Ok(others)
    }
}

pub fn list_files(files: &[PathBuf]) -> String {
    text::first_few(files.iter().map(|path| path.display().to_string()), 30, ", ")
}
