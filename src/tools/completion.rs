//! Completing and reviewing a task. The program, not the model, decides that it is done.

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::{Boss, TEAM_LEAD};
use crate::member::landing::NotLanded;
use crate::prompt::Prompt;
use crate::store::approvals::{ApprovalKind, Verdict};
use crate::store::ids::{ActionId, RequestId};
use crate::store::journal::{Effect, PendingCalls};
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::asking;
use crate::team::completion::{
    MAX_CHECK_FAILURES, MAX_REJECTIONS, check_may_complete, count_failed_check, count_rejection,
};
use crate::text;
use crate::workspace::git::worktree::Refusal;

/// Finish a task that you hold. Its checks run first, and if one fails the task stays open.
#[derive(Deserialize, JsonSchema)]
pub struct CompleteTask {
    pub task_id: TaskId,
    /// Your report, and what those who build on it need to know
    pub result: Option<String>,
    /// Another task to wait for first, if its unfinished files fail your check
    pub wait_for: Option<TaskId>,
}

impl Tool for CompleteTask {
    const NAME: &str = "complete_task";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (member, id) = (call.member, self.task_id);
        let mut task = Task::read(&member.team, id)?;
        let mut remark = String::new();
        let rejection = call.id.part("rejected");
        if task.change_ids.get(member.name()).is_none_or(|last| *last != call.id && *last != rejection) {
            call.skip_after_error()?;
            // Some models fill in every argument.
            if let Some(other) = self.wait_for.filter(|other| *other != id) {
                member.await_task(other).await?;
                task = Task::read(&member.team, id)?;
            }
            match member.complete(&call.id, &task, self.result.as_deref()).await? {
                Ok(said) => remark = said,
                Err(NotLanded::Refused(Refusal::Check(complaint))) => {
                    call.count_against(id, &call.id, &complaint, count_failed_check)?
                }
                Err(NotLanded::Refused(Refusal::Conflict(details))) => bail!("{id} is still open. {details}"),
                Err(NotLanded::Rejected(why)) => call.count_against(id, &rejection, &why, count_rejection)?,
                Err(NotLanded::Mailed) => {
                    bail!(
                        "{id} is still open: mail came while it waited for others' landings or for its review. Read that, then call complete_task again"
                    )
                }
                Err(NotLanded::Blocked(problem)) => {
                    call.effects.borrow_mut().extend(member.pause(
                        Boss::User,
                        &format!("{problem}, and then `{TEAM_LEAD} send {} go on`", member.name()),
                        call.id.part("blocked"),
                    )?);
                    bail!(
                        "{id} is still open, and you are paused: {problem}. When you are told to go on, call complete_task again"
                    )
                }
            }
            task = Task::read(&member.team, id)?;
        } else if let Some(why) = task.notes.last().filter(|_| task.status != TaskStatus::Completed) {
            // It was counted by a process that died before the model had heard why.
            call.output.borrow_mut().push(Prompt::text(why).as_str().as_bytes());
        }
        let was_mine = member.state().task_id() == Some(id);
        let (setback, count, most) = if task.change_ids.get(member.name()) == Some(&rejection) {
            ("review said no", task.rejections, MAX_REJECTIONS)
        } else {
            ("check failed", task.check_failures, MAX_CHECK_FAILURES)
        };
        match task.status {
            TaskStatus::Completed => {
                remark += &member.jobs.mention_running();
                let has_result = self.result.is_some_and(|result| !result.trim().is_empty());
                if was_mine {
                    call.effect(Effect::Complete);
                }
                // The lead's turn ends with its answer to the user.
                let is_last_word = was_mine && has_result && remark.is_empty() && !member.name().is_lead();
                if is_last_word && call.may_conclude() && call.end_turn() {
                    call.effect(Effect::Conclude);
                }
                Ok(format!("Completed task {id}.{remark}"))
            }
            TaskStatus::Failed => {
                if was_mine {
                    call.effect(Effect::Drop);
                }
                bail!(
                    "the {setback} {most} times, so {id} is now failed and no longer yours. End your turn and say what went wrong"
                )
            }
            _ => bail!(
                "{id} is still open: its {setback} ({count} of {most} tries). Fix the cause and try again"
            ),
        }
    }
}

impl Invocation<'_> {
    /// Whether this is the reply's last call, and the model need not see how the others went.
    fn may_conclude(&self) -> bool {
        let is_clear = |calls: &PendingCalls| calls.done + 1 == calls.total && !calls.has_warning;
        self.may_end_turn && self.member.state().conversation.calls.as_ref().is_some_and(is_clear)
    }

    /// Shows the model why, and counts it against the task, once for each `action`.
    fn count_against(
        &self,
        id: TaskId,
        action: &ActionId,
        why: &str,
        count: fn(&mut Task, &str),
    ) -> Result<()> {
        let (team, name) = (&self.member.team, self.member.name());
        self.output.borrow_mut().push(Prompt::text(why).as_str().as_bytes());
        let counted = self.change_task(id, |task| {
            check_may_complete(team, task, name)?;
            task.change_ids.insert(name.clone(), action.clone());
            count(task, why);
            Ok(())
        });
        counted.map(drop)
    }
}

/// Give your verdict on work that you were asked to review.
#[derive(Deserialize, JsonSchema)]
pub struct ReviewTask {
    request_id: String,
    approve: bool,
    /// For a no: all that its author has to mend
    #[serde(default)]
    reasons: String,
}

impl Tool for ReviewTask {
    const NAME: &str = "review_task";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let member = call.member;
        let id = RequestId(self.request_id);
        ensure!(
            asking::kind_for(&member.team, &id, member.name())? != Some(ApprovalKind::Plan),
            "that is a plan. Answer it with plan_approval"
        );
        ensure!(self.approve || !self.reasons.trim().is_empty(), "a no needs reasons");
        let feedback = text::clip(&self.reasons, 20_000).into_owned();
        let verdict = Verdict {
            approve: self.approve,
            feedback,
            answer_id: call.id.clone(),
            by: member.name().clone(),
            grants: Vec::new(),
        };
        let request = asking::answer(&member.team, &id, verdict)?;
        let has_more_to_do =
            member.name().is_lead() || member.held_task().is_some() || !member.owed_reviews()?.is_empty();
        if !has_more_to_do && call.may_conclude() {
            call.end_turn();
        }
        Ok(format!("{} {}.", if self.approve { "Approved" } else { "Sent back" }, request.title()))
    }
}
