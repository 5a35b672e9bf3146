//! Completing a task: the program, not the model, decides that it is done.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::Boss;
use crate::member::landing::NotLanded;
use crate::prompt::Prompt;
use crate::store::journal::{Effect, PendingCalls};
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::completion::{MAX_CHECK_FAILURES, check_may_complete, count_failed_check};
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
        if task.change_ids.get(member.name()) != Some(&call.id) {
            call.skip_after_error()?;
            // Some models fill in every argument.
            if let Some(other) = self.wait_for.filter(|other| *other != id) {
                member.await_task(other).await?;
                task = Task::read(&member.team, id)?;
            }
            match member.complete(&call.id, &task, self.result.as_deref()).await? {
                Ok(said) => remark = said,
                Err(NotLanded::Refused(Refusal::Check(complaint))) => count_failure(call, id, &complaint)?,
                Err(NotLanded::Refused(Refusal::Conflict(details))) => bail!("{id} is still open. {details}"),
                Err(NotLanded::Mailed) => {
                    bail!(
                        "{id} is still open: mail came while it waited for others' landings. Read that, then call complete_task again"
                    )
                }
                Err(NotLanded::Blocked(problem)) => {
                    call.effects.borrow_mut().extend(member.pause(
                        Boss::User,
                        &format!("{problem}, and then `team-lead send {} go on`", member.name()),
                        call.id.part("blocked"),
                    )?);
                    bail!(
                        "{id} is still open, and you are paused: {problem}. When you are told to go on, call complete_task again"
                    )
                }
            }
            task = Task::read(&member.team, id)?;
        }

        let was_mine = member.state().task_id() == Some(id);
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
                    "the check failed {MAX_CHECK_FAILURES} times, so {id} is now failed and no longer yours. End your turn and say what went wrong"
                )
            }
            _ => bail!(
                "{id} is still open: its check failed ({} of {MAX_CHECK_FAILURES} tries). Fix the cause and try again",
                task.check_failures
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
}

fn count_failure(call: &Invocation, id: TaskId, complaint: &str) -> Result<()> {
    let (team, name) = (&call.member.team, call.member.name());
    call.output.borrow_mut().push(Prompt::text(complaint).as_str().as_bytes());
    let counted = call.change_task(id, |task| {
        check_may_complete(team, task, name)?;
        task.change_ids.insert(name.clone(), call.id.clone());
        count_failed_check(task, complaint);
        Ok(())
    });
    counted.map(drop)
}
