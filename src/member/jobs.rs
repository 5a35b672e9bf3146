//! A member's background jobs. The end of a job arrives as mail.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Member;
use crate::store::ids::ActionId;
use crate::store::inbox::message::Message;
use crate::store::inbox::{self, Attempt};
use crate::store::task::TaskId;
use crate::text;
use crate::workspace::snapshots::Activity;
use crate::workspace::{CommandEnd, Job};

const MAX_RUNNING: usize = 16;
const MAX_REMEMBERED: usize = 32;
/// For a job's keeper to kill it.
const TIME_TO_DIE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum JobKind {
    Command,
    Server,
}

#[derive(Default)]
pub struct Jobs {
    /// Commands that the member has not been reminded of.
    unmentioned: RefCell<Vec<u32>>,
    all: RefCell<BTreeMap<u32, Job>>,
    /// Those that were started for a task that is not completed.
    tasks: RefCell<HashMap<u32, TaskId>>,
}

impl Jobs {
    pub fn is_any_running(&self) -> bool {
        self.all.borrow().values().any(Job::is_running)
    }

    /// Its state and its output so far.
    pub fn show(&self, id: u32) -> Option<String> {
        self.all.borrow().get(&id).map(|job| format!("{}\n{}", job.describe(id), job.output()))
    }

    pub fn is_running(&self, id: u32) -> bool {
        self.all.borrow().get(&id).is_some_and(Job::is_running)
    }

    pub fn list(&self) -> Vec<String> {
        self.all.borrow().iter().map(|(id, job)| job.describe(*id)).collect()
    }

    /// For a member that finishes a task. Each job is mentioned once.
    pub fn mention_running(&self) -> String {
        let (unmentioned, all) = (self.unmentioned.take(), self.all.borrow());
        let running = unmentioned
            .iter()
            .filter_map(|id| Some(all.get(id).filter(|job| job.is_running())?.describe(*id)));
        running
            .map(|job| {
                format!("\n{job}. The team waits for it; if you do not need its end, use stop_background.")
            })
            .collect()
    }

    /// What a completed task's jobs go on writing is the member's own work.
    pub fn outlive(&self, task: TaskId) {
        self.tasks.borrow_mut().retain(|_, other| *other != task);
    }

    /// Ends the jobs of any task but `held`, or what they write would land as other work.
    pub async fn end_those_of_lost_tasks(&self, held: Option<TaskId>) {
        let lost: Vec<(u32, TaskId)> =
            self.tasks.borrow_mut().extract_if(|_, task| Some(*task) != held).collect();
        let mut was_any_running = false;
        for (id, _) in lost {
            if let Some(job) = self.all.borrow().get(&id).filter(|job| job.is_running()) {
                job.cut_short("its task is no longer yours");
                was_any_running = true;
            }
        }
        if was_any_running {
            tokio::time::sleep(TIME_TO_DIE).await;
        }
    }

    pub(super) fn cut_all_short(&self, reason: &'static str) {
        self.all.borrow().values().for_each(|job| job.cut_short(reason));
    }
}

impl Member {
    /// Returns the job's number, which the caller has to journal.
    pub async fn start_job(
        &self,
        action: &ActionId,
        script: &str,
        timeout: Duration,
        kind: JobKind,
    ) -> Result<u32> {
        let running = self.jobs.all.borrow().values().filter(|job| job.is_running()).count();
        ensure!(running < MAX_RUNNING, "you have {MAX_RUNNING} jobs running; stop one first");
        let command = self.shell.bash(script, &self.workspace().await?)?;
        let confinement = self.permit_command(action, script).await?;
        let id = self.state().protocol.last_job + 1;
        self.snapshot_before(Activity::Job(id), script).await;
        let hints = self.hints(&confinement)?;
        let running = self.shell.start_piped(command, &confinement)?;

        let (team, name) = (self.team.clone(), self.name().clone());
        let notice = self.job_notice(id, kind);
        let title = text::one_line(script, 100);
        let heading = format!("Job {id} ({title})");
        let snapshot = self.snapshot_at_end_of(id);
        let report = async move |end: Result<CommandEnd, &'static str>, output: String| {
            snapshot(if end.is_ok() { Duration::ZERO } else { TIME_TO_DIE });
            let hint = end.map(|end| hints.after(&output, end).for_model).unwrap_or_default();
            let end = end.map_or_else(|reason| format!("stopped, because {reason}"), |end| end.to_string());
            let message = notice(format!("{heading} ended: {end}.\n{output}{hint}"));
            // The team does not settle until this is delivered, so a full disk is waited out.
            while inbox::send(&team, &name, &message, Attempt::First).is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        self.jobs.tasks.borrow_mut().extend(self.state().task_id().map(|task| (id, task)));
        let mut unmentioned = self.jobs.unmentioned.borrow_mut();
        unmentioned.retain(|old| self.jobs.is_running(*old));
        unmentioned.extend((kind == JobKind::Command).then_some(id));
        let mut jobs = self.jobs.all.borrow_mut();
        jobs.retain(|old, job| job.is_running() || *old as usize + MAX_REMEMBERED > id as usize);
        jobs.insert(id, Job::watch(title, running, timeout, self.capture(&action.part("job")), report));
        Ok(id)
    }

    /// Kills a job and forgets it. Returns its output.
    pub fn stop_job(&self, id: u32) -> Option<String> {
        let job = self.jobs.all.borrow_mut().remove(&id)?;
        job.stop();
        self.snapshot_at_end_of(id)(TIME_TO_DIE);
        Some(job.output())
    }

    /// Before a new process records its start: the jobs of the last one died with it.
    pub fn report_lost_jobs(&self) -> Result<()> {
        let protocol = &self.state().protocol;
        for &job in protocol.jobs.union(&protocol.servers) {
            let kind = if protocol.servers.contains(&job) { JobKind::Server } else { JobKind::Command };
            let unread = inbox::unread(&self.team, self.name(), self.state().conversation.cursor)?;
            let mut messages = unread.flatten().flat_map(|line| line.message);
            if !messages.any(|message| message.job_id == Some(job)) {
                let content =
                    format!("Job {job} was killed when your process ended. Its outcome is unknown.");
                inbox::send(&self.team, self.name(), &self.job_notice(job, kind)(content), Attempt::First)?;
            }
        }
        Ok(())
    }

    /// Its id is the same whether the job ended or died with its member, so only one is ever sent.
    fn job_notice(&self, job: u32, kind: JobKind) -> impl FnOnce(String) -> Message + use<> {
        let id = ActionId(format!("{}.job.{job}.{}", self.name(), self.state().process.started.0));
        move |content| Message {
            job_id: Some(job),
            quiet: kind == JobKind::Server,
            ..Message::notice(id, content)
        }
    }
}
