//! Which tasks a run is judged by: those that are finished as it begins are no business of its own.

use std::thread::JoinHandle;

use anyhow::{Result, anyhow};

use crate::os::clock::Timestamp;
use crate::store::task::TaskStatus;
use crate::store::{Team, board};
use crate::team::board_view::BoardView;
use crate::team::settle::Scope;

/// A large board takes a while to read, and the first request need not wait for that.
pub enum ComingScope {
    Read(Scope),
    Reading(JoinHandle<Result<Scope>>),
}

impl ComingScope {
    /// Of the board as it is now: it stays locked until it has been read.
    pub fn read(team: &Team, has_goal: bool, began: Timestamp) -> Result<Self> {
        let Some(lock) = board::hold_if_free(team) else {
            return read(team, has_goal, began).map(Self::Read);
        };
        let team = team.clone();
        let reader = std::thread::Builder::new().spawn(move || {
            let _lock = lock;
            read(&team, has_goal, began)
        });
        Ok(Self::Reading(reader?))
    }

    pub fn finish(self) -> Result<Scope> {
        match self {
            Self::Read(scope) => Ok(scope),
            Self::Reading(reader) => reader.join().map_err(|_| anyhow!("cannot read the board"))?,
        }
    }
}

fn read(team: &Team, has_goal: bool, began: Timestamp) -> Result<Scope> {
    let is_over = |status: TaskStatus| !status.is_open() && (has_goal || status != TaskStatus::Failed);
    let board = BoardView::read(team)?;
    Ok(Scope {
        old_tasks: board.summaries().filter(|(_, task)| is_over(task.status)).map(|(id, _)| id).collect(),
        since: if has_goal { began } else { Timestamp::default() },
        wants_answer: has_goal,
    })
}
