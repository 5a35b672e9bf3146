//! Work goes on after a kill, a pause or a held lock, and nothing is left behind or done twice.

use std::fs::File;
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::prelude::*;

#[test]
fn an_orphan_is_reaped_while_its_command_still_runs() {
    // A zombie keeps its entry in /proc.
    let command = "orphan=$(sleep 600 >/dev/null & echo $!); kill $orphan; \
        while [ -e /proc/$orphan ]; do sleep 0.01; done";
    let project = scripted([call("bash", json!({"command": command, "timeout": 60}))]);

    has(&project.results()[0], "exit code 0");
}

#[test]
fn the_lead_cannot_complete_a_task_whose_blocker_is_open() {
    let project = scripted([complete(2)]);
    project.ok("task add sand");
    project.ok("task add paint --after 1");

    project.fails(3, "run go");

    assert_eq!(project.task(2)["status"], "pending");
    has(project.server.last("lead").result(), "#1");
}

#[test]
fn each_of_eight_hundred_calls_in_one_reply_gets_its_result() {
    let reply = (0..800).fold(say(""), |reply, _| reply.and("task_list", json!({})));

    assert_eq!(scripted([reply]).results(), ["The board is empty."; 800]);
}

fn hold_lock(project: &Project, path: &str) -> File {
    let file = File::open(project.root.join(path)).unwrap();
    file.lock().unwrap();
    file
}

/// Kills alice in a model call, and waits until her next process has made it again.
fn kill_and_await_alice(project: &Project) {
    let requests = project.server.from("alice").len();
    signal(project.pid("alice"), SIGKILL);
    project.await_requests("alice", requests + 1);
}

fn await_events(project: &Project, kind: &str, count: usize) {
    await_that(&format!("alice has {count} {kind} events"), || {
        project.events(kind).iter().filter(|event| event["member"] == "alice").count() == count
    });
}

#[test]
fn a_held_roster_lock_does_not_hold_up_a_restart() {
    let project = Project::new(|_| stall());
    project.ok("spawn alice");
    project.settle();
    let _lock = hold_lock(&project, ".team/config.lock");
    // The roster says that she is idle, so from here on the supervisor has a status to copy into it.
    project.ok("send alice work");
    project.await_requests("alice", 1);

    // It puts that off for a moment, which one restart might slip through.
    for _ in 0..3 {
        kill_and_await_alice(&project);
    }

    await_events(&project, "crashed", 3);
    await_events(&project, "started", 4);
    let warnings = project.events("warning");
    let gave_up_waiting = |warning: &Value| text(&warning["message"]).contains("cannot lock");
    assert!(!warnings.iter().any(gave_up_waiting), "{warnings:#?}");
}

#[test]
fn a_held_event_log_neither_holds_up_a_restart_nor_loses_its_events() {
    let project = Project::new(|_| stall());
    project.ok("spawn alice --prompt work");
    project.await_requests("alice", 1);
    let lock = hold_lock(&project, ".team/events.jsonl");

    kill_and_await_alice(&project);
    drop(lock);

    await_events(&project, "crashed", 1);
    await_events(&project, "started", 2);
}

/// `run` waits beside a lead that has answered it, while alice hangs in the first call of her task.
fn run_beside_a_lead() -> (Project, Child) {
    let has_stalled = AtomicBool::new(false);
    let project = Project::new(move |request| {
        if request.member == "alice" && !has_stalled.swap(true, SeqCst) { stall() } else { worker(request) }
    });
    project.ok("task add job");
    project.ok("spawn alice");
    project.await_requests("alice", 1);
    let run = project.start("run go --timeout 1m");
    project.await_requests("lead", 1);
    project.await_status("lead", "idle");
    (project, run)
}

#[test]
fn run_takes_over_from_a_killed_lead_and_restarts_its_teammate() {
    let (project, run) = run_beside_a_lead();
    let (lead, alice) = (project.pid("lead"), project.pid("alice"));

    signal(lead, SIGKILL);
    signal(alice, SIGKILL);

    let run = finish(run);
    assert_eq!(run.code, 0, "{run:#?}");
    assert_eq!(project.task(1)["status"], "completed");
}

#[test]
fn run_takes_over_from_a_lead_that_is_killed_before_it_answers() {
    let has_stalled = AtomicBool::new(false);
    let project =
        Project::new(move |_| if has_stalled.swap(true, SeqCst) { say("the answer") } else { stall() });
    project.ok("up --detach");
    let run = project.start("run question --timeout 1m");
    project.await_requests("lead", 1);

    signal(project.pid("lead"), SIGKILL);

    let run = finish(run);
    assert_eq!(run.code, 0, "{run:#?}");
    assert_eq!(run.stdout, "the answer\n");
    assert_eq!(project.server.last("lead").count("question"), 1);
}

#[test]
fn run_does_not_take_over_from_a_lead_that_was_taken_down() {
    let (project, run) = run_beside_a_lead();

    project.ok("down");

    let run = finish(run);
    assert_eq!(run.code, 3, "{run:#?}");
    assert_eq!(project.server.from("alice").len(), 1);
    let (_progress, verdict) = run.stderr.split_once("team-lead: ").unwrap();
    has(&verdict.replace("team-lead", ""), "lead");
}

/// A member hands its job to a subagent, which runs three commands and reports.
fn delegator(request: &Request) -> Reply {
    match (request.member.as_str(), request.replies()) {
        ("helper", step @ 0..3) => bash(&format!("echo {step} >> log")),
        ("helper", _) => say("the roof leaks"),
        (_, 0) => call("subagent", json!({"prompt": "inspect the house"})),
        _ => say("done"),
    }
}

#[test]
fn a_subagent_goes_on_after_a_budget_pause() {
    let project = Project::new(|request| match (request.member.as_str(), request.replies()) {
        ("helper", 1) => Reply { usage: Some((2000, 80_000)), ..delegator(request) },
        _ => delegator(request),
    });
    project.fails(4, "run go --budget 0.5");
    assert_eq!(project.read("log"), "0\n1\n");

    project.ok("budget 10");
    project.ok("run");

    has(project.server.last("lead").result(), "the roof leaks");
    assert_eq!(project.read("log"), "0\n1\n2\n");
}

#[test]
fn a_subagent_goes_on_after_its_member_is_killed() {
    let has_stalled = AtomicBool::new(false);
    let project = Project::new(move |request| match (request.member.as_str(), request.replies()) {
        ("helper", 2) if !has_stalled.swap(true, SeqCst) => stall(),
        _ => delegator(request),
    });
    project.ok("spawn alice --prompt go");
    project.await_requests("helper", 3);

    signal(project.pid("alice"), SIGKILL);
    project.settle();

    has(project.server.last("alice").result(), "the roof leaks");
    assert_eq!(project.read("log"), "0\n1\n2\n");
}
