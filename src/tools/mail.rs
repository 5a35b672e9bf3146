//! Tools for mail, and mail as a model is shown it.

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Desk, Invocation, Reach, Tool};
use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::events::{self, Happening};
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::{self, Attempt, Batch};
use crate::store::journal::{Effect, Ending, Halt};
use crate::store::member::Member;
use crate::store::message::{Chain, Kind, Message};
use crate::store::roster::Roster;
use crate::store::view::MemberView;
use crate::text::{self, inert};
use crate::workspace::{self, Capture};

const MAX_CHAIN_LENGTH: u32 = 20;

/// Mail a teammate, "lead" or "user". It wakes them, so send no thanks or acknowledgements.
#[derive(Deserialize, JsonSchema)]
pub struct SendMessage {
    to: String,
    content: String,
}

impl Tool for SendMessage {
    const NAME: &str = "send_message";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let team = &call.desk.team;
        let roster = Roster::read(team)?;
        let listed = |error| anyhow::anyhow!("{error}. The team is: {}", text::join(roster.names(), ", "));
        let to: Name = self.to.trim().trim_start_matches('@').parse().map_err(listed)?;
        roster.check_recipient(&to)?;
        ensure!(to != *call.desk.name(), "that is your own name");
        inbox::send(team, &to, &call.compose(Kind::Message, self.content)?, call.attempt)?;
        Ok(match MemberView::why_queued(team, &roster, &to) {
            Some(reason) => format!("Queued for {to}, {reason}."),
            None => format!("Sent to {to}."),
        })
    }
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
        let team = &call.desk.team;
        let (message, roster) = (call.compose(Kind::Broadcast, self.content)?, Roster::read(team)?);
        roster.members.iter().try_for_each(|seat| inbox::send(team, &seat.name, &message, call.attempt))?;
        Ok(format!("Sent to {}.", text::count(roster.members.len(), "teammate")))
    }
}

/// Read new mail. It reaches you before each step anyway, so never poll with this.
#[derive(Deserialize, JsonSchema)]
pub struct ReadInbox {}

impl Tool for ReadInbox {
    const NAME: &str = "read_inbox";
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        // Less than fits, so that the result is never cut.
        let Intake { text, effects, .. } = call.desk.intake(call.desk.max_output_bytes() / 2)?;
        call.effects.borrow_mut().extend(effects);
        Ok(if text.is_empty() { "No new mail. End your turn to wait for it.".into() } else { text })
    }
}

impl Invocation<'_> {
    /// Mail from this member, unless it would carry on an exchange that is getting nowhere.
    pub(super) fn compose(&self, kind: Kind, content: String) -> Result<Message> {
        let desk = self.desk;
        let mut chain = Chain::after(desk.state().chain);
        if chain.length > MAX_CHAIN_LENGTH {
            if !desk.anything_changed_since(chain.since) {
                let reason =
                    format!("{MAX_CHAIN_LENGTH} messages answered each other with no task or file changed");
                self.effects
                    .borrow_mut()
                    .extend(desk.break_loop(&reason, ActionId(format!("loop.{}", chain.since.0)))?);
                bail!("not sent: {reason}, so you are paused");
            }
            chain = Chain::after(None);
        }
        let message = Message::new(kind, desk.name(), content).with_id(self.id.clone());
        Ok(Message { on_behalf_of: Some(desk.on_behalf_of()), chain: Some(chain), ..message })
    }
}

/// Unread mail, ready to be journalled.
pub struct Intake {
    /// Empty if there is nothing for the model.
    pub text: String,
    pub effects: Vec<Effect>,
    pub has_waking_mail: bool,
    pub is_interrupt: bool,
}

impl Desk {
    fn anything_changed_since(&self, time: Timestamp) -> bool {
        let board_changed = self
            .team
            .tasks_dir()
            .metadata()
            .and_then(|meta| meta.modified())
            .is_ok_and(|at| Timestamp::from(at) > time);
        let worktrees = std::fs::read_dir(self.team.worktrees_dir())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        board_changed
            || [self.team.root().to_owned()]
                .into_iter()
                .chain(worktrees)
                .any(|dir| workspace::changed_since(&dir, time).next().is_some())
    }

    /// Tells whoever gave the work, once for each `id`, and returns the effects that pause the member.
    pub fn break_loop(&self, reason: &str, id: ActionId) -> Result<[Effect; 2]> {
        let name = self.name();
        let boss = if name.is_lead() { Name::user() } else { self.state().boss.name() };
        let notice = format!("{name} is paused: {reason}. A message from the lead or the user resumes it.");
        inbox::send(&self.team, &boss, &Message::notice(id, &notice), Attempt::Replay)?;
        let what = if boss.is_user() {
            Happening::NeedsUser { id: None, reason: notice }
        } else {
            Happening::Warning { message: notice }
        };
        events::publish(&self.team, name, what);
        Ok([Effect::End(Ending::Abandoned), Effect::Halt(Halt::Looping(reason.into()))])
    }

    /// Takes the next batch of mail. Nothing counts as read until its effects are journalled.
    pub fn intake(&self, max_bytes: usize) -> Result<Intake> {
        let (name, state) = (self.name(), self.state());
        let Batch { delivery, offsets, problems } =
            inbox::next_batch(&self.team, name, state.cursor, max_bytes)?;
        problems.iter().for_each(|problem| self.warn(problem));
        let (mut shown, mut effects, mut is_interrupt) = (String::new(), Vec::new(), false);
        for (message, offset) in delivery.messages.iter().zip(offsets) {
            match &message.kind {
                Kind::Interrupt if message.boss().is_some() => is_interrupt = true,
                Kind::Compact if message.boss().is_some() => {
                    effects.push(Effect::Compact { focus: message.content.clone() })
                }
                _ if message.dismisses(name) && state.is_bound_by(offset, message.sent()) => {
                    let request_id =
                        message.request_id.clone().unwrap_or_else(|| RequestId(offset.to_string()));
                    effects.push(Effect::Dismiss(request_id.clone()));
                    if state.is_working() || delivery.messages.iter().any(|message| message.wakes(name)) {
                        shown += &self
                            .show(&Message { request_id: Some(request_id), ..message.clone() }, max_bytes);
                    }
                }
                _ if message.is_text() || answers_own_request(&state, message) => {
                    shown += &self.show(message, max_bytes)
                }
                // Stale, unsolicited or misdirected: it changes nothing.
                _ => {}
            }
        }
        let has_waking_mail = delivery.messages.iter().any(|message| message.wakes(name));
        if delivery.cursor != state.cursor || !delivery.messages.is_empty() || !delivery.skipped.is_empty() {
            effects.insert(0, Effect::Mail(delivery));
        }
        effects.extend(is_interrupt.then_some(Effect::End(Ending::Abandoned)));
        let text = if shown.is_empty() { shown } else { format!("<inbox>\n{shown}</inbox>") };
        Ok(Intake { text, effects, has_waking_mail, is_interrupt })
    }

    fn show(&self, message: &Message, max_bytes: usize) -> String {
        let attribute = |value: &str| text::one_line(value, 64).replace(['"', '<', '>'], "'");
        let kind = message.meaning();
        let mut tag =
            format!("from=\"{}\" type=\"{}\"", attribute(&message.from), attribute(&kind.to_string()));
        tag.extend(message.request_id.as_ref().map(|id| format!(" request_id=\"{}\"", attribute(&id.0))));
        tag.extend(message.approve.map(|approve| format!(" approve=\"{approve}\"")));
        let content = message.plan.as_ref().filter(|_| message.is_plan_request()).unwrap_or(&message.content);
        let spill = (content.len() > max_bytes).then(|| self.spill_path(&ActionId(content.clone())));
        let mut capture = Capture::new(max_bytes, spill, &self.shell.keys);
        capture.push(content.as_bytes());
        format!("<message {tag}>\n{}\n</message>\n", inert(&capture.finish()))
    }
}

fn answers_own_request(state: &Member, message: &Message) -> bool {
    let asked = message.from.parse().ok().and_then(|teammate| state.shutdown_requests.get(&teammate));
    message.kind == Kind::ShutdownResponse && asked.is_some() && asked == message.request_id.as_ref()
}
