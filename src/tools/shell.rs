//! The `bash` and `remote_run` tools.

use std::time::Duration;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::Span;
use crate::member::hints::Hints;
use crate::member::remote::RemoteCommand;
use crate::prompt::Prompt;
use crate::text;
use crate::workspace::snapshots::Activity;
use crate::workspace::{CommandEnd, ShellCommand};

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
        member.show_output(&mut call.output.borrow_mut(), "");
        let exit = member.shell.run(&command, |bytes| call.output.borrow_mut().push(bytes)).await?;
        call.conclude(
            exit,
            &hints,
            &format!("{}. Give a longer timeout, or use background_run", text::span(timeout)),
        )
    }
}

/// Run a heavy command, such as a build or a test suite, on a stronger machine. It has a copy of your
/// current files but none that git ignores, and nothing that it writes comes back.
#[derive(Deserialize, JsonSchema)]
pub struct RunRemotely {
    command: String,
    /// Seconds, default 600
    #[schemars(with = "Option<f64>")]
    timeout: Option<Span>,
}

impl Tool for RunRemotely {
    const NAME: &str = "remote_run";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (member, timeout) = (call.member, timeout_or(self.timeout, 600));
        member.workspace().await?;
        let hints = member.hints(&member.permit_command(&call.id, &self.command).await?)?;
        let action = &call.id.part("remote");
        let (exit, output) = member
            .run_remotely(&RemoteCommand { action, script: &self.command, timeout, takes_untracked: true })
            .await?;
        call.output.borrow_mut().push(output.as_bytes());
        call.conclude(exit, &hints, &format!("{}. Give a longer timeout", text::span(timeout)))
    }
}

impl Invocation<'_> {
    /// The last line of a command's result. `if_late` follows "timed out after".
    fn conclude(&self, exit: CommandEnd, hints: &Hints, if_late: &str) -> Result<String> {
        let hint = Prompt::text(self.member.explain(hints, &self.output.borrow().text(), exit)).into_string();
        match exit {
            CommandEnd::Code(0) => Ok(format!("[{exit}]{hint}")),
            CommandEnd::TimedOut => Err(anyhow!("{exit} after {if_late}{hint}")),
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
