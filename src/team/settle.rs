//! Whether the team has settled, and how it stands then. All of it is derived from the files, so
//! the supervisor and `wait` always agree.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::board_view::TaskSummary;
use super::pending_mail::Pending;
use super::status::{MemberStatus, StartWhen};
use super::tasks;
use super::view::{MemberView, TeamView};
use crate::config::{Boss, Name, TEAM_LEAD};
use crate::os::clock::Timestamp;
use crate::os::watch::Changes;
use crate::store::alerts;
use crate::store::approvals::{Approval, ApprovalKind};
use crate::store::goal_log::GoalOutcome;
use crate::store::ids::ActionId;
use crate::store::inbox::client_lead;
use crate::store::inbox::message::Message;
use crate::store::journal::{Halt, MemberState, Waiting};
use crate::store::roster::Want;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::text;

/// How a settled team stands.
#[derive(Default)]
pub struct Settlement {
    pub lead_failure: Option<String>,
    pub budget_reached: Option<String>,
    pub work_left: Vec<String>,
    /// Whether some of that is a request to the user.
    pub needs_approval: bool,
}

impl Settlement {
    pub fn outcome(&self) -> GoalOutcome {
        match self {
            Self { lead_failure: Some(_), .. } => GoalOutcome::Failed,
            Self { budget_reached: Some(_), .. } => GoalOutcome::BudgetReached,
            Self { work_left, .. } if work_left.is_empty() => GoalOutcome::Done,
            _ => GoalOutcome::WorkLeft,
        }
    }
}

/// What a verdict is about. The default is everything.
#[derive(Default)]
pub struct Scope {
    /// Tasks that were over before the work began.
    pub old_tasks: BTreeSet<TaskId>,
    /// A member that went down before this, and has had no mail since, is no part of the work.
    pub since: Timestamp,
    /// The lead was given a goal, so results that it has not seen are work left.
    pub wants_answer: bool,
}

impl TeamView {
    pub fn lead_runs(&self) -> bool {
        self.lead.process.is_some()
    }

    fn is_busy(&self, member: &MemberView) -> bool {
        let process = &member.state().process;
        if member.process.is_some() {
            let has_to_leave =
                member.entry.want != Want::Running || member.entry.restart_generation > process.generation;
            return !member.is_running() || has_to_leave || self.next_step(member).is_work();
        }
        if !self.lead_runs() {
            return false;
        }
        match member.start_when() {
            StartWhen::Now => true,
            StartWhen::ThereIsWork => self.next_step(member).is_work(),
            // Its end is still to be written up.
            StartWhen::Asked => process.runs > 0 && process.exit.is_none(),
        }
    }

    /// Nobody works, and nothing would make anybody work, but perhaps a last word to the lead.
    pub fn is_quiet(&self) -> bool {
        !self.teammates.values().chain([&self.lead]).any(|member| self.is_busy(member))
    }

    /// Whether there is anything that a new lead would go on with, also if that waits for a person.
    pub fn has_unfinished_work(&self) -> bool {
        self.members().any(|member| member.process.is_some()) || self.has_work_to_do()
    }

    /// As [`has_unfinished_work`](Self::has_unfinished_work), but teammates that idle without a lead do not count.
    pub fn has_work_to_do(&self) -> bool {
        let is_at_work = |member: &MemberView| {
            let MemberState { conversation, protocol, .. } = member.state();
            (member.process.is_some() && (member.name().is_lead() || self.is_busy(member)))
                || conversation.turn.is_some()
                || protocol.plan.is_some()
                || self.next_step(member).is_work()
                || (self.is_paused && member.mail.has(Pending::Waking))
        };
        self.board.summaries().any(|(_, task)| task.status.is_open())
            || self.members().any(is_at_work)
            || self.lead_has_results_to_answer()
    }

    /// Whether it waits for a verdict, an answer, the budget or the end of a pause.
    pub fn is_held_up(&self, name: Option<&Name>) -> bool {
        let protocol = name.and_then(|name| self.member(name)).map(|member| &member.state().protocol);
        protocol.is_some_and(|protocol| {
            protocol.waiting.is_some() || protocol.plan.is_some() || protocol.is_paused
        })
    }

    pub fn has_turn_open(&self) -> bool {
        self.members().any(|member| member.state().conversation.turn.is_some())
    }

    pub fn lead_has_results_to_answer(&self) -> bool {
        self.lead.mail.has(Pending::Result) || self.lead.state().protocol.has_results_to_answer
    }

    /// Files are read one after another, so work in passing from one to the next can be missed.
    /// A second look that finds nothing changed proves that the first was of a single moment.
    pub fn is_unchanged_on_second_look(&mut self) -> Result<bool> {
        Ok(!self.refresh(&Changes::Everything)?)
    }

    /// What the lead has to hear before a quiet team may settle.
    pub fn notice_for_lead(&self) -> Option<Message> {
        let lead = self.lead.state();
        let cannot_hear =
            lead.protocol.halt.is_some() || lead.protocol.waiting.is_some() || lead.is_working();
        if !self.lead_runs() || self.is_paused || cannot_hear || self.lead.mail.has(Pending::Waking) {
            return None;
        }
        // A person has to act first; the lead could only spend money on looking at it.
        let is_held_up =
            |member: &MemberView| member.process.is_some() && member.state().protocol.waiting.is_some();
        if self.approvals.state().open_for(Boss::User).any(Approval::holds_up_member)
            || self.teammates.values().any(is_held_up)
        {
            return None;
        }
        let concerns = |(_, summary): &(TaskId, &TaskSummary)| match summary.status {
            TaskStatus::Pending => summary.boss == Boss::Lead,
            TaskStatus::InProgress => summary.owner.as_ref().is_some_and(|owner| !owner.is_lead()),
            _ => false,
        };
        let open: Vec<_> = self.board.summaries().filter(concerns).collect();
        let told: HashSet<_> = lead.protocol.told_of.iter().chain(self.lead.mail.announced()).collect();
        let news: Vec<_> = open.iter().filter(|(id, _)| !told.contains(id)).collect();
        let has_results = self.lead_has_results_to_answer();
        if (news.is_empty() && !has_results) || client_lead::leads(&self.team) {
            return None;
        }
        let ids: Vec<TaskId> = open.iter().map(|(id, _)| *id).collect();
        let content = match self.describe_tasks(&ids) {
            lines if lines.is_empty() => "Everybody is idle, and none of your tasks is open.".into(),
            lines => format!("Everybody is idle, but these tasks are still open:\n{}", lines.join("\n")),
        };
        // A team that is driven from the command line never calls the lead's model.
        let wakes = has_results || news.iter().any(|(_, summary)| summary.boss == Boss::Lead);
        Some(Message { quiet: !wakes, open_tasks: Some(ids), ..Message::notice(ActionId::random(), content) })
    }

    fn describe_tasks(&self, ids: &[TaskId]) -> Vec<String> {
        const MOST: usize = 20;
        let describe = |task: Task| {
            let blockers = tasks::blockers(&task.blocked_by, |id| self.board.status(id));
            let why = match (task.status, task.reserved_for()) {
                (TaskStatus::Failed, _) => {
                    format!("failed: {}", text::one_line(task.notes.last().map_or("", String::as_str), 200))
                }
                (TaskStatus::InProgress, Some(owner)) if self.is_held_up(task.owner.as_ref()) => {
                    format!("is held by {owner}, who waits")
                }
                (TaskStatus::InProgress, owner) => {
                    format!("is held by {}, who is not working on it", owner.unwrap_or("nobody"))
                }
                _ if !blockers.is_empty() => format!("is blocked by {}", blockers.join(", ")),
                _ if !task.released_by.is_empty() => {
                    format!(
                        "was released by {}, and has no other teammate to take it",
                        text::join(&task.released_by, ", ")
                    )
                }
                (_, Some(assignee)) => format!("waits for {assignee}"),
                (_, None) => "has no teammate to take it".into(),
            };
            format!("task {} ({}) {why}", task.id, text::one_line(&task.subject, 60))
        };
        let shown = ids.iter().take(MOST).filter_map(|id| Task::read(&self.team, *id).ok()).map(describe);
        shown.chain((ids.len() > MOST).then(|| format!("and {} more tasks", ids.len() - MOST))).collect()
    }

    /// `None` until the team has settled.
    pub fn settlement(&mut self, scope: &Scope) -> Result<Option<Settlement>> {
        loop {
            if !self.is_quiet() || self.notice_for_lead().is_some() {
                return Ok(None);
            }
            if self.is_unchanged_on_second_look()? {
                return Ok(Some(self.judge(scope)));
            }
        }
    }

    pub fn judge(&self, scope: &Scope) -> Settlement {
        let mut settlement = Settlement::default();
        if self.is_paused {
            settlement.work_left.push(format!("the team is paused. `{TEAM_LEAD} resume` lets it go on"));
        }
        for request in self.approvals.state().open_for(Boss::User).filter(|request| request.holds_up_member())
        {
            settlement.needs_approval = true;
            let (id, detail) = (&request.id, text::one_line(&request.detail, 200));
            let Approval { member, kind, .. } = request;
            settlement.work_left.push(match kind {
                ApprovalKind::Question => {
                    format!("{member} waits for `{TEAM_LEAD} answer {id} TEXT`:\n{}", request.detail)
                }
                ApprovalKind::Plan if member.is_lead() => {
                    format!(
                        "the lead's plan waits for `{TEAM_LEAD} approve {id}` or `deny {id} REASON`:\n{}",
                        request.detail
                    )
                }
                ApprovalKind::Review => {
                    format!("{member} waits for `{TEAM_LEAD} review`, or `approve {id}`: {}", request.title())
                }
                ApprovalKind::Plan | ApprovalKind::Tool | ApprovalKind::Network => {
                    format!("{member} waits for `{TEAM_LEAD} approve {id}` ({kind}: {detail})")
                }
            });
        }
        for (reviewer, request) in self.approvals.state().open_reviews() {
            let remedy = format!("`{TEAM_LEAD} review`, or `approve {}`, decides in its place", request.id);
            settlement.work_left.push(format!("{reviewer} has not reviewed {}. {remedy}", request.title()));
        }
        if self.approvals.state().lead_needs_plan()
            && self.lead.state().protocol.plan.is_none()
            && scope.wants_answer
        {
            settlement
                .work_left
                .push("the lead was to submit a plan, and none is approved, so nothing was changed".into());
        }
        let is_recent = |member: &MemberView| {
            let last_mail = self.team.inbox(member.name()).metadata().and_then(|meta| meta.modified());
            member.state().since >= scope.since
                || last_mail.is_ok_and(|time| Timestamp::from(time) >= scope.since)
        };
        for member in self.members() {
            let (name, state) = (member.name(), member.state());
            let is_owed = member.mail.has(Pending::Waking)
                || state.conversation.turn.as_ref().is_some_and(|turn| turn.for_mail);
            match (&state.protocol.halt, &state.protocol.waiting) {
                (Some(Halt::Failed(reason)), _) => settlement.lead_failure = Some(reason.clone()),
                (Some(Halt::Looping(reason)), _) => {
                    settlement.work_left.push(format!("{name} is paused: {reason}"))
                }
                (_, Some(Waiting::Budget { reason, revision }))
                    if *revision == self.ledger.state().revision =>
                {
                    settlement.budget_reached = Some(reason.clone());
                }
                _ if member.process.is_none() && is_owed && is_recent(member) => {
                    settlement.work_left.push(format!(
                        "{name} has mail to answer but is down: {}",
                        member.status(self.lead_runs()).1
                    ));
                }
                _ if name.is_lead() && state.conversation.cut_off => settlement.work_left.push(
                    "the lead was cut off with its work unfinished or not landed; its answer says why".into(),
                ),
                _ if state.protocol.plan.as_ref().is_some_and(|id| {
                    self.approvals.state().open_for(Boss::Lead).any(|request| request.id == *id)
                }) =>
                {
                    settlement.work_left.push(format!("the lead has not answered the plan of {name}"));
                }
                _ => {}
            }
        }
        let is_left = |status: TaskStatus| status.is_open() || status == TaskStatus::Failed;
        let tasks: Vec<TaskId> = self
            .board
            .summaries()
            .filter(|(id, summary)| is_left(summary.status) && !scope.old_tasks.contains(id))
            .map(|(id, _)| id)
            .collect();
        settlement.work_left.extend(self.describe_tasks(&tasks));
        for member in self.teammates.values().filter(|member| !tasks.is_empty() && is_recent(member)) {
            let (status, reason) = member.status(self.lead_runs());
            if status == MemberStatus::Failed
                && !settlement.work_left.iter().any(|line| line.contains(&reason))
            {
                settlement.work_left.push(format!("{} has failed: {reason}", member.name()));
            }
        }
        for id in self.board.unreadable() {
            settlement.work_left.push(format!(
                "task {id} cannot be read. Correct {}, or remove it",
                id.path(&self.team).display()
            ));
        }
        // A refused host is no work by itself, but may be why some is left.
        for request in
            self.approvals.state().open().filter(|request| !request.holds_up_member() && !tasks.is_empty())
        {
            let Approval { member, id, detail, .. } = request;
            settlement
                .work_left
                .push(format!("{member} could not {detail}. `{TEAM_LEAD} approve {id}` allows it"));
        }
        match alerts::read(&self.team) {
            Ok(alerts) => {
                let left = alerts.into_iter().filter(|alert| alert.is_work_left && alert.time >= scope.since);
                settlement.work_left.extend(left.map(|alert| alert.text));
            }
            Err(problem) => settlement.work_left.push(format!("{problem:#}")),
        }
        let lacks_answer = scope.wants_answer && self.lead_has_results_to_answer();
        if !self.lead_runs() && (lacks_answer || !settlement.work_left.is_empty()) {
            settlement
                .work_left
                .push(format!("no lead is running. `{TEAM_LEAD} run` starts one, and goes on with the work"));
        }
        settlement
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::approvals::ApprovalKind;
    use crate::store::ids::RequestId;
    use crate::store::journal::{Effect, ExitCause};
    use crate::team::testing::TestTeam;

    fn work_left(team: &TestTeam) -> Option<Vec<String>> {
        team.view().settlement(&Scope::default()).unwrap().map(|settlement| settlement.work_left)
    }

    #[test]
    fn quiet_mail_lets_a_team_settle_and_other_mail_does_not() {
        let team = TestTeam::of(&["ann"]);
        team.mail("ann", json!({"content": "later", "quiet": true}));
        assert_eq!(work_left(&team), Some(Vec::new()));
        team.mail("ann", json!({"content": "now"}));
        assert_eq!(work_left(&team), None);
    }

    #[test]
    fn a_task_for_one_who_idled_out_keeps_the_team_going_only_under_a_lead() {
        let mut team = TestTeam::of(&["ann"]);
        team.exit("ann", ExitCause::IdledOut);
        team.put_task(1, json!({}));
        assert_eq!(work_left(&team), None);
        team.exit("lead", ExitCause::Paused);
        let left = work_left(&team).unwrap();
        assert_eq!(left[0], "task #1 (a job) has no teammate to take it");
        assert!(left[1].starts_with("no lead is running"), "{left:?}");
    }

    #[test]
    fn mail_for_a_stopped_member_is_work_left() {
        let mut team = TestTeam::of(&["ann"]);
        team.exit("ann", ExitCause::Stopped);
        team.mail("ann", json!({"content": "hi"}));
        assert_eq!(work_left(&team).unwrap(), ["ann has mail to answer but is down: gone"]);
    }

    #[test]
    fn a_plan_for_the_user_settles_the_team_with_work_left() {
        let team = TestTeam::of(&["ann"]);
        team.ask("ann", "p", ApprovalKind::Plan);
        team.note("ann", [Effect::SubmitPlan(RequestId("p".into()))]);
        let settlement = team.view().settlement(&Scope::default()).unwrap().unwrap();
        assert!(settlement.needs_approval);
        assert_eq!(settlement.work_left, ["ann waits for `team-lead approve p` (plan: )"]);
    }

    #[test]
    fn the_lead_is_woken_for_results_before_the_team_settles() {
        let team = TestTeam::of(&["ann"]);
        team.mail("lead", json!({"type": "result", "from": "ann", "content": "done", "quiet": true}));
        assert_eq!(work_left(&team), None);
        assert!(!team.view().notice_for_lead().unwrap().quiet);
    }

    #[test]
    fn tasks_that_were_over_before_are_not_judged() {
        let team = TestTeam::of(&[]);
        team.put_task(1, json!({"status": "failed"}));
        assert_eq!(work_left(&team).unwrap(), ["task #1 (a job) failed: "]);
        let scope = Scope { old_tasks: [TaskId(1)].into(), ..Scope::default() };
        assert!(team.view().settlement(&scope).unwrap().unwrap().work_left.is_empty());
    }
}
