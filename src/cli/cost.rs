//! `cost`.

use anyhow::Result;
use serde_json::Value;
use serde_json::json;

use crate::cli::output;
use crate::config;
use crate::config::Flags;
use crate::store::Team;
use crate::store::ledger;
use crate::store::ledger::Breakdown;
use crate::store::ledger::LedgerRecord;
use crate::text;
use crate::ui::listing;
use crate::ui::listing::short_count;
use crate::ui::style;
use crate::ui::style::BOLD;
use crate::ui::style::PLAIN;
use crate::ui::style::span;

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
        let ledger = ledger::open(team)?;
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
