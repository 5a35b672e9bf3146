//! Having an outside agent run a member's turns, over ACP.
//!
//! One prompt of its spans many steps of ours. Each call of a team tool becomes a reply in the journal
//! and is run as our own model's would be, so it happens exactly once. What it does with its own tools
//! is only written down.

mod billing;
mod connection;
mod ending;
mod failing;
mod flight;
mod session;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::arriving::ArrivingReply;
use super::calls::{CallMemory, CallRunner};
use super::runner::TurnRunner;
use crate::config::{AgentProgram, ModelId, Permissions};
use crate::member::{Member, Postponed};
use crate::os::crash;
use crate::os::watch::Watch;
use crate::prompt::{Prompt, Surroundings};
use crate::store::ids::ActionId;
use crate::store::journal::{CallOutcome, CallRecord, Effect, Record, ReplyRecord, TurnEnd};
use crate::store::ledger::{self, Breakdown, Ledger};
use crate::tools::permission::PERMISSION;
use crate::workspace::snapshots::Activity;
use connection::{AcpConnection, Incoming, PermissionRequest, RpcError};
use ending::Ending;
use flight::{Awaiting, Flight, OWN_TOOL_PREFIX, OwnCall};

/// opencode gives up on a tool after a minute.
const CALL_PATIENCE: Duration = Duration::from_secs(45);

pub struct OutsideAgent<'a> {
    member: &'a Member,
    model: ModelId,
    agent: AgentProgram,
    tools: Vec<String>,
    live: Mutex<Presence>,
    calls: CallMemory,
    surroundings: Surroundings,
    ledger: RefCell<Ledger>,
    spent: RefCell<Breakdown>,
    has_priced: Cell<bool>,
    failures: Cell<u32>,
    limits: Cell<u32>,
}

/// What dies with the process. There is no flight without a connection.
#[derive(Default)]
struct Presence {
    connection: Option<AcpConnection>,
    flight: Option<Flight>,
}

impl<'a> OutsideAgent<'a> {
    pub fn new(member: &'a Member, model: ModelId) -> Result<Self> {
        let agent = member.settings.agent(&model.id)?;
        agent.find(member.team.root())?;
        if member.profile.tools.is_some() || !member.profile.disallowed_tools.is_empty() {
            member.warn(format_args!(
                "a role's lists of tools do not reach the own tools of {model}; `permissions` does"
            ));
        }
        Ok(Self {
            tools: member.own_tools(false).into_iter().map(|tool| tool.name).collect(),
            ledger: RefCell::new(ledger::open(&member.team)?),
            live: Mutex::default(),
            calls: CallMemory::default(),
            surroundings: Surroundings::default(),
            spent: RefCell::default(),
            has_priced: Cell::default(),
            failures: Cell::default(),
            limits: Cell::default(),
            member,
            model,
            agent,
        })
    }
}

impl TurnRunner for OutsideAgent<'_> {
    fn model_name(&self) -> String {
        self.model.to_string()
    }

    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// One prompt at a time, so news cuts the present one short.
    async fn tell(&self, input: Prompt, effects: Vec<Effect>) -> Result<()> {
        let live = &mut *self.live.lock().await;
        let is_interrupt = effects.iter().any(|effect| matches!(effect, Effect::Interrupt));
        if is_interrupt || effects.iter().any(|effect| matches!(effect, Effect::Drop | Effect::StartAfresh)) {
            // What it left running must not write into the next task's files.
            self.end_agent(live).await;
        } else {
            self.end_flight(live, Ending::Cancelled).await;
        }
        let input = if is_interrupt { self.after_interrupt(input) } else { input };
        if !input.is_empty() && self.member.state().conversation.head.is_none() {
            self.begin_conversation([]).await?;
        }
        self.member.record(&Record::input(input.into_string(), effects)).await
    }

    async fn answer(&self) -> Result<()> {
        let (member, live) = (self.member, &mut *self.live.lock().await);
        if let Some((reason, revision)) = self.exhausted_budget()? {
            self.end_agent(live).await;
            member.pause_for_budget(reason, revision).await?;
            bail!(Postponed);
        }
        let task = member.state().task_id().map(|task| task.path(&member.team));
        let task_changes = async {
            let watch = Watch::new(task);
            while !member.has_task_news() && member.lost_task().is_none() {
                watch.changed().await;
            }
        };
        let interrupt = member.unless_interrupted(task_changes).map(drop);
        match self.follow(live, std::pin::pin!(interrupt)).await {
            Ok(()) => Ok(()),
            Err(error) => self.take_failure(live, error).await,
        }
    }

    async fn run_next_call(&self) -> Result<()> {
        let (member, live) = (self.member, &mut *self.live.lock().await);
        let mut awaiting = live.flight.as_mut().and_then(|flight| flight.awaiting.take());
        let result = RefCell::new(None);
        let on_result = &|record: &Record| drop(result.replace(Some(record.clone())));
        let subagent = &|_, _, _| async { Err(anyhow!("it has no helpers")) }.boxed_local();
        let runner = CallRunner { member, memory: &self.calls, subagent, on_result, may_end_turn: true };
        member.snapshot_after_call("its own tools", live.flight.is_none()).await;

        let mut running = std::pin::pin!(runner.run());
        let is_tool = matches!(awaiting, Some(Awaiting::Result(_)));
        let ran = tokio::select! {
            ran = &mut running => ran,
            () = sleep(CALL_PATIENCE), if is_tool => tokio::join!(running, self.end_flight_before_result(live, awaiting.take())).0,
        };
        let Some(Record::Result { tool, content, outcome, effects, .. }) = result.take() else {
            self.end_flight_before_result(live, awaiting).await;
            return ran;
        };
        // A kill came between the two records of a call that it has run itself.
        if awaiting.is_none() && tool.starts_with(OWN_TOOL_PREFIX) {
            return ran;
        }
        let handed_back = self.hand_back(live, awaiting, &tool, content, outcome).await;
        if effects.iter().any(|effect| matches!(effect, Effect::Drop)) {
            // What it left running for that task must not write into the next.
            self.end_agent(live).await;
        }
        handed_back.and(ran)
    }

    fn takes_mail(&self) -> bool {
        self.live.try_lock().is_ok_and(|live| live.flight.is_none())
    }

    async fn fall_silent(&self) {
        let is_finished = self
            .member
            .state()
            .conversation
            .turn
            .as_ref()
            .is_some_and(|turn| turn.ending == Some(TurnEnd::Finished));
        self.end_flight(
            &mut *self.live.lock().await,
            if is_finished { Ending::Asked } else { Ending::Cancelled },
        )
        .await;
        self.member.snapshot_after_call("its own tools", false).await;
    }

    async fn compact(&self) -> Result<()> {
        self.member
            .warn(format_args!("{} compacts by itself; `restart --fresh` starts it afresh", self.model));
        self.member.record(&Record::note([Effect::SkipCompaction])).await
    }

    /// A member that is paused in the middle of a prompt must not work on.
    fn rest(&self) -> Result<()> {
        if let Some(mut live) = self.live.try_lock().ok().filter(|live| live.flight.is_some()) {
            *live = Presence::default();
        }
        Ok(())
    }
}

impl OutsideAgent<'_> {
    /// Prompts it if need be, and listens until there is something for the journal or `interrupt` comes.
    async fn follow(
        &self,
        live: &mut Presence,
        mut interrupt: impl Future<Output = ()> + Unpin,
    ) -> Result<()> {
        let member = self.member;
        // As when its plan has been approved.
        if live
            .connection
            .as_ref()
            .is_some_and(|connection| member.permissions().ok() != Some(connection.permissions))
        {
            *live = Presence::default();
        }
        let is_new = live.connection.is_none();
        let connection = match &mut live.connection {
            Some(connection) => connection,
            none => tokio::select! {
                connection = self.connect() => none.insert(connection?),
                () = &mut interrupt => return Ok(()),
            },
        };
        let flight = match &mut live.flight {
            Some(flight) => flight,
            none => {
                // What it has begun by itself since its last turn.
                while let Some(stale) = connection.next().now_or_never().transpose()? {
                    self.pass_by(connection, stale).await;
                }
                self.let_work().await?;
                none.insert(Flight::new(connection.prompt(&self.next_prompt(is_new).await?)))
            }
        };
        flight.excuse_pause();
        let mut shown = ArrivingReply::default();
        loop {
            let (deadline, why) =
                flight.deadline(member.settings.stream_timeout.0, self.agent.prompt_timeout());
            let incoming = tokio::select! {
                biased;
                () = &mut interrupt => return Ok(()),
                () = sleep_until(deadline) => bail!(why),
                incoming = connection.next() => incoming?,
            };
            flight.last_heard = Instant::now();
            match incoming {
                Incoming::Update(update) => {
                    if self.take_update(flight, &update, &mut shown).await? {
                        return Ok(());
                    }
                }
                Incoming::Permission(request) => {
                    if self.take_permission(connection, flight, request).await? {
                        return Ok(());
                    }
                }
                Incoming::Call(call) => {
                    flight.awaiting = Some(Awaiting::Result(call.answer));
                    return self.record_call(flight, call.tool, call.arguments.into()).await;
                }
                Incoming::Response { id, result } if id == flight.id => {
                    let (text, has_acted) = (std::mem::take(&mut flight.text), flight.has_acted);
                    live.flight = None;
                    return self.take_end(result?, text, has_acted).await;
                }
                Incoming::Response { .. } => {}
            }
        }
    }

    /// Its own tools call nothing of ours first, so the checkout and the snapshot have to be ready.
    async fn let_work(&self) -> Result<()> {
        self.member.workspace().await?;
        self.member.snapshot_before(Activity::Command, &format!("a turn of {}", self.model)).await;
        Ok(())
    }

    /// Says whether the member's loop has to look again.
    async fn take_update(
        &self,
        flight: &mut Flight,
        update: &Value,
        shown: &mut ArrivingReply,
    ) -> Result<bool> {
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "agent_message_chunk" => {
                let text = update["content"]["text"].as_str().unwrap_or_default();
                flight.hear(text);
                shown.say(self.member, if shown.has_text() { text } else { &flight.text });
                Ok(false)
            }
            "agent_thought_chunk" => {
                shown.think(self.member, update["content"]["text"].as_str().unwrap_or_default());
                Ok(false)
            }
            "tool_call" | "tool_call_update" => {
                flight.has_acted = true;
                let call = flight.merged(update);
                let Some(OwnCall { record, output, outcome }) =
                    OwnCall::if_ended(&call).filter(|_| !flight::is_ours(&call, &self.tools))
                else {
                    return Ok(false);
                };
                let (call_id, tool, content) =
                    (record.id.clone(), record.tool.clone(), self.member.shell.keys.redact(&output));
                self.record_reply(std::mem::take(&mut flight.text), vec![record], None).await?;
                crash::point("outside.noted");
                self.member
                    .record(&Record::Result { call_id, tool, content, outcome, effects: Vec::new() })
                    .await
                    .map(|()| true)
            }
            "usage_update" => {
                self.book_cost(update).await?;
                Ok(self.exhausted_budget()?.is_some())
            }
            _ => Ok(false),
        }
    }

    /// Outside `ask`, the sandbox has the last word. Says whether it has become a call.
    async fn take_permission(
        &self,
        connection: &AcpConnection,
        flight: &mut Flight,
        request: PermissionRequest,
    ) -> Result<bool> {
        let call = flight.merged(&request.tool_call);
        let is_harmless = flight::is_ours(&call, &self.tools) || flight::only_looks(&call);
        if connection.permissions != Permissions::Ask || is_harmless {
            let is_refused = connection.permissions == Permissions::ReadOnly
                && !is_harmless
                && !flight::is_confined(&call);
            connection.decide(&request, Some(!is_refused));
            return Ok(false);
        }
        flight.awaiting = Some(Awaiting::Permission(request.into()));
        self.record_call(flight, PERMISSION.into(), json!(flight::permission_arguments(&call)))
            .await
            .map(|()| true)
    }

    async fn record_call(&self, flight: &mut Flight, tool: String, arguments: Value) -> Result<()> {
        flight.has_acted = true;
        let call = CallRecord { id: ActionId::random().0, tool, arguments: arguments.to_string() };
        self.record_reply(std::mem::take(&mut flight.text), vec![call], None).await
    }

    async fn record_reply(
        &self,
        text: String,
        mut calls: Vec<CallRecord>,
        follow_up: Option<String>,
    ) -> Result<()> {
        let keys = &self.member.shell.keys;
        calls.iter_mut().for_each(|call| call.arguments = keys.redact(&call.arguments));
        let reply = ReplyRecord {
            text: keys.redact(&text),
            calls,
            native: json!([]),
            follow_up,
            ..ReplyRecord::default()
        };
        self.member.record(&Record::Reply(reply)).await
    }

    async fn take_end(&self, response: Value, text: String, has_acted: bool) -> Result<()> {
        self.book_prompt(&response)?;
        // Codex gives up on a 429 as if it had finished.
        if response["usage"].is_null() && !has_acted && connection::has_given_up_at_limit(&text) {
            bail!(RpcError { code: 429, message: text, data: Value::Null });
        }
        self.forget_failures();
        let reason = response["stopReason"].as_str().unwrap_or_default();
        let goes_on = matches!(reason, "max_tokens" | "max_turn_requests" | "cancelled" | "refusal");
        self.record_reply(text, Vec::new(), goes_on.then(String::new)).await?;
        if reason == "refusal" {
            let why = format!("{} refused to go on", self.model);
            self.member.record(&Record::note([Effect::End(TurnEnd::Stuck(why))])).await?;
        }
        Ok(())
    }

    /// Gives a call's result to the agent: as the answer if it still waits for one, and else with its next prompt.
    async fn hand_back(
        &self,
        live: &mut Presence,
        awaiting: Option<Awaiting>,
        tool: &str,
        content: String,
        outcome: CallOutcome,
    ) -> Result<()> {
        let is_ok = outcome == CallOutcome::Ok;
        let goes_on =
            self.member.state().conversation.turn.as_ref().is_some_and(|turn| turn.ending.is_none());
        let is_heard = match (awaiting, &live.connection) {
            (Some(Awaiting::Result(answer)), _) => {
                let text = if goes_on { content.clone() } else { format!("{content}\nEnd your turn now.") };
                // Its task may be another now. If that fails, so does the next prompt, which says why.
                let is_ready = !goes_on || self.let_work().await.is_ok();
                is_ready && answer.give(if is_ok { Ok(text) } else { Err(text) })
            }
            (Some(Awaiting::Permission(request)), Some(connection)) => {
                self.let_work().await?;
                connection.decide(&request, Some(is_ok));
                // ACP has no room for the user's reason.
                is_ok
            }
            _ => false,
        };
        if is_heard {
            return Ok(());
        }
        self.end_flight(live, Ending::Cancelled).await;
        let text = session::late_result(tool, &content, outcome);
        self.member.record(&Record::input(text.into_string(), [])).await
    }
}
