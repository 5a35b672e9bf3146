//! What the team has spent and reserved, and when a provider wants to be left alone.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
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
use crate::store::Team;
use crate::store::log;
use crate::store::log::Fold;
use crate::store::log::Log;
use crate::store::log::Timed;
use crate::store::task::TaskId;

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

    /// In dollars, as far as they are known.
    pub fn price(&self) -> String {
        match self.unpriced_requests {
            0 => Usd(self.usd).to_string(),
            all if all == self.requests => "unknown".into(),
            _ => format!("{}+?", Usd(self.usd)),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum LedgerRecord {
    /// Holds the worst case of a request. It also frees what the `dead` were holding.
    Reserved {
        member: Name,
        process: Process,
        worst: Amount,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        dead: Vec<Name>,
    },
    /// Ends the member's reservation. `answered_by` is the server, if it answered at all.
    Spent {
        member: Name,
        task: Option<TaskId>,
        model: String,
        answered_by: Option<String>,
        cost: Cost,
    },
    Paused {
        provider: String,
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
    pub reservations: BTreeMap<Name, (Process, Amount)>,
    pub pauses: BTreeMap<String, Timestamp>,
    pub answered: BTreeSet<String>,
    configured: Option<TeamBudget>,
    limit: Option<Usd>,
}

impl Fold for Account {
    type Event = LedgerRecord;

    fn apply(&mut self, entry: &Timed<LedgerRecord>, offset: u64) {
        match &entry.event {
            LedgerRecord::Reserved { member, process, worst, dead } => {
                self.reservations.retain(|holder, _| !dead.contains(holder));
                self.reservations.insert(member.clone(), (*process, *worst));
            }
            LedgerRecord::Spent { member, cost, answered_by, .. } => {
                self.reservations.remove(member);
                self.spent += *cost;
                self.answered.extend(answered_by.clone());
            }
            LedgerRecord::Paused { provider, until } => {
                let pause = self.pauses.entry(provider.clone()).or_default();
                pause.0 = pause.0.max(until.0);
            }
            LedgerRecord::Configured { budget } => {
                self.limit.take_if(|_| self.configured.is_some_and(|old| old.usd != budget.usd));
                (self.configured, self.revision) = (Some(*budget), self.revision + 1);
            }
            LedgerRecord::Limited { usd } => (self.limit, self.revision) = (*usd, self.revision + 1),
            LedgerRecord::Reset => {
                (self.spent, self.count_start, self.revision) = (Cost::default(), offset, self.revision + 1)
            }
        }
    }
}

impl Account {
    /// The team's budget. `settings` serves until a lead has recorded its own.
    pub fn budget(&self, settings: TeamBudget) -> Budget {
        let configured = self.configured.unwrap_or(settings);
        Budget { usd: Some(self.limit.unwrap_or(configured.usd)), tokens: configured.tokens }
    }
}

pub fn open(team: &Team) -> Result<Ledger> {
    Log::open(team.ledger())
}

/// Records decisions about the budget. They are on disk when this returns.
pub fn append_synced(team: &Team, records: &[LedgerRecord]) -> Result<()> {
    fs::create_private_dir(team.state_dir())?;
    let mut ledger = open(team)?;
    records.iter().try_for_each(|record| ledger.append(record, Durability::Cached))?;
    ledger.sync()
}

/// The present count by member and by task. It is kept out of [`Account`], which has to stay small.
#[derive(Default)]
pub struct Breakdown {
    pub members: BTreeMap<Name, Cost>,
    pub tasks: BTreeMap<TaskId, Cost>,
    pub unpriced_models: BTreeSet<String>,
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
                LedgerRecord::Spent { member, task, model, cost, .. } => {
                    *self.members.entry(member).or_default() += cost;
                    task.into_iter().for_each(|task| *self.tasks.entry(task).or_default() += cost);
                    self.unpriced_models.extend((cost.unpriced_requests > 0).then_some(model));
                }
                LedgerRecord::Reset => *self = Self { offset: end, ..Self::default() },
                _ => {}
            }
        }
        Ok(())
    }
}
