//! Inside a turn: one model call, or one tool call, at a time.

use std::cell::Cell;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;

use super::calling::{Attempted, Streaming};
use super::{Agent, Flow, prompts};
use crate::model::{self, Failure, StopReason};
use crate::os::{crash, signal};
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::journal::{
    CallOutcome, CallRecord, Effect, PendingCalls, Record, ReplyRecord, TurnEnd, Waiting,
};
use crate::store::log::Unreadable;
use crate::store::task::TaskId;
use crate::team::{asking, exit, tasks};
use crate::text::Digest;
use crate::tools::Invocation;
use crate::tools::mail::show_inbox;

/// A task gets this many turns of `max_rounds`.
const TURNS_PER_TASK: u32 = 3;
const MAX_REPEATED_FAILURES: u32 = 10;
const UNKNOWN_OUTCOME: &str = "It was not run again, and its outcome is unknown; check before you repeat it";

/// The last call that failed, and how often in a row.
#[derive(Default)]
pub(super) struct Repeats(Cell<(Digest, u32)>);

impl Agent {
    /// Delivers mail, then asks the model for its next step.
    pub(super) async fn think(&self) -> Result<Flow> {
        let member = &self.member;
        self.learn_window().await?;
        self.member.unless_stopped(Box::pin(member.follow_user())).await?;
        let lost_task = member.state().task_id().filter(|_| member.held_task().is_none());
        if let Some(task) = lost_task {
            return self.let_go(task).await;
        }
        // Before the mail, which would otherwise count as read and get no answer.
        if member
            .state()
            .conversation
            .turn
            .as_ref()
            .is_some_and(|turn| turn.rounds >= member.settings.max_rounds)
        {
            return self.out_of_rounds().await;
        }
        // One batch for each model call, so that a flood cannot fill the window at once.
        if !self.has_full_plate() || self.member.has_urgent_mail() {
            let incoming_mail = member.incoming_mail(member.max_mail_bytes())?;
            let ends = incoming_mail.is_interrupt;
            if !incoming_mail.effects.is_empty() {
                self.tell(
                    show_inbox(member, &incoming_mail.messages, member.max_mail_bytes()),
                    incoming_mail.effects,
                )
                .await?;
                crash::point("receive.journalled");
            }
            if ends {
                return Ok(Flow::Continue);
            }
        }
        if let Some(reason) = self.reason_to_compact() {
            return self.compact(reason).await;
        }
        let conversation = self.conversation()?;
        let answer =
            self.member.unless_interrupted(self.ask(&conversation, Streaming::Shown)).await.transpose()?;
        drop(conversation);
        match answer {
            None | Some(Attempted::TryAgain) => Ok(Flow::Continue),
            Some(Attempted::Reply(reply, context_tokens)) => self.take_reply(reply, context_tokens).await,
            Some(Attempted::Failed(failure)) => self.take_failure(failure).await,
        }
    }

    /// Whether more than half a batch of input is waiting for the model's answer.
    fn has_full_plate(&self) -> bool {
        self.member
            .state()
            .conversation
            .turn
            .as_ref()
            .is_some_and(|turn| turn.unanswered_bytes > self.member.max_mail_bytes() / 2)
    }

    /// The board no longer gives the member its task: it was stopped, or somebody took it away.
    async fn let_go(&self, task: TaskId) -> Result<Flow> {
        let mut effects = vec![Effect::Drop];
        if self.member.state().conversation.turn.as_ref().is_some_and(|turn| !turn.for_mail) {
            effects.push(Effect::End(TurnEnd::Abandoned));
        }
        self.tell(prompts::reminder(&format!("Task {task} is no longer yours. Do no more on it.")), effects)
            .await?;
        Ok(Flow::Continue)
    }

    async fn out_of_rounds(&self) -> Result<Flow> {
        let member = &self.member;
        let rounds = member.settings.max_rounds;
        let held = member.state().protocol.task.clone();
        match held {
            None => self.record(Record::note([Effect::End(TurnEnd::CutOff)])).await?,
            Some(held) if held.extensions + 1 < TURNS_PER_TASK => {
                let text = format!(
                    "You have used {rounds} rounds, and task {} is still open. Go on, and finish it soon.",
                    held.id
                );
                self.tell(prompts::reminder(&text), [Effect::Extend]).await?;
            }
            Some(held) => {
                let progress = exit::progress(&member.journal.borrow(), held.id);
                let reason = format!(
                    "{} reached max_rounds ({rounds}) in {TURNS_PER_TASK} turns. {progress}",
                    member.name()
                );
                let action = self.turn_action();
                tasks::change(&member.team, member.name(), held.id, |task| {
                    if task.is_held_by(member.name()) {
                        tasks::fail(&member.team, task, &reason, &action)
                    } else {
                        Ok(())
                    }
                })?;
                let text = prompts::reminder(&format!(
                    "You ran out of rounds, so task {} has failed and is no longer yours.",
                    held.id
                ));
                self.tell(text, [Effect::Drop, Effect::End(TurnEnd::CutOff)]).await?;
            }
        }
        Ok(Flow::Continue)
    }

    async fn take_reply(&self, reply: model::Reply, context_tokens: u64) -> Result<Flow> {
        let model::Reply { text, calls, native, stop } = reply;
        self.caller.forget_failures();
        let was_empty_before =
            self.member.state().conversation.turn.as_ref().is_some_and(|turn| turn.empty_replies > 0);
        let follow_up = match stop {
            StopReason::Refused(reason) => {
                self.member.warn(&reason);
                return self
                    .record(Record::note([Effect::End(TurnEnd::Stuck(reason))]))
                    .await
                    .map(|()| Flow::Continue);
            }
            StopReason::MaxTokens => Some(prompts::reminder(
                "Your reply hit the output limit, and none of its tool calls ran. Go on, in smaller steps.",
            )),
            StopReason::Paused | StopReason::Discarded => Some(String::new()),
            StopReason::Done if native.is_null() && !was_empty_before => {
                Some(prompts::reminder("Your reply was empty. Go on, or say that you are done."))
            }
            StopReason::Done => None,
        };
        let calls = calls
            .into_iter()
            .map(|call| CallRecord { id: call.id, tool: call.name, arguments: call.arguments })
            .collect();
        crash::point("reply.received");
        let window = self.member.window.get();
        let reply = ReplyRecord { text, calls, native, context_tokens, window, follow_up };
        match self.record(Record::Reply(reply)).await {
            Err(error) if error.is::<Unreadable>() => {
                let follow_up = Some(prompts::reminder(
                    "Your reply was too long or too deeply nested to be kept, and none of its tool calls ran. Go on, more simply.",
                ));
                self.record(Record::Reply(ReplyRecord { window, follow_up, ..ReplyRecord::default() }))
                    .await?;
            }
            recorded => recorded?,
        }
        crash::point("reply.journalled");
        Ok(Flow::Continue)
    }

    async fn take_failure(&self, failure: Failure) -> Result<Flow> {
        let tries = self.caller.count_refusal();
        match failure {
            Failure::Overflow(_) if tries <= 3 => {
                self.compact(super::compaction::CompactionReason::Overflow(tries)).await
            }
            Failure::Overflow(message) => {
                self.fail(format!("{message}, even after compacting. Use a model with a larger window")).await
            }
            Failure::StaleThinking(_) if tries == 1 => {
                self.record(Record::note([Effect::ForgetThinking])).await.map(|()| Flow::Continue)
            }
            failure => self.fail(format!("{}: {}", self.caller.client.model, failure.message())).await,
        }
    }

    pub(super) async fn run_next_call(&self) -> Result<Flow> {
        let member = &self.member;
        // Loaded now if this is a restart, because it holds which files the member has seen.
        self.conversation()?;
        let Some(calls) = member.state().conversation.calls.clone() else { return Ok(Flow::Continue) };
        let entry = member.journal.borrow().entry_at(calls.reply_at)?;
        let Record::Reply(ReplyRecord { calls: list, .. }) = entry.event else {
            return Err(anyhow!("the journal was edited; restart with --fresh"));
        };
        let call = list
            .into_iter()
            .nth(calls.done)
            .ok_or_else(|| anyhow!("the journal was edited; restart with --fresh"))?;
        let id = ActionId(format!("{}.{}.{}.{}", member.name(), entry.time.0, calls.reply_at, calls.done));
        let attempt = if calls.running.is_some() { Attempt::Replay } else { Attempt::First };

        let subagent = |prompt| self.run_subagent(prompt, &id).boxed_local();
        let invocation = Invocation::new(member, id.clone(), attempt, Some(&subagent));
        let (result, outcome) = match self.excuse(&calls, &call) {
            Some(excuse) => (Err(anyhow!(excuse)), CallOutcome::Interrupted),
            None => match self.invoke(&invocation, &call).await? {
                Some(ended) => ended,
                None => return Ok(Flow::Continue),
            },
        };
        crash::point("tool.ran");
        let waiting = member.state().protocol.waiting.clone();
        if let Some(Waiting::Approval(request)) = waiting {
            asking::withdraw(&member.team, &request)?;
        }
        let (content, mut effects) = invocation.finish(&result);
        if self.repeats(&call, outcome) >= MAX_REPEATED_FAILURES {
            let reason = format!("the same {} call failed {MAX_REPEATED_FAILURES} times in a row", call.tool);
            effects.extend(member.break_loop(&reason, id.part("loop"))?);
            self.repeats.0.take();
        }
        self.record(Record::Result { call_id: call.id, tool: call.tool, content, outcome, effects }).await?;
        crash::point("result.journalled");
        Ok(Flow::Continue)
    }

    /// Why this call must not run, if it must not.
    fn excuse(&self, calls: &PendingCalls, call: &CallRecord) -> Option<String> {
        let state = self.member.state();
        if calls.in_doubt {
            return Some(format!("the record of this call was lost. {UNKNOWN_OUTCOME}"));
        }
        if calls.running.is_some() {
            let had_not_begun = matches!(state.protocol.waiting, Some(Waiting::Approval(_)))
                && call.tool != "subagent"
                && !calls.cancelled;
            let may_go_on = had_not_begun || self.member.reach(&call.tool).is_replayable();
            return (!may_go_on)
                .then(|| format!("this call was interrupted when your process ended. {UNKNOWN_OUTCOME}"));
        }
        let is_abandoned =
            state.conversation.turn.as_ref().is_some_and(|turn| turn.ending == Some(TurnEnd::Abandoned));
        drop(state);
        (calls.cancelled || is_abandoned || self.member.has_urgent_mail())
            .then(|| "not run, because you were interrupted".into())
    }

    /// `None` if the member is stopping and the call is left for its next process to finish.
    async fn invoke(
        &self,
        invocation: &Invocation<'_>,
        call: &CallRecord,
    ) -> Result<Option<(Result<String>, CallOutcome)>> {
        let member = &self.member;
        let reach = member.reach(&call.tool);
        member.record(&Record::Call { tool: call.tool.clone() }).await?;
        if reach.has_side_effects() {
            member.sync()?;
        }
        crash::point("tool.recorded");
        let awaits_approval = || matches!(member.state().protocol.waiting, Some(Waiting::Approval(_)));
        let mut running = std::pin::pin!(invocation.run(&call.tool, &call.arguments));
        let mut result = self.member.unless_interrupted(&mut running).await;
        if result.is_none() && signal::is_stopping() {
            // Said first: a second signal would leave no trace, and the death would count as a crash.
            let _ = member.record(&Record::Leaving(self.exit_for_signal())).await;
            if !awaits_approval() && call.tool != "spawn_teammate" {
                result = tokio::time::timeout(member.settings.stop_grace.0, running).await.ok();
            }
            if result.is_none() && (awaits_approval() || reach.is_replayable()) {
                return Ok(None);
            }
        }
        Ok(Some(match result {
            Some(Ok(text)) => (Ok(text), CallOutcome::Ok),
            Some(Err(error)) => (Err(error), CallOutcome::Error),
            None if awaits_approval() => (
                Err(anyhow!("not run: you were interrupted while it waited for approval")),
                CallOutcome::Interrupted,
            ),
            None => (Err(anyhow!("this call was interrupted. {UNKNOWN_OUTCOME}")), CallOutcome::Interrupted),
        }))
    }

    /// How many times in a row this very call has now failed.
    fn repeats(&self, call: &CallRecord, outcome: CallOutcome) -> u32 {
        let (last, count) = self.repeats.0.take();
        if outcome != CallOutcome::Error {
            return 0;
        }
        let this = Digest::of(format!("{} {}", call.tool, call.arguments));
        self.repeats.0.set((this, if this == last { count + 1 } else { 1 }));
        self.repeats.0.get().1
    }
}
