//! Running a reply's tool calls, and never one that acts twice.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, Stream, StreamExt};

use crate::member::{Member, Postponed};
use crate::os::clock::Timestamp;
use crate::os::{crash, signal};
use crate::prompt::guidance;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::journal::{CallOutcome, CallRecord, Journal, PendingCalls, Record, TurnEnd, Waiting};
use crate::store::log::Timed;
use crate::team::asking;
use crate::text::Digest;
use crate::tools::{ASK_USER, Invocation, Reach};

const MAX_REPEATED_FAILURES: u32 = 10;
const MAX_SIDE_BY_SIDE: usize = 8;
pub(super) const UNKNOWN_OUTCOME: &str =
    "It was not run again, and its outcome is unknown; check before you repeat it";

#[derive(Default)]
pub(super) struct CallMemory {
    reply: ReplyCache,
    /// The last call that failed, and how often in a row.
    repeats: Cell<(Digest, u32)>,
}

/// The calls of the reply at some offset. Reading them again for each call would be quadratic.
#[derive(Default)]
pub(super) struct ReplyCache(RefCell<Option<(u64, Timed<Vec<CallRecord>>)>>);

impl ReplyCache {
    /// The call that is `ahead` of the next, and when its reply was journalled.
    pub fn call(
        &self,
        journal: &Journal,
        calls: &PendingCalls,
        ahead: usize,
    ) -> Result<(CallRecord, Timestamp)> {
        const EDITED: &str = "the journal was edited; restart with --fresh";
        let mut cached = self.0.borrow_mut();
        let reply = match cached.take() {
            Some((at, reply)) if at == calls.reply_at => reply,
            _ => match journal.entry_at(calls.reply_at)? {
                Timed { time, event: Record::Reply(reply) } => Timed { time, event: reply.calls },
                _ => bail!(EDITED),
            },
        };
        let next = (reply.event.get(calls.done + ahead).context(EDITED)?.clone(), reply.time);
        if calls.done + 1 < calls.total {
            *cached = Some((calls.reply_at, reply));
        }
        Ok(next)
    }
}

struct NextCall {
    record: CallRecord,
    id: ActionId,
    attempt: Attempt,
}

pub(super) type StartSubagent<'a> =
    &'a dyn Fn(String, ActionId, Attempt) -> LocalBoxFuture<'a, Result<String>>;

pub(super) struct CallRunner<'a> {
    pub member: &'a Member,
    pub memory: &'a CallMemory,
    pub subagent: StartSubagent<'a>,
    /// Hears of each result once it is in the journal.
    pub on_result: &'a dyn Fn(&Record),
    pub may_end_turn: bool,
}

impl CallRunner<'_> {
    /// Runs the next call, and beside it those after it that can. The journal has them one after
    /// another all the same: a read can be run again, and a subagent goes on from its own journal.
    pub async fn run(&self) -> Result<()> {
        let member = self.member;
        let batch = self.next_calls()?;
        let subagents: Vec<_> = batch
            .iter()
            .map(|call| |prompt| (self.subagent)(prompt, call.id.clone(), call.attempt).boxed_local())
            .collect();
        let invocations: Vec<_> = (batch.iter().zip(&subagents))
            .map(|(call, subagent)| {
                Invocation::of_member(member, call.id.clone(), call.attempt, subagent, self.may_end_turn)
            })
            .collect();
        let acts = batch.iter().any(|call| member.reach(&call.record.tool).has_side_effects());
        // None starts before the first is awaited.
        let mut running: FuturesOrdered<_> = (batch.iter().zip(&invocations))
            .map(|(call, invocation)| invocation.run(&call.record.tool, &call.record.arguments))
            .collect();

        for (call, invocation) in batch.iter().zip(&invocations) {
            let (result, outcome) = match self.reason_not_to_run(call) {
                Some(reason) => (Err(anyhow!(reason)), CallOutcome::Interrupted),
                None => match self.invoke(&call.record, acts, &mut running).await {
                    Err(error) if batch.len() > 1 && error.is::<Postponed>() => {
                        // Those beside it stop by themselves, once their commands have ended.
                        let mut rest = std::pin::pin!(running.count());
                        if member.unless_interrupted(&mut rest).await.is_none() && signal::is_stopping() {
                            let _ = tokio::time::timeout(member.settings.stop_grace.0, rest).await;
                        }
                        return Err(error);
                    }
                    invoked => invoked?,
                },
            };
            if outcome == CallOutcome::Interrupted {
                drop(running);
                return self.record_result(call, invocation, &result, outcome).await;
            }
            self.record_result(call, invocation, &result, outcome).await?;
        }
        Ok(())
    }

    fn next_calls(&self) -> Result<Vec<NextCall>> {
        let member = self.member;
        let Some(calls) = member.state().conversation.calls.clone() else { return Ok(Vec::new()) };
        let runs_beside_others = |tool: &str| match member.reach(tool) {
            Reach::Reads => true,
            // A member has one request to the user at a time.
            Reach::Resumes => !member.may_ask_user(),
            Reach::Acts | Reach::Team | Reach::Own => false,
        };
        let mut batch: Vec<NextCall> = Vec::new();
        for ahead in 0..calls.total.saturating_sub(calls.done).clamp(1, MAX_SIDE_BY_SIDE) {
            let (record, replied) = self.memory.reply.call(&member.journal.borrow(), &calls, ahead)?;
            if batch.first().is_some_and(|first| {
                !runs_beside_others(&first.record.tool) || !runs_beside_others(&record.tool)
            }) {
                break;
            }
            let id = ActionId(format!(
                "{}.{}.{}.{}",
                member.name(),
                replied.0,
                calls.reply_at,
                calls.done + ahead
            ));
            let attempt =
                if ahead == 0 && calls.running.is_some() { Attempt::Replay } else { Attempt::First };
            batch.push(NextCall { record, id, attempt });
        }
        Ok(batch)
    }

    async fn record_result(
        &self,
        call: &NextCall,
        invocation: &Invocation<'_>,
        result: &Result<String>,
        outcome: CallOutcome,
    ) -> Result<()> {
        let CallRecord { id: call_id, tool, .. } = call.record.clone();
        crash::point("tool.ran");
        if let Some(request) = self.member.state().protocol.waiting.as_ref().and_then(Waiting::request) {
            asking::withdraw(&self.member.team, request)?;
        }
        let (mut content, mut effects) =
            invocation.finish(&tool, result, outcome == CallOutcome::Interrupted).await;
        guidance::for_call(self.member, &self.member.state().conversation.instructions, &call.record)
            .append_to(&mut content, &mut effects);
        if self.count_repeats(&call.record, outcome) >= MAX_REPEATED_FAILURES {
            let reason = format!("the same {tool} call failed {MAX_REPEATED_FAILURES} times in a row");
            effects.extend(self.member.break_loop(&reason, call.id.part("loop"))?);
            self.memory.repeats.take();
        }
        let record = Record::Result { call_id, tool, content, outcome, effects };
        self.member.record(&record).await?;
        (self.on_result)(&record);
        crash::point("result.journalled");
        Ok(())
    }

    fn reason_not_to_run(&self, call: &NextCall) -> Option<String> {
        let member = self.member;
        let calls = member.state().conversation.calls.clone()?;
        if calls.in_doubt {
            return Some(format!("the record of this call was lost. {UNKNOWN_OUTCOME}"));
        }
        if calls.is_overtaken && call.record.tool != ASK_USER {
            return Some("not run, because you wrote it before the user's answer".into());
        }
        let ending = self.member.state().conversation.turn.as_ref().and_then(|turn| turn.ending.clone());
        let is_interrupted =
            calls.cancelled || ending == Some(TurnEnd::Abandoned) || member.has_urgent_mail();
        let lost_task = member.lost_task();
        let is_unwanted = is_interrupted || lost_task.is_some();
        let reach = member.reach(&call.record.tool);
        let ran_beside_others =
            reach == Reach::Resumes && member.team.subagent_journal(member.name(), &call.id).exists();
        let was_begun = calls.running.is_some() || ran_beside_others;
        match reach {
            Reach::Resumes if was_begun => {
                is_unwanted.then(|| format!("this call was interrupted. {UNKNOWN_OUTCOME}"))
            }
            // A call that waited for approval had done nothing yet.
            _ if !was_begun || member.awaits_approval() => match lost_task {
                Some(task) => Some(format!("not run, because task {task} is no longer yours")),
                None => is_interrupted.then(|| "not run, because you were interrupted".into()),
            },
            Reach::Team | Reach::Own => None,
            _ => Some(format!("this call was interrupted when your process ended. {UNKNOWN_OUTCOME}")),
        }
    }

    /// Fails with [`Postponed`] if the call is left to be taken up again.
    async fn invoke(
        &self,
        call: &CallRecord,
        any_acts: bool,
        results: &mut (impl Stream<Item = Result<String>> + Unpin),
    ) -> Result<(Result<String>, CallOutcome)> {
        let member = self.member;
        let reach = member.reach(&call.tool);
        member.record(&Record::Call { tool: call.tool.clone() }).await?;
        if any_acts {
            member.sync()?;
        }
        crash::point("tool.recorded");

        let mut running =
            results.next().map(|result| result.unwrap_or_else(|| Err(anyhow!("the call was lost"))));
        let mut result = member.unless_interrupted(&mut running).await;
        if result.is_none() && signal::is_stopping() {
            // Said first: a second signal would leave no trace, and the death would count as a crash.
            let _ = member.record(&Record::Leaving(member.exit_for_signal())).await;
            if !self.member.awaits_approval() {
                result = tokio::time::timeout(member.settings.stop_grace.0, running).await.ok();
            }
            if result.is_none() && (self.member.awaits_approval() || reach.is_replayable()) {
                bail!(Postponed);
            }
        }
        let interrupted = |text: String| Ok((Err(anyhow!(text)), CallOutcome::Interrupted));
        match result {
            Some(Ok(text)) => Ok((Ok(text), CallOutcome::Ok)),
            Some(Err(error)) if error.is::<Postponed>() => Err(error),
            Some(Err(error)) => Ok((Err(error), CallOutcome::Error)),
            None if self.member.awaits_approval() && reach != Reach::Resumes => {
                interrupted("not run: you were interrupted while it waited for approval".into())
            }
            None => interrupted(format!("this call was interrupted. {UNKNOWN_OUTCOME}")),
        }
    }

    /// How many times in a row this very call has now failed.
    fn count_repeats(&self, call: &CallRecord, outcome: CallOutcome) -> u32 {
        let (last, count) = self.memory.repeats.take();
        if outcome != CallOutcome::Error {
            return 0;
        }
        let this = Digest::of(format!("{} {}", call.tool, call.arguments));
        let count = if this == last { count + 1 } else { 1 };
        self.memory.repeats.set((this, count));
        count
    }
}
