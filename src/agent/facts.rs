//! What outlasts a compaction whatever its summary says, rebuilt from the files.

use anyhow::Result;

use crate::config::Boss;
use crate::member::Member;
use crate::prompt::Prompt;
use crate::store::approvals::ApprovalKind;
use crate::store::inbox::message::Message;
use crate::store::journal::{Journal, MemberState, Record};
use crate::store::task::{Task, TaskStatus};
use crate::store::{approvals, inbox, lines, member_lock};
use crate::team::board_view::BoardView;
use crate::{prompt, text};

const SHORT_MESSAGE_BYTES: usize = 2000;

pub(super) struct Recap<'a>(pub &'a Member);

impl Recap<'_> {
    /// The goal, the user's words, the board, the task and the open requests.
    pub async fn facts(&self, carried_over: &str) -> Result<String> {
        let member = self.0;
        let (state, room) = (member.state().clone(), member.max_mail_bytes() / 3);
        let instruction = |journal: &Journal, at| prompt::instruction(member, journal, at, room);

        let mut facts: Vec<(&str, String)> = Vec::new();
        let candidates = [
            (
                "From the lead's conversation",
                (!member.name().is_lead()).then(|| prompt::goal(member, room)).flatten(),
            ),
            (
                if member.name().is_lead() { "The team's goal" } else { "Your first instruction" },
                instruction(&member.journal.borrow(), state.conversation.goal_at),
            ),
            (
                "Your latest instruction",
                instruction(&member.journal.borrow(), state.conversation.instruction_at),
            ),
        ];
        for (label, text) in candidates.into_iter().filter_map(|(label, text)| Some((label, text?))) {
            if !carried_over.contains(Prompt::text(&text).as_str())
                && facts.iter().all(|(_, known)| *known != text)
            {
                facts.push((label, text));
            }
        }
        let is_known = |words: &str| {
            facts.iter().any(|(_, known)| known == words)
                || carried_over.contains(Prompt::text(words).on_own_lines().as_str())
        };
        let users_words = self.users_words(&state, room, is_known)?;
        // Before the latest instruction, which may overrule them.
        let at =
            facts.iter().position(|(label, _)| *label == "Your latest instruction").unwrap_or(facts.len());
        facts.splice(at..at, users_words.into_iter().map(|words| ("The user said", words)));
        facts.extend(self.board(room / 2)?.map(|board| ("The board", board)));
        if let Some(task) = member.held_task().and_then(|id| Task::read(&member.team, id).ok()) {
            facts.push(("You hold", prompt::task(member, &task, room).await));
        }
        facts.extend(self.open_requests(&state, room)?.into_iter().map(|request| ("Open", request)));
        Ok(text::join(facts.iter().map(|(label, text)| format!("{label}: {text}")), "\n"))
    }

    /// The short messages that the user has sent this member, oldest first. If they do not all fit, the newest do.
    fn users_words(
        &self,
        state: &MemberState,
        mut room: usize,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let (member, conversation) = (self.0, &state.conversation);
        let path = member.team.inbox(member.name());
        let mut all = Vec::new();
        for line in inbox::inbox_lines(lines::open(&path)?, conversation.first_mail_at)? {
            let line = line?;
            let is_short = |message: &Message| {
                message.boss() == Some(Boss::User)
                    && message.is_text()
                    && message.content.len() <= SHORT_MESSAGE_BYTES
            };
            let message = line
                .message
                .ok()
                .filter(|message| line.start < conversation.cursor.offset && is_short(message));
            all.extend(message.map(|message| member.shell.keys.redact(&message.content)));
        }
        let (mut kept, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for words in all.iter().rev().filter(|words| seen.insert(*words) && !is_known(words)) {
            let Some(left) = room.checked_sub(words.len() + 16) else {
                kept.push(format!("[earlier messages, which are in {}]", path.display()));
                break;
            };
            room = left;
            kept.push(words.clone());
        }
        kept.reverse();
        Ok(kept)
    }

    /// What is open or has failed first, and then the newest of the rest.
    fn board(&self, mut room: usize) -> Result<Option<String>> {
        let view = BoardView::read(&self.0.team)?;
        let (mut ids, over): (Vec<_>, Vec<_>) = view
            .summaries()
            .partition(|(_, task)| task.status.is_open() || task.status == TaskStatus::Failed);
        ids.extend(over.into_iter().rev());
        let mut lines = std::collections::BTreeMap::new();
        for task in ids.iter().filter_map(|(id, _)| Task::read(&self.0.team, *id).ok()) {
            let line = view.line(&task);
            let Some(left) = room.checked_sub(line.len()) else { break };
            room = left;
            lines.insert(task.id, line);
        }
        let more = if lines.len() < ids.len() { "\n[task_list has more]" } else { "" };
        Ok((!ids.is_empty()).then(|| format!("\n{}{more}", text::join(lines.values(), "\n"))))
    }

    fn open_requests(&self, state: &MemberState, room: usize) -> Result<Vec<String>> {
        let queue = approvals::open(&self.0.team)?;
        let (queue, name) = (queue.state(), self.0.name());
        let mut open: Vec<String> =
            state.protocol.jobs.iter().map(|job| format!("your background job {job} is running")).collect();
        open.extend(state.protocol.servers.iter().map(|job| format!("your server, job {job}, is running")));
        open.extend(state.protocol.plan.iter().map(|id| format!("your plan {id} waits for its verdict")));
        open.extend(queue.has_approved_plan(name).then(|| "your plan is approved".into()));
        open.extend(
            state
                .protocol
                .dismissal
                .iter()
                .map(|id| format!("shutdown request {id} waits for your shutdown_response")),
        );
        let is_running = |teammate| member_lock::holder(&self.0.team, teammate).is_some();
        let asked = state.protocol.shutdown_requests.iter().filter(|(teammate, _)| is_running(teammate));
        open.extend(asked.map(|(teammate, id)| format!("you sent {teammate} shutdown request {id}")));
        let to_plan = name.is_lead() && queue.lead_needs_plan();
        open.extend(
            to_plan.then(|| "you may only read until the user approves a plan; use submit_plan".into()),
        );
        for review in self.0.owed_reviews()? {
            open.push(format!(
                "review {} waits for your review_task: {}",
                review.id,
                text::clip(&review.detail, room / 2)
            ));
        }
        let plans =
            queue.open_for(Boss::Lead).filter(|plan| name.is_lead() && plan.kind == ApprovalKind::Plan);
        open.extend(plans.map(|plan| {
            format!(
                "plan {} of {} waits for your plan_approval: {}",
                plan.id,
                plan.member,
                text::clip(&plan.detail, room / 2)
            )
        }));
        Ok(open)
    }

    /// The conversation as plain text that any provider can read: its start and its end.
    pub fn transcript(&self, max_bytes: usize) -> Result<String> {
        let mut lines = Vec::new();
        for record in self.0.journal.borrow().present_records()? {
            match record? {
                Record::Context { opening: text, .. } | Record::Input { text, .. } if !text.is_empty() => {
                    lines.push(text::clip(&text, 8000).into_owned())
                }
                Record::Reply(reply) => {
                    if !reply.text.is_empty() {
                        lines.push(format!("You said: {}", text::clip(&reply.text, 4000)));
                    }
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
}
