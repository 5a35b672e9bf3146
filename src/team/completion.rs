//! Who may complete a task, and what a passed or a failed check does to it.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::tasks;
use crate::config::Name;
use crate::store::Team;
use crate::store::task::{Task, TaskStatus};
use crate::text;

pub const MAX_CHECK_FAILURES: u32 = 3;

pub fn check_may_complete(team: &Team, task: &Task, name: &Name) -> Result<()> {
    let id = task.id;
    match (task.status, &task.owner) {
        (status, _) if !status.is_open() => bail!("{id} is already {status}"),
        _ if name.is_lead() || task.is_held_by(name) => {}
        (TaskStatus::InProgress, Some(owner)) => {
            bail!("{id} is not yours: only {owner} or the lead can complete it")
        }
        _ => bail!("{id} is not yours: claim it first"),
    }
    let blockers = tasks::blockers_on_disk(team, task);
    ensure!(
        blockers.is_empty(),
        "{id} is blocked by {}. It can be completed after that, or once task_update has changed its blockedBy",
        blockers.join(", ")
    );
    Ok(())
}

pub fn complete(task: &mut Task, name: &Name, result: Option<&str>, files: &[PathBuf]) {
    task.status = TaskStatus::Completed;
    task.owner.get_or_insert_with(|| name.clone());
    task.result = result.map(|result| text::clip(result, 20_000).into_owned());
    task.files = files.iter().take(1000).map(|path| path.to_string_lossy().as_ref().into()).collect();
}

/// For work that landed just before its process died. What has landed is completed, whatever was decided since.
pub fn complete_landed(task: &mut Task, name: &Name, result: Option<&str>, files: &[PathBuf]) -> Result<()> {
    if !task.status.is_open() {
        task.add_note(&format!("It had landed already when it was marked {}.", task.status));
    }
    complete(task, name, result, files);
    Ok(())
}

pub fn count_failed_check(task: &mut Task, complaint: &str) {
    task.check_failures = task.check_failures.saturating_add(1);
    if task.check_failures >= MAX_CHECK_FAILURES {
        task.fail(&format!("its check failed {MAX_CHECK_FAILURES} times. {complaint}"));
    } else {
        task.add_note(complaint);
    }
}
