//! A member's state: the fold of its journal. It says what the member has to do next.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::ids::RequestId;
use super::journal::{Cause, Delivery, Effect, Ending, Exit, Halt, Outcome, Record, Reply, Setup, Waiting};
use super::log::{Entry, Fold, Log};
use super::message::{Chain, Kind};
use super::task::TaskId;
use crate::config::{Boss, Name};
use crate::os::clock::Timestamp;
use crate::os::process::Process;

pub type Journal = Log<Member>;

const MAX_FILES_LISTED: usize = 200;

/// Fields that end in `_at` are offsets into the journal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// How many processes have run it.
    pub runs: u64,
    pub process: Option<Process>,
    pub generation: u64,
    pub model: String,
    pub window: u64,
    pub inbox_end: u64,
    pub started: Timestamp,
    pub leaving: Option<Exit>,
    pub exit: Option<Exit>,
    pub restarts: u32,
    /// Crashes in a row, with no step finished and no idle reached in between.
    pub crashes: u32,

    pub context: Option<Context>,
    pub compaction: Option<String>,
    pub cursor: Cursor,
    pub goal_at: Option<u64>,
    pub instruction_at: Option<u64>,
    pub last_text_at: Option<u64>,

    pub turn: Option<Turn>,
    pub calls: Option<Calls>,
    pub task: Option<Held>,
    /// Whose work it last did.
    pub boss: Boss,
    pub cut_off: bool,
    pub waiting: Option<Waiting>,
    pub halt: Option<Halt>,
    pub plan: Option<RequestId>,
    pub jobs: BTreeSet<u32>,
    pub last_job: u32,
    pub chain: Option<Chain>,
    pub dismissal: Option<RequestId>,
    /// The lead's latest shutdown request to each teammate.
    pub shutdown_requests: BTreeMap<Name, RequestId>,
    /// The open tasks that the lead has been told about.
    pub told_of: Vec<TaskId>,
    /// When it last did something inside a turn.
    pub worked_at: Timestamp,
    /// When the present step began.
    pub since: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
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
    pub closing_text_at: Option<u64>,
    /// Input since the last reply.
    pub unanswered_bytes: usize,
    pub has_unanswered_mail: bool,
    pub empty_replies: u32,
    pub reworks: u32,
    pub ending: Option<Ending>,
    pub opened: Timestamp,
}

/// The tool calls of the last reply, while some have no result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calls {
    pub reply_at: u64,
    pub total: usize,
    pub done: usize,
    pub running: Option<String>,
    /// The member was stopped since, so those not yet begun are out of date.
    pub cancelled: bool,
    pub has_text: bool,
}

/// The task that the model has been told it holds. The board says whether it still does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub id: TaskId,
    pub boss: Boss,
    pub reminded: bool,
    pub extensions: u32,
    pub steps: u32,
    pub files: BTreeSet<PathBuf>,
}

impl Context {
    /// An estimate. Prose takes about four bytes a token and code fewer.
    pub fn size_tokens(&self) -> u64 {
        self.tokens + self.bytes_since_count / 3
    }
}

impl Turn {
    fn report_to(&mut self, boss: Boss) {
        *if boss == Boss::Lead { &mut self.lead_hears } else { &mut self.user_hears } = true;
    }
}

impl Member {
    pub fn task_id(&self) -> Option<TaskId> {
        self.task.as_ref().map(|held| held.id)
    }

    pub fn is_working(&self) -> bool {
        self.calls.is_some() || self.turn.is_some() && self.halt.is_none()
    }

    /// Whether a shutdown request at this place in the inbox was meant for the present process.
    /// Its time decides if the inbox has been emptied since the start.
    pub fn is_bound_by(&self, offset: u64, sent: Option<Timestamp>) -> bool {
        offset >= self.inbox_end || sent.is_some_and(|sent| sent > self.started && sent <= Timestamp::now())
    }

    fn add_bytes(&mut self, bytes: usize) {
        if let Some(context) = self.context.as_mut().filter(|_| bytes > 0) {
            context.is_empty = false;
            context.bytes_since_count += bytes as u64;
        }
    }

    fn start(&mut self, generation: u64, fresh: bool) {
        let was_asked_for = generation > self.generation;
        if fresh {
            let Self { runs, restarts, cursor, .. } = *self;
            *self = Self { runs, restarts, cursor, ..Self::default() };
        }
        let cause = self.exit.take().map(|exit| exit.cause);
        let came_back = cause == Some(Cause::Crashed) || was_asked_for && cause == Some(Cause::Paused);
        self.restarts += u32::from(came_back);
        self.runs += 1;
        self.generation = generation;
        (self.leaving, self.dismissal) = (None, None);
        self.halt.take_if(|halt| was_asked_for || matches!(halt, Halt::Failed(_)));
        // A call that waited for approval had not begun, so it can be taken up again.
        self.waiting.take_if(|waiting| !matches!(waiting, Waiting::Approval(_)));
    }

    fn reply(&mut self, reply: &Reply, at: u64) {
        self.add_bytes(reply.text.len() + reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>());
        if let Some(context) = &mut self.context {
            context.replies += 1;
            if reply.context_tokens > 0 {
                (context.tokens, context.bytes_since_count) = (reply.context_tokens, 0);
            }
        }
        let has_text = !reply.text.trim().is_empty();
        (self.crashes, self.waiting, self.window) = (0, None, reply.window);
        self.last_text_at = has_text.then_some(at).or(self.last_text_at);
        self.task.iter_mut().for_each(|held| held.steps += 1);
        let turn = self.turn.get_or_insert_default();
        (turn.rounds, turn.unanswered_bytes, turn.has_unanswered_mail) = (turn.rounds + 1, 0, false);
        turn.empty_replies = if reply.native.is_null() { turn.empty_replies + 1 } else { 0 };
        if !reply.calls.is_empty() {
            let total = reply.calls.len();
            self.calls =
                Some(Calls { reply_at: at, total, done: 0, running: None, cancelled: false, has_text });
            return;
        }
        turn.closing_text_at = has_text.then_some(at).or(turn.closing_text_at);
        if reply.follow_up.is_none() {
            turn.ending = Some(Ending::Finished);
        }
    }

    fn receive(&mut self, delivery: &Delivery, at: u64) {
        self.cursor = delivery.cursor;
        for message in delivery.messages.iter().filter(|message| message.is_text()) {
            self.jobs.retain(|job| Some(*job) != message.job_id);
            if let Some(open) = &message.open_tasks {
                self.told_of.clone_from(open);
            }
            self.chain = if message.boss() == Some(Boss::User) { None } else { message.chain.or(self.chain) };
            let Some(turn) = self.turn.as_mut().filter(|_| !message.quiet) else { continue };
            self.boss = message.boss().or(message.on_behalf_of).unwrap_or(self.boss);
            (turn.for_mail, turn.has_unanswered_mail) = (true, true);
            // Mail that `read_inbox` takes after `idle` in one reply still needs its answer.
            turn.ending.take_if(|ending| *ending == Ending::Finished);
            turn.report_to(self.boss);
            turn.lead_waits |= message.boss() == Some(Boss::Lead) && message.kind != Kind::Broadcast;
            if message.boss().is_some() {
                self.instruction_at = Some(at);
                self.goal_at = self.goal_at.filter(|_| !message.goal).or(Some(at));
            }
        }
    }

    fn take_effect(&mut self, effect: &Effect, time: Timestamp, at: u64) {
        match effect {
            Effect::Wake => {
                let turn = self.turn.get_or_insert(Turn { opened: time, ..Turn::default() });
                turn.ending.take_if(|_| self.halt.is_some());
                (self.halt, self.cut_off) = (None, false);
            }
            Effect::Mail(delivery) => self.receive(delivery, at),
            &Effect::Claim { task, boss } => {
                self.last_text_at = None;
                self.task = Some(Held {
                    id: task,
                    boss,
                    reminded: false,
                    extensions: 0,
                    steps: 0,
                    files: BTreeSet::new(),
                });
                (self.boss, self.chain) = (boss, None);
                self.turn.iter_mut().for_each(|turn| turn.report_to(boss));
            }
            Effect::Complete => {
                if let (Some(turn), Some(held)) = (&mut self.turn, self.task.take()) {
                    turn.completed = Some(held.id);
                    turn.report_to(held.boss);
                }
            }
            Effect::Drop => self.task = None,
            Effect::Remind => {
                self.task.iter_mut().for_each(|held| held.reminded = true);
                self.turn.iter_mut().for_each(|turn| turn.ending = None);
            }
            Effect::Extend => {
                self.task.iter_mut().for_each(|held| held.extensions += 1);
                self.turn.iter_mut().for_each(|turn| turn.rounds = 0);
            }
            Effect::End(ending) => {
                let said_with_call =
                    self.calls.as_ref().filter(|calls| calls.has_text).map(|calls| calls.reply_at);
                if let Some(turn) = &mut self.turn {
                    turn.ending = Some(ending.clone());
                    turn.closing_text_at = said_with_call.or(turn.closing_text_at);
                }
            }
            Effect::Rework => {
                self.turn.iter_mut().for_each(|turn| (turn.ending, turn.reworks) = (None, turn.reworks + 1))
            }
            Effect::Wait(waiting) => self.waiting = Some(waiting.clone()),
            Effect::Resume => self.waiting = None,
            Effect::Halt(halt) => (self.halt, self.waiting) = (Some(halt.clone()), None),
            Effect::Compact { focus } => self.compaction = Some(focus.clone()),
            Effect::SkipCompaction => (self.compaction, self.waiting) = (None, None),
            Effect::Change { path } => {
                if let Some(held) = self.task.as_mut().filter(|held| held.files.len() < MAX_FILES_LISTED) {
                    held.files.insert(path.clone());
                }
            }
            Effect::SubmitPlan(request) => self.plan = Some(request.clone()),
            Effect::HearVerdict => {
                self.plan = None;
                self.turn.iter_mut().for_each(|turn| turn.report_to(self.boss));
            }
            &Effect::StartJob(job) => {
                self.jobs.insert(job);
                self.last_job = job;
            }
            Effect::EndJob(job) => drop(self.jobs.remove(job)),
            Effect::AskShutdown { teammate, request } => {
                drop(self.shutdown_requests.insert(teammate.clone(), request.clone()))
            }
            Effect::Dismiss(request) => self.dismissal = Some(request.clone()),
            Effect::Decline => self.dismissal = None,
            Effect::See { .. } | Effect::ForgetThinking => {}
        }
    }

    fn exit(&mut self, exit: &Exit) {
        self.crashes = if exit.cause == Cause::Crashed { self.crashes + 1 } else { 0 };
        if exit.releases_task() {
            self.calls.iter_mut().for_each(|calls| calls.cancelled = true);
            self.plan = None;
        }
        (self.leaving, self.exit) = (None, Some(exit.clone()));
    }
}

impl Fold for Member {
    type Event = Record;

    fn apply(&mut self, entry: &Entry<Record>, at: u64) {
        self.since = entry.time;
        if matches!(entry.event, Record::Input { .. } | Record::Reply(_)) {
            self.worked_at = entry.time;
        }
        for effect in entry.event.effects() {
            self.take_effect(effect, entry.time, at);
        }
        match &entry.event {
            Record::Started { process, generation, model, inbox_end, fresh } => {
                self.start(*generation, *fresh);
                (self.process, self.model) = (Some(*process), model.clone());
                (self.inbox_end, self.started) = (*inbox_end, entry.time);
            }
            Record::Context { setup, system, tools, opening } => {
                let fixed_bytes =
                    system.len() + tools.iter().map(|tool| tool.to_string().len()).sum::<usize>();
                let tokens = fixed_bytes as u64 / 3;
                self.context = Some(Context {
                    start_at: at,
                    setup: setup.clone(),
                    is_empty: true,
                    replies: 0,
                    base_tokens: tokens + opening.len() as u64 / 3,
                    tokens,
                    bytes_since_count: 0,
                });
                (self.compaction, self.waiting) = (None, None);
                self.add_bytes(opening.len());
            }
            Record::Input { text, .. } => {
                self.add_bytes(text.len());
                self.turn.iter_mut().for_each(|turn| turn.unanswered_bytes += text.len());
            }
            Record::Reply(reply) => self.reply(reply, at),
            Record::Call { tool } => {
                self.calls.iter_mut().for_each(|calls| calls.running = Some(tool.clone()))
            }
            Record::Result { content, outcome, .. } => {
                self.add_bytes(content.len());
                self.waiting = None;
                if *outcome != Outcome::Interrupted {
                    self.crashes = 0;
                }
                self.calls.take_if(|calls| {
                    (calls.done, calls.running) = (calls.done + 1, None);
                    calls.done >= calls.total
                });
            }
            Record::Idle => {
                if let Some(turn) = self.turn.take() {
                    self.cut_off = matches!(turn.ending, Some(Ending::CutOff | Ending::Stuck(_)));
                }
                (self.crashes, self.waiting) = (0, None);
            }
            Record::Leaving(exit) => self.leaving = Some(exit.clone()),
            Record::Exited { run, exit } if *run == self.runs => self.exit(exit),
            Record::Exited { .. } => {}
        }
    }
}
