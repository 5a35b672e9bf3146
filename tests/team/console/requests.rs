//! Approvals and questions, answered where they appear.

use super::{ESC, Terminal};
use crate::prelude::*;

fn asking(replies: impl Into<Vec<Reply>>) -> (Project, Terminal) {
    let replies = replies.into();
    let project = Project::new(move |request| steps(request.replies(), replies.clone()))
        .settings("permissions = 'ask'");
    let terminal = Terminal::open(&project, "");
    terminal.shows("lead>");
    (project, terminal)
}

#[track_caller]
fn await_result(project: &Project, needle: &str) {
    await_that(&format!("the lead hears {needle:?}"), || {
        project.server.last("lead").result().contains(needle)
    });
}

#[test]
fn an_edit_is_shown_in_its_file_rings_and_takes_one_key() {
    let (project, terminal) = asking([crate::tools::edit("file", "line 12", "changed"), bash("touch proof")]);
    project.write("file", (1..=20).map(|n| format!("line {n}\n")).collect::<String>());
    terminal.type_in("go\r").ends_with(
        "
─ lead asks you to allow this ───*
write file
    9   line 9
   10   line 10
   11   line 11
   12 - line 12
   12 + changed
   13   line 13
   14   line 14
   15   line 15
y yes · n [REASON] ↵ no · A ↵ always allow edits · Esc later
lead>
  waiting: *",
    );
    assert_eq!(terminal.bells(), 1);
    terminal
        .type_in("y")
        .shows("run: touch proof\ny yes")
        .type_in("A\r")
        .shows("Allowed from now on: commands that start");
    project.settle();
    assert!(project.root.join("proof").exists() && project.read("file").contains("changed"));
    assert_eq!(terminal.bells(), 2);
}

#[test]
fn a_no_carries_its_reason_whole() {
    let (project, terminal) = asking(["one", "two", "three"].map(|name| bash(&format!("touch {name}"))));
    terminal.type_in("go\r").shows("run: touch one\ny yes").type_in("n use --force, don't\r");
    await_result(&project, "use --force, don't");
    terminal.shows("run: touch two\ny yes").type_in("no need to\r");
    await_result(&project, "no need to");
    terminal
        .shows("run: touch three\ny yes")
        .type_in("/deny 0123abcd late\r")
        .shows("no open request '0123abcd'");
    terminal.type_in("/deny it's -not- wanted\r");
    await_result(&project, "it's -not- wanted");
    assert!(["one", "two", "three"].iter().all(|name| !project.root.join(name).exists()));
}

#[test]
fn what_was_typed_before_a_request_does_not_answer_it() {
    let project = Project::new(alice([bash("touch proof")])).settings("permissions = 'ask'");
    let terminal = Terminal::open(&project, "");
    terminal.shows("lead>").type_in("y").shows("lead> y");
    project.ok("spawn alice --prompt go");
    terminal.shows("1 needs you (Tab)").type_in("\r").shows("that answered nothing").shows("y yes");
    terminal.type_in(ESC).shows("1 needs you (Tab)").type_in("\t").shows("y yes").type_in("you there?\r");
    project.await_requests("lead", 1);
    assert_eq!(project.json("approvals").as_array().unwrap().len(), 1);
    assert!(!project.root.join("proof").exists());
}

#[test]
fn a_question_takes_a_number_or_a_line() {
    let ask = |question: &str| call("ask_user", json!({"question": question, "options": ["red", "green"]}));
    let (project, terminal) = asking([ask("Which colour?"), ask("And the other?")]);
    terminal.type_in("go\r").ends_with(
        "
─ lead asks you ───*
Which colour?
1. red
2. green
A number, or your own words · Esc later
answer lead>
  waiting: *",
    );
    terminal.type_in("7\r").shows("has no option 7").ends_with("A number, *\nanswer lead>\n*").type_in("2");
    await_result(&project, "The user answers: green");
    terminal.shows("And the other?\n1. red\n2. green\nA number").type_in("no, blue\r");
    await_result(&project, "The user answers: no, blue");
    lacks(&terminal.text(), "In answer to");
}

#[test]
fn a_long_plan_is_read_from_its_top() {
    let plan: String = (1..=100).map(|n| format!("Step {n}.\n")).collect();
    let (project, terminal) = asking([call("submit_plan", json!({"plan": plan}))]);
    terminal
        .type_in("/plan the goal\r")
        .shows("approve this plan")
        .shows("\nStep 1.\nStep 2.")
        .shows("more rows; Ctrl-O");
    terminal.type_in("\x0f").shows("rows 1–22 of").type_in("G").shows("Step 100.").type_in("q");
    terminal.shows("y yes").type_in("yes\r").shows("Approved for lead");
    assert_eq!(project.json("approvals"), json!([]));
}

#[test]
fn nothing_approves_a_request_that_has_not_been_in_sight() {
    let project = Project::new(|request| match request.member.as_str() {
        "lead" => say("done"),
        name => steps(request.replies(), [bash(&format!("touch {name}"))]),
    });
    let project = project.settings("permissions = 'ask'");
    let terminal = Terminal::open(&project, "");
    terminal.shows("lead>").type_in("/approve").shows("lead> /approve");
    project.ok("spawn alice --prompt go");
    terminal
        .shows("1 needs you")
        .type_in("\r")
        .shows("that approved nothing")
        .shows("run: touch alice\ny yes");
    project.ok("spawn bob --prompt go");
    terminal
        .shows("2 need you")
        .type_in("y\ry\r")
        .shows("that answered nothing")
        .shows("run: touch bob\ny yes");
    await_that("alice's has run", || project.root.join("alice").exists());
    assert!(!project.root.join("bob").exists());
}
