//! What happened, in the form that `logs --json` and the hooks give to people's programs.
//!
//! The team's own events are appended to `.team/events.jsonl`. Nothing is decided from that
//! file, so a failure to write it stops nothing.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::approvals::ApprovalKind;
use super::ids::RequestId;
use super::inbox::message::{Message, MessageKind};
use super::journal::{CallOutcome, CallRecord, Effect, ExitCause, Record, ReplyRecord, Waiting};
use super::task::{Task, TaskId, TaskStatus};
use super::{Team, lines};
use crate::config::{Hook, Name};
use crate::os::clock::Timestamp;
use crate::os::process::Pid;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub member: Name,
    #[serde(flatten)]
    pub what: EventKind,
    /// The task that it is about, or that its member held.
    #[serde(skip)]
    pub task_at_hand: Option<TaskId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum EventKind {
    Spawned {
        role: String,
        by: Name,
    },
    Started {
        pid: Pid,
        model: String,
        restarted: bool,
    },
    Stopped {
        cause: ExitCause,
        reason: String,
    },
    Crashed {
        reason: String,
    },
    MemberFailed {
        reason: String,
    },
    TaskCreated {
        task: TaskId,
        subject: String,
    },
    TaskClaimed {
        task: TaskId,
        subject: String,
    },
    TaskCompleted {
        task: TaskId,
        subject: String,
        result: String,
    },
    TaskReleased {
        task: TaskId,
        subject: String,
        reason: String,
    },
    TaskFailed {
        task: TaskId,
        subject: String,
        reason: String,
    },
    TaskCancelled {
        task: TaskId,
        subject: String,
    },
    NeedsUser {
        id: Option<RequestId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        kind: Option<ApprovalKind>,
        reason: String,
    },
    TeamSettled {
        work_left: Vec<String>,
        /// Whether some of that is a request to the user, which has had an event of its own.
        #[serde(default, skip_serializing_if = "super::is_default")]
        needs_approval: bool,
    },
    Warning {
        message: String,
    },

    // These are derived from journals.
    Mail {
        from: String,
        #[serde(rename = "type")]
        kind: MessageKind,
        content: String,
    },
    Text {
        text: String,
    },
    ToolCall {
        tool: String,
        arguments: Value,
    },
    ToolResult {
        tool: String,
        content: String,
        is_error: bool,
    },
    Waiting {
        reason: String,
    },
    Compacted,
    Idle,
}

pub fn publish(team: &Team, member: &Name, what: EventKind) {
    // A team that is being deleted must not grow new files.
    if !team.roster().exists() {
        return;
    }
    let event = Event { time: Timestamp::now(), member: member.clone(), what, task_at_hand: None };
    let _ = lines::encode(&event).and_then(|line| lines::append_without_waiting(&team.events(), &line));
}

pub fn warn(team: &Team, member: &Name, message: impl std::fmt::Display) {
    publish(team, member, EventKind::Warning { message: format!("{message:#}") });
}

impl EventKind {
    /// The event of a task that has just got its status.
    pub fn of_task(changed: &Task) -> Self {
        let (task, subject) = (changed.id, changed.subject.clone());
        let reason = changed.notes.last().cloned().unwrap_or_default();
        match changed.status {
            TaskStatus::Pending => Self::TaskReleased { task, subject, reason },
            TaskStatus::InProgress => Self::TaskClaimed { task, subject },
            TaskStatus::Completed => {
                Self::TaskCompleted { task, subject, result: changed.result.clone().unwrap_or_default() }
            }
            TaskStatus::Failed => Self::TaskFailed { task, subject, reason },
            TaskStatus::Cancelled => Self::TaskCancelled { task, subject },
        }
    }

    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::TaskCreated { task, .. }
            | Self::TaskClaimed { task, .. }
            | Self::TaskCompleted { task, .. }
            | Self::TaskReleased { task, .. }
            | Self::TaskFailed { task, .. }
            | Self::TaskCancelled { task, .. } => Some(*task),
            _ => None,
        }
    }

    fn of_mail(message: &Message) -> Self {
        Self::Mail {
            from: message.from.clone(),
            kind: message.kind.clone(),
            content: message.content.clone(),
        }
    }

    pub fn of_call(CallRecord { tool, arguments, .. }: CallRecord) -> Self {
        Self::ToolCall { arguments: serde_json::from_str(&arguments).unwrap_or(arguments.into()), tool }
    }

    /// What an onlooker sees of a journal record, but for its calls, which are seen as they run.
    pub fn of_record(record: Record) -> Vec<Self> {
        let mail = record.deliveries().flat_map(|delivery| &delivery.messages);
        let mut seen: Vec<Self> = mail
            .filter(|message| message.is_text() || message.kind == MessageKind::Interrupt)
            .map(Self::of_mail)
            .collect();
        seen.extend(record.effects().iter().filter_map(|effect| match effect {
            Effect::Wait(Waiting::Retry { reason }) => Some(Self::Waiting { reason: reason.clone() }),
            Effect::Hole { message } => Some(Self::Warning { message: message.clone() }),
            _ => None,
        }));
        match record {
            Record::Reply(ReplyRecord { text, .. }) if !text.trim().is_empty() => {
                seen.push(Self::Text { text })
            }
            Record::Result { tool, content, outcome, .. } => {
                seen.push(Self::ToolResult { tool, content, is_error: outcome != CallOutcome::Ok })
            }
            // An outside agent has no system prompt of ours, and always an opening.
            Record::Context { opening, system, .. } if !opening.is_empty() && !system.is_empty() => {
                seen.push(Self::Compacted)
            }
            Record::Idle => seen.push(Self::Idle),
            _ => {}
        }
        seen
    }

    pub fn hook(&self) -> Option<Hook> {
        Some(match self {
            Self::TaskCompleted { .. } => Hook::TaskCompleted,
            Self::TaskFailed { .. } => Hook::TaskFailed,
            Self::MemberFailed { .. } => Hook::MemberFailed,
            Self::NeedsUser { .. } => Hook::NeedsUser,
            Self::TeamSettled { .. } => Hook::TeamSettled,
            _ => return None,
        })
    }
}
