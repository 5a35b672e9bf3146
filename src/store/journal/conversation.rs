//! Where a member is in its conversation. Fields that end in `_at` are offsets into the journal.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::protocol::ProtocolState;
use super::{CallOutcome, Effect, Record, ReplyRecord, Setup, TurnEnd};
use crate::config::{Boss, Name};
use crate::os::clock::Timestamp;
use crate::store::inbox::cursor::Cursor;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::journal::ToldVersion;
use crate::store::task::TaskId;
use crate::text::Digest;

/// The tool that does nothing but end a turn.
pub const IDLE: &str = "idle";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConversationState {
    #[serde(rename = "context")]
    pub head: Option<ConversationHead>,
    /// The model's window in tokens.
    pub window: u64,
    /// Set if somebody asked for a compaction: what the summary must keep.
    pub compaction: Option<String>,
    pub cursor: Cursor,
    /// Where in the inbox the mail since the last fresh start begins.
    pub first_mail_at: u64,
    pub surroundings: Option<Digest>,
    pub instructions: BTreeMap<String, ToldVersion>,
    pub caught_up_at: Option<Digest>,
    /// The user's goal, if the present conversation has it from a claim.
    pub told_goal: Option<Digest>,
    pub goal_at: Option<u64>,
    pub instruction_at: Option<u64>,
    /// The user's last few messages.
    pub users_mail_at: Vec<u64>,
    pub last_text_at: Option<u64>,
    pub turn: Option<Turn>,
    pub calls: Option<PendingCalls>,
    /// Whether the last turn ended with its work unfinished.
    pub cut_off: bool,
    /// It is to be forgotten once no turn is open.
    pub is_ending: bool,
    pub outside: OutsideState,
}

/// What an outside agent has of the conversation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OutsideState {
    pub session: Option<String>,
    /// The last prompt, until a reply shows that it arrived.
    pub prompted_at: Option<u64>,
    /// Input before this has surely arrived.
    pub heard_to: u64,
    pub charged_usd: f64,
}

/// Where the present conversation begins, and how large it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConversationHead {
    pub start_at: u64,
    pub setup: Setup,
    pub is_empty: bool,
    pub replies: u64,
    /// Its size before the first reply, which no compaction can go below.
    pub base_tokens: u64,
    /// As the provider last counted them.
    pub tokens: u64,
    pub bytes_since_count: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    pub rounds: u32,
    /// Whether mail asked for it, as opposed to a task alone.
    pub for_mail: bool,
    pub lead_hears: bool,
    /// The lead asked directly, so the answer wakes it.
    pub lead_waits: bool,
    pub user_hears: bool,
    pub completed: Option<TaskId>,
    /// Completing that task has ended the turn.
    pub is_concluded: bool,
    /// The task that it held earlier in this turn, and did not complete.
    pub dropped: Option<TaskId>,
    /// Whom it has mailed, if that was the last thing that it did.
    pub asked: Option<Name>,
    /// As `lead_waits`, for mail from before the member took up a task.
    pub lead_waited: bool,
    pub closing_text_at: Option<u64>,
    /// Closing texts that were held back, because the turn had to go on until its changes landed.
    pub held_back_at: Vec<u64>,
    /// Input since the last reply.
    pub unanswered_bytes: usize,
    pub has_unanswered_mail: bool,
    /// Some of that is from the lead or the user, and came after the turn had opened.
    pub has_late_mail: bool,
    pub empty_replies: u32,
    pub reworks: u32,
    pub ending: Option<TurnEnd>,
    pub opened: Timestamp,
}

/// The tool calls of the last reply, while some have no result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingCalls {
    pub reply_at: u64,
    pub total: usize,
    pub done: usize,
    pub running: Option<String>,
    /// The member was stopped or interrupted since, so those not yet begun are out of date.
    pub cancelled: bool,
    /// Records were lost since, so any of them may have run.
    pub in_doubt: bool,
    pub has_text: bool,
    /// One of them failed or was not run.
    pub has_error: bool,
    pub has_warning: bool,
    pub is_overtaken: bool,
    pub created: Vec<TaskId>,
}

impl ConversationHead {
    /// An estimate. Prose takes about four bytes a token and code fewer.
    pub fn size_tokens(&self) -> u64 {
        self.tokens + self.bytes_since_count / 3
    }
}

impl Turn {
    /// Whether its report answers the lead, who has not just been woken by other mail of its.
    pub fn wakes_lead(&self) -> bool {
        let is_answer = self.lead_waits || (self.lead_waited && !self.is_concluded);
        is_answer && !self.asked.as_ref().is_some_and(Name::is_lead)
    }

    fn report_to(&mut self, boss: Boss) {
        match boss {
            Boss::Lead => self.lead_hears = true,
            Boss::User => self.user_hears = true,
        }
    }
}

impl ConversationState {
    fn take_guidance(&mut self, effect: &Effect) {
        match effect {
            Effect::Instruct { file, version } => {
                self.instructions.remove(file);
                self.instructions.extend(version.map(|version| (file.clone(), version)));
            }
            Effect::CatchUp(stamp) => self.caught_up_at = Some(*stamp),
            _ => {}
        }
    }

    pub(super) fn apply(&mut self, record: &Record, at: u64) {
        match record {
            Record::Context { setup, system, tools, opening, guidance } => {
                let tool_bytes: usize = tools.iter().map(|tool| tool.to_string().len()).sum();
                let tokens = (system.len() + tool_bytes) as u64 / 3;
                self.head = Some(ConversationHead {
                    start_at: at,
                    setup: setup.clone(),
                    is_empty: true,
                    replies: 0,
                    base_tokens: tokens + opening.len() as u64 / 3,
                    tokens,
                    bytes_since_count: 0,
                });
                self.outside = OutsideState { heard_to: at, ..OutsideState::default() };
                self.compaction = None;
                self.told_goal = None;
                self.instructions.clear();
                guidance.iter().for_each(|effect| self.take_guidance(effect));
                self.add_bytes(opening.len());
            }
            Record::Input { text, effects } => {
                if effects.iter().any(|effect| matches!(effect, Effect::Prompt)) {
                    self.outside.prompted_at = Some(at);
                }
                self.add_bytes(text.len());
                if let Some(turn) = &mut self.turn {
                    turn.unanswered_bytes += text.len();
                }
            }
            Record::Reply(reply) => self.reply(reply, at),
            Record::Call { tool } => {
                if let Some(calls) = &mut self.calls {
                    calls.running = Some(tool.clone());
                }
                if let Some(turn) = self.turn.as_mut().filter(|_| tool != IDLE) {
                    turn.asked = None;
                }
            }
            Record::Result { content, outcome, .. } => {
                self.add_bytes(content.len());
                if let Some(calls) = &mut self.calls {
                    calls.has_error |= *outcome != CallOutcome::Ok;
                    calls.done += 1;
                    calls.running = None;
                }
                self.calls.take_if(|calls| calls.done >= calls.total);
            }
            Record::Idle => {
                if let Some(turn) = self.turn.take() {
                    self.cut_off = matches!(turn.ending, Some(TurnEnd::CutOff | TurnEnd::Stuck(_)));
                }
            }
            Record::Exited { exit, .. } if exit.releases_task() => self.cancel_calls(),
            Record::Started { .. } | Record::Leaving(_) | Record::Exited { .. } => {}
        }
    }

    fn cancel_calls(&mut self) {
        if let Some(calls) = &mut self.calls {
            calls.cancelled = true;
        }
    }

    fn add_bytes(&mut self, bytes: usize) {
        if let Some(head) = self.head.as_mut().filter(|_| bytes > 0) {
            head.is_empty = false;
            head.bytes_since_count += bytes as u64;
        }
    }

    fn reply(&mut self, reply: &ReplyRecord, at: u64) {
        let argument_bytes: usize = reply.calls.iter().map(|call| call.arguments.len()).sum();
        self.add_bytes(reply.text.len() + argument_bytes);
        if let Some(head) = &mut self.head {
            head.replies += 1;
            if reply.context_tokens > 0 {
                head.tokens = reply.context_tokens;
                head.bytes_since_count = 0;
            }
        }
        let outside = &mut self.outside;
        let own_models = outside.session.is_none().then_some(at);
        outside.heard_to = outside.prompted_at.take().or(own_models).unwrap_or(outside.heard_to);
        self.window = reply.window;
        let has_text = !reply.text.trim().is_empty();
        if has_text {
            self.last_text_at = Some(at);
        }

        let turn = self.turn.get_or_insert_default();
        turn.rounds += 1;
        turn.unanswered_bytes = 0;
        turn.has_unanswered_mail = false;
        turn.has_late_mail = false;
        turn.empty_replies = if reply.native.is_null() { turn.empty_replies + 1 } else { 0 };

        if !reply.calls.is_empty() {
            let total = reply.calls.len();
            self.calls = Some(PendingCalls { reply_at: at, total, has_text, ..PendingCalls::default() });
            return;
        }
        if has_text {
            turn.closing_text_at = Some(at);
        }
        if reply.follow_up.is_none() {
            turn.ending = Some(TurnEnd::Finished);
        }
    }

    /// Takes in a message that wants an answer, for the sake of `boss`.
    pub(super) fn receive(&mut self, message: &Message, boss: Boss, is_late: bool, at: u64) {
        let Some(turn) = &mut self.turn else { return };
        turn.has_late_mail |= is_late && message.boss().is_some();
        turn.for_mail = true;
        turn.asked = None;
        turn.has_unanswered_mail = true;
        // Mail that `read_inbox` takes after `idle` in one reply still needs its answer.
        turn.ending.take_if(|ending| *ending == TurnEnd::Finished);
        turn.report_to(boss);
        turn.lead_waits |= message.boss() == Some(Boss::Lead) && message.kind != MessageKind::Broadcast;
        if message.boss().is_some() {
            self.instruction_at = Some(at);
            if message.goal || self.goal_at.is_none() {
                self.goal_at = Some(at);
            }
        }
    }

    pub(super) fn take_effect(&mut self, effect: &Effect, protocol: &ProtocolState, time: Timestamp) {
        match effect {
            Effect::Wake => {
                let turn = self.turn.get_or_insert(Turn { opened: time, ..Turn::default() });
                if protocol.halt.is_some() {
                    turn.ending = None;
                }
                self.cut_off = false;
            }
            Effect::Claim { .. } => self.last_text_at = None,
            Effect::Compact { focus } => self.compaction = Some(focus.clone()),
            Effect::Situate(surroundings) => self.surroundings = Some(*surroundings),
            Effect::Instruct { .. } | Effect::CatchUp(_) => self.take_guidance(effect),
            Effect::HearGoal(goal) => self.told_goal = Some(*goal),
            Effect::Show(image) => self.add_bytes(3 * image.tokens() as usize),
            Effect::CreateTask(task) => self.calls.iter_mut().for_each(|calls| calls.created.push(*task)),
            Effect::Overtake => self.calls.iter_mut().for_each(|calls| calls.is_overtaken = true),
            Effect::Warn => self.calls.iter_mut().for_each(|calls| calls.has_warning = true),
            Effect::Session(id) => self.outside.session = Some(id.clone()),
            Effect::Charge(usd) => self.outside.charged_usd = *usd,
            Effect::SkipCompaction => self.compaction = None,
            Effect::StartAfresh => self.is_ending = true,
            Effect::Interrupt => self.cancel_calls(),
            Effect::Hole { .. } => {
                if let Some(calls) = &mut self.calls {
                    calls.in_doubt = true;
                }
            }
            _ => {}
        }
        let Some(turn) = &mut self.turn else { return };
        match effect {
            Effect::Claim { boss, .. } => {
                turn.report_to(*boss);
                turn.lead_waited |= std::mem::take(&mut turn.lead_waits);
            }
            Effect::HearVerdict => turn.report_to(protocol.boss),
            Effect::Rebrief(_) => protocol.task.iter().for_each(|held| turn.report_to(held.boss)),
            Effect::Drop => turn.dropped = protocol.task.as_ref().map(|held| held.id),
            Effect::Conclude => turn.is_concluded = true,
            Effect::Ask(reader) => turn.asked = Some(reader.clone()),
            Effect::Complete => {
                if let Some(held) = &protocol.task {
                    turn.completed = Some(held.id);
                    turn.report_to(held.boss);
                }
            }
            // The turn starts over for that mail alone, so a second interrupt ends it.
            Effect::Interrupt if turn.has_late_mail => {
                turn.has_late_mail = false;
                turn.rounds = 0;
                turn.closing_text_at = None;
                turn.ending = None;
            }
            Effect::Interrupt => turn.ending = Some(TurnEnd::Abandoned),
            Effect::Remind => turn.ending = None,
            Effect::Extend => turn.rounds = 0,
            Effect::Rework | Effect::Reopen => {
                turn.ending = None;
                turn.held_back_at.extend(turn.closing_text_at.take());
                turn.reworks += u32::from(matches!(effect, Effect::Rework));
            }
            Effect::End(ending) => {
                turn.ending = Some(ending.clone());
                if let Some(calls) = self.calls.as_ref().filter(|calls| calls.has_text) {
                    turn.closing_text_at = Some(calls.reply_at);
                }
            }
            _ => {}
        }
    }
}
