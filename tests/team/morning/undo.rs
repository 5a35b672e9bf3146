//! `diff`, `undo`, `redo`, `task reject` and `review`.

use super::*;

// The tasks here are commands. `--all` keeps a slow machine from making those look like the user's edits.

const TWO_EDITS: &str = "run 'sed -i s/^2$/two/ lines; echo new > new; rm README + sed -i s/^9$/nine/ lines'";

#[test]
fn undo_takes_out_one_task_and_leaves_later_work_and_the_users_edits() {
    in_each_workspace("", |project| {
        project.ok(TWO_EDITS);
        project.edit("lines", "5\n", "mine\n");
        let before = project.read("lines");
        project.ok("gc");

        has(&project.ok("undo 1 --all"), "team-lead redo 1");
        assert_eq!(project.result_in("lines"), before.replace("two", "2"));
        assert_eq!([project.result_in("new"), project.result_in("README")], ["", "hello\n"]);
        assert_eq!(project.task(1)["status"], "cancelled");
        has(&project.ok("task show 1"), "The user undid it");
        has(&project.fails(1, "undo 1 --all"), "undone already");

        project.ok("redo 1");
        assert_eq!(
            [project.result_in("lines"), project.result_in("new"), project.result_in("README")],
            [&before, "new\n", ""]
        );
        assert_eq!(project.task(1)["status"], "completed");
    });
}

#[test]
fn undo_changes_nothing_and_names_what_overlaps_or_depends() {
    in_each_workspace("", |project| {
        project.ok(
            "run 'sed -i s/^2$/two/ lines; echo a > a + sed -i s/two/TWO/ lines + sed -i s/^8$/eight/ lines'",
        );
        project.ok("task add 'echo d > d' --after 3");
        project.ok("run");
        has(&project.fails(1, "undo 1 --all"), "#2");
        has(&project.fails(1, "undo 3 --all"), "depends on #3: task #4");
        project.ok("undo 4 --all");
        project.edit("lines", "eight", "my eight");
        has(&project.fails(1, "undo 3 --all"), "your ");
        assert_eq!(
            [project.result_in("a"), project.result_in("lines")],
            ["a\n".into(), TEN_LINES.replace("2", "TWO").replace("8", "my eight")]
        );
        assert_eq!([&project.task(1)["status"], &project.task(3)["status"]], ["completed"; 2]);

        project.ok("undo 2 --all");
        project.ok("undo 1 --all");
        assert_eq!(project.result_in("lines"), TEN_LINES.replace("8", "my eight"));
    });
}

#[test]
fn an_undo_that_is_killed_says_so_and_is_finished_by_the_next() {
    in_each_workspace("", |project| {
        project.ok(TWO_EDITS);
        project.crash_at("undo.done");
        assert_eq!(project.run("undo 1 --all").code, -1);
        has(&project.settle_with(3), "`team-lead undo 1 --all` was cut short");
        project.ok("undo 1 --all");
        assert_eq!(project.result_in("lines"), TEN_LINES.replace("9", "nine"));
        project.settle();
        project.ok("redo 1");
        has(&project.result_in("lines"), "two");
    });
}

#[test]
fn what_the_user_saved_during_a_members_command_is_not_undone_unasked() {
    let project = project_with("shared", "", obedient);
    project.write_script("../outside/hold", HOLD);
    let run = project.start("run '$OUTSIDE/hold; echo a > a'");
    project.await_hold();
    project.write("README", "mine\n");
    project.end_hold();
    assert_eq!(finish(run).code, 0);
    has(&project.fails(1, "undo 1"), "README (during `$OUTSIDE/hold");
    assert_eq!(project.read("a"), "a\n");
    project.ok("undo 1 --keep README --all");
    assert_eq!([project.read("a"), project.read("README")], ["", "mine\n"]);
}

#[test]
fn what_the_user_saved_between_two_steps_of_a_task_is_in_neither_its_diff_nor_its_undo() {
    let steps = [
        bash("sed -i s/^1$/one/ lines"),
        call("ask_user", json!({"question": "On?"})),
        bash("sed -i s/^9$/nine/ lines"),
        complete(1),
    ];
    let project = project_with("shared", "", alice(steps));
    project.begin("job");
    project.settle_with(3);
    project.edit("lines", "5\n", "mine\n");
    project.ok(&format!("answer {} yes", project.json("approvals")[0]["id"]));
    project.settle();
    lacks(&project.ok("diff 1"), "+mine");
    project.ok("undo 1 --all");
    assert_eq!(project.read("lines"), TEN_LINES.replace("5", "mine"));
}

#[test]
fn a_diff_applies_and_an_undo_restores_whatever_the_files_are_like() {
    in_each_workspace("", |project| {
        let files: [(&str, &[u8]); 4] =
            [("latin", b"caf\xe9\nx\n"), ("crlf", b"a\r\nx\r\n"), ("bare end", b"a\rb\nx"), ("tool", b"x\n")];
        files.iter().for_each(|(path, content)| project.write(path, content));
        project.commit("odd");
        project.ok(r#"run 'sed -i s/x/y/ latin crlf "bare end"; chmod +x tool; ln -s tool link; touch empty; rm README'"#);
        assert_eq!(project.ok("diff 1 --stat").lines().last(), Some("7 files, +4 -4"));
        for arguments in ["diff", "diff 1"] {
            project.write("../patch", project.command(arguments).output().unwrap().stdout);
            project.git("apply --cached --check ../patch");
        }
        project.take_work();
        project.ok("undo 1 --all");
        project.take_work();
        assert_eq!(
            [project.git("status --short"), project.git("diff :/odd"), project.ok("diff")],
            ["", "", ""]
        );
    });
}

#[test]
fn in_the_shared_workspace_diff_shows_only_the_teams_uncommitted_changes() {
    let project = project_with("shared", "", obedient);
    project.ok("run 'sed -i s/^2$/two/ lines'");
    project.commit("first");
    project.write("README", "mine\n");
    project.ok("run 'yourself: sed -i s/^9$/nine/ lines'");
    let diff = project.ok("diff");
    let changed: Vec<&str> = diff.lines().skip(3).filter(|line| line.starts_with(['+', '-'])).collect();
    assert_eq!(changed, ["-9", "+nine"]);
    has(&project.fails(1, "merge"), "your own files");
}

#[test]
fn rejected_work_goes_back_to_its_author_who_starts_from_all_that_has_landed() {
    in_each_workspace("", |project| {
        project.ok("run 'echo a > a'");
        project.ok("spawn bob");
        project.ok("task add 'echo b > b' --for bob");
        project.settle();
        has(&project.ok("task reject 1 'cat b >> a'"), "back to alice");
        project.settle();
        has(project.server.last("alice").input(), "already");
        assert_eq!((project.result_in("a"), text(&project.task(1)["owner"])), ("a\nb\n".into(), "alice"));

        project.ok("undo 1 --all");
        assert_eq!([project.result_in("a"), project.result_in("b")], ["", "b\n"]);
        has(&project.fails(1, "task reject 1 again"), "only a completed task");
        project.ok("task release 1");
        project.settle();
        assert_eq!(project.result_in("a"), "b\n");
        project.ok("undo 1 --all");
        assert_eq!(project.result_in("a"), "");
    });
}

#[test]
fn review_steps_through_what_the_user_has_not_accepted() {
    in_each_workspace("", |project| {
        project.ok("run 'echo a > a + echo b > b + echo c > c + echo d > d'");
        let review = project.run_with_input("review", b"a\nr\necho better > b\nu\ns\n");
        has(&review.stdout, "+c\n");
        has(&review.stdout, "Still unreviewed: 1 task");
        project.ok("run");
        assert_eq!(["a", "b", "c"].map(|path| project.result_in(path)), ["a\n", "better\n", ""]);
        let left: Value = list(&project.json("review")).iter().map(|task| task["id"].clone()).collect();
        assert_eq!(left, json!([2, 4]));
    });
}

#[test]
fn an_undo_that_is_run_again_after_a_kill_takes_out_nothing_more() {
    in_each_workspace("", |project| {
        project.write("lines", format!("x\nx\nx\n{TEN_LINES}"));
        project.commit("three");
        project.ok("run 'sed -i 1ix lines'");
        project.ok("task reject 1 'sed -i s/^5$/five/ lines; sed -i s/five/FIVE/ lines'");
        project.ok("run");
        project.edit("lines", "9\n", "mine\n");
        project.crash_at("undo.done");
        project.fails(-1, "undo 1 --all");
        project.ok("undo 1 --all");
        assert_eq!(project.result_in("lines"), format!("x\nx\nx\n{}", TEN_LINES.replace("9", "mine")));
    });
}

#[test]
fn a_file_that_is_saved_while_an_undo_waits_is_left_alone() {
    let project = project_with("shared", "", obedient);
    project.ok("run 'sed -i s/^2$/two/ lines'");
    project.write("other", "so that the undo takes a snapshot\n");
    let board = std::fs::File::open(project.root.join(".tasks/.lock")).unwrap();
    board.lock().unwrap();
    let undo = project.start("undo 1 --all");
    await_that("it has looked at the files", || project.ok("snapshots").contains("before an undo"));
    project.append("lines", "mine\n");
    drop(board);
    has(&finish(undo).stderr, "lines was changed just now");
    assert_eq!(project.read("lines"), TEN_LINES.replace("2", "two") + "mine\n");
    project.settle();
}

#[test]
fn a_file_that_a_command_names_is_in_doubt_if_it_was_written_late_and_a_file_tools_never() {
    let late = bash(&format!("sleep 1.1; {HOLD}; sed -i s/^2$/two/ lines"));
    let project = project_with("shared", "", alice([write("new", "x\n"), late, complete(1)]));
    project.begin("job");
    project.await_hold();
    project.append("lines", "mine\n");
    project.end_hold();
    project.settle();
    has(&project.fails(1, "undo 1"), "saved meanwhile: lines (during");
    has(&project.ok("why lines:11"), "may be your own edit");
    project.ok("undo 1 --keep lines");
    assert!(project.read("new").is_empty() && project.read("lines").ends_with("mine\n"));
}

#[test]
fn a_change_that_is_stashed_does_not_count_as_undone() {
    let project = project_with("shared", "", obedient);
    project.ok("run 'sed -i s/^2$/two/ lines; echo a > a'");
    project.git("stash");
    has(&project.fails(1, "undo 1 --all"), "lines does not hold");
    assert_eq!((project.read("a"), text(&project.task(1)["status"])), ("a\n".into(), "completed"));
}

#[test]
fn merged_work_can_be_seen_and_undone_after_the_teams_branch_is_deleted() {
    let project = project_with("worktree", "", obedient);
    project.ok("run 'echo a > a'");
    project.ok("merge");
    project.git("branch -d team/main");
    has(&project.ok("diff 1"), "+a");
    project.write("a", "mine\n");
    has(&project.fails(0, "undo 1"), "uncommitted edits in a");
    assert_eq!([project.result_in("a"), project.read("a")], ["", "mine\n"]);
}
