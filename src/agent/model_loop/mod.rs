//! Our own way to run a turn: ask a model, run its tool calls, and ask again.

mod calling;
mod compaction;
mod history;
mod meter;
mod spending;
mod subagent;

use std::collections::BTreeSet;

use anyhow::Result;
use calling::{Attempted, Caller, Streaming};

use compaction::CompactionReason;
use futures_util::FutureExt;
use history::LoadedConversation;

use super::calls::{CallMemory, CallRunner};
use super::runner::{CannotGoOn, TurnRunner};
use crate::member::Member;
use crate::model::{Client, Failure, FailureKind, Reply, StopReason};
use crate::os::crash;
use crate::prompt::guidance::Guidance;
use crate::prompt::{Prompt, Surroundings, Tag, guidance, system};
use crate::store::journal::{CallRecord, Effect, MemberState, Record, ReplyRecord, TurnEnd};
use crate::store::log::Unreadable;
use crate::store::users_folder;

pub struct ModelLoop<'a> {
    member: &'a Member,
    caller: Caller,
    history: LoadedConversation,
    calls: CallMemory,
    surroundings: Surroundings,
}

impl<'a> ModelLoop<'a> {
    pub fn new(member: &'a Member, client: Client) -> Result<Self> {
        let caller = Caller::new(client, member)?;
        Ok(Self {
            member,
            caller,
            history: LoadedConversation::default(),
            calls: CallMemory::default(),
            surroundings: Surroundings::default(),
        })
    }
}

impl TurnRunner for ModelLoop<'_> {
    fn model_name(&self) -> String {
        self.caller.client.model.to_string()
    }

    async fn prepare(&self) -> Result<()> {
        self.learn_window().await
    }

    async fn tell(&self, mut input: Prompt, mut effects: Vec<Effect>) -> Result<()> {
        if !input.is_empty() {
            if self.member.state().conversation.head.is_none() {
                self.member.seen.borrow_mut().clear();
                self.begin_conversation(Prompt::default()).await?;
            }
            if self.member.state().conversation.head.as_ref().is_some_and(|head| head.is_empty) {
                let (surroundings, situate) = self.situate().await?;
                input = Prompt::join([system::identity(self.member, &surroundings), input], "\n\n");
                effects.push(situate);
            }
        }
        self.record(Record::input(input.into_string(), effects)).await
    }

    async fn answer(&self) -> Result<()> {
        let stamp = users_folder::stamp(&self.member.team);
        let is_new_goal = stamp.is_some() && stamp != self.member.state().conversation.caught_up_at;
        if self.member.mcp_servers().next().is_some() && !self.offer_new_tools(is_new_goal).await? {
            return Ok(());
        }
        if let Some(reason) = self.reason_to_compact() {
            return self.compact_for(reason).await;
        }
        self.tell_of_new_surroundings().await?;
        if is_new_goal {
            let Guidance { text, effects } =
                guidance::news(self.member, &self.member.state().conversation.instructions);
            let text = if text.is_empty() { text } else { text.tagged(Tag::Reminder, &[]) };
            self.record(Record::input(text.into_string(), effects)).await?;
        }
        let conversation = self.conversation()?;
        let answer =
            self.member.unless_interrupted(self.ask(&conversation, Streaming::Shown)).await.transpose()?;
        // Or adding the reply would copy it.
        drop(conversation);
        match answer {
            None | Some(Attempted::TryAgain) => Ok(()),
            Some(Attempted::Reply(reply, context_tokens)) => self.take_reply(reply, context_tokens).await,
            Some(Attempted::Failed(failure)) => self.take_failure(failure).await,
        }
    }

    async fn run_next_call(&self) -> Result<()> {
        // Loaded now if this is a restart, because it holds which files the member has seen.
        let may_end_turn = !self.caller.client.has_scripted_reply(&*self.conversation()?);
        let subagent =
            &|prompt, id, attempt| async move { self.run_subagent(prompt, &id, attempt).await }.boxed_local();
        let on_result = &|record: &Record| self.take_in(record);
        CallRunner { member: self.member, memory: &self.calls, subagent, on_result, may_end_turn }.run().await
    }

    async fn compact(&self) -> Result<()> {
        let has_replies = self.member.state().conversation.head.as_ref().is_some_and(|head| head.replies > 0);
        match self.reason_to_compact().filter(|_| has_replies) {
            Some(reason) => self.compact_for(reason).await,
            None => self.record(Record::note([Effect::SkipCompaction])).await,
        }
    }

    fn rest(&self) -> Result<()> {
        self.shrink();
        self.caller.spending.flush()
    }
}

impl ModelLoop<'_> {
    /// Where the member is, and the effect that says that it knows.
    async fn situate(&self) -> Result<(String, Effect)> {
        let digest = self.surroundings.digest(self.member).await?;
        Ok((Box::pin(self.surroundings.describe(self.member)).await?, Effect::Situate(digest)))
    }

    /// A conversation's tools cannot change, so new ones take a compaction. False if the member was interrupted.
    async fn offer_new_tools(&self, is_new_goal: bool) -> Result<bool> {
        let offered: BTreeSet<String> =
            self.conversation()?.tools.iter().map(|tool| tool.name.clone()).collect();
        let found = self
            .member
            .unless_interrupted(Box::pin(self.member.has_new_mcp_tools(&offered, is_new_goal)))
            .await;
        if found == Some(true) && self.member.state().conversation.compaction.is_none() {
            self.record(Record::note([Effect::Compact { focus: String::new() }])).await?;
        }
        Ok(found.is_some())
    }

    async fn tell_of_new_surroundings(&self) -> Result<()> {
        let now = self.surroundings.digest(self.member).await?;
        if self.member.state().conversation.surroundings == Some(now) {
            return Ok(());
        }
        let (surroundings, situate) = self.situate().await?;
        let text = crate::prompt::new_surroundings(&surroundings);
        self.record(Record::input(text.into_string(), [situate])).await
    }

    async fn take_reply(&self, reply: Reply, context_tokens: u64) -> Result<()> {
        self.caller.forget_refusals();
        if let StopReason::Refused(reason) = reply.stop {
            self.member.warn(&reason);
            return self.record(Record::note([Effect::End(TurnEnd::Stuck(reason))])).await;
        }
        crash::point("reply.received");
        let record = self.reply_record(reply, context_tokens, &self.member.state());
        match self.record(record).await {
            Err(error) if error.is::<Unreadable>() => self.record(self.unreadable_reply()).await?,
            recorded => recorded?,
        }
        crash::point("reply.journalled");
        Ok(())
    }

    fn reply_record(&self, reply: Reply, context_tokens: u64, before: &MemberState) -> Record {
        let Reply { text, calls, native, stop } = reply;
        let was_empty_before = before.conversation.turn.as_ref().is_some_and(|turn| turn.empty_replies > 0);
        let follow_up = match stop {
            StopReason::MaxTokens => Some(Prompt::reminder(
                "Your reply hit the output limit, and none of its tool calls ran. Go on, in smaller steps.",
            )),
            StopReason::Paused | StopReason::Discarded => Some(Prompt::default()),
            StopReason::Done if native.is_null() && !was_empty_before => {
                Some(Prompt::reminder("Your reply was empty. Go on, or say that you are done."))
            }
            StopReason::Done | StopReason::Refused(_) => None,
        };
        let calls = calls.into_iter().map(|call| CallRecord {
            id: call.id,
            tool: call.name,
            arguments: call.arguments,
        });
        Record::Reply(ReplyRecord {
            text,
            calls: calls.collect(),
            native,
            context_tokens,
            window: self.member.window.get(),
            follow_up: follow_up.map(Prompt::into_string),
        })
    }

    /// Stands in for a reply that the journal cannot hold.
    fn unreadable_reply(&self) -> Record {
        let text = "Your reply was too long or too deeply nested to be kept, and none of its tool calls ran. Go on, more simply.";
        let follow_up = Some(Prompt::reminder(text).into_string());
        Record::Reply(ReplyRecord { window: self.member.window.get(), follow_up, ..ReplyRecord::default() })
    }

    async fn take_failure(&self, failure: Failure) -> Result<()> {
        let tries = self.caller.count_refusal();
        match failure.kind {
            FailureKind::Overflow if tries <= 3 => self.compact_for(CompactionReason::Overflow(tries)).await,
            FailureKind::Overflow => Err(self.give_up(format!(
                "{}, even after compacting. Use a model with a larger window",
                failure.message
            ))),
            FailureKind::StaleThinking if tries == 1 => {
                self.record(Record::note([Effect::ForgetThinking])).await
            }
            _ if failure.is_about_images() && self.conversation()?.has_images() => {
                self.record(self.forget_images(&failure)).await
            }
            // No list has every server's words for an overflow.
            FailureKind::Refused
                if self.has_grown_large()? && !self.caller.has_guessed_overflow.replace(true) =>
            {
                self.member.warn(format_args!(
                    "{}: {}. Compacting, in case the conversation is too long for it",
                    self.model_name(),
                    failure.message
                ));
                self.compact_for(CompactionReason::Overflow(tries)).await
            }
            _ => Err(self.give_up(format!("{}: {}", self.model_name(), failure.message))),
        }
    }

    fn forget_images(&self, refusal: &Failure) -> Record {
        self.member.warn(format_args!(
            "{}: {}. Going on without the images",
            self.model_name(),
            refusal.message
        ));
        let text =
            format!("The provider refused the images so far, which are now left out: {}", refusal.message);
        Record::input(Prompt::reminder(text).into_string(), [Effect::ForgetImages, Effect::ForgetThinking])
    }

    fn has_grown_large(&self) -> Result<bool> {
        const LARGE_BYTES: u64 = 8000;
        let conversation = self.conversation()?;
        let was_accepted =
            self.member.state().conversation.head.as_ref().is_some_and(|head| head.replies > 0);
        Ok(was_accepted && conversation.bytes() - conversation.bytes_before(0) >= LARGE_BYTES)
    }

    /// The lead is resumed by mail, and then starts its counts again.
    fn give_up(&self, reason: String) -> anyhow::Error {
        self.caller.forget_failures();
        CannotGoOn(reason).into()
    }
}
