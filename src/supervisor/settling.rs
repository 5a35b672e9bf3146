//! The `team_settled` event: once for each stretch of work, whoever notices first.

use std::sync::{Arc, Mutex, PoisonError};

use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::events;
use crate::store::events::EventKind;
use crate::team::goals;
use crate::team::settle::{Scope, Settlement};
use crate::team::view::TeamView;

/// Shared by the supervisor and `run`, which stops the team as soon as it has settled.
#[derive(Clone)]
pub struct Settling(Arc<Mutex<Timestamp>>);

impl Settling {
    /// Only work from this moment on counts.
    pub fn from_now() -> Self {
        Self(Arc::new(Mutex::new(Timestamp::now())))
    }

    pub(super) fn is_owed(&self, view: &TeamView) -> bool {
        !view.is_paused && has_worked_since(view, *self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// For a view in which the team has settled.
    pub fn announce(&self, view: &TeamView) {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if has_worked_since(view, *last) {
            *last = Timestamp::now();
            if let Err(error) = goals::end_settled(view) {
                events::warn(&view.team, &Name::lead(), error.context("cannot record how the goal ended"));
            }
            let Settlement { lead_failure, budget_reached, work_left, needs_approval } =
                view.judge(&Scope::default());
            let work_left = lead_failure.into_iter().chain(budget_reached).chain(work_left).collect();
            events::publish(&view.team, &Name::lead(), EventKind::TeamSettled { work_left, needs_approval });
        }
    }
}

fn has_worked_since(view: &TeamView, time: Timestamp) -> bool {
    view.teammates.values().chain([&view.lead]).any(|member| member.state().worked_at > time)
}
