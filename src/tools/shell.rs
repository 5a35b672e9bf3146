//! The `bash` tool.

use std::time::Duration;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::{Permissions, Span};
use crate::member::Member;
use crate::text;
use crate::workspace::snapshots::Activity;
use crate::workspace::{CommandEnd, Host, ShellCommand};

/// Run a shell command in your workspace, with no stdin. Each call is a new shell, and whatever
/// it leaves running is ended.
#[derive(Deserialize, JsonSchema)]
pub struct Bash {
    command: String,
    /// Seconds, default 120
    #[schemars(with = "Option<f64>")]
    timeout: Option<Span>,
}

impl Tool for Bash {
    const NAME: &str = "bash";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let member = call.member;
        let dir = &member.workspace().await?;
        let confinement = &member.permit_command(&call.id, &self.command).await?;
        let timeout = timeout_or(self.timeout, 120);
        let command = ShellCommand { script: &self.command, dir, confinement, timeout };
        member.snapshot_before(Activity::Command, &self.command).await;
        let exit = member.shell.run(&command, |bytes| call.output.borrow_mut().push(bytes)).await?;
        let mut hint = String::new();
        if confinement.is_enforced() {
            hint = member.explain_denial(&call.output.borrow().text())?;
        }
        match exit {
            CommandEnd::Code(0) => Ok(format!("[{exit}]{hint}")),
            CommandEnd::TimedOut => Err(anyhow!(
                "{exit} after {}. Give a longer timeout, or use background_run",
                text::span(timeout)
            )),
            _ => Err(anyhow!("{exit}{hint}")),
        }
    }
}

pub(super) fn timeout_or(given: Option<Span>, default_seconds: u64) -> Duration {
    given
        .map(|span| span.0)
        .filter(|timeout| !timeout.is_zero())
        .unwrap_or(Duration::from_secs(default_seconds))
}

impl Member {
    /// Landlock says only "Permission denied", which sends models looking for sudo.
    pub(super) fn explain_denial(&self, output: &str) -> Result<String> {
        let signs = ["Permission denied", "permission denied", "EACCES", "Operation not permitted"];
        let is_denial = |line: &&str| signs.iter().any(|sign| line.contains(sign));
        let Some(line) = output.lines().find(is_denial) else {
            return Ok(String::new());
        };
        if let Err(refusal) = self.check_plan_approved() {
            return Ok(format!("\nIf the sandbox denied this: {refusal}."));
        }
        let (rule, remedy) = match self.base_permissions() {
            Permissions::ReadOnly => (
                "your permissions are read-only, so commands write only to $TMPDIR",
                "permissions = \"sandbox\"",
            ),
            _ => (
                "commands write only to your workspace, $TMPDIR and package caches, and signal only their own processes",
                "writable = [\"PATH\"]",
            ),
        };
        self.warn(format_args!(
            "the sandbox may have denied this: {}. `{remedy}` in team.toml lifts it",
            text::one_line(line, 200)
        ));
        Ok(format!(
            "\nIf the sandbox denied this: {rule}. Only the user can lift that, with `{remedy}` in team.toml."
        ))
    }
}
