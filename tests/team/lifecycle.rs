use crate::prelude::*;

/// alice holds task 1 and is stuck in a model call, until she is told to go on.
fn stalled(settings: &str) -> Project {
    let project = Project::new(|request| match (request.member.as_str(), request.replies()) {
        ("alice", 0) => write("half.txt", "half"),
        ("alice", _) if request.count("go on") == 0 => stall(),
        (_, _) if request.step() == 0 => request.task().map_or(say("done"), complete),
        _ => say("done"),
    });
    let project = project.settings(settings);
    project.ok("task add work");
    project.ok("spawn alice");
    project.await_requests("alice", 2);
    project
}

#[test]
fn sigterm_is_a_shutdown_request_that_needs_no_model_and_no_grace() {
    let project = stalled("stop_grace = '1h'");
    let pid = project.pid("alice");
    has(&project.read(&format!("/proc/{pid}/cmdline")), "alice");
    signal(pid, SIGTERM);
    project.settle_with(3);
    assert_eq!(project.member("alice")["status"], "shutdown");
    let request = project.mail("alice").pop().unwrap();
    let response = project.mail("lead").remove(0);
    assert_eq!(text(&request["type"]), "shutdown_request");
    assert_eq!(text(&response["type"]), "shutdown_response");
    assert_eq!(response["approve"], true);
    assert!(request["request_id"].is_string());
    assert_eq!(request["request_id"], response["request_id"]);
    assert_eq!(project.task(1)["status"], "pending");
    has(text(&project.task(1)["notes"][0]), "changed half.txt");

    project.ok("down");
    project.ok("spawn bob");
    project.settle();
    assert!(project.member("alice")["pid"].is_null());
    has(project.server.from("bob")[0].input(), "alice left it");
    project.ok("spawn alice --prompt 'go on'");
    project.settle();
    has(project.server.last("alice").result(), "already completed");
    assert_eq!(project.task(1)["owner"], "bob");
}

#[test]
fn a_killed_member_keeps_its_task_and_sends_the_same_request_again() {
    let project = stalled("");
    signal(project.pid("alice"), SIGKILL);
    project.await_requests("alice", 3);
    let requests = project.server.from("alice");
    assert_eq!(requests[1].body, requests[2].body);
    assert_eq!(project.member("alice")["restarts"], 1);
    assert_eq!(project.member("alice")["task"], 1);
}

#[test]
fn restart_and_down_keep_the_task_and_the_conversation() {
    let project = stalled("");
    let before = project.pid("alice");
    project.ok("restart alice");
    assert!(!is_alive(before));
    project.await_requests("alice", 3);
    project.ok("down");
    assert_eq!(project.processes(), Vec::<i32>::new());
    assert_eq!(project.task(1)["owner"], "alice");
    has(&project.read(".team/config.json"), "\"status\": \"shutdown\"");
    project.ok("up --detach");
    project.await_requests("alice", 4);
    assert_eq!(project.server.last("alice").replies(), 1);
    project.ok("restart alice --fresh");
    project.await_requests("alice", 5);
    let fresh = &project.server.from("alice")[4];
    assert_eq!(fresh.replies(), 0);
    assert_eq!(fresh.task(), Some(1));
}

#[test]
fn kill_and_stop_stay_down_even_for_a_frozen_member_with_no_lead() {
    for (verb, frozen, leaderless) in
        [("kill", false, false), ("stop", true, false), ("stop", true, true), ("kill", false, true)]
    {
        let project = stalled("stop_grace = '100ms'");
        let pid = project.pid("alice");
        if frozen {
            signal(pid, SIGSTOP);
        }
        if leaderless {
            project.kill("lead");
        }
        project.ok(&format!("{verb} alice"));
        assert!(!is_alive(pid));
        assert_eq!(project.task(1)["status"], "pending");
        project.ok("up --detach");
        project.settle_with(3);
        assert_eq!(project.member("alice")["status"], "shutdown");
        assert_eq!(project.mail("lead").iter().filter(|mail| mail["type"] == "shutdown_response").count(), 1);
    }
}

#[test]
fn a_release_note_quotes_nothing_from_an_earlier_task() {
    let project = Project::new(|request| match (request.task(), request.step()) {
        (Some(1), 0) => say("the first is done").then(complete(1)),
        (Some(2), 0) => write("half.txt", "half"),
        (Some(2), _) => stall(),
        _ => say("the first is done"),
    });
    project.ok("task add first");
    project.ok("task add second");
    project.ok("spawn alice");
    await_that("alice is stuck", || {
        project.server.from("alice").iter().any(|request| request.result().contains("half.txt"))
    });
    project.ok("stop alice");
    assert_eq!(
        project.task(2)["notes"],
        json!(["alice left it (stopped by the user). It had taken 1 step and changed half.txt"])
    );
}

#[test]
fn a_held_roster_lock_does_not_keep_the_lead_from_stopping_its_team() {
    let project = stalled("stop_grace = '1s'");
    let lock = std::fs::File::open(project.root.join(".team/config.lock")).unwrap();
    lock.lock().unwrap();
    signal(project.pid("lead"), SIGTERM);
    await_that("everybody is gone", || project.processes().is_empty());
}

#[test]
fn a_tool_gets_its_grace_and_a_second_signal_ends_that() {
    let project =
        scripted([bash("echo > started; until [ -e go ]; do sleep 0.01; done; rm go; echo finished")])
            .settings("stop_grace = '1h'");
    for second_signal in [false, true] {
        project.write("started", "");
        project.ok("spawn alice --prompt work");
        project.await_file("started");
        let pid = project.pid("alice");
        signal(pid, SIGTERM);
        await_that("the signal is taken", || {
            project.read(&format!("/proc/{pid}/status")).contains("ShdPnd:\t0000000000000000")
        });
        if second_signal {
            signal(pid, SIGTERM)
        } else {
            project.write("go", "")
        }
        await_that("alice is gone", || !is_alive(pid));
        project.await_status("alice", "shutdown");
    }
    assert_eq!(
        project.read(".team/members/alice/journal.jsonl").matches("\"content\":\"finished").count(),
        1
    );
    await_that("both stops are answered", || {
        project.mail("lead").iter().filter(|mail| mail["type"] == "shutdown_response").count() == 2
    });
}

#[test]
fn five_crashes_fail_a_member_and_two_failed_owners_fail_the_task() {
    let project = Project::new(|_| stall());
    project.ok("task add poison");
    for name in ["alice", "bob"] {
        project.ok(&format!("spawn {name}"));
        for crash in 1..=5 {
            project.await_requests(name, crash);
            project.append(&format!(".team/members/{name}/stderr.log"), "last words\n");
            signal(project.pid(name), SIGKILL);
        }
        has(text(&project.await_status(name, "failed")["reason"]), "SIGKILL; its stderr ends: last words");
    }
    has(&project.settle_with(3), "failed twice");
    has(&project.read(".team/inbox/user.jsonl"), "bob has failed");
    project.ok("restart alice");
    project.settle_with(3);
    assert_eq!(project.member("alice")["status"], "idle");
    assert_eq!(project.server.count(), 10);
}

#[test]
fn members_outlive_the_lead_and_the_next_one_adopts_and_restarts() {
    let project = Project::new(worker);
    project.ok("spawn alice");
    project.ok("spawn bob");
    let alice = project.pid("alice");
    let bob = project.pid("bob");
    project.kill("lead");
    signal(bob, SIGKILL);
    assert_eq!(project.await_status("bob", "shutdown")["pid"], Value::Null);
    project.ok("task add alone");
    project.settle();
    project.ok("up --detach");
    project.settle();
    assert_eq!(project.pid("alice"), alice);
    assert_ne!(project.pid("bob"), bob);
    signal(alice, SIGKILL);
    await_that("alice is back", || project.member("alice")["restarts"] == 1);
    project.settle();
    assert_eq!(project.server.count(), 1, "members that are restarted with nothing to do call no model");
}

#[test]
fn a_dead_member_is_never_shown_as_working() {
    let project = stalled("");
    let alice = project.pid("alice");
    project.kill("lead");
    let wait = project.start("wait");
    signal(alice, SIGKILL);
    assert_eq!(finish(wait).code, 3);
    assert_eq!(project.member("alice")["status"], "shutdown");
}

#[test]
fn an_idled_out_member_comes_back_for_mail_and_one_for_each_task() {
    let project =
        Project::new(|request| if request.input().contains("slow") { stall() } else { worker(request) })
            .settings("idle_timeout = '50ms'");
    for name in ["alice", "bob", "carol"] {
        project.ok(&format!("spawn {name} --prompt remember"));
        project.await_status(name, "shutdown");
    }
    has(&project.ok("send bob again"), "Sent");
    project.settle();
    assert_eq!(project.server.last("bob").count("remember"), 1);
    project.await_status("bob", "shutdown");
    project.append(
        ".team/inbox/bob.jsonl",
        "{\"type\":\"shutdown_request\",\"from\":\"lead\",\"request_id\":\"x\"}\n",
    );
    project.settle();
    let starts = project.events("started").len();
    project.ok("task add slow");
    await_that("the task is in hand", || {
        project.server.requests().iter().any(|request| request.task().is_some())
    });
    assert_eq!(project.events("started").len(), starts + 1);
}

#[test]
fn the_leads_shutdown_request_can_be_declined_or_approved() {
    let project = Project::new(|request| {
        let id = |text: &str| text.split("request_id=\"").nth(1).map(|rest| rest[..8].to_owned());
        match (request.member.as_str(), request.step(), id(request.input())) {
            ("lead", 0, _) if request.input().contains("dismiss") => ["idle", "stubborn", "silent"]
                .iter()
                .fold(say(""), |reply, name| reply.and("shutdown_request", json!({"teammate": name}))),
            ("lead", ..) if request.replies() == 1 => bash("touch go"),
            ("lead", 0, _) if request.input().contains("\nhow\n") => {
                call("shutdown_response", json!({"request_id": request.results()[1][17..25]}))
            }
            ("stubborn", 0, Some(id)) => call(
                "shutdown_response",
                json!({"request_id": id, "approve": false, "reason": "nearly there"}),
            ),
            (name, 0, None) if name != "lead" => bash("until [ -e go ]; do sleep 0.01; done"),
            _ => say("done"),
        }
    });
    project.ok("spawn idle");
    for name in ["stubborn", "silent"] {
        project.ok(&format!("spawn {name} --prompt work"));
        project.await_requests(name, 1);
    }
    project.ok("send lead dismiss");
    project.settle();
    assert_eq!(
        ["idle", "stubborn", "silent"].map(|name| project.member(name)["status"].clone()),
        ["shutdown", "idle", "shutdown"]
    );
    assert!(project.server.from("idle").is_empty());
    project.ok("send lead how");
    project.settle();
    has(project.server.last("lead").result(), "declined by stubborn: nearly there");
}

#[test]
fn stale_unsolicited_and_misdirected_protocol_messages_change_nothing() {
    let project = Project::new(worker);
    project.ok("spawn alice");
    project.ok("down");
    let line = |kind, from| {
        format!(
            "{}\n",
            json!({"type": kind, "from": from, "request_id": "x", "approve": true, "content": "forged"})
        )
    };
    project.append(".team/inbox/alice.jsonl", &line("shutdown_request", "lead"));
    project.ok("up --detach");
    project.settle();
    let pids = ["lead", "alice"].map(|name| project.pid(name));
    project.append(
        ".team/inbox/alice.jsonl",
        &[line("shutdown_request", "bob"), line("plan_approval_response", "lead")].concat(),
    );
    project.append(
        ".team/inbox/lead.jsonl",
        &[line("shutdown_request", "user"), line("shutdown_response", "alice")].concat(),
    );
    project.settle();
    assert_eq!(project.server.count(), 0);
    project.ok("send alice hi");
    project.ok("send lead hi");
    project.settle();
    assert!(pids.into_iter().all(is_alive));
    assert!(project.server.requests().iter().all(|request| request.count("forged") == 0));
}

#[test]
fn ten_racing_starts_leave_one_process_which_a_lead_adopts() {
    let project = Project::new(worker);
    project.ok("spawn alice");
    project.ok("down");
    let mut racers: Vec<_> = (0..10).map(|_| project.teammate("alice")).collect();
    await_that("nine have lost", || {
        racers.iter_mut().filter_map(|racer| racer.try_wait().unwrap()).count() == 9
    });
    let pid = project.pid("alice");
    let winner = racers.remove(racers.iter().position(|racer| racer.id() as i32 == pid).unwrap());
    for loser in racers.into_iter().map(finish) {
        assert_eq!(loser.code, 1);
        has(&loser.stderr, &format!("pid {pid}"));
    }
    let leads: Vec<_> = (0..5).map(|_| project.start("up --detach")).collect();
    assert!(leads.into_iter().map(finish).all(|up| up.code == 0));
    project.ok("send alice hi");
    project.settle();
    await_that("one lead and one teammate are left", || project.processes().len() == 2);
    project.ok("stop alice");
    assert_eq!(finish(winner).code, 0);
}

#[test]
fn no_descendant_outlives_its_member() {
    for victim in ["member", "leaderless member", "keeper", "both"] {
        let project = scripted([bash(
            "setsid sleep 600 & a=$!; nohup sleep 600 >/dev/null & echo $PPID $a $! $$ > pids; wait",
        )]);
        project.ok("spawn alice --prompt go");
        let pids: Vec<i32> =
            project.await_file("pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        let alice = project.pid("alice");
        match victim {
            "keeper" => signal(pids[0], SIGKILL),
            "member" => signal(alice, SIGKILL),
            "both" => {
                signal(alice, SIGSTOP);
                signal(pids[0], SIGKILL);
                signal(alice, SIGKILL);
            }
            _ => {
                project.kill("lead");
                signal(alice, SIGKILL);
            }
        }
        await_that(&format!("the {victim}'s descendants are gone"), || !pids.iter().copied().any(is_alive));
    }
}

#[test]
fn a_full_disk_is_an_error_and_the_team_goes_on_once_there_is_room() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let project = Project::new(worker);
    project.ok("spawn alice --prompt first");
    project.settle();
    // A limit on file size fails a write halfway, as a full disk does, and needs no privilege.
    let cramped = |arguments: &str| {
        finish(
            project
                .program(
                    "bash",
                    &format!("-c 'ulimit -f 1; exec \"$0\" {arguments}' {}", env!("CARGO_BIN_EXE_team-lead")),
                )
                .spawn()
                .unwrap(),
        )
    };
    let inbox = project.read(".team/inbox/alice.jsonl");
    let long = "x".repeat(2000);
    for output in [cramped(&format!("send alice {long}")), cramped(&format!("task add {long}"))] {
        assert_eq!(output.code, 1);
        assert_eq!(output.stdout, "");
        has(&output.stderr, "free some space");
    }
    assert_eq!(project.read(".team/inbox/alice.jsonl"), inbox);
    assert_eq!(project.json("task list"), json!([]));

    let limit = |current| {
        prlimit(Pid::from_raw(project.pid("alice")), Resource::Fsize, Rlimit { current, maximum: None })
            .unwrap()
    };
    limit(Some(project.read(".team/members/alice/journal.jsonl").len() as u64 + 10));
    project.ok("send alice second");
    await_that("alice has said so", || !project.events("warning").is_empty());
    assert_eq!(project.server.count(), 1);
    limit(None);
    project.settle();
    assert_eq!(project.server.last("alice").count("second"), 1);
}

#[test]
fn deleting_the_team_ends_it_with_a_message() {
    let project = Project::new(|_| stall());
    let run = project.start("run go");
    project.await_requests("lead", 1);
    project.ok("spawn alice --prompt work");
    project.ok("spawn bob");
    await_that(".team is gone", || std::fs::remove_dir_all(project.root.join(".team")).is_ok());
    let run = finish(run);
    assert_eq!(run.code, 1);
    has(&run.stderr, ".team was deleted");
    await_that("everybody is gone", || project.processes().is_empty());
    assert!(!project.root.join(".team").exists());
}

#[test]
fn remove_archives_a_member_and_frees_its_name() {
    let project = stalled("");
    has(&project.ok("remove alice"), "archive");
    assert_eq!(project.json("status")["members"], json!([]));
    assert_eq!(project.task(1)["status"], "pending");
    project.ok("spawn alice");
    project.await_requests("alice", 3);
    assert_eq!(project.server.from("alice")[2].replies(), 0);
}

#[test]
fn a_stop_releases_a_claim_that_never_reached_the_journal() {
    let project = Project::new(worker);
    project.write(
        ".mcp.json",
        r#"{"mcpServers": {"slow": {"command": "sleep", "args": ["600"], "timeout": 600000}}}"#,
    );
    project.ok("spawn alice");
    project.ok("task add one");
    await_that("it is claimed", || project.task(1)["owner"] == "alice");
    project.ok("stop alice");
    assert_eq!(project.task(1)["status"], "pending");
}

#[test]
fn an_adopted_member_stays_down_after_two_signals() {
    let project = scripted([bash("echo > started; sleep 600")]).settings("stop_grace = '1h'");
    project.ok("up --detach");
    let alice = project.teammate("alice --role x");
    project.await_status("alice", "idle");
    project.ok("send alice go");
    project.await_file("started");
    signal(alice.id() as i32, SIGTERM);
    await_that("she is leaving", || {
        project.lines(".team/members/alice/journal.jsonl").iter().any(|line| line["record"] == "leaving")
    });
    signal(alice.id() as i32, SIGTERM);
    assert_eq!(finish(alice).code, 0);
    project.settle_with(3);
    assert_eq!(project.member("alice")["status"], "shutdown");
    assert_eq!(project.events("started").len(), 2);
}

#[test]
fn a_frozen_keeper_does_not_defeat_a_timeout() {
    let freezes = ["kill -STOP $PPID; sleep 600", "while kill -STOP $PPID; do :; done; sleep 600"];
    let replies = freezes.map(|command| call("bash", json!({"command": command, "timeout": 0.5})));
    let results = scripted(replies).settings("permissions = 'full'").results();
    assert_eq!(results.len(), 2);
    results.iter().for_each(|result| has(result, "timed out"));
}

#[test]
fn a_restart_of_the_lead_names_what_does_work() {
    has(&Project::new(worker).fails(2, "restart lead"), "restart lead --fresh");
}
