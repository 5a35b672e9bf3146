//! `task import` of other tools' plans.

use crate::prelude::*;

/// A line for each task: its state, the first word of its subject, and what it waits for. Then the notes.
#[track_caller]
fn import(content: &str, flags: &str) -> (Vec<String>, String) {
    let project = Project::new(worker).with_files(&[("plan", content)]);
    let output = project.run(&format!("task import plan {flags}"));
    assert_eq!(output.code, 0, "{}", output.stderr);
    let row = |id: &str| {
        let task = project.task(id.parse().unwrap());
        let word = text(&task["subject"]).split(' ').next().unwrap();
        format!("{id} {} {word} {}", text(&task["status"]), task["blockedBy"])
    };
    (output.stdout.lines().map(row).collect(), output.stderr)
}

const SPEC_KIT: &str = "# Tasks: Albums\n\n## Format\n\n- **[P]**: can run in parallel\n\n<!--\n- [ ] T000 sample\n-->\n\
    ## Phase 1\n\n- [X] T001 Make folders\n- [ ] T002 [P] Lint\n- [ ] T003 [P] Format\n- [ ] T004 [P] Hooks (depends on T002)\n\n\
    ## Phase 2\n\n- [ ] T005 [P] [US1] Model\n- [ ] T006 [US1] Service\n\n## Notes\n\n- Commit often\n";

#[test]
fn spec_kit_goes_in_order_but_for_its_parallel_marks() {
    let (tasks, notes) = import(SPEC_KIT, "");
    assert_eq!(
        tasks,
        [
            "1 completed T001 []",
            "2 pending T002 [1]",
            "3 pending T003 [1]",
            "4 pending T004 [1,2]",
            "5 pending T005 [2,3,4]",
            "6 pending T006 [5]"
        ]
    );
    has(&notes, "bullets with no box are no tasks (2 lines");
    assert_eq!(import(&format!("\u{feff}{}", SPEC_KIT.replace('\n', "\r\n")), "").0, tasks);
}

#[test]
fn a_dry_run_shows_the_graph_and_leaves_nothing() {
    let project = Project::new(worker).with_files(&[("tasks.md", SPEC_KIT)]);
    let shown = project.ok("task import tasks.md --dry-run");
    super::has_in_order(&shown, &["T005", "after #2, #3, #4", "6 tasks, 5 open, 2 ready at once"]);
    assert_eq!(list(&project.json("task import tasks.md --dry-run")).len(), 6);
    assert_eq!(std::fs::read_dir(&project.root).unwrap().count(), 1);
}

#[test]
fn kiro_has_parts_begun_items_and_optional_ones() {
    let plan = "# Implementation Plan\n\n- [x] 1. Set up\n  - _Requirements: 1.1_\n\n- [-] 2. Models\n- [-] 2.1 User\n  - Write it\n\
        - [ ]* 2.2 Tests\n- [ ] 2.3 Album\n\n- [ ] 3. Routes\n  - [x] 3.1 List\n- [ ] 4. Wire up\n";
    let expected = [
        "1 completed 1. []",
        "2 pending 2. [3,5]",
        "3 pending 2.1 [1]",
        "4 pending 2.2 [3]",
        "5 pending 2.3 [3]",
        "6 completed 3. [7]",
        "7 completed 3.1 [5]",
        "8 pending 4. [5,7]",
    ];
    assert_eq!(import(plan, "").0, expected);
}

#[test]
fn taskmaster_has_tags_subtasks_and_many_words_for_a_state() {
    let plan = json!({"old": {"tasks": [{"id": 1, "title": "Other"}]}, "master": {"tasks": [
        {"id": 7, "title": "Base", "status": "done", "subtasks": [{"id": 1, "title": "Left", "status": "pending"}]},
        {"id": "8", "title": "Api", "status": "in-progress", "dependencies": [7], "subtasks": [
            {"id": 1, "title": "Get", "status": "review"}, {"id": 2, "title": "Put", "dependencies": [1, "7.1"]}]},
        {"id": 9, "title": "Later", "status": "deferred", "dependencies": ["8"]},
    ]}}).to_string();
    let (tasks, notes) = import(&plan, "");
    assert_eq!(
        tasks,
        [
            "1 completed Base [2]",
            "2 completed Left []",
            "3 pending Api [1,4,5]",
            "4 pending Get [1]",
            "5 pending Put [1,2,4]",
            "6 cancelled Later [3]"
        ]
    );
    has(&notes, "--tag takes another: old");
    assert_eq!(import(&plan, "--tag old").0, ["1 pending Other []"]);
}

#[test]
fn beads_goes_by_priority_and_only_some_links_block() {
    let link = |kind: &str, id: &str| json!({"depends_on_id": id, "type": kind});
    let issues = [
        json!({"id": "b-1", "title": "Epic", "status": "open", "issue_type": "epic", "priority": 3}),
        json!({"id": "b-2", "title": "Part", "status": "in_progress", "priority": 1, "dependencies": [link("parent-child", "b-1"), link("Blocks", "b-3"), link("related", "b-5"), link("needs", "b-5")]}),
        json!({"id": "b-3", "title": "Bug", "status": "closed", "priority": 0, "updated_at": "2026-02-01"}),
        json!({"id": "b-3", "title": "Bug", "status": "open", "priority": 0, "updated_at": "2026-01-01"}),
        json!({"id": "b-4", "title": "Gone", "status": "tombstone"}),
        json!({"id": "b-5", "title": "Idea", "status": "open", "priority": 4}),
    ];
    let (tasks, notes) = import(&issues.map(|issue| format!("{issue}\n")).concat(), "");
    assert_eq!(
        tasks,
        ["1 completed Bug []", "2 pending Part [1]", "3 pending Epic [2]", "4 pending Idea []"]
    );
    super::has_in_order(&notes, &["2 lines left out", "b-2 does not wait for b-5"]);
}

#[test]
fn a_plain_list_has_no_order_and_its_finished_items_are_no_work() {
    let list = "# Plan\n\nSome prose.\n---\n* [ ] 解析\n  with care\n  - a remark\n\t1. [X] lexer\n2) [] [docs](a.md)\n```\n- [ ] not this\n```\n";
    assert_eq!(
        import(list, "").0,
        ["1 pending 解析 [2]", "2 completed lexer []", "3 pending [docs](a.md) []"]
    );
    assert_eq!(import("Title\n1. one\n2. two", "").0, ["1 pending one []", "2 pending two []"]);
    assert_eq!(import("- [~] a\n- b\n- [ ] c ✅ DONE\n", "").0, ["1 pending a []", "2 completed c []"]);
    assert_eq!(
        import("Done\n====\n## March\n- a\n\n---\n# Next\n- b\n\n---\n", "").0,
        ["1 completed a []", "2 pending b []"]
    );
}

#[test]
fn a_state_that_may_mean_done_is_refused() {
    let plan = json!({"tasks": [{"id": 1, "title": "a"}, {"id": 2, "title": "b", "status": "shipped?"}]});
    let project = Project::new(worker).with_files(&[("tasks.json", &plan.to_string())]);
    has(&project.fails(2, "task import tasks.json"), "task 2 has the status 'shipped?'");
    assert!(project.task(1).is_null());
}

#[test]
fn an_empty_box_is_open_whatever_it_is_about_unless_it_is_struck_out() {
    let plan = "- [ ] a shows ✅\n- [ ] b tab (Completed)\n- [ ] c state: CLOSED\n- [ ] ~~d~~ Removed\n- [-] e (SKIPPED)\n- [-] f deleted rows\n";
    let (tasks, notes) = import(plan, "");
    assert_eq!(
        tasks,
        [
            "1 pending a []",
            "2 pending b []",
            "3 pending c []",
            "4 cancelled ~~d~~ []",
            "5 cancelled e []",
            "6 pending f []"
        ]
    );
    has(&notes, "may say that they are over (3 lines: 1, 2, 3)");
    let project = Project::new(worker).with_files(&[("a.md", "- [ ] a\n  - [v] b\n")]);
    has(&project.fails(2, "task import a.md"), "a.md:2: `[v]` is neither");
}

#[test]
fn rules_fences_and_comments_neither_hide_a_task_nor_make_one() {
    for plan in [
        "---\n# Sprint\n- [ ] a\n---\n- [ ] b\n",
        "---\ntags:\n- x\n---\n- a\n- b\n",
        "- [ ] a\n\n---\n## Later\n<!--\n- [ ] no\n-->\n````\n```\n- [ ] no\n````\n- [ ] b\n\n---\n",
        "- [ ] a\n  ```\nless indented\n  ```\n- [ ] b\n",
        "- [ ] a\n  ```\n  never closed\n- [ ] b\n",
        "- [ ] a\n<details>\n<!--\n- [ ] no\n-->\n```\n- [ ] no\n```\n</details>\n- [ ] b\n",
    ] {
        let tasks: Vec<String> = import(plan, "").0.iter().map(|row| row.replace(" []", "")).collect();
        assert_eq!(tasks, ["1 pending a", "2 pending b"], "{plan}");
    }
}

#[test]
fn spec_kit_keeps_a_dependency_on_a_neighbour_and_names_one_that_it_cannot() {
    let (tasks, notes) =
        import("- [ ] T001 [P] a (depends on T002)\n- [ ] T002 [P] b (depends on T099)\n", "");
    assert_eq!(tasks, ["1 pending T001 [2]", "2 pending T002 []"]);
    has(&notes, "does not wait for T099");
    assert_eq!(
        import("### T001: A\n- [ ] a\n### T002: B\n- [ ] b\n", "").0,
        ["1 pending a []", "2 pending b [1]"]
    );
}

#[test]
fn what_is_blocked_or_put_off_is_neither_ready_nor_done() {
    let issue = |id: &str, status: &str, links: &[(&str, &str)]| {
        let links: Vec<Value> =
            links.iter().map(|(kind, id)| json!({"depends_on_id": id, "type": kind})).collect();
        let kind = if id.starts_with('E') { "epic" } else { "task" };
        format!(
            "{}\n",
            json!({"id": id, "title": id, "status": status, "issue_type": kind, "dependencies": links})
        )
    };
    let issues = [
        issue("Einner", "open", &[("parent-child", "Eouter")]),
        issue("Eouter", "open", &[("blocks", "first")]),
        issue("leaf", "blocked", &[("parent-child", "Einner")]),
        issue("first", "open", &[]),
        issue("Eother", "open", &[]),
        issue("shut", "closed", &[("parent-child", "Eother")]),
        issue("later", "deferred", &[("parent-child", "Eother")]),
        issue("stuck", "blocked", &[]),
    ];
    let (tasks, notes) = import(&issues.concat(), "");
    let expected = [
        "1 pending Einner [3,4]",
        "2 pending Eouter [1,4]",
        "3 pending leaf [4]",
        "4 pending first []",
        "5 cancelled Eother [6]",
        "6 completed shut []",
        "7 cancelled later []",
        "8 cancelled stuck []",
    ];
    assert_eq!(tasks, expected);
    has(&notes, "3 tasks: put off or blocked");
}

#[test]
fn a_tag_that_chooses_nothing_is_said() {
    let project = Project::new(worker);
    for plan in ["- [ ] one\n", r#"{"tasks": [{"id": 1, "title": "one"}]}"#] {
        project.write("plan", plan);
        has(&project.fails(0, "task import plan --tag nope"), "--tag is not used");
    }
    project.write("plan", r#"{"mine": {"tasks": [{"id": 1, "title": "one"}]}}"#);
    lacks(&project.fails(0, "task import plan --tag mine"), "--tag is not used");
}
