//! Replacing a conversation with a summary. What must not be lost is rebuilt from the files, so
//! the worst that a useless summary can do is lose detail. The journal keeps everything.

use anyhow::Result;

use crate::agent::Agent;
use crate::agent::Flow;
use crate::agent::calling::Attempted;
use crate::agent::calling::Streaming;
use crate::agent::prompts;
use crate::config::Boss;
use crate::config::Name;
use crate::model::Conversation;
use crate::model::Failure;
use crate::model::Item;
use crate::store::approvals;
use crate::store::journal::Effect;
use crate::store::journal::Journal;
use crate::store::journal::MemberState;
use crate::store::journal::Record;
use crate::store::task::Task;
use crate::text;
use crate::text::inert;
use crate::tools::tasks::briefing;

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

impl Agent {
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

    pub(super) async fn compact_between_turns(&self) -> Result<Flow> {
        match self.reason_to_compact() {
            Some(reason)
                if self
                    .member
                    .state()
                    .conversation
                    .head
                    .as_ref()
                    .is_some_and(|context| context.replies > 0) =>
            {
                self.compact(reason).await
            }
            _ => self.record(Record::note([Effect::SkipCompaction])).await.map(|()| Flow::Continue),
        }
    }

    pub(super) async fn compact(&self, reason: CompactionReason) -> Result<Flow> {
        let mut old = Conversation::clone(&*self.conversation()?);
        // What the model has not answered yet is carried over word for word.
        let answered =
            old.items.iter().rposition(|item| !matches!(item, Item::User(_))).map_or(0, |last| last + 1);
        let texts = old.items.split_off(answered).into_iter().filter_map(|item| {
            if let Item::User(content) = item { Some(content.text().into_owned()) } else { None }
        });
        let mut unanswered = text::join(texts, "\n\n");
        let halvings = if let CompactionReason::Overflow(tries) = reason { tries } else { 0 };
        if answered == 0 {
            let rest = unanswered.split_once("</identity>").map_or("", |(_, rest)| rest.trim_start());
            unanswered = text::clip(rest, rest.len() >> u32::from(halvings > 0)).into_owned();
        }
        let mut parts = vec![prompts::identity(&self.member)?];
        if answered > 0 {
            let summary = match self
                .member
                .unless_interrupted(Box::pin(self.summarize(old, reason, halvings)))
                .await
                .transpose()?
            {
                None => return self.skip_if_idle().await,
                Some(Err(failure)) => {
                    return self.fail(format!("{}: {}", self.caller.client.model, failure.message())).await;
                }
                Some(Ok(summary)) => summary,
            };
            let facts = self.facts(&unanswered)?;
            let summary = text::clip(&summary, self.member.max_mail_bytes() / 2);
            parts.push(format!(
                "<summary>\nYour conversation so far was compacted.\n\n{}\n\n{facts}\n</summary>",
                inert(&summary)
            ));
        }
        parts.push(unanswered);
        self.begin_conversation(parts.join("\n\n").trim_end().to_owned()).await?;
        Ok(Flow::Continue)
    }

    /// An interrupt ends a compaction that a person asked for, as it would end a turn.
    async fn skip_if_idle(&self) -> Result<Flow> {
        if !self.member.state().is_working() && !crate::os::signal::is_stopping() {
            self.record(Record::note([Effect::SkipCompaction])).await?;
        }
        Ok(Flow::Continue)
    }

    async fn summarize(
        &self,
        mut conversation: Conversation,
        reason: CompactionReason,
        mut halvings: u32,
    ) -> Result<Result<String, Failure>> {
        let focus =
            self.member.state().conversation.compaction.clone().filter(|focus| !focus.trim().is_empty());
        let ask = format!(
            "<compact>{ASK}{}</compact>",
            focus.map(|focus| format!(" Keep above all: {}", inert(&focus))).unwrap_or_default()
        );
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
        conversation.items.push(Item::User(ask.clone().into()));
        loop {
            if !as_it_is {
                let room = (window as usize * 3 / 2).min(conversation.bytes() as usize) >> halvings.min(1);
                let transcript = inert(&self.transcript(room.max(2000))?);
                let text = format!(
                    "{}\n\nA transcript of your work so far:\n{transcript}\n\n{ask}",
                    prompts::identity(&self.member)?
                );
                (conversation.tools, conversation.items) = (Vec::new(), vec![Item::User(text.into())]);
            }
            loop {
                match self.ask(&conversation, Streaming::Hidden).await? {
                    Attempted::TryAgain => {}
                    Attempted::Reply(reply, _) if !reply.text.trim().is_empty() => return Ok(Ok(reply.text)),
                    Attempted::Failed(Failure::Overflow(_) | Failure::StaleThinking(_)) if halvings < 5 => {
                        break;
                    }
                    Attempted::Failed(failure @ Failure::Fatal { .. }) => return Ok(Err(failure)),
                    _ => {
                        return Ok(Ok(format!(
                            "No summary could be had. The last steps:\n{}",
                            self.transcript(4000)?
                        )));
                    }
                }
            }
            (as_it_is, halvings) = (false, halvings + 1);
        }
    }

    /// The conversation as plain text that any provider can read: its start and its end.
    fn transcript(&self, max_bytes: usize) -> Result<String> {
        let mut lines = Vec::new();
        for record in self.records()? {
            match record? {
                Record::Context { opening: text, .. } | Record::Input { text, .. } if !text.is_empty() => {
                    lines.push(text::clip(&text, 8000).into_owned())
                }
                Record::Reply(reply) => {
                    lines.extend(
                        (!reply.text.is_empty())
                            .then(|| format!("You said: {}", text::clip(&reply.text, 4000))),
                    );
                    lines.extend(reply.calls.iter().map(|call| {
                        format!("You called {} {}", call.tool, text::clip(&call.arguments, 1000))
                    }));
                }
                Record::Result { content, .. } => {
                    lines.push(format!("Result: {}", text::clip(&content, 2000)))
                }
                _ => {}
            }
        }
        Ok(text::clip(&lines.join("\n"), max_bytes).into_owned())
    }

    /// The goal, the task and the open requests, as the files have them now.
    fn facts(&self, carried_over: &str) -> Result<String> {
        let member = &self.member;
        let (state, room) = (member.state().clone(), member.max_mail_bytes() / 3);
        let instruction = |journal: &Journal, at: Option<u64>| {
            let record = journal.entry_at(at?).ok()?.event;
            let messages = record.deliveries().flat_map(|delivery| &delivery.messages);
            let orders = messages.filter(|message| message.boss().is_some() && message.is_text());
            Some(inert(&text::clip(
                &member.shell.keys.redact(&text::join(orders.map(|message| &message.content), "\n")),
                room,
            )))
        };
        let leads = Journal::open(member.team.journal(&Name::lead()))?;
        let mut facts: Vec<(&str, String)> = Vec::new();
        let candidates = [
            ("The team's goal", instruction(&leads, leads.state().conversation.goal_at)),
            ("Your first instruction", instruction(&member.journal.borrow(), state.conversation.goal_at)),
            (
                "Your latest instruction",
                instruction(&member.journal.borrow(), state.conversation.instruction_at),
            ),
        ];
        for (label, text) in candidates.into_iter().filter_map(|(label, text)| Some((label, text?))) {
            if !carried_over.contains(&text) && facts.iter().all(|(_, known)| *known != text) {
                facts.push((label, text));
            }
        }
        let task = member.held_task().and_then(|id| Task::read(&member.team, id).ok());
        facts.extend(task.map(|task| ("You hold", briefing(&member.team, &task, room))));
        facts.extend(self.open_requests(&state, room)?.into_iter().map(|request| ("Open", request)));
        Ok(text::join(facts.iter().map(|(label, text)| format!("{label}: {text}")), "\n"))
    }

    fn open_requests(&self, state: &MemberState, room: usize) -> Result<Vec<String>> {
        let queue = approvals::open(&self.member.team)?;
        let (queue, name) = (queue.state(), self.member.name());
        let mut open: Vec<String> =
            state.protocol.jobs.iter().map(|job| format!("your background job {job} is running")).collect();
        open.extend(state.protocol.plan.iter().map(|id| format!("your plan {id} waits for its verdict")));
        open.extend(queue.has_approved_plan(name).then(|| "your plan is approved".into()));
        open.extend(
            state
                .protocol
                .dismissal
                .iter()
                .map(|id| format!("shutdown request {id} waits for your shutdown_response")),
        );
        let is_running = |teammate| crate::store::member_lock::holder(&self.member.team, teammate).is_some();
        let asked = state.protocol.shutdown_requests.iter().filter(|(teammate, _)| is_running(teammate));
        open.extend(asked.map(|(teammate, id)| format!("you sent {teammate} shutdown request {id}")));
        let plans = queue.open_for(Boss::Lead).filter(|_| name.is_lead());
        open.extend(plans.map(|plan| {
            format!(
                "plan {} of {} waits for your plan_approval: {}",
                plan.id,
                plan.member,
                inert(&text::clip(&plan.detail, room / 2))
            )
        }));
        Ok(open)
    }
}
