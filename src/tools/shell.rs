//! The `bash` tool.

use std::time::Duration;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::Span;
use crate::prompt::Prompt;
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
        let hints = member.hints(confinement)?;
        let exit = member.shell.run(&command, |bytes| call.output.borrow_mut().push(bytes)).await?;
        let hint = Prompt::text(member.explain(&hints, &call.output.borrow().text(), exit)).into_string();
        match exit {
            CommandEnd::Code(0) => Ok(format!("[{exit}]{hint}")),
            CommandEnd::TimedOut => Err(anyhow!(
                "{exit} after {}. Give a longer timeout, or use background_run{hint}",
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
