//! `.team/ready/`: short lists of the tasks that can be claimed, so that idle members need not read
//! the board. They are only hints: a claim goes by the task's own file.
//!
//! Each list has one writer, who overwrites it in place, which is quick and works on a full disk.
//! Its first line is a hash of its second, by which a reader knows a write that is under way.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::Team;
use super::task::TaskId;
use crate::config::Name;
use crate::os::fs::{self, MIB, write_error};
use crate::text::Digest;

const MAX_FILE_BYTES: usize = 16 * MIB;
/// For each group. A list that runs out has every member sleep on it, and all wake at each write.
const MAX_LISTED: usize = 2048;
const MAX_RUNS: usize = 256;
const MAX_HELD_BY_OTHERS: usize = 32;

#[derive(Clone, Copy)]
pub enum ListWriter {
    Lead,
    Lookout,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReadyList {
    pub ready: Vec<ReadyGroup>,
    /// Tasks in progress. Their owner may not know: it died as it claimed one, or a person wrote the file.
    pub held: HeldTasks,
}

/// As in ` alice:3 bob:7`. Each of a thousand members reads it for each claim, and JSON pairs would be too slow.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HeldTasks(String);

impl HeldTasks {
    pub fn new<'a>(held: impl Iterator<Item = &'a (Name, TaskId)>) -> Self {
        let mut text = String::new();
        for (owner, TaskId(id)) in held {
            let _ = write!(text, " {}:{id}", owner.as_str());
        }
        Self(text)
    }

    /// The ids that come straight after `mark`.
    fn after(&self, mark: &str) -> impl Iterator<Item = TaskId> {
        let id_at = |at: usize| self.0.get(at + mark.len()..)?.split(' ').next()?.parse().ok().map(TaskId);
        memmem::find_iter(self.0.as_bytes(), mark.as_bytes()).filter_map(id_at)
    }
}

/// The first few ready tasks of those that the same members may claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadyGroup {
    pub members: Among,
    /// The first and the last id of each run.
    runs: Vec<(u32, u32)>,
}

/// What the lists have for one member.
#[derive(Default)]
pub struct Listed {
    pub held: BTreeSet<TaskId>,
    /// In a large team, only those of the first names.
    pub held_by_others: BTreeSet<TaskId>,
    /// Each group of each list, lowest id first.
    pub ready: Vec<Vec<TaskId>>,
}

impl ReadyGroup {
    pub fn new(members: Among, ids: &BTreeSet<TaskId>) -> Self {
        let mut runs: Vec<(u32, u32)> = Vec::new();
        for &TaskId(id) in ids.iter().take(MAX_LISTED) {
            match runs.last_mut() {
                Some((_, last)) if *last == id - 1 => *last = id,
                _ => runs.push((id, id)),
            }
        }
        runs.truncate(MAX_RUNS);
        Self { members, runs }
    }

    fn ids(&self) -> Vec<TaskId> {
        let mut ids = Vec::new();
        for &(first, last) in &self.runs {
            let room = (MAX_LISTED - ids.len()) as u32;
            let count = last.checked_sub(first).map_or(0, |more| more.saturating_add(1)).min(room);
            ids.extend((0..count).map(|step| TaskId(first + step)));
        }
        ids
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Among {
    Only(Vec<Name>),
    AllBut(Vec<Name>),
}

impl ListWriter {
    fn path(self, team: &Team) -> PathBuf {
        team.ready_dir().join(match self {
            Self::Lead => "lead",
            Self::Lookout => "lookout",
        })
    }
}

impl ReadyList {
    pub fn write(&self, team: &Team, writer: ListWriter) -> Result<()> {
        let (path, json) = (writer.path(team), serde_json::to_string(self)?);
        let lines = format!("{}\n{json}\n", Digest::of(&json));
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        file.and_then(|file| file.write_all_at(lines.as_bytes(), 0))
            .map_err(|error| write_error(&path, error))
    }

    /// `None` during a write, whose end wakes the reader again.
    fn read(team: &Team, writer: ListWriter) -> Option<Self> {
        let bytes = fs::read_bytes(&writer.path(team), MAX_FILE_BYTES).ok()??;
        let mut ends = memchr::memchr_iter(b'\n', &bytes);
        let (hash_end, json_end) = (ends.next()?, ends.next()?);
        let (hash, json) = (&bytes[..hash_end], &bytes[hash_end + 1..json_end]);
        if hash != Digest::of(json).to_string().as_bytes() {
            return None;
        }
        serde_json::from_slice(json).ok()
    }
}

/// The tasks in progress, if the supervisor has listed them since a task file was last added or replaced.
pub fn held_if_current(team: &Team) -> Option<Vec<TaskId>> {
    let written = |path: PathBuf| path.metadata().and_then(|meta| meta.modified()).ok();
    let is_current = written(ListWriter::Lead.path(team))? >= written(team.tasks_dir())?;
    let list = ReadyList::read(team, ListWriter::Lead).filter(|_| is_current)?;
    Some(list.held.after(":").collect())
}

/// From the lists on disk.
pub fn tasks_for(team: &Team, name: &Name) -> Listed {
    let lists = [ListWriter::Lead, ListWriter::Lookout].map(|writer| ReadyList::read(team, writer));
    Listed::of(lists.iter().flatten(), name)
}

impl Listed {
    pub fn of<'a>(lists: impl IntoIterator<Item = &'a ReadyList>, name: &Name) -> Self {
        let mut listed = Self::default();
        lists.into_iter().for_each(|list| listed.add(list, name));
        listed
    }

    fn add(&mut self, list: &ReadyList, name: &Name) {
        self.held.extend(list.held.after(&format!(" {name}:")));
        let of_others = list.held.after(":").filter(|id| !self.held.contains(id));
        self.held_by_others.extend(of_others.take(MAX_HELD_BY_OTHERS));
        for group in &list.ready {
            let is_for_it = match &group.members {
                Among::Only(names) => names.contains(name),
                Among::AllBut(names) => !names.contains(name),
            };
            if is_for_it {
                self.ready.push(group.ids());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_task_is_only_its_owners_however_alike_the_names() {
        let held = [("al", 1), ("al", 30), ("al-2", 4), ("sal", 12)]
            .map(|(name, id)| (name.parse().unwrap(), TaskId(id)));
        let list = ReadyList { held: HeldTasks::new(held.iter()), ..ReadyList::default() };
        let listed = Listed::of([&list], &held[0].0);
        assert_eq!(listed.held, [1, 30].map(TaskId).into());
        assert_eq!(listed.held_by_others, [4, 12].map(TaskId).into());
    }

    #[test]
    fn no_run_of_ids_overflows_or_fills_the_memory() {
        let ids =
            |runs: &[(u32, u32)]| ReadyGroup { members: Among::AllBut(Vec::new()), runs: runs.into() }.ids();
        assert_eq!(ids(&[(2, 3), (9, 8), (u32::MAX, u32::MAX)]), [2, 3, u32::MAX].map(TaskId));
        assert_eq!(ids(&[(0, u32::MAX), (5, 6)]), Vec::from_iter((0..MAX_LISTED as u32).map(TaskId)));
    }
}
