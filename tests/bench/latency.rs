//! How long things take. Each figure is a median unless it says otherwise.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::json;

use crate::rig::*;
use crate::support::*;

const ROUNDS: usize = 12;

pub fn sync(parent: &Path) -> Vec<Figure> {
    let mut file = tempfile::tempfile_in(parent).unwrap();
    let syncs = Samples::of(
        (0..200).map(|_| timed(|| file.write_all(&[b'x'; 200]).and_then(|()| file.sync_data()).unwrap())),
    );
    vec![figure("One append and sync", syncs, "", "")]
}

fn time_append(rig: &Rig, path: &str) -> Duration {
    let mut inbox = std::fs::File::options().append(true).open(rig.project.root.join(path)).unwrap();
    rig.time(|| inbox.write_all(b"{\"content\":\"ping\"}\n").unwrap())
}

/// The conversation starts afresh every 25 messages, so that requests stay near one size.
fn round_of_wakes(rig: &Rig) -> Vec<Duration> {
    rig.project.ok("restart m0 --fresh");
    (0..26).map(|_| time_append(rig, ".team/inbox/m0.jsonl")).collect::<Vec<_>>().split_off(1)
}

fn wakes(rig: &Rig) -> Samples {
    Samples::of((0..ROUNDS).flat_map(|_| round_of_wakes(rig)))
}

/// They take turns, since on a virtual machine the floor drifts by a factor of two within a minute.
fn wakes_and_floor(rig: &Rig) -> (Samples, Samples) {
    let project = &rig.project;
    project.server.state.keeps_requests.store(true, SeqCst);
    for _ in 0..14 {
        time_append(rig, ".team/inbox/m0.jsonl");
    }
    project.write("request.json", project.server.last("m0").body.to_string());
    project.server.state.keeps_requests.store(false, SeqCst);
    // Outside the project, where the team's processes would see it change.
    project.write("../floor.jsonl", "");
    let arguments = format!("--floor ../floor.jsonl request.json {}", project.server.port);
    let mut reader = project.program(std::env::current_exe().unwrap(), &arguments).spawn().unwrap();
    reader.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
    let (mut wakes, mut floor) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        wakes.extend(round_of_wakes(rig));
        floor.extend((0..25).map(|_| time_append(rig, "../floor.jsonl")));
    }
    reader.kill().and_then(|()| reader.wait()).unwrap();
    (Samples::of(wakes.into_iter()), Samples::of(floor.into_iter()))
}

pub fn wake(parent: &Path) -> Vec<Figure> {
    let rig = Rig::new(parent, 1, "").up();
    let (alone, floor) = wakes_and_floor(&rig);
    rig.project.append(".team/inbox/m0.jsonl", &"{\"content\":\"old\"}\n".repeat(100_000));
    rig.project.settle();
    let after_much_mail = wakes(&rig);
    drop(rig);
    let in_crowd = wakes(&Rig::new(parent, 201, "").up());
    vec![
        figure(
            "Append to an idle member's inbox → its request",
            alone.times(&floor),
            format!("the floor: {floor}"),
            "4×",
        ),
        figure(
            "The same, p99",
            ms(alone.percentile(99)),
            format!("the floor: {}", ms(floor.percentile(99))),
            "5 ms",
        ),
        figure("The same beside 200 idle members", in_crowd.times(&alone), format!("alone: {alone}"), "1.5×"),
        figure(
            "The same after 100,000 read messages",
            after_much_mail.times(&alone),
            format!("none: {alone}"),
            "1.5×",
        ),
    ]
}

/// The time from one task's request to the next one's, for a member that works alone.
fn cycles(parent: &Path, board: usize) -> Samples {
    let rig = Rig::new(parent, 1, "");
    rig.import((0..board).map(|_| json!("chore")));
    rig.project.ok("up --detach");
    let claims: Vec<_> = rig.arrivals.iter().filter(|(_, has_task)| *has_task).take(100).collect();
    Samples::of(claims.windows(2).map(|pair| pair[1].0 - pair[0].0))
}

pub fn tasks(parent: &Path) -> Vec<Figure> {
    let rig = Rig::new(parent, 4, "").up();
    let ready = Samples::of((1..=100).map(|id| {
        rig.project.write(".tasks/draft", r#"{"subject": "chore"}"#);
        let tasks = rig.project.root.join(".tasks");
        rig.time(|| std::fs::rename(tasks.join("draft"), tasks.join(format!("task_{id}.json"))).unwrap())
    }));
    let chain = Samples::of((0..3).map(|_| {
        let rig = Rig::new(parent, 4, "").up();
        rig.project.ok("task add gate --for nobody");
        rig.import((2..=101).map(|id| json!({"id": id, "subject": "link", "blockedBy": [id - 1]})));
        timed(|| {
            rig.project.ok("task done 1");
            rig.project.settle();
        })
    }));
    let small = cycles(parent, 100);
    let large = cycles(parent, 10_000);
    vec![
        figure("Task ready → claimed and requested", ready, "", "3 ms"),
        figure("A chain of 100 tasks, 4 members", chain, "", "1 s"),
        figure(
            "Claim and complete among 10,000 tasks",
            large.times(&small),
            format!("among 100: {small}"),
            "2×",
        ),
    ]
}

fn bare_start(project: &Project) -> String {
    format!(
        "`--version`: {}",
        Samples::of((0..30).map(|_| timed(|| _ = project.command("--version").output())))
    )
}

/// How long a command takes to cause a request.
pub fn time_command(rig: &Rig, arguments: &str) -> Duration {
    let mut child = None;
    let took = rig.time(|| child = Some(rig.project.start(arguments)));
    assert_eq!(finish(child.unwrap()).code, 0);
    took
}

pub fn starts(parent: &Path) -> Vec<Figure> {
    let run = Samples::of((0..20).map(|_| time_command(&Rig::new(parent, 0, ""), "run go")));
    let rig = Rig::new(parent, 0, "").up();
    let spawn = Samples::of((0..20).map(|n| time_command(&rig, &format!("spawn m{n} --prompt hang"))));
    let pids: Vec<i32> = (0..20).map(|n| rig.project.pid(&format!("m{n}"))).collect();
    let revive = Samples::of(pids.iter().map(|pid| rig.time(|| signal(*pid, SIGKILL))));
    let stop = |names: std::ops::Range<usize>| {
        Samples::of(names.map(|n| rig.project.pid(&format!("m{n}"))).map(|pid| {
            let pidfd = rustix::process::pidfd_open(
                rustix::process::Pid::from_raw(pid).unwrap(),
                rustix::process::PidfdFlags::empty(),
            )
            .unwrap();
            timed(|| {
                signal(pid, SIGTERM);
                rustix::event::poll(
                    &mut [rustix::event::PollFd::new(&pidfd, rustix::event::PollFlags::IN)],
                    None,
                )
                .unwrap();
            })
        }))
    };
    let stalled = stop(0..20);
    for n in 20..40 {
        rig.project.ok(&format!("spawn m{n}"));
    }
    let idle = stop(20..40);
    let bare = bare_start(&rig.project);
    vec![
        figure("Launch of `run` in a new folder → first request", run, &bare, "25 ms"),
        figure("`spawn` → first request", spawn, &bare, "20 ms"),
        figure("`kill -9` → requesting again", revive, &bare, "20 ms"),
        figure("SIGTERM → exit when idle, slowest of 20", ms(idle.percentile(100)), "", "100 ms"),
        figure(
            "SIGTERM → exit in a stalled request, slowest of 20",
            ms(stalled.percentile(100)),
            "",
            "100 ms",
        ),
    ]
}

pub fn commands(parent: &Path) -> Vec<Figure> {
    let rig = Rig::new(parent, 4, "").up();
    let time = |(name, arguments)| {
        let samples =
            Samples::of((0..50).map(|_| {
                timed(|| assert!(rig.project.command(arguments).output().unwrap().status.success()))
            }));
        figure(name, samples, bare_start(&rig.project), "10 ms")
    };
    [
        ("`send`", "send m0 --quiet hi"),
        ("`task add`", "task add chore --for nobody"),
        ("`status`, 4 members and 50 tasks", "status"),
    ]
    .map(time)
    .into()
}

/// Restart to request, and attach to its last line of history, with this much journal before the conversation.
fn with_history(parent: &Path, megabytes: usize) -> [Samples; 2] {
    let rig = Rig::new(parent, 1, "");
    let old = json!({"time": 0, "record": "input", "text": "x".repeat(960)});
    rig.project.write(".team/members/m0/journal.jsonl", format!("{old}\n").repeat(megabytes * 1000));
    let rig = rig.up();
    rig.time(|| drop(rig.project.ok("send m0 hang")));
    let restart = Samples::of((0..20).map(|_| time_command(&rig, "restart m0")));
    rig.time(|| drop(rig.project.ok("send m0 --urgent 'hang again'")));
    let attach = Samples::of((0..20).map(|_| {
        timed(|| {
            let mut console = rig.project.command("attach m0").stdin(Stdio::piped()).spawn().unwrap();
            console.stdin.take().unwrap().write_all(b"q\n").unwrap();
            has(&finish(console).stdout, "hang again");
        })
    }));
    [restart, attach]
}

pub fn long_journal(parent: &Path) -> Vec<Figure> {
    let short = with_history(parent, 10);
    let long = with_history(parent, 100);
    let names = ["`restart` → request, 100 MB journal", "`attach`, 100 MB journal"];
    (0..2)
        .map(|index| {
            figure(names[index], long[index].times(&short[index]), format!("10 MB: {}", short[index]), "2×")
        })
        .collect()
}
