//! Runners, behind a prefix that stays on this machine. `clusters.rs` has real engines.

use super::*;

/// A runner that `sh` starts with `script`, in which `"$@"` is the program.
fn runner(node: &str, script: &str) -> String {
    let script = format!("export NODE={node} XDG_STATE_HOME=\"$HOME/{node}\"; cd /; {script}");
    format!(
        "\n[[runners]]\ncommand = ['sh', '-c', '''{script} ''', 'sh', ]\nprogram = '{}'\n",
        env!("CARGO_BIN_EXE_team-lead")
    )
}

pub fn working(node: &str) -> String {
    runner(node, r#"echo Welcome; exec "$@""#)
}

fn remote_run(command: &str) -> Reply {
    call("remote_run", json!({"command": command}))
}

/// A runner has no `../outside`, so it is named in full.
pub fn with_runners(project: Project, workspace: &str, settings: &str) -> Project {
    let outside = project.dir.join("outside").display().to_string();
    project.write(".gitignore", "cache\n");
    let project =
        project.settings(&format!("workspace = '{workspace}'\nwritable = ['{outside}']\n{settings}"));
    project.env("OUTSIDE", &outside).in_git()
}

#[test]
fn a_command_runs_there_on_the_current_files_confined_and_with_no_key() {
    for workspace in WORKSPACES {
        let project = scripted([
            bash(
                "echo new > 'a file'; echo changed > README; rm gone; mkdir cache; touch cache/here .env; ln -s /etc link",
            ),
            remote_run(
                "echo $NODE $TEAM_MEMBER; cat README 'a file'; ls -A; readlink link; mkdir cache; touch cache/built stray",
            ),
            bash("rm 'a file'"),
            remote_run("ls . cache; git status --short; env | grep -c sk-; exit 7"),
            remote_run("touch ~/escaped"),
            call("remote_run", json!({"command": "echo begun; sleep 600", "timeout": 0.3})),
        ]);
        project.write("gone", "");
        let project = with_runners(project, workspace, &working("one")).env("COPY_OF_KEY", KEY);
        let results = project.results();
        assert_eq!(
            results[1],
            "one alice\nchanged\nnew\n.git\n.gitignore\nREADME\na file\nlink\nteam.toml\n/etc\n[exit code 0]"
        );
        assert_eq!(results[3], ".:\nREADME\ncache\nlink\nteam.toml\n\ncache:\nbuilt\n0\nError: exit code 7");
        has(&results[4], "If the sandbox denied this");
        has(&results[5], "begun\nError: timed out");
    }
}

#[test]
fn a_team_without_runners_has_no_tool_for_them() {
    has(&scripted([remote_run("true")]).results()[0], "you have no tool");
}

#[test]
fn checks_run_there_and_get_only_what_the_runner_lacks() {
    let counting = runner("one", r#"tee -a "$OUTSIDE/sent" | "$@""#);
    let settings = format!(
        "{}\nworktree.setup = 'echo $NODE >> \"$OUTSIDE/setups\"; touch made'\n{counting}",
        check("test $NODE = one -a -e made")
    );
    let project = Project::new(commands(&["touch a", "touch b", "echo {} > package.json"]));
    project.write("large", Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(300_000)));
    let project = with_runners(project, "worktree", &settings);
    let sent = || project.read("../outside/sent").len();
    project.land("one");
    let first = sent();
    project.land("two");
    assert!(first > 300_000 && sent() - first < 3000, "{first} bytes, and then {}", sent() - first);
    assert_eq!(project.read("../outside/setups"), "\none\n");
    project.land("three");
    assert_eq!(project.read("../outside/setups"), "\none\none\n");
    assert_eq!(project.landed_paths(), "a\nb\npackage.json");
}

#[test]
fn a_runner_has_the_files_as_they_are_here_past_filters_and_submodules() {
    let project =
        with_runners(scripted([remote_run("cat secret.rot inner/file")]), "worktree", &working("one"));
    project.set_identity();
    project.shell(
        "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'
        echo '*.rot filter=rot' > .gitattributes; echo plain > secret.rot
        git init -q ../inner; cd ../inner; echo inside > file; git add .; git -c user.name=A -c user.email=a@b commit -qm x
        cd -; git -c protocol.file.allow=always submodule -q add ../inner inner",
    );
    project.commit("more");
    assert_eq!(project.results()[0], "plain\ninside\n[exit code 0]");
}

#[test]
fn only_an_exit_frame_is_a_verdict_and_a_lost_run_is_tried_elsewhere() {
    for workspace in WORKSPACES {
        // As srun does, it exits 0 when its node is gone.
        let dying = runner(
            "one",
            r#"exec 3<&0; "$@" <&3 & until test -e "$OUTSIDE/begun"; do sleep 0.02; done; kill -9 $!; exit 0"#,
        );
        let script =
            r#"test $NODE = two || { touch "$OUTSIDE/begun"; sleep 600; }; echo seen on $NODE; test -e good"#;
        let project = Project::new(alice([complete(1), write("good", ""), complete(1)]));
        let project =
            with_runners(project, workspace, &format!("{}{dying}{}", check(script), working("two")));
        project.land("one");
        has(&project.told("alice")[0], "seen on two");
        assert_eq!(project.task(1)["check_failures"], 1);
        has(&project.ok("status"), "it ended with no verdict");
    }
}

#[test]
fn a_runner_that_never_works_is_reported_and_costs_the_task_nothing() {
    let broken =
        runner("one", r#"test -e "$OUTSIDE/mended" && exec "$@"; echo no route to host >&2; exit 255"#);
    let project = Project::new(alice([write("a", "").then(complete(1)), complete(1)]));
    let project = with_runners(project, "worktree", &format!("{}{broken}", check("true")));
    project.begin("one");
    has(&project.settle_with(3), "no route to host");
    assert_eq!(project.check_failures(1), 0);
    project.write("../outside/mended", "");
    project.ok("send alice go on");
    project.settle();
    assert_eq!(project.landed_paths(), "a");
    lacks(&project.ok("status"), "no route");
}

#[test]
fn a_full_queue_is_a_wait_with_a_reason() {
    let queued =
        runner("one", &format!(r#"echo job 7 queued and waiting for resources >&2; {HOLD}; exec "$@""#));
    let project = with_runners(scripted([remote_run("echo ran")]), "shared", &queued);
    project.ok("spawn alice --prompt go");
    await_that("alice says why she waits", || {
        text(&project.member("alice")["reason"]).contains("job 7 queued")
    });
    project.ok("spawn bob --prompt go");
    await_that("bob says why he waits", || {
        text(&project.member("bob")["reason"]).contains("slots are taken")
    });
    assert_eq!(project.member("bob")["status"], "waiting");
    project.end_hold();
    project.settle();
    has(project.server.last("bob").result(), "ran");
}

#[test]
fn doctor_tries_each_runner_and_names_another_version() {
    let newer = runner("two", r#"echo '{"hello":{"protocol":99,"version":"9.0.0"}}'; cat"#);
    let older = runner("three", r#"echo "error: unrecognized subcommand 'runner'" >&2; exit 2"#);
    let project = with_runners(Project::new(worker), "shared", &format!("{}{newer}{older}", working("one")));
    let findings: Value = serde_json::from_str(&project.run("doctor --json").stdout).unwrap();
    let details: Vec<&str> = list(&findings)
        .iter()
        .filter(|finding| finding["check"] == "runner")
        .map(|finding| text(&finding["detail"]))
        .collect();
    crate::tools::assert_results(
        &details,
        &["ran a command in", "version 9.0.0 with protocol 99", "older than runners"],
    );
    has(&project.without("TEAM_TRUST").fails(2, "run go"), "runners = ");
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_strict_members_command_is_as_strict_there() {
    let project = scripted([remote_run("cat ~/.ssh/id keys; echo $TOKEN; curl -s http://127.0.0.2:9/")]);
    let project = with_runners(
        project,
        "shared",
        &format!("permissions = 'strict'\nhidden = ['keys']{}", working("one")),
    );
    ["../home/.ssh/id", "keys"].iter().for_each(|file| project.write(file, "SECRET-VALUE"));
    let project = project.env("TOKEN", "SECRET-VALUE");
    let result = &project.results()[0];
    lacks(result, "SECRET-VALUE");
    has(result, "refused the host 127.0.0.2:9. The user has been asked");
}

#[test]
fn work_that_breaks_setup_there_goes_back_to_its_author_at_no_cost() {
    let settings =
        format!("{}\nworktree.setup = '! grep broken package.json'\n{}", check("true"), working("one"));
    let script =
        alice([write("package.json", "broken"), complete(1), write("package.json", "{}"), complete(1)]);
    let project = with_runners(Project::new(script), "worktree", &settings);
    project.land("one");
    has(&project.told("alice").concat(), "worktree.setup failed (exit code 1): broken");
    assert_eq!((project.landed("package.json"), project.check_failures(1)), ("{}".into(), 0));
    lacks(&project.ok("status"), "the runner");
}
