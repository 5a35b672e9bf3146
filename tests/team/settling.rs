//! `wait` returns when nobody has work, and not while somebody has.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use crate::prelude::*;

#[test]
fn a_member_compacts_while_its_plan_is_open() {
    let project = Project::new(|request| {
        if request.is_compaction() {
            say("I made a plan")
        } else {
            call("plan_approval", json!({"plan": "paint it red"}))
        }
    });
    project.ok("spawn alice --require-plan --prompt go");
    project.settle_with(3);

    project.ok("compact alice");
    has(&project.fails(3, "wait --timeout 1m"), "team-lead approve");

    assert!(project.server.last("alice").is_compaction());
}

/// Alice runs idle, and her role has been edited from painter to sweeper.
fn painter_turned_sweeper() -> Project {
    let project = Project::new(worker);
    project.ok("spawn alice --role painter");
    project.settle();
    // Or the supervisor, copying a status into the roster, could undo the edit.
    let lock = File::open(project.root.join(".team/config.lock")).unwrap();
    lock.lock().unwrap();
    project.write("edited", project.read(".team/config.json").replace("painter", "sweeper"));
    std::fs::rename(project.root.join("edited"), project.root.join(".team/config.json")).unwrap();
    project
}

#[test]
fn a_member_whose_role_is_edited_claims_a_task_for_the_new_role() {
    let project = painter_turned_sweeper();

    project.ok("task add sweep --for sweeper");
    project.ok("wait --timeout 1m");

    assert_eq!(project.task(1)["owner"], "alice");
}

#[test]
fn a_member_whose_role_is_edited_leaves_a_task_for_the_old_role() {
    let project = painter_turned_sweeper();

    project.ok("task add paint --for painter");
    project.fails(3, "wait --timeout 1m");

    assert_eq!(project.task(1)["status"], "pending");
    assert_eq!(project.server.count(), 0);
}

/// Runs `command` while bob keeps the team from settling and the result of alice's task lies unread.
fn assert_lead_hears_the_result_after(command: &str) {
    let bob_may_answer = Arc::new(OnceLock::new());
    let gate = bob_may_answer.clone();
    let project = Project::new(move |request| match request.member.as_str() {
        "lead" if request.replies() == 0 && !request.opening().contains("<summary>") => {
            call("task_create", json!({"subject": "paint", "assignee": "alice"}))
        }
        "alice" => call("complete_task", json!({"task_id": 1, "result": "the paint is dry"})),
        "bob" => {
            gate.wait();
            say("done")
        }
        _ if request.news().contains("the paint is dry") && !request.is_compaction() => say("it is painted"),
        _ => say("done"),
    });
    project.ok("spawn bob --prompt think");
    project.await_requests("bob", 1);
    project.ok("send lead 'have it painted'");
    project.await_requests("lead", 2);
    project.await_status("lead", "idle");
    project.ok("spawn alice");
    await_that("the result is sent", || project.read(".team/inbox/lead.jsonl").contains("the paint is dry"));

    project.ok(command);
    bob_may_answer.set(()).unwrap();

    has(&project.settle(), "lead: it is painted");
}

#[test]
fn compacting_the_lead_does_not_keep_quiet_results_from_waking_it() {
    assert_lead_hears_the_result_after("compact lead");
}

#[test]
fn interrupting_the_lead_does_not_keep_quiet_results_from_waking_it() {
    assert_lead_hears_the_result_after("interrupt lead");
}

#[test]
fn a_task_that_cannot_be_read_is_work_left() {
    let project = Project::new(worker);
    project.write(".tasks/task_1.json", r#"{"subject": "job",}"#);
    has(&project.settle_with(3), "task #1 cannot be read");
}
