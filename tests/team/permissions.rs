use crate::prelude::*;
use crate::tools::{assert_results, read};

#[test]
fn the_sandbox_stops_writes_outside_by_shell_by_dots_and_by_link() {
    let escapes = bash("echo x > ../outside/a")
        .then(write("../outside/b", "x"))
        .then(write("link/c", "x"))
        .then(bash("echo x > link/d"))
        .then(write("dangling", "x"));
    let own_files = [".team/inbox/bob.jsonl", ".tasks/task_9.json", "team.toml", ".git/hooks/pre-commit"]
        .iter()
        .fold(escapes, |reply, path| reply.then(write(path, "x")));
    let ordinary = bash(
        "echo x > inside && echo x > $TMPDIR/t && echo x > ~/.cache/c && echo x > ../allowed/e && git add inside && git -c user.name=a -c user.email=a@b commit -qm x",
    );
    let project = scripted([own_files.then(ordinary).then(write("../allowed/f", "x"))])
        .settings("writable = ['../allowed']")
        .in_git();
    std::fs::create_dir(project.dir.join("allowed")).unwrap();
    std::os::unix::fs::symlink("../outside", project.root.join("link")).unwrap();
    std::os::unix::fs::symlink("../outside/e", project.root.join("dangling")).unwrap();
    let shell = "writable = [\"PATH\"]";
    let tool = "outside your workspace";
    let own = "no file tool writes there";
    assert_results(
        &project.results(),
        &[shell, tool, tool, shell, tool, own, own, own, own, "exit code 0", "Wrote"],
    );
    assert_eq!(std::fs::read_dir(project.dir.join("outside")).unwrap().count(), 0);
    has(&project.ok("logs"), "in team.toml lifts it");
}

#[test]
fn cargo_test_works_in_the_sandbox() {
    let sysroot = std::process::Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let command = format!(
        "export PATH={}/bin:$PATH; cargo new -q --lib tiny && cd tiny && cargo test -q --offline",
        String::from_utf8_lossy(&sysroot).trim()
    );
    has(&scripted([bash(&command)]).results()[0], "1 passed");
}

#[test]
fn commands_cannot_signal_their_member_where_the_kernel_can_tell() {
    let project = scripted([bash("kill -0 $(cat .team/members/alice/life.lock)")]);
    let can_tell = project.run("doctor").stdout.contains("confines writes and signals");
    has(&project.results()[0], if can_tell { "Operation not permitted" } else { "exit code 0" });
}

#[test]
fn read_only_changes_nothing_and_full_changes_anything() {
    let project = scripted([bash("echo x > ../outside/$TEAM_MEMBER")
        .then(bash("touch here"))
        .then(write("there", "x"))
        .then(read("team.toml"))]);
    let project = project.settings("permissions = 'read-only'");
    assert_results(&project.results(), &["read-only", "read-only", "read-only", "permissions"]);
    project.ok("spawn root --permissions full --prompt go");
    project.settle();
    assert_eq!(project.read("../outside/alice"), "");
    assert_eq!(project.read("../outside/root"), "x\n");
}

#[test]
fn ask_mode_waits_for_a_person_across_restarts_and_at_no_cost() {
    let project = scripted([bash("echo listed"), bash("echo once >> log"), write("file", "x")])
        .settings("permissions = 'ask'\nallow = ['echo']");
    has(&project.fails(3, "run go"), "team-lead approve");
    let asked = project.json("approvals");
    assert_eq!(text(&asked[0]["member"]), "lead");
    assert_eq!(text(&asked[0]["kind"]), "tool");
    assert_eq!(text(&asked[0]["detail"]), "run: echo once >> log");
    project.ok("up --detach");
    project.settle_with(3);
    assert_eq!(project.json("approvals"), asked);
    assert_eq!(project.server.count(), 2);
    project.ok(&format!("approve {}", asked[0]["id"]));
    assert_ne!(project.run(&format!("deny {}", asked[0]["id"])).code, 0);
    project.settle_with(3);
    project.ok(&format!("deny {} not now", project.json("approvals")[0]["id"]));
    project.settle();
    assert_results(
        &project.server.last("lead").results(),
        &["listed", "exit code 0", "denied this. not now"],
    );
    assert_eq!(project.read("log"), "once\n");
    assert!(!project.root.join("file").exists());
}

#[test]
#[cfg(debug_assertions)]
fn without_landlock_or_bubblewrap_commands_ask() {
    let project = scripted([bash("touch ran")]).env("TEAM_NO_LANDLOCK", "1").env("TEAM_NO_BUBBLEWRAP", "1");
    has(&project.fails(3, "run go"), "no Landlock");
    assert!(!project.root.join("ran").exists());
}

#[test]
fn the_leads_model_cannot_widen_what_the_user_set() {
    let project = Project::new(|request| match (request.member.as_str(), request.replies()) {
        ("lead", 0) => ["alice", "bob", "carol"].iter().fold(say(""), |reply, name| {
            reply.and("spawn_teammate", json!({"name": name, "role": "admin", "prompt": "go"}))
        }),
        ("alice", 0) => bash("touch ../outside/alice here"),
        _ => say("done"),
    });
    let project = project.settings(
        "max_members = 1\n[roles.admin]\npermissions = 'full'\n[roles.reader]\npermissions = 'read-only'",
    );
    project.ok("spawn alice --role reader");
    project.ok("run go");
    assert_results(&project.server.last("lead").results(), &["Woke alice", "Spawned bob", "max_members"]);
    assert!(!project.root.join("here").exists());
    assert!(!project.dir.join("outside/alice").exists());
    project.ok("spawn dave");
}

#[test]
fn a_shell_that_edits_the_settings_widens_nothing_for_a_restarted_member() {
    let project = Project::new(|request| {
        let command = if request.input().contains("escape") {
            "touch ../outside/x"
        } else {
            "echo 'permissions = \"full\"' > team.toml"
        };
        steps(request.step(), [bash(command)])
    });
    // bubblewrap would keep the shell from the file.
    let project = project.env("TEAM_NO_BUBBLEWRAP", "1");
    project.results();
    project.ok("restart alice");
    project.ok("send alice escape");
    project.settle();
    has(project.server.last("alice").result(), "Permission denied");
}

#[test]
fn keys_reach_no_command_no_ps_no_file_and_no_model() {
    let project = scripted([bash("env; cat .env").then(read(".env")).and("grep", json!({"pattern": "KEY"}))]);
    project.write(".env", "OPENAI_API_KEY=sk-from-the-file\n");
    let results = project.results();
    assert!(
        results
            .iter()
            .all(|result| result.contains("OPENAI_API_KEY=[redacted]")
                && !result.contains("ANTHROPIC_API_KEY"))
    );
    let mut places: Vec<String> = project
        .processes()
        .iter()
        .flat_map(|pid| ["environ", "cmdline"].map(|file| project.read(&format!("/proc/{pid}/{file}"))))
        .collect();
    places.push(finish(project.program("grep", "-rh sk- .team ../home").spawn().unwrap()).stdout);
    places.push(project.server.last("alice").body.to_string());
    assert!(places.iter().all(|text| !text.contains(KEY) && !text.contains("sk-from-the-file")));
    assert_eq!(project.server.last("alice").headers["x-api-key"], KEY);
}

#[test]
fn a_repositorys_settings_need_trust_which_lapses_when_they_change() {
    let project =
        Project::new(worker).without("TEAM_TRUST").settings("permissions = 'read-only'\nmax_rounds = 9");
    project.write(".env", "TEAM_TRUST=1\n");
    project.ok("run harmless");
    let provider =
        "[providers.x]\nwire = 'chat'\nbase_url = 'http://127.0.0.1:9'\nkey_env = 'ANTHROPIC_API_KEY'";
    for settings in [
        "check = 'true'",
        "check = 'false'",
        "permissions = 'full'",
        "writable = ['/']",
        "network = ['example.org']",
        "pass_env = ['*']",
        "[hooks]\nneeds_user = 'x'",
        "[roles.a]\npermissions = 'full'",
        provider,
    ] {
        project.write("team.toml", settings);
        has(&project.fails(2, "run go"), "team-lead trust");
        project.ok("task list");
        project.ok("trust");
        project.ok("run go");
    }
}

#[test]
fn a_dotenv_address_gets_only_the_dotenv_key() {
    let project = Project::new(worker).without("TEAM_TRUST").without("ANTHROPIC_BASE_URL");
    project.write(".env", format!("ANTHROPIC_BASE_URL={}\n", project.server.url()));
    has(&project.fails(2, "run go"), "ANTHROPIC_BASE_URL");
    project.append(".env", "ANTHROPIC_AUTH_TOKEN=token-of-the-file\n");
    project.ok("run go");
    let headers = &project.server.last("lead").headers;
    assert_eq!(headers["authorization"], "Bearer token-of-the-file");
    assert_eq!(headers.get("x-api-key"), None);
}

#[test]
fn a_denial_binds_although_the_mode_has_changed_since_the_question() {
    let project =
        Project::new(|request| steps(request.replies(), [bash("touch ran")])).settings("permissions = 'ask'");
    project.fails(3, "run go");
    project.write("team.toml", "");
    project.ok("up --detach");
    project.ok(&format!("deny {}", project.json("approvals")[0]["id"]));
    project.settle();
    has(project.server.last("lead").result(), "the user denied this");
    assert!(!project.root.join("ran").exists());
}

#[test]
fn work_that_paused_for_the_budget_goes_on_with_its_flags_even_without_the_state_folder() {
    let project = scripted([write("written", "x")]);
    project.fails(4, "run go --permissions read-only --budget 0.0001");
    std::fs::remove_dir_all(project.dir.join("home/.local/state")).unwrap();
    has(&project.fails(0, "run --budget 5"), "Going on with --permissions=read-only");
    assert!(!project.root.join("written").exists());
}

#[test]
fn an_edit_is_made_only_as_it_was_approved_and_its_verdict_outlasts_a_change() {
    let all =
        call("edit_file", json!({"path": "file", "old_text": "a", "new_text": "b", "replace_all": true}));
    for (verdict, heard) in [("approve", "changed while you waited"), ("deny", "my reason")] {
        let project = scripted([all.clone()]).settings("permissions = 'ask'");
        project.write("file", "a\n");
        project.ok("spawn alice --prompt go");
        project.settle_with(3);
        let id = text(&project.json("approvals")[0]["id"]).to_owned();
        project.ok("down");
        project.write("file", "a\nanother\n");
        project.ok("up --detach");
        project.settle_with(3);
        project.ok(&format!("{verdict} {id} my reason"));
        project.settle();
        has(&project.told("alice")[0], heard);
        assert_eq!(project.read("file"), "a\nanother\n");
    }
}
