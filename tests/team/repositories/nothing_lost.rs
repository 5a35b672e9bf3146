//! What a member can do that would leave work behind, or bring along what is not its work.

use super::*;

fn job(command: &str) -> Reply {
    call("background_run", json!({"command": command}))
}

fn aside_files(project: &Project) -> String {
    project.shell("for b in $(git for-each-ref --format='%(refname)' refs/heads/team/aside); do git diff --name-only main $b; done | sort")
}

#[test]
fn the_job_of_a_cancelled_task_is_stopped() {
    let project =
        repository("", alice([job(&format!("{HOLD}; touch unwanted")), say("waiting"), bash("ls")]));
    project.begin("unwanted");
    project.await_hold();
    project.await_requests("alice", 2);
    project.ok("task cancel 1");
    project.ok("send alice look");
    project.await_heard("alice", "stopped, because its task is no longer yours");
    project.end_hold();
    project.run("wait --timeout 1m");
    assert_eq!(project.landed_paths(), "");
}

#[test]
fn a_cancelled_tasks_work_is_named_while_its_member_rests() {
    let project = repository("", alice([bash("touch half")]));
    project.begin("job");
    project.settle_with(3);
    project.ok("task cancel 1");
    has(&project.printed("wait"), "whatever alice did on it is in .worktrees/alice");
}

#[test]
fn a_check_does_not_pass_on_a_file_that_a_job_has_mended_meanwhile() {
    let mend =
        job(r#"until test -e "$OUTSIDE/held"; do sleep 0.01; done; echo good > state; touch "$OUTSIDE/go""#);
    let work = bash("echo bad > state").then(mend).then(complete(1));
    let project = repository(
        &check(&format!("{HOLD}; grep good state")),
        alice([work, complete(1), bash("git add state").then(complete(1))]),
    );
    project.land("job");
    project.told("alice")[2..4].iter().for_each(|told| has(told, "state changed during a check"));
    assert_eq!(project.landed("state"), "good");
}

#[test]
fn an_ignored_file_that_the_member_wrote_is_pointed_out() {
    let work = write("src/build/new.py", "x").then(complete(1));
    let project = repository("", alice([work, bash("git add -f src/build").then(complete(1))]));
    project.write(".gitignore", "build/\n");
    project.commit("ignore");
    project.land("job");
    has(&project.told("alice")[1], "git ignores src/build/new.py");
    assert_eq!(project.landed_paths(), "src/build/new.py");
}

#[test]
fn work_on_a_side_branch_is_pointed_out_and_outlasts_the_checkout_with_every_stash() {
    let work = "git switch -qc side; touch a; git add a; git commit -qm a; git switch -q -
        for file in b c; do touch $file; git add $file; git stash -q; done";
    let project = repository("", alice([bash(work).then(complete(1))]));
    project.begin("job");
    project.settle_with(3);
    has(&project.told("alice")[1], "The branch side has work that would not land");
    project.ok("stop alice");
    project.ok("remove alice");
    assert_eq!(aside_files(&project), "a\nb\nc");
}

#[test]
fn git_add_does_not_land_what_setup_made() {
    let settings = "[worktree]\ncopy = ['local.env']\nsetup = 'touch setup.log'";
    let project = repository(settings, commands(&["touch new; git add -A; git commit -qm all"]));
    project.write("local.env", "SECRET=1");
    project.land("job");
    assert_eq!(project.landed_paths(), "new");
    assert_eq!(project.read(".worktrees/alice/local.env"), "SECRET=1");
}

#[test]
fn a_copied_link_brings_the_ignored_file_that_it_leads_to() {
    let project = repository("[worktree]\ncopy = ['.env']", commands(&["cat .env"]));
    project.write(".gitignore", ".env*\n");
    project.commit("ignore");
    project.shell("echo A=1 > .env.local; ln -s .env.local .env");
    project.land("job");
    has(&project.told("alice")[0], "A=1");
}

#[test]
fn a_refusing_hooks_report_does_not_land_and_post_commit_sees_nothing_unchecked() {
    let project =
        repository("", alice([bash("touch bad").then(complete(1)), bash("mv bad good").then(complete(1))]));
    project.write_script(".git/hooks/pre-commit", "if test -e bad; then touch report; exit 1; fi");
    project.write_script(".git/hooks/post-commit", r#"touch "$OUTSIDE/pushed""#);
    project.land("job");
    assert_eq!(project.landed_paths(), "good");
    assert!(!project.dir.join("outside/pushed").exists());
}

#[test]
fn a_member_that_breaks_its_repository_is_not_wedged() {
    for damage in ["rm -rf .git; git init -q", "git checkout -q --orphan new"] {
        let project = repository("", move |request| match claimed(request) {
            Some(1) => bash(&format!("touch precious; {damage}")),
            Some(task) => bash("touch two").then(complete(task)),
            None => say("done"),
        });
        project.begin("one");
        project.settle_with(3);
        project.ok("task cancel 1");
        project.land("two");
        assert_eq!(project.landed_paths(), "two", "{damage}");
        has(&project.printed("status"), "work is ");
    }
}

#[test]
fn a_merge_that_the_user_undoes_stays_on_a_branch_and_one_that_they_amend_stays_amended() {
    let project = repository("", commands(&["touch one", "touch two secret"]));
    project.land("one");
    project.ok("merge");
    project.git("reset -q --hard ORIG_HEAD");
    project.land("two");
    assert_eq!(aside_files(&project), "one");
    has(&project.printed("status"), "team/aside/undone-");

    project.shell("git merge -q team/main; git rm -q secret; git commit -q --amend --no-edit");
    project.ok("merge");
    assert_eq!(project.git("ls-files one two secret"), "two");
    assert_eq!(aside_files(&project), "one");
}

#[test]
fn a_renamed_branch_is_still_followed() {
    let project = repository("", commands(&["touch one", "ls"]));
    project.land("one");
    project.shell("git branch -m trunk; touch newer; git add newer; git commit -qm newer");
    project.land("two");
    has(&project.told("alice")[2], "newer");
}
