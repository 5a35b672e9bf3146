//! A correction and then an interrupt: the step ends, and the correction is answered.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::prelude::*;

fn answer(request: &Request) -> Reply {
    say(if request.news().contains("use blue") { "blue it is" } else { "done" })
}

#[test]
fn mail_and_an_interrupt_end_the_command_and_the_mail_is_answered() {
    let project = Project::new(|request| match request.replies() {
        0 => bash("echo $$ > pid; sleep 600"),
        _ => answer(request),
    });
    project.ok("spawn alice --prompt paint");
    let shell: i32 = project.await_file("pid").trim().parse().unwrap();

    project.ok("send alice 'use blue'");
    project.ok("interrupt alice");

    has(&project.settle(), "alice: blue it is");
    await_that("the command is gone", || !is_alive(shell));
    assert_eq!(project.server.last("alice").count("use blue"), 1);
}

#[test]
fn mail_is_answered_though_an_interrupt_cut_the_request_that_carried_it() {
    let has_stalled = AtomicBool::new(false);
    let project = Project::new(move |request| match request.replies() {
        0 => bash(PAUSE),
        _ if !has_stalled.swap(true, SeqCst) => stall(),
        _ => answer(request),
    });
    project.ok("spawn alice --prompt paint");
    project.await_file("started");
    project.ok("send alice 'use blue'");
    project.write("go", "");
    project.await_requests("alice", 2);
    has(project.server.last("alice").input(), "use blue");

    project.ok("interrupt alice");

    has(&project.settle(), "alice: blue it is");
    assert_eq!(project.server.last("alice").count("use blue"), 1);
}

#[test]
fn mail_that_reaches_an_idle_member_together_with_an_interrupt_is_answered() {
    let project = Project::new(answer);
    project.ok("spawn alice");
    project.settle();
    let alice = project.pid("alice");

    signal(alice, SIGSTOP);
    project.ok("send alice 'use blue'");
    project.ok("interrupt alice");
    signal(alice, SIGCONT);

    has(&project.settle(), "alice: blue it is");
}

#[test]
fn an_interrupt_with_no_new_mail_only_ends_the_turn() {
    let project = Project::new(|_| stall());
    project.ok("spawn alice --prompt paint");
    project.await_requests("alice", 1);

    project.ok("interrupt alice");
    project.ok("wait --timeout 1m");

    assert_eq!(project.server.count(), 1);
}
