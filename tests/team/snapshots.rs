//! The shared workspace: a task's true files, and work that vanishes.

use crate::prelude::*;

const COMMIT: &str = "git -c user.name=A -c user.email=a@example.org commit -q";

/// Runs the commands that follow `RUN ` in its task or its mail, one call for each ` THEN `.
fn obey(request: &Request) -> Reply {
    let orders = request.input().split_once("RUN ").and_then(|(_, rest)| rest.split_once(" END"));
    let commands = orders.into_iter().flat_map(|(orders, _)| orders.split(" THEN ")).map(bash);
    let task = request.task().filter(|_| request.input().contains("<auto-claimed>"));
    steps(request.step(), commands.chain(task.map(complete)))
}

fn add_task(project: &Project, member: &str, commands: &str) {
    project.ok(&format!(
        "task add {} --for {member}",
        shlex::try_quote(&format!("RUN {commands} END")).unwrap()
    ));
    if project.member(member).is_null() {
        project.ok(&format!("spawn {member}"));
    }
}

fn alerts(project: &Project) -> Vec<Value> {
    serde_json::from_str(&project.read(".team/alerts.json")).unwrap_or_default()
}

/// The command that the only alert names.
#[track_caller]
fn remedy(project: &Project) -> String {
    let alerts = alerts(project);
    assert_eq!(alerts.len(), 1, "{alerts:#?}");
    text(&alerts[0]["text"]).rsplit_once("`team-lead ").unwrap().1.split('`').next().unwrap().to_owned()
}

/// The user has edited README and made notes.txt. Alice's task has edited lib.txt and made new.txt.
fn with_uncommitted_work() -> Project {
    let project = Project::new(obey);
    project.write("lib.txt", "lib\n");
    let project = project.in_git();
    project.append("README", "mine\n");
    project.write("notes.txt", "my notes\n");
    add_task(&project, "alice", "echo alice >> lib.txt; echo new > new.txt");
    project.settle();
    project
}

fn all_work(project: &Project) -> [String; 4] {
    ["README", "notes.txt", "lib.txt", "new.txt"].map(|path| project.read(path))
}

#[test]
fn what_git_wipes_is_named_and_comes_back() {
    let project = with_uncommitted_work();
    let before = all_work(&project);
    for (command, lost) in [
        ("git reset --hard", ": lib.txt by alice (task #1); README by the user."),
        ("git stash -u", ": lib.txt, new.txt by alice (task #1); README, notes.txt by the user."),
        ("git checkout -- README", ": README by the user."),
        ("git clean -fd", ": new.txt by alice (task #1); notes.txt by the user."),
        ("git checkout -- . && sed -i 1d README", ": lib.txt by alice (task #1); README by the user."),
        ("git reset --hard && echo x >> lib.txt", ": lib.txt by alice (task #1); README by the user."),
        ("git clean -fd; echo x >> notes.txt", ": new.txt by alice (task #1); notes.txt by the user."),
        ("echo bob >> README THEN git checkout README", ": README by the user."),
    ] {
        add_task(&project, "bob", &format!("export GIT_{{AUTHOR,COMMITTER}}_{{NAME,EMAIL}}=b; {command}"));
        has(&project.settle_with(3), lost);
        let remedy = remedy(&project);
        has(&project.server.last("bob").results().concat(), &remedy);

        project.ok(&remedy);

        assert_eq!(all_work(&project).map(|text| text.replace("bob\n", "")), before, "{command}");
        project.settle();
    }
}

#[test]
fn ordinary_work_leaves_no_alert() {
    let project = with_uncommitted_work();
    let stash = "git -c user.name=B -c user.email=b@example.org stash";
    for commands in [
        format!("{stash} -u; ls; {stash} pop"),
        format!("{stash} -u THEN ls THEN {stash} pop"),
        format!("{stash} THEN {stash} pop; echo more >> README"),
        "echo bob >> lib.txt THEN sed -i /bob/d lib.txt".into(),
        "git checkout -qb other && sed -i s/alice/Alice/ lib.txt".into(),
        "mv notes.txt moved.txt".into(),
        "rm new.txt".into(),
        format!("echo bob >> README; {COMMIT} -am edit"),
        "echo bob >> README THEN git checkout -- README".into(),
        format!("git checkout -qb side; git add -A; {COMMIT} -m side"),
    ] {
        add_task(&project, "bob", &commands);
        project.run("wait --timeout 3m");
        assert_eq!(alerts(&project), [""; 0], "{commands}");
    }
    assert_eq!(project.task(2)["files"].as_array().map_or(0, Vec::len), 0);
    assert_eq!(project.task(3)["files"].as_array().map_or(0, Vec::len), 0);
}

#[test]
fn a_reset_to_another_commit_is_caught_too() {
    let project = Project::new(obey).in_git();
    project.write("README", "second\n");
    project.write("committed.txt", "safe\n");
    project.commit("second");
    project.write("README", "uncommitted\n");
    add_task(&project, "bob", "git reset --hard HEAD~");
    has(&project.settle_with(3), ": README by the user.");
}

#[test]
fn the_model_can_run_the_remedy_in_its_sandbox() {
    let project = Project::new(|request| match request.result().split_once("yourself, run: ") {
        Some((_, remedy)) => bash(remedy),
        None => obey(request),
    })
    .in_git();
    project.write("README", "mine\n");
    project.ok("run 'RUN git reset --hard END'");
    assert_eq!(project.read("README"), "mine\n");
    assert_eq!(alerts(&project), [""; 0]);
}

#[test]
fn run_exits_3_and_the_next_goal_ends_the_alert() {
    let project = Project::new(obey).in_git();
    project.write("README", "mine\n");
    has(
        &project.fails(3, "run 'RUN git reset --hard END'"),
        "work vanished while lead ran `git reset --hard`",
    );
    let remedy = remedy(&project);

    project.ok("run 'something else'");
    project.ok("gc");

    assert_eq!(alerts(&project), [""; 0]);
    project.ok(&remedy);
    assert_eq!(project.read("README"), "mine\n");
}

#[test]
fn without_git_a_task_has_its_true_files_and_a_restore_can_be_undone() {
    let project = scripted([
        bash("echo new > made.txt; rm gone.txt; echo x > scratch; echo x > shell.log"),
        bash("rm scratch"),
        write("tool.log", "ignored"),
        write("edited.txt", "edited"),
        complete(1),
    ]);
    project.write(".gitignore", "*.log\n");
    project.write("gone.txt", "was here\n");
    project.ok("task add work");
    project.ok("spawn alice");
    project.settle();
    assert_eq!(project.task(1)["files"], json!(["edited.txt", "gone.txt", "made.txt", "tool.log"]));
    let change = json!({"path": "gone.txt", "change": "deleted", "by": "alice", "task": 1});
    assert_eq!(project.json("snapshots")[1]["changes"][0], change);
    has(&project.ok("snapshots"), "gone.txt, made.txt, scratch");

    let said = project.ok("restore 1 gone.txt made.txt");
    assert_eq!([project.read("gone.txt"), project.read("made.txt")], ["was here\n", ""]);
    project.ok(said.split_once("`team-lead ").unwrap().1.split('`').next().unwrap());
    assert_eq!([project.read("gone.txt"), project.read("made.txt")], ["", "new\n"]);

    has(&project.fails(1, "restore 1"), "nothing vanished at snapshot 1");
    has(&project.fails(1, "restore 99"), "there is no snapshot 99");
    has(&project.fails(2, "restore 1 ../outside"), "outside the project");
}

#[test]
fn with_no_git_on_the_path_a_sweep_is_an_alert_that_can_be_forgotten() {
    let project = Project::new(obey).in_git();
    let bin = project.folder_with_programs(&["bash", "rm"]);
    let project = project.env("PATH", bin.to_str().unwrap());
    add_task(&project, "alice", "rm -r *");
    project.settle();
    assert_eq!(project.task(1)["files"], json!(["README"]));

    project.ok(&format!("{} --forget", remedy(&project)));

    assert_eq!(alerts(&project), [""; 0]);
    assert_eq!(project.read("README"), "");
}

#[test]
fn two_members_at_once_each_get_their_own_files_and_their_own_blame() {
    let project = Project::new(obey).in_git();
    add_task(
        &project,
        "alice",
        "echo a > a.txt; echo a >> README; until [ -e .git/go ]; do sleep 0.01; done; echo a > late.txt",
    );
    await_that("alice has written", || project.read("README").ends_with("a\n"));
    add_task(&project, "bob", "echo b > b.txt THEN git reset --hard");
    project.await_completed(2);
    project.write(".git/go", "");

    has(&project.settle_with(3), "bob (task #2) ran `git reset --hard`: README by alice (task #1).");
    assert_eq!(project.task(1)["files"], json!(["a.txt", "late.txt"]));
    assert_eq!(project.task(2)["files"], json!(["README", "b.txt"]));
}

#[test]
fn a_task_keeps_its_files_through_a_kill_and_a_new_owner_but_not_the_users() {
    let project = Project::new(|request| match request.member == "alice" {
        true => bash("echo a > first.txt; sleep 600"),
        false => steps(request.step(), [bash("echo b > second.txt"), complete(1)]),
    });
    project.ok("task add work");
    project.ok("spawn alice");
    project.await_file("first.txt");
    project.ok("kill alice");
    project.ok("spawn bob");
    project.settle();
    project.write("users.txt", "mine\n");
    add_task(&project, "bob", "");
    project.run("wait --timeout 3m");

    assert_eq!(project.task(1)["files"], json!(["first.txt", "second.txt"]));
    let snapshots = project.json("snapshots");
    let changes = list(&snapshots).iter().flat_map(|snapshot| list(&snapshot["changes"]));
    assert_eq!(changes.into_iter().find(|change| change["path"] == "users.txt").unwrap()["by"], "user");
}

#[test]
fn a_loss_is_reported_though_the_member_dies_in_the_command_and_again_in_the_snapshot() {
    let project = Project::new(obey).in_git();
    project.write("README", "mine\n");
    add_task(&project, "alice", "git reset --hard; echo > .git/done; sleep 600");
    project.await_file(".git/done");
    project.crash_at("snapshot.logged");
    signal(project.pid("alice"), SIGKILL);

    has(&project.settle_with(3), "README by the user");

    assert!(project.has_crashed());
    project.ok(&remedy(&project));
    assert_eq!(project.read("README"), "mine\n");
}

#[test]
fn a_job_and_a_helper_are_watched_too() {
    let job = call("background_run", json!({"command": "git reset --hard"}));
    for first in [job, call("subagent", json!({"prompt": "RUN git reset --hard END"}))] {
        let project = Project::new(move |request| match request.replies() {
            0 if request.tools().contains(&"subagent") => first.clone(),
            _ => obey(request),
        })
        .in_git();
        project.write("README", "mine\n");
        has(&project.fails(3, "run go"), "README by the user");
    }
}

#[test]
fn what_is_past_a_limit_is_said_once() {
    for (files, megabytes, notice) in [(1, 17, "large0 (over 16 MiB)"), (70, 16, "snapshots are off")] {
        let project = scripted([bash("echo > a"), bash("echo > b")]);
        for number in 0..files {
            let file = std::fs::File::create(project.root.join(format!("large{number}"))).unwrap();
            file.set_len(megabytes << 20).unwrap();
        }
        assert_eq!(project.results(), ["[exit code 0]"; 2]);
        let warnings = project.events("warning");
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        has(&warnings[0].to_string(), notice);
    }
}

#[test]
fn a_tracked_file_that_is_ignored_is_not_deleted_and_its_edit_comes_back() {
    for (rules, content) in [(".gitignore", "built\n"), (".ignore", "built\n"), (".gitignore", "mine\n")] {
        let project = Project::new(obey);
        project.write("build.rs", "built\n");
        project.write(rules, "# Rules\n");
        let project = project.in_git();
        project.append(rules, "/build.rs\n");
        project.write("build.rs", content);
        add_task(&project, "bob", "git reset --hard");
        assert_eq!(project.settle_with(3).contains("build.rs"), content == "mine\n");

        project.ok(&remedy(&project));

        assert_eq!(project.read("build.rs"), content);
    }
}

#[test]
fn a_move_that_git_undoes_comes_back_under_its_new_name() {
    let stash = "git -c user.name=B -c user.email=b@example.org stash -u";
    for (moving, wiping) in [("mv", stash), ("git mv", "git reset --hard")] {
        let project = Project::new(obey).in_git();
        let content = project.read("README");
        add_task(&project, "alice", &format!("{moving} README MOVED"));
        project.settle();
        add_task(&project, "bob", wiping);
        has(&project.settle_with(3), ": MOVED, README by alice (task #1).");

        has(&project.ok(&remedy(&project)), "Restored 1 file: MOVED.\nDeleted 1 file: README.");

        assert_eq!([project.read("MOVED"), project.read("README")], [&content, ""]);
    }
}

#[test]
fn the_users_edits_are_not_safe_in_a_members_commit() {
    let project = with_uncommitted_work();
    let before = all_work(&project);
    add_task(&project, "alice", &format!("git add -A; {COMMIT} -m all"));
    project.settle();
    add_task(&project, "bob", "git reset --hard HEAD~1");
    has(&project.settle_with(3), ": lib.txt, new.txt by alice (task #1); README, notes.txt by the user.");
    project.ok(&remedy(&project));
    assert_eq!(all_work(&project), before);
}

#[test]
fn newer_work_is_replaced_only_in_a_file_that_is_named() {
    let project = with_uncommitted_work();
    add_task(&project, "bob", "git reset --hard");
    project.settle_with(3);
    add_task(&project, "alice", "echo later >> lib.txt");
    project.settle_with(3);
    let remedy = remedy(&project);

    has(&project.fails(1, &remedy), "did not restore over newer work: lib.txt by alice (task #3)");
    assert_eq!(project.read("lib.txt"), "lib\nlater\n");
    has(&project.read("README"), "mine");

    let said = project.ok(&format!("{remedy} lib.txt"));
    has(&said, "This replaced newer work: lib.txt by alice (task #3).");
    assert_eq!(project.read("lib.txt"), "lib\nalice\n");
    project.ok(said.split_once("`team-lead ").unwrap().1.split('`').next().unwrap());
    assert_eq!(project.read("lib.txt"), "lib\nlater\n");
}

#[test]
fn what_the_user_commits_between_two_commands_is_known_to_be_safe() {
    for upkeep in ["status", "pack-refs --all", "switch -q --detach", "switch -qc other"] {
        let project = Project::new(obey).in_git();
        project.ok("spawn bob --prompt 'RUN true END'");
        project.settle();
        project.git(upkeep);
        project.ok("send bob 'RUN : END'");
        project.settle();
        project.write("notes.txt", "safe\n");
        project.commit("notes");
        project.git(if upkeep.starts_with("pack") { upkeep } else { "status" });
        project.write("draft.txt", "not safe\n");
        project.ok("send bob 'RUN git rm -q notes.txt; git clean -qf END'");
        has(&project.settle_with(3), ": draft.txt by the user.");
    }
}

#[test]
fn the_draft_of_a_write_is_nobodys_work() {
    for workspace in WORKSPACES {
        let project = Project::new(obey).in_workspace(workspace, "").in_git();
        project.write(".new-0123456789abcdef", "another member is about to rename this");
        add_task(&project, "bob", "rm -f .new-*; touch .new-aaaaaaaaaaaaaaaa .new-idea");
        project.settle();
        assert_eq!(project.task(1)["files"], json!([".new-idea"]));
    }
}

#[test]
fn a_member_far_down_a_large_team_has_its_work_kept_like_any_other() {
    let project = Project::new(obey).in_git();
    project.write(".team/config.json", r#"{"members": [{"name": "alice", "slot": 900}]}"#);
    add_task(&project, "alice", "echo one > one.txt");
    add_task(&project, "alice", "echo two > two.txt");
    project.ok("spawn alice");
    project.settle();
    add_task(&project, "bob", "git clean -fd");
    has(&project.settle_with(3), ": one.txt by alice (task #1); two.txt by alice (task #2).");
    project.ok(&remedy(&project));
    assert_eq!(["one.txt", "two.txt"].map(|path| project.read(path)), ["one\n", "two\n"]);
}

#[test]
fn each_write_that_is_acknowledged_during_a_storm_of_git_clean_comes_back() {
    let project = Project::new(|request| match request.task() {
        Some(task) if task > 1 && request.input().contains("<auto-claimed>") => {
            let write = |n| call("write_file", json!({"path": format!("{task}-{n}.txt"), "content": "x"}));
            steps(request.step(), (0..8).map(write).chain([complete(task)]))
        }
        _ => obey(request),
    })
    .in_git();
    project.ok("spawn bob");
    let storm = "touch .git/began; until [ -e .git/go ]; do git clean -fq; sleep 0.02; done";
    add_task(&project, "bob", storm);
    await_that("the storm has begun", || project.root.join(".git/began").exists());
    for member in ["w2", "w3", "w4"] {
        add_task(&project, member, "");
    }
    (2..=4).for_each(|task| project.await_completed(task));
    project.write(".git/go", "");
    project.run("wait");
    if !alerts(&project).is_empty() {
        project.ok(&remedy(&project));
    }
    for task in 2..=4 {
        let journal = project.read(&format!(".team/members/w{task}/journal.jsonl"));
        for path in (0..8).map(|n| format!("{task}-{n}.txt")) {
            // The storm can also take the draft, before it is renamed.
            let refusals = [format!("wiped {path} as you changed it"), format!("{path} was not changed")];
            let was_refused = refusals.iter().any(|refusal| journal.contains(refusal));
            assert_ne!(project.root.join(&path).exists(), was_refused, "{path}");
        }
    }
}

#[test]
fn what_the_user_edits_after_a_job_has_ended_is_not_the_jobs() {
    for (script, is_stopped) in [("echo j > job.txt", false), ("echo j > job.txt; sleep 600", true)] {
        let project = Project::new(move |request| match request.replies() {
            _ if request.news().contains("go on") => complete(1),
            0 => call("background_run", json!({"command": script})),
            1 if is_stopped => bash("until [ -s job.txt ]; do sleep 0.01; done"),
            2 if is_stopped => call("stop_background", json!({"id": 1})),
            _ if request.results().concat().contains("ompleted") => say("done"),
            _ => stall(),
        })
        .in_git();
        add_task(&project, "bob", "");
        project.await_requests("bob", if is_stopped { 4 } else { 2 });
        let states = std::fs::read_dir(project.dir.join("home/.local/state/team-lead")).unwrap();
        let files: Vec<_> =
            states.map(|state| state.unwrap().path().join("snapshots/commands.json")).collect();
        await_that("the job is no suspect", || {
            let mut texts = files.iter().filter_map(|file| std::fs::read_to_string(file).ok());
            texts.any(|text| !text.contains("\"is_over\":false"))
        });
        project.append("README", "mine\n");
        project.ok("send bob --urgent 'go on'");
        project.await_completed(1);
        assert_eq!(project.task(1)["files"], json!(["job.txt"]), "{script}");
    }
}
