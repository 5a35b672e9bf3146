//! The board in memory, for those who would otherwise read every file at every change.
//! It may lag. The files stay the truth, and a claim checks them under the lock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::handout::Claimants;
use super::next_step::Board;
use super::tasks;
use crate::config::{Boss, Name};
use crate::os::fs::Stamp;
use crate::os::watch::Changes;
use crate::store::brief::Brief;
use crate::store::roster::RosterEntry;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, board};
use crate::text;

/// What scheduling needs to know of a task.
pub struct TaskSummary {
    pub status: TaskStatus,
    pub owner: Option<Name>,
    pub claimants: Claimants,
    pub blocked_by: Vec<TaskId>,
    pub boss: Boss,
    pub is_begun: bool,
    /// Only while it is in progress.
    pub brief: Option<Brief>,
}

#[derive(Default)]
pub struct BoardView {
    summaries: BTreeMap<TaskId, TaskSummary>,
    stamps: HashMap<TaskId, Stamp>,
    /// Pending tasks whose dependencies are all completed. No set is empty.
    ready: BTreeMap<Claimants, BTreeSet<TaskId>>,
    /// Pairs of a task and a pending one that depends on it.
    dependents: BTreeSet<(TaskId, TaskId)>,
    /// Goes up with every change.
    revision: u64,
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
        let before = self.revision;
        for id in ids {
            self.refresh_task(team, id);
        }
        Ok(self.revision != before)
    }

    pub(super) fn refresh_task(&mut self, team: &Team, id: TaskId) {
        let stamp = Stamp::of(&id.path(team));
        if stamp == self.stamps.get(&id).copied() {
            return;
        }
        self.revision += 1;
        self.forget(id);
        self.stamps.extend(stamp.map(|stamp| (id, stamp)));
        match Task::find(team, id) {
            Ok(Some(task)) => self.insert(task),
            Ok(None) => {}
            // An empty file is one that the shell has opened and not yet written.
            Err(_) if stamp.is_some_and(|stamp| stamp.len == 0) => {}
            Err(problem) => {
                self.problems.insert(id, format!("{problem:#}"));
            }
        }
        let dependents = self.dependents.range((id, TaskId(0))..=(id, TaskId(u32::MAX)));
        let affected: Vec<TaskId> = dependents.map(|(_, dependent)| *dependent).chain([id]).collect();
        for id in affected {
            self.set_ready(id, self.is_ready(id));
        }
    }

    fn forget(&mut self, id: TaskId) {
        self.set_ready(id, false);
        self.stamps.remove(&id);
        self.problems.remove(&id);
        let Some(summary) = self.summaries.remove(&id) else { return };
        for dependency in summary.blocked_by {
            self.dependents.remove(&(dependency, id));
        }
        if let Some(owner) = summary.owner {
            self.held.remove(&(owner, id));
        }
    }

    /// As a model is shown it in a list.
    pub fn line(&self, task: &Task) -> String {
        let line = format!(
            "{} {} {}  {}",
            task.status.mark(),
            task.id,
            text::one_line(&task.subject, 100),
            self.remarks(task)
        );
        line.trim_end().to_owned()
    }

    fn insert(&mut self, task: Task) {
        let is_begun = task.work_id.is_some();
        let brief = (task.status == TaskStatus::InProgress).then(|| Brief::of(&task));
        let claimants = Claimants::of(&task);
        let Task { id, status, owner, blocked_by, on_behalf_of: boss, .. } = task;
        match (status, &owner) {
            (TaskStatus::Pending, _) => {
                self.dependents.extend(blocked_by.iter().map(|dependency| (*dependency, id)))
            }
            (TaskStatus::InProgress, Some(owner)) => {
                self.held.insert((owner.clone(), id));
            }
            _ => {}
        }
        self.summaries
            .insert(id, TaskSummary { is_begun, brief, status, owner, claimants, blocked_by, boss });
    }

    fn set_ready(&mut self, id: TaskId, is_ready: bool) {
        let Some(TaskSummary { claimants, .. }) = self.summaries.get(&id) else { return };
        let tasks = self.ready.entry(claimants.clone()).or_default();
        if is_ready {
            tasks.insert(id);
        } else {
            tasks.remove(&id);
        }
        if tasks.is_empty() {
            self.ready.remove(claimants);
        }
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The files that are there, but hold no task.
    pub fn unreadable(&self) -> impl Iterator<Item = TaskId> {
        let mut ids: Vec<_> =
            self.stamps.keys().copied().filter(|id| !self.summaries.contains_key(id)).collect();
        ids.sort_unstable();
        ids.into_iter()
    }

    /// The tasks in progress, with their owners.
    pub fn held(&self) -> impl ExactSizeIterator<Item = &(Name, TaskId)> {
        self.held.iter()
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
        let released = (task.status == TaskStatus::Pending && !task.released_by.is_empty())
            .then(|| format!("released by {}", text::join(&task.released_by, " and ")));
        text::join(why.into_iter().chain(who).chain(released), ", ")
    }

    /// The ready tasks, by who may claim them.
    pub fn ready(&self) -> &BTreeMap<Claimants, BTreeSet<TaskId>> {
        &self.ready
    }

    pub fn is_ready(&self, id: TaskId) -> bool {
        let is_completed = |id: &TaskId| self.status(*id) == Some(TaskStatus::Completed);
        self.summaries.get(&id).is_some_and(|summary| {
            summary.status == TaskStatus::Pending && summary.blocked_by.iter().all(is_completed)
        })
    }
}

impl Board for BoardView {
    fn is_still_held_by(&self, name: &Name, id: TaskId) -> bool {
        match self.summaries.get(&id) {
            Some(task) => task.status == TaskStatus::InProgress && task.owner.as_ref() == Some(name),
            None => self.stamps.contains_key(&id),
        }
    }

    fn standing(&self, id: TaskId) -> Option<(TaskStatus, Option<Brief>)> {
        self.summaries.get(&id).map(|task| (task.status, task.brief))
    }

    fn task_for(&self, entry: &RosterEntry) -> Option<TaskId> {
        let open_to_it = self.ready.iter().filter(|(claimants, _)| claimants.includes(entry));
        self.held_by(&entry.name).or_else(|| open_to_it.filter_map(|(_, ids)| ids.first().copied()).min())
    }
}
