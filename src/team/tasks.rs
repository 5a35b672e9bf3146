//! The rules of the board. Each change is one rename under the board's lock, and rewrites one task.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::handout::Claimants;
use crate::config::{Name, invalid};
use crate::os::clock::Timestamp;
use crate::os::fs::{Draft, Durability};
use crate::os::{crash, fs, watch};
use crate::store::events::EventKind;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::Message;
use crate::store::ready_list::Listed;
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, board, events, inbox};
use crate::text;

pub const MAX_RELEASES: u32 = 3;
/// In each group of a ready list.
const MAX_LOOKED_AT: usize = 64;

/// Gives the task an id and puts it on the board.
pub fn create(team: &Team, by: &Name, task: Task, attempt: Attempt) -> Result<Task> {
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

/// Changes one task. It is on disk when this returns. If that makes it fail, those who wait for it
/// are told, once for each `action`.
pub fn change(
    team: &Team,
    by: &Name,
    action: &ActionId,
    id: TaskId,
    edit: impl FnOnce(&mut Task) -> Result<()>,
) -> Result<Task> {
    change_with(team, by, action, id, edit, || Ok(()))
}

/// Also does `along_with_it`, under the board's lock and after all that can refuse the change.
pub fn change_with(
    team: &Team,
    by: &Name,
    action: &ActionId,
    id: TaskId,
    edit: impl FnOnce(&mut Task) -> Result<()>,
    along_with_it: impl FnOnce() -> Result<()>,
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
        let path = id.path(team);
        let draft = Draft::write(&path, task.encode()?.as_slice(), Durability::Synced)?;
        // After all that can refuse the change, and before it shows: if we die in between, the
        // replay finds the task still open and ends the job.
        if task.status == TaskStatus::Failed && before.status != task.status && !by.is_user() {
            announce_failure(team, &task, action)?;
        }
        along_with_it()?;
        draft.commit()?;
        // If this process is the lookout, its next claim must not go by the list from before.
        watch::announce(&path);
        crash::point(if task.status == TaskStatus::Completed {
            "complete.renamed"
        } else {
            "release.renamed"
        });
        if task.status != before.status {
            events::publish(team, by, EventKind::of_task(&task));
        }
        Ok(task)
    })
}

fn announce_failure(team: &Team, task: &Task, action: &ActionId) -> Result<()> {
    let reason = task.notes.last().map_or("", String::as_str);
    let content = format!("Task {} ({}) failed: {reason}", task.id, text::one_line(&task.subject, 200));
    let notice = Message::notice(action.part("failed"), content);
    let mut recipients = BTreeSet::from([task.on_behalf_of.name()]);
    let is_another_member = |name: &Name| Some(name) != task.owner.as_ref() && team.member_dir(name).exists();
    recipients.extend(task.creator.clone().filter(is_another_member));
    for name in recipients {
        inbox::send(team, &name, &notice, Attempt::Replay)?;
    }
    Ok(())
}

/// A teammate gives its task back. Somebody else gets it, and if there is nobody, it fails.
/// One that now waits for another task is not the same job again, so its owner may have it back.
pub fn give_back(task: &mut Task, name: &Name, note: &str, roster: &Roster, is_blocked: bool) {
    if is_blocked {
        task.release(note);
        return;
    }
    task.releases = task.releases.saturating_add(1);
    let claimants = Claimants::of(&Task { owner: None, ..task.clone() });
    let mut others = roster.members.iter().filter(|entry| entry.name != *name && entry.want != Want::Stopped);
    let is_meant_for_it = roster.find(name).is_some_and(|entry| claimants.is_meant_for(entry));
    if task.releases >= MAX_RELEASES {
        task.fail(&format!("it was released {MAX_RELEASES} times. {note}"));
    } else if is_meant_for_it && !others.any(|entry| claimants.includes(entry)) {
        task.fail(&format!("no other teammate can take it. {note}"));
    } else {
        task.release(note);
        task.released_by.push(name.clone());
    }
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

/// Fails, with the reason, unless this member may ask for the task now or holds it already.
fn check_claim(team: &Team, entry: &RosterEntry, task: &Task) -> Result<()> {
    let id = task.id;
    match (task.status, &task.owner) {
        _ if task.is_held_by(&entry.name) => return Ok(()),
        (TaskStatus::Pending, _) => {}
        (TaskStatus::InProgress, Some(owner)) => bail!("{id} is already claimed by {owner}"),
        (status, _) => bail!("{id} is {status}"),
    }
    if let Some(assignee) = task.reserved_for()
        && !with_present_role(team, entry, task).answers_to(assignee)
    {
        bail!("{id} is assigned to {assignee}");
    }
    match blockers_on_disk(team, task) {
        blockers if blockers.is_empty() => Ok(()),
        blockers => bail!("{id} is blocked by {}", blockers.join(", ")),
    }
}

/// Whether the member is to take the task without being asked.
pub fn is_for(team: &Team, entry: &RosterEntry, task: &Task) -> bool {
    if task.status != TaskStatus::Pending {
        return task.is_held_by(&entry.name);
    }
    Claimants::of(task).includes(&with_present_role(team, entry, task))
        && blockers_on_disk(team, task).is_empty()
}

/// A person may have edited the role since the member started. The roster is read only if it matters.
fn with_present_role(team: &Team, entry: &RosterEntry, task: &Task) -> RosterEntry {
    let may_be_for_a_role = task.reserved_for().is_some_and(|assignee| assignee != entry.name.as_str());
    let roster = if may_be_for_a_role { Roster::read(team).ok() } else { None };
    roster.as_ref().and_then(|roster| roster.find(&entry.name)).unwrap_or(entry).clone()
}

/// Takes the task that a model asked for, or says why it cannot be had.
pub fn claim(team: &Team, entry: &RosterEntry, id: TaskId) -> Result<Task> {
    Task::read(team, id)?;
    board::locked(team, || {
        let task = Task::read(team, id)?;
        check_claim(team, entry, &task)?;
        take(team, &entry.name, task, Durability::Synced)
    })
}

/// A listed task that the member holds, else the lowest that is still for it.
pub fn first_for(team: &Team, entry: &RosterEntry, listed: &Listed) -> Option<Task> {
    let if_for_it = |id: &TaskId| Task::read(team, *id).ok().filter(|task| is_for(team, entry, task));
    if let Some(held) = listed.held.iter().find_map(if_for_it) {
        return Some(held);
    }
    let mut lowest: Option<Task> = None;
    for ids in &listed.ready {
        let mut first = ids.first().and_then(if_for_it);
        // The two lists are mostly the same.
        let was_searched = lowest.as_ref().is_some_and(|task| ids.binary_search(&task.id).is_ok());
        if first.is_none() && !was_searched {
            first = past_taken(team, ids).iter().take(MAX_LOOKED_AT).chain(ids.last()).find_map(if_for_it);
        }
        lowest = lowest.into_iter().chain(first).min_by_key(|task| task.id);
    }
    lowest
}

/// A list that lags starts with the tasks claimed since. What this skips wrongly is in the next list.
fn past_taken<'a>(team: &Team, ids: &'a [TaskId]) -> &'a [TaskId] {
    let is_taken = |id: &TaskId| Task::read(team, *id).is_ok_and(|task| task.status != TaskStatus::Pending);
    if ids.first().is_some_and(is_taken) { &ids[ids.partition_point(is_taken)..] } else { ids }
}

/// Finds a task only if [`first_for`] would. The last of a long list will do, which spares a search.
pub fn any_for(team: &Team, entry: &RosterEntry, listed: &Listed) -> Option<Task> {
    let last_of_long = listed.ready.iter().filter_map(|ids| ids.get(MAX_LOOKED_AT..)?.last());
    let mut tasks = last_of_long.filter_map(|id| Task::read(team, *id).ok());
    tasks.find(|task| is_for(team, entry, task)).or_else(|| first_for(team, entry, listed))
}

/// Takes the first listed task that is still for the member. Those who race for one task thus queue
/// for the lock once each. It is not synced, to keep the disk out of the way to the model.
pub fn claim_first(team: &Team, entry: &RosterEntry, listed: &Listed) -> Result<Option<Task>> {
    board::locked(team, || {
        first_for(team, entry, listed)
            .map(|task| take(team, &entry.name, task, Durability::Cached))
            .transpose()
    })
}

fn take(team: &Team, name: &Name, mut task: Task, durability: Durability) -> Result<Task> {
    if !task.is_held_by(name) || task.work_id.is_none() {
        task.work_id.get_or_insert_with(ActionId::random);
        task.claimed_at.get_or_insert_with(Timestamp::now);
        task.status = TaskStatus::InProgress;
        task.owner = Some(name.clone());
        fs::replace(&task.id.path(team), &task.encode()?, durability)?;
        crash::point("claim.renamed");
        events::publish(team, name, EventKind::of_task(&task));
    }
    Ok(task)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_that_lag_give_the_lowest_task_and_promise_none_that_a_claim_misses() {
        let (_dir, team) = Team::temporary();
        let entry = RosterEntry::new("ann".parse().unwrap(), "");
        let write = |ids: std::ops::RangeInclusive<u32>, status, assignee: Option<&str>| {
            for id in ids.map(TaskId) {
                let task = Task {
                    id,
                    subject: "job".into(),
                    status,
                    assignee: assignee.map(Into::into),
                    ..Task::default()
                };
                std::fs::write(id.path(&team), task.encode().unwrap()).unwrap();
            }
        };
        let ready = [1, 20].map(|first| (first..=200).map(TaskId).collect());
        let listed = Listed { ready: ready.into(), ..Listed::default() };
        let found = || {
            (
                first_for(&team, &entry, &listed).map(|task| task.id.0),
                any_for(&team, &entry, &listed).is_some(),
            )
        };
        write(1..=200, TaskStatus::Pending, None);
        write(1..=50, TaskStatus::Completed, None);
        assert_eq!(found(), (Some(51), true));
        write(20..=20, TaskStatus::Pending, None);
        assert_eq!(found(), (Some(20), true));
        write(1..=199, TaskStatus::Pending, Some("bob"));
        assert_eq!(found(), (Some(200), true));
        write(200..=200, TaskStatus::Cancelled, None);
        assert_eq!(found(), (None, false));
    }
}
