//! Completing a task: the program, not the model, decides that it is done.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::Boss;
use crate::member::landing::NotLanded;
use crate::prompt::Prompt;
use crate::store::journal::Effect;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::completion::{MAX_CHECK_FAILURES, check_may_complete, count_failed_check};
use crate::team::tasks;
use crate::workspace::git::worktree::Refusal;

/// Finish a task that you hold. Its check runs first, and if that fails the task stays open.
#[derive(Deserialize, JsonSchema)]
pub struct CompleteTask {
    pub task_id: TaskId,
    /// What those who build on it need to know
    pub result: Option<String>,
}

impl Tool for CompleteTask {
    const NAME: &str = "complete_task";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (member, id) = (call.member, self.task_id);
        let mut task = Task::read(&member.team, id)?;
        let mut remark = String::new();
        if task.change_ids.get(member.name()) != Some(&call.id) {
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
                if was_mine {
                    call.effect(Effect::Complete);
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

fn count_failure(call: &Invocation, id: TaskId, complaint: &str) -> Result<()> {
    let (team, name) = (&call.member.team, call.member.name());
    call.output.borrow_mut().push(Prompt::text(complaint).as_str().as_bytes());
    let counted = tasks::change(team, name, &call.id, id, |task| {
        check_may_complete(team, task, name)?;
        task.change_ids.insert(name.clone(), call.id.clone());
        count_failed_check(task, complaint);
        Ok(())
    });
    counted.map(drop)
}
