//! Who may complete a task, and what a passed or a failed check does to it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::tasks;
use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::Team;
use crate::store::task::{Task, TaskStatus};
use crate::text;

pub const MAX_CHECK_FAILURES: u32 = 3;
pub const MAX_REJECTIONS: u32 = 3;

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
        "{id} is blocked by {}. {}",
        blockers.join(", "),
        way_past_blockers(team, task, name)
    );
    Ok(())
}

/// `wait_for` does not wait for a task that nobody has begun, which may need this very member.
fn way_past_blockers(team: &Team, task: &Task, name: &Name) -> &'static str {
    let ends_by_itself = |other: Task| match other.status {
        TaskStatus::InProgress => !other.is_held_by(name),
        status => status == TaskStatus::Completed,
    };
    if task.blocked_by.iter().all(|id| Task::read(team, *id).is_ok_and(ends_by_itself)) {
        "To wait for that at no cost, call complete_task again with wait_for. task_update changes its blockedBy"
    } else if task.is_held_by(name) {
        "wait_for waits only for work under way. Use task_update: status pending puts yours back on the board until it is ready, or change its blockedBy"
    } else {
        "That has to be completed first, or task_update changes its blockedBy"
    }
}

/// What a member hands in.
pub struct Finished<'a> {
    pub result: Option<&'a str>,
    pub files: &'a [PathBuf],
    pub commit: Option<&'a str>,
}

pub fn complete(task: &mut Task, name: &Name, finished: &Finished) {
    task.status = TaskStatus::Completed;
    task.completed_at = Some(Timestamp::now());
    task.owner.get_or_insert_with(|| name.clone());
    task.result = finished.result.map(|result| text::clip(result, 20_000).into_owned());
    // Work that was sent back adds to what has landed.
    let earlier = if task.commits.is_empty() { Vec::new() } else { std::mem::take(&mut task.files) };
    let files = finished.files.iter().map(|path| path.to_string_lossy().as_ref().into());
    task.files = files.chain(earlier).collect::<BTreeSet<PathBuf>>().into_iter().take(1000).collect();
    let commit = finished.commit.map(str::to_owned).filter(|commit| !task.commits.contains(commit));
    task.commits.extend(commit);
}

/// For work that landed just before its process died. What has landed is completed, whatever was decided since.
pub fn complete_landed(task: &mut Task, name: &Name, finished: &Finished) {
    if !task.status.is_open() {
        task.add_note(&format!("It had landed already when it was marked {}.", task.status));
    }
    complete(task, name, finished);
}

pub fn count_failed_check(task: &mut Task, complaint: &str) {
    task.check_failures = task.check_failures.saturating_add(1);
    if task.check_failures >= MAX_CHECK_FAILURES {
        task.fail(&format!("its check failed {MAX_CHECK_FAILURES} times. {complaint}"));
    } else {
        task.add_note(complaint);
    }
}

pub fn count_rejection(task: &mut Task, rejection: &str) {
    task.rejections = task.rejections.saturating_add(1);
    if task.rejections >= MAX_REJECTIONS {
        task.fail(&format!("its review said no {MAX_REJECTIONS} times. {rejection}"));
    } else {
        task.add_note(rejection);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_is_advised_only_for_work_under_way() {
        use crate::store::task::TaskId;
        let (_dir, team) = Team::temporary();
        let held = |id, owner: &str| Task {
            id: TaskId(id),
            subject: "job".into(),
            status: TaskStatus::InProgress,
            owner: owner.parse().ok(),
            ..Task::default()
        };
        let advice = |blocker: Task| {
            std::fs::write(blocker.id.path(&team), blocker.encode().unwrap()).unwrap();
            let task = Task { blocked_by: vec![blocker.id], ..held(2, "alice") };
            check_may_complete(&team, &task, &"alice".parse().unwrap()).unwrap_err().to_string()
        };
        assert!(advice(held(1, "bob")).contains("again with wait_for"));
        for status in [TaskStatus::Pending, TaskStatus::Failed] {
            assert!(advice(Task { status, ..held(1, "bob") }).contains("status pending"));
        }
    }
}
