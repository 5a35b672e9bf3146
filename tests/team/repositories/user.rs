//! The user goes on working in their repository, and the team loses nothing by it.

use super::*;

/// Task 1 has landed on top of the user's commit `draft`, and task 2 is half done, with one file
/// committed and one not. The user runs `command`, and then tasks 2 and 3 are completed.
fn meanwhile(command: &str) -> Project {
    let second = format!("touch early; git add early; git commit -qm early; touch loose; {HOLD}; touch late");
    let project = repository("", commands(&["touch first", &second, "touch third"]));
    project.write("draft", "x");
    project.commit("draft");
    project.land("one");
    project.ok("task add two");
    project.await_hold();
    project.shell(command);
    project.ok("send lead 'any news?'");
    project.await_heard("lead", "any news?");
    project.end_hold();
    project.settle();
    project.land("three");
    project
}

#[track_caller]
fn assert_only_the_three_tasks_are_on_top_of_main(project: &Project) {
    assert_eq!(project.landed_subjects(), "three\ntwo\none");
    assert_eq!(project.git("diff --name-only main team/main"), "early\nfirst\nlate\nloose\nthird");
}

#[test]
fn work_is_replayed_after_an_amend() {
    let project = meanwhile("git mv draft final; git commit -q --amend -m final");
    assert_only_the_three_tasks_are_on_top_of_main(&project);
}

#[test]
fn work_is_replayed_after_a_rebase() {
    let project = meanwhile(
        "git switch -qc base main~; touch below; git add below; git commit -qm below; git rebase -q base main",
    );
    assert_only_the_three_tasks_are_on_top_of_main(&project);
}

#[test]
fn a_commit_that_was_reset_away_and_pruned_does_not_come_back() {
    let project =
        meanwhile("git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc --prune=now");
    assert_only_the_three_tasks_are_on_top_of_main(&project);
}

#[test]
fn a_kill_while_a_commit_is_taken_in_does_not_make_it_the_teams() {
    let amend = "echo more >> draft; git commit -qa --amend -m draft";
    let reset = "git reset -q --hard HEAD~; git reflog expire --expire=now --all";
    for (before, after) in [(amend, amend), ("echo more >> draft; git commit -qam more", reset)] {
        let project = repository("", commands(&["touch first", "touch second"]));
        project.write("draft", "x");
        project.commit("draft");
        project.land("one");
        project.ok("down");
        project.shell(before);
        project.crash_at("follow.moved");
        project.run("up");
        assert!(project.has_crashed());
        project.shell(after);
        project.ok("up --detach");
        project.land("two");
        assert_eq!(project.landed_subjects(), "two\none");
        assert_eq!(project.git("diff --name-only main team/main"), "first\nsecond");
    }
}

#[test]
fn gc_loses_nothing() {
    assert_only_the_three_tasks_are_on_top_of_main(&meanwhile("git gc -q --prune=now"));
}

#[test]
fn a_branch_that_the_user_visits_is_not_followed() {
    let project = meanwhile("git switch -qc trial main~; touch trial; git add trial; git commit -qm trial");
    assert_only_the_three_tasks_are_on_top_of_main(&project);
}

#[test]
fn the_next_task_sees_a_new_commit_however_it_is_added() {
    for add in ["task add job", "task import ../list.md", "send lead plan"] {
        let project = repository("", |request| match claimed(request) {
            Some(task) => bash("cat spec").then(complete(task)),
            None if request.news().contains("plan") && request.member == "lead" => {
                call("task_create", json!({"subject": "job"}))
            }
            None => say("done"),
        });
        project.write("../list.md", "- job\n");
        project.ok("spawn alice");
        project.settle();
        project.write("spec", "build a shed");
        project.commit("spec");
        project.ok(add);
        project.settle();
        has(&project.told("alice")[0], "build a shed");
        assert_eq!(project.git("rev-parse team/main"), project.git("rev-parse main"));
    }
}

#[test]
fn new_commits_join_unmerged_work_by_one_merge() {
    let project = repository("", commands(&["touch first", "cp spec seen"]));
    project.land("one");
    for version in ["draft", "final"] {
        project.write("spec", version);
        project.commit(version);
    }
    project.land("two");
    assert_eq!(project.landed("seen"), "final");
    assert_eq!(project.git("rev-list --count --merges team/main"), "1");
    assert_eq!(project.git("log --no-merges --format=%s main..team/main"), "two\none");
}

#[test]
fn merge_on_another_branch_names_the_one_that_the_team_follows() {
    let project = repository("", commands(&["touch new"]));
    project.git("branch -m trunk");
    project.land("job");
    project.git("switch -qc trial");
    has(&project.printed("merge"), "trunk");
}

#[test]
fn a_stopped_team_goes_on_after_its_folder_is_renamed() {
    let mut project = repository("", |request| match claimed(request) {
        Some(_) => bash("touch early; git add early; git commit -qm early; touch loose"),
        None if request.member != "alice" || has_completed(request) => say("done"),
        None if request.count("carry on") == 0 => stall(),
        None => bash("touch late").then(complete(1)),
    });
    project.begin("job");
    project.await_requests("alice", 2);
    project.ok("down");
    let renamed = project.dir.join("renamed");
    std::fs::rename(&project.root, &renamed).unwrap();
    project.root = renamed;
    project.ok("send alice 'carry on'");
    project.ok("run --timeout 1m");
    assert_eq!(project.landed_paths(), "early\nlate\nloose");
}

#[test]
fn a_landing_waits_until_the_user_leaves_the_teams_branch() {
    let project = repository("", |request| match claimed(request) {
        Some(task) => bash(&format!("touch new; {HOLD}")).then(complete(task)),
        None if request.member == "alice" && request.news().contains("it is free") => complete(1),
        None => say("done"),
    });
    project.begin("job");
    project.await_hold();
    project.git("switch -q team/main");
    project.end_hold();
    let said = project.settle_with(3);
    has(&said, "team/main");
    has(&said, "switch");
    assert_eq!(project.task(1)["status"], "in_progress");
    assert_eq!(project.git("status --porcelain"), "");

    project.git("switch -q main");
    project.ok("send alice 'it is free'");
    project.settle();
    assert_eq!(project.landed_paths(), "new");
}

fn check_that_old_work_is_set_aside_after(command: &str) {
    let project = repository("", |request| match claimed(request) {
        Some(_) if request.count("old job") > 0 => {
            bash("touch committed; git add committed; git commit -qm old; touch loose")
        }
        Some(task) => bash("touch fresh").then(complete(task)),
        None if request.count("old job") > 0 && request.member == "alice" => stall(),
        None => say("done"),
    });
    project.begin("old job");
    project.await_requests("alice", 2);
    project.ok("down");
    project.shell(command);
    project.begin("new job");
    let waited = project.printed("wait --timeout 1m");
    assert_eq!(project.landed_paths(), "fresh");

    let branches = project.git("for-each-ref --format=%(refname:short) refs/heads/team/aside");
    let has_it_all =
        |branch: &&str| project.git(&format!("diff --name-only main {branch}")) == "committed\nloose";
    let aside = branches.lines().find(has_it_all).expect("a branch has the old work");
    has(&waited, aside);
    has(&project.ok("status"), aside);
}

#[test]
fn old_work_is_set_aside_after_git_clean() {
    check_that_old_work_is_set_aside_after("git clean -qfdx");
}

#[test]
fn old_work_is_set_aside_after_the_teams_files_are_deleted() {
    check_that_old_work_is_set_aside_after("rm -r .team .tasks");
}
