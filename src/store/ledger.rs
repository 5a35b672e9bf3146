//! What the team has spent and reserved, and when a provider wants to be left alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Add;
use std::ops::AddAssign;

use anyhow::Result;
use serde::Deserialize;
use serde::Serialize;

use crate::config::Budget;
use crate::config::Name;
use crate::config::TeamBudget;
use crate::config::Usd;
use crate::os::clock::Timestamp;
use crate::os::fs;
use crate::os::fs::Durability;
use crate::os::process::Process;
use crate::store::log;
use crate::store::log::Fold;
use crate::store::log::Log;
use crate::store::log::Timed;
use crate::store::task::TaskId;
use crate::store::{Team, is_default};

pub type Ledger = Log<Account>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub usd: f64,
    pub tokens: u64,
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { usd: self.usd + other.usd, tokens: self.tokens.saturating_add(other.tokens) }
    }
}

impl Amount {
    pub fn fits(self, budget: Budget) -> bool {
        budget.usd.is_none_or(|limit| self.usd <= limit.0)
            && budget.tokens.is_none_or(|limit| self.tokens <= limit)
    }
}

/// One request's use, or the sum of many.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    /// Of the requests whose price is known.
    pub usd: f64,
    /// The part of `usd` that the provider has not counted, or whose price is assumed.
    pub estimated_usd: f64,
    /// Cached ones included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    pub requests: u64,
    pub unpriced_requests: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.usd += other.usd;
        self.estimated_usd += other.estimated_usd;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.cached_tokens += other.cached_tokens;
        self.cache_write_tokens += other.cache_write_tokens;
        self.requests += other.requests;
        self.unpriced_requests += other.unpriced_requests;
    }
}

impl Cost {
    pub fn amount(&self) -> Amount {
        Amount { usd: self.usd, tokens: self.input_tokens + self.output_tokens }
    }

    /// In dollars, as far as they are known. `~` marks a sum that holds an estimate.
    pub fn price(&self) -> String {
        let about = if self.estimated_usd > 0.0 { "~" } else { "" };
        match self.unpriced_requests {
            0 => format!("{about}{}", Usd(self.usd)),
            all if all == self.requests => "unknown".into(),
            _ => format!("{about}{}+?", Usd(self.usd)),
        }
    }

    /// For where there is room to say how much is an estimate.
    pub fn price_in_full(&self) -> String {
        if self.estimated_usd > 0.0 {
            format!("{} ({} estimated)", self.price(), Usd(self.estimated_usd))
        } else {
            self.price()
        }
    }
}

/// The worst case of a request in flight.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reservation {
    pub member: Name,
    /// Tells apart the requests that one member has in flight.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slot: u32,
    pub process: Process,
    pub worst: Amount,
    #[serde(default)]
    pub input_tokens: u64,
    #[serde(default)]
    pub model: String,
    pub task: Option<TaskId>,
}

impl Reservation {
    /// For a request whose process died. Nobody knows how far it got.
    pub fn as_spent(&self) -> LedgerRecord {
        let cost = Cost {
            usd: self.worst.usd,
            estimated_usd: self.worst.usd,
            input_tokens: self.input_tokens,
            output_tokens: self.worst.tokens.saturating_sub(self.input_tokens),
            requests: 1,
            ..Cost::default()
        };
        let Self { member, slot, model, task, .. } = self.clone();
        LedgerRecord::Spent { member, slot, task, model, answered_by: None, cost, is_price_assumed: false }
    }
}

/// A provider has asked to be left alone.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pause {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Pause {
    /// A time before its start means that the clock was set back, and then its end is unknown.
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.since <= now && now < self.until
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum LedgerRecord {
    Reserved {
        #[serde(flatten)]
        reservation: Reservation,
        /// Format 1 freed the reservations of the dead, and booked nothing for them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        dead: Vec<Name>,
    },
    /// Ends the member's reservation. `answered_by` is the server, if it answered at all.
    Spent {
        member: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        slot: u32,
        task: Option<TaskId>,
        model: String,
        answered_by: Option<String>,
        cost: Cost,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_price_assumed: bool,
    },
    Paused {
        /// A digest of the address and the key.
        #[serde(rename = "provider")]
        account: String,
        until: Timestamp,
    },
    /// A lead started with this budget in its settings.
    Configured {
        budget: TeamBudget,
    },
    /// A person set the limit. It holds until the settings change or a new goal is given.
    Limited {
        usd: Option<Usd>,
    },
    Reset,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub spent: Cost,
    /// Where the present count starts in the ledger.
    pub count_start: u64,
    /// Goes up whenever there may be room again.
    pub revision: u64,
    pub in_flight: Vec<Reservation>,
    pub pauses: HashMap<String, Pause>,
    pub answered: BTreeSet<String>,
    configured: Option<TeamBudget>,
    limit: Option<Usd>,
}

impl Fold for Account {
    type Event = LedgerRecord;

    fn apply(&mut self, entry: &Timed<LedgerRecord>, offset: u64) {
        // Once over, a pause stays over, wherever the clock goes.
        self.pauses.retain(|_, pause| pause.holds_at(entry.time));
        match &entry.event {
            LedgerRecord::Reserved { reservation, dead } => {
                self.in_flight.retain(|held| !dead.contains(&held.member));
                self.end_reservation(&reservation.member, reservation.slot);
                self.in_flight.push(reservation.clone());
            }
            LedgerRecord::Spent { member, slot, cost, answered_by, .. } => {
                self.end_reservation(member, *slot);
                self.spent += *cost;
                self.answered.extend(answered_by.clone());
            }
            LedgerRecord::Paused { account, until } => {
                let pause =
                    self.pauses.entry(account.clone()).or_insert(Pause { since: entry.time, until: *until });
                pause.until.0 = pause.until.0.max(until.0);
            }
            LedgerRecord::Configured { budget } => {
                self.limit.take_if(|_| self.configured.is_some_and(|old| old.usd() != budget.usd()));
                self.configured = Some(*budget);
                self.revision += 1;
            }
            LedgerRecord::Limited { usd } => {
                self.limit = *usd;
                self.revision += 1;
            }
            LedgerRecord::Reset => {
                self.spent = Cost::default();
                self.count_start = offset;
                self.revision += 1;
            }
        }
    }
}

impl Account {
    fn end_reservation(&mut self, member: &Name, slot: u32) {
        self.in_flight.retain(|held| held.member != *member || held.slot != slot);
    }
    /// The team's budget. `settings` serves until a lead has recorded its own.
    pub fn budget(&self, settings: TeamBudget) -> Budget {
        let configured = self.configured.unwrap_or(settings);
        Budget { usd: Some(self.limit.unwrap_or(configured.usd())), tokens: configured.tokens }
    }

    /// The one that `budget` or `--budget` has set.
    pub fn limit(&self) -> Option<Usd> {
        self.limit
    }

    /// Whether the limit in dollars is a person's, and not the default.
    pub fn has_chosen_limit(&self, settings: TeamBudget) -> bool {
        self.limit.or(self.configured.unwrap_or(settings).usd).is_some()
    }
}

pub fn open(team: &Team) -> Result<Ledger> {
    Log::open(team.ledger())
}

/// Books the requests whose processes died while they were in flight.
pub fn book_lost_requests(ledger: &mut Ledger) -> Result<()> {
    let lost = |account: &Account| {
        account.in_flight.iter().find(|held| !held.process.is_alive()).map(Reservation::as_spent)
    };
    while lost(ledger.state()).is_some() {
        ledger.update(Durability::Cached, |account| Ok((lost(account), ())))?;
    }
    Ok(())
}

/// Records decisions about the budget. They are on disk when this returns.
pub fn append_synced(team: &Team, records: &[LedgerRecord]) -> Result<()> {
    fs::create_private_dir(team.state_dir())?;
    let mut ledger = open(team)?;
    // They belong to the count that a reset ends.
    book_lost_requests(&mut ledger)?;
    records.iter().try_for_each(|record| ledger.append(record, Durability::Cached))?;
    ledger.sync()
}

/// The present count by member and by task. It is kept out of [`Account`], which has to stay small.
#[derive(Default)]
pub struct Breakdown {
    pub total: Cost,
    pub members: BTreeMap<Name, Cost>,
    pub tasks: BTreeMap<TaskId, Cost>,
    pub unpriced_models: BTreeSet<String>,
    pub models_at_assumed_price: BTreeSet<String>,
    offset: u64,
}

impl Breakdown {
    pub fn refresh(&mut self, team: &Team, account: &Account) -> Result<()> {
        if self.offset <= account.count_start {
            *self = Self { offset: account.count_start, ..Self::default() };
        }
        for entry in log::entries(&team.ledger(), self.offset)? {
            let (entry, end) = entry?;
            self.offset = end;
            match entry.event {
                LedgerRecord::Reset => *self = Self { offset: end, ..Self::default() },
                record => self.add(record),
            }
        }
        Ok(())
    }

    /// Of a stretch of the ledger, whatever resets it holds.
    pub fn between(team: &Team, start: u64, end: u64) -> Result<Self> {
        let mut breakdown = Self::default();
        for entry in log::entries(&team.ledger(), start)? {
            match entry? {
                (entry, after) if after <= end => breakdown.add(entry.event),
                _ => break,
            }
        }
        Ok(breakdown)
    }

    fn add(&mut self, record: LedgerRecord) {
        let LedgerRecord::Spent { member, task, model, cost, is_price_assumed, .. } = record else { return };
        self.models_at_assumed_price.extend(is_price_assumed.then(|| model.clone()));
        self.total += cost;
        *self.members.entry(member).or_default() += cost;
        task.into_iter().for_each(|task| *self.tasks.entry(task).or_default() += cost);
        self.unpriced_models.extend((cost.unpriced_requests > 0).then_some(model));
    }
}
