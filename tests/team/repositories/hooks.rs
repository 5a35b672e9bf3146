//! The user's hooks apply to the commit that lands.

use super::*;

#[test]
fn a_hook_may_use_the_stash() {
    let project = repository("", commands(&["echo hers > README"]));
    let hook = r#"git stash store -q "$(git stash create)" && git stash drop -q && echo > "$OUTSIDE/ran""#;
    project.write_script(".git/hooks/pre-commit", hook);
    project.land("job");
    assert_eq!(project.landed("README"), "hers");
    assert_eq!(project.read("../outside/ran"), "\n");
}

#[test]
fn hooks_in_an_ignored_folder_are_run() {
    let project = repository("", commands(&["touch new"]));
    project.write(".git/info/exclude", ".hooks\n");
    project.write_script(".hooks/pre-commit", "echo lint says no; exit 1");
    project.git("config core.hooksPath .hooks");
    project.begin("job");
    project.settle_with(3);
    has(&project.told("alice")[1], "lint says no");
    assert_eq!(project.landed_paths(), "");
}

#[test]
fn pre_commit_sees_what_the_member_committed_without_it() {
    let project = repository("", commands(&["touch secret; git add secret; git commit -qnm sneak"]));
    project.write_script(".git/hooks/pre-commit", "! git diff --cached --name-only | grep secret");
    project.begin("job");
    project.settle_with(3);
    assert_eq!(project.landed_paths(), "");
}

#[test]
fn a_refused_subject_goes_back_to_the_member_who_can_change_it() {
    let rename = call("task_update", json!({"task_id": 1, "subject": "feat: greet"}));
    let project = repository("", alice([bash("touch new").then(complete(1)), rename.then(complete(1))]));
    let hook = r#"head -1 "$1" | grep -q '^feat: ' || { echo start with feat; exit 1; }"#;
    project.write_script(".git/hooks/commit-msg", hook);
    project.land("greet");
    has(&project.told("alice")[1], "start with feat");
    assert_eq!(project.landed_subjects(), "feat: greet");
}

#[test]
fn what_a_hook_reformats_is_what_is_checked_and_lands() {
    let project = repository(&check("grep -q LOUD words"), commands(&["echo loud > words", "touch other"]));
    project.write_script(".git/hooks/pre-commit", "sed -i s/loud/LOUD/ words && git add words");
    project.land("one");
    assert_eq!(project.landed("words"), "LOUD");
    project.land("two");
    assert_eq!(project.git("diff --name-only team/main~ team/main"), "other");
}
