//! `pause`, `resume`, `model` and `permissions`, on a team that goes on running.

use crate::prelude::*;

fn held_then(next: Reply, workspace: &str) -> Project {
    Project::new(alice([bash(HOLD), next, complete(1)])).in_workspace(workspace, "").in_git()
}

#[test]
fn a_pause_lets_the_command_end_and_nothing_begin() {
    for workspace in WORKSPACES {
        let project = held_then(bash("echo > \"$OUTSIDE/after\""), workspace);
        project.begin("job");
        project.await_hold();
        project.ok("pause");
        assert_eq!(project.member("alice")["status"], "working");
        project.end_hold();

        has(&project.settle_with(3), "the team is paused");
        assert_eq!(project.member("alice")["reason"], "the team is paused");
        assert_eq!((project.server.count(), project.told("alice").len()), (1, 1));

        project.ok("resume");
        project.settle();
        assert_eq!(project.task(1)["status"], "completed");
        assert_eq!(project.json("history").as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_pause_holds_for_mail_and_tasks_and_outlasts_every_process() {
    let project = Project::new(worker);
    project.ok("spawn alice");
    project.ok("pause");
    project.ok("task add job");
    project.ok("send lead hello");
    project.kill("alice");
    project.settle_with(3);
    project.ok("down");
    has(&project.fails(3, "run"), "the team is paused");
    project.ok("up --detach");
    project.settle_with(3);
    assert_eq!(project.json("status")["paused"], true);
    assert_eq!(project.server.count(), 0);

    project.ok("resume");
    project.settle();
    assert_eq!(project.task(1)["status"], "completed");
    assert_eq!(project.server.last("lead").count("hello"), 1);
}

#[test]
fn resuming_starts_a_member_that_had_idled_out() {
    let project = Project::new(worker).settings("idle_timeout = '50ms'");
    project.ok("spawn alice");
    project.await_status("alice", "shutdown");
    project.ok("pause");
    project.ok("send alice hello");
    project.settle_with(3);
    assert_eq!(project.server.count(), 0);
    project.ok("resume");
    has(&project.settle(), "alice: done");
}

#[test]
fn a_new_model_is_used_from_the_next_request_by_the_same_processes() {
    let project = held_then(bash("true"), "shared");
    project.begin("job");
    project.ok("spawn bob --model anthropic:claude-own");
    project.await_hold();
    let pids = || ["lead", "alice", "bob"].map(|name| project.pid(name));
    let before = pids();

    has(&project.ok("model anthropic:claude-other"), "These keep their own: bob (anthropic:claude-own)");
    await_that("the idle lead has switched", || project.member("lead")["model"] == "anthropic:claude-other");
    project.end_hold();
    project.ok("send bob hello");
    project.ok("spawn cat --prompt hello");
    project.settle();

    let model = |name| project.server.last(name).body["model"].clone();
    assert_eq!(["alice", "bob", "cat"].map(model), ["claude-other", "claude-own", "claude-other"]);
    assert_eq!(project.task(1)["status"], "completed");
    assert_eq!(pids(), before);
    project.ok("down");
    project.ok("up --detach");
    lacks(&project.ok("model"), "is anthropic:claude-other");
}

#[test]
fn a_model_that_cannot_be_called_is_refused_and_changes_nothing() {
    let project = Project::new(worker);
    has(&project.fails(2, "model anthropic:claude-other"), "not running");
    project.ok("up --detach");
    let before = project.ok("model");
    has(&project.fails(2, "model script:missing.json"), "missing.json");
    project.fails(2, "model acp:nobody");
    project.fails(2, "model anthropic:");
    assert_eq!(project.ok("model"), before);
}

#[test]
fn narrower_permissions_bind_the_next_call_of_the_same_reply_and_end_the_jobs() {
    let job = call("background_run", json!({"command": "sleep 600"}));
    let project =
        Project::new(alice([job.then(bash(HOLD)).then(write("late", "x"))])).in_workspace("shared", "");
    project.ok("spawn alice --prompt go");
    project.await_hold();
    project.ok("permissions read-only");
    project.end_hold();
    project.settle();

    assert!(!project.root.join("late").exists());
    has(&project.mail("alice").last().unwrap().to_string(), "the user has narrowed your permissions");
    assert_eq!(project.member("alice")["restarts"], 0);
}

#[test]
fn narrower_permissions_outlast_a_killed_lead_while_work_is_unfinished() {
    let project = held_then(bash("true"), "shared");
    project.begin("job");
    project.await_hold();
    project.ok("permissions ask");
    project.kill("lead");
    project.ok("up --detach");
    has(&project.ok("permissions"), "are ask");
}

#[test]
fn wider_permissions_end_the_asking() {
    let project = Project::new(alice([write("file", "x")])).settings("permissions = 'ask'");
    project.ok("spawn alice");
    project.ok("permissions sandbox");
    project.ok("send alice go");
    project.settle();
    assert_eq!(project.read("file"), "x");
}

#[test]
fn an_adopted_member_gives_up_a_switch_with_the_lead_that_made_it() {
    let project = scripted([bash("touch ~/escaped")]);
    project.ok("spawn alice");
    project.ok("permissions full");
    project.ok("send alice first");
    project.settle();
    std::fs::remove_file(project.dir.join("home/escaped")).unwrap();
    let alice = project.pid("alice");
    project.kill("lead");
    project.ok("up --detach");
    project.ok("send alice second");
    project.settle();
    assert_eq!(project.pid("alice"), alice);
    assert!(!project.dir.join("home/escaped").exists());
}
