//! `wait`.

use anyhow::Result;

use crate::cli::Code;
use crate::cli::output;
use crate::config::Span;
use crate::os::maybe;
use crate::os::signal;
use crate::os::signal::StopSignal;
use crate::os::watch::Changes;
use crate::store::Team;
use crate::store::inbox;
use crate::store::member_lock::Deleted;
use crate::team::settle::Scope;
use crate::team::settle::Settlement;
use crate::team::view::TeamView;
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
    pub code: Code,
    pub reasons: Vec<String>,
}

impl Wait {
    pub async fn run(self, team: &Team) -> Result<Code> {
        signal::catch_stop(std::time::Duration::from_secs(2), Code::Interrupted as i32)?;
        let mut view = TeamView::watch(team)?;
        let ending = until_settled(&mut view, self.timeout, &Scope::default(), |_, _| {}).await?;
        view.board.problems.values().for_each(text::warn);
        // Mail that could not be printed stays unread, and a closed pipe does not change the code.
        let _ = inbox::read_as_user(team, |message| match self.format.json {
            true => output::json(message),
            false => output::say(format_args!("{}: {}", message.from, message.content)),
        });
        Ok(ending.explain())
    }
}

/// `look` is called after each change.
pub async fn until_settled(
    view: &mut TeamView,
    timeout: Option<Span>,
    scope: &Scope,
    mut look: impl FnMut(&TeamView, &Changes),
) -> Result<WaitResult> {
    let (stop, existed) = (StopSignal::listen()?, view.team.dir().exists());
    let deadline = timeout.map(|timeout| tokio::time::Instant::now() + timeout.0);
    let cut_short = |code, why: &str| {
        Ok(WaitResult {
            code,
            reasons: vec![format!("{why}. Nothing is lost: `team-lead run` goes on with the work")],
        })
    };
    let mut changes = Changes::Everything;
    loop {
        look(view, &changes);
        if existed && !view.team.dir().exists() {
            return Err(Deleted(view.team.dir()).into());
        }
        let outcome = view.outcome(scope)?;
        // A team that is being stopped also looks settled.
        if signal::is_stopping() {
            return cut_short(Code::Interrupted, "interrupted");
        }
        if let Some(outcome) = outcome {
            return Ok(outcome.into());
        }
        changes = tokio::select! {
            biased;
            () = stop.requested() => Changes::default(),
            () = maybe(deadline.map(tokio::time::sleep_until)) => return cut_short(Code::TimedOut, "timed out"),
            changes = view.changed() => changes,
        };
        view.refresh(&changes)?;
    }
}

impl From<Settlement> for WaitResult {
    fn from(Settlement { lead_failure, budget_reached, work_left }: Settlement) -> Self {
        let (code, reasons) = match (lead_failure, budget_reached) {
            (Some(failure), _) => (Code::Failed, vec![format!("the lead failed: {failure}")]),
            (None, Some(budget)) => (Code::BudgetReached, vec![budget]),
            (None, None) if work_left.is_empty() => (Code::Done, work_left),
            (None, None) => (Code::WorkLeft, work_left),
        };
        Self { code, reasons }
    }
}

impl WaitResult {
    /// Says on stderr why it is not 0.
    pub fn explain(self) -> Code {
        match self.code {
            Code::Done => {}
            Code::WorkLeft => {
                text::warn(format_args!("team-lead: work is left:\n  {}", self.reasons.join("\n  ")))
            }
            _ => text::warn(format_args!("team-lead: {}", self.reasons.join("\n"))),
        }
        self.code
    }
}
