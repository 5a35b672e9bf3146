//! Completing a task: the program, not the model, decides that it is done.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::permit::NEEDS_PLAN;
use super::{Invocation, Reach, Tool};
use crate::config::{Name, Permissions};
use crate::store::board;
use crate::store::journal::Effect;
use crate::store::task::{Status, Task, TaskId};
use crate::text;
use crate::workspace::Exit;
use crate::workspace::landing::Refusal;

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
        let (desk, id) = (call.desk, self.task_id);
        let mut task = Task::read(&desk.team, id)?;
        if task.change_ids.get(desk.name()) != Some(&call.id) {
            check_may_complete(&task, desk.name())?;
            anyhow::ensure!(!desk.awaits_plan()?, NEEDS_PLAN);
            if !task.is_held_by(desk.name()) {
                desk.check_nothing_stranded(id).await?;
            }
            let landed = call.land(&task.subject, format!("Task: {}", id.0), Some(&task)).await?;
            if let Err(Refusal::Conflict(details)) = landed {
                bail!("{id} is still open. {details}");
            }
            task = board::change(&desk.team, desk.name(), id, |task| {
                check_may_complete(task, desk.name())?;
                task.change_ids.insert(desk.name().clone(), call.id.clone());
                match landed {
                    Ok(files) => complete(task, desk.name(), self.result.as_deref(), files),
                    Err(Refusal::Check(complaint) | Refusal::Conflict(complaint)) => {
                        return count_failure(call, task, &complaint);
                    }
                }
                Ok(())
            })?;
        }
        let was_mine = desk.state().task_id() == Some(id);
        match task.status {
            Status::Completed => {
                was_mine.then(|| call.effect(Effect::Complete));
                Ok(format!("Completed task {id}."))
            }
            Status::Failed => {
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
        (Status::InProgress, Some(owner)) => {
            bail!("{id} is not yours: only {owner} or the lead can complete it")
        }
        _ => bail!("{id} is not yours: claim it first"),
    }
}

fn complete(task: &mut Task, name: &Name, result: Option<&str>, files: Vec<PathBuf>) {
    task.status = Status::Completed;
    task.owner.get_or_insert_with(|| name.clone());
    task.result = result.map(|result| text::clip(result, 20_000).into_owned());
    task.files = files.into_iter().take(1000).collect();
}

fn count_failure(call: &Invocation, task: &mut Task, complaint: &str) -> Result<()> {
    call.output.borrow_mut().push(complaint.as_bytes());
    task.check_failures = task.check_failures.saturating_add(1);
    if task.check_failures >= MAX_CHECK_FAILURES {
        return board::fail(
            &call.desk.team,
            task,
            &format!("its check failed {MAX_CHECK_FAILURES} times. {complaint}"),
            &call.id,
        );
    }
    task.add_note(complaint);
    Ok(())
}

/// A command that has to succeed, and where it may write.
pub(super) type Check = (String, Option<Vec<PathBuf>>);

impl Invocation<'_> {
    pub(super) async fn permit_checks(&self, task: Option<&Task>) -> Result<Vec<Check>> {
        let desk = self.desk;
        let team_check = desk.settings.check.as_ref().filter(|check| !check.trim().is_empty());
        let mut checks = Vec::new();
        if let Some(check) =
            task.and_then(|task| task.check.as_ref()).filter(|check| Some(*check) != team_check)
        {
            checks.push((check.clone(), self.permit_command(check).await?));
        }
        if let Some(check) = team_check {
            // The user wrote this one and has trusted it, so it needs no asking if it can be confined.
            let permissions = desk.permissions()?;
            let writable = match desk.writable(permissions) {
                None if permissions != Permissions::Full && task.is_some() => {
                    self.permit_command(check).await?
                }
                writable => writable,
            };
            checks.push((check.clone(), writable));
        }
        Ok(checks)
    }

    /// The complaint of the first check that fails.
    pub(super) async fn run_checks(&self, checks: Vec<Check>, dir: &Path) -> Result<Option<String>> {
        let desk = self.desk;
        for (check, writable) in checks {
            let mut output = desk.capture(&self.id.part("check"));
            let running = desk.shell.start_piped(desk.shell.bash(&check, dir)?, writable, None, None)?;
            let exit = running.finish(desk.settings.check_timeout.0, |bytes| output.push(bytes)).await;
            if exit != Exit::Code(0) {
                return Ok(Some(format!("`{check}` failed ({exit}):\n{}", output.finish())));
            }
        }
        Ok(None)
    }
}
