//! `-t NAME`, `run --new` and `teams`.

use super::*;

#[test]
fn named_teams_work_at_once_each_with_its_own_board_budget_and_branch() {
    let project = project_with("shared", "", obedient);
    project.write_script("../outside/hold", HOLD);
    let held = project.start("-t one run --budget 7 '$OUTSIDE/hold; echo $TEAM_SLOT > one'");
    project.await_hold();
    let new = project.run("run --new 'echo $TEAM_SLOT > two'");
    assert_eq!(new.code, 0, "{new:#?}");
    has(&new.stderr, "Team: echo-team-slot\n");
    has(&new.stderr, "`team-lead -t echo-team-slot merge`");
    project.ok("run 'echo $TEAM_SLOT > three'");
    let teams: Value = list(&project.json("teams"))
        .iter()
        .map(|team| json!([team["name"], team["state"], team["unmerged_files"]]))
        .collect();
    assert_eq!(teams, json!([["default", "done", 0], ["echo-team-slot", "done", 1], ["one", "working", 0]]));
    project.end_hold();
    assert_eq!(finish(held).code, 0);

    assert_eq!(project.git("status --short"), "?? three");
    assert_eq!(
        [&project.json("-t one cost")["budget"]["usd"], &project.json("cost")["budget"]["usd"]],
        [7.0, 25.0]
    );
    assert_eq!(project.json("status -t one")["team"], "one");
    project.ok("-t one merge");
    let project = project.env("TEAM_LEAD_TEAM", "echo-team-slot");
    project.ok("merge");
    assert_eq!(["one", "two", "three"].map(|path| project.read(path)), ["101\n", "201\n", "1\n"]);

    // Each has a task 1.
    assert_eq!(project.json("why one:1")["changes"][0]["team"], "one");
    project.ok("undo 1");
    project.ok("merge");
    assert_eq!(["one", "two"].map(|path| project.read(path)), ["101\n", ""]);
}

#[test]
fn teams_counts_the_completed_tasks_that_are_archived() {
    let project = Project::new(obedient);
    for command in ["task add one", "task done 1", "gc", "task add two", "task done 2"] {
        project.ok(command);
    }
    has(&project.ok("teams"), "2 done, 0 open");
}

#[test]
fn a_background_lead_and_its_members_keep_to_their_team_whatever_the_environment_says() {
    let project = project_with("shared", "", obedient).env("TEAM_LEAD_TEAM", "other");
    for team in ["default", "one"] {
        project.ok(&format!("-t {team} task add 'echo {team} > a'"));
        project.ok(&format!("-t {team} spawn alice"));
        project.ok(&format!("-t {team} wait"));
    }
    assert_eq!([project.read("a"), project.git("show team/one/main:a")], ["default\n", "one"]);
    project.ok("-t default down");
    project.ok("-t default reset");
    assert!(project.json("-t one status")["lead"]["pid"].is_number());
    let project = project.without("TEAM_LEAD_TEAM");
    assert_eq!(project.json("-C .team/teams/one/.worktrees/alice status")["team"], "one");
}

#[test]
fn a_name_that_is_misspelt_taken_or_unusable_is_refused_and_leaves_no_team() {
    let project = Project::new(obedient);
    has(&project.fails(2, "run --new go"), "git repository");
    assert_eq!(project.json("teams"), json!([]));
    let project = project.in_git();
    has(&project.run("run --new true").stderr, "Team: true\n");
    has(&project.run("run --new true").stderr, "Team: true-2\n");
    has(&project.fails(2, "-t ture wait"), "Did you mean 'true'?");
    has(&project.fails(2, "-t true run --new go"), "exists already");
    has(&project.fails(2, "-t main status"), "cannot be called");
    has(&project.fails(2, "-t ../x status"), "not a valid name");
    has(&project.fails(2, "run"), "no team here");
}

#[test]
fn a_named_team_moves_with_its_project() {
    let mut project = project_with("shared", "", obedient);
    project.ok("-t one run 'echo a > a'");
    let moved = project.dir.join("moved");
    std::fs::rename(std::mem::replace(&mut project.root, moved.clone()), moved).unwrap();
    project.ok("-t one run 'echo b >> a'");
    assert_eq!(list(&project.json("-t one history")).len(), 2);
    assert_eq!(project.git("show team/one/main:a"), "a\nb");
}

#[test]
fn a_command_for_no_team_names_those_that_there_are() {
    let project = Project::new(worker);
    assert_eq!(project.run("approvals").stderr, "");
    project.ok("-t docs task add chore");
    for verb in ["approvals", "status", "wait", "down"] {
        has(&project.run(verb).stderr, "`-t NAME` picks one of: docs");
    }
}

#[test]
fn an_undo_says_when_the_work_in_its_way_is_another_teams() {
    let project = Project::new(obedient).in_workspace("worktree", "").in_git();
    for (team, command) in [("one", "echo first > a"), ("two", "echo second > a")] {
        project.ok(&format!("-t {team} run '{command}'"));
        project.ok(&format!("-t {team} merge"));
    }
    has(&project.fails(1, "-t one undo 1"), "task #1 by alice, of the team two (");
}

#[test]
fn teams_names_each_team_that_cannot_be_read() {
    let project = project_with("shared", "", obedient);
    for team in ["one", "two"] {
        project.ok(&format!("-t {team} task add job"));
        project.write(&format!(".team/teams/{team}/.team/config.json"), "{");
    }
    let said = project.run("teams").stderr;
    has(&said, "the team 'one'");
    has(&said, "the team 'two'");
}
