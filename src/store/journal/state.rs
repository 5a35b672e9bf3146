//! A member's state: the fold of its journal, in three parts that each apply every record.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::conversation::ConversationState;
use super::process::ProcessState;
use super::protocol::ProtocolState;
use super::{Delivery, Effect, Record};
use crate::config::Boss;
use crate::os::clock::Timestamp;
use crate::store::log::{Fold, Log, Timed};
use crate::store::task::TaskId;

const USERS_MESSAGES_KEPT: usize = 6;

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
        self.conversation.first_mail_at = old.conversation.cursor.offset;
    }
}

impl Fold for MemberState {
    type Event = Record;

    const AFTER_HOLE: Option<fn(String) -> Record> = Some(|message| Record::note([Effect::Hole { message }]));

    fn apply(&mut self, Timed { time, event: record }: &Timed<Record>, at: u64) {
        self.since = *time;
        match record {
            Record::Input { effects, .. } if matches!(effects[..], [Effect::SwitchModel(_)]) => {}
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
        let was_working = self.is_working();
        // The conversation goes first, and so sees the protocol as it was before the effect.
        for effect in record.effects() {
            match effect {
                Effect::Mail(delivery) => self.receive(delivery, was_working, at),
                Effect::SwitchModel(model) => self.process.model.clone_from(model),
                _ => {
                    self.conversation.take_effect(effect, &self.protocol, *time);
                    self.protocol.take_effect(effect);
                }
            }
        }
        self.process.apply(record, *time);
        self.conversation.apply(record, at);
        self.protocol.apply(record);
        if self.conversation.is_ending && !self.is_working() {
            let (process, old) = (self.process.clone(), self.protocol.clone());
            self.start_afresh();
            self.process = process;
            self.protocol = ProtocolState {
                jobs: old.jobs,
                servers: old.servers,
                last_job: old.last_job,
                told_of: old.told_of,
                ..ProtocolState::default()
            };
        }
    }
}

impl MemberState {
    fn receive(&mut self, delivery: &Delivery, is_late: bool, at: u64) {
        self.conversation.cursor = delivery.cursor;
        for message in delivery.messages.iter().filter(|message| message.is_text()) {
            let asks_for_answer = self.conversation.turn.is_some() && !message.quiet;
            self.protocol.receive(message, asks_for_answer);
            let latest = &mut self.conversation.users_mail_at;
            if message.boss() == Some(Boss::User) && latest.last() != Some(&at) {
                latest.drain(..(latest.len() + 1).saturating_sub(USERS_MESSAGES_KEPT));
                latest.push(at);
            }
            if asks_for_answer {
                self.conversation.receive(message, self.protocol.boss, is_late, at);
            }
        }
    }
}

impl Journal {
    /// Those since the present conversation began.
    pub fn present_records(&self) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        Ok(self.entries_from(self.conversation_start())?.map(|entry| Ok(entry?.0.event)))
    }

    /// The journal's end, if no conversation has begun.
    fn conversation_start(&self) -> u64 {
        self.state().conversation.head.as_ref().map_or(self.offset(), |head| head.start_at)
    }
}

/// Opens a journal for its own member, who has to send all of the conversation again.
pub fn open_whole(path: PathBuf) -> Result<Journal> {
    let mut journal = Journal::open(path)?;
    loop {
        if !journal.end_at_hole_after(journal.conversation_start())? {
            return Ok(journal);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::{Boss, Name};
    use crate::os::process::{Pid, Process};
    use crate::store::inbox::message::{Message, MessageKind};
    use crate::store::journal::{
        CallOutcome, CallRecord, ExitCause, MemberExit, ReplyRecord, TurnEnd, Waiting,
    };

    fn fold(records: impl IntoIterator<Item = Record>) -> MemberState {
        let mut state = MemberState::default();
        for (event, at) in records.into_iter().zip(0..) {
            state.apply(&Timed { time: Timestamp(at as f64), event }, at);
        }
        state
    }

    fn started(generation: u64, fresh: bool) -> Record {
        let process = Process { pid: Pid(1), start_ticks: 1 };
        Record::Started { process, generation, model: String::new(), inbox_end: 0, fresh }
    }

    fn exited(run: u64, cause: ExitCause) -> Record {
        Record::Exited { run, exit: MemberExit::new(cause, "", 0) }
    }

    fn mail_from(sender: Name) -> Effect {
        let messages = vec![Message::new(MessageKind::Message, &sender, "hi")];
        Effect::Mail(Delivery { messages, ..Delivery::default() })
    }

    fn opened() -> Record {
        Record::note([Effect::Wake, mail_from(Name::user())])
    }

    fn reply(calls: usize) -> Record {
        let call = CallRecord { id: String::new(), tool: String::new(), arguments: String::new() };
        Record::Reply(ReplyRecord {
            text: "said".into(),
            calls: vec![call; calls],
            native: json!({}),
            ..ReplyRecord::default()
        })
    }

    fn result() -> Record {
        let (call_id, tool, content) = (String::new(), String::new(), String::new());
        Record::Result { call_id, tool, content, outcome: CallOutcome::Ok, effects: Vec::new() }
    }

    fn ending(state: MemberState) -> Option<TurnEnd> {
        state.conversation.turn.unwrap().ending
    }

    #[test]
    fn a_reply_without_calls_ends_the_turn() {
        assert_eq!(ending(fold([opened(), reply(1), result()])), None);
        assert_eq!(ending(fold([opened(), reply(0)])), Some(TurnEnd::Finished));
        assert!(!fold([opened(), reply(0), Record::Idle]).is_working());
    }

    #[test]
    fn calls_are_pending_until_the_last_has_its_result() {
        assert_eq!(fold([opened(), reply(2), result()]).conversation.calls.unwrap().done, 1);
        assert!(fold([opened(), reply(2), result(), result()]).conversation.calls.is_none());
    }

    #[test]
    fn the_result_goes_to_whoever_gave_the_work() {
        let turn = fold([Record::note([Effect::Wake, mail_from(Name::lead())])]).conversation.turn.unwrap();
        assert_eq!((turn.lead_hears, turn.lead_waits, turn.user_hears), (true, true, false));
        let claim = Effect::Claim { task: TaskId(1), boss: Boss::Lead, brief: None };
        let turn = fold([Record::note([Effect::Wake, claim])]).conversation.turn.unwrap();
        assert_eq!((turn.lead_hears, turn.lead_waits, turn.user_hears), (true, false, false));
    }

    #[test]
    fn an_interrupt_ends_the_turn_unless_later_mail_waits_for_an_answer() {
        let interrupt = || Record::note([Effect::Interrupt]);
        let correction = || Record::note([mail_from(Name::user())]);
        assert_eq!(ending(fold([opened(), interrupt()])), Some(TurnEnd::Abandoned));
        assert_eq!(ending(fold([opened(), correction(), interrupt()])), None);
        assert_eq!(
            ending(fold([opened(), correction(), interrupt(), interrupt()])),
            Some(TurnEnd::Abandoned)
        );
        assert_eq!(
            ending(fold([opened(), correction(), reply(1), result(), interrupt()])),
            Some(TurnEnd::Abandoned)
        );
    }

    #[test]
    fn crashes_count_until_a_step_is_finished() {
        let twice = || {
            [
                started(1, false),
                exited(1, ExitCause::Crashed),
                started(1, false),
                exited(2, ExitCause::Crashed),
            ]
        };
        assert_eq!(fold(twice()).process.crashes, 2);
        assert_eq!(fold(twice().into_iter().chain([started(1, false), reply(0)])).process.crashes, 0);
    }

    #[test]
    fn an_exit_that_is_written_late_does_not_end_the_next_process() {
        assert!(
            fold([started(1, false), started(1, false), exited(1, ExitCause::Crashed)])
                .process
                .exit
                .is_none()
        );
    }

    #[test]
    fn a_stop_cancels_the_calls_and_a_pause_does_not() {
        let after = |cause| {
            fold([started(1, false), opened(), reply(2), exited(1, cause)]).conversation.calls.unwrap()
        };
        assert!(after(ExitCause::Stopped).cancelled);
        assert!(!after(ExitCause::Paused).cancelled);
    }

    #[test]
    fn only_a_wait_for_approval_outlasts_the_process() {
        let after =
            |waiting| fold([Record::note([Effect::Wait(waiting)]), started(1, false)]).protocol.waiting;
        assert!(after(Waiting::Approval(Default::default())).is_some());
        assert!(after(Waiting::Retry { reason: String::new() }).is_none());
    }

    #[test]
    fn a_fresh_start_forgets_the_turn_and_counts_on() {
        let state = fold([started(1, false), opened(), reply(1), started(2, true)]);
        assert!(!state.is_working());
        assert_eq!(state.process.runs, 2);
    }

    #[test]
    fn a_checkpoint_holds_the_whole_state() {
        let state =
            fold([started(1, false), opened(), Record::note([Effect::StartJob(3)]), reply(2), result()]);
        let read_back: MemberState = serde_json::from_value(json!(state)).unwrap();
        assert_eq!(format!("{read_back:?}"), format!("{state:?}"));
    }
}
