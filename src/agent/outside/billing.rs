//! Booking what an outside agent says it has cost. Nothing can be reserved, so a budget stops it a request late.

use anyhow::Result;
use serde_json::Value;

use super::OutsideAgent;
use crate::os::clock::Timestamp;
use crate::os::fs::Durability;
use crate::store::journal::{Effect, Record};
use crate::store::ledger::{Amount, Cost, LedgerRecord};
use crate::team::budget::{self, Decision, Intent};

impl OutsideAgent<'_> {
    /// For a `usage_update`, whose cost is a running one.
    pub(super) async fn book_cost(&self, update: &Value) -> Result<()> {
        let cost = &update["cost"];
        let Some(total) = cost["amount"].as_f64().filter(|total| cost["currency"] == "USD" && *total >= 0.0)
        else {
            return Ok(());
        };
        self.has_priced.set(true);
        let before = self.member.state().conversation.outside.charged_usd;
        if total != before {
            // The ledger first: if we die in between, this is booked twice and not never.
            self.book(Cost { usd: if total > before { total - before } else { total }, ..Cost::default() })?;
            self.member.record(&Record::note([Effect::Charge(total)])).await?;
        }
        Ok(())
    }

    /// For the response to a prompt, which counts as one request.
    pub(super) fn book_prompt(&self, response: &Value) -> Result<()> {
        let count = |key| response["usage"][key].as_u64().unwrap_or(0).min(u32::MAX.into());
        let (cached_tokens, cache_write_tokens) = (count("cachedReadTokens"), count("cachedWriteTokens"));
        let is_unpriced = !self.has_priced.get();
        if is_unpriced && response["stopReason"] == "end_turn" {
            self.member.warn(format_args!(
                "{} reports no cost, so only `budget.tokens`, `max_rounds` and `prompt_timeout` bound it",
                self.model
            ));
        }
        self.book(Cost {
            input_tokens: count("inputTokens") + cached_tokens + cache_write_tokens,
            output_tokens: count("outputTokens"),
            cached_tokens,
            cache_write_tokens,
            requests: 1,
            unpriced_requests: is_unpriced.into(),
            ..Cost::default()
        })
    }

    fn book(&self, cost: Cost) -> Result<()> {
        let spent = LedgerRecord::Spent {
            member: self.member.name().clone(),
            slot: 0,
            task: self.member.task_to_bill(),
            model: self.model.to_string(),
            answered_by: None,
            cost,
            is_price_assumed: false,
        };
        self.ledger.borrow_mut().append(&spent, Durability::Cached)
    }

    /// If a budget is used up: why, and the ledger's revision.
    pub(super) fn exhausted_budget(&self) -> Result<Option<(String, u64)>> {
        let (member, mut ledger) = (self.member, self.ledger.borrow_mut());
        ledger.refresh()?;
        let account = ledger.state();
        let intent = Intent {
            member: member.name(),
            account: "",
            reply_tokens: 0,
            worst: &|_| Amount { usd: 1e-6, tokens: 1 },
            own_budget: member.own_budget(account, &mut self.spent.borrow_mut())?,
            team_budget: account.budget(member.settings.budget),
        };
        Ok(match budget::decide(account, &intent, Timestamp::now()) {
            Decision::Exhausted { reason } => Some((reason, account.revision)),
            _ => None,
        })
    }
}
