//! Makes the roster so: starts, adopts, restarts and stops teammates. It knows nothing of models.
//!
//! It runs on a thread of its own and keeps nothing that is not in the files or the kernel, so a
//! new lead carries on where a killed one stopped.

mod hooks;
mod launch;
mod offers;
mod settling;
mod supervised;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::config::Name;
use crate::os::signal::{self, ChildExits, StopSignal};
use crate::os::watch::Changes;
use crate::os::{children, maybe};
use crate::store::inbox::{self, Attempt};
use crate::store::roster::Roster;
use crate::store::{Team, events, member_lock};
use crate::team::view::TeamView;
use offers::Offers;
use supervised::{Supervised, Supervision};

pub use hooks::Hooks;
pub use launch::{Launcher, find_teammate};
pub use settling::Settling;
pub use supervised::LEAVING_TIME;

/// Copying statuses into the roster costs a sync, so it waits for a lull of sorts.
const BOOKKEEPING_DELAY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(500);

struct Supervisor {
    view: TeamView,
    launcher: Launcher,
    grace: Duration,
    teammates: BTreeMap<Name, Supervised>,
    offers: Offers,
    hooks: Hooks,
    bookkeeping: Option<Instant>,
    settling: Settling,
    last_warning: String,
}

/// Supervises until this process is told to stop, and returns once every teammate is gone.
pub async fn run(
    team: &Team,
    launcher: Launcher,
    hooks: Hooks,
    grace: Duration,
    settling: Settling,
) -> Result<()> {
    let (stop, exits) = (StopSignal::listen()?, ChildExits::listen()?);
    let view = TeamView::watch(team)?;
    let (teammates, offers, last_warning) = Default::default();
    let mut supervisor = Supervisor {
        view,
        launcher,
        grace,
        teammates,
        offers,
        hooks,
        bookkeeping: None,
        settling,
        last_warning,
    };
    let (mut changes, mut is_stopping) = (Changes::default(), false);
    loop {
        let retry = supervisor.look(&changes).err().map(|error| {
            supervisor.warn(format!("{error:#}"));
            Instant::now() + RETRY_AFTER
        });
        if is_stopping && !supervisor.teammates.values().any(Supervised::has_process) {
            break;
        }
        let deadlines = supervisor.teammates.values().filter_map(|teammate| teammate.deadline);
        let deadline =
            deadlines.chain(supervisor.offers.next_expiry()).chain(supervisor.bookkeeping).chain(retry).min();
        changes = Changes::default();
        tokio::select! {
            () = stop.requested(), if !is_stopping => {
                is_stopping = true;
                supervisor.begin_stop();
            }
            () = exits.next() => supervisor.reap(),
            changed = supervisor.view.changed() => changes = changed,
            () = maybe(deadline.map(tokio::time::sleep_until)) => {}
        }
        if retry.is_some() {
            changes = Changes::Everything;
        }
    }
    let _ = supervisor.view.mirror_statuses();
    supervisor.teammates.keys().for_each(|name| member_lock::await_commands(team, name));
    supervisor.hooks.finish(grace).await;
    Ok(())
}

impl Supervisor {
    fn look(&mut self, changes: &Changes) -> Result<()> {
        // An error here must not keep us from the signals and deadlines below.
        let refreshed = self.view.refresh(changes);
        if refreshed.as_ref().is_ok_and(|changed| *changed) || !self.view.touched.is_empty() {
            self.bookkeeping.get_or_insert_with(|| Instant::now() + BOOKKEEPING_DELAY);
        }
        loop {
            self.tend();
            if !self.view.touched.is_empty() {
                continue;
            }
            if signal::is_stopping() || !self.tell_lead()? && !self.keep_books()? {
                break;
            }
        }
        for problem in std::mem::take(&mut self.view.board.problems)
            .into_values()
            .chain(self.view.roster_problem.clone())
        {
            self.warn(problem);
        }
        self.hooks.look(changes)?;
        refreshed.map(drop)
    }

    fn tend(&mut self) {
        let now = Instant::now();
        let with_task = if signal::is_stopping() { BTreeSet::new() } else { self.offers.make(&self.view) };
        let due = self
            .teammates
            .iter()
            .filter(|(_, teammate)| teammate.deadline.is_some_and(|deadline| deadline <= now))
            .map(|(name, _)| name);
        let dozing = self
            .view
            .teammates
            .values()
            .filter(|member| member.process.is_none() && member.state().protocol.plan.is_some())
            .map(|member| member.name());
        let mut names: BTreeSet<Name> = due.chain(&with_task).chain(dozing).cloned().collect();
        names.append(&mut self.view.touched);
        for name in names.into_iter().filter(|name| !name.is_lead()) {
            let mut world = Supervision {
                view: &mut self.view,
                launcher: &self.launcher,
                grace: self.grace,
                has_task: with_task.contains(&name),
            };
            if let Err(error) = self.teammates.entry(name.clone()).or_default().tend(&name, &mut world) {
                self.warn(format!("cannot look after {name}: {error:#}"));
            }
        }
    }

    fn reap(&mut self) {
        for (name, teammate) in &mut self.teammates {
            if teammate.reap() {
                self.view.touched.insert(name.clone());
            }
        }
        // A teammate that died together with its keeper has left its commands to us.
        children::end_strays();
    }

    fn warn(&mut self, message: String) {
        if message != self.last_warning {
            events::warn(&self.view.team, &Name::lead(), &message);
            self.last_warning = message;
        }
    }

    /// Says whether the view changed while it was being confirmed, so that everything needs another look.
    fn tell_lead(&mut self) -> Result<bool> {
        if !self.view.is_quiet() {
            return Ok(false);
        }
        let Some(notice) = self.view.last_word() else { return Ok(false) };
        if self.view.confirm()? {
            inbox::send(&self.view.team, &Name::lead(), &notice, Attempt::First)?;
            self.view.refresh_member(&Name::lead())?;
        }
        Ok(true)
    }

    /// Likewise.
    fn keep_books(&mut self) -> Result<bool> {
        if self.bookkeeping.take_if(|due| *due <= Instant::now()).is_none() {
            return Ok(false);
        }
        self.view.mirror_statuses()?;
        self.announce_settled()?;
        Ok(true)
    }

    fn announce_settled(&mut self) -> Result<()> {
        if self.settling.is_owed(&self.view) && self.view.outcome(&Default::default())?.is_some() {
            self.settling.announce(&self.view);
        } else if !self.view.touched.is_empty() {
            self.bookkeeping = Some(Instant::now() + BOOKKEEPING_DELAY);
        }
        Ok(())
    }

    /// Teammates keep their tasks and come back with the next lead. None of this needs the disk:
    /// a teammate that finds itself still wanted takes our signal for a pause too.
    fn begin_stop(&mut self) {
        let _ = Roster::pause_all(&self.view.team);
        self.offers = Offers::default();
        self.view.touched.extend(self.teammates.keys().cloned());
    }
}
