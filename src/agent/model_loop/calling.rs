//! Asking the model: paying for each request, and waiting out what can be retried.

use std::cell::Cell;

use anyhow::Result;

use super::ModelLoop;
use super::meter::Meter;
use super::spending::Spending;
use crate::member::Member;
use crate::model::{
    self, Client, Conversation, Failure, FailureKind, Item, Reply, Request, StopReason, probe,
};
use crate::store::journal::{Effect, Record, Waiting};
use crate::text::Digest;

const TRIES_IF_NEVER_ANSWERED: u32 = 3;
/// How many failures in a row are paid for before the member fails.
const PAID_TRIES: u32 = 5;
const PAID_TRIES_IN_OUTAGE: u32 = 20;

/// Below this, the tools and one file leave no room to work.
const SMALL_WINDOW: u64 = 16_000;
const MIN_MAX_TOKENS: u64 = 256;

pub(super) struct Caller {
    pub client: Client,
    pub spending: Spending,
    knows_window: Cell<bool>,
    /// Grows when a reply is cut off, and shrinks if the server refuses it.
    max_tokens: Cell<u64>,
    failures: Cell<u32>,
    paid_failures: Cell<u32>,
    /// As of the last attempt.
    pub is_unreachable: Cell<bool>,
    /// It was compacted on a guess, and the server has accepted no reply of its own since.
    pub has_guessed_overflow: Cell<bool>,
    refusals: Cell<u32>,
}

pub(super) enum Attempted {
    /// With the size of the conversation that now includes it, or 0 if the provider did not say.
    Reply(Reply, u64),
    /// The wait is over. Mail may have come, so the caller builds its request afresh.
    TryAgain,
    Failed(Failure),
}

struct FailedAttempt {
    max_tokens: u64,
    is_paid: bool,
    has_output: bool,
}

impl Caller {
    pub fn new(client: Client, member: &Member) -> Result<Self> {
        member.window.set(member.window.get().min(client.facts.window.unwrap_or(u64::MAX)));
        member.max_image_bytes.set(client.facts.max_image_bytes());
        Ok(Self {
            spending: Spending::open(&member.team, client.account())?,
            knows_window: Cell::new(false),
            max_tokens: Cell::new(if client.facts.window.is_some() { 32_000 } else { 16_000 }),
            failures: Cell::new(0),
            paid_failures: Cell::new(0),
            is_unreachable: Cell::new(false),
            has_guessed_overflow: Cell::new(false),
            refusals: Cell::new(0),
            client,
        })
    }

    /// Counts requests in a row that were refused for what they held.
    pub fn count_refusal(&self) -> u32 {
        self.refusals.update(|count| count + 1);
        self.refusals.get()
    }

    fn allow_longer_replies(&self) {
        self.max_tokens.update(|limit| (limit * 2).min(64_000));
    }

    /// After any reply. The paid failures still count: one that outran its limit is no success.
    pub fn forget_refusals(&self) {
        self.refusals.set(0);
    }

    pub fn forget_failures(&self) {
        self.failures.set(0);
        self.paid_failures.set(0);
        self.has_guessed_overflow.set(false);
        self.refusals.set(0);
    }
}

/// Whether attached terminals see the reply arrive.
#[derive(PartialEq)]
pub(super) enum Streaming {
    Shown,
    Hidden,
}

impl ModelLoop<'_> {
    /// Finds the true window of a server that would cut a long conversation without a word.
    pub(super) async fn learn_window(&self) -> Result<()> {
        let (member, client) = (&self.member, &self.caller.client);
        if self.caller.knows_window.get() {
            return Ok(());
        }
        if let Some(window) = self.member.unless_stopped(Box::pin(probe::ollama_window(client))).await? {
            member.window.set(member.window.get().min(window.max(1000)));
            if window < SMALL_WINDOW {
                member.warn(format_args!(
                    "Ollama gives {} a window of only {window} tokens, so it will be compacted often. Start Ollama with OLLAMA_CONTEXT_LENGTH=32768",
                    client.model.id
                ));
            }
        }
        if client.facts.is_priced_below_list {
            member.warn(format_args!(
                "the budget counts {} at a price from [prices] that is below its list price",
                client.model
            ));
        }
        self.caller.knows_window.set(true);
        Ok(())
    }

    /// One attempt, with whatever waiting comes before or after it. It fails with [`Postponed`] if the
    /// budget has no room.
    pub(super) async fn ask(&self, conversation: &Conversation, streaming: Streaming) -> Result<Attempted> {
        let (member, caller) = (self.member, &self.caller);
        let longest = caller.client.facts.longest_reply.unwrap_or(u64::MAX).min(member.window.get() / 4);
        let wanted = caller.max_tokens.get().min(longest).max(MIN_MAX_TOKENS);
        let Some(allowance) = self.reserve(conversation, wanted).await? else {
            return Ok(Attempted::TryAgain);
        };
        // During an outage the status stays `waiting` until an answer comes.
        if member.state().protocol.waiting.is_some() && caller.failures.get() == 0 {
            member.record(&Record::note([Effect::Resume])).await?;
        }
        let request = Request {
            conversation,
            max_tokens: allowance.reply_tokens,
            max_bytes: allowance
                .is_reserved
                .then_some(allowance.reply_tokens * super::meter::BYTES_PER_TOKEN),
            effort: member.profile.effort.or(member.settings.effort),
        };
        let mut meter = Meter::start(member, caller, allowance, conversation.bytes(), streaming);
        let result = caller.client.complete(&request, &mut meter).await;
        meter.stop(&result);
        caller
            .is_unreachable
            .set(result.as_ref().is_err_and(|failure| failure.kind == FailureKind::Unreachable));
        if let Some(usd) = meter.usage.usd.filter(|_| caller.client.facts.rates.is_none()) {
            caller.spending.note_price(meter.usage, usd);
        }
        let counted = meter.usage.input + meter.usage.output;
        let attempt = FailedAttempt {
            max_tokens: request.max_tokens,
            is_paid: meter.is_paid(),
            has_output: meter.output_bytes > 0,
        };
        drop(meter);
        match result {
            Ok(reply) => {
                caller.failures.set(0);
                caller.spending.note_size(conversation, counted);
                if conversation.items.iter().any(|item| matches!(item, Item::Assistant(_))) {
                    caller.has_guessed_overflow.set(false);
                }
                let is_wasted = reply.stop == StopReason::MaxTokens && reply.native.is_null();
                caller.paid_failures.update(|count| if is_wasted { count + 1 } else { 0 });
                if caller.paid_failures.get() >= PAID_TRIES {
                    let message = format!(
                        "{PAID_TRIES} replies in a row used up their tokens with nothing to show. Lower `effort`, or use another model"
                    );
                    return Ok(Attempted::Failed(Failure::new(FailureKind::Fatal, message)));
                }
                if reply.stop == StopReason::MaxTokens {
                    caller.allow_longer_replies();
                }
                Ok(Attempted::Reply(reply, counted))
            }
            Err(failure) => self.retry(failure, attempt).await,
        }
    }

    async fn retry(&self, failure: Failure, attempt: FailedAttempt) -> Result<Attempted> {
        let (member, caller) = (self.member, &self.caller);
        caller.failures.update(|count| count + 1);
        let (failures, server) = (caller.failures.get(), Digest::of(caller.client.base_url()).to_string());
        let has_answered = caller.spending.ledger.borrow().state().answered.contains(&server);
        let give_up = |why: &str| {
            Ok(Attempted::Failed(Failure::new(FailureKind::Fatal, format!("{}. {why}", failure.message))))
        };
        if let Some(lower) = failure.lower_max_tokens(attempt.max_tokens) {
            caller.max_tokens.set(lower);
            return Ok(Attempted::TryAgain);
        }
        if failure.is_of_connection() && !has_answered && failures >= TRIES_IF_NEVER_ANSWERED {
            return give_up("It has never answered; check the base URL and that the server runs");
        }
        let (most_paid_tries, wait) = match failure.kind {
            FailureKind::Unreachable => (PAID_TRIES_IN_OUTAGE, None),
            FailureKind::Outage { wait } => (PAID_TRIES_IN_OUTAGE, wait),
            FailureKind::Dropped if !attempt.has_output => (PAID_TRIES_IN_OUTAGE, None),
            FailureKind::Dropped | FailureKind::Silent | FailureKind::Malformed | FailureKind::Overrun => {
                (PAID_TRIES, None)
            }
            FailureKind::Overflow
            | FailureKind::StaleThinking
            | FailureKind::Refused
            | FailureKind::Fatal => {
                return Ok(Attempted::Failed(failure));
            }
        };
        caller.paid_failures.update(|count| count + u32::from(attempt.is_paid));
        if attempt.is_paid && caller.paid_failures.get() >= most_paid_tries {
            let tries = caller.paid_failures.get();
            return give_up(&format!(
                "It was tried {tries} times, and each may be billed. Check the server, or use another model"
            ));
        }
        if failure.kind == FailureKind::Overrun {
            caller.failures.set(0);
            caller.allow_longer_replies();
            return Ok(Attempted::Reply(Reply::empty(StopReason::MaxTokens), 0));
        }

        let reason = format!("{}: {}; trying again", caller.client.model.provider, failure.message);
        member.show_waiting(Waiting::Retry { reason: member.shell.keys.redact(&reason) }).await?;
        match wait {
            // Everybody with this key finds the pause as they reserve their next request, we too.
            Some(wait) => caller.spending.pause(wait)?,
            None => tokio::time::sleep(model::backoff(failures)).await,
        }
        Ok(Attempted::TryAgain)
    }
}
