//! Taking a goal to its end: as the lead, or beside the one that runs.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;

use super::options::LeadOptions;
use super::waiting::{WaitEnd, Waiter};
use super::{Lead, PreparedLead, background};
use crate::config::project::Places;
use crate::config::{Keys, Name, Settings, WorkspaceMode};
use crate::os::watch::Changes;
use crate::os::{lock, maybe, signal};
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::ledger::LedgerRecord;
use crate::store::member_lock::AlreadyRunning;
use crate::store::{Team, inbox, ledger};
use crate::team::handout::HEAD_START;
use crate::team::settle::Scope;
use crate::team::view::TeamView;
use crate::team::{asking, goals, omissions};
use crate::{config, text};

/// What `run` is asked for.
#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    /// With none, unfinished work goes on.
    pub goal: Option<&'a str>,
    pub needs_plan: bool,
}

/// One lead cannot keep two goals' answers and costs apart, so runs take turns. `None` at the deadline.
/// A run with no goal does not wait: it only watches the other.
pub async fn await_turn(team: &Team, has_goal: bool, deadline: Option<Instant>) -> Result<Option<File>> {
    let path = team.run_lock()?;
    let turn = lock::hold_if_free(&path)?;
    if turn.is_some() || !has_goal {
        return Ok(turn);
    }
    text::warn("Another run has this team. Your goal is given when that ends; `run --new` would not wait.");
    tokio::select! {
        turn = lock::hold_when_free(&path, Duration::MAX) => turn.map(Some),
        () = maybe(deadline.map(tokio::time::sleep_until)) => Ok(None),
    }
}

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
        assignment: Assignment<'_>,
        exit_code: i32,
    ) -> Result<Self> {
        let mut run = Self { team, options, exit_code, lead: None, workspace: WorkspaceMode::Shared };
        if !super::is_running(team) && run.become_lead(assignment).await? {
            return Ok(run);
        }
        let settings = options.apply_to_running(team)?.settings;
        run.workspace = settings.workspace;
        signal::catch_stop(Duration::from_secs(2), exit_code)?;
        let keys = config::known_keys(team.root());
        if assignment.goal.is_some() {
            omissions::take_in_setup(team, &Places::of_this_process(team.root()), &keys)?;
            super::catch_up(team, &settings, &Keys::default(), true).await?;
            ledger::append_synced(team, &[LedgerRecord::Reset])?;
        }
        submit(team, assignment, &settings, &keys)?;
        Ok(run)
    }

    /// False if another process was quicker, and is the lead by now.
    async fn become_lead(&mut self, assignment: Assignment<'_>) -> Result<bool> {
        let (team, goal) = (self.team, assignment.goal);
        let (options, new_count) = match goal {
            Some(_) => (self.options.clone(), vec![LedgerRecord::Reset, LedgerRecord::Limited { usd: None }]),
            None => (self.options.resuming(team)?, Vec::new()),
        };
        let loaded = super::prepare(team, &options.flags, goal.is_some()).await?;
        let workspace = loaded.settings.workspace;
        let is_limit_dropped = goal.is_some() && options.budget.is_none();
        let (old_limit, new_limit) = (ledger::open(team)?.state().limit(), loaded.settings.budget.usd());
        let prepared = match PreparedLead::new(team, &options, loaded, self.exit_code, &new_count) {
            Err(error) if error.is::<AlreadyRunning>() => {
                background::ensure_lead(team, &LeadOptions::default()).await?;
                return Ok(false);
            }
            prepared => prepared?,
        };
        if let Some(old) = old_limit.filter(|old| is_limit_dropped && *old != new_limit) {
            text::warn(format_args!(
                "warning: a new goal has the settings' budget of {new_limit}, not the {old} that was set before. `run --budget` sets its own"
            ));
        }
        submit(team, assignment, &prepared.loaded.settings, &prepared.loaded.keys)?;
        self.lead = Some(prepared.start()?);
        self.workspace = workspace;
        // The lead's first request goes before our reading of what it writes.
        std::thread::sleep(2 * HEAD_START);
        Ok(true)
    }

    /// Waits until the team settles, and takes the place of a lead that dies meanwhile.
    pub async fn wait(
        &mut self,
        scope: &Scope,
        deadline: Option<Instant>,
        mut look: impl FnMut(&TeamView, &Changes),
    ) -> Result<(TeamView, WaitEnd)> {
        loop {
            let mut view = TeamView::watch(self.team)?;
            let waiter = Waiter { scope, deadline, minds_dead_lead: self.lead.is_none() };
            let end = waiter.wait(&mut view, &mut look).await?;
            match (&end, &self.lead) {
                (WaitEnd::LeadDied, _) => {
                    text::warn("The lead has died, so this run takes its place.");
                    self.become_lead(Assignment { goal: None, needs_plan: false })
                        .await
                        .context("cannot take over from the lead that died")?;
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

fn submit(
    team: &Team,
    Assignment { goal, needs_plan }: Assignment,
    settings: &Settings,
    keys: &Keys,
) -> Result<()> {
    if goal.is_some() || needs_plan {
        asking::require_plan_of_lead(
            team,
            needs_plan || settings.profile(&Name::lead(), "lead").require_plan,
        )?;
    }
    let Some(goal) = goal else { return Ok(()) };
    goals::begin(team, &keys.redact(goal))?;
    let message = Message { goal: true, ..Message::new(MessageKind::Message, &Name::user(), goal) };
    inbox::send(team, &Name::lead(), &message, Attempt::First)
}
