//! What a model is told of where it is, of its task, and of what others have done meanwhile.

use crate::prelude::*;

#[test]
fn the_first_message_says_where_the_member_is_in_at_most_12_kb() {
    for (workspace, expected) in WORKSPACES
        .into_iter()
        .zip(["Git branch: main; uncommitted (1): ?? draft", "team/main: the user's main"])
    {
        let project = Project::new(alice([bash("pwd -P").then(complete(1))]));
        let project = project.in_workspace(workspace, "check = 'test -e README'").in_git();
        project.write("draft", "");
        project.begin("job");
        project.settle();
        let first = project.server.from("alice").remove(0);
        let results = project.lines(".team/members/alice/journal.jsonl");
        let folder = results.iter().find_map(|record| record["content"].as_str()?.lines().next()).unwrap();
        for part in [&format!("Folder: {folder}"), "System: Linux", "../outside", "test -e README", expected]
        {
            has(first.opening(), part);
        }
        assert_eq!(first.opening().contains("It is shared"), workspace == "shared");
        assert!(first.bytes <= 12_000, "{}", first.bytes);
    }
}

#[test]
fn a_change_of_surroundings_is_told_once() {
    let project = Project::new(worker).in_git();
    project.ok("run one --worktrees");
    project.ok("run two");
    has(project.server.last("lead").input(), "It is shared");
    lacks(project.server.last("lead").system(), "worktree");

    project.ok("up --detach");
    project.git("switch -qc trial");
    project.ok("run three");
    has(project.server.last("lead").input(), "Git branch: trial");
    project.ok("run four");
    assert_eq!(project.server.last("lead").count("surroundings have changed"), 2);
}

#[test]
fn a_task_comes_with_the_goal_the_holders_and_what_it_builds_on() {
    let create = |subject, assignee, after: &[i32]| {
        call("task_create", json!({"subject": subject, "assignee": assignee, "blockedBy": after}))
    };
    let spawn = |name| call("spawn_teammate", json!({"name": name, "role": "coder"}));
    let plan = [
        create("slow", "carol", &[]),
        create("base", "bob", &[]),
        create("top", "alice", &[-1]),
        spawn("carol"),
        spawn("bob"),
        spawn("alice"),
    ];
    let plan = plan.into_iter().reduce(Reply::then).unwrap();
    for workspace in WORKSPACES {
        let plan = plan.clone();
        let project = Project::new(move |request| match (request.member.as_str(), request.replies()) {
            ("lead", 0) => plan.clone(),
            ("carol", 0) => bash(HOLD).then(complete(1)),
            ("bob", 0) => bash("until test -e \"$OUTSIDE/held\"; do sleep 0.01; done; echo plank > base")
                .then(complete(2)),
            ("alice", 0) => call("task_get", json!({"task_id": 2, "diff": true})),
            ("alice", 1) => bash("touch \"$OUTSIDE/go\"").then(complete(3)),
            _ => say("done"),
        });
        let project = project.in_workspace(workspace, "").in_git();
        project.ok("run 'build a shed, and never paint it'");
        let request = project.server.last("alice");
        for part in [
            "build a shed, and never paint it",
            "carol holds #1 (slow)",
            "Builds on #2 (base) by bob",
            "result of 2 [changed base]",
        ] {
            has(request.opening(), part);
        }
        has(request.result(), "+plank");
        if workspace == "worktree" {
            has(
                request.opening(),
                &format!("commit {:.12}", project.git("log -1 --format=%H team/main -- base")),
            );
        }
    }
}

#[test]
fn compaction_keeps_the_board_and_every_short_message_of_the_user() {
    let project = Project::new(|_| say("nothing much"));
    project.ok("up --detach");
    project.ok("task add 'fix the till' --for nobody");
    for command in [
        "send lead 'tidy the shop'",
        "send lead 'leave billing/ alone'",
        "compact lead",
        "send lead next",
        "send lead last",
        "compact lead",
        "send lead on",
    ] {
        project.ok(command);
        project.settle_with(3);
    }
    let request = project.server.last("lead");
    for part in ["tidy the shop", "leave billing/ alone", ": next", "#1 fix the till"] {
        assert_eq!(request.opening().matches(part).count(), 1, "{part} in {}", request.opening());
    }
}

#[test]
fn an_owner_hears_of_each_change_to_its_task_but_its_own() {
    let own = call("task_update", json!({"task_id": 1, "note": "my own"}));
    let ask = call("send_message", json!({"to": "user", "content": "which colour?"})).and("idle", json!({}));
    let project = Project::new(alice([own, bash(HOLD), ask, complete(1)]))
        .in_workspace("shared", "idle_timeout = '50ms'");
    project.begin("paint");
    project.await_hold();
    project.ok("task edit 1 --description 'the door' --note 'not the wall'");
    project.end_hold();
    project.await_status("alice", "shutdown");
    let request = project.server.last("alice");
    has(request.input(), "Note: The user: not the wall\nIts description is now: the door");
    assert_eq!(request.count("was changed"), 1);

    // By hand, and while its owner has no process.
    project.write(".tasks/draft", project.read(".tasks/task_1.json").replace("the door", "the door, in red"));
    std::fs::rename(project.root.join(".tasks/draft"), project.root.join(".tasks/task_1.json")).unwrap();
    project.settle();
    has(project.server.last("alice").input(), "in red");
}

#[test]
fn a_cancel_stops_the_pending_calls_and_says_why_and_what_was_touched() {
    for workspace in WORKSPACES {
        let work = write("by_tool", "x")
            .then(bash(&format!("touch by_shell; {HOLD}")))
            .then(bash("touch \"$OUTSIDE/late\""));
        let project = Project::new(alice([work])).in_workspace(workspace, "").in_git();
        project.begin("job");
        project.await_hold();
        project.ok("task cancel 1 --note 'we keep the old one'");
        project.end_hold();
        project.settle();
        // In a worktree there is nothing to tidy, and so no call.
        assert_eq!(project.server.count(), if workspace == "shared" { 2 } else { 1 });
        project.ok("send alice next");
        project.settle();
        let request = project.server.last("alice");
        has(request.result(), "not run");
        assert!(!project.dir.join("outside/late").exists());
        assert_eq!(
            request.count("we keep the old one\nYou had changed: by_shell, by_tool."),
            1,
            "{:?}",
            request.items
        );
    }
}

#[test]
fn a_message_says_when_it_has_crossed_the_readers_last() {
    let mail = |to, content| call("send_message", json!({"to": to, "content": content}));
    let project = Project::new(move |request| match (request.member.as_str(), request.replies()) {
        ("lead", 0) => {
            mail("alice", "green").then(bash("until test -e \"$OUTSIDE/held\"; do sleep 0.01; done"))
        }
        ("lead", 1) => mail("alice", "no, orange").then(bash("touch \"$OUTSIDE/go\"")),
        ("alice", 0) => bash(HOLD).then(mail("lead", "it is green")),
        ("alice", 1) => mail("lead", "it is orange"),
        _ => say("done"),
    });
    let project = project.in_workspace("shared", "");
    project.ok("spawn alice");
    project.ok("run go");
    let request = project.server.last("lead");
    assert_eq!(request.count("had read your last message\">\nit is green"), 1);
    assert_eq!(request.count("type=\"message\">\nit is orange"), 1);
}

#[test]
fn a_task_is_not_completed_before_its_owner_has_heard_of_a_change() {
    for (workspace, check) in WORKSPACES.into_iter().zip(["true", HOLD]) {
        // The change comes before the check, or during it.
        let work = bash(if check == HOLD { "touch new" } else { HOLD }).then(complete(1));
        let project = Project::new(alice([work, complete(1)]))
            .in_workspace(workspace, &format!("check = '''{check}'''"))
            .in_git();
        project.begin("job");
        project.await_hold();
        project.ok("task edit 1 --description 'oldest first'");
        project.end_hold();
        project.settle();
        let request = project.server.last("alice");
        has(request.result(), "was changed meanwhile");
        has(request.input(), "oldest first");
    }
}

#[test]
fn a_cancel_stops_a_subagent() {
    let project = Project::new(|request| {
        if request.member == "helper" {
            bash(HOLD)
        } else {
            call("subagent", json!({"prompt": "go on for ever"}))
        }
    });
    let project = project.in_workspace("shared", "");
    project.begin("job");
    project.await_hold();
    project.ok("task cancel 1");
    project.end_hold();
    project.settle();
    assert_eq!(project.server.count(), 2);
}

#[test]
fn tidying_up_after_a_cancel_raises_no_alarm() {
    let work = bash(&format!("echo half done >> README; {HOLD}"));
    let project =
        Project::new(alice([work, bash("git checkout README")])).in_workspace("shared", "").in_git();
    project.begin("job");
    project.await_hold();
    project.ok("task cancel 1");
    project.end_hold();
    project.settle();
    assert_eq!(project.read("README"), "hello\n");
    lacks(&project.ok("status"), "vanished");
}
