//! What a task has changed: its files, its commit and its diff.

use std::path::PathBuf;

use anyhow::Result;

use super::Member;
use crate::store::task::{Task, TaskStatus};
use crate::team::board_view::BoardView;
use crate::team::vanished;
use crate::text;
use crate::workspace::git::repo::task_branch;

impl Member {
    /// The commit with which a task landed. A task that changed nothing has none.
    pub async fn commit_of(&self, task: &Task) -> Option<String> {
        let (worktrees, _) = self.worktree().await.ok()?.filter(|_| !task.files.is_empty())?;
        worktrees.repo.commit_of_task(task.id.0).await.ok()?
    }

    pub async fn diff_of(&self, task: &Task) -> Result<String> {
        let diff = match (self.worktree().await?, self.commit_of(task).await) {
            (Some((worktrees, _)), Some(commit)) => worktrees.repo.diff_of_commit(&commit).await?,
            (Some((worktrees, _)), None) if task.status != TaskStatus::Completed => {
                let saved = worktrees.repo.diff_of_branch(&task_branch(task.id.0)).await?;
                let owner = task.owner.as_ref().filter(|_| task.status == TaskStatus::InProgress);
                let checkout =
                    owner.map(|owner| format!(" The latest is in {}.", worktrees.of(owner).dir().display()));
                format!(
                    "It has not landed, and this is only what its branch has.{}\n{saved}",
                    checkout.unwrap_or_default()
                )
            }
            // It may have been done in a shared workspace.
            _ => vanished::snapshots(&self.team).diff_of(&task.work_id.clone().unwrap_or_default().0),
        };
        Ok(match diff {
            diff if !diff.is_empty() => diff,
            _ if task.files.is_empty() => "It changed no file.".into(),
            _ => "No record of its changes is left.".into(),
        })
    }

    /// The files that the member has changed for a task that has not landed.
    pub async fn touched_files(&self, task: &Task) -> Vec<PathBuf> {
        let Ok(Some((_, worktree))) = self.worktree().await else { return self.task_files(task).await };
        let mut files = self.state().protocol.task.clone().map(|held| held.files).unwrap_or_default();
        if worktree.last_place().is_some_and(|place| place.branch == task_branch(task.id.0)) {
            files.extend(self.git_reader(&worktree.dir()).unlanded_files().await);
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
    const MOST: usize = 30;
    let more = (files.len() > MOST).then(|| format!("and {} more", files.len() - MOST));
    text::join(files.iter().take(MOST).map(|path| path.display().to_string()).chain(more), ", ")
}
