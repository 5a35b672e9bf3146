//! `wait`.

use anyhow::Result;

use super::{Code, output};
use crate::config::{Span, TEAM_LEAD};
use crate::lead::waiting::{WaitEnd, Waiter};
use crate::os::signal;
use crate::store::goal_log::GoalOutcome;
use crate::store::{Team, inbox};
use crate::team::settle::{Scope, Settlement};
use crate::team::view::TeamView;
use crate::team::{goals, worktrees};
use crate::text;

#[derive(clap::Args)]
pub struct Wait {
    /// Give up after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    #[command(flatten)]
    format: output::Format,
}

pub struct WaitResult {
    pub outcome: GoalOutcome,
    pub reasons: Vec<String>,
}

impl Wait {
    pub async fn run(self, team: &Team) -> Result<Code> {
        signal::catch_stop(std::time::Duration::from_secs(2), Code::Interrupted as i32)?;
        let mut view = TeamView::watch(team)?;
        let deadline = self.timeout.map(|timeout| tokio::time::Instant::now() + timeout.0);
        let waiter = Waiter { scope: &Scope::default(), deadline, minds_dead_lead: false };
        let end = waiter.wait(&mut view, |_, _| {}).await?;
        // The lead records it a moment later, and the caller's next command may come first.
        if let WaitEnd::Settled(settlement) = &end
            && !view.is_paused
            && (view.lead_runs()
                || (settlement.outcome() == GoalOutcome::Done && !view.lead_has_results_to_answer()))
            && let Err(error) = goals::end_settled(&view)
        {
            text::warn(format_args!("warning: cannot record how the goal ended: {error:#}"));
        }
        let ending = WaitResult::from(end).naming_the_frozen(&view);
        view.board.problems.values().for_each(text::warn);
        // Mail that could not be printed stays unread, and a closed pipe does not change the code.
        let _ = inbox::read_as_user(team, |message, _| {
            let printed = if self.format.json {
                output::json(message)
            } else {
                output::say(format_args!("{}: {}", message.from, message.content))
            };
            printed.inspect_err(output::warn_of_failed_write)
        });
        ending.show_alerts(team).await;
        Ok(ending.explain())
    }
}

impl From<WaitEnd> for WaitResult {
    fn from(end: WaitEnd) -> Self {
        let (outcome, why) = match end {
            WaitEnd::Settled(settlement) => return settlement.into(),
            WaitEnd::TimedOut => (GoalOutcome::TimedOut, "timed out"),
            WaitEnd::Interrupted => (GoalOutcome::Interrupted, "interrupted"),
            WaitEnd::LeadDied => (GoalOutcome::WorkLeft, "the lead has died"),
        };
        Self {
            outcome,
            reasons: vec![format!("{why}. Nothing is lost: `{TEAM_LEAD} run` goes on with the work")],
        }
    }
}

impl From<Settlement> for WaitResult {
    fn from(settlement: Settlement) -> Self {
        let outcome = settlement.outcome();
        let failure = settlement.lead_failure.map(|failure| format!("the lead failed: {failure}"));
        let reasons =
            failure.or(settlement.budget_reached).map_or(settlement.work_left, |reason| vec![reason]);
        Self { outcome, reasons }
    }
}

impl WaitResult {
    /// A process that a signal has stopped is the likeliest cause of a timeout.
    pub fn naming_the_frozen(mut self, view: &TeamView) -> Self {
        for member in view.members().filter(|_| self.outcome == GoalOutcome::TimedOut) {
            if let Some(process) = member.process.filter(|process| process.is_frozen()) {
                let (name, pid) = (member.name(), process.pid);
                self.reasons.push(format!("{name} is frozen by a signal; `kill -CONT {pid}` resumes it"));
            }
        }
        self
    }

    pub fn code(&self) -> Code {
        match self.outcome {
            GoalOutcome::Done => Code::Done,
            GoalOutcome::WorkLeft => Code::WorkLeft,
            GoalOutcome::Failed => Code::Failed,
            GoalOutcome::BudgetReached => Code::BudgetReached,
            GoalOutcome::TimedOut => Code::TimedOut,
            GoalOutcome::Interrupted => Code::Interrupted,
        }
    }

    /// Those that [`explain`](Self::explain) will not.
    pub async fn show_alerts(&self, team: &Team) {
        for alert in worktrees::standing_alerts(team).await.unwrap_or_default() {
            if !self.reasons.contains(&alert.text) {
                text::warn(format_args!("Note: {}", alert.text));
            }
        }
    }

    /// Says on stderr why it is not 0.
    pub fn explain(self) -> Code {
        match self.code() {
            Code::Done => {}
            Code::WorkLeft => {
                text::warn(format_args!("team-lead: work is left:\n  {}", self.reasons.join("\n  ")))
            }
            _ => text::warn(format_args!("team-lead: {}", self.reasons.join("\n"))),
        }
        self.code()
    }
}
