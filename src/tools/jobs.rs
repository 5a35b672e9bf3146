//! Tools for background jobs. The end of a job arrives as mail.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::shell::timeout_or;
use super::{Invocation, Reach, Tool};
use crate::config::Span;
use crate::member::jobs::JobKind;
use crate::store::journal::Effect;

/// Start a long command or a server, and go on. Its end wakes you with its output, so never poll.
#[derive(Deserialize, JsonSchema)]
pub struct BackgroundRun {
    command: String,
    /// Seconds until it is killed, default 600
    #[schemars(with = "Option<f64>")]
    timeout: Option<Span>,
    /// It is not meant to end: it has no time limit, nobody waits for it, and its end wakes nobody
    #[serde(default)]
    server: bool,
}

impl Tool for BackgroundRun {
    const NAME: &str = "background_run";
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let timeout = timeout_or(self.timeout, if self.server { 365 * 86_400 } else { 600 });
        let kind = if self.server { JobKind::Server } else { JobKind::Command };
        let id = call.member.start_job(&call.id, &self.command, timeout, kind).await?;
        call.effect(if self.server { Effect::StartServer(id) } else { Effect::StartJob(id) });
        Ok(format!("Started job {id}."))
    }
}

const NO_SUCH_JOB: &str = "you have no such job; check_background with no id lists them";

/// Show a job's output so far, or with no id list your jobs.
#[derive(Deserialize, JsonSchema)]
pub struct CheckBackground {
    id: Option<u32>,
}

impl Tool for CheckBackground {
    const NAME: &str = "check_background";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        if let Some(id) = self.id {
            return call.member.jobs.show(id).context(NO_SUCH_JOB);
        }
        let jobs = call.member.jobs.list();
        Ok(if jobs.is_empty() { "You have no jobs.".into() } else { jobs.join("\n") })
    }
}

/// Kill a job.
#[derive(Deserialize, JsonSchema)]
pub struct StopBackground {
    id: u32,
}

impl Tool for StopBackground {
    const NAME: &str = "stop_background";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let id = self.id;
        let output = call.member.stop_job(id).context(NO_SUCH_JOB)?;
        call.effect(Effect::EndJob(id));
        Ok(format!("Stopped job {id}.\n{output}"))
    }
}
