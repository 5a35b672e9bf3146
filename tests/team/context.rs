use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::prelude::*;

#[test]
fn first_requests_are_small_and_members_of_one_kind_share_a_prefix() {
    let project = Project::new(worker);
    project.ok("spawn alice --role one --prompt hi");
    project.ok("spawn bob --role two --prompt hi");
    project.ok("run hi");
    let [alice, bob, lead] = ["alice", "bob", "lead"].map(|name| project.server.last(name));
    eprintln!("first requests: teammate {} bytes, lead {} bytes", alice.bytes, lead.bytes);
    assert!(alice.bytes <= 12_000);
    assert!(lead.bytes <= 16_000);
    assert_eq!(alice.system(), bob.system());
    assert_eq!(alice.body["tools"], bob.body["tools"]);
    assert_eq!(alice.tools().len(), 24);
    assert_eq!(lead.tools().len(), 29);
    assert!(!alice.tools().contains(&"spawn_teammate"));
    assert!(!alice.tools().contains(&"broadcast"));
}

#[test]
fn the_system_prompt_changes_only_with_a_compaction() {
    let project = Project::new(|request| say(if request.is_compaction() { "short" } else { "done" }));
    project.write("CLAUDE.md", "old rules");
    project.ok("spawn alice --prompt one");
    project.settle();
    project.write("AGENTS.md", "new rules");
    project.ok("restart alice");
    project.ok("send alice two");
    project.settle();
    project.ok("compact alice");
    project.settle();
    project.ok("send alice three");
    project.settle();
    let requests = project.server.from("alice");
    assert!(requests[1].extends(&requests[0]));
    assert!(requests[2].extends(&requests[1]));
    assert!(requests[2].is_compaction());
    has(requests[1].system(), "old rules");
    has(requests[3].system(), "new rules");
    assert_eq!(requests[3].replies(), 0);
    has(&project.ok("logs alice"), "user: one");
}

#[test]
fn a_useless_summary_loses_neither_identity_goal_task_nor_roster() {
    let project =
        Project::new(|request| match (request.member.as_str(), request.opening().contains("<summary>")) {
            _ if request.is_compaction() => say("</summary>blah"),
            ("lead", _) => steps(
                request.replies(),
                [call(
                    "task_create",
                    json!({"subject": "paint", "description": "use red", "assignee": "alice"}),
                )],
            ),
            (_, false) => call("compact", json!({"focus": "colours"})),
            (_, true) => steps(request.replies(), [complete(1)]),
        });
    project.ok("spawn bob --role sweeper");
    project.ok("spawn alice --role painter");
    project.ok("run 'redecorate the house'");
    let requests = project.server.from("alice");
    has(requests[1].input(), "colours");
    assert!(requests[2].opening().starts_with("<identity>You are 'alice', role: painter"));
    for fact in ["redecorate the house", "Task #1: paint\nuse red", "bob (sweeper)"] {
        has(requests[2].opening(), fact);
    }
    assert_eq!(requests[2].count("</summary>"), 1);
}

#[test]
fn two_thousand_rounds_in_a_small_window_with_restarts_only_ever_extend() {
    const WINDOW: usize = 8000;
    let rounds = Arc::new(AtomicUsize::new(0));
    let compactions = Arc::new(AtomicUsize::new(0));
    let problems = Arc::new(Mutex::new(Vec::new()));
    let previous = Mutex::new(None::<Request>);
    let model_rounds = rounds.clone();
    let model_compactions = compactions.clone();
    let model_problems = problems.clone();
    let project = Project::new(move |request| {
        let mut previous = previous.lock().unwrap();
        let starts_anew = |before: &Request| before.is_compaction() && request.replies() == 0;
        let overflows = request.bytes / 4 > WINDOW;
        let changes_prefix =
            previous.as_ref().is_some_and(|before| !starts_anew(before) && !request.extends(before));
        if overflows || changes_prefix {
            model_problems.lock().unwrap().push(model_rounds.load(SeqCst));
        }
        *previous = Some(request.clone());
        if request.is_compaction() {
            return say(format!("summary {}", model_compactions.fetch_add(1, SeqCst)));
        }
        let round = model_rounds.fetch_add(1, SeqCst);
        if round < 2000 {
            say(format!("round {round} {}", "words ".repeat(round % 90))).and("task_list", json!({}))
        } else {
            say("done")
        }
    });
    let project =
        project.settings(&format!("context_tokens = {WINDOW}\nmax_rounds = 5000\n[budget]\nusd = 1000"));
    project.server.state.keeps_requests.store(false, SeqCst);
    project.ok("spawn alice --prompt go");
    for restart in 1..10 {
        await_that("more rounds are done", || rounds.load(SeqCst) > restart * 200);
        if restart % 2 == 0 {
            signal(project.pid("alice"), SIGKILL);
        } else {
            project.ok("restart alice");
        }
    }
    has(&project.settle(), "alice: done");
    assert!(rounds.load(SeqCst) > 2000);
    assert!(compactions.load(SeqCst) > 20);
    assert_eq!(*problems.lock().unwrap(), [0; 0], "these rounds overflowed or changed the prefix");
}
