//! The commands that have to succeed before work counts as done.

use std::path::Path;

use anyhow::Result;

use super::Member;
use crate::os::clock::Timestamp;
use crate::os::sandbox::Confinement;
use crate::store::checks;
use crate::store::checks::CheckRun;
use crate::store::ids::ActionId;
use crate::store::task::Task;
use crate::workspace::snapshots::Activity;
use crate::workspace::{CommandEnd, Host, ShellCommand};

pub struct Check {
    pub script: String,
    confinement: Confinement,
}

impl Member {
    /// The task's check and the team's, after asking the user where that is needed.
    pub(super) async fn permit_checks(&self, action: &ActionId, task: Option<&Task>) -> Result<Vec<Check>> {
        let team_check = self.settings.check.as_ref().filter(|check| !check.trim().is_empty());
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

    /// The complaint of the first check that fails.
    pub(super) async fn run_checks(
        &self,
        host: &impl Host,
        action: &ActionId,
        checks: &[Check],
        task: Option<&Task>,
        dir: &Path,
    ) -> Result<Option<String>> {
        for Check { script, confinement } in checks {
            let mut output = self.capture(&action.part("check"));
            let command = ShellCommand { script, dir, confinement, timeout: self.settings.check_timeout.0 };
            self.snapshot_before(Activity::Command, script).await;
            let (began, hints) = (Timestamp::now(), self.hints(confinement)?);
            let end = host.run(&command, |bytes| output.push(bytes)).await?;
            let (output, passed) = (output.finish(), end == CommandEnd::Code(0));
            let hint = if passed { String::new() } else { self.explain(&hints, &output, end) };
            let complaint = format!("`{script}` failed ({end}):\n{output}{hint}");
            let (member, task) = (self.name().clone(), task.map(|task| task.id));
            let run =
                CheckRun { member, task, command: self.shell.keys.redact(script), began, passed, output };
            if let Err(error) = checks::append(&self.team, run) {
                self.warn(error);
            }
            if !passed {
                return Ok(Some(complaint));
            }
        }
        Ok(None)
    }
}
