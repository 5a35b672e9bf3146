//! The `bash` tool.

use std::time::Duration;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;

use super::permit::NEEDS_PLAN;
use super::{Desk, Invocation, Reach, Tool};
use crate::config::{Permissions, Span};
use crate::text;
use crate::workspace::Exit;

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
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let desk = call.desk;
        let command = desk.shell.bash(&self.command, &desk.workspace().await?)?;
        let writable = call.permit_command(&self.command).await?;
        let is_confined = writable.is_some();
        let timeout = timeout_or(self.timeout, 120);
        let running = desk.shell.start_piped(command, writable, None, None)?;
        let exit = running.finish(timeout, |bytes| call.output.borrow_mut().push(bytes)).await;
        let hint =
            if is_confined { desk.explain_denial(&call.output.borrow().text())? } else { String::new() };
        match exit {
            Exit::Code(0) => Ok(format!("[{exit}]{hint}")),
            Exit::TimedOut => Err(anyhow!(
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

const REF_LOCK: &str = "packed-refs.lock";

impl Desk {
    /// Landlock says only "Permission denied", which sends models looking for sudo.
    pub(super) fn explain_denial(&self, output: &str) -> Result<String> {
        let signs = ["Permission denied", "permission denied", "EACCES", "Operation not permitted"];
        let is_denial =
            |line: &&str| signs.iter().any(|sign| line.contains(sign)) && !line.contains(REF_LOCK);
        let Some(line) = output.lines().find(is_denial) else {
            if output.contains(REF_LOCK) {
                return Ok("\ngit cannot delete refs in the sandbox. Commits are made all the same, so that error is harmless.".into());
            }
            return Ok(String::new());
        };
        if self.awaits_plan()? {
            return Ok(format!("\nIf the sandbox denied this: {NEEDS_PLAN}."));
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
