//! Changing the board. Each change is one rename under the board's lock, and rewrites one task.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::Team;
use super::events::{self, Happening};
use super::ids::ActionId;
use super::inbox::{self, Attempt};
use super::message::Message;
use super::roster::Seat;
use super::task::{Status, Task, TaskId};
use crate::config::{Name, invalid};
use crate::os::fs::{self, Durability, write_error};
use crate::os::{crash, lock};
use crate::text;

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

pub(super) fn locked<T>(team: &Team, work: impl FnOnce() -> Result<T>) -> Result<T> {
    lock::with(&team.tasks_dir().join(".lock"), || {
        finish_import(team)?;
        work()
    })
}

/// Holds the highest id that was ever archived.
pub(super) fn last_id_file(team: &Team) -> PathBuf {
    team.tasks_dir().join(".last-id")
}

pub(super) fn last_id(team: &Team) -> Result<TaskId> {
    let archived = fs::read_text(&last_id_file(team), 64)?.and_then(|text| text.parse().ok());
    Ok(ids(team)?.last().copied().max(archived).unwrap_or_default())
}

fn id_after(last: TaskId, count: usize) -> Result<TaskId> {
    let id = u32::try_from(count).ok().and_then(|count| last.0.checked_add(count));
    id.map(TaskId)
        .with_context(|| format!("there are no task ids left after {last}; give that task a lower one"))
}

/// Gives the task an id and puts it on the board.
pub fn create(team: &Team, by: &Name, task: Task, attempt: Attempt) -> Result<Task> {
    Team::create_ignored(&team.tasks_dir())?;
    locked(team, || {
        if attempt == Attempt::Replay {
            let mut tasks = ids(team)?.into_iter().rev().filter_map(|id| Task::read(team, id).ok());
            if let Some(created) = tasks.find(|old| old.create_id == task.create_id) {
                return Ok(created);
            }
        }
        let task = Task { id: id_after(last_id(team)?, 1)?, creator: Some(by.clone()), ..task };
        check_dependencies(team, &task, &[])?;
        fs::replace(&task.id.path(team), &task.encode()?, Durability::Synced)?;
        crash::point("create.renamed");
        events::publish(team, by, Happening::TaskCreated { task: task.id, subject: task.subject.clone() });
        Ok(task)
    })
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
            nix::unistd::syncfs(std::fs::File::open(&draft)?)?;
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
    locked(team, || {
        let before = Task::read(team, id)?;
        let mut task = before.clone();
        edit(&mut task)?;
        if task == before {
            return Ok(task);
        }
        check_dependencies(team, &task, &before.blocked_by)?;
        fs::replace(&id.path(team), &task.encode()?, durability)?;
        crash::point(match task.status {
            Status::InProgress => "claim.renamed",
            Status::Completed => "complete.renamed",
            _ => "release.renamed",
        });
        if task.status != before.status {
            events::publish(team, by, Happening::of_task(&task));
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
pub fn blockers(dependencies: &[TaskId], status_of: impl Fn(TaskId) -> Option<Status>) -> Vec<String> {
    let describe = |&id: &TaskId| match status_of(id) {
        Some(Status::Completed) => None,
        Some(Status::Pending | Status::InProgress) => Some(id.to_string()),
        Some(status) => Some(format!("{id} ({status})")),
        None => Some(format!("{id} (missing)")),
    };
    dependencies.iter().filter_map(describe).collect()
}

pub fn blockers_on_disk(team: &Team, task: &Task) -> Vec<String> {
    blockers(&task.blocked_by, |id| Task::read(team, id).ok().map(|other| other.status))
}

/// Fails, with the reason, unless this member could take the task now or holds it already.
pub fn check_claim(team: &Team, seat: &Seat, task: &Task) -> Result<()> {
    let id = task.id;
    match (task.status, &task.owner) {
        _ if task.is_held_by(&seat.name) => return Ok(()),
        (Status::Pending, _) => {}
        (Status::InProgress, Some(owner)) => bail!("{id} is already claimed by {owner}"),
        (status, _) => bail!("{id} is {status}"),
    }
    if let Some(other) = task.reserved_for().filter(|assignee| !seat.answers_to(assignee)) {
        bail!("{id} is assigned to {other}");
    }
    match blockers_on_disk(team, task) {
        blockers if blockers.is_empty() => Ok(()),
        blockers => bail!("{id} is blocked by {}", blockers.join(", ")),
    }
}

/// Takes the task, or says why it cannot be had. The outer error is a failure to write.
pub fn claim(team: &Team, seat: &Seat, id: TaskId, durability: Durability) -> Result<Result<Task>> {
    // Without the lock first: those who come too late need not queue for it.
    if let Err(refusal) = Task::read(team, id).and_then(|task| check_claim(team, seat, &task)) {
        return Ok(Err(refusal));
    }
    let mut verdict = Ok(());
    let task = commit(team, &seat.name, id, durability, |task| {
        verdict = check_claim(team, seat, task);
        if verdict.is_ok() {
            (task.status, task.owner) = (Status::InProgress, Some(seat.name.clone()));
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
    task.status = Status::Failed;
    task.add_note(reason);
    Ok(())
}
