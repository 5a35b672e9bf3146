//! Taking a goal to its end: as the lead, or beside the one that runs.

use std::time::Duration;

use anyhow::{Context, Result};

use super::options::LeadOptions;
use super::waiting::{WaitEnd, Waiter};
use super::{Lead, PreparedLead, background};
use crate::config::{Keys, Name, WorkspaceMode};
use crate::os::signal;
use crate::os::watch::Changes;
use crate::store::Team;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::inbox::{self, Attempt};
use crate::store::ledger::{self, LedgerRecord};
use crate::store::member_lock::AlreadyRunning;
use crate::team::settle::Scope;
use crate::team::view::TeamView;
use crate::text;

pub struct GoalRun<'a> {
    team: &'a Team,
    options: &'a LeadOptions,
    /// For a process that outstays a stop.
    exit_code: i32,
    /// `None` beside another lead.
    lead: Option<Lead>,
    pub workspace: WorkspaceMode,
}

impl<'a> GoalRun<'a> {
    /// Submits the goal, as the lead if there is none.
    pub async fn begin(
        team: &'a Team,
        options: &'a LeadOptions,
        goal: Option<&str>,
        exit_code: i32,
    ) -> Result<Self> {
        let mut run = Self { team, options, exit_code, lead: None, workspace: WorkspaceMode::Shared };
        if !super::is_running(team) && run.become_lead(goal).await? {
            return Ok(run);
        }
        let settings = options.apply_to_running(team)?.settings;
        run.workspace = settings.workspace;
        signal::catch_stop(Duration::from_secs(2), exit_code)?;
        if let Some(goal) = goal {
            super::catch_up(team, &settings, &Keys::default(), true).await?;
            ledger::append_synced(team, &[LedgerRecord::Reset])?;
            submit(team, goal)?;
        }
        Ok(run)
    }

    /// False if another process was quicker, and is the lead by now.
    async fn become_lead(&mut self, goal: Option<&str>) -> Result<bool> {
        let team = self.team;
        let (options, new_count) = match goal {
            Some(_) => (self.options.clone(), vec![LedgerRecord::Reset, LedgerRecord::Limited { usd: None }]),
            None => (self.options.resuming(team)?, Vec::new()),
        };
        let loaded = super::prepare(team, &options.flags, goal.is_some()).await?;
        let workspace = loaded.settings.workspace;
        let prepared = match PreparedLead::new(team, &options, loaded, self.exit_code, &new_count) {
            Err(error) if error.is::<AlreadyRunning>() => {
                background::ensure_lead(team, &LeadOptions::default()).await?;
                return Ok(false);
            }
            prepared => prepared?,
        };
        if let Some(goal) = goal {
            submit(team, goal)?;
        }
        self.lead = Some(prepared.start()?);
        self.workspace = workspace;
        Ok(true)
    }

    /// Waits until the team settles, and takes the place of a lead that dies meanwhile.
    pub async fn wait(
        &mut self,
        scope: &Scope,
        timeout: Option<Duration>,
        mut look: impl FnMut(&TeamView, &Changes),
    ) -> Result<(TeamView, WaitEnd)> {
        let deadline = timeout.map(|timeout| tokio::time::Instant::now() + timeout);
        loop {
            let mut view = TeamView::watch(self.team)?;
            let waiter = Waiter { scope, deadline, minds_dead_lead: self.lead.is_none() };
            let end = waiter.wait(&mut view, &mut look).await?;
            match (&end, &self.lead) {
                (WaitEnd::LeadDied, _) => {
                    text::warn("The lead has died, so this run takes its place.");
                    self.become_lead(None).await.context("cannot take over from the lead that died")?;
                    continue;
                }
                (WaitEnd::Settled(_), Some(lead)) => lead.settling.announce(&view),
                _ => {}
            }
            look(&view, &Changes::Everything);
            return Ok((view, end));
        }
    }

    /// Stops the team, if this process is its lead.
    pub fn finish(self) -> Result<()> {
        self.lead.map_or(Ok(()), Lead::stop)
    }
}

fn submit(team: &Team, goal: &str) -> Result<()> {
    let message = Message { goal: true, ..Message::new(MessageKind::Message, &Name::user(), goal) };
    inbox::send(team, &Name::lead(), &message, Attempt::First)
}
