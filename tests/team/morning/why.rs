//! `why`.

use super::*;

#[test]
fn why_names_the_goal_task_member_check_and_words_behind_a_line_that_has_moved() {
    in_each_workspace("check = 'test -e lines'", |project| {
        project.ok("run 'sed -i s/^5$/five/ lines + sed -i 1d lines'");
        project.ok("run 'yourself: sed -i s/^9$/nine/ lines'");
        project.edit("lines", "2\n", "mine\nmine too\n2\n");
        project.ok("reset");

        let origin = &project.json("why lines:6")["changes"][0];
        let facts = ["goal", "task", "member", "checks", "said", "result"].map(|key| origin[key].clone());
        assert_eq!(json!(facts), json!([1, 1, "alice", ["test -e lines"], "Now for task 1.", "result of 1"]));
        let own = &project.json("why lines:10:3")["changes"][0];
        assert_eq!(
            json!(["goal", "task", "member", "said"].map(|key| &own[key])),
            json!([2, null, "lead", "I do it myself."])
        );
        for line in [1, 3] {
            has(&project.ok(&format!("why lines:{line}")), "No member's change");
        }
        assert_eq!(list(&project.json("why lines")["changes"]).len(), 3);
        has(&project.fails(2, "why lines:99"), "has 11 lines");
        has(&project.fails(2, "why nowhere:1"), "no file nowhere");
    });
}

#[test]
fn why_and_undo_work_before_a_merge_and_after_a_squash() {
    let project = project_with("worktree", "", obedient);
    project.ok("run 'echo a > a + echo b >> lines'");
    has(&project.ok("why a:1"), "a:1 (as on team/main): a");
    project.ok("merge --squash");
    project.ok("reset");
    project.git("gc -q --prune=now");
    assert_eq!(project.json("why lines:11")["changes"][0]["task"], 2);
    project.ok("undo 2");
    assert_eq!([project.result_in("lines"), project.result_in("a")], [TEN_LINES, "a\n"]);
}

#[test]
fn a_line_is_followed_through_a_members_rename() {
    in_each_workspace("", |project| {
        project.ok("run 'sed -i s/^5$/five/ lines + mv lines moved; echo end >> moved'");
        let task = |line| project.json(&format!("why moved:{line}"))["changes"][0]["task"].clone();
        assert_eq!(json!([1, 5, 11].map(task)), json!([null, 1, 2]));
    });
}
