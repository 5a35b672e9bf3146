//! `top`.

use super::Terminal;
use crate::prelude::*;

#[test]
fn top_approves_messages_and_stops() {
    let project =
        Project::new(|request| steps(request.replies(), [bash("echo approved > proof"), complete(1)]))
            .settings("permissions = 'ask'");
    project.ok("task add first");
    project.ok("task add second --after 1 --for nobody");
    project.ok("spawn alice");
    let mut top = Terminal::open(&project, "top");
    top.shows("1 needs you")
        .shows("blocked by #1")
        .type_in("today")
        .shows("run: echo approved > proof")
        .shows("y yes");
    assert!(!project.root.join("proof").exists());
    top.type_in("y").shows("1 of 2 done");
    assert_eq!(project.read("proof"), "approved\n");
    top.type_in("\x1b[B").shows("›  alice").type_in("mhello\r").shows("user: hello");
    top.type_in("\r")
        .shows("alice>")
        .type_in("\x04")
        .shows("ACTIVITY")
        .type_in("s")
        .shows("stop alice?")
        .type_in("y")
        .shows("shutdown")
        .type_in("q");
    top.exits_with(0);
}

#[test]
fn top_restarts_and_kills() {
    let project = Project::new(worker);
    project.ok("spawn alice");
    let first = project.pid("alice");
    let top = Terminal::open(&project, "top");
    top.shows("alice").type_in("\x1b[B").shows("›  alice").type_in("r").shows("restart alice?").type_in("y");
    await_that("the first process is gone", || !is_alive(first));
    let second = project.pid("alice");
    top.type_in("k").shows("kill alice?").type_in("y");
    await_that("the second is gone", || !is_alive(second));
}

#[test]
fn top_scrolls_through_two_hundred_members_at_80_by_24() {
    let project = Project::new(worker);
    project.write(".team/config.json", json!({"members": (0..200).map(|n| json!({"name": format!("m{n}"), "status": "shutdown"})).collect::<Vec<_>>()}).to_string());
    Terminal::open(&project, "top")
        .shows("0 of 201 working")
        .type_in("\x1b[F")
        .shows("›  m199")
        .shows("q quit")
        .shows("ACTIVITY");
}

#[test]
fn a_task_is_read_as_a_diff_rejected_and_undone() {
    for workspace in WORKSPACES {
        let project = Project::new(|request| match claimed(request) {
            Some(id) => write(&format!("file{id}"), &format!("line of {id}\n")).then(complete(id)),
            _ => say("done"),
        });
        let project = project.in_workspace(workspace, "").in_git();
        project.begin("Write the first file");
        project.ok("task add 'Write the second file'");
        project.settle();
        project.ok("stop alice");
        let top = Terminal::open(&project, "top");
        top.shows("nothing needs you").type_in("\t").shows("› [x] #2").type_in("\x1b[B").shows("› [x] #1");
        top.type_in("\r").shows("#1 Write the first file (completed)").shows("+line of 1");
        top.type_in("u").shows("undo 1? [y/N]").type_in("y").shows("Undid task #1");
        top.type_in("\x1b[H")
            .shows("› [x] #2")
            .type_in("x")
            .shows("reject #2, because>")
            .type_in("-too short\r");
        await_that("it is sent back", || project.task(2)["status"] == "pending");
        has(&project.task(2).to_string(), "-too short");
        assert_eq!(project.task(1)["status"], "cancelled");
        top.shows("1 needs you");
    }
}

#[test]
fn top_names_questions_failures_and_models_and_keeps_its_columns_for_subjects() {
    let project = Project::new(|request| match request.member.as_str() {
        "alice" if request.replies() == 0 => call("ask_user", json!({"question": "Which port?"})),
        "bob" => call("task_update", json!({"task_id": 2, "status": "failed", "note": "no disk"}))
            .and("idle", json!({})),
        _ => say("done"),
    });
    project.begin("Serve the pages");
    project.ok("task add 'Back up' --for bob");
    project.ok("spawn bob --model haiku");
    project.settle_with(3);
    let top = Terminal::open(&project, "top");
    top.ends_with(
        "
team default · 0 of 3 working · $* spent · 2 need you (a)
! alice asks: Which port?
! task #2 (Back up) failed: *
   NAME   STATUS   TASK                MODEL       COST     ACTIVITY
›  lead   idle     -                   sonnet-5-6  -
   alice  waiting  #1 Serve the pages  sonnet-5-6  $*  needs an answer *
   bob    idle     -                   haiku-*  $*
─ Tasks: 0 of 2 done ───*
  [>] #1  Serve the pages  *alice*
  [!] #2  Back up*
─ lead ───*
*\n*\n*\n*\n*\n*\n*\n*\n*\n*\n*\n*
↑↓ select  tab tasks  enter attach  m message  s stop  k kill  r restart  q quit",
    );
    top.resize(30, 130);
    top.shows("MEM")
        .type_in("a")
        .shows("alice asks you")
        .shows("enter answer")
        .type_in("\r")
        .shows("answer>")
        .type_in("8080\r");
    await_that("she hears it", || project.told("alice").contains(&"The user answers: 8080".into()));
}
