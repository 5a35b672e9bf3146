//! `review = "user"` and `review = "ROLE"`.

use super::*;

const COUNTED_CHECK: &str = "check = 'echo >> $OUTSIDE/checks'";

/// alice mends what she is told to, and reviewers say what `verdict` does of the change.
fn reviewed(verdict: fn(&str) -> bool) -> impl Fn(&Request) -> Reply {
    move |request| {
        let news = request.news();
        let ids = news.split("request_id=\"").skip(1);
        let verdicts = ids.map(|rest| {
            call(
                "review_task",
                json!({"request_id": rest[..8], "approve": verdict(rest), "reasons": "echo mended >> a"}),
            )
        });
        match (verdicts.reduce(Reply::then), request.result().split_once("said no: ")) {
            (Some(verdicts), _) => verdicts,
            (None, Some((_, reasons))) if reasons.contains("still open") => {
                bash(reasons.lines().next().unwrap()).then(complete(request.task().unwrap()))
            }
            _ => obedient(request),
        }
    }
}

fn gated(workspace: &str, reviewer: &str, verdict: fn(&str) -> bool) -> Project {
    project_with(workspace, &format!("review = '{reviewer}'\n{COUNTED_CHECK}"), reviewed(verdict))
}

fn request_id(project: &Project) -> String {
    text(&project.json("approvals")[0]["id"]).to_owned()
}

#[test]
fn a_task_waits_for_the_user_across_a_kill_at_no_cost_and_holds_up_nobody() {
    for workspace in WORKSPACES {
        let project = gated(workspace, "user", |_| true);
        project.begin("echo a > a");
        has(&project.settle_with(3), "team-lead review");
        let request = project.json("approvals")[0].clone();
        assert_eq!(
            json!([request["kind"], request["member"], request["task"]]),
            json!(["review", "alice", 1])
        );
        has(text(&request["detail"]), "Result: result of 1");
        has(text(&request["detail"]), "+a");
        has(&project.ok("diff 1"), "+a");

        project.ok("spawn bob");
        project.ok("task add 'echo b > b' --for bob");
        project.settle_with(3);
        project.ok(&format!("approve {}", project.json("approvals")[1]["id"]));
        project.kill("alice");
        project.settle_with(3);
        assert_eq!([&project.task(1)["status"], &project.task(2)["status"]], ["in_progress", "completed"]);
        assert!(!project.has_branch() || project.result_in("a").is_empty());

        project.run_with_input("review", b"accept\n");
        project.settle();
        assert_eq!((project.result_in("a"), text(&project.task(1)["accepted_by"])), ("a\n".into(), "user"));
        assert_eq!((project.server.count(), project.json("review")), (2, json!([])));
    }
}

#[test]
fn a_reviewer_is_added_and_its_no_goes_back_with_the_reasons() {
    for workspace in WORKSPACES {
        let project = gated(workspace, "critic", |change| change.contains("+mended"));
        project.ok("run 'echo a > a + echo b >> a; echo mended >> a'");
        assert_eq!(project.result_in("a"), "a\nmended\nb\nmended\n");
        assert_eq!(
            json!([project.task(1)["accepted_by"], project.task(2)["owner"]]),
            json!(["critic", "alice"])
        );
        assert_eq!([project.server.from("alice").len(), project.server.from("critic").len()], [3, 3]);
        assert!(!project.server.last("alice").tools().contains(&"review_task"));
        // What has not changed since its check is not checked again after the yes.
        assert_eq!(project.read("../outside/checks").len(), 3);
    }
}

#[test]
fn the_third_no_fails_the_task_whoever_is_killed() {
    for workspace in WORKSPACES {
        let project = gated(workspace, "critic", |_| false);
        project.crash_at("review.mailed");
        project.crash_at("release.renamed");
        project.begin("echo a > a");
        has(&project.settle_with(3), "its review said no 3 times");
        assert!(project.has_crashed());
        assert_eq!(json!([project.task(1)["status"], project.task(1)["rejections"]]), json!(["failed", 3]));
        assert!(!project.has_branch() || project.result_in("a").is_empty());
    }
}

#[test]
fn an_author_with_the_reviewing_role_is_reviewed_by_another() {
    let project = gated("shared", "critic", |_| true);
    project.ok("spawn alice --role critic");
    project.ok("task add 'echo a > a' --for alice");
    project.settle();
    assert_eq!(project.task(1)["accepted_by"], "critic");
}

#[test]
fn a_reviewer_that_gives_no_verdict_is_reminded_and_the_user_can_stand_in() {
    let project = project_with("shared", "review = 'critic'", obedient);
    project.begin("echo a > a");
    has(&project.settle_with(3), "critic has not reviewed task #1");
    has(project.server.last("critic").input(), "Work waits for your verdict");
    project.run_with_input("review", b"a\n");
    project.settle();
    assert_eq!(project.task(1)["accepted_by"], "user");
}

#[test]
fn work_that_changes_after_it_was_shown_is_reviewed_again() {
    let project = gated("worktree", "user", |_| true);
    project.begin("echo a > a");
    project.settle_with(3);
    let first = request_id(&project);
    project.write(".worktrees/alice/a", "slipped in\n");
    project.ok(&format!("approve {first}"));
    project.settle_with(3);
    assert_ne!(request_id(&project), first);
    has(text(&project.json("approvals")[0]["detail"]), "+slipped in");
    assert_eq!(project.result_in("a"), "");
}

#[test]
fn a_cancel_or_a_word_from_the_user_ends_the_wait() {
    for workspace in WORKSPACES {
        for (command, heard) in [("task cancel 1", "no longer yours"), ("send alice stop that", "mail came")]
        {
            let project = gated(workspace, "user", |_| true);
            project.begin("echo a > a");
            project.settle_with(3);
            project.ok(command);
            project.run("wait");
            has(&project.told("alice").concat(), heard);
            assert_eq!(project.json("approvals"), json!([]));
        }
    }
}

#[test]
fn work_outside_a_task_does_not_land_unreviewed_and_goes_into_the_task_that_is_made_for_it() {
    let as_task = call("task_create", json!({"subject": "mine"}))
        .and("claim_task", json!({"task_id": 1}))
        .then(complete(1));
    let project = project_with("worktree", "review = 'user'", move |request| {
        steps(request.replies(), [write("a", "a\n"), say("done"), as_task.clone()])
    });
    project.fails(3, "run go");
    assert_eq!(project.result_in("a"), "");
    project.ok(&format!("approve {}", request_id(&project)));
    assert_eq!(project.ok("run"), "done\n");
    assert_eq!(project.result_in("a"), "a\n");
}

#[test]
fn a_check_or_a_hook_that_writes_something_new_each_time_needs_one_review() {
    for workspace in WORKSPACES {
        let project =
            project_with(workspace, "review = 'critic'\ncheck = 'date +%N > stamp'", reviewed(|_| true));
        project.write_script(".git/hooks/pre-commit", "date +%N > hooked; git add hooked");
        project.begin("echo a > a");
        project.settle();
        assert_eq!((project.result_in("a"), project.server.from("critic").len()), ("a\n".into(), 1));
    }
}

#[test]
fn a_yes_does_not_cover_the_same_line_in_another_place() {
    let moved = "git checkout team/main -- lines; sed -i 8ainserted lines; git add lines";
    let project = project_with(
        "worktree",
        "review = 'user'",
        alice([bash("sed -i 2ainserted lines").then(complete(1)), bash(moved).then(complete(1))]),
    );
    project.begin("job");
    project.settle_with(3);
    project.write("lines", TEN_LINES.replace("3", "mine"));
    project.commit("mine");
    project.ok(&format!("approve {}", request_id(&project)));
    project.settle_with(3);
    has(text(&project.json("approvals")[0]["detail"]), " 8\n+inserted");
}

#[test]
fn a_note_on_the_leads_own_task_ends_its_wait_for_the_review_of_another() {
    let project = project_with("shared", "review = 'user'", |request| {
        steps(request.replies(), [call("claim_task", json!({"task_id": 1})).then(complete(2))])
    });
    project.ok("task add one");
    project.ok("task add two");
    project.fails(3, "run go");
    project.ok("task edit 1 --note hurry");
    project.fails(3, "run --timeout 1m");
    has(&project.told("lead").concat(), "your task was changed");
}

#[test]
fn the_lead_cannot_decide_a_review_as_if_it_were_a_plan() {
    let project = project_with("shared", "review = 'lead'", |request| {
        match request.news().split_once("request_id=\"") {
            Some((_, rest)) => call("plan_approval", json!({"request_id": rest[..8], "approve": false})),
            None => obedient(request),
        }
    });
    project.begin("echo a > a");
    has(&project.settle_with(3), "lead has not reviewed");
    has(&project.told("lead").concat(), "Answer it with review_task");
}
