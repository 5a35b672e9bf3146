//! Completing a task: the program, not the model, decides that it is done.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::member::permissions::NEEDS_PLAN;
use crate::prompt::Prompt;
use crate::store::journal::Effect;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::completion::{MAX_CHECK_FAILURES, check_may_complete, complete, count_failed_check};
use crate::team::tasks;
use crate::workspace::git::landing::Refusal;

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
        if task.change_ids.get(member.name()) != Some(&call.id) {
            check_may_complete(&member.team, &task, member.name())?;
            anyhow::ensure!(!member.awaits_plan()?, NEEDS_PLAN);
            if !task.is_held_by(member.name()) {
                member.check_nothing_stranded(id).await?;
            }
            let landed = member.land(&call.id, &task.subject, format!("Task: {}", id.0), Some(&task)).await?;
            if let Err(Refusal::Conflict(details)) = landed {
                bail!("{id} is still open. {details}");
            }
            task = tasks::change(&member.team, member.name(), &call.id, id, |task| {
                check_may_complete(&member.team, task, member.name())?;
                task.change_ids.insert(member.name().clone(), call.id.clone());
                match landed {
                    Ok(files) => complete(task, member.name(), self.result.as_deref(), files),
                    Err(Refusal::Check(complaint) | Refusal::Conflict(complaint)) => {
                        call.output.borrow_mut().push(Prompt::text(&complaint).as_str().as_bytes());
                        count_failed_check(task, &complaint);
                    }
                }
                Ok(())
            })?;
        }
        let was_mine = member.state().task_id() == Some(id);
        match task.status {
            TaskStatus::Completed => {
                if was_mine {
                    call.effect(Effect::Complete);
                }
                Ok(format!("Completed task {id}."))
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
