//! `cost`.

use anyhow::Result;
use serde_json::{Value, json};

use super::output;
use crate::config::{self, Flags, Usd};
use crate::store::Team;
use crate::store::ledger::{self, Breakdown, LedgerRecord};
use crate::text;
use crate::ui::listing::{self, short_count};
use crate::ui::style::{self, BOLD, PLAIN, span};

#[derive(clap::Args)]
pub struct CostArguments {
    /// Start the count again from zero
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    format: output::Format,
}

impl CostArguments {
    pub fn run(self, team: &Team) -> Result<()> {
        if self.reset {
            ledger::append_synced(team, &[LedgerRecord::Reset])?;
        }
        let mut ledger = ledger::open(team)?;
        if let Err(error) = ledger::book_lost_requests(&mut ledger) {
            text::warn(format_args!("warning: requests that were killed in flight are left out: {error:#}"));
        }
        let mut breakdown = Breakdown::default();
        let account = ledger.state();
        breakdown.refresh(team, account)?;
        let settings = config::load_untrusted(team.root(), &Flags::default())
            .map(|loaded| loaded.settings)
            .unwrap_or_default();
        let budget = account.budget(settings.budget);
        for model in &breakdown.unpriced_models {
            text::warn(format_args!(
                "warning: the price of {model} is unknown, so only a token budget applies to it. Add it under [prices] in team.toml"
            ));
        }
        for model in &breakdown.models_at_assumed_price {
            text::warn(format_args!(
                "warning: the price of {model} is unknown, so it is counted at the dearest known price. Add it under [prices] in team.toml"
            ));
        }
        if self.format.json {
            let mut total = as_json(&account.spent, "budget", json!(budget));
            total["members"] =
                breakdown.members.iter().map(|(name, cost)| as_json(cost, "name", json!(name))).collect();
            total["tasks"] =
                breakdown.tasks.iter().map(|(id, cost)| as_json(cost, "id", json!(id))).collect();
            return output::json(&total);
        }
        let row = |name, cost: &ledger::Cost| {
            let counts = [cost.requests, cost.input_tokens, cost.cached_tokens, cost.output_tokens]
                .map(|count| span(short_count(count), PLAIN));
            [name, span(cost.price(), PLAIN)].into_iter().chain(counts).collect::<Vec<_>>()
        };
        let mut rows = vec![listing::header(&["WHO", "COST", "REQUESTS", "INPUT", "CACHED", "OUTPUT"])];
        rows.extend(breakdown.members.iter().map(|(name, cost)| row(style::member(name.as_str()), cost)));
        rows.push(row(span("total", BOLD), &account.spent));
        if !breakdown.tasks.is_empty() {
            rows.push(Vec::new());
        }
        rows.extend(breakdown.tasks.iter().map(|(id, cost)| row(span(format!("task {id}"), PLAIN), cost)));
        output::lines(&style::table(&rows, output::look().columns))?;
        if account.spent.estimated_usd > 0.0 {
            output::say(format_args!(
                "{} of it is an estimate: the most that requests which were cut off, uncounted or unpriced may cost.",
                Usd(account.spent.estimated_usd)
            ))?;
        }
        let tokens = budget.tokens.map(|tokens| format!(" and {tokens} tokens")).unwrap_or_default();
        output::say(format_args!("The budget is {}{tokens}.", text::join(budget.usd, "")))
    }
}

/// `usd` is null where no price at all is known.
fn as_json(cost: &ledger::Cost, key: &str, label: Value) -> Value {
    let mut value = json!(cost);
    value[key] = label;
    if cost.requests > 0 && cost.unpriced_requests == cost.requests {
        value["usd"] = Value::Null;
    }
    value
}
