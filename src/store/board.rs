//! The folder of task files: its lock, its ids, and adding many tasks in one step.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Team;
use super::task::{Task, TaskId};
use crate::os::fs::{self, write_error};
use crate::os::{crash, lock};

/// The ids of all task files, in order.
pub fn ids(team: &Team) -> Result<Vec<TaskId>> {
    let dir = team.tasks_dir();
    let entries =
        fs::if_present(std::fs::read_dir(&dir)).with_context(|| format!("cannot list {}", dir.display()))?;
    let mut ids: Vec<_> = entries
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| TaskId::from_file_name(&entry.file_name()))
        .collect();
    ids.sort_unstable();
    Ok(ids)
}

pub fn locked<T>(team: &Team, work: impl FnOnce() -> Result<T>) -> Result<T> {
    lock::with(&lock_file(team), || {
        finish_import(team)?;
        work()
    })
}

/// No member changes a task until it is dropped. `None` if there is no board, or somebody else has it.
pub fn hold_if_free(team: &Team) -> Option<File> {
    let path = lock_file(team);
    if path.exists() { lock::hold_if_free(&path).ok().flatten() } else { None }
}

fn lock_file(team: &Team) -> PathBuf {
    team.tasks_dir().join(".lock")
}

/// Holds the highest id that was ever archived.
pub fn last_id_file(team: &Team) -> PathBuf {
    team.tasks_dir().join(".last-id")
}

pub fn last_id(team: &Team) -> Result<TaskId> {
    let archived = fs::read_text(&last_id_file(team), 64)?.and_then(|text| text.parse().ok());
    Ok(ids(team)?.last().copied().max(archived).unwrap_or_default())
}

pub fn id_after(last: TaskId, count: usize) -> Result<TaskId> {
    let id = u32::try_from(count).ok().and_then(|count| last.0.checked_add(count));
    id.map(TaskId)
        .with_context(|| format!("there are no task ids left after {last}; give that task a lower one"))
}

/// Adds all of the tasks or none. `number` gets the first free id and returns the numbered tasks.
pub fn import(
    team: &Team,
    number: impl FnOnce(TaskId) -> Result<Vec<Task>>,
    count: usize,
) -> Result<Vec<Task>> {
    locked(team, || {
        let last = last_id(team)?;
        id_after(last, count)?;
        let tasks = number(id_after(last, 1)?)?;
        let draft = team.tasks_dir().join(".import-draft");
        let files =
            tasks.iter().map(|task| Ok((task.id.file_name(), task.encode()?))).collect::<Result<Vec<_>>>()?;
        let write = || {
            fs::if_present(std::fs::remove_dir_all(&draft))?;
            std::fs::create_dir(&draft)?;
            files.iter().try_for_each(|(name, bytes)| std::fs::write(draft.join(name), bytes))?;
            nix::unistd::syncfs(File::open(&draft)?)?;
            // The commit. If we die after it, the next holder of the lock moves the files in.
            std::fs::rename(&draft, team.tasks_dir().join(".import"))
        };
        write().map_err(|error| {
            let _ = std::fs::remove_dir_all(&draft);
            write_error(&draft, error)
        })?;
        crash::point("import.committed");
        finish_import(team)?;
        Ok(tasks)
    })
}

fn finish_import(team: &Team) -> Result<()> {
    let committed = team.tasks_dir().join(".import");
    let finish = || {
        let Some(entries) = fs::if_present(std::fs::read_dir(&committed))? else { return Ok(()) };
        let ids: BTreeSet<_> =
            entries.flatten().filter_map(|entry| TaskId::from_file_name(&entry.file_name())).collect();
        ids.into_iter().try_for_each(|id| std::fs::rename(committed.join(id.file_name()), id.path(team)))?;
        std::fs::remove_dir_all(&committed)?;
        fs::sync_parent(&committed)
    };
    finish().map_err(|error| write_error(&committed, error))
}

/// Completes an import whose process died halfway.
pub fn recover(team: &Team) -> Result<()> {
    if team.tasks_dir().join(".import").exists() { locked(team, || Ok(())) } else { Ok(()) }
}
