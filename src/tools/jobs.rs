//! Tools for background jobs. The end of a job arrives as mail.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::shell::timeout_or;
use super::{Invocation, Reach, Tool};
use crate::config::Span;
use crate::store::journal::Effect;

/// Start a long command or a server, and go on. Its end wakes you with its output, so never poll.
#[derive(Deserialize, JsonSchema)]
pub struct BackgroundRun {
    command: String,
    /// Seconds until it is killed, default 600
    #[schemars(with = "Option<f64>")]
    timeout: Option<Span>,
}

impl Tool for BackgroundRun {
    const NAME: &str = "background_run";
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let id = call.member.start_job(&call.id, &self.command, timeout_or(self.timeout, 600)).await?;
        call.effect(Effect::StartJob(id));
        Ok(format!("Started job {id}."))
    }
}

/// Models write a job's id as a number or as a string.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a job's number")]
enum JobId {
    Number(u32),
    Text(String),
}

impl JobId {
    fn number(&self) -> u32 {
        match self {
            Self::Number(number) => *number,
            Self::Text(text) => text.trim().parse().unwrap_or(0),
        }
    }
}

const NO_SUCH_JOB: &str = "you have no such job; check_background with no id lists them";

/// Show a job's output so far, or with no id list your jobs.
#[derive(Deserialize, JsonSchema)]
pub struct CheckBackground {
    #[schemars(with = "Option<u32>")]
    id: Option<JobId>,
}

impl Tool for CheckBackground {
    const NAME: &str = "check_background";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        if let Some(id) = self.id {
            return call.member.jobs.show(id.number()).context(NO_SUCH_JOB);
        }
        let jobs = call.member.jobs.list();
        Ok(if jobs.is_empty() { "You have no jobs.".into() } else { jobs.join("\n") })
    }
}

/// Kill a job.
#[derive(Deserialize, JsonSchema)]
pub struct StopBackground {
    #[schemars(with = "u32")]
    id: JobId,
}

impl Tool for StopBackground {
    const NAME: &str = "stop_background";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let id = self.id.number();
        let output = call.member.jobs.stop(id).context(NO_SUCH_JOB)?;
        call.effect(Effect::EndJob(id));
        Ok(format!("Stopped job {id}.\n{output}"))
    }
}
