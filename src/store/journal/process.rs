//! The processes that have run a member, and how the last one ended.

use serde::{Deserialize, Serialize};

use super::{CallOutcome, ExitCause, MemberExit, Record};
use crate::os::clock::Timestamp;
use crate::os::process::Process;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessState {
    /// How many processes have run it.
    pub runs: u64,
    /// The latest of them.
    #[serde(rename = "process")]
    pub id: Option<Process>,
    pub generation: u64,
    pub model: String,
    /// How long the inbox was when it started.
    pub inbox_end: u64,
    pub started: Timestamp,
    pub leaving: Option<MemberExit>,
    pub exit: Option<MemberExit>,
    pub restarts: u32,
    /// Crashes in a row, with no step finished and no idle reached in between.
    pub crashes: u32,
}

impl ProcessState {
    /// Whether a shutdown request at this place in the inbox was meant for the present process.
    /// Its time decides if the inbox has been emptied since the start.
    pub fn is_bound_by(&self, offset: u64, sent: Option<Timestamp>) -> bool {
        offset >= self.inbox_end || sent.is_some_and(|sent| sent > self.started && sent <= Timestamp::now())
    }

    pub(super) fn apply(&mut self, record: &Record, time: Timestamp) {
        match record {
            Record::Started { process, generation, model, inbox_end, .. } => {
                let is_restart = match self.exit.as_ref().map(|exit| exit.cause) {
                    Some(ExitCause::Crashed) => true,
                    Some(ExitCause::Paused) => *generation > self.generation,
                    _ => false,
                };
                *self = Self {
                    runs: self.runs + 1,
                    id: Some(*process),
                    generation: *generation,
                    model: model.clone(),
                    inbox_end: *inbox_end,
                    started: time,
                    leaving: None,
                    exit: None,
                    restarts: self.restarts + u32::from(is_restart),
                    crashes: self.crashes,
                };
            }
            Record::Leaving(exit) => self.leaving = Some(exit.clone()),
            Record::Exited { exit, .. } => {
                self.crashes = if exit.cause == ExitCause::Crashed { self.crashes + 1 } else { 0 };
                self.leaving = None;
                self.exit = Some(exit.clone());
            }
            Record::Result { outcome: CallOutcome::Interrupted, .. } => {}
            Record::Reply(_) | Record::Result { .. } | Record::Idle => self.crashes = 0,
            Record::Context { .. } | Record::Input { .. } | Record::Call { .. } => {}
        }
    }
}
