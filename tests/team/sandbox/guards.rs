//! The default mode.

use super::*;

#[test]
#[ignore = "needs bubblewrap"]
fn a_shell_can_do_its_work_but_not_touch_the_teams_files() {
    for machine in MACHINES {
        let calls = vec![
            (bash("git clean -fdxq"), "The sandbox guards"),
            (bash("echo {} >> .team/inbox/lead.jsonl"), "The sandbox guards"),
            (bash("mv .tasks old"), "The sandbox guards"),
            (bash("echo 'permissions = \"full\"' > team.toml"), "The sandbox guards"),
            (bash("rm .env"), "The sandbox guards"),
            (bash("sed -i s/1/2/ .env"), "The sandbox guards"),
            (bash("umount -l .team; touch .team/x"), "exit code 1"),
            (bash("touch /proc/$(cat .team/members/alice/life.lock)/cwd/.team/x"), "exit code 1"),
            (bash("touch ../outside/x"), "writable = [\"PATH\"]"),
            (
                bash(
                    "echo B=2 >> .env && touch a $TMPDIR/b ~/.cache/c && mv $TMPDIR/b . && cat .team/config.json",
                ),
                OK,
            ),
            (
                bash(
                    "git config user.name A && git config user.email a@b && git add a && git commit -qm a && git stash -uq",
                ),
                OK,
            ),
            (bash("setsid sleep 600 & sleep 0.1"), "Ended 1 process"),
        ];
        let project = expect(calls, |project| {
            project.write(".gitignore", ".env\nbuilt\n");
            let project = project.settings("max_rounds = 40").in_git();
            project.write(".env", "A=1\n");
            project.write("built", "");
            project.on(machine)
        });
        assert_eq!(project.read(".env"), "A=1\nB=2\n");
        assert_eq!(project.read("team.toml"), "max_rounds = 40");
        assert!(!project.root.join("built").exists() && !project.root.join(".team/x").exists());
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_committed_dotenv_is_gits_to_read_and_replace() {
    for mode in ["sandbox", "strict"] {
        expect(
            vec![(
                bash(
                    "git restore --source main --staged --worktree .env && git diff --exit-code && cat .env",
                ),
                "V=1\n[exit code 0]",
            )],
            |project| {
                project.write(".env", "V=1\n");
                let project = project.settings(&format!("permissions = '{mode}'")).in_git();
                project.git("switch -qc other");
                project.write(".env", "V=2\n");
                project.commit("two");
                project
            },
        );
    }
}

#[test]
fn a_monorepo_that_the_user_has_made_writable_stays_so() {
    expect(vec![(bash("echo x > ../b/index.js && rm ../../README"), OK)], |project| {
        monorepo(project).settings("writable = ['../..']")
    });
}

#[test]
fn a_script_that_is_not_executable_is_not_blamed_on_the_sandbox() {
    lacks(&scripted([bash("touch script; ./script")]).results()[0], "sandbox");
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_is_missing_gets_no_placeholder() {
    for mode in ["sandbox", "strict"] {
        let project = scripted([bash("ls -A")]).env("XDG_CONFIG_HOME", "/nonexistent");
        project.ok(&format!("run go --permissions {mode}"));
        assert_eq!(project.server.last("lead").result(), format!(".tasks\n.team\n{OK}"));
        assert_eq!(std::fs::read_dir(&project.root).unwrap().count(), 2);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn work_lands_from_a_checkout_on_every_machine_and_in_both_modes() {
    for (machine, mode) in
        MACHINES.into_iter().flat_map(|machine| [(machine, "sandbox"), (machine, "strict")])
    {
        let project = Project::new(alice([
            bash("echo new > file; git status --short; cat keys/old; true").then(complete(1))
        ]));
        project.write("keys/old", "tracked-secret\n");
        let settings = format!("permissions = '{mode}'\nhidden = ['keys']\ncheck = 'test -f file'");
        let project = project.in_workspace("worktree", &settings).in_git().on(machine);
        project.begin("one");
        project.settle();
        if mode == "strict" {
            lacks(&project.told("alice").concat(), "tracked-secret");
        }
        assert_eq!(project.git("diff --name-status main team/main"), "A\tfile");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_stopped_command_gets_its_grace_and_a_kill_leaves_nothing() {
    for (machine, mode) in [(Machine::Both, "sandbox"), (Machine::OnlyBubblewrapAsUser, "strict")] {
        let command = "trap 'echo > tidied; exit' TERM; setsid sleep 600 & echo > started; wait";
        let project = scripted([bash(command)]).settings(&format!("permissions = '{mode}'")).on(machine);
        project.ok("spawn alice --prompt go");
        project.await_file("started");
        project.ok("kill alice");
        project.await_file("tidied");
        project.ok("down");
        await_that("nothing is left", || project.processes().is_empty());
    }
}

#[test]
fn a_toolchain_finds_its_folders_writable_whether_or_not_they_were_there() {
    let first_use = "for d in .gradle/wrapper/dists .gradle/daemon .m2/repository go/pkg/mod; do mkdir -p ~/$d/x || exit; done";
    let hidden_denial =
        "mkdir ~/.tool 2>/dev/null || { echo \"Could not create the store at $HOME/.tool.\"; exit 1; }";
    let calls = vec![
        (bash(first_use), OK),
        (bash("echo x > ~/.gradle/gradle.properties"), "and so not to"),
        (bash(hidden_denial), "/home/.tool. Only the user can lift that"),
    ];
    let project = expect(calls, |project| {
        ["gradlew", "pom.xml", "go.mod"].iter().for_each(|manifest| project.write(manifest, ""));
        project
    });
    assert!(!project.dir.join("home/.bundle").exists());
}

#[test]
fn a_check_that_the_sandbox_stops_is_explained_and_an_ordinary_failure_is_not() {
    let project =
        Project::new(alice([bash("echo 'error: cannot create a Widget in src/a.rs'; false"), complete(1)]));
    let project = project.settings("check = 'touch ~/stamp'");
    project.begin("one");
    project.settle_with(3);
    let told = project.told("alice");
    lacks(&told[0], "sandbox");
    has(&told[1], "If the sandbox denied this");
}

fn monorepo(mut project: Project) -> Project {
    for file in [
        "package.json",
        "pnpm-lock.yaml",
        "node_modules/old",
        "packages/b/index.js",
        "packages/a/package.json",
    ] {
        project.write(file, "{}");
    }
    project = project.in_git();
    project.root = project.root.join("packages/a");
    project
}

#[test]
fn a_package_of_a_monorepo_writes_the_lock_file_and_dependencies_but_no_other_package() {
    let calls = vec![
        (bash("echo new > ../../pnpm-lock.yaml && mkdir ../../node_modules/new"), OK),
        (bash("echo x > ../b/index.js"), "exit code 1"),
        (bash("rm ../../README"), "exit code 1"),
    ];
    expect(calls, |project| monorepo(project).env("TEAM_NO_BUBBLEWRAP", "1"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn with_bubblewrap_a_monorepos_lock_file_can_be_replaced() {
    for machine in MACHINES {
        let calls = vec![
            (
                bash(
                    "touch own; cd ../..; echo new > lock.tmp && mv lock.tmp pnpm-lock.yaml && mkdir node_modules/new",
                ),
                OK,
            ),
            (bash("echo x > ../b/index.js"), "The sandbox guards"),
            (bash("rm ../../README"), "The sandbox guards"),
            (bash("touch .team/x"), "The sandbox guards"),
        ];
        expect(calls, |project| monorepo(project).on(machine));
    }
}

#[test]
#[ignore = "needs python3"]
fn a_command_that_wants_too_much_memory_fails_and_the_model_is_told() {
    let take = |mebibytes: u32| bash(&format!("python3 -c \"x = b'x' * ({mebibytes} << 20)\""));
    // As root there may be a cgroup, and as nobody there is none.
    for machine in [Machine::Both, Machine::BothAsUser] {
        let calls = vec![(take(20), OK), (take(400), "128 MiB of memory")];
        expect(calls, |project| project.settings("memory = '128M'").on(machine));
    }
}
