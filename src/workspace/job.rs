//! A command that runs while its member does something else.

use std::sync::Arc;
use std::sync::Mutex;
use std::sync::MutexGuard;
use std::sync::PoisonError;
use std::time::Duration;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::os;
use crate::text;
use crate::workspace::Capture;
use crate::workspace::shell::CommandEnd;
use crate::workspace::shell::Piped;

pub struct Job {
    title: String,
    started: Instant,
    output: Arc<Mutex<Capture>>,
    task: JoinHandle<()>,
    cut_short: mpsc::Sender<&'static str>,
}

fn guard(output: &Mutex<Capture>) -> MutexGuard<'_, Capture> {
    output.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Job {
    /// `report` gets how it ended, or why it was cut short, and what it printed. Not if it is stopped.
    pub fn watch<F: Future<Output = ()> + Send>(
        title: String,
        running: Piped,
        timeout: Duration,
        output: Capture,
        report: impl FnOnce(Result<CommandEnd, &'static str>, String) -> F + Send + 'static,
    ) -> Self {
        let output = Arc::new(Mutex::new(output));
        let shared = output.clone();
        let (cut_short, mut reasons) = mpsc::channel(1);
        let task = os::spawn(async move {
            let exit = tokio::select! {
                exit = running.finish(timeout, |bytes| guard(&shared).push(bytes)) => Ok(exit),
                Some(reason) = reasons.recv() => Err(reason),
            };
            let printed = guard(&shared).finish();
            report(exit, printed).await;
        });
        Self { title, started: Instant::now(), output, task, cut_short }
    }

    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn stop(&self) {
        self.task.abort();
    }

    /// Unlike [`stop`](Self::stop), it is reported.
    pub fn cut_short(&self, reason: &'static str) {
        let _ = self.cut_short.try_send(reason);
    }

    pub fn output(&self) -> String {
        guard(&self.output).text()
    }

    pub fn describe(&self, id: u32) -> String {
        let running = format!("running for {}", text::span(self.started.elapsed()));
        format!("Job {id} ({}): {}", self.title, if self.is_running() { &running } else { "ended" })
    }
}
