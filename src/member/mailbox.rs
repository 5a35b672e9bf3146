//! A member's own inbox: what is waiting in it, taking it in, and not mailing in circles.

use std::cell::{Ref, RefCell};
use std::fs::File;

use anyhow::Result;

use super::Member;
use crate::config::{Boss, Name};
use crate::os::clock::Timestamp;
use crate::os::watch::Watch;
use crate::store::events::{self, EventKind};
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::inbox::{self, Attempt, Batch};
use crate::store::journal::{Effect, Halt, MemberState, TurnEnd};
use crate::store::{Team, lines};
use crate::team::pending_mail::{Pending, PendingMail};
use crate::workspace;

pub const MAX_CHAIN_LENGTH: u32 = 20;

pub struct Mailbox {
    /// The inbox, and whatever else has to wake the member.
    pub watch: Watch,
    pending: RefCell<PendingMail>,
}

/// Unread mail, ready to be journalled.
pub struct IncomingMail {
    /// Those that are for the model.
    pub messages: Vec<Message>,
    pub effects: Vec<Effect>,
    pub has_waking_mail: bool,
    pub is_interrupt: bool,
}

impl Mailbox {
    pub(super) fn open(team: &Team, name: &Name) -> Self {
        // Made before it is watched, or everybody's mail would wake us in the meantime.
        let _ = File::create_new(team.inbox(name));
        let watch = Watch::new([team.inbox(name), team.life_lock(name)]);
        Self { watch, pending: RefCell::default() }
    }
}

impl Member {
    pub fn pending_mail(&self) -> Result<Ref<'_, PendingMail>> {
        self.mailbox.pending.borrow_mut().refresh(
            &self.team,
            self.name(),
            self.state().conversation.cursor,
        )?;
        Ok(self.mailbox.pending.borrow())
    }

    pub fn has_urgent_mail(&self) -> bool {
        self.pending_mail().is_ok_and(|mail| mail.has(Pending::Urgent))
    }

    /// Also returns if a folder of the team is gone, which the main loop then finds.
    pub(super) async fn urgent_mail(&self) {
        // A request that was just made is written by a task of its own, which goes first.
        tokio::task::yield_now().await;
        loop {
            self.mailbox.watch.changed().await;
            if self.has_urgent_mail() || self.check_folders().is_err() {
                return;
            }
        }
    }

    /// Runs `work`, and drops it if mail comes that wants an answer. For what may wait minutes for others.
    pub async fn unless_mailed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mail = async {
            // One of its own, since the mailbox's is being waited on for urgent mail.
            let watch = Watch::new([self.team.inbox(self.name())]);
            while !self.pending_mail().is_ok_and(|mail| mail.has(Pending::Waking)) {
                watch.changed().await;
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = mail => None,
        }
    }

    /// Takes the next batch of mail. Nothing counts as read until its effects are journalled.
    pub fn incoming_mail(&self, max_bytes: usize) -> Result<IncomingMail> {
        let (name, state) = (self.name(), self.state());
        let cursor = state.conversation.cursor;
        let unread = self.mailbox.pending.borrow_mut().unread(&self.team, name, cursor)?;
        let Batch { delivery, offsets, problems } =
            inbox::batch_of(unread, &self.team, name, cursor, max_bytes)?;
        for problem in problems {
            self.warn(problem);
        }
        let has_waking_mail = delivery.messages.iter().any(|message| message.wakes(name));
        let mut mail =
            IncomingMail { messages: Vec::new(), effects: Vec::new(), has_waking_mail, is_interrupt: false };
        let mut starts_afresh = false;
        for (message, offset) in delivery.messages.iter().zip(offsets) {
            match &message.kind {
                MessageKind::Interrupt if message.boss().is_some() => {
                    mail.is_interrupt = true;
                    starts_afresh = message.fresh && message.boss() == Some(Boss::User);
                }
                MessageKind::Compact if message.boss().is_some() => {
                    mail.effects.push(Effect::Compact { focus: message.content.clone() })
                }
                _ if message.dismisses(name) && state.process.is_bound_by(offset, message.sent()) => {
                    let id = message.request_id.clone().unwrap_or_else(|| RequestId(offset.to_string()));
                    mail.effects.push(Effect::Dismiss(id.clone()));
                    if state.is_working() || has_waking_mail {
                        mail.messages.push(Message { request_id: Some(id), ..message.clone() });
                    }
                }
                _ if message.is_text() || answers_own_request(&state, message) => {
                    let mut shown = message.clone();
                    for image in &message.images {
                        let (note, effect) = self
                            .offer_image(*image)
                            .unwrap_or_else(|error| (format!("[An image is not shown: {error}]"), None));
                        shown.content += &format!("\n{note}");
                        mail.effects.extend(effect);
                    }
                    mail.messages.push(shown);
                }
                // Stale, unsolicited or misdirected: it changes nothing.
                _ => {}
            }
        }
        if delivery.cursor != state.conversation.cursor
            || !delivery.messages.is_empty()
            || !delivery.skipped.is_empty()
        {
            mail.effects.insert(0, Effect::Mail(delivery));
        }
        // One that finds the member idle has no turn to end.
        if mail.is_interrupt && state.is_working() {
            mail.effects.push(Effect::Interrupt);
        }
        if starts_afresh {
            mail.effects.push(Effect::StartAfresh);
        }
        Ok(mail)
    }

    /// Whether the sender's inbox has mail of ours beyond what it had read when it wrote this.
    pub fn has_crossed(&self, message: &Message) -> bool {
        let later = || {
            inbox::inbox_lines(
                lines::open(&self.team.inbox(&message.from.parse().ok()?)).ok()?,
                message.read_to?,
            )
            .ok()
        };
        let is_ours = |mail: Message| mail.from == self.name().as_str() && mail.is_text() && !mail.quiet;
        message.read_to.is_some()
            && later().is_some_and(|later| later.flatten().flat_map(|line| line.message).any(is_ours))
    }

    /// Whether a task or a file has changed, which shows that a long exchange is getting somewhere.
    pub fn anything_changed_since(&self, time: Timestamp) -> bool {
        let board_changed_at = self.team.tasks_dir().metadata().and_then(|meta| meta.modified());
        if board_changed_at.is_ok_and(|at| Timestamp::from(at) > time) {
            return true;
        }
        let worktrees = std::fs::read_dir(self.team.worktrees_dir()).into_iter().flatten().flatten();
        let mut folders =
            [self.team.root().to_owned()].into_iter().chain(worktrees.map(|entry| entry.path()));
        folders.any(|dir| workspace::changed_since(&dir, time).next().is_some())
    }

    /// Tells whoever gave the work, once for each `id`, and returns the effects that pause the member.
    pub fn break_loop(&self, reason: &str, id: ActionId) -> Result<[Effect; 2]> {
        let boss = if self.name().is_lead() { Boss::User } else { self.state().protocol.boss };
        self.pause(boss, reason, id)
    }

    pub fn pause(&self, boss: Boss, reason: &str, id: ActionId) -> Result<[Effect; 2]> {
        let name = self.name();
        let notice = format!("{name} is paused: {reason}. A message from the lead or the user resumes it.");
        inbox::send(&self.team, &boss.name(), &Message::notice(id, &notice), Attempt::Replay)?;
        let what = match boss {
            Boss::User => EventKind::NeedsUser { id: None, kind: None, reason: notice },
            Boss::Lead => EventKind::Warning { message: notice },
        };
        events::publish(&self.team, name, what);
        Ok([Effect::End(TurnEnd::Abandoned), Effect::Halt(Halt::Looping(reason.into()))])
    }
}

fn answers_own_request(state: &MemberState, message: &Message) -> bool {
    let asked =
        message.from.parse().ok().and_then(|teammate| state.protocol.shutdown_requests.get(&teammate));
    message.kind == MessageKind::ShutdownResponse && asked.is_some() && asked == message.request_id.as_ref()
}
