//! The user's mail: nothing false or repeated is sent, and nothing counts as read until it is shown.

use crate::prelude::*;

fn users_mail_with(project: &Project, words: &str) -> usize {
    project.mail("user").iter().filter(|mail| text(&mail["content"]).contains(words)).count()
}

#[test]
fn the_lead_works_on_under_a_broken_roster_and_does_not_keep_failing() {
    let project = Project::new(|_| say("still here"));
    project.ok("up --detach");
    project.settle();

    project.write(".team/config.json", "{\"members\": [");
    // Not by `send`, which looks its recipient up in the roster.
    project.append(".team/inbox/lead.jsonl", "{\"content\":\"are you there?\"}\n");

    await_that("the lead answers", || {
        let has_answered = users_mail_with(&project, "still here") == 1;
        assert!(users_mail_with(&project, "The lead has failed") <= 1, "{:#?}", project.mail("user"));
        has_answered
    });
}

#[test]
fn a_refused_update_to_failed_mails_nobody() {
    let give_up = call("task_update", json!({"task_id": 1, "status": "failed", "blockedBy": [99]}));
    let project = scripted([give_up, complete(1)]);
    project.ok("task add job");
    project.ok("spawn alice");

    project.settle();

    has(project.server.last("alice").results()[0], "#99");
    assert_eq!(users_mail_with(&project, "failed"), 0);
}

#[test]
fn a_piped_console_prints_all_of_an_unread_answer() {
    let points: Vec<String> = (1..=100).map(|number| format!("Point {number} of the answer.")).collect();
    let project = scripted([say(points.join("\n\n"))]);
    project.ok("up --detach");
    project.ok("send lead question");
    project.await_file(".team/inbox/user.jsonl");
    project.await_status("lead", "idle");

    let console = project.run_with_input("", b"/team\n");

    for point in &points {
        has(&console.stdout, point);
    }
}

#[test]
fn run_with_no_goal_leaves_unread_what_it_does_not_show() {
    let project = Project::new(worker);
    project.ok("run go");
    let letters = [
        json!({"from": "lead", "type": "result", "content": "an early answer"}),
        json!({"from": "system", "type": "message", "content": "a notice"}),
        json!({"from": "lead", "type": "result", "content": "a late answer"}),
    ];
    for letter in &letters {
        project.append(".team/inbox/user.jsonl", &format!("{letter}\n"));
    }

    let run = project.run("run");

    assert_eq!(run.code, 0, "{run:#?}");
    let shown_or_unread = [run.stdout, run.stderr, project.ok("inbox user")].concat();
    for letter in &letters {
        has(&shown_or_unread, text(&letter["content"]));
    }
}
