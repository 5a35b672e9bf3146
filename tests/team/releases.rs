//! A task that its owner gives back goes to somebody else, or fails.

use std::sync::OnceLock;

use crate::prelude::*;

/// Releases its task the first `times` that it is given it, and completes it after that.
fn releaser(times: usize, request: &Request) -> Reply {
    let is_given_a_task = request.news().contains("<auto-claimed>");
    if is_given_a_task && request.count("<auto-claimed>") <= times {
        call("task_update", json!({"task_id": request.task(), "status": "pending", "note": "beyond me"}))
    } else {
        worker(request)
    }
}

/// Who was given a task, in order.
fn claimants(project: &Project) -> Vec<String> {
    let requests = project.server.requests();
    let claims = requests.iter().filter(|request| request.news().contains("<auto-claimed>"));
    claims.map(|request| request.member.clone()).collect()
}

fn failure_notices(project: &Project, reader: &str) -> usize {
    let is_notice = |mail: &&Value| {
        let content = text(&mail["content"]);
        mail["from"] == "system" && content.contains("#1") && content.contains("failed")
    };
    project.mail(reader).iter().filter(is_notice).count()
}

fn four_releasers(times: usize) -> Project {
    let project = Project::new(move |request| releaser(times, request));
    for name in ["alice", "bob", "carol", "dave"] {
        project.ok(&format!("spawn {name}"));
    }
    project
}

#[test]
fn a_released_task_waits_for_another_teammate_even_a_busy_one() {
    static BOB_MAY_ANSWER: OnceLock<()> = OnceLock::new();
    let project = Project::new(|request| {
        if request.member == "alice" {
            return releaser(1, request);
        }
        BOB_MAY_ANSWER.wait();
        worker(request)
    });
    project.ok("spawn bob --prompt think");
    project.await_requests("bob", 1);
    project.ok("task add job");
    project.ok("spawn alice");
    project.await_requests("alice", 2);
    project.await_status("alice", "idle");

    BOB_MAY_ANSWER.set(()).unwrap();
    project.settle();

    assert_eq!(claimants(&project), ["alice", "bob"]);
    assert_eq!(project.task(1)["status"], "completed");
}

#[test]
fn a_task_that_the_only_teammate_releases_fails_and_the_user_is_told() {
    let project = Project::new(|request| releaser(1, request));
    project.ok("task add job");
    project.ok("spawn alice");

    project.settle_with(3);

    assert_eq!(project.task(1)["status"], "failed");
    assert_eq!(claimants(&project), ["alice"]);
    assert_eq!(failure_notices(&project, "user"), 1);
}

#[test]
fn a_released_task_that_suits_no_other_role_fails_and_the_lead_that_gave_it_is_told() {
    let project = Project::new(|request| match (request.member.as_str(), request.replies()) {
        ("lead", 0) => call("task_create", json!({"subject": "paint", "assignee": "painter"})),
        _ => releaser(1, request),
    });
    project.ok("spawn alice --role painter");
    project.ok("spawn bob --role sweeper");
    project.ok("send lead go");

    project.settle_with(3);

    assert_eq!(project.task(1)["status"], "failed");
    assert_eq!(claimants(&project), ["alice"]);
    assert_eq!(failure_notices(&project, "lead"), 1);
}

#[test]
fn the_third_release_fails_a_task_though_a_teammate_has_not_tried_it() {
    let project = four_releasers(1);
    project.ok("task add job");

    project.settle_with(3);

    assert_eq!(project.task(1)["status"], "failed");
    assert_eq!(claimants(&project).len(), 3);
    assert_eq!(failure_notices(&project, "user"), 1);
}

#[test]
fn a_task_released_to_wait_for_another_comes_back_to_the_same_member() {
    let project = Project::new(|request| match request.replies() {
        0 => call("task_update", json!({"task_id": 1, "status": "pending", "blockedBy": [2]})),
        _ => worker(request),
    });
    project.ok("task add paint");
    project.ok("task add sand");
    project.ok("spawn alice");

    project.settle();

    assert_eq!(claimants(&project), ["alice"; 3]);
    assert_eq!(project.task(1)["status"], "completed");
}

#[test]
fn the_users_release_gives_a_task_back_to_the_member_that_released_it() {
    let project = Project::new(|request| releaser(1, request));
    project.ok("task add job");
    project.ok("spawn alice");
    project.settle_with(3);

    project.ok("task release 1");
    project.settle();

    assert_eq!(claimants(&project), ["alice", "alice"]);
    assert_eq!(project.task(1)["status"], "completed");
}

#[test]
fn the_users_release_allows_three_more() {
    let project = four_releasers(2);
    project.ok("task add job");
    project.settle_with(3);

    project.ok("task release 1");
    project.settle_with(3);

    assert_eq!(claimants(&project).len(), 6);
    assert_eq!(project.task(1)["status"], "failed");
}

#[test]
fn a_lead_that_keeps_reopening_a_released_task_is_stopped_at_the_third_release() {
    let project = Project::new(|request| {
        let release = call("task_update", json!({"task_id": 1, "status": "pending"}));
        match (request.member.as_str(), request.step()) {
            ("lead", 0) if request.news().contains("failed") => release,
            ("lead", 0) if request.replies() == 0 => call("task_create", json!({"subject": "job"})),
            ("alice", 0) => release,
            _ => say("done"),
        }
    });
    project.ok("spawn alice");
    project.fails(3, "run go");
    assert_eq!(project.events("task_claimed").len(), 3);
    has(&project.server.last("lead").results().concat(), "only the user can reopen it");
}
