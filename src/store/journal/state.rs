//! A member's state: the fold of its journal, in three parts that each apply every record.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::conversation::ConversationState;
use super::process::ProcessState;
use super::protocol::ProtocolState;
use super::{Delivery, Effect, Record};
use crate::os::clock::Timestamp;
use crate::store::log::{Fold, Log, Timed};
use crate::store::task::TaskId;

pub type Journal = Log<MemberState>;

/// A checkpoint holds it as one flat object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberState {
    #[serde(flatten)]
    pub process: ProcessState,
    #[serde(flatten)]
    pub conversation: ConversationState,
    #[serde(flatten)]
    pub protocol: ProtocolState,
    /// When it last did something inside a turn.
    pub worked_at: Timestamp,
    /// When the present step began.
    pub since: Timestamp,
}

impl MemberState {
    pub fn task_id(&self) -> Option<TaskId> {
        self.protocol.task.as_ref().map(|held| held.id)
    }

    pub fn is_working(&self) -> bool {
        self.conversation.calls.is_some()
            || (self.conversation.turn.is_some() && self.protocol.halt.is_none())
    }

    /// All that a new conversation keeps: how often it has run, and how far it has read.
    fn start_afresh(&mut self) {
        let old = std::mem::take(self);
        self.process.runs = old.process.runs;
        self.process.restarts = old.process.restarts;
        self.conversation.cursor = old.conversation.cursor;
    }
}

impl Fold for MemberState {
    type Event = Record;

    const AFTER_HOLE: Option<fn(String) -> Record> = Some(|message| Record::note([Effect::Hole { message }]));

    fn apply(&mut self, Timed { time, event: record }: &Timed<Record>, at: u64) {
        self.since = *time;
        match record {
            Record::Input { .. } | Record::Reply(_) => self.worked_at = *time,
            Record::Exited { run, .. } if *run != self.process.runs => return,
            Record::Started { generation, fresh, .. } => {
                if *generation > self.process.generation {
                    // Somebody asked for it, which ends any pause.
                    self.protocol.halt = None;
                }
                if *fresh {
                    self.start_afresh();
                }
            }
            _ => {}
        }
        // The conversation goes first, and so sees the protocol as it was before the effect.
        for effect in record.effects() {
            match effect {
                Effect::Mail(delivery) => self.receive(delivery, at),
                _ => {
                    self.conversation.take_effect(effect, &self.protocol, *time);
                    self.protocol.take_effect(effect);
                }
            }
        }
        self.process.apply(record, *time);
        self.conversation.apply(record, at);
        self.protocol.apply(record);
    }
}

impl MemberState {
    fn receive(&mut self, delivery: &Delivery, at: u64) {
        self.conversation.cursor = delivery.cursor;
        for message in delivery.messages.iter().filter(|message| message.is_text()) {
            let asks_for_answer = self.conversation.turn.is_some() && !message.quiet;
            self.protocol.receive(message, asks_for_answer);
            if asks_for_answer {
                self.conversation.receive(message, self.protocol.boss, at);
            }
        }
    }
}

/// Opens a journal for its own member, who has to send all of the conversation again.
pub fn open_whole(path: PathBuf) -> Result<Journal> {
    let mut journal = Journal::open(path)?;
    loop {
        let start = journal.state().conversation.head.as_ref().map_or(journal.offset(), |head| head.start_at);
        if !journal.end_at_hole_after(start)? {
            return Ok(journal);
        }
    }
}
