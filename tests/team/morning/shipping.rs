//! `merge --squash`, `merge --branch` and `pr`.

use super::*;

fn with_two_tasks_landed() -> Project {
    let project = project_with("worktree", "", obedient);
    project.ok("run 'echo a > a + echo b > b # ``` @octocat'");
    project
}

#[test]
fn a_squash_is_one_commit_and_a_later_merge_brings_only_later_work() {
    let project = with_two_tasks_landed();
    project.write("README", "mine\n");
    project.git("add README");
    has(&project.fails(1, "merge --squash"), "staged changes");
    project.git("reset -q");
    project.ok("merge --squash");
    assert_eq!(
        [project.git("rev-list --count main"), project.git("status --short"), project.read("b")],
        ["2", " M README", "b\n"]
    );
    has(&project.git("log -1 --format=%B"), "- echo a > a\n- echo b > b");
    has(&project.ok("merge --squash"), "up to date");

    project.ok("run 'echo c > c'");
    project.ok("merge");
    assert_eq!(project.git("rev-list --count main"), "3");
}

#[test]
fn a_branch_leaves_the_checkout_alone_and_is_never_overwritten() {
    let project = with_two_tasks_landed();
    project.ok("merge --branch plain");
    project.ok("merge --squash --branch one");
    assert_eq!(
        ["main", "plain", "one"].map(|branch| project.git(&format!("rev-list --count {branch}"))),
        ["1", "3", "2"]
    );
    assert_eq!(
        [project.git("status --short"), project.git("diff one plain"), project.read("a")],
        ["", "", ""]
    );

    project.ok("run 'echo c > c'");
    project.ok("merge --branch plain");
    project.ok("merge --squash --branch one");
    assert_eq!([project.git("rev-list --count one"), project.git("diff one plain")], ["3", ""]);
    has(&project.fails(1, "merge --branch one"), "has commits that the team's work lacks");
    has(&project.fails(1, "merge --branch main"), "checked out");
    has(&project.fails(2, "merge --branch a..b"), "git must accept it");
}

#[test]
fn merge_warns_of_work_that_has_not_landed() {
    let project = with_two_tasks_landed();
    project.ok("task add 'echo c > c' --check false");
    project.fails(3, "run");
    has(&project.fails(0, "merge"), "task #3 (echo c > c) is in progress");
}

#[test]
fn only_pr_pushes_and_it_hands_gh_the_report() {
    let project = with_two_tasks_landed();
    has(&project.fails(2, "pr"), "no remote");
    project.git("clone -q --bare --single-branch . ../remote");
    project.git("remote add origin ../remote");
    project.git("fetch -q");
    project.ok("merge --branch local");
    assert_eq!(project.git("-C ../remote branch --format=%(refname:short)"), "main");

    // With nothing on the PATH but git, so that no gh of this machine's is called.
    let path = project.folder_with_programs(&["git"]).display().to_string();
    let project = project.env("PATH", &path);
    has(&project.ok("pr --branch feature"), "gh pr create --head feature --title ");
    assert_eq!(project.git("-C ../remote rev-parse feature"), project.git("rev-parse team/main"));

    project.write_script("../outside/gh", r#"printf '%s\n' "$@" > "$OUTSIDE/arguments""#);
    project.ok("pr --draft");
    let arguments = project.read("../outside/arguments");
    let arguments: Vec<&str> = arguments.lines().collect();
    assert_eq!(arguments[..4], ["pr", "create", "--head", "team-lead/echo-echo-b"]);
    assert_eq!(arguments[8..], ["--base", "main", "--draft"]);
    let body = project.read(arguments[7]);
    assert!(body.starts_with("````text\nGoal 1 (done)") && body.ends_with("\n````\n"), "{body}");
    has(&body, "Tasks: 2 of 2 completed");
}

#[test]
fn an_undo_warns_of_a_squashed_branch_that_still_has_the_task() {
    let project = with_two_tasks_landed();
    project.ok("merge --squash --branch one");
    has(&project.fails(0, "undo 1"), "Ship that branch again");
    project.ok("merge --squash --branch one");
    assert_eq!(project.git("diff --name-only main one"), "b");
}

#[test]
fn a_key_in_the_goal_is_not_shipped() {
    let project = project_with("worktree", "", obedient);
    project.ok(&format!("run 'echo a > a # {KEY}'"));
    project.ok("merge --squash");
    lacks(&project.git("log"), KEY);
}

#[test]
fn work_that_was_squashed_elsewhere_counts_as_merged() {
    let project = with_two_tasks_landed();
    project.git("merge --squash team/main");
    project.commit("squashed");
    assert_eq!(project.json("report")["unmerged"], Value::Null);
    project.ok("run 'echo c > c'");
    project.ok("merge --squash --branch next");
    assert_eq!(project.git("log -1 --format=%B next"), "echo c > c\n\n- echo c > c");
    assert_eq!(project.json("why a:1")["changes"][0]["task"], 1);
}

#[test]
fn a_rename_is_unmerged_while_the_user_has_both_names() {
    let project = project_with("worktree", "", obedient);
    project.ok("run 'mv lines moved'");
    project.write("moved", TEN_LINES);
    project.commit("copied");
    lacks(&project.ok("merge --squash"), "up to date");
    assert_eq!(project.git("ls-files lines moved"), "moved");
}
