//! The commands that have to succeed before work counts as done.

use std::path::Path;

use anyhow::Result;

use super::Member;
use super::remote::RemoteCommand;
use crate::config::WorkspaceMode;
use crate::os::clock::Timestamp;
use crate::os::sandbox::Confinement;
use crate::store::checks;
use crate::store::checks::CheckRun;
use crate::store::ids::ActionId;
use crate::store::task::Task;
use crate::workspace::snapshots::Activity;
use crate::workspace::{CommandEnd, Shell, ShellCommand};

pub struct Check {
    pub script: String,
    confinement: Confinement,
}

#[derive(Default)]
pub struct CheckResults {
    runs: Vec<CheckRun>,
    /// What the model is told of the check that failed, if one did.
    pub complaint: Option<String>,
}

impl Member {
    /// The check that every task has to pass.
    pub fn team_check(&self) -> Option<&String> {
        self.settings.check.as_ref().filter(|check| !check.trim().is_empty())
    }

    /// The task's check and the team's, after asking the user where that is needed.
    pub(super) async fn permit_checks(&self, action: &ActionId, task: Option<&Task>) -> Result<Vec<Check>> {
        let team_check = self.team_check();
        let task_check = task.and_then(|task| task.check.as_ref()).filter(|check| Some(*check) != team_check);
        let mut checks = Vec::new();
        if let Some(script) = task_check {
            let confinement = self.permit_command(action, script).await?;
            checks.push(Check { script: script.clone(), confinement });
        }
        if let Some(script) = team_check {
            // The user wrote this one and has trusted it, so it needs no asking if it can be confined.
            let confinement = match self.confinement(self.permissions()?)? {
                Confinement::Unavailable if task.is_some() => self.permit_command(action, script).await?,
                confinement => confinement,
            };
            checks.push(Check { script: script.clone(), confinement });
        }
        Ok(checks)
    }

    /// Up to the first that fails, and on a runner if there are any.
    pub(super) async fn run_checks(
        &self,
        shell: &Shell,
        action: &ActionId,
        checks: &[Check],
        task: Option<&Task>,
        dir: &Path,
    ) -> Result<CheckResults> {
        let action = &action.part("check");
        let timeout = self.settings.check_timeout.0;
        let mut results = CheckResults::default();
        for Check { script, confinement } in checks {
            let (began, hints) = (Timestamp::now(), self.hints(confinement)?);
            let (end, output) = if self.settings.runners.is_empty() {
                let mut output = self.capture(action);
                self.snapshot_before(Activity::Command, script).await;
                self.show_output(&mut output, &format!("checking with `{script}`"));
                let end = shell
                    .run(&ShellCommand { script, dir, confinement, timeout }, |bytes| output.push(bytes))
                    .await?;
                (end, output.finish())
            } else {
                let takes_untracked = self.settings.workspace == WorkspaceMode::Shared;
                Box::pin(self.run_remotely(&RemoteCommand { action, script, timeout, takes_untracked }))
                    .await?
            };
            let passed = end == CommandEnd::Code(0);
            if !passed {
                let place = if self.settings.runners.is_empty() {
                    ""
                } else {
                    " on a runner, whose ignored files are not yours but those of earlier runs there"
                };
                let hint = self.explain(&hints, &output, end);
                results.complaint = Some(format!("`{script}` failed ({end}){place}:\n{output}{hint}"));
            }
            results.runs.push(CheckRun {
                member: self.name().clone(),
                task: task.map(|task| task.id),
                command: self.shell.keys.redact(script),
                began,
                passed,
                output,
            });
            if !passed {
                break;
            }
        }
        Ok(results)
    }

    /// Logs the runs, which a stacked candidate does only once its base has landed. Returns the complaint.
    pub(super) fn keep_results(&self, results: CheckResults) -> Option<String> {
        for run in results.runs {
            if let Err(error) = checks::append(&self.team, run) {
                self.warn(error);
            }
        }
        results.complaint
    }
}
