//! Replacing a conversation with a summary. What must not be lost is rebuilt from the files, so
//! the worst that a useless summary can do is lose detail. The journal keeps everything.

use anyhow::{Result, bail};

use super::calling::{Attempted, Streaming};
use super::{ModelLoop, history};
use crate::agent::facts::Recap;
use crate::member::Postponed;
use crate::model::{Conversation, FailureKind, Item};
use crate::os::signal;
use crate::prompt::{Prompt, Tag, system};
use crate::store::journal::{Effect, Record};
use crate::text;

const ASK: &str = "Your conversation is about to be replaced by a summary. Write it now, for yourself, and call no \
    tool: what was asked, what is done, what you learned (files, commands, decisions, errors), and what comes next.";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CompactionReason {
    /// It is getting long, or somebody asked, or the tools changed.
    Routine,
    /// The provider changed, and the new one cannot read the old one's replies.
    Foreign,
    /// The provider has refused it as too long, this many times in a row.
    Overflow(u32),
}

impl ModelLoop<'_> {
    pub(super) fn reason_to_compact(&self) -> Option<CompactionReason> {
        let state = self.member.state();
        let (context, window) = (state.conversation.head.as_ref()?, self.member.window.get());
        let size = context.size_tokens();
        let is_long = context.replies > 0 && size > window * 3 / 4 && size > context.base_tokens + window / 8;
        if context.setup.provider != self.setup().provider {
            return Some(CompactionReason::Foreign);
        }
        (is_long || state.conversation.compaction.is_some() || context.setup != *self.setup())
            .then_some(CompactionReason::Routine)
    }

    pub(super) async fn compact_for(&self, reason: CompactionReason) -> Result<()> {
        let member = self.member;
        let mut old = Conversation::clone(&*self.conversation()?);
        let unseen_images = history::unanswered_images(&member.journal.borrow())?;
        // What the model has not answered yet is carried over word for word.
        let answered =
            old.items.iter().rposition(|item| !matches!(item, Item::User(_))).map_or(0, |last| last + 1);
        let texts = old.items.split_off(answered).into_iter().filter_map(|item| match item {
            Item::User(content) => Some(content.text().into_owned()),
            _ => None,
        });
        let mut unanswered = text::join(texts, "\n\n");
        let halvings = if let CompactionReason::Overflow(tries) = reason { tries } else { 0 };

        let (surroundings, situate) = self.situate().await?;
        let mut parts = vec![system::identity(member, &surroundings)];
        if answered == 0 {
            let rest = system::split_identity(&unanswered).map_or("", |(_, rest)| rest.trim_start());
            let room = if halvings > 0 { rest.len() / 2 } else { rest.len() };
            unanswered = text::clip(rest, room).into_owned();
        } else {
            let Some(summary) =
                member.unless_interrupted(Box::pin(self.summarize(old, reason, halvings))).await
            else {
                return self.skip_if_idle().await;
            };
            let summary = text::clip(&summary?, member.max_mail_bytes() / 2).into_owned();
            let text = format!(
                "Your conversation so far was compacted.\n\n{summary}\n\n{}",
                Recap(member).facts(&unanswered).await?
            );
            parts.push(Prompt::text(text).on_own_lines().tagged(Tag::Summary, &[]));
        }
        parts.push(Prompt::from_journal(unanswered));
        self.begin_conversation(Prompt::join(parts, "\n\n")).await?;
        // Not after an overflow, which they may have caused.
        let images = unseen_images.into_iter().filter(|_| halvings == 0).map(Effect::Show);
        self.record(Record::note(Vec::from_iter(images.chain([situate])))).await
    }

    /// An interrupt ends a compaction that a person asked for, as it would end a turn.
    async fn skip_if_idle(&self) -> Result<()> {
        if !self.member.state().is_working() && !signal::is_stopping() {
            self.record(Record::note([Effect::SkipCompaction])).await?;
        }
        Ok(())
    }

    async fn summarize(
        &self,
        mut conversation: Conversation,
        reason: CompactionReason,
        mut halvings: u32,
    ) -> Result<String> {
        let ask = match self
            .member
            .state()
            .conversation
            .compaction
            .as_ref()
            .filter(|focus| !focus.trim().is_empty())
        {
            Some(focus) => format!("{ASK} Keep above all: {focus}"),
            None => ASK.to_owned(),
        };
        let ask = Prompt::text(ask).tagged(Tag::Compact, &[]);
        let window = self.member.window.get();
        let fits = self
            .member
            .state()
            .conversation
            .head
            .as_ref()
            .is_some_and(|context| context.size_tokens() < window * 19 / 20);
        // Asking at the end of the conversation as it is reads all of it from the cache.
        let mut as_it_is = reason == CompactionReason::Routine && fits;
        conversation.items.push(Item::User(ask.clone().into_string().into()));
        loop {
            if !as_it_is {
                // `conversation` is what was last refused, so each try has half as much as the one before.
                let most = (window as usize * 3 / 2).min(conversation.bytes() as usize);
                let room = if halvings > 0 { most / 2 } else { most };
                let transcript = format!(
                    "A transcript of your work so far:\n{}",
                    Recap(self.member).transcript(room.max(2000))?
                );
                let input = Prompt::join(
                    [system::identity(self.member, ""), Prompt::text(transcript), ask.clone()],
                    "\n\n",
                );
                conversation.tools = Vec::new();
                conversation.items = vec![Item::User(input.into_string().into())];
            }
            loop {
                match self.ask(&conversation, Streaming::Hidden).await? {
                    Attempted::TryAgain if self.member.is_steered() => bail!(Postponed),
                    Attempted::TryAgain => {}
                    Attempted::Reply(reply, _) if !reply.text.trim().is_empty() => return Ok(reply.text),
                    Attempted::Failed(failure) => match failure.kind {
                        FailureKind::Overflow | FailureKind::StaleThinking if halvings < 5 => break,
                        FailureKind::Refused if as_it_is => break,
                        FailureKind::Overflow | FailureKind::StaleThinking => return self.last_steps(),
                        _ => {
                            return Err(
                                self.give_up(format!("{}: {}", self.caller.client.model, failure.message))
                            );
                        }
                    },
                    Attempted::Reply(..) => return self.last_steps(),
                }
            }
            as_it_is = false;
            halvings += 1;
        }
    }

    fn last_steps(&self) -> Result<String> {
        Ok(format!("No summary could be had. The last steps:\n{}", Recap(self.member).transcript(4000)?))
    }
}
