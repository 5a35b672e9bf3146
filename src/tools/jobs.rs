//! Tools for background jobs. The end of a job arrives as mail.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::shell::timeout_or;
use super::{Desk, Invocation, Reach, Tool};
use crate::config::Span;
use crate::store::ids::ActionId;
use crate::store::inbox::{self, Attempt};
use crate::store::journal::Effect;
use crate::store::message::Message;
use crate::text;
use crate::workspace::Job;

const MAX_RUNNING: usize = 16;
const MAX_REMEMBERED: usize = 32;

/// Its id is the same whether the job ended or died with its member, so only one is ever sent.
fn notice(desk: &Desk, job: u32) -> impl FnOnce(String) -> Message + use<> {
    let id = ActionId(format!("{}.job.{job}.{}", desk.name(), desk.state().started.0));
    move |content| Message { job_id: Some(job), ..Message::notice(id, content) }
}

impl Desk {
    /// Before a new process records its start: the jobs of the last one died with it.
    pub fn report_lost_jobs(&self) -> Result<()> {
        for &job in &self.state().jobs {
            let is_reported = |message: Message| message.job_id == Some(job);
            if !inbox::unread(&self.team, self.name(), self.state().cursor)?
                .flatten()
                .flat_map(|letter| letter.message)
                .any(is_reported)
            {
                let content =
                    format!("Job {job} was killed when your process ended. Its outcome is unknown.");
                inbox::send(&self.team, self.name(), &notice(self, job)(content), Attempt::First)?;
            }
        }
        Ok(())
    }
}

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
        let desk = call.desk;
        let running = desk.jobs.borrow().values().filter(|job| job.is_running()).count();
        ensure!(running < MAX_RUNNING, "you have {MAX_RUNNING} jobs running; stop one first");
        let command = desk.shell.bash(&self.command, &desk.workspace().await?)?;
        let running =
            desk.shell.start_piped(command, call.permit_command(&self.command).await?, None, None)?;
        let id = desk.state().last_job + 1;
        let (team, name, notice) = (desk.team.clone(), desk.name().clone(), notice(desk, id));
        let (title, timeout) = (text::one_line(&self.command, 100), timeout_or(self.timeout, 600));
        let heading = format!("Job {id} ({title})");
        let report = async move |exit, output| {
            let message = notice(format!("{heading} ended: {exit}.\n{output}"));
            // The team does not settle until this is delivered, so a full disk is waited out.
            while inbox::send(&team, &name, &message, Attempt::First).is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let mut jobs = desk.jobs.borrow_mut();
        jobs.retain(|old, job| job.is_running() || *old as usize + MAX_REMEMBERED > id as usize);
        jobs.insert(id, Job::watch(title, running, timeout, desk.capture(&call.id.part("job")), report));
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
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let jobs = call.desk.jobs.borrow();
        Ok(match self.id.map(|id| id.number()) {
            Some(id) => jobs
                .get(&id)
                .map(|job| format!("{}\n{}", job.describe(id), job.output()))
                .context(NO_SUCH_JOB)?,
            None if jobs.is_empty() => "You have no jobs.".into(),
            None => text::join(jobs.iter().map(|(id, job)| job.describe(*id)), "\n"),
        })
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
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let id = self.id.number();
        let job = call.desk.jobs.borrow_mut().remove(&id).context(NO_SUCH_JOB)?;
        job.stop();
        call.effect(Effect::EndJob(id));
        Ok(format!("Stopped job {id}.\n{}", job.output()))
    }
}
