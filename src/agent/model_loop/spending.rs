//! Reserving a request's worst case in the ledger, and booking what it cost.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, bail};

use super::ModelLoop;
use crate::config::Price;
use crate::member::Postponed;
use crate::model::{Conversation, Rates, Usage};
use crate::os::clock::Timestamp;
use crate::os::fs::Durability;
use crate::os::process::Process;
use crate::store::Team;
use crate::store::journal::Waiting;
use crate::store::ledger::{self, Account, Amount, Breakdown, Ledger, LedgerRecord, Reservation};
use crate::store::task::TaskId;
use crate::team::budget::{self, Decision, Intent};
use crate::text::Digest;

const LONGEST_QUEUE_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Spending {
    pub ledger: RefCell<Ledger>,
    process: Process,
    /// The address and key that requests go to.
    account: String,
    own: RefCell<Breakdown>,
    /// Spending that a full disk kept out of the ledger. The member neither asks nor rests before it is in.
    unbooked: RefCell<Vec<LedgerRecord>>,
    /// The last request's size in items and bytes, and in tokens as the provider counted it.
    last_size: Cell<Option<(usize, u64, u64)>>,
    /// For a model that the table lacks, once its server has reported a price.
    reported_rates: Cell<Option<Rates>>,
}

impl Spending {
    pub fn open(team: &Team, account: Digest) -> Result<Self> {
        Ok(Self {
            ledger: RefCell::new(ledger::open(team)?),
            process: Process::current()?,
            account: account.to_string(),
            own: RefCell::default(),
            unbooked: RefCell::default(),
            last_size: Cell::default(),
            reported_rates: Cell::default(),
        })
    }

    pub fn book(&self, spent: LedgerRecord) {
        self.unbooked.borrow_mut().push(spent);
        let _ = self.flush();
    }

    pub fn flush(&self) -> Result<()> {
        let mut unbooked = self.unbooked.borrow_mut();
        while let Some(spent) = unbooked.first() {
            self.ledger.borrow_mut().append(spent, Durability::Cached)?;
            unbooked.remove(0);
        }
        Ok(())
    }

    pub fn pause(&self, wait: Duration) -> Result<()> {
        let paused =
            LedgerRecord::Paused { account: self.account.clone(), until: Timestamp::now().plus(wait) };
        self.ledger.borrow_mut().append(&paused, Durability::Cached)
    }

    pub fn note_price(&self, usage: Usage, usd: f64) {
        self.reported_rates.set(Some(self.assumed_rates().bounded_by(usage, usd)));
    }

    fn assumed_rates(&self) -> Rates {
        self.reported_rates.get().unwrap_or_else(Rates::dearest)
    }

    pub fn note_size(&self, conversation: &Conversation, tokens: u64) {
        self.last_size.set((tokens > 0).then(|| (conversation.items.len(), conversation.bytes(), tokens)));
    }

    /// What was counted before, and for what is new a token for every two bytes: only dense data
    /// such as base64 comes near that.
    fn most_input_tokens(&self, conversation: &Conversation) -> u64 {
        let bytes = conversation.bytes();
        let counted = self.last_size.get().filter(|(items, known, _)| {
            *items < conversation.items.len() && *known == conversation.bytes_before(*items)
        });
        counted.map_or(bytes / 2, |(_, known, tokens)| tokens + (bytes - known) / 2)
    }
}

/// The size of a request, in tokens.
#[derive(Clone, Copy)]
struct RequestSize {
    input: u64,
    reply: u64,
}

/// What a request may use, and how that is counted.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub input_tokens: u64,
    pub reply_tokens: u64,
    pub rates: Option<Rates>,
    /// The model's own is unknown, and a limit that the user has set must hold all the same.
    pub is_price_assumed: bool,
    /// It is not, if no limit counts the request.
    pub is_reserved: bool,
    pub slot: u32,
    pub task: Option<TaskId>,
}

impl Allowance {
    fn worst(&self, reply_tokens: u64) -> Amount {
        let usd = self.rates.map_or(0.0, |rates| rates.worst_usd(self.input_tokens, reply_tokens));
        Amount { usd, tokens: self.input_tokens + reply_tokens }
    }
}

impl ModelLoop<'_> {
    /// `None` after a long wait.
    pub(super) async fn reserve(
        &self,
        conversation: &Conversation,
        reply_tokens: u64,
    ) -> Result<Option<Allowance>> {
        let spending = &self.caller.spending;
        spending.flush()?;
        let size = RequestSize { input: spending.most_input_tokens(conversation), reply: reply_tokens };
        let mut sleep = Duration::from_millis(2);
        loop {
            let (decision, allowance, revision) =
                spending.ledger.borrow_mut().update(Durability::Cached, |account| {
                    let (decision, allowance) = self.decide(account, size)?;
                    // The member has one process, so another's request was lost with it.
                    let is_lost = |held: &&Reservation| {
                        held.member == *self.member.name() && held.process != spending.process
                    };
                    if let Some(lost) = account.in_flight.iter().find(is_lost) {
                        return Ok((Some(lost.as_spent()), (None, allowance, 0)));
                    }
                    let reservation =
                        matches!(decision, Decision::Go { .. }).then(|| self.reservation(&allowance));
                    Ok((reservation.flatten(), (Some(decision), allowance, account.revision)))
                })?;
            self.warn_of_price(&allowance);
            match decision {
                None => {}
                Some(Decision::Go { .. }) => return Ok(Some(allowance)),
                Some(Decision::Queue) => self.await_room(size, &mut sleep).await?,
                Some(Decision::Paused(until)) => return self.await_provider(until).await.map(|()| None),
                Some(Decision::Exhausted { reason }) => {
                    self.member.pause_for_budget(reason, revision).await?;
                    bail!(Postponed);
                }
            }
        }
    }

    fn decide(&self, account: &Account, size: RequestSize) -> Result<(Decision, Allowance)> {
        let (member, spending) = (self.member, &self.caller.spending);
        let own_budget = member.own_budget(account, &mut spending.own.borrow_mut())?;
        let (own, team_budget) =
            (member.profile.budget.unwrap_or_default(), account.budget(member.settings.budget));
        let known = self.caller.client.facts.rates;
        let has_to_count = own.usd.is_some()
            || account.has_chosen_limit(member.settings.budget)
            || spending.reported_rates.get().is_some();
        let is_price_assumed = known.is_none() && has_to_count;
        let mut allowance = Allowance {
            input_tokens: size.input,
            reply_tokens: size.reply,
            rates: known.or_else(|| is_price_assumed.then(|| spending.assumed_rates())),
            is_price_assumed,
            is_reserved: team_budget.tokens.or(own.tokens).is_some(),
            slot: account
                .in_flight
                .iter()
                .filter(|held| held.member == *member.name())
                .map(|held| held.slot + 1)
                .max()
                .unwrap_or(0),
            task: member.task_to_bill(),
        };
        allowance.is_reserved |= allowance.worst(size.reply).usd > 0.0;

        let intent = Intent {
            member: member.name(),
            account: &spending.account,
            reply_tokens: size.reply,
            worst: &|reply| allowance.worst(reply),
            own_budget,
            team_budget,
        };
        let decision = budget::decide(account, &intent, Timestamp::now());
        if let Decision::Go { reply_tokens } = decision {
            allowance.reply_tokens = reply_tokens;
        }
        Ok((decision, allowance))
    }

    fn reservation(&self, allowance: &Allowance) -> Option<LedgerRecord> {
        allowance.is_reserved.then(|| LedgerRecord::Reserved {
            reservation: Reservation {
                member: self.member.name().clone(),
                slot: allowance.slot,
                process: self.caller.spending.process,
                worst: allowance.worst(allowance.reply_tokens),
                input_tokens: allowance.input_tokens,
                model: self.caller.client.model.to_string(),
                task: allowance.task,
            },
            dead: Vec::new(),
        })
    }

    fn warn_of_price(&self, allowance: &Allowance) {
        let model = &self.caller.client.model;
        let meanwhile = match allowance.rates.map(|rates| rates.price()) {
            _ if self.caller.spending.reported_rates.get().is_some() => return,
            None => "only a token budget applies".into(),
            Some(Price { input, output, .. }) if allowance.is_price_assumed => {
                format!(
                    "it counts at the dearest known price, {input} in and {output} out for a million tokens"
                )
            }
            Some(_) => return,
        };
        self.member.warn(format_args!(
            "the price of {model} is unknown, so unless its server reports one, {meanwhile}. Add [prices.\"{}\"] to team.toml",
            model.id
        ));
    }

    /// Looks without the lock, which those ahead of us need.
    async fn await_room(&self, size: RequestSize, sleep: &mut Duration) -> Result<()> {
        loop {
            // Requests are in flight, and inotify would wake the whole queue for each of them.
            tokio::time::sleep(sleep.mul_f64(0.5 + fastrand::f64())).await;
            *sleep = LONGEST_QUEUE_SLEEP.min(*sleep * 2);
            let mut ledger = self.caller.spending.ledger.borrow_mut();
            // Asking after every holder is dear, so it takes a long sleep in which nothing moved, or chance.
            let is_still = !ledger.refresh()?;
            if *sleep == LONGEST_QUEUE_SLEEP && (is_still || fastrand::u8(..32) == 0) {
                ledger::book_lost_requests(&mut ledger)?;
            }
            if self.decide(ledger.state(), size)?.0 != Decision::Queue {
                return Ok(());
            }
        }
    }

    async fn await_provider(&self, until: Timestamp) -> Result<()> {
        if !matches!(self.member.state().protocol.waiting, Some(Waiting::Retry { .. })) {
            let reason = format!("{} has asked the team to wait", self.caller.client.model.provider);
            self.member.show_waiting(Waiting::Retry { reason }).await?;
        }
        // Each resumes at its own moment, or all would hit the limit again together.
        let wait = until.remaining();
        let spread = (wait / 4).clamp(Duration::from_millis(100), Duration::from_secs(5));
        tokio::time::sleep(wait + spread.mul_f64(fastrand::f64())).await;
        Ok(())
    }
}
