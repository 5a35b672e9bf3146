//! `ask_user` and `answer`.

use crate::prelude::*;

fn asking() -> (Project, String) {
    let question = format!("Which database? {}\nIt is hard to change later.", "Context. ".repeat(60));
    let ask = call("ask_user", json!({"question": question, "options": ["SQLite", "Postgres"]}));
    let project = Project::new(move |request| {
        if request.replies() + request.count("<summary>") == 0 { ask.clone() } else { say("noted") }
    });
    let project = project.settings("hooks.needs_user = 'cat > told'");
    let said = project.fails(3, "run go");
    let id = text(&project.json("approvals")[0]["id"]).to_owned();
    has(&said, &format!("team-lead answer {id} TEXT`:\n{question}\n1. SQLite\n2. Postgres"));
    (project, id)
}

#[test]
fn a_question_waits_across_a_stop_and_a_kill_and_its_answer_outlasts_a_compaction() {
    let (project, id) = asking();
    let request = &project.json("approvals")[0];
    assert_eq!([&request["kind"], &request["options"]], [&json!("question"), &json!(["SQLite", "Postgres"])]);
    has(&project.read("told"), "Which database?");
    has(&project.ok("status"), "Which database?");
    has(&project.fails(2, &format!("approve {id}")), "team-lead answer");

    project.ok("up --detach");
    project.kill("lead");
    has(&project.ok(&format!("answer {id} 2")), "Postgres");
    has(&project.fails(1, &format!("answer {id} 1")), "already answered");
    assert_eq!(project.ok("run"), "noted\n");
    has(project.server.last("lead").result(), "The user answers: Postgres");
    assert_eq!((project.server.count(), project.json("approvals")), (2, json!([])));

    project.ok("compact lead");
    project.ok("run more");
    has(project.server.last("lead").opening(), "Postgres\n(In answer to: Which database?");
}

#[test]
fn a_running_member_is_woken_by_the_answer_or_by_a_refusal() {
    for (verb, expected) in
        [("answer", "The user answers: you choose"), ("deny", "will not answer this. you choose")]
    {
        let (project, id) = asking();
        project.ok("up --detach");
        has(text(&project.await_status("lead", "waiting")["reason"]), &id);
        project.ok(&format!("{verb} {id} you choose"));
        project.settle();
        has(project.server.last("lead").result(), expected);
    }
}

#[test]
fn mail_from_the_user_withdraws_the_question() {
    let (project, _) = asking();
    project.ok("run 'use files instead'");
    has(project.server.last("lead").input(), "use files instead");
    assert_eq!(project.json("approvals"), json!([]));
}

#[test]
fn what_was_written_before_the_answer_is_not_run() {
    let ask =
        call("ask_user", json!({"question": "May I?"})).then(bash("touch ruined")).and("idle", json!({}));
    let project = Project::new(move |request| steps(request.replies(), [ask.clone()]));
    project.fails(3, "run go");
    project.ok(&format!("answer {} no", project.json("approvals")[0]["id"]));
    assert_eq!(project.ok("run"), "done\n");
    assert!(!project.root.join("ruined").exists());
}

#[test]
fn a_cancel_reaches_an_owner_that_waits_for_an_answer() {
    let asks = [
        call("ask_user", json!({"question": "Which?"})),
        call("send_message", json!({"to": "user", "content": "Which?"})).and("idle", json!({})),
    ];
    for ask in asks {
        let project = Project::new(alice([write("half", "x").then(ask)]));
        project.begin("job");
        project.settle_with(3);
        project.ok("task cancel 1");
        project.settle();
        has(project.server.last("alice").input(), "You had changed: half");
    }
}
