//! The board in memory, for those who would otherwise read every file at every change.
//! It may lag. The files stay the truth, and a claim checks them under the lock.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use super::tasks;
use crate::config::{Boss, Name};
use crate::os::watch::Changes;
use crate::store::roster::RosterEntry;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, board};
use crate::text;

/// What scheduling needs to know of a task.
pub struct TaskSummary {
    pub status: TaskStatus,
    pub owner: Option<Name>,
    pub reserved_for: Option<String>,
    pub blocked_by: Vec<TaskId>,
    pub boss: Boss,
}

/// Inode, length and change time: if they are the same, so is the file.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
pub struct BoardView {
    summaries: BTreeMap<TaskId, TaskSummary>,
    stamps: BTreeMap<TaskId, Stamp>,
    pending: BTreeSet<TaskId>,
    held: BTreeSet<(Name, TaskId)>,
    /// What is wrong with files that changed since this was last emptied.
    pub problems: BTreeMap<TaskId, String>,
}

impl BoardView {
    pub fn read(team: &Team) -> Result<Self> {
        let mut view = Self::default();
        view.refresh(team, &Changes::Everything)?;
        Ok(view)
    }

    /// Says whether any task changed.
    pub fn refresh(&mut self, team: &Team, changes: &Changes) -> Result<bool> {
        let dir = team.tasks_dir();
        let ids: BTreeSet<TaskId> = match changes {
            Changes::Paths(paths) if !paths.contains(&dir) => {
                let files = paths.iter().filter(|path| path.parent() == Some(&dir));
                files.filter_map(|path| TaskId::from_file_name(path.file_name()?)).collect()
            }
            _ => board::ids(team)?.into_iter().chain(self.stamps.keys().copied()).collect(),
        };
        Ok(ids.into_iter().filter(|id| self.refresh_task(team, *id)).count() > 0)
    }

    pub fn refresh_task(&mut self, team: &Team, id: TaskId) -> bool {
        // Stamped before it is read, so that a change in between is seen again.
        let stamp = id
            .path(team)
            .metadata()
            .ok()
            .map(|meta| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()));
        if stamp == self.stamps.get(&id).copied() {
            return false;
        }
        self.forget(id);
        self.stamps.extend(stamp.map(|stamp| (id, stamp)));
        match Task::find(team, id) {
            Ok(task) => task.into_iter().for_each(|task| self.insert(task)),
            // An empty file is one that the shell has opened and not yet written.
            Err(_) if matches!(stamp, Some((_, 0, _, _))) => {}
            Err(problem) => drop(self.problems.insert(id, format!("{problem:#}"))),
        }
        true
    }

    fn forget(&mut self, id: TaskId) {
        self.stamps.remove(&id);
        self.pending.remove(&id);
        self.problems.remove(&id);
        if let Some(owner) = self.summaries.remove(&id).and_then(|summary| summary.owner) {
            self.held.remove(&(owner, id));
        }
    }

    fn insert(&mut self, task: Task) {
        match (task.status, &task.owner) {
            (TaskStatus::Pending, _) => drop(self.pending.insert(task.id)),
            (TaskStatus::InProgress, Some(owner)) => drop(self.held.insert((owner.clone(), task.id))),
            _ => {}
        }
        let reserved_for = task.reserved_for().map(str::to_owned);
        let Task { id, status, owner, blocked_by, on_behalf_of: boss, .. } = task;
        self.summaries.insert(id, TaskSummary { status, owner, reserved_for, blocked_by, boss });
    }

    pub fn summaries(&self) -> impl Iterator<Item = (TaskId, &TaskSummary)> {
        self.summaries.iter().map(|(id, summary)| (*id, summary))
    }

    pub fn status(&self, id: TaskId) -> Option<TaskStatus> {
        self.summaries.get(&id).map(|summary| summary.status)
    }

    pub fn held_by(&self, name: &Name) -> Option<TaskId> {
        self.held
            .range((name.clone(), TaskId(0))..)
            .next()
            .filter(|(owner, _)| owner == name)
            .map(|(_, id)| *id)
    }

    /// What a task waits for, which has to survive a narrow screen, and whose it is.
    pub fn remarks(&self, task: &Task) -> String {
        let blockers = tasks::blockers(&task.blocked_by, |id| self.status(id));
        let who = match (&task.owner, &task.assignee) {
            (Some(owner), _) => Some(format!("@{owner}")),
            (None, assignee) => assignee.as_ref().map(|assignee| format!("for {assignee}")),
        };
        let why = (task.status == TaskStatus::Pending && !blockers.is_empty())
            .then(|| format!("blocked by {}", blockers.join(", ")));
        text::join(why.into_iter().chain(who), ", ")
    }

    /// Pending tasks whose dependencies are all completed, lowest id first.
    pub fn ready(&self) -> impl Iterator<Item = (TaskId, &TaskSummary)> {
        self.pending
            .iter()
            .filter(|id| self.is_ready(**id))
            .filter_map(|id| Some((*id, self.summaries.get(id)?)))
    }

    pub fn is_ready(&self, id: TaskId) -> bool {
        let is_completed = |id: &TaskId| self.status(*id) == Some(TaskStatus::Completed);
        self.summaries.get(&id).is_some_and(|summary| {
            summary.status == TaskStatus::Pending && summary.blocked_by.iter().all(is_completed)
        })
    }

    /// Whether the task is ready, and this member may take it.
    pub fn suits(&self, id: TaskId, entry: &RosterEntry) -> bool {
        self.is_ready(id) && self.summaries.get(&id).is_some_and(|summary| summary.suits(entry))
    }

    pub fn is_held_by(&self, id: TaskId, name: &Name) -> bool {
        self.summaries.get(&id).is_some_and(|summary| {
            summary.status == TaskStatus::InProgress && summary.owner.as_ref() == Some(name)
        })
    }
}

impl TaskSummary {
    pub fn suits(&self, entry: &RosterEntry) -> bool {
        self.reserved_for.as_ref().is_none_or(|assignee| entry.answers_to(assignee))
    }
}
