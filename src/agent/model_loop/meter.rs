//! Hearing one request, and booking what the provider may bill for it, however it ends.

use std::time::{Duration, Instant};

use super::calling::{Caller, Streaming};
use super::spending::Allowance;
use crate::agent::arriving::ArrivingReply;
use crate::member::Member;
use crate::model::{Failure, FailureKind, Listener, Reply, Usage};
use crate::store::ledger::{Cost, LedgerRecord};
use crate::text::Digest;

pub(super) const BYTES_PER_TOKEN: u64 = 4;
/// A request that is lost on the way after this long has probably reached the model.
const TIME_TO_REACH_MODEL: Duration = Duration::from_secs(20);

/// What a request is booked at.
#[derive(Clone, Copy, PartialEq)]
enum Billing {
    /// What the provider has counted, which for a request that it turned away is nothing.
    Counted,
    /// The prompt, and as much of the reply as came.
    AsFarAsSeen,
    /// We hung up, and many providers then finish the reply and bill all of it. Or it thought unseen.
    Reserved,
}

pub(super) struct Meter<'a> {
    member: &'a Member,
    caller: &'a Caller,
    allowance: Allowance,
    /// The prompt's likely size, where the allowance has its largest.
    likely_input: u64,
    began: Instant,
    pub usage: Usage,
    pub output_bytes: u64,
    billing: Billing,
    is_accepted: bool,
    has_thought: bool,
    has_answered: bool,
    shown: Option<ArrivingReply>,
}

impl<'a> Meter<'a> {
    /// From here on, dropping it books the whole reservation.
    pub fn start(
        member: &'a Member,
        caller: &'a Caller,
        allowance: Allowance,
        prompt_bytes: u64,
        streaming: Streaming,
    ) -> Self {
        Self {
            member,
            caller,
            allowance,
            likely_input: prompt_bytes / BYTES_PER_TOKEN,
            began: Instant::now(),
            usage: Usage::default(),
            output_bytes: 0,
            billing: if caller.client.model.is_script() { Billing::Counted } else { Billing::Reserved },
            is_accepted: false,
            has_thought: false,
            has_answered: false,
            shown: (streaming == Streaming::Shown).then(ArrivingReply::default),
        }
    }

    /// Whether it is booked at anything.
    pub fn is_paid(&self) -> bool {
        self.billed_usage().0 != Usage::default()
    }

    pub fn stop(&mut self, result: &Result<Reply, Failure>) {
        let is_counted = self.usage.input > 0 && self.usage.output > 0;
        let was_lost_late = self.began.elapsed() > TIME_TO_REACH_MODEL;
        self.billing = match result.as_ref().map_err(|failure| (failure.kind, failure)) {
            _ if self.billing == Billing::Counted => Billing::Counted,
            Ok(_) if is_counted => Billing::Counted,
            // A server that counts nothing is no way around the budget.
            Ok(_) => Billing::AsFarAsSeen,
            Err((FailureKind::Silent | FailureKind::Overrun, _)) => Billing::Reserved,
            // Messages starts with a count of the first few tokens.
            Err(_) if self.has_thought && self.usage.output < 16 => Billing::Reserved,
            Err((FailureKind::Dropped | FailureKind::Malformed, _)) if self.is_accepted => {
                Billing::AsFarAsSeen
            }
            Err((kind, failure))
                if was_lost_late && (kind == FailureKind::Dropped || failure.is_from_gateway()) =>
            {
                Billing::AsFarAsSeen
            }
            Err(_) if self.output_bytes > 0 => Billing::AsFarAsSeen,
            Err(_) => Billing::Counted,
        };
        self.has_answered |= !result.as_ref().is_err_and(Failure::is_of_connection);
    }

    /// Also says whether that is an estimate of ours.
    fn billed_usage(&self) -> (Usage, bool) {
        let (counted, seen) = (self.usage, self.output_bytes.div_ceil(BYTES_PER_TOKEN));
        let unless_counted = |count: u64, guess: u64| if count > 0 { count } else { guess };
        let usage = match self.billing {
            Billing::Counted => counted,
            Billing::AsFarAsSeen => Usage {
                input: unless_counted(counted.input, self.likely_input),
                output: counted.output.max(seen),
                ..counted
            },
            Billing::Reserved => Usage {
                input: unless_counted(counted.input, self.allowance.input_tokens),
                cache_write: if counted.input > 0 {
                    counted.cache_write
                } else {
                    self.allowance.input_tokens
                },
                output: counted.output.max(seen).max(self.allowance.reply_tokens),
                ..counted
            },
        };
        (usage, usage != counted)
    }

    fn cost(&self) -> Cost {
        let (usage, is_estimate) = self.billed_usage();
        let reported = usage.usd.filter(|_| !self.caller.client.facts.is_priced_by_user);
        let worst = |rates: &crate::model::Rates| match (self.billing, self.usage.input) {
            (Billing::Reserved, 0) => rates.worst_usd(usage.input, usage.output),
            _ => rates.usd(usage),
        };
        let usd = reported.or(self.allowance.rates.as_ref().map(worst));
        let is_estimate = reported.is_none() && (is_estimate || self.allowance.is_price_assumed);
        let requests = u64::from(usage != Usage::default());
        Cost {
            usd: usd.unwrap_or(0.0),
            estimated_usd: usd.filter(|_| is_estimate).unwrap_or(0.0),
            input_tokens: usage.input,
            output_tokens: usage.output,
            cached_tokens: usage.cache_read,
            cache_write_tokens: self.usage.cache_write,
            requests,
            unpriced_requests: if usd.is_none() { requests } else { 0 },
        }
    }
}

impl Listener for Meter<'_> {
    fn accepted(&mut self) {
        (self.is_accepted, self.has_answered) = (true, true);
    }

    fn thinking(&mut self) {
        self.has_thought = true;
        self.thought("");
    }

    fn warn(&mut self, message: &str) {
        self.member.warn(message);
    }

    fn thought(&mut self, text: &str) {
        if let Some(shown) = &mut self.shown {
            shown.think(self.member, text);
        }
    }

    fn text(&mut self, text: &str) {
        if let Some(shown) = &mut self.shown {
            shown.say(self.member, text);
        }
    }

    fn calling(&mut self) {
        if let Some(shown) = &mut self.shown {
            shown.begin_call(self.member);
        }
    }

    fn output(&mut self, bytes: usize) {
        self.output_bytes += bytes as u64;
    }

    fn usage(&mut self, usage: Usage) {
        self.usage = usage;
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let is_still_connecting = self.caller.is_unreachable.get()
            && !self.is_accepted
            && self.began.elapsed() < crate::model::CONNECT_TIMEOUT;
        if is_still_connecting {
            self.billing = Billing::Counted;
        }
        let (client, cost) = (&self.caller.client, self.cost());
        self.caller.spending.book(LedgerRecord::Spent {
            member: self.member.name().clone(),
            slot: self.allowance.slot,
            task: self.allowance.task,
            model: client.model.to_string(),
            answered_by: self.has_answered.then(|| Digest::of(client.base_url()).to_string()),
            cost,
            is_price_assumed: self.allowance.is_price_assumed && cost.estimated_usd > 0.0,
        });
    }
}
