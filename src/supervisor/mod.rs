//! Makes the roster so: starts, adopts, restarts and stops teammates. It knows nothing of models.
//!
//! It runs on a thread of its own and keeps nothing that is not in the files or the kernel, so a
//! new lead carries on where a killed one stopped.

mod hooks;
mod launch;

mod settling;
mod supervised;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;

use crate::config::Name;
use crate::os::fs::Obstacle;
use crate::os::signal::{self, ChildExits, StopSignal};
use crate::os::watch::Changes;
use crate::os::{children, lock, maybe};
use crate::store::inbox::{self, Attempt};
use crate::store::roster::Roster;
use crate::store::{Team, events, member_lock};
use crate::team::folders::Folders;
use crate::team::handout::{HEAD_START, ListKeeper};
use crate::team::view::TeamView;
use supervised::{Supervised, Supervision};

pub use hooks::Hooks;
pub use launch::{Launcher, find_teammate};
pub use settling::Settling;
pub use supervised::LEAVING_TIME;

/// Copying statuses into the roster costs a sync, so it waits for a lull of sorts.
const MIRROR_DELAY: Duration = Duration::from_millis(100);
/// Whoever follows the team reads the whole roster after each copy.
const MIRROR_DELAY_PER_MEMBER: Duration = Duration::from_millis(4);
const RETRY_AFTER: Duration = Duration::from_millis(500);

struct Supervisor {
    view: TeamView,
    launcher: Launcher,
    grace: Duration,
    teammates: BTreeMap<Name, Supervised>,
    ready_list: ListKeeper,
    folders: Folders,
    hooks: Hooks,
    /// When statuses are next copied into the roster.
    mirror_due: Option<Instant>,
    /// Since when every look has met a held lock or a full disk.
    obstructed_since: Option<Instant>,
    settling: Settling,
    last_warning: String,
}

/// Supervises until this process is told to stop, and returns once every teammate is gone.
pub async fn run(
    team: &Team,
    launcher: Launcher,
    hooks: Hooks,
    folders: Folders,
    grace: Duration,
    settling: Settling,
) -> Result<()> {
    let (stop, exits) = (StopSignal::listen()?, ChildExits::listen()?);
    let view = TeamView::watch(team)?;
    for parent in folders.parents() {
        view.also_watch(parent);
    }
    let mut supervisor = Supervisor {
        view,
        launcher,
        grace,
        teammates: BTreeMap::new(),
        ready_list: ListKeeper::of_lead(),
        folders,
        hooks,
        mirror_due: None,
        obstructed_since: None,
        settling,
        last_warning: String::new(),
    };
    let (mut changes, mut is_stopping) = (Changes::default(), false);
    loop {
        // Before anything is decided from files that may be gone. The lead says why it stops.
        if supervisor.folders.check().is_err() {
            signal::request_stop();
        }
        // Whoever holds a lock may be frozen, and nobody else's restart must wait for that.
        let looked = lock::in_a_hurry(|| supervisor.look(&changes));
        let retry = supervisor.note_trouble(looked);
        if is_stopping && !supervisor.teammates.values().any(Supervised::has_process) {
            break;
        }
        let deadlines = supervisor.teammates.values().filter_map(|teammate| teammate.deadline);
        let deadline =
            deadlines.chain(supervisor.ready_list.due()).chain(supervisor.mirror_due).chain(retry).min();
        changes = Changes::default();
        tokio::select! {
            () = stop.requested(), if !is_stopping => {
                is_stopping = true;
                supervisor.begin_stop();
            }
            () = exits.next() => supervisor.reap(),
            changed = supervisor.view.changed() => {
                changes = changed;
                // It should have the processor first.
                if supervisor.view.is_work_of_running_member(&changes) {
                    std::thread::sleep(HEAD_START);
                }
            }
            () = maybe(deadline.map(tokio::time::sleep_until)) => {}
        }
        if retry.is_some() {
            changes = Changes::Everything;
        }
    }
    let _ = supervisor.view.mirror_statuses();
    for name in supervisor.teammates.keys() {
        member_lock::await_commands(team, name);
    }
    supervisor.hooks.finish(grace).await;
    Ok(())
}

impl Supervisor {
    /// No part's error keeps the others from their turn. The first is returned.
    fn look(&mut self, changes: &Changes) -> Result<()> {
        let refreshed = self.view.refresh(changes);
        if refreshed.as_ref().is_ok_and(|changed| *changed) || !self.view.touched.is_empty() {
            self.mirror_due = self.mirror_due.into_iter().chain([self.next_mirror()]).min();
        }
        let mut first_error = refreshed.err();
        loop {
            // Before a member is started for a task, so that it finds a ready one listed.
            let listed = self.ready_list.update(&self.view.team, &self.view.board, &self.view.roster);
            let tended = self.tend();
            first_error = first_error.or(listed.err()).or(tended.err());
            if !self.view.touched.is_empty() {
                continue;
            }
            if signal::is_stopping() {
                break;
            }
            match self.do_chores() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    first_error.get_or_insert(error);
                }
            }
            if first_error.is_some() {
                break;
            }
        }

        let task_problems = std::mem::take(&mut self.view.board.problems).into_values();
        for problem in task_problems.chain(self.view.roster_problem.clone()) {
            self.warn(problem);
        }
        first_error.or(self.hooks.look(changes).err()).map_or(Ok(()), Err)
    }

    /// Soon if the team is quiet, since the end of a goal is recorded at the same time.
    fn next_mirror(&self) -> Instant {
        let members = if self.view.is_quiet() { 0 } else { self.view.teammates.len() as u32 };
        Instant::now() + MIRROR_DELAY + MIRROR_DELAY_PER_MEMBER * members
    }

    /// Says when to look again. A lock is often held for a moment, which is no news.
    fn note_trouble(&mut self, looked: Result<()>) -> Option<Instant> {
        let Err(error) = looked else {
            self.obstructed_since = None;
            return None;
        };
        let since = *self.obstructed_since.get_or_insert_with(Instant::now);
        let may_pass = error.is::<Obstacle>() && since.elapsed() < lock::PATIENCE;
        if !may_pass && self.folders.check().is_ok() {
            self.warn(format!("{error:#}"));
        }
        Some(Instant::now() + RETRY_AFTER)
    }

    fn tend(&mut self) -> Result<()> {
        let now = Instant::now();
        let needed = self.view.needed_for_tasks();
        let mut names = std::mem::take(&mut self.view.touched);
        names.extend(needed.iter().cloned());
        for (name, teammate) in &self.teammates {
            if teammate.deadline.is_some_and(|deadline| deadline <= now) {
                names.insert(name.clone());
            }
        }
        // A verdict, or a change to its task, changes none of the member's own files.
        for member in self.view.teammates.values() {
            let protocol = &member.state().protocol;
            if member.process.is_none() && (protocol.plan.is_some() || protocol.task.is_some()) {
                names.insert(member.name().clone());
            }
        }

        let mut result = Ok(());
        for name in names.into_iter().filter(|name| !name.is_lead()) {
            let mut world = Supervision {
                view: &mut self.view,
                launcher: &self.launcher,
                grace: self.grace,
                needed: &needed,
            };
            let tended = self.teammates.entry(name.clone()).or_default().tend(&name, &mut world);
            result = result.and(tended.with_context(|| format!("cannot look after {name}")));
        }
        result
    }

    /// Says whether the view may have changed meanwhile, so that everything needs another look.
    fn do_chores(&mut self) -> Result<bool> {
        if self.notify_lead()? {
            return Ok(true);
        }
        if self.mirror_due.take_if(|due| *due <= Instant::now()).is_none() {
            return Ok(false);
        }
        let mirrored = self.view.mirror_statuses();
        if mirrored.is_err() {
            self.mirror_due = Some(Instant::now() + RETRY_AFTER);
        }
        self.announce_settled()?;
        mirrored.map(|()| true)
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

    /// Says whether there was something to tell.
    fn notify_lead(&mut self) -> Result<bool> {
        if !self.view.is_quiet() {
            return Ok(false);
        }
        let Some(notice) = self.view.notice_for_lead() else { return Ok(false) };
        if self.view.is_unchanged_on_second_look()? {
            inbox::send(&self.view.team, &Name::lead(), &notice, Attempt::First)?;
            self.view.refresh_member(&Name::lead())?;
        }
        Ok(true)
    }

    fn announce_settled(&mut self) -> Result<()> {
        if self.settling.is_owed(&self.view) && self.view.settlement(&Default::default())?.is_some() {
            self.settling.announce(&self.view);
        } else if !self.view.touched.is_empty() {
            self.mirror_due = Some(self.next_mirror());
        }
        Ok(())
    }

    /// Teammates keep their tasks and come back with the next lead. None of this needs the disk:
    /// a teammate that finds itself still wanted takes our signal for a pause too.
    fn begin_stop(&mut self) {
        let _ = Roster::pause_all(&self.view.team);

        self.view.touched.extend(self.teammates.keys().cloned());
    }
}
