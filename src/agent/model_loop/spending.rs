//! Reserving a request's worst case in the ledger, and booking what it cost.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, bail};

use super::ModelLoop;
use crate::member::Postponed;
use crate::model::Conversation;
use crate::os::clock::Timestamp;
use crate::os::fs::Durability;
use crate::os::process::Process;
use crate::store::Team;
use crate::store::events::{self, EventKind};
use crate::store::journal::Waiting;
use crate::store::ledger::{self, Account, Amount, Breakdown, Ledger, LedgerRecord};
use crate::team::budget::{self, Decision, Intent};

const LONGEST_QUEUE_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Spending {
    pub ledger: RefCell<Ledger>,
    process: Process,
    own: RefCell<Breakdown>,
    /// Spending that a full disk kept out of the ledger. The member neither asks nor rests before it is in.
    unbooked: RefCell<Option<LedgerRecord>>,
    /// The last request's size in items and bytes, and in tokens as the provider counted it.
    last_size: Cell<Option<(usize, u64, u64)>>,
}

impl Spending {
    pub fn open(team: &Team) -> Result<Self> {
        Ok(Self {
            ledger: RefCell::new(ledger::open(team)?),
            process: Process::current()?,
            own: RefCell::default(),
            unbooked: RefCell::default(),
            last_size: Cell::default(),
        })
    }

    pub fn book(&self, spent: LedgerRecord) {
        let failed = self.ledger.borrow_mut().append(&spent, Durability::Cached).is_err();
        self.unbooked.replace(failed.then_some(spent));
    }

    pub fn flush(&self) -> Result<()> {
        if let Some(spent) = &*self.unbooked.borrow() {
            self.ledger.borrow_mut().append(spent, Durability::Cached)?;
        }
        self.unbooked.take();
        Ok(())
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

impl ModelLoop<'_> {
    /// Returns the most tokens that the reply may have, or `None` after a long wait.
    pub(super) async fn reserve(
        &self,
        conversation: &Conversation,
        reply_tokens: u64,
    ) -> Result<Option<u64>> {
        let spending = &self.caller.spending;
        spending.flush()?;
        let size = RequestSize { input: spending.most_input_tokens(conversation), reply: reply_tokens };
        let (mut sleep, mut dead) = (Duration::from_millis(2), Vec::new());
        loop {
            let (decision, revision) =
                spending.ledger.borrow_mut().update(Durability::Cached, |account| {
                    let decision = self.decide(account, size, &dead)?;
                    Ok((self.reservation(account, size, &decision), (decision, account.revision)))
                })?;
            match decision {
                Decision::Go { reply_tokens, .. } => return Ok(Some(reply_tokens)),
                Decision::Queue => dead = self.await_room(size, &mut sleep).await?,
                Decision::Paused(until) => return self.await_provider(until).await.map(|()| None),
                Decision::Exhausted { reason } => {
                    self.pause_for_budget(reason, revision).await?;
                    bail!(Postponed);
                }
            }
        }
    }

    fn worst(&self, input: u64, reply: u64) -> Amount {
        Amount { usd: self.caller.client.facts.worst_usd(input, reply).unwrap_or(0.0), tokens: input + reply }
    }

    fn decide(&self, account: &Account, size: RequestSize, dead: &[Process]) -> Result<Decision> {
        let member = self.member;
        let mut own_budget = None;
        if let Some(budget) = member.profile.budget {
            let mut own = self.caller.spending.own.borrow_mut();
            own.refresh(&member.team, account)?;
            own_budget = Some((budget, own.members.get(member.name()).copied().unwrap_or_default().amount()));
        }
        let intent = Intent {
            member: member.name(),
            provider: &self.caller.client.model.provider,
            reply_tokens: size.reply,
            worst: &|reply| self.worst(size.input, reply),
            own_budget,
            team_budget: account.budget(member.settings.budget),
            dead,
        };
        Ok(budget::decide(account, &intent, Timestamp::now()))
    }

    /// None is needed for a request that no limit counts.
    fn reservation(&self, account: &Account, size: RequestSize, decision: &Decision) -> Option<LedgerRecord> {
        let Decision::Go { reply_tokens, dead } = decision else { return None };
        let worst = self.worst(size.input, *reply_tokens);
        let counts = worst.usd > 0.0 || account.budget(self.member.settings.budget).tokens.is_some();
        counts.then(|| LedgerRecord::Reserved {
            member: self.member.name().clone(),
            process: self.caller.spending.process,
            worst,
            dead: dead.clone(),
        })
    }

    /// Looks without the lock, which those ahead of us need. Returns the holders that it found dead.
    async fn await_room(&self, size: RequestSize, sleep: &mut Duration) -> Result<Vec<Process>> {
        loop {
            // Requests are in flight, and inotify would wake the whole queue for each of them.
            tokio::time::sleep(sleep.mul_f64(0.5 + fastrand::f64())).await;
            *sleep = LONGEST_QUEUE_SLEEP.min(*sleep * 2);
            let mut ledger = self.caller.spending.ledger.borrow_mut();
            // Asking after every holder is dear, so it takes a long sleep in which nothing moved, or chance.
            let is_still = !ledger.refresh()?;
            let is_stuck = *sleep == LONGEST_QUEUE_SLEEP && (is_still || fastrand::u8(..32) == 0);
            let holders = ledger.state().reservations.values().map(|(process, _)| *process);
            let dead: Vec<Process> = holders.filter(|process| is_stuck && !process.is_alive()).collect();
            if self.decide(ledger.state(), size, &dead)? != Decision::Queue {
                return Ok(dead);
            }
        }
    }

    async fn await_provider(&self, until: Timestamp) -> Result<()> {
        if !matches!(self.member.state().protocol.waiting, Some(Waiting::Retry { .. })) {
            let reason = format!("{} has asked the team to wait", self.caller.client.model.provider);
            self.show_waiting(Waiting::Retry { reason }).await?;
        }
        // Each resumes at its own moment, or all would hit the limit again together.
        let wait = until.remaining();
        let spread = (wait / 4).clamp(Duration::from_millis(100), Duration::from_secs(5));
        tokio::time::sleep(wait + spread.mul_f64(fastrand::f64())).await;
        Ok(())
    }

    async fn pause_for_budget(&self, reason: String, revision: u64) -> Result<()> {
        let member = self.member;
        if !matches!(member.state().protocol.waiting, Some(Waiting::Budget { .. })) {
            events::publish(
                &member.team,
                member.name(),
                EventKind::NeedsUser { id: None, reason: reason.clone() },
            );
        }
        self.show_waiting(Waiting::Budget { reason, revision }).await
    }
}
