//! The records of a member's journal: its conversation, and everything else that it must not forget.

mod conversation;
mod process;
mod protocol;
mod state;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::brief::Brief;
use super::ids::RequestId;
use super::images::StoredImage;
use super::inbox::cursor::Cursor;
use super::inbox::message::Message;
use super::is_default;
use super::task::TaskId;
use crate::config::{Boss, Name};
use crate::os::process::Process;
use crate::text::Digest;

pub use conversation::{IDLE, PendingCalls, Turn};
pub use protocol::HeldTask;
pub use state::{Journal, MemberState, open_whole};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    /// A process took up the member. Shutdown requests before `inbox_end` were meant for another.
    Started {
        process: Process,
        generation: u64,
        model: String,
        inbox_end: u64,
        fresh: bool,
    },
    /// A conversation begins. What it sends first is kept here, to be sent again byte for byte.
    Context {
        setup: Setup,
        system: String,
        tools: Vec<Value>,
        opening: String,
        /// Which of the user's instructions are in `system`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        guidance: Vec<Effect>,
    },
    /// Text for the model, if any, and what it means for the member.
    Input {
        #[serde(default, skip_serializing_if = "is_default")]
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        effects: Vec<Effect>,
    },
    Reply(ReplyRecord),
    /// The next call of the last reply is about to run.
    Call {
        tool: String,
    },
    Result {
        call_id: String,
        tool: String,
        content: String,
        #[serde(default, skip_serializing_if = "is_default")]
        outcome: CallOutcome,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        effects: Vec<Effect>,
    },
    /// The turn is closed and its result sent.
    Idle,
    /// The member has decided to go. Whoever outlives it can finish from here.
    Leaving(MemberExit),
    /// It counts only if `run` is still the latest, because others write it for the dead.
    Exited {
        run: u64,
        exit: MemberExit,
    },
}

impl Record {
    /// Effects that the model is not told of.
    pub fn note(effects: impl Into<Vec<Effect>>) -> Self {
        Self::input(String::new(), effects)
    }

    pub fn input(text: impl Into<String>, effects: impl Into<Vec<Effect>>) -> Self {
        Self::Input { text: text.into(), effects: effects.into() }
    }

    pub fn effects(&self) -> &[Effect] {
        match self {
            Self::Input { effects, .. } | Self::Result { effects, .. } => effects,
            _ => &[],
        }
    }

    pub fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.effects().iter().filter_map(|effect| match effect {
            Effect::Mail(delivery) => Some(delivery),
            _ => None,
        })
    }
}

/// What a conversation is bound to. If it changes, the conversation is compacted first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub provider: String,
    pub tools: Digest,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplyRecord {
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<CallRecord>,
    /// The reply in its provider's own form, thinking included. Null if nothing is to be sent back.
    pub native: Value,
    /// The size of the conversation with this reply, if the provider said.
    pub context_tokens: u64,
    pub window: u64,
    /// The reply is unfinished: the model is called again, and told this if it is not empty.
    #[serde(skip_serializing_if = "is_default")]
    pub follow_up: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRecord {
    pub id: String,
    pub tool: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    #[default]
    Ok,
    Error,
    /// Cut short, or never run.
    Interrupted,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    pub messages: Vec<Message>,
    /// Lines that were not messages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Digest>,
    pub cursor: Cursor,
}

/// A change to the member's state. It rides on the record that causes it, so both happen or neither.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Opens a turn, unless one is open.
    Wake,
    Mail(Delivery),
    Claim {
        task: TaskId,
        boss: Boss,
        #[serde(default, skip_serializing_if = "is_default")]
        brief: Option<Brief>,
    },
    /// The member knows its task as it is now.
    Rebrief(Brief),
    /// The conversation has this goal of the user's.
    HearGoal(Digest),
    /// The conversation has this version of a file of instructions, or has heard that it is gone.
    Instruct {
        file: String,
        version: Option<ToldVersion>,
    },
    /// The member has looked at the instructions as of this stamp of the user's folder.
    CatchUp(Digest),
    /// The member was told where it is.
    Situate(Digest),
    CreateTask(TaskId),
    /// The member completed its task.
    Complete,
    /// Ends the turn, with that task's result as its report.
    Conclude,
    /// The member sent mail that wakes its reader, and may be waiting for the answer.
    Ask(Name),
    /// A result holds more than that its call went well, so the model has to see it.
    Warn,
    /// The user has had their say, which the reply's other calls were written without.
    Overtake,
    /// An image goes with the record's text.
    Show(StoredImage),
    /// The provider refuses the conversation's images.
    ForgetImages,
    /// The member holds its task no longer.
    Drop,
    Remind,
    /// `max_rounds` starts again, for the sake of the task.
    Extend,
    End(TurnEnd),
    /// The turn goes on after all, because its changes did not land.
    Rework,
    /// The turn goes on, because mail came before its changes had landed.
    Reopen,
    Wait(Waiting),
    Resume,
    /// It stands still inside a turn, because the user has paused the team.
    Pause,
    Unpause,
    /// It goes on with this model, in the same process.
    SwitchModel(String),
    Halt(Halt),
    /// The member failed with its inbox unread up to here.
    FailOn(Cursor),
    /// Ends what the member was doing. Mail that came meanwhile still gets its answer.
    Interrupt,
    /// The conversation ends with the turn, and the next starts with nothing.
    StartAfresh,
    /// Results were read between turns, and have not woken it yet.
    TakeResults,
    Compact {
        focus: String,
    },
    SkipCompaction,
    ForgetThinking,
    /// The member knows this content of a file.
    See {
        path: PathBuf,
        hash: Digest,
    },
    Change {
        path: PathBuf,
    },
    SubmitPlan(RequestId),
    HearVerdict,
    StartJob(u32),
    /// A job that is not expected to end, and that nobody waits for.
    StartServer(u32),
    EndJob(u32),
    /// The lead asked a teammate to shut down.
    AskShutdown {
        teammate: Name,
        request: RequestId,
    },
    /// The member was asked to shut down, and has not answered.
    Dismiss(RequestId),
    Decline,
    /// An outside agent has this name for the conversation.
    Session(String),
    /// All input up to here is about to be sent to the outside agent.
    Prompt,
    /// The outside agent's running cost, as far as it is booked.
    Charge(f64),
    /// The journal was ended at a hole, and records that stood here are lost.
    Hole {
        message: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToldVersion {
    pub text: Digest,
    /// It came with a tool's result, and does not hold everywhere.
    pub is_nested: bool,
}

/// Why a turn is closing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnEnd {
    /// The model ended it.
    Finished,
    /// The model agreed to shut down.
    Dismissed,
    CutOff,
    /// Nobody is owed a result: a person interrupted, or the task went elsewhere.
    Abandoned,
    /// The model cannot go on with this turn, for the reason given.
    Stuck(String),
}

/// Why an open turn is making no model call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waiting {
    Retry {
        reason: String,
    },
    /// Until the ledger's limits are past this revision.
    Budget {
        reason: String,
        revision: u64,
    },
    Approval(RequestId),
    Question(RequestId),
    Review(RequestId),
}

impl Waiting {
    /// What the running call waits for a verdict on.
    pub fn request(&self) -> Option<&RequestId> {
        match self {
            Self::Approval(id) | Self::Question(id) | Self::Review(id) => Some(id),
            Self::Retry { .. } | Self::Budget { .. } => None,
        }
    }
}

/// Why a member does nothing until the lead or the user writes to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Looping(String),
    /// Only the lead, whose process has to stay. A teammate that fails exits.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemberExit {
    pub cause: ExitCause,
    pub detail: String,
    /// The roster's generation at the time. A later one asks for the member again.
    #[serde(default)]
    pub generation: u64,
    /// The shutdown request that this answers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Option<RequestId>,
    /// Set if a plain signal stopped it. That may have been the machine going down.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitCause {
    /// Comes back when there is work.
    IdledOut,
    /// Keeps its task and comes back.
    Paused,
    Crashed,
    /// Releases its task and stays down.
    Stopped,
    Failed,
}

impl MemberExit {
    pub fn new(cause: ExitCause, detail: impl Into<String>, generation: u64) -> Self {
        Self { cause, detail: detail.into(), generation, request: None, boot: None }
    }

    pub fn releases_task(&self) -> bool {
        matches!(self.cause, ExitCause::Stopped | ExitCause::Failed)
    }
}
