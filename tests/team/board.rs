use crate::prelude::*;

#[test]
fn a_lead_and_two_members_do_three_tasks() {
    let project = Project::new(|request| match (request.member.as_str(), request.step()) {
        ("lead", 0) if request.input().contains("build it") => {
            let tasks = (1..=3).fold(say("planning"), |reply, n| {
                reply.and("task_create", json!({"subject": format!("part {n}")}))
            });
            ["alice", "bob"].iter().fold(tasks, |reply, name| {
                reply.and("spawn_teammate", json!({"name": name, "role": "coder"}))
            })
        }
        ("lead", _) => say(format!("the answer after {} results", request.count("type=\"result\""))),
        (name, 0) => {
            write(&format!("{}.txt", request.task().unwrap()), name).then(complete(request.task().unwrap()))
        }
        _ => say("done"),
    });
    assert_eq!(project.ok("run 'build it'"), "the answer after 3 results\n");
    for id in 1..=3 {
        let task = project.task(id);
        assert_eq!(
            (&task["status"], text(&task["owner"])),
            (&json!("completed"), project.read(&format!("{id}.txt")).as_str())
        );
        assert_eq!(task["files"], json!([format!("{id}.txt")]));
    }
    has(project.server.last("lead").opening(), "<identity>You are 'lead', role: lead, team: default.");
    assert_eq!(project.processes(), [0; 0]);
    assert!(!project.events("team_settled").is_empty());
}

#[test]
fn a_member_finds_its_own_work_in_numeric_order_without_the_leads_model() {
    let project = Project::new(worker);
    (1..=11).for_each(|id| assert_eq!(project.ok("task add chore"), format!("{id}\n")));
    project.ok("spawn alice --role tester");
    has(&project.settle(), "alice: Completed task #11. result of 11");
    let claimed: Vec<_> =
        project.events("task_claimed").iter().map(|event| event["task"].as_u64().unwrap()).collect();
    assert_eq!(claimed, Vec::from_iter(1..=11));
    assert!(
        project
            .server
            .last("alice")
            .opening()
            .starts_with("<identity>You are 'alice', role: tester, team: default.")
    );
    project.write(".tasks/task_40.json", r#"{"subject": "dropped in", "mine": [1]}"#);
    project.await_completed(40);
    assert_eq!(project.task(40)["mine"], json!([1]));
    assert!(project.server.from("lead").is_empty());
}

#[test]
fn dependencies_and_assignees_are_respected() {
    let project = Project::new(worker);
    for arguments in ["one --for bob", "two --after 1 --for tester", "three --after 1,2"] {
        project.ok(&format!("task add {arguments}"));
    }
    project.ok("spawn alice --role tester");
    has(&project.settle_with(3), "task #2 (two) is blocked by #1");
    assert_eq!(project.server.count(), 0);
    project.ok("spawn bob");
    project.settle();
    assert_eq!([1, 2].map(|id| project.task(id)["owner"].clone()), ["bob", "alice"]);
    let order: Vec<_> = project
        .lines(".team/events.jsonl")
        .iter()
        .filter(|event| matches!(text(&event["event"]), "task_claimed" | "task_completed"))
        .map(|event| event["task"].clone())
        .collect();
    assert_eq!(order, [1, 1, 2, 2, 3, 3]);
    has(project.server.from("alice")[0].input(), "Builds on #1 (one) by bob: result of 1");
}

#[test]
fn a_task_that_was_just_made_ready_goes_before_a_later_one() {
    let project = Project::new(worker);
    for arguments in ["one", "two --after 1", "three", "four --after 3", "five"] {
        project.ok(&format!("task add {arguments}"));
    }
    project.ok("spawn alice");
    project.settle();
    let events = project.lines(".team/events.jsonl");
    let claims = events.iter().filter(|event| event["event"] == "task_claimed");
    assert_eq!(Vec::from_iter(claims.map(|event| event["task"].clone())), [1, 2, 3, 4, 5]);
}

#[test]
fn a_wait_that_times_out_names_whoever_is_frozen() {
    let project = Project::new(worker);
    project.ok("spawn bob");
    let bob = project.pid("bob");
    signal(bob, SIGSTOP);
    project.await_status("bob", "waiting");
    project.ok("task add one --for bob");
    has(
        &project.fails(124, "wait --timeout 100ms"),
        &format!("bob is frozen by a signal; `kill -CONT {bob}`"),
    );
    signal(bob, SIGCONT);
    project.settle();
}

#[test]
fn cycles_and_unknown_ids_are_refused() {
    let project = Project::new(worker);
    project.ok("task add one");
    project.ok("task add two --after 1");
    has(&project.fails(2, "task add three --after 9"), "no task #9");
    has(&project.fails(2, "task edit 1 --after 2"), "cycle");
    has(&project.fails(2, "task edit 1 --after 1"), "cycle");
    // An id that is waited for before it exists can close a cycle too.
    project.write(".tasks/task_1.json", r#"{"subject": "one", "blockedBy": [3]}"#);
    has(&project.fails(2, "task add three --after 2"), "cycle");
    assert_eq!(list(&project.json("task list")).len(), 2);
}

fn many_members_do_each_task_once(project: &Project, members: usize, tasks: usize) {
    (0..members).for_each(|n| drop(project.ok(&format!("spawn m{n}"))));
    project.write("../list.md", "- [ ] chore\n".repeat(tasks));
    project.ok("task import ../list.md");
    project.settle();
    let requests = project.server.requests();
    let mut given: Vec<u64> = requests.iter().filter_map(|request| claimed(request)).collect();
    given.sort_unstable();
    assert_eq!(given, Vec::from_iter(1..=tasks as u64));
    assert!(list(&project.json("task list")).iter().all(|task| task["status"] == "completed"));
    assert_eq!(project.events("task_completed").len(), tasks);
}

#[test]
fn sixteen_members_do_two_hundred_tasks_once_each() {
    many_members_do_each_task_once(&Project::new(worker), 16, 200);
}

#[test]
fn without_inotify_members_say_so_and_poll() {
    let project = Project::new(worker).env("TEAM_NO_INOTIFY", "1");
    many_members_do_each_task_once(&project, 3, 6);
    has(&project.read(".team/members/m0/stderr.log"), "polls");
}

#[test]
fn any_member_gets_a_task_while_the_lead_is_frozen_or_dead() {
    let project = Project::new(worker);
    for n in 0..10 {
        project.ok(&format!("spawn m{n}"));
    }
    project.settle();
    signal(project.pid("lead"), SIGSTOP);
    project.ok("task add first --for m9");
    project.await_completed(1);
    project.kill("lead");
    project.ok("task add second --for m9");
    project.settle();
    assert_eq!(project.task(2)["status"], "completed");
}

#[test]
fn a_member_gets_a_task_while_the_lookout_is_frozen_and_takes_its_place_when_it_dies() {
    let project = Project::new(worker);
    project.ok("spawn lookout");
    await_that("it keeps a list", || !project.read(".team/ready/lookout").is_empty());
    project.ok("spawn other");
    let lookout = project.pid("lookout");
    signal(lookout, SIGSTOP);
    project.ok("task add first");
    project.await_completed(1);
    project.kill("lead");
    project.kill("lookout");
    project.ok("task add second");
    project.settle();
    assert_eq!(project.task(2)["owner"], "other");
}

#[test]
fn the_lookout_rewrites_its_list_only_for_others() {
    const LIST: &str = ".team/ready/lookout";
    let project =
        Project::new(|request| if request.member == "bob" { say("later") } else { worker(request) });
    project.ok("spawn alice");
    await_that("alice keeps a list", || !project.read(LIST).is_empty());
    project.ok("spawn bob");
    project.settle();
    project.kill("lead");
    project.write(LIST, "");
    // Held from the start, since a ready one would be listed if alice were slow to claim it.
    project.write(".tasks/task_1.json", r#"{"subject": "own", "status": "in_progress", "owner": "alice"}"#);
    project.await_completed(1);
    assert_eq!(project.read(LIST), "");

    project.ok("task add other --for bob");
    project.await_requests("bob", 2);
    project.settle_with(3);
    await_that("the claim is listed", || project.read(LIST).contains(" bob:2"));
    project.ok("task edit 2 --note word-new");
    await_that("bob hears of the edit", || project.server.last("bob").count("word-new") > 0);
}

#[test]
fn a_ready_list_that_could_not_be_written_is_written_again() {
    let project = Project::new(worker);
    let lists = ["lead", "lookout"].map(|writer| project.root.join(".team/ready").join(writer));
    for list in &lists {
        std::fs::create_dir_all(list).unwrap();
    }
    project.ok("task add listed");
    project.ok("spawn alice");
    await_that("the lead has tried", || !project.events("warning").is_empty());
    for list in &lists {
        std::fs::remove_dir(list).unwrap();
    }
    project.settle();
    assert_eq!(project.task(1)["owner"], "alice");
}

#[test]
fn a_team_of_over_a_hundred_works_with_a_lead_and_without() {
    let members: String = (0..101).map(|n| format!("[[members]]\nname = 'm{n}'\n")).collect();
    let project = Project::new(worker).settings(&format!("max_members = 101\n{members}"));
    project.ok("up --detach");
    project.ok("task add offered --for m0");
    project.settle();
    project.kill("lead");
    project.ok("task add found --for m0");
    project.settle();
    assert_eq!(project.task(2)["status"], "completed");
}

#[test]
fn a_member_holds_one_task_and_completes_only_its_own() {
    let project =
        scripted([call("claim_task", json!({"task_id": 2})), complete(2), complete(9), complete(1)]);
    project.ok("task add one");
    project.write(".tasks/task_2.json", r#"{"subject": "two", "status": "in_progress", "owner": "bob"}"#);
    project.ok("spawn alice");
    project.settle_with(3);
    let expected = ["you hold task #1", "only bob or the lead", "no task #9", "Completed task #1"];
    crate::tools::assert_results(&project.told("alice"), &expected);
}

#[test]
fn a_held_task_gets_one_reminder_and_the_lead_hears_once() {
    let project = Project::new(|request| match (request.member.as_str(), request.replies()) {
        ("lead", 0) => call("task_create", json!({"subject": "stuck"}))
            .and("spawn_teammate", json!({"name": "alice", "role": "x"})),
        _ => say("hm"),
    });
    has(&project.fails(3, "run go"), "task #1 (stuck) is held by alice");
    assert_eq!(project.server.last("alice").count("You still hold task #1"), 1);
    assert_eq!(project.server.from("alice").len(), 2);
    assert_eq!(project.server.last("lead").count("still open"), 1);
    let before = project.server.count();
    project.fails(3, "run");
    assert_eq!(project.server.count(), before);
}

#[test]
fn max_rounds_cuts_a_turn_off_and_fails_a_task_after_three() {
    let project = Project::new(|_| call("task_list", json!({}))).settings("max_rounds = 2");
    project.ok("spawn alice --prompt spin");
    has(&project.settle(), "Cut off after max_rounds");
    assert_eq!(project.server.count(), 2);
    project.ok("task add endless");
    has(&project.settle_with(3), "max_rounds");
    assert_eq!((project.task(1)["status"].clone(), project.server.count()), (json!("failed"), 2 + 6));
    has(&project.fails(3, "run spin"), "cut off");
}

#[test]
fn run_judges_only_its_own_tasks_and_resumes_after_a_timeout() {
    let stalls = std::sync::atomic::AtomicBool::new(true);
    let project = Project::new(move |request| {
        if request.input().contains("slow") && stalls.swap(false, std::sync::atomic::Ordering::SeqCst) {
            stall()
        } else {
            say("fine")
        }
    });
    project.write(".tasks/task_1.json", r#"{"subject": "old", "status": "failed"}"#);
    assert_eq!(project.ok("run quick"), "fine\n");
    project.settle_with(3);
    project.ok("task cancel 1");
    let run = project.start("run slow");
    project.await_requests("lead", 2);
    project.fails(124, "wait --timeout 0.05");
    signal(run.id() as i32, Signal::SIGINT);
    assert_eq!(finish(run).code, 130);
    assert_eq!(project.ok("run"), "fine\n");
    assert_eq!(project.server.last("lead").count("slow"), 1);
}

#[test]
fn run_beside_a_live_lead_leaves_it_running() {
    let project = Project::new(worker);
    project.ok("up --detach");
    let lead = project.pid("lead");
    assert_eq!(project.run_with_input("run -", b"from stdin\n").stdout, "done\n");
    has(&project.fails(2, "run again --permissions full"), "cannot take on --permissions");
    has(&project.fails(1, "up"), &format!("pid {lead}"));
    assert!(is_alive(lead));
}

#[test]
fn an_answer_that_cannot_be_written_is_said_to_be_kept() {
    let project = Project::new(|_| say("the answer"));
    for command in ["run go", "wait"] {
        let full_disk = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = finish(project.command(command).stdout(full_disk).spawn().unwrap());
        has(&output.stderr, "cannot write to stdout");
    }
    has(&project.ok("wait"), "the answer");
}

#[test]
fn the_demo_needs_no_key_and_recovers_from_its_kill() {
    let project = Project::new(worker).without("ANTHROPIC_API_KEY");
    let demo = project.run("demo");
    assert_eq!(demo.code, 0, "{demo:#?}");
    ["is a script", "kill -9", "crashed", "restarted", "3 of 3 completed"]
        .iter()
        .for_each(|line| has(&demo.stderr, line));
    assert_eq!(
        std::fs::read_dir(project.dir.join("tmp")).unwrap().count()
            + std::fs::read_dir(project.dir.join("home")).unwrap().count(),
        0
    );
}

#[test]
fn the_demo_ignores_the_team_that_the_environment_names() {
    has(&Project::new(worker).env("TEAM_LEAD_TEAM", "other").run("demo").stderr, "3 of 3 completed");
}

#[test]
fn status_names_a_held_task_whether_or_not_the_supervisor_has_listed_it() {
    let project = Project::new(|_| stall());
    project.begin("first");
    project.await_requests("alice", 1);
    project.ok("spawn bob");
    project.ok("down");
    assert_eq!(project.member("alice")["task"], 1);
    project.write(".tasks/task_2.json", r#"{"subject": "by hand", "status": "in_progress", "owner": "bob"}"#);
    assert_eq!(project.member("bob")["task"], 2);
    project.ok("up --detach");
    project.await_requests("bob", 1);
    project.ok("down");
    project.write(".tasks/task_1.json", r#"{"subject": "first", "status": "completed"}"#);
    assert_eq!(project.member("alice")["task"], Value::Null);
}
