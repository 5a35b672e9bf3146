//! `budget`.

use anyhow::Result;

use crate::cli::output;
use crate::config::Usd;
use crate::store::Team;
use crate::store::ledger;
use crate::store::ledger::LedgerRecord;
use crate::store::roster::Roster;

pub fn run(team: &Team, usd: Usd) -> Result<()> {
    Roster::create(team)?;
    ledger::append_synced(team, &[LedgerRecord::Limited { usd: Some(usd) }])?;
    output::say(format_args!(
        "The budget is {usd}, of which {} is spent.",
        ledger::open(team)?.state().spent.price_in_full()
    ))
}
