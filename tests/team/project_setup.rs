//! Team files, hooks, events and upkeep.

use crate::prelude::*;

#[test]
fn with_two_providers_each_request_carries_only_its_members_settings() {
    let gateway = Server::start(worker);
    let settings = format!(
        "[providers.gateway]\nwire = 'responses'\nbase_url = '{}/v1'\nkey_env = 'GATEWAY_KEY'\n\
         [roles.reviewer]\nprompt = 'Find bugs.'\nmodel = 'gateway:big'\neffort = 'high'\ntools = ['read_file']\n\
         [[members]]\nname = 'rita'\nrole = 'reviewer'\n[[members]]\nname = 'carl'\nprompt = 'Write code.'",
        gateway.url()
    );
    let project = Project::new(worker).settings(&settings).env("GATEWAY_KEY", "key-of-the-gateway");
    project.ok("task add review --for reviewer");
    project.ok("task add code --for carl");
    project.ok("run go");
    let rita = gateway.last("rita");
    let carl = project.server.last("carl");
    let lead = project.server.last("lead");
    assert_eq!(rita.headers["authorization"], "Bearer key-of-the-gateway");
    assert_eq!(rita.headers.get("x-api-key"), None);
    assert_eq!(carl.headers["x-api-key"], KEY);
    assert_eq!(carl.headers.get("authorization"), None);
    assert_eq!(text(&rita.body["model"]), "big");
    assert_eq!(text(&rita.body["reasoning"]["effort"]), "high");
    assert_eq!(carl.body.get("output_config"), None);
    assert_eq!(
        [&rita, &carl].map(|request| (
            request.count("Find bugs."),
            request.count("Write code."),
            request.tools().contains(&"bash")
        )),
        [(1, 0, false), (0, 1, true)]
    );
    has(lead.system(), "- reviewer: Find bugs.");
    has(lead.opening(), "rita (reviewer)");
    assert!(gateway.requests().iter().all(|request| request.member == "rita"));
    assert!(gateway.state.refusals.lock().unwrap().is_empty());
}

#[test]
fn hooks_get_each_event_on_stdin() {
    let hooks = ["task_completed", "task_failed", "member_failed", "needs_user", "team_settled"];
    let project = Project::new(|request| match (request.member.as_str(), request.task()) {
        ("broken", _) => http_error(401, "authentication_error", "no", ""),
        ("planner", _) => call("plan_approval", json!({"plan": "p"})),
        (_, Some(2)) => {
            steps(request.step(), [call("task_update", json!({"task_id": 2, "status": "failed"}))])
        }
        _ => worker(request),
    });
    let project = project.settings(&format!(
        "[hooks]\n{}",
        hooks.map(|hook| format!("{hook} = 'cat >> {hook}.log'\n")).concat()
    ));
    for command in [
        "task add '$(touch injected)'",
        "task add two",
        "spawn alice",
        "wait",
        "spawn broken --prompt go",
        "spawn planner --prompt go",
    ] {
        project.run(command);
    }
    for hook in hooks {
        project.await_file(&format!("{hook}.log"));
        assert_eq!(project.lines(&format!("{hook}.log"))[0]["event"], hook);
    }
    assert_eq!(project.lines("task_completed.log")[0]["subject"], "$(touch injected)");
    assert!(!project.root.join("injected").exists());
}

#[test]
fn run_and_logs_give_the_same_events() {
    let project = Project::new(|request| match request.member.as_str() {
        "lead" => steps(
            request.replies(),
            [call("task_create", json!({"subject": "x"}))
                .and("spawn_teammate", json!({"name": "alice", "role": "x"}))],
        ),
        _ => steps(request.step(), [bash("echo x > made").then(complete(1))]),
    });
    let parse = |output: String| {
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
    };
    let mut events = parse(project.ok("run go --json"));
    let logged = parse(project.ok("logs --json"));
    let last = events.pop().unwrap();
    assert_eq!(
        [&last["event"], &last["exit_code"], &last["answer"], &last["files"], &last["tasks"]["completed"]],
        [&json!("finished"), &json!(0), &json!("done"), &json!(["made"]), &json!(1)]
    );
    assert!(
        events
            .iter()
            .all(|event| logged.contains(event) && event["time"].is_f64() && event["member"].is_string())
    );
    for kind in [
        "mail",
        "text",
        "tool_call",
        "tool_result",
        "spawned",
        "started",
        "task_created",
        "task_claimed",
        "task_completed",
        "idle",
    ] {
        assert!(events.iter().any(|event| event["event"] == kind), "{kind}");
    }
}

#[test]
fn gc_and_reset_archive_and_never_reuse_an_id() {
    let project = Project::new(worker);
    for command in
        ["task add one", "task add two --after 1 --for nobody", "task add three", "spawn alice --prompt old"]
    {
        project.ok(command);
    }
    project.settle_with(3);
    has(&project.fails(1, "gc"), "team-lead down");
    project.ok("down");
    project.ok("send alice new");
    has(&project.ok("gc"), "Archived 1 task and");
    assert!(project.task(1).is_object());
    assert!(project.task(3).is_null());
    assert!(!project.read(".team/inbox/alice.jsonl").contains("old"));
    assert_eq!(project.ok("task add four"), "4\n");
    project.fails(3, "run");
    assert_eq!(["\nold\n", "\nnew\n"].map(|word| project.server.last("alice").count(word)), [1, 1]);
    project.ok("reset");
    assert_eq!(project.json("task list"), json!([]));
    assert_eq!(project.json("status")["members"], json!([]));
    project.ok("spawn alice --prompt again");
    project.settle();
    assert_eq!(project.server.last("alice").replies(), 0);
    has(&finish(project.program("grep", "-rl three .team/archive").spawn().unwrap()).stdout, "task_3.json");
}

#[test]
fn init_writes_settings_that_work_as_they_are_and_uncommented() {
    let project = Project::new(worker).in_git();
    project.write("Cargo.toml", "");
    has(&project.ok("init"), "cargo test");
    project.fails(1, "init");
    project.ok("run go");
    // All but `strict`, which needs bubblewrap.
    let uncommented = project.read("team.toml").replace("\n# ", "\n");
    project.write("team.toml", uncommented.replace("permissions = \"strict\"", ""));
    project.ok("run go");
    assert_eq!(project.git("status --porcelain"), "?? Cargo.toml\n?? team.toml");
    std::fs::create_dir(project.root.join("deep")).unwrap();
    let below = finish(project.command("status").current_dir(project.root.join("deep")).spawn().unwrap());
    has(&below.stdout, "rita");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_settings_of_init_work_with_strict_uncommented_too() {
    let project = Project::new(worker).in_git();
    project.write("Cargo.toml", "");
    project.ok("init");
    project.write("team.toml", project.read("team.toml").replace("\n# ", "\n"));
    has(&project.read("team.toml"), "\npermissions = \"strict\"");
    project.ok("run go");
}

#[test]
fn doctor_names_each_problem_and_its_remedy() {
    let project = Project::new(worker);
    project
        .server
        .state
        .pages
        .lock()
        .unwrap()
        .insert("/v1/models", json!({"data": [{"id": "claude-sonnet-5-6"}]}));
    has(&project.ok("doctor"), "with the key in ANTHROPIC_API_KEY");
    project.write(".tasks/task_1.json", r#"{"subject": "x", "blockedBy": [7]}"#);
    let report = project.run("doctor --model claude-sonet-5-6");
    assert_eq!(report.code, 1);
    assert_eq!(project.server.count(), 0);
    for finding in ["Did you mean 'claude-sonnet-5-6'?", "waits for #7"] {
        has(&report.stdout, finding);
    }
}

#[test]
fn bash_completes_after_a_verb() {
    let project = Project::new(worker);
    let tab = "COMP_WORDS=(team-lead task im); COMP_CWORD=2; _team__lead team-lead im task; echo $COMPREPLY";
    project.write("tab.sh", project.ok("completions bash") + tab);
    assert_eq!(finish(project.program("bash", "tab.sh").spawn().unwrap()).stdout, "import\n");
}

#[test]
fn unfinished_work_keeps_its_flags_but_no_wider_permissions() {
    let project = Project::new(|request| match (request.member.as_str(), request.step()) {
        ("alice", _) if request.count("go on") == 0 => stall(),
        ("alice", 0) => write("made.txt", "x").then(complete(1)),
        _ => say("done"),
    });
    let project = project.in_git();
    project.ok("task add work");
    project.ok("up --detach --permissions read-only --model claude-haiku-5-5");
    project.ok("down");
    has(
        &project.run("up --detach").stderr,
        "with --model=claude-haiku-5-5 --permissions=read-only, as before",
    );
    project.ok("down");
    project.ok("up --detach --worktrees --permissions full");
    project.ok("spawn alice");
    project.await_requests("alice", 1);
    project.ok("down");
    project.ok("send alice 'go on'");
    has(&project.run("run").stderr, "with --model=claude-haiku-5-5 --worktrees, as before");
    assert_eq!(project.git("show team/main:made.txt"), "x");
    assert!(!project.root.join("made.txt").exists());
    assert_eq!(project.run("up --detach").stderr, "", "the work is finished");
}

#[test]
fn run_warns_of_a_last_hook_that_fails_and_a_writable_path_that_is_missing() {
    let project = Project::new(worker).settings("writable = ['~/nope']\nhooks.team_settled = 'exit 3'");
    let stderr = project.run("run hi").stderr;
    for warning in ["the hook `exit 3` failed", "`writable` names ~/nope"] {
        has(&stderr, warning);
    }
}

#[test]
fn no_role_is_not_a_misspelt_one() {
    let project = Project::new(worker).settings("[roles.qa]\npermissions = 'read-only'");
    project.ok("up --detach");
    assert_eq!(project.run("spawn alice").stderr, "");
    has(&project.run("spawn bob --role qb").stderr, "Did you mean 'qa'?");
}

#[test]
fn a_goal_with_no_verb_points_to_run() {
    has(&Project::new(worker).fails(2, "'fix the tests'"), "team-lead run");
}

#[test]
fn a_missing_teammate_program_says_how_to_build_it() {
    let project = Project::new(worker).env("PATH", "/nonexistent");
    let alone = project.dir.join("outside/team-lead");
    assert!(
        std::process::Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_team-lead"))
            .arg(&alone)
            .status()
            .unwrap()
            .success()
    );
    has(&finish(project.program(alone, "run go").spawn().unwrap()).stderr, "cargo build");
}

#[test]
fn gc_deletes_only_when_asked_and_the_team_goes_on() {
    for workspace in WORKSPACES {
        let project = Project::new(|request| match claimed(request) {
            Some(id) => bash(&format!("seq 300000; echo line > file{id}")).then(complete(id)),
            None => say("done"),
        });
        let project = project.in_workspace(workspace, "").in_git();
        project.begin("first");
        project.settle();
        project.ok("down");
        project.ok("task add second");
        project.ok("send alice unread");
        has(&project.run("gc").stderr, "gc --delete` would free 1.9 MiB");
        has(&project.ok("diff 1"), "+line");
        has(&project.ok("gc --delete"), "MiB");
        assert!(
            [".team/archive", ".team/members/alice/output"]
                .iter()
                .all(|path| !project.root.join(path).exists())
        );
        has(&project.fails(2, "undo 1"), "no task #1");
        has(&project.ok("report"), "Gone:  the records of 1 task");
        has(&project.ok("history"), "?/");
        lacks(&project.ok("report"), "0 changed");
        assert_eq!(project.json("report")["gone_tasks"], 1);
        has(&project.ok("why file1:1"), "(its record is deleted)");
        project.ok("run");
        assert_eq!(project.server.last("alice").count("unread"), 1);
        assert_eq!(project.ok("task add third"), "3\n");
        let Output { stdout, stderr, .. } = project.run("diff --stat");
        has(&stdout, "file2");
        match workspace {
            "shared" => has(&stderr, "leaves out tasks whose records were deleted"),
            _ => has(&stdout, "file1"),
        }
    }
}

#[test]
fn doctor_refuses_the_settings_that_run_refuses() {
    let project = Project::new(worker).settings("hidden = ['..']");
    has(&project.fails(2, "run hi"), "holds the project");
    let report = project.run("doctor");
    assert_eq!(report.code, 1);
    has(&report.stdout, "`hidden` names ..");
}

#[test]
fn a_bad_value_is_blamed_on_the_file_that_has_it() {
    let project = Project::new(worker);
    project.write("../config/team-lead/config.toml", "max_rounds = 0");
    has(&project.fails(2, "run hi"), "config.toml: max_rounds");
    project.write("team.toml", "max_rounds = 5\ncheck_slots = 0");
    has(&project.fails(2, "run hi"), "team.toml: check_slots");
}
