//! A project whose model answers at once and says when each request arrived.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use crate::support::*;

pub struct Figure {
    pub name: String,
    pub value: String,
    pub baseline: String,
    pub target: String,
}

pub fn figure(name: &str, value: impl ToString, baseline: impl ToString, target: &str) -> Figure {
    Figure {
        name: name.into(),
        value: value.to_string(),
        baseline: baseline.to_string(),
        target: target.into(),
    }
}

pub struct Rig {
    pub project: Project,
    /// When, and whether it brought a task.
    pub arrivals: Receiver<(Instant, bool)>,
}

/// Completes each task that it is given, and hangs when told to.
pub fn model(request: &Request) -> Reply {
    let news = request.news();
    let reply = match request.task() {
        Some(task) if news.contains("<auto-claimed>") => complete(task),
        _ if news.contains("hang") => stall(),
        _ => say("done"),
    };
    // A real count would have the longer runs reach the default budget.
    Reply { usage: (request.bytes < 400_000).then_some((100, 10)), ..reply }
}

impl Rig {
    pub fn new(parent: &Path, members: usize, settings: &str) -> Self {
        let (sender, arrivals) = channel();
        let project = Project::under(parent, move |request| {
            let _ = sender.send((request.at, request.news().contains("<auto-claimed>")));
            model(request)
        });
        project.server.state.keeps_requests.store(false, SeqCst);
        let members: String = (0..members).map(|n| format!("[[members]]\nname = 'm{n}'\n")).collect();
        Self { project: project.settings(&format!("{settings}\n{members}")), arrivals }
    }

    pub fn up(self) -> Self {
        self.project.ok("up --detach");
        self.project.run("wait");
        self
    }

    /// From the start of `action` to the next request, after a pause in which all goes quiet.
    pub fn time(&self, action: impl FnOnce()) -> Duration {
        std::thread::sleep(Duration::from_millis(15));
        self.arrivals.try_iter().for_each(drop);
        let began = Instant::now();
        action();
        self.arrivals.recv_timeout(Duration::from_secs(30)).unwrap().0 - began
    }

    pub fn import(&self, tasks: impl Iterator<Item = serde_json::Value>) {
        self.project.write("../tasks.json", serde_json::Value::from_iter(tasks).to_string());
        self.project.ok("task import ../tasks.json");
    }
}

pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn of(samples: impl Iterator<Item = Duration>) -> Self {
        let mut samples: Vec<_> = samples.collect();
        samples.sort();
        Self(samples)
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() * percent).div_ceil(100) - 1]
    }

    pub fn times(&self, other: &Self) -> String {
        format!("{self} ({:.1}×)", self.percentile(50).div_duration_f64(other.percentile(50)))
    }
}

impl std::fmt::Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&ms(self.percentile(50)))
    }
}

pub fn ms(duration: Duration) -> String {
    let ms = duration.as_secs_f64() * 1000.0;
    format!("{ms:.*} ms", if ms < 1.0 { 2 } else { usize::from(ms < 100.0) })
}

pub fn timed(action: impl FnOnce()) -> Duration {
    let began = Instant::now();
    action();
    began.elapsed()
}
