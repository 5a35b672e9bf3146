//! Completing a task: the program, not the model, decides that it is done.

use std::path::PathBuf;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::Name;
use crate::member::permissions::NEEDS_PLAN;
use crate::store::journal::Effect;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::tasks;
use crate::text;
use crate::workspace::git::landing::Refusal;

const MAX_CHECK_FAILURES: u32 = 3;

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
            check_may_complete(&task, member.name())?;
            anyhow::ensure!(!member.awaits_plan()?, NEEDS_PLAN);
            if !task.is_held_by(member.name()) {
                member.check_nothing_stranded(id).await?;
            }
            let landed = member.land(&call.id, &task.subject, format!("Task: {}", id.0), Some(&task)).await?;
            if let Err(Refusal::Conflict(details)) = landed {
                bail!("{id} is still open. {details}");
            }
            task = tasks::change(&member.team, member.name(), id, |task| {
                check_may_complete(task, member.name())?;
                task.change_ids.insert(member.name().clone(), call.id.clone());
                match landed {
                    Ok(files) => complete(task, member.name(), self.result.as_deref(), files),
                    Err(Refusal::Check(complaint) | Refusal::Conflict(complaint)) => {
                        return count_failure(call, task, &complaint);
                    }
                }
                Ok(())
            })?;
        }
        let was_mine = member.state().task_id() == Some(id);
        match task.status {
            TaskStatus::Completed => {
                was_mine.then(|| call.effect(Effect::Complete));
                Ok(format!("Completed task {id}."))
            }
            TaskStatus::Failed => {
                was_mine.then(|| call.effect(Effect::Drop));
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

fn check_may_complete(task: &Task, name: &Name) -> Result<()> {
    let id = task.id;
    match (task.status, &task.owner) {
        (status, _) if !status.is_open() => bail!("{id} is already {status}"),
        _ if name.is_lead() || task.is_held_by(name) => Ok(()),
        (TaskStatus::InProgress, Some(owner)) => {
            bail!("{id} is not yours: only {owner} or the lead can complete it")
        }
        _ => bail!("{id} is not yours: claim it first"),
    }
}

fn complete(task: &mut Task, name: &Name, result: Option<&str>, files: Vec<PathBuf>) {
    task.status = TaskStatus::Completed;
    task.owner.get_or_insert_with(|| name.clone());
    task.result = result.map(|result| text::clip(result, 20_000).into_owned());
    task.files = files.into_iter().take(1000).collect();
}

fn count_failure(call: &Invocation, task: &mut Task, complaint: &str) -> Result<()> {
    call.output.borrow_mut().push(complaint.as_bytes());
    task.check_failures = task.check_failures.saturating_add(1);
    if task.check_failures >= MAX_CHECK_FAILURES {
        return tasks::fail(
            &call.member.team,
            task,
            &format!("its check failed {MAX_CHECK_FAILURES} times. {complaint}"),
            &call.id,
        );
    }
    task.add_note(complaint);
    Ok(())
}
