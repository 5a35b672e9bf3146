//! The tasks of a file while they are put in order. Each one's id is its place, from 1.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::store::task::{Task, TaskId, TaskStatus};
use crate::text;
use crate::text::unless_blank;

const MAX_DEPENDENCIES: usize = 1_000_000;

#[derive(Default)]
pub struct Plan {
    /// For people.
    pub format: &'static str,
    pub tasks: Vec<Task>,
    /// What was left out or guessed.
    pub remarks: Vec<String>,
    /// Whether a tag chose them among several lists.
    pub has_tags: bool,
    /// Those that their file calls blocked. They are open if it says by what.
    blocked: Vec<usize>,
    /// Those that are cancelled here, but only put off in their file.
    held: HashSet<usize>,
    /// How many are over only because their parent is.
    inherited: usize,
    dependencies: usize,
}

/// How far a file says that an item is.
#[derive(Clone, Copy, PartialEq)]
pub enum ItemState {
    Open,
    Begun,
    Done,
    Blocked,
    PutOff,
    Dropped,
}

impl ItemState {
    /// From a word such as "in-progress".
    pub fn named(status: &str) -> Option<Self> {
        Some(match status.to_lowercase().replace([' ', '-', '_'], "").as_str() {
            "" | "pending" | "open" | "todo" | "ready" | "notstarted" | "backlog" => Self::Open,
            "inprogress" | "review" | "inreview" | "hooked" | "doing" | "wip" | "started" => Self::Begun,
            "done" | "completed" | "complete" | "closed" | "finished" | "resolved" => Self::Done,
            "blocked" => Self::Blocked,
            "deferred" | "pinned" => Self::PutOff,
            "cancelled" | "canceled" | "skipped" | "wontfix" => Self::Dropped,
            _ => return None,
        })
    }
}

pub fn id_at(index: usize) -> TaskId {
    TaskId(index as u32 + 1)
}

fn index_of(id: TaskId) -> usize {
    id.0 as usize - 1
}

impl Plan {
    pub(super) fn new(format: &'static str) -> Self {
        Self { format, ..Self::default() }
    }

    /// Returns its index.
    pub(super) fn add(&mut self, subject: String, description: String, state: ItemState) -> usize {
        let index = self.tasks.len();
        self.tasks.push(Task { id: id_at(index), subject, description, ..Task::default() });
        let task = &mut self.tasks[index];
        match state {
            ItemState::Open => {}
            ItemState::Begun => task.add_note("Its file marks it as begun, so look at what is there first."),
            ItemState::Done => task.status = TaskStatus::Completed,
            ItemState::Dropped => task.status = TaskStatus::Cancelled,
            ItemState::Blocked => self.blocked.push(index),
            ItemState::PutOff => self.hold(index),
        }
        index
    }

    pub(super) fn hold(&mut self, index: usize) {
        if self.is_open(index) && self.held.insert(index) {
            self.tasks[index].status = TaskStatus::Cancelled;
            self.tasks[index].add_note("Its file puts it off. `task release` reopens it.");
        }
    }

    pub(super) fn is_held(&self, index: usize) -> bool {
        self.held.contains(&index)
    }

    /// Before that many are added.
    pub(super) fn allow_dependencies(&mut self, count: usize) -> Result<()> {
        self.dependencies += count;
        ensure!(
            self.dependencies <= MAX_DEPENDENCIES,
            " its order takes more than {MAX_DEPENDENCIES} dependencies. Split the file"
        );
        Ok(())
    }

    /// An item of a JSON file. `fields` are the keys that make its description, each with its label.
    pub(super) fn add_item(&mut self, id: &str, item: &Value, fields: &[(&str, &str)]) -> Result<usize> {
        let title = item["title"].as_str().filter(|title| !title.trim().is_empty());
        let title = title.with_context(|| format!(" {id} has no \"title\""))?;
        let status = item["status"].as_str().unwrap_or_default();
        let state = ItemState::named(status).with_context(|| {
            format!(
                " {id} has the status '{}', which may mean done or not. Change it",
                text::one_line(status, 40)
            )
        })?;
        let field = |(key, label): &(&str, &str)| {
            Some(format!("{label}{}", unless_blank(item[key].as_str()?.into())?))
        };
        let description = text::join(
            fields.iter().filter_map(field).chain([format!("It is {id} in {}.", self.format)]),
            "\n\n",
        );
        Ok(self.add(title.trim().into(), text::clip(&description, 500_000).into_owned(), state))
    }

    pub(super) fn is_open(&self, index: usize) -> bool {
        self.tasks[index].status.is_open()
    }

    /// How a remark names a task.
    pub(super) fn short_subject(&self, index: usize) -> String {
        text::one_line(&self.tasks[index].subject, 60)
    }

    /// Each step waits for the one before it. Past a step that is done, it waits for what is open behind that.
    pub(super) fn chain(&mut self, steps: &[Vec<usize>], is_needed: impl Fn(usize) -> bool) -> Result<()> {
        let mut before = Vec::new();
        for step in steps {
            self.allow_dependencies(step.len() * before.len())?;
            for index in step {
                self.tasks[*index].blocked_by.extend(before.iter().map(|index| id_at(*index)));
            }
            let needed = step
                .iter()
                .copied()
                .filter(|index| is_needed(*index) && self.tasks[*index].status != TaskStatus::Cancelled);
            let needed: Vec<usize> = needed.collect();
            let holds_up_the_rest = needed.iter().any(|index| self.is_open(*index));
            before.retain(|index| needed.is_empty() || (!holds_up_the_rest && self.is_open(*index)));
            before.extend(needed);
        }
        Ok(())
    }

    /// A parent waits for its parts, and is done if they all are.
    pub(super) fn group(&mut self, parent: usize, parts: &[usize]) {
        if parts.iter().all(|part| !self.is_open(*part)) && parts.iter().any(|part| self.is_held(*part)) {
            self.hold(parent);
        }
        let status = self.tasks[parent].status;
        let parts: Vec<usize> =
            parts.iter().copied().filter(|part| self.tasks[*part].status != TaskStatus::Cancelled).collect();
        self.tasks[parent].blocked_by.extend(parts.iter().map(|part| id_at(*part)));
        if status.is_open() && !parts.is_empty() && parts.iter().all(|part| !self.is_open(*part)) {
            self.tasks[parent].status = TaskStatus::Completed;
            let subject = self.short_subject(parent);
            self.remarks.push(format!("'{subject}' comes in as completed, because all of its parts are"));
        } else if status.is_open() && !parts.is_empty() {
            self.tasks[parent]
                .add_note("Its parts are tasks of their own. See that together they do all of it, and add only what they lack.");
        }
    }

    /// The parts of something that is done or dropped are no work to do.
    pub(super) fn inherit_status(&mut self, parent: usize, part: usize) {
        if self.is_held(parent) {
            self.hold(part);
        } else if !self.is_open(parent) && self.is_open(part) {
            self.inherited += 1;
            self.tasks[part].status = self.tasks[parent].status;
        }
    }

    pub(super) fn finish(mut self) -> Self {
        self.drop_cycles();
        for index in std::mem::take(&mut self.blocked) {
            let is_unfinished = |id: &TaskId| self.tasks[index_of(*id)].status != TaskStatus::Completed;
            if !self.tasks[index].blocked_by.iter().any(is_unfinished) {
                self.hold(index);
            }
        }
        let is_cancelled = |id: &TaskId| self.tasks[index_of(*id)].status == TaskStatus::Cancelled;
        let is_stuck = |task: &&Task| task.status.is_open() && task.blocked_by.iter().any(is_cancelled);
        for (count, what) in [
            (self.held.len(), "put off or blocked in the file, and cancelled here until `task release`"),
            (self.inherited, "open in the file, but over here like the parent"),
            (self.tasks.iter().filter(is_stuck).count(), "waiting for a cancelled one"),
        ] {
            self.remarks.extend((count > 0).then(|| format!("{}: {what}", text::count(count, "task"))));
        }
        self
    }

    /// Drops repeated dependencies, and those that close a cycle: the other tools put up with one.
    fn drop_cycles(&mut self) {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            NotYet,
            OnPath,
            Done,
        }
        let mut visits = vec![Visit::NotYet; self.tasks.len()];
        let mut waiting: Vec<BTreeSet<TaskId>> =
            self.tasks.iter_mut().map(|task| task.blocked_by.drain(..).collect()).collect();
        for start in 0..self.tasks.len() {
            let mut path = vec![start];
            while let Some(&index) = path.last() {
                let Some(id) = waiting[index].pop_first() else {
                    visits[index] = Visit::Done;
                    path.pop();
                    continue;
                };
                let other = index_of(id);
                visits[index] = Visit::OnPath;
                if visits[other] != Visit::OnPath {
                    self.tasks[index].blocked_by.push(id);
                    path.extend((visits[other] == Visit::NotYet).then_some(other));
                } else if other != index && self.is_open(index) {
                    let [one, other] = [index, other].map(|index| self.short_subject(index));
                    self.remarks
                        .push(format!("'{one}' does not wait for '{other}', since that would close a cycle"));
                }
            }
        }
    }
}
