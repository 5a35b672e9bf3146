//! Running a reply's tool calls, one at a time, and never one that acts twice.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::FutureExt;

use super::ModelLoop;
use crate::member::Postponed;
use crate::os::clock::Timestamp;
use crate::os::{crash, signal};
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::journal::{CallOutcome, CallRecord, Journal, PendingCalls, Record, TurnEnd, Waiting};
use crate::store::log::Timed;
use crate::team::asking;
use crate::text::Digest;
use crate::tools::{Invocation, Reach};

const MAX_REPEATED_FAILURES: u32 = 10;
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
    /// The next call, and when its reply was journalled.
    pub fn next_call(&self, journal: &Journal, calls: &PendingCalls) -> Result<(CallRecord, Timestamp)> {
        const EDITED: &str = "the journal was edited; restart with --fresh";
        let mut cached = self.0.borrow_mut();
        let reply = match cached.take() {
            Some((at, reply)) if at == calls.reply_at => reply,
            _ => match journal.entry_at(calls.reply_at)? {
                Timed { time, event: Record::Reply(reply) } => Timed { time, event: reply.calls },
                _ => bail!(EDITED),
            },
        };
        let next = (reply.event.get(calls.done).context(EDITED)?.clone(), reply.time);
        if calls.done + 1 < calls.total {
            *cached = Some((calls.reply_at, reply));
        }
        Ok(next)
    }
}

impl ModelLoop<'_> {
    pub(super) async fn run_call(&self) -> Result<()> {
        let member = self.member;
        // Loaded now if this is a restart, because it holds which files the member has seen.
        self.conversation()?;
        let Some(calls) = member.state().conversation.calls.clone() else { return Ok(()) };
        let (call, replied) = self.calls.reply.next_call(&member.journal.borrow(), &calls)?;
        let id = ActionId(format!("{}.{}.{}.{}", member.name(), replied.0, calls.reply_at, calls.done));
        let attempt = if calls.running.is_some() { Attempt::Replay } else { Attempt::First };
        let subagent = |prompt| self.run_subagent(prompt, &id, attempt).boxed_local();
        let invocation = Invocation::new(member, id.clone(), attempt, Some(&subagent));

        let (result, outcome) = match self.reason_not_to_run(&calls, &call) {
            Some(reason) => (Err(anyhow!(reason)), CallOutcome::Interrupted),
            None => self.invoke(&invocation, &call).await?,
        };
        crash::point("tool.ran");
        self.withdraw_request()?;

        let (content, mut effects) = invocation.finish(&call.tool, &result).await;
        if self.count_repeats(&call, outcome) >= MAX_REPEATED_FAILURES {
            let reason = format!("the same {} call failed {MAX_REPEATED_FAILURES} times in a row", call.tool);
            effects.extend(member.break_loop(&reason, id.part("loop"))?);
            self.calls.repeats.take();
        }
        self.record(Record::Result { call_id: call.id, tool: call.tool, content, outcome, effects }).await?;
        crash::point("result.journalled");
        Ok(())
    }

    fn withdraw_request(&self) -> Result<()> {
        match &self.member.state().protocol.waiting {
            Some(Waiting::Approval(request)) => asking::withdraw(&self.member.team, request),
            _ => Ok(()),
        }
    }

    fn reason_not_to_run(&self, calls: &PendingCalls, call: &CallRecord) -> Option<String> {
        if calls.in_doubt {
            return Some(format!("the record of this call was lost. {UNKNOWN_OUTCOME}"));
        }
        let ending = self.member.state().conversation.turn.as_ref().and_then(|turn| turn.ending.clone());
        let is_unwanted =
            calls.cancelled || ending == Some(TurnEnd::Abandoned) || self.member.has_urgent_mail();
        let was_begun = calls.running.is_some();
        match self.member.reach(&call.tool) {
            Reach::Resumes if was_begun => {
                is_unwanted.then(|| format!("this call was interrupted. {UNKNOWN_OUTCOME}"))
            }
            // A call that waited for approval had done nothing yet.
            _ if !was_begun || self.member.awaits_approval() => {
                is_unwanted.then(|| "not run, because you were interrupted".into())
            }
            Reach::Team | Reach::Own => None,
            _ => Some(format!("this call was interrupted when your process ended. {UNKNOWN_OUTCOME}")),
        }
    }

    /// Fails with [`Postponed`] if the call is left to be taken up again.
    async fn invoke(
        &self,
        invocation: &Invocation<'_>,
        call: &CallRecord,
    ) -> Result<(Result<String>, CallOutcome)> {
        let member = self.member;
        let reach = member.reach(&call.tool);
        member.record(&Record::Call { tool: call.tool.clone() }).await?;
        if reach.has_side_effects() {
            member.sync()?;
        }
        crash::point("tool.recorded");

        let mut running = std::pin::pin!(invocation.run(&call.tool, &call.arguments));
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
        let (last, count) = self.calls.repeats.take();
        if outcome != CallOutcome::Error {
            return 0;
        }
        let this = Digest::of(format!("{} {}", call.tool, call.arguments));
        let count = if this == last { count + 1 } else { 1 };
        self.calls.repeats.set((this, count));
        count
    }
}
