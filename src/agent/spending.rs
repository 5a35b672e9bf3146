//! A request reserves its worst case before it is sent, so that racing members cannot overshoot.

use std::cell::Cell;
use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;

use crate::agent::Agent;
use crate::config::Budget;
use crate::config::Name;
use crate::config::Usd;
use crate::model::Conversation;
use crate::os::clock::Timestamp;
use crate::os::fs;
use crate::os::fs::Durability;
use crate::os::process::Process;
use crate::os::watch::Watch;
use crate::store::Team;
use crate::store::events;
use crate::store::events::EventKind;
use crate::store::journal::Waiting;
use crate::store::ledger;
use crate::store::ledger::Account;
use crate::store::ledger::Amount;
use crate::store::ledger::Breakdown;
use crate::store::ledger::Ledger;
use crate::store::ledger::LedgerRecord;

/// With less room than this for its reply, a request is not worth sending.
const LEAST_REPLY_TOKENS: u64 = 1000;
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

enum Ruling {
    /// With this many tokens for the reply.
    Go(u64),
    /// It would fit, but for what others have reserved.
    Queue,
    Paused(Timestamp),
    Exhausted {
        reason: String,
        revision: u64,
    },
}

impl Spending {
    pub fn open(team: &Team) -> Result<Self> {
        fs::create_private_dir(team.state_dir())?;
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

impl Agent {
    /// Returns the most tokens that the reply may have, or `None` after a long wait.
    pub(super) async fn reserve(&self, conversation: &Conversation, max_tokens: u64) -> Result<Option<u64>> {
        let (member, spending) = (&self.member, &self.caller.spending);
        spending.flush()?;
        let input = spending.most_input_tokens(conversation);
        let (mut sleep, mut dead) = (Duration::from_millis(2), Vec::new());
        loop {
            let ruling = spending
                .ledger
                .borrow_mut()
                .update(Durability::Cached, |account| self.rule(account, input, max_tokens, &dead))?;
            match ruling {
                Ruling::Go(max_tokens) => return Ok(Some(max_tokens)),
                Ruling::Queue => dead = self.await_room(input, max_tokens, &mut sleep).await?,
                Ruling::Paused(until) => {
                    if member.state().protocol.waiting.is_none() {
                        self.show_waiting(Waiting::Retry {
                            reason: format!(
                                "{} has asked the team to wait",
                                self.caller.client.model.provider
                            ),
                        })
                        .await?;
                    }
                    // Each resumes at its own moment, or all would hit the limit again together.
                    let wait = until.remaining();
                    tokio::time::sleep(
                        wait + (wait / 4)
                            .clamp(Duration::from_millis(100), Duration::from_secs(5))
                            .mul_f64(fastrand::f64()),
                    )
                    .await;
                    return Ok(None);
                }
                Ruling::Exhausted { reason, revision } => {
                    return self.await_more_budget(reason, revision).await.map(|()| None);
                }
            }
        }
    }

    /// Looks without the lock, which those ahead of us need. Returns the holders that it found dead.
    async fn await_room(&self, input: u64, max_tokens: u64, sleep: &mut Duration) -> Result<Vec<Process>> {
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
            if !matches!(self.rule(ledger.state(), input, max_tokens, &dead)?, (_, Ruling::Queue)) {
                return Ok(dead);
            }
        }
    }

    fn rule(
        &self,
        account: &Account,
        input: u64,
        max_tokens: u64,
        dead: &[Process],
    ) -> Result<(Option<LedgerRecord>, Ruling)> {
        let (member, caller) = (&self.member, &self.caller);
        let name = member.name();
        if let Some(until) =
            account.pauses.get(&caller.client.model.provider).filter(|until| !until.remaining().is_zero())
        {
            return Ok((None, Ruling::Paused(*until)));
        }
        let worst = |output| Amount {
            usd: caller.client.facts.worst_usd(input, output).unwrap_or(0.0),
            tokens: input + output,
        };
        let halvings = std::iter::successors(Some(max_tokens), |tokens| {
            Some(tokens / 2).filter(|half| *half >= LEAST_REPLY_TOKENS)
        });
        let affordable = |spent: Amount, budget: Budget| {
            halvings.clone().find(|output| (spent + worst(*output)).fits(budget))
        };
        let exhausted = |reason| Ok((None, Ruling::Exhausted { reason, revision: account.revision }));

        let mut output = max_tokens;
        if let Some(budget) = member.profile.budget {
            let mut own = caller.spending.own.borrow_mut();
            own.refresh(&member.team, account)?;
            let spent = own.members.get(name).copied().unwrap_or_default().amount();
            match affordable(spent, budget) {
                Some(most) => output = most,
                None => {
                    return exhausted(format!(
                        "the budget of {name} is reached ({}). Raise it in team.toml, or run `team-lead cost --reset`",
                        usage(spent, budget)
                    ));
                }
            }
        }
        let (budget, spent) = (account.budget(member.settings.budget), account.spent.amount());
        match affordable(spent, budget) {
            Some(most) => output = output.min(most),
            None => {
                return exhausted(format!(
                    "the team's budget is reached ({}). `team-lead budget USD` raises it",
                    usage(spent, budget)
                ));
            }
        }
        let others = account.reservations.iter().filter(|(holder, _)| *holder != name);
        let (living, dead): (Vec<_>, Vec<_>) = others.partition(|(_, (process, _))| !dead.contains(process));
        let reserved = living.iter().fold(Amount::default(), |sum, (_, (_, amount))| sum + *amount);
        if !(spent + reserved + worst(output)).fits(budget) {
            return Ok((None, Ruling::Queue));
        }
        let dead: Vec<Name> = dead.into_iter().map(|(holder, _)| holder.clone()).collect();
        let matters = worst(output).usd > 0.0 || budget.tokens.is_some();
        let record = LedgerRecord::Reserved {
            member: name.clone(),
            process: caller.spending.process,
            worst: worst(output),
            dead,
        };
        Ok((matters.then_some(record), Ruling::Go(output)))
    }

    async fn await_more_budget(&self, reason: String, revision: u64) -> Result<()> {
        let (member, ledger) = (&self.member, &self.caller.spending.ledger);
        let watch = Watch::new([member.team.ledger()]);
        if !matches!(member.state().protocol.waiting, Some(Waiting::Budget { .. })) {
            events::publish(
                &member.team,
                member.name(),
                EventKind::NeedsUser { id: None, reason: reason.clone() },
            );
        }
        self.show_waiting(Waiting::Budget { reason, revision }).await?;
        loop {
            ledger.borrow_mut().refresh()?;
            if ledger.borrow().state().revision != revision {
                return Ok(());
            }
            watch.changed().await;
        }
    }
}

fn usage(spent: Amount, budget: Budget) -> String {
    let usd = budget.usd.map(|limit| format!("{} of {limit}", Usd(spent.usd)));
    let tokens = budget.tokens.map(|limit| format!("{} of {limit} tokens", spent.tokens));
    format!(
        "{} spent, and the next request might not fit",
        crate::text::join(usd.into_iter().chain(tokens), ", ")
    )
}
