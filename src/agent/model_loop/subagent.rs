//! The `subagent` tool: one job in a conversation of its own. That has a journal too, so what was
//! paid for outlasts a kill or a pause for the budget.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, anyhow, bail, ensure};

use super::calling::{Attempted, Streaming};
use super::{ModelLoop, history};
use crate::agent::calls::{ReplyCache, UNKNOWN_OUTCOME};
use crate::member::{Member, Postponed, SeenFiles};
use crate::model::{Conversation, StopReason};
use crate::os::fs::Durability;
use crate::os::signal;
use crate::prompt::{Prompt, Tag, guidance, system};
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::journal;
use crate::store::journal::{CallOutcome, Effect, Journal, PendingCalls, Record, Turn};
use crate::store::log::{Timed, Unreadable};
use crate::tools::Invocation;

const OUT_OF_ROOM: &str = "You are out of room. Call no more tools; give your summary now.";

struct SubagentRun<'a> {
    member: &'a Member,
    journal: Journal,
    conversation: Conversation,
    reply: ReplyCache,
    /// What the subagent reads, the member has not seen, and the other way round.
    seen: SeenFiles,
}

impl SubagentRun<'_> {
    fn record(&mut self, record: &Record, durability: Durability) -> Result<()> {
        self.journal.append(record, durability)?;
        history::extend(self.member, &mut self.conversation, record);
        Ok(())
    }
}

impl ModelLoop<'_> {
    pub(super) async fn run_subagent(
        &self,
        prompt: String,
        id: &ActionId,
        attempt: Attempt,
    ) -> Result<String> {
        let member = self.member;
        let journal = journal::open_whole(member.team.subagent_journal(member.name(), id))?;
        let is_new = journal.state().conversation.head.is_none();
        ensure!(
            !is_new || attempt == Attempt::First,
            "this call was interrupted when your process ended. {UNKNOWN_OUTCOME}"
        );
        let mut seen = HashMap::new();
        let conversation = history::load(member, &journal, &mut seen)?;
        let mut run =
            SubagentRun { member, journal, conversation, reply: ReplyCache::default(), seen: seen.into() };
        if is_new {
            let guidance = guidance::news(member, &BTreeMap::new());
            run.record(&self.subagent_context(&prompt, guidance).await?, Durability::Cached)?;
        }

        loop {
            if signal::is_stopping() || member.is_steered() {
                bail!(Postponed);
            }
            if let Some(task) = member.lost_task() {
                bail!("the helper was stopped, because task {task} is no longer yours");
            }
            let state = run.journal.state().conversation.clone();
            let turn = state.turn.unwrap_or_default();
            if let Some(calls) = &state.calls {
                self.run_subagent_call(&mut run, calls, id).await?;
            } else if turn.ending.is_some() {
                return final_summary(&run.journal, &turn);
            } else if let Some(summary) = self.ask_subagent(&mut run, turn.rounds).await? {
                return Ok(summary);
            }
        }
    }

    async fn subagent_context(&self, job: &str, guidance: guidance::Guidance) -> Result<Record> {
        let member = self.member;
        let surroundings = self.surroundings.describe(member).await?;
        let identity = Prompt::text(format!("You are a helper of '{}'.\n{surroundings}", member.name()))
            .tagged(Tag::Identity, &[]);
        Ok(Record::Context {
            setup: self.setup().clone(),
            system: system::for_subagent(guidance.text).into_string(),
            tools: member.own_tools(true).into_iter().map(serde_json::to_value).collect::<Result<_, _>>()?,
            opening: Prompt::join([identity, Prompt::text(job)], "\n\n").into_string(),
            guidance: guidance.effects,
        })
    }

    /// Returns the summary if this had to be its last reply.
    async fn ask_subagent(&self, run: &mut SubagentRun<'_>, rounds: u32) -> Result<Option<String>> {
        let member = self.member;
        let is_full = run.conversation.bytes() / 3 > member.window.get() * 3 / 4;
        let is_last = rounds > 0 && (is_full || rounds + 1 >= member.settings.max_rounds);
        let was_told =
            run.journal.state().conversation.turn.as_ref().is_some_and(|turn| turn.unanswered_bytes > 0);
        if is_last && !was_told {
            run.record(&Record::input(Prompt::reminder(OUT_OF_ROOM).into_string(), []), Durability::Cached)?;
        }

        let (reply, context_tokens) =
            match member.unless_stopped(self.ask(&run.conversation, Streaming::Hidden)).await?? {
                Attempted::TryAgain => return Ok(None),
                Attempted::Failed(failure) if failure.is_about_images() && run.conversation.has_images() => {
                    return run.record(&self.forget_images(&failure), Durability::Cached).map(|()| None);
                }
                Attempted::Failed(failure) => bail!("the helper failed: {}", failure.message),
                Attempted::Reply(reply, context_tokens) => (reply, context_tokens),
            };
        if let StopReason::Refused(reason) = &reply.stop {
            bail!("the helper stopped: {reason}");
        }
        if is_last {
            ensure!(
                reply.calls.is_empty(),
                "the helper ran out of rounds or room. It last said: {}",
                reply.text
            );
            return Ok(Some(reply.text));
        }
        let record = self.reply_record(reply, context_tokens, run.journal.state());
        match run.record(&record, Durability::Cached) {
            Err(error) if error.is::<Unreadable>() => {
                run.record(&self.unreadable_reply(), Durability::Cached)?
            }
            recorded => recorded?,
        }
        Ok(None)
    }

    async fn run_subagent_call(
        &self,
        run: &mut SubagentRun<'_>,
        calls: &PendingCalls,
        id: &ActionId,
    ) -> Result<()> {
        let member = self.member;
        let (call, _) = run.reply.call(&run.journal, calls, 0)?;
        let may_have_run = calls.in_doubt || (calls.running.is_some() && !member.awaits_approval());
        let attempt = if may_have_run { Attempt::Replay } else { Attempt::First };
        let invocation =
            Invocation::of_subagent(member, id.part(calls.reply_at).part(calls.done), attempt, &run.seen);
        let result = if may_have_run {
            Err(anyhow!("this call was interrupted. {UNKNOWN_OUTCOME}"))
        } else {
            let acts = member.reach(&call.tool).has_side_effects();
            let _acting = acts.then(|| member.act_beside_others());
            run.journal.append(
                &Record::Call { tool: call.tool.clone() },
                if acts { Durability::Synced } else { Durability::Cached },
            )?;
            invocation.run(&call.tool, &call.arguments).await
        };

        let (mut content, mut effects) = invocation.finish(&call.tool, &result, false).await;
        guidance::for_call(member, &run.journal.state().conversation.instructions, &call)
            .append_to(&mut content, &mut effects);
        let (changes, effects): (Vec<_>, Vec<_>) =
            effects.into_iter().partition(|effect| matches!(effect, Effect::Change { .. }));
        // Changed files count for the member's task.
        if !changes.is_empty() {
            member.record(&Record::note(changes)).await?;
        }
        let outcome = if result.is_ok() { CallOutcome::Ok } else { CallOutcome::Error };
        run.record(
            &Record::Result { call_id: call.id, tool: call.tool, content, outcome, effects },
            Durability::Cached,
        )
    }
}

fn final_summary(journal: &Journal, turn: &Turn) -> Result<String> {
    match turn.closing_text_at.map(|at| journal.entry_at(at)).transpose()? {
        Some(Timed { event: Record::Reply(reply), .. }) => Ok(reply.text),
        _ => Ok(String::new()),
    }
}
