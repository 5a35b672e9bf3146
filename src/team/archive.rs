//! Moving what is finished out of the way, into `.team/archive/`. Only `gc --delete` deletes it.

use std::collections::HashSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::asking;
use super::board_view::BoardView;
use crate::config::Name;
use crate::os::fs;
use crate::os::fs::{Durability, write_error};
use crate::store::alerts::Concern;
use crate::store::archived::Archives;
use crate::store::inbox::cursor::Cursor;
use crate::store::journal::{Delivery, Effect, Journal, Record};
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::terms::Terms;
use crate::store::{Team, alerts, board, inbox, lines, writes};

pub struct Archive<'a> {
    team: &'a Team,
    pub dir: PathBuf,
}

impl<'a> Archive<'a> {
    pub fn new(team: &'a Team) -> Self {
        let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
        Self { team, dir: team.archive_dir().join(now) }
    }

    fn place(&self, folder: &str, path: &Path) -> Result<PathBuf> {
        fs::create_private_dir(&self.dir.join(folder))?;
        Ok(self.dir.join(folder).join(path.file_name().unwrap_or_default()))
    }

    fn take(&self, folder: &str, path: &Path) -> Result<()> {
        if !path.exists() {
            return Ok(());
        }
        std::fs::rename(path, self.place(folder, path)?).map_err(|error| write_error(path, error))
    }

    /// Takes the files of a member that is not running.
    pub fn member(&self, name: &Name) -> Result<()> {
        // The inbox first: with its journal gone, read mail would be delivered again.
        self.take("inbox", &self.team.inbox(name))?;
        if name.is_reserved() {
            self.take(&format!("members/{name}"), &self.team.journal(name))?;
        } else {
            self.take("members", &self.team.member_dir(name))?;
        }
        let _ = std::fs::remove_dir_all(self.team.temp_dir(name));
        Terms::remove(self.team, name);
        alerts::clear(self.team, |about| *about == Concern::Unlanded(name.clone()))?;
        asking::lapse(self.team, name)
    }

    pub fn logs(&self) -> Result<()> {
        self.take("", &self.team.events())?;
        self.take("", &writes::path(self.team))
    }

    /// Takes the completed and cancelled tasks that no other task waits for, and counts them.
    pub fn finished_tasks(&self) -> Result<usize> {
        self.tasks(|board| {
            let is_finished = |status| matches!(status, TaskStatus::Completed | TaskStatus::Cancelled);
            let (finished, others): (Vec<_>, Vec<_>) =
                board.summaries().partition(|(_, summary)| is_finished(summary.status));
            let needed: HashSet<_> = others.iter().flat_map(|(_, summary)| &summary.blocked_by).collect();
            Ok(finished.iter().map(|(id, _)| *id).filter(|id| !needed.contains(id)).collect())
        })
    }

    pub fn all_tasks(&self) -> Result<usize> {
        self.tasks(|_| board::ids(self.team))
    }

    fn tasks(&self, choose: impl FnOnce(&BoardView) -> Result<Vec<TaskId>>) -> Result<usize> {
        board::locked(self.team, || {
            // Noted before any file moves, so that no id is ever given out twice.
            let last = format!("{}\n", board::last_id(self.team)?.0);
            fs::replace(&board::last_id_file(self.team), last.as_bytes(), Durability::Synced)?;
            let ids = choose(&BoardView::read(self.team)?)?;
            ids.iter().try_for_each(|id| self.take("tasks", &id.path(self.team)))?;
            Ok(ids.len())
        })
    }

    /// Takes the mail that a stopped member has read, and counts it.
    pub fn read_mail(&self, name: &Name) -> Result<usize> {
        let path = self.team.inbox(name);
        let mut journal = Journal::open(self.team.journal(name))?;
        let cursor = journal.state().conversation.cursor;
        if cursor.offset == 0 {
            return Ok(0);
        }
        lines::locked(&path, |_| {
            let Some(mut file) = lines::open(&path)?.filter(|file| cursor.holds(Some(file))) else {
                return Ok(0);
            };
            let count = inbox::all(self.team, name)?
                .map_while(Result::ok)
                .take_while(|line| line.start < cursor.offset)
                .count();
            let copy = self.place("inbox", &path)?;
            std::io::copy(&mut (&file).take(cursor.offset), &mut std::fs::File::create(&copy)?)?;
            fs::sync(&copy)?;
            let mut unread = Vec::new();
            file.seek(SeekFrom::Start(cursor.offset))?;
            file.read_to_end(&mut unread)?;
            fs::replace(&path, &unread, Durability::Synced)?;
            // If we die here, the old cursor no longer fits, and the reader rescans as after any edit.
            let rewind = Delivery { cursor: Cursor::default(), ..Delivery::default() };
            journal.append(&Record::note([Effect::Mail(rewind)]), Durability::Synced)?;
            Ok(count)
        })
    }
}

/// Puts a task that was archived on the board again, and those that it builds on.
pub fn bring_back(team: &Team, task: &Task) -> Result<()> {
    let archives = Archives::of(team);
    Roster::create(team)?;
    board::locked(team, || {
        for id in task.blocked_by.iter().chain([&task.id]).filter(|id| !id.path(team).exists()) {
            if let Ok(archived) = archives.task(*id) {
                fs::replace(&id.path(team), &archived.encode()?, Durability::Synced)?;
            }
        }
        Ok(())
    })
}
