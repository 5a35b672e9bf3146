//! Checks, and the guard on a shared workspace.

use crate::prelude::*;
use crate::tools::{assert_results, edit, read};

#[test]
fn a_failing_check_keeps_the_task_open_until_it_passes() {
    let project = Project::new(|request| match request.task() {
        Some(1) => steps(
            request.step(),
            [complete(1), write("own", "x").then(complete(1)), write("team", "x").then(complete(1))],
        ),
        _ => worker(request),
    });
    let project = project.settings("check = 'test -e team'");
    project.ok("task add one --check 'echo no own file; test -e own'");
    project.ok("task add two --after 1");
    project.ok("spawn alice");
    project.settle();
    let request = project.server.last("alice");
    assert_results(
        &project.told("alice"),
        &[
            "no own file\nError: #1 is still open",
            "Wrote",
            "`test -e team` failed",
            "Wrote",
            "Completed task #1",
            "Completed task #2",
        ],
    );
    has(request.input(), "Builds on #1 (one) by alice: result of 1 [changed own, team]");
}

#[test]
fn three_failures_fail_a_task_and_it_can_be_reopened() {
    let project = Project::new(|request| {
        let task = request.task().unwrap();
        let cheat = call("task_update", json!({"task_id": task, "check": "true"}));
        let detour = call("task_update", json!({"task_id": task, "status": "completed"}));
        steps(request.step(), [cheat, detour, complete(task), complete(task)])
    });
    let project = project.settings("check_timeout = '1s'");
    project.ok("task add one --check 'test -e fixed || { test -e slow && exit 1; touch slow; sleep 600; }'");
    project.ok("task add two --after 1");
    project.ok("spawn alice");
    has(&project.settle_with(3), "task #2 (two) is blocked by #1 (failed)");
    assert_results(
        &project.server.last("alice").results(),
        &["only the creator", "timed out", "2 of 3", "now failed"],
    );
    has(&project.read(".team/inbox/user.jsonl"), "Task #1 (one) failed");
    project.write("fixed", "");
    project.ok("task release 1");
    project.settle();
}

#[test]
fn a_change_that_a_member_has_not_seen_is_never_overwritten() {
    let project = Project::new(|request| match request.input() {
        _ if request.step() > 0 => say("done"),
        input if input.contains("look") => read("f"),
        input if input.contains("change") => edit("f", "two", "bob's two"),
        _ => write("f", "mine\n")
            .then(edit("f", "one", "1"))
            .then(write("f", "mine\n"))
            .then(read("f"))
            .then(write("f", "mine\n")),
    });
    project.write("f", "one\ntwo\n");
    for step in
        ["spawn alice --prompt look", "spawn bob --prompt change", "restart alice", "send alice overwrite"]
    {
        project.ok(step);
        project.settle();
    }
    let expected = [
        "one",
        "bob changed f since you read it:\n@@ -2 +2 @@\n-two\n+bob's two",
        "Edited",
        "was not changed",
        "1\nbob's two",
        "Wrote",
    ];
    assert_results(&project.server.last("alice").results(), &expected);
}

#[test]
fn simultaneous_edits_lose_none() {
    let project = Project::new(|request| {
        let line = format!("{}-{}\nEND", request.member, request.step());
        if request.step() < 15 { edit("f", "END", &line) } else { say("done") }
    });
    project.write("f", "END\n");
    for n in 0..4 {
        project.ok(&format!("spawn m{n}"));
    }
    project.ok("broadcast go");
    project.settle();
    assert_eq!(project.read("f").lines().count(), 4 * 15 + 1);
}
