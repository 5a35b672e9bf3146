//! What stands between a member and the rest of the team: its task, and what each waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Effect, Halt, Record, Waiting};
use crate::config::{Boss, Name};
use crate::store::brief::Brief;
use crate::store::ids::RequestId;
use crate::store::inbox::cursor::Cursor;
use crate::store::inbox::message::{Chain, Message};
use crate::store::task::TaskId;

const MAX_FILES_LISTED: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProtocolState {
    pub task: Option<HeldTask>,
    /// Whose work it last did.
    pub boss: Boss,
    pub waiting: Option<Waiting>,
    pub halt: Option<Halt>,
    /// Its process stands still inside a turn, until the team is resumed.
    pub is_paused: bool,
    /// The end of the inbox when it failed with mail unread. Only later mail resumes it.
    pub failed_on: Option<Cursor>,
    /// The plan whose verdict it has not heard yet.
    pub plan: Option<RequestId>,
    pub jobs: BTreeSet<u32>,
    pub servers: BTreeSet<u32>,
    pub last_job: u32,
    pub chain: Option<Chain>,
    /// The shutdown request that it has not answered yet.
    pub dismissal: Option<RequestId>,
    /// The lead's latest shutdown request to each teammate.
    pub shutdown_requests: BTreeMap<Name, RequestId>,
    /// The open tasks that the lead has been told about.
    pub told_of: Vec<TaskId>,
    /// Quiet results entered the conversation with a chore such as `compact`, and not with a turn.
    pub has_results_to_answer: bool,
}

/// The task that the model has been told it holds. The board says whether it still does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldTask {
    pub id: TaskId,
    pub boss: Boss,
    pub reminded: bool,
    pub extensions: u32,
    pub steps: u32,
    pub files: BTreeSet<PathBuf>,
    /// `None` for a task that format 1 claimed.
    #[serde(default)]
    pub brief: Option<Brief>,
}

impl ProtocolState {
    pub(super) fn apply(&mut self, record: &Record) {
        match record {
            Record::Started { .. } => {
                self.is_paused = false;
                self.dismissal = None;
                self.failed_on = None;
                self.halt.take_if(|halt| matches!(halt, Halt::Failed(_)));
                // A call that waited for approval had not begun, so it can be taken up again.
                self.waiting.take_if(|waiting| waiting.request().is_none());
            }
            Record::Reply(_) => {
                self.waiting = None;
                if let Some(held) = &mut self.task {
                    held.steps += 1;
                }
            }
            Record::Context { .. } | Record::Result { .. } | Record::Idle => self.waiting = None,
            Record::Exited { exit, .. } if exit.releases_task() => self.plan = None,
            Record::Input { .. } | Record::Call { .. } | Record::Leaving(_) | Record::Exited { .. } => {}
        }
    }

    pub(super) fn receive(&mut self, message: &Message, asks_for_answer: bool) {
        if let Some(job) = message.job_id {
            self.jobs.remove(&job);
            self.servers.remove(&job);
        }
        if let Some(open) = &message.open_tasks {
            self.told_of.clone_from(open);
        }
        self.chain = match message.boss() {
            Some(Boss::User) => None,
            _ => message.chain.or(self.chain),
        };
        if asks_for_answer {
            self.boss = message.boss().or(message.on_behalf_of).unwrap_or(self.boss);
        }
    }

    pub(super) fn take_effect(&mut self, effect: &Effect) {
        match (effect, &mut self.task) {
            (&Effect::Rebrief(brief), Some(held)) => held.brief = Some(brief),
            (&Effect::Claim { task, boss, brief }, _) => {
                self.task = Some(HeldTask { id: task, boss, brief, ..HeldTask::default() });
                self.boss = boss;
                self.chain = None;
            }
            (Effect::Complete | Effect::Drop, _) => self.task = None,
            (Effect::Remind, Some(held)) => held.reminded = true,
            (Effect::Extend, Some(held)) => held.extensions += 1,
            (Effect::Change { path }, Some(held)) if held.files.len() < MAX_FILES_LISTED => {
                held.files.insert(path.clone());
            }

            (Effect::TakeResults, _) => self.has_results_to_answer = true,
            (Effect::Wait(waiting), _) => self.waiting = Some(waiting.clone()),
            (Effect::Resume | Effect::SkipCompaction | Effect::Hole { .. }, _) => self.waiting = None,
            (Effect::Halt(halt), _) => {
                self.halt = Some(halt.clone());
                self.waiting = None;
            }
            (Effect::Pause, _) => self.is_paused = true,
            (Effect::Unpause, _) => self.is_paused = false,
            (Effect::FailOn(mail), _) => self.failed_on = Some(*mail),
            (Effect::Wake, _) => {
                self.halt = None;
                self.failed_on = None;
                self.has_results_to_answer = false;
            }

            (Effect::SubmitPlan(request), _) => self.plan = Some(request.clone()),
            (Effect::HearVerdict, _) => self.plan = None,
            (&Effect::StartJob(job), _) => {
                self.jobs.insert(job);
                self.last_job = job;
            }
            (&Effect::StartServer(job), _) => {
                self.servers.insert(job);
                self.last_job = job;
            }
            (Effect::EndJob(job), _) => {
                self.servers.remove(job);
                self.jobs.remove(job);
            }
            (Effect::AskShutdown { teammate, request }, _) => {
                self.shutdown_requests.insert(teammate.clone(), request.clone());
            }
            (Effect::Dismiss(request), _) => self.dismissal = Some(request.clone()),
            (Effect::Decline, _) => self.dismissal = None,
            _ => {}
        }
    }
}
