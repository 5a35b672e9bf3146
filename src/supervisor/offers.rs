//! Handing ready tasks to free teammates, one each, so that a large team is no herd.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Name;
use crate::store::member_lock;
use crate::store::task::TaskId;
use crate::team::view::TeamView;

/// After this long, a task is offered to somebody else as well, since the first may be frozen.
/// The offer is repeated too: the disk may have been full, or the task gone for a moment.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Offers {
    open: BTreeMap<Name, Offer>,
}

struct Offer {
    task: TaskId,
    until: Instant,
    is_repeated: bool,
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
                    || view.board.suits(offer.task, &member.entry) && view.is_free(member);
                stands && member.is_running() && member.state().process.runs == offer.run
            })
        });
        for (name, offer) in self.open.iter_mut().filter(|(_, offer)| offer.until <= now) {
            let _ = member_lock::offer(&view.team, name, Some(offer.task));
            (offer.until, offer.is_repeated) = (now + PATIENCE, true);
        }
        let promised =
            self.open.values().filter(|offer| !offer.is_repeated).map(|offer| offer.task).collect();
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
                    let _ = member_lock::offer(&view.team, &name, Some(task));
                    let run = member.state().process.runs;
                    self.open.insert(name, Offer { task, until: now + PATIENCE, is_repeated: false, run });
                }
                None => drop(dozing.insert(name)),
            }
        }
        dozing
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.open.values().map(|offer| offer.until).min()
    }
}
