//! What a member does about budgets, whoever runs its turns.

use anyhow::Result;

use super::Member;
use crate::config::Budget;
use crate::store::events::{self, EventKind};
use crate::store::journal::{Effect, Record, Waiting};
use crate::store::ledger::{Account, Amount, Breakdown};
use crate::store::task::TaskId;

impl Member {
    /// If it has one, with what it has spent. `spent` keeps the count from one call to the next.
    pub fn own_budget(&self, account: &Account, spent: &mut Breakdown) -> Result<Option<(Budget, Amount)>> {
        let Some(budget) = self.profile.budget else { return Ok(None) };
        spent.refresh(&self.team, account)?;
        Ok(Some((budget, spent.members.get(self.name()).copied().unwrap_or_default().amount())))
    }

    /// The one that it holds, or has completed in this turn.
    pub fn task_to_bill(&self) -> Option<TaskId> {
        let state = self.state();
        state.task_id().or(state.conversation.turn.as_ref().and_then(|turn| turn.completed))
    }

    pub async fn pause_for_budget(&self, reason: String, revision: u64) -> Result<()> {
        if !matches!(self.state().protocol.waiting, Some(Waiting::Budget { .. })) {
            let event = EventKind::NeedsUser { id: None, kind: None, reason: reason.clone() };
            events::publish(&self.team, self.name(), event);
        }
        self.show_waiting(Waiting::Budget { reason, revision }).await
    }

    pub async fn show_waiting(&self, waiting: Waiting) -> Result<()> {
        if self.state().protocol.waiting.as_ref() == Some(&waiting) {
            return Ok(());
        }
        self.record(&Record::note([Effect::Wait(waiting)])).await
    }
}
