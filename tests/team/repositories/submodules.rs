//! Submodules are there for the member, and its edits in them are never dropped.

use super::*;

fn with_submodule(settings: &str, work: &[&str]) -> Project {
    add_submodule(repository(settings, commands(work)))
}

fn add_submodule(project: Project) -> Project {
    project.write("../kit/kit.h", "first\n");
    project.shell(
        r#"git config --global protocol.file.allow always
        git config --global user.name User; git config --global user.email user@example.org
        (cd ../kit; git init -qb main; git add .; git commit -qm kit)
        git submodule add -q "$(dirname "$PWD")/kit" vendor/kit"#,
    );
    project.commit("vendor");
    project
}

#[track_caller]
fn landed_header(project: &Project) -> String {
    let gitlink = project.git("rev-parse team/main:vendor/kit");
    project.git(&format!("-C vendor/kit show {gitlink}:kit.h"))
}

#[test]
fn a_check_finds_the_submodule() {
    let project = with_submodule(&check("test -f vendor/kit/kit.h"), &["touch new"]);
    project.land("job");
    assert_eq!(project.landed_paths(), "new");
}

#[test]
fn submodule_update_works_in_the_sandbox() {
    let work =
        "git submodule -q deinit -f vendor/kit && git submodule -q update --init && cat vendor/kit/kit.h";
    let project = with_submodule("", &[work]);
    project.land("job");
    has(&project.told("alice")[0], "first\n[exit code 0]");
}

#[test]
fn an_edit_lands_as_a_commit_in_the_users_submodule_and_status_says_so() {
    let project = with_submodule("", &["echo second > vendor/kit/kit.h"]);
    project.land("job");
    project.git("-C vendor/kit gc -q --prune=now");
    assert_eq!(landed_header(&project), "second");
    assert_eq!(project.read("vendor/kit/kit.h"), "first\n");
    has(&project.ok("status"), "vendor/kit");
}

#[test]
fn an_edit_reaches_another_member_with_submodule_recurse() {
    let project = with_submodule("", &["echo second > vendor/kit/kit.h", "cp vendor/kit/kit.h seen"]);
    project.git("config submodule.recurse true");
    project.ok("spawn bob");
    project.land("edit");
    project.ok("task add look --for bob");
    project.settle();
    assert_eq!(project.landed("seen"), "second");
    assert_eq!(landed_header(&project), "second");
}

#[test]
fn taking_one_side_of_a_conflict_drops_no_edit_and_merge_updates_the_users_copy() {
    let merge_as_told =
        |told: &str| bash(&format!("cd vendor/kit; {} --no-edit", told.split('`').nth(1).unwrap()));
    let project =
        add_submodule(repository("", move |request| match (request.member.as_str(), request.replies()) {
            ("alice", 0) => bash(&format!("touch vendor/kit/hers; {HOLD}")).then(complete(1)),
            ("alice", 1) => bash("git add vendor/kit").then(complete(1)),
            ("alice", 2) => merge_as_told(request.result()).then(complete(1)),
            ("bob", 0) => bash("touch vendor/kit/his").then(complete(2)),
            _ => say("done"),
        }));
    let_bob_land_first(&project);
    project.git("config submodule.recurse true");
    project.ok("merge");
    assert_eq!(project.shell("ls vendor/kit"), "hers\nhis\nkit.h");
}
