//! The rules of the board. Each change is one rename under the board's lock, and rewrites one task.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::config::{Name, invalid};
use crate::os::crash;
use crate::os::fs::{self, Durability};
use crate::store::events::{self, EventKind};
use crate::store::ids::ActionId;
use crate::store::inbox::message::Message;
use crate::store::inbox::{self, Attempt};
use crate::store::roster::RosterEntry;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, board};
use crate::text;

/// Gives the task an id and puts it on the board.
pub fn create(team: &Team, by: &Name, task: Task, attempt: Attempt) -> Result<Task> {
    Team::create_ignored(&team.tasks_dir())?;
    board::locked(team, || {
        if attempt == Attempt::Replay {
            let mut tasks = board::ids(team)?.into_iter().rev().filter_map(|id| Task::read(team, id).ok());
            if let Some(created) = tasks.find(|old| old.create_id == task.create_id) {
                return Ok(created);
            }
        }
        let task = Task { id: board::id_after(board::last_id(team)?, 1)?, creator: Some(by.clone()), ..task };
        check_dependencies(team, &task, &[])?;
        fs::replace(&task.id.path(team), &task.encode()?, Durability::Synced)?;
        crash::point("create.renamed");
        events::publish(team, by, EventKind::TaskCreated { task: task.id, subject: task.subject.clone() });
        Ok(task)
    })
}

/// Changes one task. It is on disk when this returns.
pub fn change(
    team: &Team,
    by: &Name,
    id: TaskId,
    edit: impl FnOnce(&mut Task) -> Result<()>,
) -> Result<Task> {
    commit(team, by, id, Durability::Synced, edit)
}

fn commit(
    team: &Team,
    by: &Name,
    id: TaskId,
    durability: Durability,
    edit: impl FnOnce(&mut Task) -> Result<()>,
) -> Result<Task> {
    // Says "no such task" even where there is no board to lock.
    Task::read(team, id)?;
    board::locked(team, || {
        let before = Task::read(team, id)?;
        let mut task = before.clone();
        edit(&mut task)?;
        if task == before {
            return Ok(task);
        }
        check_dependencies(team, &task, &before.blocked_by)?;
        fs::replace(&id.path(team), &task.encode()?, durability)?;
        crash::point(match task.status {
            TaskStatus::InProgress => "claim.renamed",
            TaskStatus::Completed => "complete.renamed",
            _ => "release.renamed",
        });
        if task.status != before.status {
            events::publish(team, by, EventKind::of_task(&task));
        }
        Ok(task)
    })
}

/// Refuses a new dependency that does not exist or that leads back to the task.
fn check_dependencies(team: &Team, task: &Task, known: &[TaskId]) -> Result<()> {
    let mut seen = BTreeSet::new();
    for &new in task.blocked_by.iter().filter(|id| !known.contains(id)) {
        Task::read(team, new)?;
        let mut stack = vec![new];
        while let Some(id) = stack.pop() {
            if id == task.id {
                return Err(invalid(format!("{} cannot wait for {new}: that would make a cycle", task.id)));
            }
            if seen.insert(id) {
                stack.extend(Task::read(team, id).into_iter().flat_map(|other| other.blocked_by));
            }
        }
    }
    Ok(())
}

/// Says of each unfinished dependency why it is still in the way.
pub fn blockers(dependencies: &[TaskId], status_of: impl Fn(TaskId) -> Option<TaskStatus>) -> Vec<String> {
    let describe = |&id: &TaskId| match status_of(id) {
        Some(TaskStatus::Completed) => None,
        Some(TaskStatus::Pending | TaskStatus::InProgress) => Some(id.to_string()),
        Some(status) => Some(format!("{id} ({status})")),
        None => Some(format!("{id} (missing)")),
    };
    dependencies.iter().filter_map(describe).collect()
}

pub fn blockers_on_disk(team: &Team, task: &Task) -> Vec<String> {
    blockers(&task.blocked_by, |id| Task::read(team, id).ok().map(|other| other.status))
}

/// Fails, with the reason, unless this member could take the task now or holds it already.
pub fn check_claim(team: &Team, entry: &RosterEntry, task: &Task) -> Result<()> {
    let id = task.id;
    match (task.status, &task.owner) {
        _ if task.is_held_by(&entry.name) => return Ok(()),
        (TaskStatus::Pending, _) => {}
        (TaskStatus::InProgress, Some(owner)) => bail!("{id} is already claimed by {owner}"),
        (status, _) => bail!("{id} is {status}"),
    }
    if let Some(other) = task.reserved_for().filter(|assignee| !entry.answers_to(assignee)) {
        bail!("{id} is assigned to {other}");
    }
    match blockers_on_disk(team, task) {
        blockers if blockers.is_empty() => Ok(()),
        blockers => bail!("{id} is blocked by {}", blockers.join(", ")),
    }
}

/// Takes the task, or says why it cannot be had. The outer error is a failure to write.
pub fn claim(team: &Team, entry: &RosterEntry, id: TaskId, durability: Durability) -> Result<Result<Task>> {
    // Without the lock first: those who come too late need not queue for it.
    if let Err(refusal) = Task::read(team, id).and_then(|task| check_claim(team, entry, &task)) {
        return Ok(Err(refusal));
    }
    let mut verdict = Ok(());
    let task = commit(team, &entry.name, id, durability, |task| {
        verdict = check_claim(team, entry, task);
        if verdict.is_ok() {
            (task.status, task.owner) = (TaskStatus::InProgress, Some(entry.name.clone()));
        }
        Ok(())
    })?;
    Ok(verdict.map(|()| task))
}

/// Marks a task as failed, inside [`change`], and tells those who wait for it.
/// The mail goes first: if we die in between, the replay finds the task still open and ends the job.
pub fn fail(team: &Team, task: &mut Task, reason: &str, action: &ActionId) -> Result<()> {
    let content = format!(
        "Task {} ({}) failed: {}",
        task.id,
        text::one_line(&task.subject, 200),
        text::clip(reason, 4000)
    );
    let notice = Message::notice(action.part("failed"), content);
    let creator = task
        .creator
        .clone()
        .filter(|name| Some(name) != task.owner.as_ref() && team.member_dir(name).exists());
    for name in BTreeSet::from_iter(creator.into_iter().chain([task.on_behalf_of.name()])) {
        inbox::send(team, &name, &notice, Attempt::Replay)?;
    }
    task.status = TaskStatus::Failed;
    task.add_note(reason);
    Ok(())
}
