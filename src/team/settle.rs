//! Who has work, who could take which task, and whether the team has settled. All of it is
//! derived from the files, so the supervisor and `wait` always agree.

use std::collections::BTreeSet;

use anyhow::Result;

use super::board_view::TaskSummary;
use super::pending_mail::Pending;
use super::status::StartWhen;
use super::tasks;
use super::view::{MemberView, TeamView};
use crate::config::{Boss, Name};
use crate::os::clock::Timestamp;
use crate::os::watch::Changes;
use crate::store::ids::ActionId;
use crate::store::inbox::message::Message;
use crate::store::journal::{Halt, Waiting};
use crate::store::roster::Want;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::text;

/// How a settled team stands.
#[derive(Default)]
pub struct Settlement {
    pub lead_failure: Option<String>,
    pub budget_reached: Option<String>,
    pub work_left: Vec<String>,
}

/// What a verdict is about. The default is everything.
#[derive(Default)]
pub struct Scope {
    /// Tasks that were over before the work began.
    pub old_tasks: BTreeSet<TaskId>,
    /// A member that went down before this, and has had no mail since, is no part of the work.
    pub since: Timestamp,
}

impl TeamView {
    fn lead_runs(&self) -> bool {
        self.lead.process.is_some()
    }

    /// Whether the member would do something now if it ran, short of claiming a task.
    pub fn has_work(&self, member: &MemberView) -> bool {
        let (state, queue) = (member.state(), self.approvals.state());
        match (&state.protocol.halt, &state.protocol.waiting) {
            _ if member.mail.has(Pending::Urgent) && state.is_working() => true,
            (_, Some(Waiting::Approval(id))) => !queue.is_open(id),
            (_, Some(Waiting::Budget { revision, .. })) => *revision != self.ledger.state().revision,
            (Some(_), _) => state.conversation.calls.is_some() || member.mail.has(Pending::WakingFromBoss),
            _ => {
                state.is_working()
                    || member.mail.has(Pending::Waking)
                    || member.mail.has(Pending::Chore)
                    || state.conversation.compaction.is_some()
                    || !state.protocol.jobs.is_empty()
                    || state.protocol.plan.as_ref().is_some_and(|id| !queue.is_open(id))
                    || self.untold_task(member).is_some()
            }
        }
    }

    /// A task that the board gives to a teammate which does not know yet: it died just after
    /// claiming it, or somebody wrote the file.
    pub fn untold_task(&self, member: &MemberView) -> Option<TaskId> {
        let (name, state) = (member.name(), member.state());
        let holds_known_task = state.task_id().is_some_and(|id| self.board.is_held_by(id, name));
        self.board.held_by(name).filter(|_| {
            !holds_known_task
                && !name.is_lead()
                && state.protocol.plan.is_none()
                && state.protocol.halt.is_none()
        })
    }

    /// Whether it is idle with empty hands, and either runs or can be started.
    pub fn is_free(&self, member: &MemberView) -> bool {
        let state = member.state();
        let dozes = self.lead_runs() && member.start_when() == StartWhen::ThereIsWork;
        (member.is_running() && member.entry.want == Want::Running || dozes)
            && !state.is_working()
            && state.protocol.halt.is_none()
            && state.protocol.plan.is_none()
            && self.board.held_by(member.name()).is_none()
    }

    /// Pairs ready tasks with free teammates, those that run before those that would be started.
    pub fn matches(&self, busy: impl Fn(&Name) -> bool, taken: &BTreeSet<TaskId>) -> Vec<(Name, TaskId)> {
        let mut ready = self.board.ready().filter(|(id, _)| !taken.contains(id)).peekable();
        if ready.peek().is_none() {
            return Vec::new();
        }
        let mut free: Vec<&MemberView> =
            self.teammates.values().filter(|member| self.is_free(member) && !busy(member.name())).collect();
        free.sort_by_key(|member| !member.is_running());
        let mut pairs = Vec::new();
        while let Some((id, summary)) = ready.next().filter(|_| !free.is_empty()) {
            if let Some(index) = free.iter().position(|member| summary.suits(&member.entry)) {
                pairs.push((free.remove(index).name().clone(), id));
            }
        }
        pairs
    }

    fn is_busy(&self, member: &MemberView) -> bool {
        let state = member.state();
        if member.process.is_some() {
            let leaves = member.entry.want != Want::Running
                || member.entry.restart_generation > state.process.generation;
            let dismissed = state.protocol.dismissal.is_some() || member.mail.has_shutdown_request(state);
            let can_answer = state.protocol.waiting.is_none() || !state.is_working();
            return !member.is_running() || leaves || dismissed && can_answer || self.has_work(member);
        }
        self.lead_runs()
            && match member.start_when() {
                StartWhen::Now => true,
                StartWhen::ThereIsWork => self.has_work(member),
                StartWhen::Asked => state.process.runs > 0 && state.process.exit.is_none(),
            }
    }

    /// Nobody works, and nothing would make anybody work, but perhaps a last word to the lead.
    pub fn is_quiet(&self) -> bool {
        !self.teammates.values().chain([&self.lead]).any(|member| self.is_busy(member))
            && self.matches(|_| false, &BTreeSet::new()).is_empty()
    }

    /// Files are read one after another, so work in passing from one to the next can be missed.
    /// A second look that finds nothing changed proves that the first was of a single moment.
    pub fn confirm(&mut self) -> Result<bool> {
        Ok(!self.refresh(&Changes::Everything)?)
    }

    /// What the lead has to hear before a quiet team may settle.
    pub fn last_word(&self) -> Option<Message> {
        let lead = self.lead.state();
        let cannot_hear =
            lead.protocol.halt.is_some() || lead.protocol.waiting.is_some() || lead.is_working();
        if !self.lead_runs() || cannot_hear || self.lead.mail.has(Pending::Waking) {
            return None;
        }
        // A person has to act first; the lead could only spend money on looking at it.
        let is_held_up =
            |member: &MemberView| member.process.is_some() && member.state().protocol.waiting.is_some();
        if self.approvals.state().open_for(Boss::User).next().is_some()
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
        let told: BTreeSet<_> = lead.protocol.told_of.iter().chain(self.lead.mail.announced()).collect();
        let news: Vec<_> = open.iter().filter(|(id, _)| !told.contains(id)).collect();
        let has_results = self.lead.mail.has(Pending::Result);
        if news.is_empty() && !has_results {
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
                (TaskStatus::InProgress, owner) => {
                    format!("is held by {}, who is not working on it", owner.unwrap_or("nobody"))
                }
                _ if !blockers.is_empty() => format!("is blocked by {}", blockers.join(", ")),
                (_, Some(assignee)) => format!("waits for {assignee}"),
                (_, None) => "has no teammate to take it".into(),
            };
            format!("task {} ({}) {why}", task.id, text::one_line(&task.subject, 60))
        };
        let shown = ids.iter().take(MOST).filter_map(|id| Task::read(&self.team, *id).ok()).map(describe);
        shown.chain((ids.len() > MOST).then(|| format!("and {} more tasks", ids.len() - MOST))).collect()
    }

    /// `None` until the team has settled.
    pub fn outcome(&mut self, scope: &Scope) -> Result<Option<Settlement>> {
        loop {
            if !self.is_quiet() || self.last_word().is_some() {
                return Ok(None);
            }
            if self.confirm()? {
                return Ok(Some(self.judge(scope)));
            }
        }
    }

    pub fn judge(&self, scope: &Scope) -> Settlement {
        let mut outcome = Settlement::default();
        for request in self.approvals.state().open_for(Boss::User) {
            let (id, detail) = (&request.id, text::one_line(&request.detail, 200));
            outcome.work_left.push(format!(
                "{} waits for `team-lead approve {id}` ({}: {detail})",
                request.member, request.kind
            ));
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
                (Some(Halt::Failed(reason)), _) => outcome.lead_failure = Some(reason.clone()),
                (Some(Halt::Looping(reason)), _) => {
                    outcome.work_left.push(format!("{name} is paused: {reason}"))
                }
                (_, Some(Waiting::Budget { reason, revision }))
                    if *revision == self.ledger.state().revision =>
                {
                    outcome.budget_reached = Some(reason.clone());
                }
                _ if member.process.is_none() && is_owed && is_recent(member) => {
                    outcome.work_left.push(format!(
                        "{name} has mail to answer but is down: {}",
                        member.status(self.lead_runs()).1
                    ));
                }
                _ if name.is_lead() && state.conversation.cut_off => outcome.work_left.push(
                    "the lead was cut off with its work unfinished or not landed; its answer says why".into(),
                ),
                _ if state.protocol.plan.as_ref().is_some_and(|id| {
                    self.approvals.state().open_for(Boss::Lead).any(|request| request.id == *id)
                }) =>
                {
                    outcome.work_left.push(format!("the lead has not answered the plan of {name}"));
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
        outcome.work_left.extend(self.describe_tasks(&tasks));
        outcome
    }
}
