//! What a goal came to, gathered from the files.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::config::TeamName;
use crate::os::clock::Timestamp;
use crate::store::archived::Archives;
use crate::store::goal_log::GoalOutcome;
use crate::store::ledger::Breakdown;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::board_view::TaskSummary;
use crate::team::changes::{ChangeReader, OwnWork, Unmerged};
use crate::team::goals::Goal;
use crate::team::settle::{Scope, Settlement};
use crate::team::status::MemberStatus;
use crate::team::view::TeamView;
use crate::team::{goals, worktrees};

pub struct Report {
    pub team: TeamName,
    pub goal: Goal,
    /// How it ended, or "working" or "unfinished".
    pub state: &'static str,
    pub duration: Duration,
    /// As things stand now, and so only for the latest goal.
    pub needs_user: Vec<String>,
    pub tasks: Vec<Task>,
    pub own_work: Vec<OwnWork>,
    pub costs: Breakdown,
    pub unmerged: Option<Unmerged>,
}

impl Goal {
    /// How it stands, and how long it has taken.
    pub fn standing(&self, view: &TeamView) -> (&'static str, Duration) {
        let last_worked = view.members().map(|member| member.state().worked_at.0).fold(0.0, f64::max);
        let is_open = |id: &TaskId| view.board.status(*id).is_some_and(TaskStatus::is_open);
        let (state, end) = match self.ending {
            // It was sent back since. Once the rework begins, that is the next goal.
            Some((GoalOutcome::Done, time)) if self.until.is_none() && self.tasks.iter().any(is_open) => {
                (GoalOutcome::WorkLeft.name(), time)
            }
            Some((outcome, time)) => (outcome.name(), time),
            None if !view.is_quiet() => ("working", Timestamp::now()),
            // The lead records the end a moment later, if it lives.
            None if view.has_unfinished_work() => ("unfinished", Timestamp(last_worked)),
            None => (view.judge_goal(self).outcome().name(), Timestamp(last_worked)),
        };
        (state, end.since(self.began))
    }

    /// One whose file is lost is left out.
    pub fn read_tasks(&self, archives: &Archives) -> Vec<Task> {
        self.tasks.iter().filter_map(|id| archives.task(*id).ok()).collect()
    }
}

impl Report {
    pub async fn latest(view: &TeamView) -> Result<Option<Self>> {
        let Some(goal) = goals::latest(&view.team)? else { return Ok(None) };
        Self::of(view, goal).await.map(Some)
    }

    pub async fn of(view: &TeamView, mut goal: Goal) -> Result<Self> {
        let team = &view.team;
        // Before the open tasks that are not its own join it.
        let (state, duration) = goal.standing(view);
        let mut needs_user = Vec::new();
        if goal.until.is_none() {
            goal.tasks
                .extend(view.board.summaries().filter(|(_, task)| task.status.is_open()).map(|(id, _)| id));
            // The tasks have lists of their own, which do not say that an owner has stopped working.
            let is_quiet = view.is_quiet();
            let is_stuck = |task: &TaskSummary| {
                is_quiet && task.status == TaskStatus::InProgress && !view.is_held_up(task.owner.as_ref())
            };
            let old_tasks =
                view.board.summaries().filter(|(_, task)| !is_stuck(task)).map(|(id, _)| id).collect();
            let Settlement { lead_failure, budget_reached, work_left, .. } =
                view.judge(&Scope { old_tasks, since: goal.from.time, wants_answer: false });
            needs_user.extend(lead_failure.map(|failure| format!("the lead failed: {failure}")));
            needs_user.extend(budget_reached.into_iter().chain(work_left));
            for member in view.teammates.values().filter(|member| goal.covers(member.state().since)) {
                if let (MemberStatus::Failed, why) = member.status(view.lead_runs()) {
                    needs_user.push(format!("{} has failed: {why}", member.name()));
                }
            }
            let alerts = worktrees::standing_alerts(team).await?.into_iter().map(|alert| alert.text);
            needs_user.extend(alerts.filter(|alert| !needs_user.contains(alert)).collect::<Vec<_>>());
        }
        let changes = ChangeReader::open(team).await;
        Ok(Self {
            team: team.name().clone(),
            state,
            duration,
            needs_user,
            tasks: goal.read_tasks(&Archives::of(team)),
            own_work: changes.own_work(team, &goal).await?,
            costs: goal.costs(team)?,
            unmerged: match &changes.worktrees {
                Some(worktrees) => {
                    Unmerged::of(worktrees).await.filter(|unmerged| !unmerged.files.is_empty())
                }
                None => None,
            },
            goal,
        })
    }

    /// How many of the goal's tasks have no record any more.
    pub fn gone_tasks(&self) -> usize {
        self.goal.tasks.len().saturating_sub(self.tasks.len())
    }

    pub fn with_status(&self, is_wanted: impl Fn(TaskStatus) -> bool) -> Vec<&Task> {
        self.tasks.iter().filter(|task| is_wanted(task.status)).collect()
    }

    /// Those that its tasks have changed, also the ones that were sent back since, and its work outside tasks.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let of_tasks =
            self.tasks.iter().filter(|task| task.undone_from.is_none()).flat_map(|task| &task.files);
        of_tasks.chain(self.own_work.iter().flat_map(|work| &work.files)).cloned().collect()
    }
}
