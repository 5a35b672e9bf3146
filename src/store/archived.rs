//! Reading what `remove`, `gc` and `reset` have put into `.team/archive/`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Name, TEAM_LEAD, invalid};
use crate::os::clock::Timestamp;
use crate::os::fs;
use crate::store::task::{Task, TaskId};
use crate::store::{Team, board};

pub struct Archives<'a> {
    team: &'a Team,
    /// Oldest first.
    dirs: Vec<PathBuf>,
}

impl<'a> Archives<'a> {
    pub fn of(team: &'a Team) -> Self {
        let entries = std::fs::read_dir(team.archive_dir()).into_iter().flatten().flatten();
        let mut dirs: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        dirs.sort();
        Self { team, dirs }
    }

    /// From the board, or else from an archive. No id is given out twice.
    pub fn task(&self, id: TaskId) -> Result<Task> {
        let archived = self.dirs.iter().rev().map(|dir| dir.join("tasks").join(id.file_name()));
        let mut paths = [id.path(self.team)].into_iter().chain(archived);
        let task = paths.find_map(|path| Task::find_at(&path, id).transpose());
        task.unwrap_or_else(|| {
            Err(invalid(format!("there is no task {id}; `{TEAM_LEAD} task list` shows the board")))
        })
    }

    pub fn task_ids(&self) -> Result<BTreeSet<TaskId>> {
        let files = self.dirs.iter().flat_map(|dir| std::fs::read_dir(dir.join("tasks"))).flatten().flatten();
        Ok(files
            .filter_map(|file| TaskId::from_file_name(&file.file_name()))
            .chain(board::ids(self.team)?)
            .collect())
    }

    /// The journals, each with its member, and the events that are no longer in their places.
    pub fn archived_logs(&self) -> Vec<(Option<Name>, PathBuf)> {
        let journals = self
            .journals(Timestamp::default())
            .into_iter()
            .filter(|(name, path)| *path != self.team.journal(name));
        let events = self.dirs.iter().map(|dir| (None, dir.join("events.jsonl")));
        journals.map(|(name, path)| (Some(name), path)).chain(events).collect()
    }

    /// Every member's journals that were written since `time`, the present ones last.
    pub fn journals(&self, since: Timestamp) -> Vec<(Name, PathBuf)> {
        let mut journals = Vec::new();
        for members in self.dirs.iter().chain([&self.team.dir()]).map(|dir| dir.join("members")) {
            for name in Name::all_in(&members).into_iter().filter(|name| !name.is_user()) {
                let path = members.join(name.as_str()).join("journal.jsonl");
                if fs::was_written_since(&path, since) {
                    journals.push((name, path));
                }
            }
        }
        journals
    }
}
