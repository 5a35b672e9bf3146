//! A crash at every named point between two writes. Release builds have no such points.
#![cfg(debug_assertions)]

use crate::prelude::*;

/// The lead spawns alice and makes a task; she runs a command, mails bob and completes it.
fn script(request: &Request) -> Reply {
    match (request.member.as_str(), request.replies()) {
        ("lead", 0) => call("spawn_teammate", json!({"name": "alice", "role": "x", "prompt": "hello alice"})),
        ("lead", _) if request.news().contains("alice is ready") => {
            call("task_create", json!({"subject": "job", "assignee": "alice"}))
        }
        ("alice", 0) => say("alice is ready"),
        ("alice", 1) => bash("echo ran >> log"),
        ("alice", 2) => call("send_message", json!({"to": "bob", "content": "hello bob"})),
        ("alice", 3) => complete(1),
        _ => say("done"),
    }
}

fn assert_promises_kept(project: &Project, what: &str) {
    // Whoever died, a lead is started again until the work is done.
    await_that(what, || {
        project.run("up --detach").code == 0
            && project.run("wait --timeout 1m").code == 0
            && !project.member("lead")["pid"].is_null()
    });
    assert!(project.has_crashed(), "{what} was never reached");
    let alice = project.server.last("alice");
    let lead = project.server.last("lead");
    let counts = [
        alice.count("hello alice"),
        alice.count("<auto-claimed>"),
        lead.count("alice is ready"),
        project.server.last("bob").count("hello bob"),
    ];
    assert_eq!(counts, [1; 4], "{what}");
    assert_eq!(list(&project.json("task list")).len(), 1, "{what}");
    assert_eq!(project.task(1)["status"], "completed", "{what}");
    has(&project.told("alice")[2], "Completed task #1");
    assert_eq!(
        project
            .mail("lead")
            .iter()
            .filter(|mail| mail["type"] == "result" && mail["from"] == "alice")
            .count(),
        2,
        "{what}"
    );
    let is_unknown = alice.results()[0].contains("outcome is unknown");
    assert!(project.read("log") == "ran\n" || is_unknown && project.read("log").is_empty(), "{what}");
}

/// Arms `point` as the given request of `member` is answered, so that it strikes in what follows.
fn crash_after(member: &'static str, replies: usize, points: &[&'static str]) {
    for &point in points {
        let file = std::sync::Arc::new(std::sync::Mutex::new(None::<std::path::PathBuf>));
        let armed = file.clone();
        let project = Project::new(move |request| {
            if request.member == member && request.replies() == replies {
                armed.lock().unwrap().take().inspect(|file| std::fs::write(file, "").unwrap());
            }
            script(request)
        });
        *file.lock().unwrap() = Some(project.dir.join("crashes").join(point));
        project.ok("spawn bob");
        // Not by `send`, which could still be running when the point is armed, and die there itself.
        project.append(".team/inbox/lead.jsonl", "{\"content\":\"go\"}\n");
        assert_promises_kept(&project, &format!("{point} after request {replies} of {member}"));
        assert!(file.lock().unwrap().is_none());
    }
}

#[test]
fn in_spawn() {
    crash_after(
        "lead",
        0,
        &[
            "reply.journalled",
            "tool.recorded",
            "replace.drafted",
            "send.locked",
            "send.written",
            "spawn.prompted",
            "spawn.seated",
            "tool.ran",
        ],
    );
}

#[test]
fn in_receive_and_report() {
    crash_after("lead", 0, &["receive.read", "receive.journalled"]);
    crash_after("alice", 0, &["send.locked", "send.written", "turn.reported"]);
}

#[test]
fn in_create_and_claim() {
    crash_after("alice", 0, &["create.renamed", "claim.renamed", "claim.journalled"]);
}

#[test]
fn in_a_command() {
    crash_after(
        "alice",
        1,
        &["reply.received", "reply.journalled", "tool.recorded", "tool.ran", "result.journalled"],
    );
}

#[test]
fn in_send() {
    crash_after("alice", 2, &["tool.recorded", "send.locked", "send.written", "tool.ran"]);
}

#[test]
fn in_complete() {
    crash_after("alice", 3, &["tool.recorded", "replace.drafted", "complete.renamed", "tool.ran"]);
}

#[test]
fn in_leaving() {
    for point in ["leave.recorded", "send.written", "leave.answered", "release.renamed"] {
        let project = Project::new(|_| stall());
        project.ok("task add job");
        project.ok("spawn alice");
        project.await_requests("alice", 1);
        project.crash_at(point);
        signal(project.pid("alice"), SIGTERM);
        project.settle_with(3);
        assert!(project.has_crashed(), "{point}");
        assert_eq!(project.member("alice")["status"], "shutdown", "{point}");
        assert_eq!(list(&project.task(1)["notes"]).len(), 1, "{point}");
        assert_eq!(project.mail("alice").len(), 1, "{point}");
        assert_eq!(project.mail("lead").len(), 1, "{point}");
    }
}

#[test]
fn in_import() {
    let project = Project::new(worker);
    project.write("list.md", "- a\n- b\n");
    project.crash_at("import.committed");
    project.fails(-1, "task import list.md");
    assert_eq!(list(&project.json("task list")).len(), 2);
}

#[test]
fn in_landing() {
    for point in [
        "worktree.switching",
        "land.committed",
        "land.hooked",
        "land.combined",
        "land.checked",
        "land.advanced",
        "complete.renamed",
    ] {
        let project = Project::new(|request| match request.result() {
            result if result.starts_with("Wrote") => complete(1),
            result if result.starts_with("Completed") => say("done"),
            _ => write("new.txt", "new\n"),
        });
        let project = project.settings("workspace = 'worktree'\ncheck = 'test -e new.txt'").in_git();
        project.crash_at(point);
        project.ok("task add job");
        project.ok("spawn alice");
        project.settle();
        assert!(project.has_crashed(), "{point}");
        assert_eq!(project.git("log --first-parent --format=%s team/main"), "job\nstart", "{point}");
        assert_eq!(project.task(1)["files"], json!(["new.txt"]), "{point}");
    }
}

#[test]
fn a_replayed_update_does_not_undo_what_others_did_since() {
    let project = Project::new(|request| match request.member.as_str() {
        "lead" => steps(request.replies(), [call("task_update", json!({"task_id": 1, "status": "pending"}))]),
        _ => worker(request),
    });
    project.write(".tasks/task_1.json", r#"{"subject": "job", "status": "failed"}"#);
    project.ok("spawn alice");
    project.crash_at("release.renamed");
    project.ok("send lead reopen");
    project.await_completed(1);
    project.ok("up --detach");
    project.settle();
    assert!(project.has_crashed());
    assert_eq!(project.events("task_completed").len(), 1);
}
