//! `history`, `report`, `logs` and `task show`.

use super::*;

#[test]
fn each_goal_keeps_its_tasks_answer_and_cost_through_gc_and_reset() {
    in_each_workspace("", |project| {
        project.ok("run 'echo a > a + echo b > b'");
        let first_cost = project.json("cost")["usd"].clone();
        project.ok("gc");
        project.ok("run 'echo c > c'");
        let second_cost = project.json("cost")["usd"].clone();
        let before = project.json("history");
        project.ok("reset");

        let history = project.json("history");
        assert_eq!(history, before);
        assert_eq!(list(&history).len(), 2);
        let ids =
            |goal: &Value| list(&goal["tasks"]).iter().map(|task| task["id"].clone()).collect::<Value>();
        assert_eq!([ids(&history[0]), ids(&history[1])], [json!([1, 2]), json!([3])]);
        assert_eq!([&history[0]["cost"]["usd"], &history[1]["cost"]["usd"]], [&first_cost, &second_cost]);
        assert_eq!(
            [&history[0]["text"], &history[0]["answer"], &history[0]["state"]],
            ["echo a > a + echo b > b", "all done", "done"]
        );
        has(&project.ok("report 1"), "Files: 2 changed: a, b");
        has(&project.ok("diff 1"), "+a\n");
        has(&project.ok("logs --task 1"), "Now for task 1");
        has(&project.fails(2, "report 3"), "no goal 3");
    });
}

#[test]
fn two_runs_at_once_each_print_their_own_answer_and_figures() {
    let project = Project::new(|request| match (request.input().contains("first"), request.step()) {
        (true, 0) => bash(HOLD),
        (true, _) => say("answer one"),
        (false, _) => say("answer two"),
    });
    let project = project.in_workspace("shared", "");
    let first = project.start("run --json first");
    project.await_hold();
    let mut second = project.start("run --json second");
    let mut said = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(second.stderr.as_mut().unwrap()), &mut said)
        .unwrap();
    has(&said, "Another run has this team");
    has(&project.fails(124, "run --timeout 10ms third"), "the goal was not given");
    project.end_hold();

    let last = |output: Output| serde_json::from_str::<Value>(output.stdout.lines().last().unwrap()).unwrap();
    let figures = |run: Value| json!([run["goal"], run["answer"], run["cost"]["requests"], run["exit_code"]]);
    assert_eq!(figures(last(finish(first))), json!([1, "answer one", 2, 0]));
    assert_eq!(figures(last(finish(second))), json!([2, "answer two", 1, 0]));
}

#[test]
fn a_goal_that_was_killed_goes_on_as_the_same_goal() {
    in_each_workspace("", |project| {
        project.write_script("../outside/hold", HOLD);
        let run = project.start("run '$OUTSIDE/hold; echo a > a'");
        project.await_hold();
        assert_eq!(project.json("history")[0]["state"], "working");
        signal(run.id() as i32, SIGKILL);
        finish(run);
        project.end_hold();
        project.ok("run");
        let history = project.json("history");
        assert_eq!((list(&history).len(), text(&history[0]["state"])), (1, "done"));
        assert_eq!(history[0]["cost"]["usd"], project.json("cost")["usd"]);
    });
}

#[test]
fn mail_to_a_resting_lead_and_tasks_from_the_command_line_are_goals_too() {
    in_each_workspace("", |project| {
        project.ok("run 'echo a > a'");
        project.ok("up --detach");
        project.ok("task add 'echo b > b'");
        project.settle();
        await_that("its end is recorded", || project.json("history")[1]["ended"].is_number());
        project.ok("send lead 'yourself: echo c > c'");
        project.settle();

        let history = project.json("history");
        let texts: Value = list(&history).iter().map(|goal| goal["text"].clone()).collect();
        assert_eq!(texts, json!(["echo a > a", null, "yourself: echo c > c"]));
        assert_eq!(history[1]["tasks"][0]["id"], 2);
        assert_eq!(project.json("report")["files"], json!(["c"]));
        has(&project.ok("report"), "outside any task");
    });
}

#[test]
fn the_report_of_a_large_night_fits_one_screen_and_says_what_failed_and_what_waits() {
    for workspace in WORKSPACES {
        let project = project_with(workspace, "", |request| match request.task() {
            Some(2) if request.step() == 0 => {
                call("task_update", json!({"task_id": 2, "status": "failed", "note": "no such API"}))
            }
            Some(12) => call("ask_user", json!({"question": "Which port?"})),
            _ => obedient(request),
        });
        let goal: Vec<String> = (1..=20).map(|number| format!("echo {number} > file-{number}")).collect();
        let said = project.fails(3, &format!("run '{}'", goal.join(" + ")));
        has(&said, "Tasks: 10 of 20 completed");

        let report = project
            .command("report")
            .env("COLUMNS", "80")
            .env("CLICOLOR_FORCE", "1")
            .env("NO_COLOR", "1")
            .output()
            .unwrap();
        let report = String::from_utf8(report.stdout).unwrap();
        assert!(
            report.lines().count() <= 23 && report.lines().all(|line| line.chars().count() <= 80),
            "{report}"
        );
        for part in [
            "Goal 1 (work left)",
            "Needs you",
            "Which port?",
            "Landed (",
            "no such API",
            "Open (",
            "Cost:",
            "Time:",
        ] {
            has(&report, part);
        }
        assert_eq!(report.contains("10 files unmerged"), workspace == "worktree");
    }
}

#[test]
fn a_task_shows_its_commit_size_cost_and_time_and_logs_can_be_narrowed() {
    in_each_workspace("", |project| {
        project.ok("run 'sed -i s/^2$/two/ lines + echo b > b'");
        let task = project.json("task show 1");
        assert_eq!(task["size"], json!({"files": 1, "added": 1, "removed": 1}));
        assert_eq!(task["cost"]["requests"], 1);
        assert!(task["seconds"].as_f64().unwrap() > 0.0);
        let commit = project.has_branch().then(|| project.git("rev-parse team/main^"));
        assert_eq!(task["commit"], json!(commit));
        has(&project.ok("task show 1"), "Size:       1 file, +1 -1");

        let logs = project.ok("logs --task 2");
        has(&logs, "Now for task 2");
        lacks(&logs, "lines");
        assert!(logs[..19].parse::<jiff::civil::DateTime>().is_ok(), "{logs}");
        assert_eq!(project.ok("logs --since 1h"), project.ok("logs"));
        assert_eq!(project.ok("logs --since 2001-02-03"), project.ok("logs"));
        assert_eq!(project.ok("logs --since '2999-01-01 08:00'"), "");
        has(&project.fails(2, "logs --since noon"), "such as 2h");
    });
}

#[test]
fn a_fresh_lead_forgets_its_conversation_and_keeps_the_board() {
    for is_running in [true, false] {
        let project = project_with("shared", "", obedient);
        project.ok("run 'echo secret > a'");
        if is_running {
            project.ok("up --detach");
        }
        project.ok("restart lead --fresh");
        project.ok("run 'echo b > b'");
        let request = project.server.last("lead");
        assert_eq!((request.count("secret"), request.count("<identity>")), (0, 1));
        assert_eq!([&project.task(1)["status"], &project.task(2)["status"]], ["completed"; 2]);
    }
}

#[test]
fn a_finished_goal_is_done_however_soon_its_lead_goes() {
    let cases = [("wait", false), ("down", false), ("down", true), ("run hi", false), ("run hi", true)];
    for (verb, is_alice_killed) in cases {
        let project = Project::new(worker);
        project.ok("up --detach");
        project.ok("spawn alice");
        project.settle();
        // Frozen, it records nothing.
        let lead = project.pid("lead");
        signal(lead, SIGSTOP);
        project.ok("task add one");
        await_that("the task is done", || project.task(1)["status"] == "completed");
        let alice = project.await_status("alice", "idle")["pid"].as_i64().unwrap() as i32;
        signal(lead, SIGKILL);
        await_that("the lead is gone", || !is_alive(lead));
        if is_alice_killed {
            signal(alice, SIGKILL);
            await_that("alice is gone", || !is_alive(alice));
        }
        project.ok(verb);
        project.ok("task add later --for nobody");
        project.run("run again");
        assert_eq!(project.json("history")[0]["state"], "done", "{verb}");
    }
}

#[test]
fn a_goal_whose_task_was_sent_back_has_work_left() {
    let project = project_with("shared", "", obedient);
    project.ok("run 'echo a > a'");
    project.ok("task add unrelated");
    assert_eq!(project.json("report")["state"], "done");
    project.ok("task reject 1 'echo b > a'");
    assert_eq!(project.json("report")["state"], "work_left");
    assert_eq!(project.json("history")[0]["state"], "work_left");
}

#[test]
fn asking_for_no_snapshots_does_not_deny_that_there_are_some() {
    let project = project_with("shared", "", obedient);
    project.ok("run 'echo a > a'");
    lacks(&project.ok("snapshots -n 0"), "no snapshots");
}
