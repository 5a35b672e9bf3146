//! Reading what `remove`, `gc` and `reset` have put into `.team/archive/`.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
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
    tasks: OnceCell<HashMap<TaskId, PathBuf>>,
}

impl<'a> Archives<'a> {
    pub fn of(team: &'a Team) -> Self {
        let entries = std::fs::read_dir(team.archive_dir()).into_iter().flatten().flatten();
        let mut dirs: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        dirs.sort();
        Self { team, dirs, tasks: OnceCell::new() }
    }

    /// From the board, or else from an archive. No id is given out twice.
    pub fn task(&self, id: TaskId) -> Result<Task> {
        let archived = || Task::find_at(self.archived_tasks().get(&id)?, id).transpose();
        let task = Task::find(self.team, id).transpose().or_else(archived);
        task.unwrap_or_else(|| {
            Err(invalid(format!("there is no task {id}; `{TEAM_LEAD} task list` shows the board")))
        })
    }

    pub fn task_ids(&self) -> Result<BTreeSet<TaskId>> {
        Ok(self.archived_tasks().keys().copied().chain(board::ids(self.team)?).collect())
    }

    /// Of a task that was archived twice, the later file.
    fn archived_tasks(&self) -> &HashMap<TaskId, PathBuf> {
        self.tasks.get_or_init(|| {
            let files =
                self.dirs.iter().flat_map(|dir| std::fs::read_dir(dir.join("tasks"))).flatten().flatten();
            files.filter_map(|file| Some((TaskId::from_file_name(&file.file_name())?, file.path()))).collect()
        })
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

    /// Every member's journals that were written since then, the present ones last.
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
