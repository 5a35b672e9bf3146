//! Asking the model: paying for each request, and waiting out what can be retried.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;

use anyhow::Result;

use super::ModelLoop;
use super::spending::Spending;
use crate::member::Member;
use crate::model::{self, Client, Conversation, Failure, Listener, Reply, Request, StopReason, Usage, probe};
use crate::os::clock::Timestamp;
use crate::os::fs::Durability;
use crate::store::journal::{Effect, Record, Waiting};
use crate::store::ledger::{self, Cost};
use crate::text;

const TRIES_IF_NEVER_ANSWERED: u32 = 3;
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
    refusals: Cell<u32>,
}

pub(super) enum Attempted {
    /// With the size of the conversation that now includes it, or 0 if the provider did not say.
    Reply(Reply, u64),
    /// The wait is over. Mail may have come, so the caller builds its request afresh.
    TryAgain,
    Failed(Failure),
}

impl Caller {
    pub fn new(client: Client, member: &Member) -> Result<Self> {
        member.window.set(member.window.get().min(client.facts.window.unwrap_or(u64::MAX)));
        Ok(Self {
            spending: Spending::open(&member.team)?,
            knows_window: Cell::new(false),
            max_tokens: Cell::new(if client.facts.window.is_some() { 32_000 } else { 16_000 }),
            failures: Cell::new(0),
            refusals: Cell::new(0),
            client,
        })
    }

    /// Counts requests in a row that were refused for what they held.
    pub fn count_refusal(&self) -> u32 {
        self.refusals.update(|count| count + 1);
        self.refusals.get()
    }

    pub fn forget_failures(&self) {
        self.failures.set(0);
        self.refusals.set(0);
    }
}

/// Whether attached terminals see the reply arrive.
#[derive(PartialEq)]
pub(super) enum Streaming {
    Shown,
    Hidden,
}

/// Hears one request, and books what it cost however it ends, also if it is dropped.
struct Meter<'a> {
    member: &'a Member,
    caller: &'a Caller,
    usage: Usage,
    /// For when the provider's own count never comes.
    estimate: Usage,
    is_counted: bool,
    answered: bool,
    live: Streaming,
    stream: Option<File>,
}

impl Listener for Meter<'_> {
    fn text(&mut self, text: &str) {
        let member = self.member;
        if !text.is_empty() && std::mem::replace(&mut self.live, Streaming::Hidden) == Streaming::Shown {
            // Readers know that the reply is still arriving for as long as the journal has this length.
            let offset = member.journal.borrow().offset();
            let file = File::create(member.team.stream(member.name()))
                .and_then(|mut file| writeln!(file, "{offset}").map(|()| file));
            self.stream = file.ok();
        }
        self.stream.take_if(|file| file.write_all(text.as_bytes()).is_err());
    }

    fn output(&mut self, bytes: usize) {
        self.estimate.output += bytes.div_ceil(4) as u64;
    }

    fn usage(&mut self, usage: Usage) {
        self.usage = usage;
        self.answered = true;
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let Self { member, caller, .. } = *self;
        let mut usage = self.usage;
        // A reply that was cut short has been paid for, and a server that counts nothing is no way
        // around the budget.
        if !self.is_counted && self.estimate.output > 0 {
            usage.input = if usage.input > 0 { usage.input } else { self.estimate.input };
            usage.output = usage.output.max(self.estimate.output);
        }
        let (usd, requests) = (caller.client.facts.usd(usage), u64::from(usage != Usage::default()));
        let cost = Cost {
            usd: usd.unwrap_or(0.0),
            input_tokens: usage.input,
            output_tokens: usage.output,
            cached_tokens: usage.cache_read,
            cache_write_tokens: usage.cache_write,
            requests,
            unpriced_requests: if usd.is_none() { requests } else { 0 },
        };
        let spent = ledger::LedgerRecord::Spent {
            member: member.name().clone(),
            task: member.state().task_id().or(member
                .state()
                .conversation
                .turn
                .as_ref()
                .and_then(|turn| turn.completed)),
            model: caller.client.model.to_string(),
            answered_by: self.answered.then(|| text::Digest::of(caller.client.base_url()).to_string()),
            cost,
        };
        caller.spending.book(spent);
    }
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
        if client.facts.usd(Usage::default()).is_none() {
            member.warn(format_args!("the price of {} is unknown, so only a token budget applies. Add [prices.\"{}\"] to team.toml", client.model, client.model.id));
        }
        self.caller.knows_window.set(true);
        Ok(())
    }

    /// One attempt, with whatever waiting comes before or after it. It fails with [`Postponed`] if the
    /// budget has no room.
    pub(super) async fn ask(&self, conversation: &Conversation, live: Streaming) -> Result<Attempted> {
        let (member, caller) = (self.member, &self.caller);
        let wanted = caller.max_tokens.get().min(member.window.get() / 4).max(MIN_MAX_TOKENS);
        let Some(max_tokens) = self.reserve(conversation, wanted).await? else {
            return Ok(Attempted::TryAgain);
        };
        let estimate = Usage { input: conversation.bytes() / 4, ..Usage::default() };
        let mut meter = Meter {
            member,
            caller,
            usage: Usage::default(),
            estimate,
            is_counted: false,
            answered: false,
            live,
            stream: None,
        };
        // During an outage the status stays `waiting` until an answer comes.
        if member.state().protocol.waiting.is_some() && caller.failures.get() == 0 {
            member.record(&Record::note([Effect::Resume])).await?;
        }
        let request =
            Request { conversation, max_tokens, effort: member.profile.effort.or(member.settings.effort) };
        let result = caller.client.complete(&request, &mut meter).await;
        meter.answered = !matches!(result, Err(Failure::Unreachable(_)));
        let counted = meter.usage.input + meter.usage.output;
        meter.is_counted = result.is_ok() && counted > 0;
        drop(meter);
        match result {
            Ok(reply) => {
                caller.failures.set(0);
                caller.spending.note_size(conversation, counted);
                if reply.stop == StopReason::MaxTokens {
                    caller.max_tokens.update(|limit| (limit * 2).min(64_000));
                }
                Ok(Attempted::Reply(reply, counted))
            }
            Err(failure) => self.retry(failure, max_tokens).await,
        }
    }

    async fn retry(&self, failure: Failure, max_tokens: u64) -> Result<Attempted> {
        let (member, caller) = (self.member, &self.caller);
        caller.failures.update(|count| count + 1);
        let failures = caller.failures.get();
        let has_answered = caller
            .spending
            .ledger
            .borrow()
            .state()
            .answered
            .contains(&text::Digest::of(caller.client.base_url()).to_string());
        let (message, wait) = match failure {
            _ if max_tokens > 4096 && failure.refuses_max_tokens() => {
                caller.max_tokens.set(max_tokens / 2);
                return Ok(Attempted::TryAgain);
            }
            Failure::Unreachable(message) if !has_answered && failures >= TRIES_IF_NEVER_ANSWERED => {
                return Ok(Attempted::Failed(Failure::fatal(format!(
                    "{message}. It has never answered; check the base URL and that the server runs"
                ))));
            }
            Failure::Unreachable(message) => (message, None),
            Failure::Transient { message, wait, .. } => (message, wait),
            other => return Ok(Attempted::Failed(other)),
        };
        let provider = caller.client.model.provider.clone();
        self.show_waiting(Waiting::Retry {
            reason: member.shell.keys.redact(&format!("{provider}: {message}; trying again")),
        })
        .await?;
        match wait.filter(|wait| !wait.is_zero()) {
            // Everybody on this provider finds the pause as they reserve their next request, we too.
            Some(wait) => caller.spending.ledger.borrow_mut().append(
                &ledger::LedgerRecord::Paused { provider, until: Timestamp::now().plus(wait) },
                Durability::Cached,
            )?,
            None => tokio::time::sleep(model::backoff(failures)).await,
        }
        Ok(Attempted::TryAgain)
    }

    pub(super) async fn show_waiting(&self, waiting: Waiting) -> Result<()> {
        if self.member.state().protocol.waiting.as_ref() == Some(&waiting) {
            return Ok(());
        }
        self.member.record(&Record::note([Effect::Wait(waiting)])).await
    }
}
