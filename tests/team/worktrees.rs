use crate::prelude::*;
use crate::tools::assert_results;

fn repository(check: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Project {
    let project =
        Project::new(script).settings(&format!("workspace = 'worktree'\ncheck = '{check}'")).in_git();
    let root = project.root.display().to_string();
    project.env("PROJECT", &root)
}

fn writer(request: &Request) -> Reply {
    let task = request.task().unwrap();
    steps(request.step(), [write(&format!("{task}.txt"), "x\n").then(complete(task))])
}

fn snapshot(project: &Project) -> [String; 3] {
    let files = finish(
        project.program("sh", "-c 'cksum .git/index .git/HEAD .git/refs/heads/main *'").spawn().unwrap(),
    )
    .stdout;
    [files, project.git("--no-optional-locks status --porcelain"), project.git("stash list")]
}

#[test]
fn sixteen_members_land_sixty_four_checked_tasks_beside_a_dirty_checkout() {
    let project = repository("git rev-parse HEAD^{tree} >> \"$PROJECT/../outside/checked\"", writer);
    let members: String = (0..16).map(|n| format!("[[members]]\nname = 'm{n}'\n")).collect();
    project.append("team.toml", &format!("\nwritable = ['../outside']\n{members}"));
    project.write("staged", "staged");
    project.git("add staged");
    project.write("README", "unsaved work");
    project.write("../list.md", "- job\n".repeat(64));
    project.ok("task import ../list.md");
    let before = snapshot(&project);
    has(&project.fails(0, "run"), "team-lead merge");
    assert_eq!(snapshot(&project), before);
    let (landed, checked) = (
        project.git("log --first-parent --format=%T,%(trailers:key=Task,valueonly) main..team/main"),
        project.read("../outside/checked"),
    );
    let landed: std::collections::BTreeMap<&str, &str> =
        landed.lines().filter_map(|line| line.split_once(',')).map(|(tree, task)| (task, tree)).collect();
    assert_eq!(
        (landed.len(), project.git("rev-list --count --first-parent main..team/main")),
        (64, "64".into())
    );
    assert!(landed.values().all(|tree| checked.contains(tree)));
    has(&project.ok("diff"), "+++ b/64.txt");
    project.ok("merge");
    assert_eq!((project.read("64.txt"), project.read("README")), ("x\n".into(), "unsaved work".into()));
}

/// alice lands `hers` while bob, who started from the same commit, is about to land `his`.
fn race(check: &str, hers: &'static str, his: &'static str, fix: &'static str) -> Project {
    let project = repository(check, move |request| match request.member.as_str() {
        "alice" => steps(request.step(), [bash(hers).then(complete(2))]),
        _ => {
            let wait = bash(&format!(
                "{his}; echo > started; until grep -q completed \"$PROJECT/.tasks/task_2.json\"; do sleep 0.01; done; rm started"
            ));
            steps(request.step(), [wait, complete(1), complete(1), bash(fix).then(complete(1))])
        }
    });
    project.ok("task add his --for bob");
    project.ok("spawn bob");
    project.await_file(".worktrees/bob/started");
    project.ok("task add hers --for alice");
    project.ok("spawn alice");
    project.settle();
    project
}

#[test]
fn a_conflict_goes_back_to_its_author_and_no_side_is_dropped() {
    let project =
        race("true", "echo hers > README", "echo his > README", "grep -v \"^[<=>]\" README > x; mv x README");
    assert_results(
        &project.told("bob"),
        &[
            "exit code 0",
            "CONFLICT (content): Merge conflict in README",
            "still conflicts in README",
            "exit code 0",
            "Completed",
        ],
    );
    assert_eq!(project.git("show team/main:README"), "his\nhers");
}

#[test]
fn two_changes_that_fail_only_together_go_back() {
    let project = race("! { test -e a && test -e b; }", "touch a", "touch b", "mv b c");
    has(project.server.last("bob").results()[1], "combined with what others have landed");
    assert_eq!(project.git("ls-tree --name-only team/main"), "README\na\nc\nteam.toml");
    assert_eq!(project.git("log --first-parent --format=%s team/main"), "his\nhers\nstart");
}

#[test]
fn a_released_task_goes_on_from_its_branch_and_remove_saves_work() {
    let project = repository("true", |request| match request.member.as_str() {
        "alice" if request.step() == 0 => bash(
            "echo 1 > one; git add one; git -c user.name=a -c user.email=a@b commit -qm one && echo 2 > two-$RANDOM",
        ),
        "alice" => stall(),
        _ => steps(
            request.step(),
            [bash("cat one two-*; git -C \"$PROJECT\" branch -f team/main team/work/task-1"), complete(1)],
        ),
    });
    project.ok("task add one");
    project.ok("spawn alice");
    project.await_requests("alice", 2);
    has(project.server.last("alice").result(), "[exit code 0]");
    project.ok("kill alice");
    project.ok("spawn bob");
    project.settle();
    assert_results(&project.told("bob"), &["1\n2\nfatal", "Completed"]);
    assert_eq!(list(&project.task(1)["files"]).len(), 2);

    project.write(".worktrees/alice/precious", "unsaved");
    let said = project.ok("remove alice");
    let branch = said.split("on the branch ").nth(1).unwrap().split(".\n").next().unwrap();
    assert_eq!(project.git(&format!("show {branch}:precious")), "unsaved");
    project.ok("down");
    has(&project.ok("gc"), branch);
    assert!(!project.root.join(".worktrees/alice").exists());
}

#[test]
fn a_landing_in_the_middle_of_a_checkout_is_not_undone() {
    let project = repository("true", writer);
    project.append("team.toml", "\nwritable = ['../outside']");
    project.write_script(
        ".git/hooks/post-checkout",
        r#"[ $TEAM_MEMBER = bob ] || exit 0
        echo > "$PROJECT/../outside/paused"
        until grep -q completed "$PROJECT/.tasks/task_2.json"; do sleep 0.01; done"#,
    );
    project.ok("task add his --for bob");
    project.ok("spawn bob");
    project.await_file("../outside/paused");
    project.ok("task add hers --for alice");
    project.ok("spawn alice");
    project.settle();
    assert_eq!(project.git("ls-tree --name-only team/main"), "1.txt\n2.txt\nREADME\nteam.toml");
}

#[test]
fn a_git_that_was_killed_has_not_said_that_a_branch_is_empty() {
    let project = repository("true", |request| match request.member.as_str() {
        "alice" if request.step() == 0 => write("hers", "half done"),
        "alice" => stall(),
        _ => steps(request.step(), [bash("cat hers"), bash("cat hers").then(complete(1))]),
    });
    project.append("team.toml", "\nwritable = ['../outside']");
    project.write_script(
        "../bin/git",
        r#"case "$TEAM_MEMBER $*" in bob*'--verify refs/heads/team/work/task-1'*)
            mkdir "$PROJECT/../outside/once" && kill -9 $$
        esac
        PATH=${PATH#*:} exec git "$@""#,
    );
    let path = format!("{}/bin:{}", project.dir.display(), std::env::var("PATH").unwrap());
    let project = project.env("PATH", &path);
    project.ok("task add one");
    project.ok("spawn alice");
    project.await_requests("alice", 2);
    project.ok("kill alice");
    project.ok("spawn bob");
    project.settle();
    assert_results(&project.told("bob"), &["did not finish", "half done", "Completed"]);
    assert_eq!(project.git("show team/main:hers"), "half done");
}

#[test]
fn the_leads_edits_land_and_a_later_goal_starts_from_newer_commits() {
    let project = repository("true", |request| {
        steps(request.step(), [bash("ls; cat .env ready; echo x > lead-$RANDOM")])
    });
    project
        .append("team.toml", "\n[worktree]\ncopy = ['.env']\nsetup = 'echo set up for $TEAM_MEMBER > ready'");
    project.write(".gitignore", ".env\nready\n");
    project.write(".env", "COPIED=yes\n");
    project.commit("ignore");
    project.git("checkout -q --detach");
    project.ok("run one");
    has(project.server.last("lead").result(), "COPIED=yes\nset up for lead");
    project.write("newer", "x");
    project.commit("newer");
    std::fs::remove_dir_all(project.root.join(".worktrees/lead").canonicalize().unwrap()).unwrap();
    project.ok("run two");
    ["newer", "lead-"].iter().for_each(|file| has(project.server.last("lead").result(), file));
    assert_eq!(project.git("ls-tree --name-only team/main").matches("lead-").count(), 2);
}

#[test]
fn hooks_run_confined_and_a_failing_one_goes_back_to_the_author() {
    let project = repository("true", writer);
    project.write_script(
        ".git/hooks/pre-commit",
        "touch \"$PROJECT/../outside/hook\"; echo lint says no; exit 1",
    );
    project.ok("task add one");
    project.ok("spawn alice");
    project.settle_with(3);
    has(project.server.last("alice").result(), "lint says no");
    assert!(!project.dir.join("outside/hook").exists());
}

#[test]
fn no_repository_and_no_commit_get_a_remedy() {
    let project = Project::new(worker);
    has(&project.fails(2, "run go --worktrees"), "git init");
    project.git("init -q");
    has(&project.fails(2, "run go --worktrees"), "need a commit");
    has(&project.fails(1, "diff"), "no branch team/main");
}

#[test]
fn a_missing_git_is_named_as_the_cause() {
    let project = repository("true", writer).env("PATH", "/nowhere");
    has(&project.fails(2, "run go"), "need git 2.38 or later on the PATH");
    let report = project.run("doctor");
    assert_eq!(report.code, 1);
    has(&report.stdout, "git is not installed");
}

#[test]
fn a_conflict_with_no_markers_is_not_settled_by_trying_again() {
    let project = race("true", "rm README", "echo his > README", "git add README");
    has(project.server.last("bob").results()[2], "still conflicts in README");
}

#[test]
fn a_nested_repository_is_refused_and_a_cherry_pick_lands() {
    let identity = "git -c user.name=a -c user.email=a@b";
    let nest = format!("git init -q app; cd app; touch main.c; git add .; {identity} commit -qm app");
    let pick = format!("rm -rf app/.git; {identity} cherry-pick side");
    let project = repository("true", move |request| {
        steps(request.step(), [bash(&nest).then(complete(1)), bash(&pick).then(complete(1))])
    });
    project.git("switch -qc side");
    project.write("picked", "x");
    project.commit("side");
    project.git("switch -q main");
    project.ok("task add one");
    project.ok("spawn alice");
    project.settle();
    has(project.server.last("alice").results()[1], "app is a git repository of its own");
    assert_eq!(project.git("ls-tree -r --name-only team/main"), "README\napp/main.c\npicked\nteam.toml");
}

#[test]
fn commits_that_the_user_dropped_do_not_come_back() {
    let project = repository("true", |request| {
        steps(
            request.step(),
            [bash(if request.input().contains("look") { "ls" } else { "touch file-$RANDOM" })],
        )
    });
    let files = || project.git("ls-tree --name-only team/main");
    for goal in ["look", "write"] {
        project.write("secret", goal);
        project.commit("secret");
        project.ok(&format!("run {goal}"));
        project.git("reset -q --hard HEAD~1");
        project.ok("run look");
        assert!(!files().contains("secret") && !project.git("log --format=%s team/main").contains("secret"));
        assert_eq!(files().contains("file-"), goal == "write");
    }
    project.git("worktree add -q ../second team/main");
    has(&project.fails(2, "run write"), "is checked out in");
}
