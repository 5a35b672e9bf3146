//! Handing ready tasks to free teammates, one each, so that a large team is no herd.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Name;
use crate::store::presence;
use crate::store::task::TaskId;
use crate::store::view::TeamView;

/// After this long, a task is offered to somebody else as well: the first may be frozen.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Offers {
    open: BTreeMap<Name, Offer>,
}

struct Offer {
    task: TaskId,
    until: Instant,
    /// Which of the member's processes got it.
    run: u64,
}

impl Offers {
    /// Makes what offers there are to make, and returns the dozing members that have a task to come back for.
    pub fn make(&mut self, view: &TeamView) -> BTreeSet<Name> {
        let now = Instant::now();
        self.open.retain(|name, offer| {
            view.member(name).is_some_and(|member| {
                let stands = view.untold_task(member) == Some(offer.task)
                    || view.board.suits(offer.task, &member.seat) && view.is_free(member);
                stands && member.is_running() && member.state().runs == offer.run
            })
        });
        let promised = self.open.values().filter(|offer| offer.until > now).map(|offer| offer.task).collect();
        let mut pairs = view.matches(|name| self.open.contains_key(name), &promised);
        let unoffered = view
            .teammates
            .values()
            .filter(|member| !member.state().is_working() && !self.open.contains_key(member.name()));
        pairs.extend(unoffered.filter_map(|member| Some((member.name().clone(), view.untold_task(member)?))));

        let mut dozing = BTreeSet::new();
        for (name, task) in pairs {
            match view.member(&name).filter(|member| member.is_running()) {
                Some(member) => {
                    // An offer that cannot be written expires like one that is ignored.
                    let _ = presence::offer(&view.team, &name, Some(task));
                    self.open.insert(name, Offer { task, until: now + PATIENCE, run: member.state().runs });
                }
                None => drop(dozing.insert(name)),
            }
        }
        dozing
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.open.values().map(|offer| offer.until).filter(|until| *until > Instant::now()).min()
    }
}
