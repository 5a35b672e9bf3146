//! Waiting until a team settles.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::config::WorkspaceMode;
use crate::os::maybe;
use crate::os::signal::{self, StopSignal};
use crate::os::watch::Changes;
use crate::store::roster::Want;
use crate::store::terms::SettingsInForce;
use crate::team::folders::Folders;
use crate::team::settle::{Scope, Settlement};
use crate::team::view::TeamView;

const MEMBERS_PER_MILLISECOND: u64 = 20;

pub enum WaitEnd {
    Settled(Settlement),
    TimedOut,
    Interrupted,
    /// Only for a waiter that asked to be told.
    LeadDied,
}

pub struct Waiter<'a> {
    pub scope: &'a Scope,
    pub deadline: Option<Instant>,
    pub minds_dead_lead: bool,
}

impl Waiter<'_> {
    /// `look` is called after each change.
    pub async fn wait(
        &self,
        view: &mut TeamView,
        mut look: impl FnMut(&TeamView, &Changes),
    ) -> Result<WaitEnd> {
        let stop = StopSignal::listen()?;
        let in_force = SettingsInForce::read(&view.team).ok().flatten();
        let workspace = in_force.map_or(WorkspaceMode::Shared, |in_force| in_force.settings.workspace);
        let folders = Folders::record(&view.team, workspace);
        let mut changes = Changes::Everything;
        loop {
            look(view, &changes);
            let end = match view.settlement(self.scope) {
                _ if signal::is_stopping() => Some(Ok(WaitEnd::Interrupted)),
                _ if self.minds_dead_lead && has_dead_lead(view) => Some(Ok(WaitEnd::LeadDied)),
                settlement => settlement.map(|settled| settled.map(WaitEnd::Settled)).transpose(),
            };
            if let Some(end) = end {
                // A team that has lost its board also looks settled.
                return folders.check().and(end);
            }
            // A look asks after every member, so in a large team it had better take in many changes.
            let pause = Duration::from_millis(view.teammates.len() as u64 / MEMBERS_PER_MILLISECOND);
            if !pause.is_zero() && self.deadline.is_none_or(|deadline| Instant::now() + pause < deadline) {
                tokio::time::sleep(pause).await;
            }
            changes = tokio::select! {
                biased;
                () = stop.requested() => Changes::default(),
                () = maybe(self.deadline.map(tokio::time::sleep_until)) => return Ok(WaitEnd::TimedOut),
                changes = view.changed() => changes,
            };
            let refreshed = view.refresh(&changes);
            folders.check().and(refreshed)?;
        }
    }
}

/// As opposed to one that was stopped. `down` kills a frozen lead, but pauses the teammates first.
fn has_dead_lead(view: &TeamView) -> bool {
    let process = &view.lead.state().process;
    let was_stopped = process.exit.is_some()
        || process.leaving.is_some()
        || view.roster.members.iter().any(|entry| entry.want == Want::Paused);
    view.lead.process.is_none() && !was_stopped
}
