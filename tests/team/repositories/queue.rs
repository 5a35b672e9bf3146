//! Several checks at once, each stacked on the one ahead.

use super::*;

const MEMBERS: [&str; 3] = ["alice", "bob", "carol"];
/// It logs the files that it sees, waits for its member's go, and fails on a file named `bad`.
const CHECK: &str = r#"echo $TEAM_MEMBER: $(ls | grep -v 'README\|toml') >> "$OUTSIDE/checks"
    until test -e "$OUTSIDE/go-$TEAM_MEMBER"; do sleep 0.02; done; ! test -e bad"#;

fn team(settings: &str, work: &[&str]) -> Project {
    repository(&format!("check_slots = 3\n{settings}\n{}", check(CHECK)), commands(work))
}

impl Project {
    /// Gives the next task to a new member, and waits until that has come so far in the queue.
    #[track_caller]
    fn enqueue(&self, member: &str, stage: &str) {
        self.ok(&format!("task add 'work of {member}' --for {member}"));
        self.ok(&format!("spawn {member}"));
        self.await_stage(member, stage);
        if stage == "checking" {
            await_that("its check has begun", || self.read("../outside/checks").contains(member));
        }
    }

    #[track_caller]
    fn await_stage(&self, member: &str, stage: &str) {
        await_that(&format!("{member} is {stage}"), || {
            list(&self.json("status")["queue"])
                .iter()
                .any(|entry| entry["member"] == member && entry["stage"] == stage)
        });
    }

    fn go(&self, member: &str) {
        self.write(&format!("../outside/go-{member}"), "");
    }

    fn checks_of(&self, member: &str) -> Vec<String> {
        let own = |line: &str| Some(line.strip_prefix(member)?.trim_start_matches([':', ' ']).to_owned());
        self.read("../outside/checks").lines().filter_map(own).collect()
    }
}

#[test]
fn checks_run_side_by_side_and_land_in_order_as_they_were_checked() {
    let project = team("", &["touch a", "touch b", "touch c", "touch d"]);
    MEMBERS.iter().for_each(|member| project.enqueue(member, "checking"));
    project.enqueue("dave", "waiting");
    project.go("carol");
    project.go("bob");
    project.await_stage("carol", "passed");
    has(&project.ok("status"), "Landing: #1 checking, #2 ");
    assert_eq!(project.landed_subjects(), "");
    project.go("alice");
    project.go("dave");
    project.settle();
    assert_eq!(project.read("../outside/checks"), "alice: a\nbob: a b\ncarol: a b c\ndave: a b c d\n");
    assert_eq!(project.landed_subjects(), "work of dave\nwork of carol\nwork of bob\nwork of alice");
    assert_eq!(project.git("diff --name-only team/main~2 team/main~1"), "c");
    assert_eq!(project.json("status")["queue"], json!([]));
}

#[test]
fn a_failure_on_work_that_does_not_land_counts_for_nothing() {
    let project = team("", &["echo unchecked > bad", "touch b", "touch c"]);
    MEMBERS.iter().for_each(|member| project.enqueue(member, "checking"));
    project.go("bob");
    project.await_stage("bob", "failed");
    project.go("alice");
    project.await_completed(2);
    project.go("carol");
    project.settle_with(3);
    assert_eq!(project.checks_of("bob"), ["b bad", "b"]);
    assert_eq!(project.checks_of("carol").last().unwrap(), "b c");
    assert_eq!([1, 2, 3].map(|task| project.check_failures(task)), [1, 0, 0]);
    assert_eq!(project.landed_paths(), "b\nc");
    assert_eq!(project.git("log --format=%s team/work/task-2 team/work/task-3 -- bad"), "");
}

#[test]
fn a_failure_counts_once_those_ahead_have_landed_and_those_behind_go_round_it() {
    let project = team("", &["touch a", "touch bad", "touch c"]);
    MEMBERS.iter().for_each(|member| project.enqueue(member, "checking"));
    project.go("bob");
    await_that("carol is checked without bob", || project.checks_of("carol") == ["a bad c", "a c"]);
    assert_eq!(project.check_failures(2), 0);
    project.go("carol");
    project.go("alice");
    project.settle_with(3);
    assert_eq!(
        (project.checks_of("bob").len(), project.checks_of("carol").len(), project.check_failures(2)),
        (1, 2, 1)
    );
    assert_eq!(project.landed_paths(), "a\nc");
}

#[test]
fn a_conflict_with_one_ahead_is_only_heard_of_if_that_lands() {
    for (first, landed) in [("echo one > README", "one"), ("echo one > README; touch bad", "two")] {
        let project = team("", &[first, "echo two > README"]);
        project.enqueue("alice", "checking");
        project.enqueue("bob", "failed");
        project.go("bob");
        project.go("alice");
        project.settle_with(3);
        assert_eq!(project.landed("README"), landed);
        assert_eq!(project.told("bob").concat().contains("conflicts with what has landed"), landed == "one");
    }
}

#[test]
fn a_member_that_is_dead_or_frozen_holds_nobody_up() {
    for (slots, blow) in [(1, SIGKILL), (1, SIGSTOP), (3, SIGKILL), (3, SIGSTOP)] {
        let project = repository(
            &format!("check_slots = {slots}\n{}", check(CHECK)),
            commands(&["touch a", "touch b"]),
        );
        project.enqueue("alice", "checking");
        project.enqueue("bob", if slots == 1 { "waiting" } else { "checking" });
        let alice = project.pid("alice");
        project.kill("lead");
        signal(alice, blow);
        project.go("bob");
        project.await_completed(2);
        assert_eq!(project.landed_paths(), "b");
        signal(alice, SIGCONT);
        project.go("alice");
        project.ok("up --detach");
        project.settle();
        assert_eq!(project.landed_subjects(), "work of alice\nwork of bob");
        assert_eq!(project.checks_of("alice").last().unwrap(), "a b");
    }
}

#[test]
fn a_member_that_dies_on_a_stack_keeps_none_of_it() {
    for point in ["land.stacked", "land.hooked", "land.waiting"] {
        let project = team("", &["touch bad", "touch b"]);
        project.enqueue("alice", "checking");
        project.crash_at(point);
        project.go("bob");
        project.enqueue("bob", "failed");
        await_that("bob has died", || project.has_crashed());
        project.go("alice");
        project.settle_with(3);
        assert_eq!((project.landed_paths(), project.check_failures(2)), ("b".into(), 0), "{point}");
    }
}

#[test]
fn a_commit_of_the_users_has_the_whole_stack_checked_again() {
    let project = team("", &["touch a", "touch b", "touch c"]);
    MEMBERS[..2].iter().for_each(|member| project.enqueue(member, "checking"));
    project.write("mine", "");
    project.commit("mine");
    // Its start takes the commit in, which the stack lacks.
    project.enqueue("carol", "failed");
    MEMBERS.iter().for_each(|member| project.go(member));
    project.settle();
    assert_eq!(project.checks_of("alice"), ["a", "a mine"]);
    assert_eq!(project.checks_of("bob").last().unwrap(), "a b mine");
}

#[test]
fn nobody_is_stacked_on_work_that_has_yet_to_be_reviewed() {
    let project = team("review = 'user'", &["touch a", "touch b"]);
    MEMBERS[..2].iter().for_each(|member| project.enqueue(member, "checking"));
    MEMBERS.iter().for_each(|member| project.go(member));
    project.settle_with(3);
    assert_eq!(project.checks_of("bob"), ["b"]);
    list(&project.json("approvals"))
        .iter()
        .for_each(|request| drop(project.ok(&format!("approve {}", request["id"]))));
    project.settle();
    assert_eq!(project.landed_paths(), "a\nb");
    has(&project.read("../outside/checks"), ": a b\n");
}

#[test]
fn what_a_check_built_on_work_that_does_not_land_is_gone_before_the_next() {
    let building = format!("mkdir -p out; cp bad out; {CHECK} && ! test -e out/bad && test -e out/mine");
    let work = commands(&["touch bad", "mkdir out; touch b out/mine"]);
    let project = repository(&format!("check_slots = 3\n{}", check(&building)), work);
    project.write(".gitignore", "out\n");
    project.commit("ignore");
    MEMBERS[..2].iter().for_each(|member| project.enqueue(member, "checking"));
    MEMBERS.iter().for_each(|member| project.go(member));
    project.settle_with(3);
    assert_eq!((project.task(2)["status"].as_str(), project.check_failures(2)), (Some("completed"), 0));
}

#[test]
fn nobody_is_stacked_on_a_change_of_what_is_ignored_nor_with_a_job_running() {
    let job = call("background_run", json!({"command": "sleep 600", "server": true}));
    for (first, second) in [("echo out > .gitignore", bash("true")), ("true", job)] {
        let project =
            repository(&format!("check_slots = 3\n{}", check(CHECK)), move |request| {
                match claimed(request) {
                    Some(1) => bash(&format!("touch bad; {first}")).then(complete(1)),
                    Some(_) => second.clone().then(bash("touch b")).then(complete(2)),
                    None => say("done"),
                }
            });
        project.enqueue("alice", "checking");
        project.enqueue("bob", "waiting");
        MEMBERS.iter().for_each(|member| project.go(member));
        project.await_completed(2);
        assert_eq!(project.checks_of("bob"), ["b"]);
    }
}
