//! What a landing publishes, what it refuses, and what it leaves alone.

use super::*;

#[test]
fn each_task_that_changed_something_is_one_commit_on_a_straight_line() {
    let two_commits = "touch a; git add a; git commit -qm first; touch b; git add b; git commit -qm second";
    let project = repository("", commands(&[two_commits, "true", "touch c"]));
    for subject in ["Add a and b", "Only look", "Add c"] {
        project.land(subject);
    }
    assert_eq!(project.landed_subjects(), "Add c\nAdd a and b");
    assert_eq!(project.git("rev-list --merges team/main"), "");
    has(&project.git("log --first-parent --format=%s team/work/task-1"), "second\nfirst");
}

#[test]
fn a_commit_has_the_result_the_trailers_and_the_users_identity() {
    let project = repository("", commands(&["touch new"]));
    project.land("Add a file");
    let show = |format: &str| project.git(&format!("log -1 '--format={format}' team/main"));
    has(&show("%B"), "Add a file\n\nresult of 1\n\n");
    assert_eq!(show("%(trailers:key=Task,key=Member)"), "Task: 1\nMember: alice");
    assert_eq!(show("%an %ae, %cn %ce"), "User user@example.org, User user@example.org");
}

#[test]
fn work_outside_a_task_is_named_after_its_instruction() {
    let project = repository("", |request| steps(request.step(), [write("greeting", "hello")]));
    project.ok("run 'Add a greeting\nMake it a friendly one.'");
    assert_eq!(project.landed_subjects(), "Add a greeting");
}

#[test]
fn what_a_check_leaves_never_lands_and_wedges_nothing() {
    let litter =
        "mkdir -p cache/deep; touch report cache/deep/$$; echo checked >> README; chmod -R a-w cache";
    let project = repository(&check(litter), commands(&["touch one", "touch two"]));
    project.land("one");
    project.land("two");
    assert_eq!(project.landed_paths(), "one\ntwo");
    project.shell("chmod -R u+w ..");
}

#[test]
fn what_a_failed_check_leaves_does_not_land_with_the_next_try() {
    let script = alice([bash("touch one").then(complete(1)), bash("touch two").then(complete(1))]);
    let project = repository(&check("touch report; echo checked >> README; test -e two"), script);
    project.land("job");
    assert_eq!(project.landed_paths(), "one\ntwo");
}

#[test]
fn what_a_job_writes_during_a_landing_stays() {
    let job = r#"until test -e "$OUTSIDE/held"; do sleep 0.01; done
        echo rows > results.csv; echo more >> README; touch "$OUTSIDE/go""#;
    let work = call("background_run", json!({"command": job})).then(bash("touch new")).then(complete(1));
    let project = repository(&check(HOLD), alice([work, bash("git add README").then(complete(1))]));
    project.land("job");
    has(&project.told("alice")[2], "README changed during a check");
    assert_eq!(project.landed_paths(), "README\nnew");
    assert_eq!(project.read(".worktrees/alice/results.csv"), "rows\n");
    assert_eq!(project.read(".worktrees/alice/README"), "hello\nmore\n");
    project.ok("stop alice");
    let folder = project
        .ok("remove alice")
        .split("is saved in ")
        .nth(1)
        .unwrap()
        .split(".\n")
        .next()
        .unwrap()
        .to_owned();
    assert_eq!(project.read(&format!("{folder}/results.csv")), "rows\n");
}

#[test]
fn a_task_cancelled_during_its_check_lands_neither_then_nor_later() {
    let project = repository(&check(HOLD), commands(&["touch unwanted", "touch wanted"]));
    project.begin("unwanted");
    project.await_hold();
    project.ok("task cancel 1");
    project.end_hold();
    project.run("wait --timeout 1m");
    assert_eq!(project.landed_paths(), "");
    project.land("wanted");
    assert_eq!(project.landed_paths(), "wanted");
}

#[test]
fn a_task_released_during_its_check_does_not_land() {
    let project = repository(&check(HOLD), alice([bash("touch new").then(complete(1))]));
    project.begin("job");
    project.await_hold();
    project.ok("task release 1");
    project.end_hold();
    project.settle_with(3);
    assert_eq!(project.landed_paths(), "");
}

#[test]
fn a_file_that_rightly_has_conflict_markers_lands() {
    let example = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> topic\n";
    let project = repository("", alice([write("guide.md", example).then(complete(1))]));
    project.land("job");
    assert_eq!(project.landed("guide.md"), example.trim_end());
}

#[test]
fn a_half_resolved_conflict_does_not_land() {
    let project = repository("", |request| match request.member.as_str() {
        "alice" => steps(
            request.replies(),
            [
                bash(&format!("echo hers > README; {HOLD}")).then(complete(1)),
                bash("sed -i '/^[<=]/d' README; git add README").then(complete(1)),
                bash("sed -i '/^>/d' README").then(complete(1)),
            ],
        ),
        "bob" => steps(request.replies(), [bash("echo his > README").then(complete(2))]),
        _ => say("done"),
    });
    let_bob_land_first(&project);
    has(&project.told("alice")[3], "README");
    let landed = project.landed("README");
    assert!(landed == "hers\nhis" || landed == "his\nhers", "{landed}");
}

#[test]
fn a_task_cannot_be_completed_from_another_branch() {
    let wander = bash("touch work; git add work; git commit -qm work; git switch -qc elsewhere HEAD~");
    let come_back = bash("git switch -q team/work/task-1");
    let project = repository("", alice([wander.then(complete(1)), come_back.then(complete(1))]));
    project.land("job");
    has(&project.told("alice")[1], "team/work/task-1");
    assert_eq!(project.landed_paths(), "work");
}

#[test]
fn a_task_cannot_be_completed_with_its_work_in_the_stash() {
    let stash = bash("echo hers > README; git stash -q");
    let project = repository("", alice([stash.then(complete(1)), bash("git stash pop").then(complete(1))]));
    project.land("job");
    has(&project.told("alice")[1], "stash");
    assert_eq!(project.landed("README"), "hers");
}

#[test]
fn the_leads_answer_is_printed_when_its_landing_needs_another_try() {
    let replies = [bash("touch one"), say("The answer is 42."), bash("touch two"), say("Fixed.")];
    let project = repository(&check("test -e two"), move |request| steps(request.replies(), replies.clone()));
    has(&project.ok("run go"), "The answer is 42.");
    assert_eq!(project.landed_paths(), "one\ntwo");
}

#[test]
fn run_exits_3_if_the_leads_work_never_lands() {
    let replies = [bash("touch one"), say("The answer is 42.")];
    let project = repository(&check("false"), move |request| steps(request.replies(), replies.clone()));
    let ran = project.run("run go");
    assert_eq!(ran.code, 3, "{ran:#?}");
    has(&ran.stdout, "The answer is 42.");
    assert_eq!(project.landed_paths(), "");
}

#[test]
fn mail_reaches_the_lead_during_a_check_even_after_the_user_commits() {
    let project = repository(&check(HOLD), commands(&["touch new"]));
    project.begin("job");
    project.await_hold();
    project.git("commit -q --allow-empty -m mine");
    project.ok("send lead 'how is it going?'");
    project.await_heard("lead", "how is it going?");
    project.end_hold();
    project.settle();
    assert_eq!(project.landed_paths(), "new");
}

#[test]
fn mail_reaches_a_member_that_waits_for_its_turn_to_land() {
    let project = repository(&check(HOLD), |request| match (claimed(request), request.task()) {
        (Some(task), _) => write(&request.member, "x").then(complete(task)),
        (None, Some(task)) if !has_completed(request) => complete(task),
        _ => say("done"),
    });
    project.begin("hers");
    project.await_hold();
    project.ok("task add his --for bob");
    project.ok("spawn bob");
    await_that("bob has called complete_task", || {
        let journal = project.lines(".team/members/bob/journal.jsonl");
        journal.iter().any(|record| record["record"] == "call" && record["tool"] == "complete_task")
    });
    project.ok("send bob 'one more thing'");
    project.await_heard("bob", "one more thing");
    project.end_hold();
    project.settle();
    assert_eq!(project.landed_paths(), "alice\nbob");
}

#[test]
fn a_landing_is_finished_after_every_process_dies_during_its_check() {
    let project = repository(&check(HOLD), commands(&["touch new"]));
    project.begin("job");
    project.await_hold();
    project.processes().into_iter().for_each(|pid| signal(pid, SIGSTOP));
    await_that("every process is gone", || {
        project.processes().into_iter().inspect(|pid| signal(*pid, SIGKILL)).count() == 0
    });
    project.end_hold();
    project.ok("run --timeout 1m");
    assert_eq!(project.landed_subjects(), "job");
    project.git("fsck");
}
