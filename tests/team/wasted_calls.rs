//! No model is called for what the program can know or do.

use std::sync::{Arc, Barrier};

use crate::prelude::*;

#[test]
fn completing_with_a_result_ends_the_turn_and_is_the_report() {
    for workspace in WORKSPACES {
        let project =
            Project::new(alice([write("shed", "x").then(complete(1))])).in_workspace(workspace, "").in_git();
        project.begin("build it");
        assert_eq!(project.settle(), "alice: Completed task #1. result of 1\n[build it; changed shed]\n");
        assert_eq!(project.server.count(), 1);
    }
    let silent = call("complete_task", json!({"task_id": 1}));
    for reply in [silent, complete(1).then(bash("true"))] {
        let project = Project::new(alice([reply]));
        project.begin("job");
        assert_eq!(project.settle(), "alice: done\n");
    }
}

#[test]
fn a_script_plays_the_replies_that_it_has_left_and_no_more() {
    let completes = "[[rule]]\nwhen = '<auto-claimed>'\n[[rule.reply]]\ncalls = [{ tool = 'complete_task', task_id = 1, result = 'built' }]\n";
    for (rest, expected) in [
        ("[[rule.reply]]\nsay = 'Goodbye.'", "alice: Goodbye.\n"),
        ("", "alice: Completed task #1. built\n[job]\n"),
    ] {
        let project = Project::new(worker).env("MODEL_ID", "script:play.toml");
        project.write("play.toml", format!("{completes}{rest}"));
        project.begin("job");
        assert_eq!(project.settle(), expected);
    }
}

#[test]
fn after_an_error_in_a_reply_it_neither_completes_nor_idles() {
    let project = Project::new(alice([bash("false").then(complete(1)).and("idle", json!({})), complete(1)]));
    project.begin("job");
    project.settle();
    let request = project.server.last("alice");
    assert_eq!(request.replies(), 1);
    assert!(
        request.results()[1..].iter().all(|result| result.contains("skipped")),
        "{:?}",
        request.results()
    );
}

#[test]
fn a_member_that_has_just_asked_is_left_to_wait() {
    let ask = || call("send_message", json!({"to": "user", "content": "which one?"}));
    for (replies, reminders) in
        [([ask(), say("waiting"), say("")], 0), ([ask(), bash("true"), say("done")], 1)]
    {
        let project = Project::new(alice(replies));
        project.begin("job");
        project.settle_with(3);
        assert_eq!(project.server.last("alice").count("You still hold"), reminders);
    }
}

#[test]
fn routine_reports_wake_the_lead_once_when_all_is_done() {
    let create = |subject| call("task_create", json!({"subject": subject}));
    let spawn = call("spawn_teammate", json!({"name": "alice", "role": "coder", "prompt": "take task 1"}));
    let plan = create("one").then(create("two")).then(spawn).and("idle", json!({}));
    let fyi = call("send_message", json!({"to": "lead", "content": "going well", "quiet": true}));
    let project = Project::new(move |request| match (request.member.as_str(), request.replies()) {
        ("lead", 0) => plan.clone(),
        ("alice", 0) => call("claim_task", json!({"task_id": 1})).then(fyi.clone()).then(complete(1)),
        _ => worker(request),
    });
    project.ok("run go");
    assert_eq!(project.server.from("lead").len(), 2);
    for part in ["going well", "result of 1", "result of 2"] {
        has(project.server.last("lead").input(), part);
    }
}

#[test]
fn a_job_that_is_left_running_is_mentioned_once() {
    let start = call("background_run", json!({"command": HOLD}));
    let project = Project::new(alice([start.then(complete(1)), say("I need it"), complete(2)]))
        .in_workspace("shared", "");
    project.ok("task add first");
    project.begin("second");
    await_that("both are reported", || project.mail("user").len() == 2);
    has(project.server.last("alice").result(), "stop_background");
    assert_eq!(project.server.count(), 3);
    project.end_hold();
    project.settle();
}

#[test]
fn a_server_holds_nobody_up_and_outlasts_the_idle_timeout() {
    for workspace in WORKSPACES {
        let start = call(
            "background_run",
            json!({"command": format!("{HOLD}; echo > \"$OUTSIDE/ended\""), "server": true}),
        );
        let project = Project::new(alice([start.then(complete(1))]))
            .in_workspace(workspace, "idle_timeout = '1ms'")
            .in_git();
        project.begin("serve");
        project.ok("run go --timeout 1m");
        project.end_hold();
        project.await_file("../outside/ended");
        project.await_status("alice", "shutdown");
        assert_eq!(project.server.from("alice").len(), 1);
    }
}

#[test]
fn a_check_that_may_have_failed_on_anothers_files_names_them_and_costs_no_try() {
    for (check, tries) in
        [("! test -e broken.py", 0), ("echo broken.py mine.py; false", 0), ("echo mine.py; false", 1)]
    {
        let project = Project::new(|request| match (request.member.as_str(), request.replies()) {
            ("bob", 0) => write("broken.py", "(").then(bash(HOLD)),
            ("alice", 0) => write("mine.py", "").then(complete(2)),
            _ => stall(),
        });
        let project = project.in_workspace("shared", "");
        project.ok("task add other --for bob");
        project.ok("spawn bob");
        project.await_hold();
        project.ok(&format!("task add job --for alice --check '{check}'"));
        project.ok("spawn alice");
        project.await_requests("alice", 2);
        assert_eq!(project.check_failures(2), tries, "{check}");
        let request = project.server.last("alice");
        assert_eq!(
            request.result().contains("broken.py (task #1, held by bob)"),
            tries == 0,
            "{}",
            request.result()
        );
        assert_eq!(request.count("was changed"), 0);
    }
}

#[test]
fn a_completion_can_wait_for_the_task_that_is_in_its_way() {
    let project = Project::new(|request| match request.member.as_str() {
        "bob" => bash(&format!("touch broken; {HOLD}; rm broken")).then(complete(1)),
        _ => call("complete_task", json!({"task_id": 2, "result": "mine", "wait_for": 1})),
    });
    let project = project.in_workspace("shared", "check = '! test -e broken'");
    project.ok("task add other --for bob");
    project.ok("spawn bob");
    project.await_hold();
    project.begin("job");
    await_that("alice waits", || text(&project.member("alice")["reason"]).contains("complete_task"));
    project.end_hold();
    project.settle();
    assert_eq!(project.server.count(), 2);
}

#[test]
fn only_a_shared_file_has_to_be_read_before_it_is_replaced() {
    for (workspace, expected) in WORKSPACES.into_iter().zip(["you have not read it", "Wrote"]) {
        has(&scripted([write("README", "new")]).in_workspace(workspace, "").in_git().results()[0], expected);
    }
}

#[test]
fn tasks_of_one_reply_depend_on_each_other_without_ids() {
    let create = |subject, after: Value| {
        call("task_create", json!({"subject": subject, "assignee": "nobody", "blockedBy": after}))
    };
    let batch = [
        create("a", json!([])),
        create("b", json!([-1])),
        create("c", json!(["a", -1, 1])),
        create("d", json!([-9])),
        create("e", json!([-1])),
    ];
    let project = Project::new(alice([batch.into_iter().reduce(Reply::then).unwrap()]));
    project.ok("task add old --for nobody");
    project.ok("spawn alice --prompt go");
    project.settle_with(3);
    assert_eq!(
        [&project.task(3)["blockedBy"], &project.task(4)["blockedBy"]],
        [&json!([2]), &json!([2, 3, 1])]
    );
    assert_eq!(project.task(5), Value::Null, "after a failure, -1 might mean another task");
}

/// Each helper's request is answered only once all three have come, and its command waits for the others'.
fn three_helpers(workspace: &str) -> Project {
    let barrier = Arc::new(Barrier::new(3));
    let helper = |name| call("subagent", json!({"prompt": name}));
    let batch = helper("a").and("read_file", json!({"path": "README"})).then(helper("b")).then(helper("c"));
    let project = Project::new(move |request| {
        let name = request.opening().rsplit('\n').next().unwrap();
        match (request.member.as_str(), request.replies()) {
            ("alice", 0) => batch.clone(),
            ("alice", _) => complete(1),
            ("helper", 0) => {
                barrier.wait();
                bash(&format!(
                    "touch {name}.began; until test -e a.began -a -e b.began -a -e c.began; do sleep 0.01; done; {HOLD}; echo ran >> {name}.out"
                ))
            }
            _ => say(format!("summary of {name}")),
        }
    });
    let project = project.in_workspace(workspace, "").in_git();
    project.begin("job");
    project.await_hold();
    project
}

#[test]
fn reads_and_subagents_of_one_reply_run_side_by_side() {
    for workspace in WORKSPACES {
        let project = three_helpers(workspace);
        project.end_hold();
        project.settle();
        assert_eq!(
            project.server.last("alice").results(),
            ["summary of a", "hello\n", "summary of b", "summary of c"]
        );
        assert_eq!(list(&project.task(1)["files"]).len(), 6);
        assert_eq!(
            [&project.json("cost")["requests"], &project.json("cost")["estimated_usd"]],
            [&json!(8), &json!(0.0)]
        );
    }
}

#[test]
fn subagents_that_are_killed_side_by_side_go_on_and_run_no_command_twice() {
    let project = three_helpers("shared");
    signal(project.pid("alice"), SIGKILL);
    project.settle();
    assert_eq!(
        project.server.last("alice").results(),
        ["summary of a", "hello\n", "summary of b", "summary of c"]
    );
    let resumed = project
        .server
        .from("helper")
        .into_iter()
        .filter(|request| request.result().contains("outcome is unknown"));
    assert_eq!(resumed.count(), 3);
}

#[test]
fn the_lead_may_spawn_a_member_that_is_at_work_on_the_same_terms() {
    let spawn =
        |plans| call("spawn_teammate", json!({"name": "alice", "role": "coder", "require_plan": plans}));
    let project = Project::new(move |request| match request.member.as_str() {
        "lead" => steps(request.step(), [spawn(false), spawn(true)]),
        _ => stall(),
    });
    project.ok("spawn alice --role coder --prompt go");
    project.await_requests("alice", 1);
    let pid = project.pid("alice");
    project.ok("send lead go");
    project.await_requests("lead", 3);
    crate::tools::assert_results(&project.server.last("lead").results(), &["Woke alice", "alice is working"]);
    assert_eq!((project.pid("alice"), project.server.from("alice").len()), (pid, 1));
}

#[test]
fn an_update_that_claims_or_completes_drops_no_edit_in_silence() {
    let update = |arguments| call("task_update", arguments);
    let project = Project::new(alice([
        update(json!({"task_id": 1, "status": "completed", "description": "more", "check": "false"})),
        update(json!({"task_id": 1, "status": "in_progress", "subject": "other", "blockedBy": [2]})),
        update(json!({"task_id": 1, "status": "completed", "subject": "job", "check": "", "owner": "alice"})),
    ]));
    project.begin("job");
    project.settle();
    let told = project.told("alice");
    has(&told[0], "nothing was changed. Set description, check in one call");
    has(&told[1], "Set subject, blockedBy in one call");
    has(&told[2], "Completed task #1");
}
