//! When each goal began and how it ended. It is in the state folder, so `gc` and `reset` leave it alone.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::log::{Fold, Log, Timed};
use crate::store::task::TaskId;
use crate::store::{Team, checks, lines};

pub type GoalLog = Log<LastGoal>;

/// A moment, and how long the team's append-only files were then.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Marks {
    pub time: Timestamp,
    pub ledger: u64,
    pub events: u64,
    pub checks: u64,
    pub users_mail: u64,
}

impl Marks {
    pub fn now(team: &Team) -> Self {
        Self {
            time: Timestamp::now(),
            ledger: lines::len(&team.ledger()),
            events: lines::len(&team.events()),
            checks: lines::len(&checks::path(team)),
            users_mail: lines::len(&team.inbox(&Name::user())),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoalOutcome {
    Done,
    WorkLeft,
    Failed,
    BudgetReached,
    TimedOut,
    Interrupted,
}

impl GoalOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::WorkLeft => "work_left",
            Self::Failed => "failed",
            Self::BudgetReached => "budget_reached",
            Self::TimedOut => "timed_out",
            Self::Interrupted => "interrupted",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum GoalRecord {
    /// Work that came from the board or from mail to a teammate has no text.
    Began { goal: u32, text: Option<String>, began: Timestamp, from: Marks },
    /// A goal that is not done may go on, and end again. It holds what is new since the record before.
    Ended { outcome: GoalOutcome, answer: Option<String>, tasks: BTreeSet<TaskId>, at: Marks },
    /// The events and the mail are about to move away. After a reset the goal cannot go on.
    Archiving { is_reset: bool },
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LastGoal {
    /// 0 before the first.
    pub id: u32,
    /// Where its first record is.
    pub offset: u64,
    /// Up to here, what happened is recorded.
    pub marks: Marks,
    pub outcome: Option<GoalOutcome>,
    /// Further work belongs to it.
    pub is_open: bool,
    pub reset_at: Timestamp,
}

impl Fold for LastGoal {
    type Event = GoalRecord;

    fn apply(&mut self, entry: &Timed<GoalRecord>, offset: u64) {
        match entry.event {
            GoalRecord::Began { goal, from, .. } => {
                *self = Self { id: goal, offset, marks: from, outcome: None, is_open: true, ..*self };
            }
            GoalRecord::Ended { outcome, at, .. } => {
                self.marks = at;
                self.outcome = Some(outcome);
                self.is_open = outcome != GoalOutcome::Done;
            }
            GoalRecord::Archiving { is_reset } => {
                self.marks = Marks { events: 0, users_mail: 0, ..self.marks };
                if is_reset {
                    self.is_open = false;
                    self.reset_at = entry.time;
                }
            }
        }
    }
}

pub fn open(team: &Team) -> Result<GoalLog> {
    Log::open(team.state_dir().join("goals.jsonl"))
}
