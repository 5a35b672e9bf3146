//! What a team costs to keep: memory, wakeups, and a very large run.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::*;
use crate::support::*;

/// The sum of a field over the lines that have it, in a file of /proc.
fn field(path: impl AsRef<Path>, name: &str) -> u64 {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    text.lines()
        .filter_map(|line| line.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok())
        .sum()
}

pub fn pss_mib(pid: i32) -> f64 {
    field(format!("/proc/{pid}/smaps_rollup"), "Pss:") as f64 / 1024.0
}

/// Puts TLS in front of the model. Members load the system's CAs as well as this one, as they really would.
fn serve_https(project: &mut Project) {
    project.write(
        "trusted.pem",
        project.read("/etc/ssl/certs/ca-certificates.crt") + &project.read(CERTIFICATE),
    );
    project.env.insert("ANTHROPIC_BASE_URL".into(), format!("https://127.0.0.1:{}", project.server.port));
    project.env.insert("SSL_CERT_FILE".into(), project.root.join("trusted.pem").display().to_string());
}

/// The mean of 50 members that have each done a turn, and one of them after a long conversation.
fn idle_memory(parent: &Path, is_https: bool) -> [String; 2] {
    let mut rig = Rig::new(parent, 50, "context_tokens = 1_000_000");
    if is_https {
        serve_https(&mut rig.project);
    }
    let project = &rig.up().project;
    project.ok("broadcast hello");
    project.settle();
    let pids: Vec<i32> = (0..50).map(|n| project.pid(&format!("m{n}"))).collect();
    let mean = pids.iter().copied().map(pss_mib).sum::<f64>() / 50.0;
    for _ in 0..25 {
        project.ok(&format!("send m0 {}", "word".repeat(20_000)));
        project.settle();
    }
    std::thread::sleep(Duration::from_millis(200));
    [mean, pss_mib(pids[0])].map(|mib| format!("{mib:.2} MiB"))
}

pub fn memory(parent: &Path) -> Vec<Figure> {
    let [idle, long] = idle_memory(parent, false);
    let [idle_https, long_https] = idle_memory(parent, true);
    vec![
        figure("Memory (PSS) of an idle member, 50 running", idle, "", "1.5 MiB"),
        figure("The same over HTTPS", idle_https, "", ""),
        figure("After a 2 MB conversation", long, "", "3 MiB"),
        figure("The same over HTTPS", long_https, "", ""),
    ]
}

pub fn idle(parent: &Path) -> Vec<Figure> {
    let rig = Rig::new(parent, 50, "");
    rig.import((0..1000).map(|_| json!("chore")));
    let project = &rig.up().project;
    let pids = project.processes();
    let look = || {
        let threads: Vec<_> = pids
            .iter()
            .flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten())
            .map(|thread| thread.path())
            .collect();
        let nanoseconds = |thread: &Path| {
            std::fs::read_to_string(thread.join("schedstat"))
                .unwrap()
                .split(' ')
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        [
            threads.iter().map(|thread| field(thread.join("status"), "ctxt_switches:")).sum(),
            threads.iter().map(|thread| nanoseconds(thread)).sum(),
            project.server.count() as u64,
        ]
    };
    std::thread::sleep(Duration::from_secs(2));
    let before = look();
    std::thread::sleep(Duration::from_secs(60));
    let after = look();
    let [wakeups, cpu, calls] = [0, 1, 2].map(|index| after[index] - before[index]);
    vec![figure(
        "50 idle members and 1,000 tasks for 60 s",
        format!("{wakeups} wakeups, {} µs of CPU, {calls} calls", cpu / 1000),
        "",
        "none",
    )]
}

/// In a user namespace, which can have a limit on inotify instances of its own.
pub fn large_team(parent: &Path) -> Vec<Figure> {
    let rig = Rig::new(parent, 1000, "");
    rig.import((0..10_000).map(|_| json!("chore")));
    let project = &rig.project;
    project.server.state.is_strict.store(false, SeqCst);
    let stock_limits =
        "echo 128 > /proc/sys/user/max_inotify_instances && ulimit -n 1024 && exec \"$0\" run 2> log";
    let mut command = project.program(
        "unshare",
        &format!("--user --map-root-user sh -c '{stock_limits}' {}", env!("CARGO_BIN_EXE_team-lead")),
    );
    let began = Instant::now();
    let mut run = command.spawn().unwrap();
    let mut peak = 0f64;
    let mut next_look = 5000;
    while run.try_wait().unwrap().is_none() {
        if project.server.count() >= next_look {
            peak = peak.max(project.processes().into_iter().map(pss_mib).sum());
            next_look += 7000;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    let took = began.elapsed();
    assert_eq!(
        finish(run).code,
        0,
        "{}",
        project.read("log").lines().rev().take(20).collect::<Vec<_>>().join("\n")
    );
    let mut completed: Vec<u64> =
        project.events("task_completed").iter().map(|event| event["task"].as_u64().unwrap()).collect();
    completed.sort_unstable();
    assert!(completed == Vec::from_iter(1..=10_000));
    assert_eq!(rig.arrivals.try_iter().filter(|(_, has_task)| *has_task).count(), 10_000);
    assert_eq!(project.events("started").len(), 1001, "every member started once");
    let name = "1,000 members do 10,000 tasks once each, with 1,024 files and 128 inotify instances";
    vec![figure(name, format!("{:.0} s, {:.2} GiB", took.as_secs_f64(), peak / 1024.0), "", "60 s, 2 GiB")]
}
