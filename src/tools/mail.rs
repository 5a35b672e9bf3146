//! Tools for mail.

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientCall, ClientTool};
use super::{Invocation, Reach, Tool};
use crate::config::Name;
use crate::member::mailbox::MAX_CHAIN_LENGTH;
use crate::store::approvals::{self, Approval, ApprovalKind};
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Chain, Message, MessageKind};
use crate::store::journal::Effect;
use crate::store::roster::Roster;
use crate::store::{Team, inbox};
use crate::team::view::MemberView;
use crate::{prompt, text};

/// Mail a teammate, "lead" or "user". It wakes them, so send no thanks or acknowledgements.
#[derive(Deserialize, JsonSchema)]
pub struct SendMessage {
    to: String,
    content: String,
    /// Do not wake them: it can wait for their next turn
    #[serde(default)]
    quiet: bool,
}

impl Tool for SendMessage {
    const NAME: &str = "send_message";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (team, quiet) = (&call.member.team, self.quiet);
        let to = self.recipient(team, call.member.name())?;
        let message = Message { quiet, ..call.compose(MessageKind::Message, self.content)? };
        let answer = send(team, &to, &message, call.attempt)?;
        if !quiet {
            call.effect(Effect::Ask(to));
        }
        Ok(answer)
    }
}

impl ClientTool for SendMessage {
    const DESCRIPTION: Option<&str> =
        Some("Mail a teammate. It wakes them, so send no thanks or acknowledgements.");

    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        let to = self.recipient(call.team, &Name::user())?;
        ensure!(!to.is_lead(), "you are the lead");
        check_answers_no_question(call.team, Some(&to))?;
        let message =
            Message { quiet: self.quiet, ..Message::new(MessageKind::Message, &Name::user(), self.content) };
        send(call.team, &to, &message, Attempt::First)
    }
}

impl SendMessage {
    fn recipient(&self, team: &Team, from: &Name) -> Result<Name> {
        let roster = Roster::read(team)?;
        let listed = |error| anyhow::anyhow!("{error}. The team is: {}", text::join(roster.names(), ", "));
        let to: Name = self.to.trim().trim_start_matches('@').parse().map_err(listed)?;
        roster.check_recipient(&to)?;
        ensure!(to != *from, "that is your own name");
        Ok(to)
    }
}

fn send(team: &Team, to: &Name, message: &Message, attempt: Attempt) -> Result<String> {
    let roster = Roster::read(team)?;
    inbox::send(team, to, message, attempt)?;
    Ok(match MemberView::why_queued(team, &roster, to) {
        Some(reason) => format!("Queued for {to}, {reason}."),
        None => format!("Sent to {to}."),
    })
}

/// Mail every teammate. Each one wakes and costs a model call, so use it rarely.
#[derive(Deserialize, JsonSchema)]
pub struct Broadcast {
    content: String,
}

impl Tool for Broadcast {
    const NAME: &str = "broadcast";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        send_to_all(&call.member.team, &call.compose(MessageKind::Broadcast, self.content)?, call.attempt)
    }
}

impl ClientTool for Broadcast {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        check_answers_no_question(call.team, None)?;
        send_to_all(
            call.team,
            &Message::new(MessageKind::Broadcast, &Name::user(), self.content),
            Attempt::First,
        )
    }
}

/// A client writes as `user`, so its mail would pass for the person's answer. `None` is everybody.
pub(super) fn check_answers_no_question(team: &Team, reader: Option<&Name>) -> Result<()> {
    let queue = approvals::open(team)?;
    let mut questions = queue.state().open().filter(|request| request.kind == ApprovalKind::Question);
    match questions.find(|question| reader.is_none_or(|reader| *reader == question.member)) {
        Some(Approval { member, id, .. }) => bail!(
            "not done: {member} waits for a person to answer question {id}. Tell your user, and try again afterwards"
        ),
        None => Ok(()),
    }
}

fn send_to_all(team: &Team, message: &Message, attempt: Attempt) -> Result<String> {
    let roster = Roster::read(team)?;
    roster.members.iter().try_for_each(|entry| inbox::send(team, &entry.name, message, attempt))?;
    Ok(format!("Sent to {}.", text::count(roster.members.len(), "teammate")))
}

/// Read new mail. It reaches you before each step anyway, so never poll with this.
#[derive(Deserialize, JsonSchema)]
pub struct ReadInbox {}

impl Tool for ReadInbox {
    const NAME: &str = "read_inbox";
    /// It is a prompt already.
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        // Less than fits, so that the result is never cut.
        let max_bytes = call.member.max_output_bytes() / 2;
        let mail = call.member.incoming_mail(max_bytes)?;
        let text = prompt::inbox(call.member, &mail.messages, max_bytes).into_string();
        call.effects.borrow_mut().extend(mail.effects);
        Ok(if text.is_empty() { "No new mail. End your turn to wait for it.".into() } else { text })
    }
}

impl ClientTool for ReadInbox {
    const DESCRIPTION: Option<&str> = Some("Read new mail. `wait` gives it too, so never poll with this.");

    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        Ok(text::unless_blank(take_users_mail(call.team)?).unwrap_or_else(|| "No new mail.".into()))
    }
}

/// One batch, which counts as read from now on.
pub fn take_users_mail(team: &Team) -> Result<String> {
    const MAX_BYTES: usize = 20_000;
    let mut shown = Vec::new();
    let has_more = inbox::read_batch_as_user(team, MAX_BYTES, |message, _| {
        shown.push(prompt::mail_for_client(message, MAX_BYTES));
        Ok(())
    })?;
    let has_more = has_more && inbox::unread_by_user(team)?.next().is_some();
    Ok(shown.join("\n") + if has_more { "\n[read_inbox has more]" } else { "" })
}

impl Invocation<'_> {
    /// Mail from this member, unless it would carry on an exchange that is getting nowhere.
    pub(super) fn compose(&self, kind: MessageKind, content: String) -> Result<Message> {
        let member = self.member;
        let mut chain = Chain::after(member.state().protocol.chain);
        if chain.length > MAX_CHAIN_LENGTH {
            if !member.anything_changed_since(chain.since) {
                let reason =
                    format!("{MAX_CHAIN_LENGTH} messages answered each other with no task or file changed");
                self.effects
                    .borrow_mut()
                    .extend(member.break_loop(&reason, ActionId(format!("loop.{}", chain.since.0)))?);
                bail!("not sent: {reason}, so you are paused");
            }
            chain = Chain::after(None);
        }
        let read_to = Some(member.state().conversation.cursor.offset);
        let message = Message::new(kind, member.name(), content).with_id(self.id.clone());
        Ok(Message { on_behalf_of: Some(member.on_behalf_of()), chain: Some(chain), read_to, ..message })
    }
}
