//! Every built-in tool, in every workspace mode and every permission mode.

mod played_team;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::prelude::*;
use crate::tools::{edit, read};
use played_team::{Member, Mode, Team};

/// A tool, who has it, and how to see that it works.
type Row = (&'static str, &'static [&'static str], fn(&Member));

const BOTH: &[&str] = &["lead", "alice"];
const LEAD: &[&str] = &["lead"];
const TEAMMATE: &[&str] = &["alice"];

const SKIPPED: &str = "\n[Skipped as ignored, unless you give it as the path: generated, target]";

const TOOLS: &[Row] = &[
    ("bash", BOTH, bash_writes_where_the_mode_allows),
    ("read_file", BOTH, read_file_gives_the_content),
    ("write_file", BOTH, write_file_writes_where_the_mode_allows),
    ("edit_file", BOTH, edit_file_edits_if_the_mode_allows),
    ("glob", BOTH, glob_finds_what_is_not_ignored),
    ("grep", BOTH, grep_finds_what_is_not_ignored),
    ("load_skill", BOTH, load_skill_gives_the_body),
    ("background_run", BOTH, background_run_writes_if_the_mode_allows),
    ("check_background", BOTH, check_background_lists_a_job),
    ("stop_background", BOTH, stop_background_ends_the_process),
    ("subagent", BOTH, subagent_works_under_the_same_mode),
    ("send_message", BOTH, send_message_reaches_the_inbox),
    ("read_inbox", BOTH, read_inbox_gives_new_mail),
    ("ask_user", BOTH, ask_user_gives_the_answer),
    ("idle", BOTH, idle_ends_the_turn),
    ("compact", BOTH, compact_starts_from_a_summary),
    ("task_create", BOTH, task_create_adds_to_the_board),
    ("task_list", BOTH, task_list_shows_the_board),
    ("task_get", BOTH, task_get_shows_the_description),
    ("task_update", BOTH, task_update_changes_the_task),
    ("claim_task", BOTH, claim_task_makes_it_the_owner),
    ("complete_task", BOTH, complete_task_delivers_the_work),
    ("spawn_teammate", LEAD, spawn_teammate_starts_a_process),
    ("list_teammates", LEAD, list_teammates_shows_the_roster),
    ("broadcast", LEAD, broadcast_reaches_a_teammate),
    ("shutdown_request", LEAD, shutdown_request_ends_an_idle_teammate),
    ("shutdown_response", LEAD, shutdown_response_shows_the_answer),
    ("plan_approval", LEAD, plan_approval_answers_a_plan),
    ("submit_plan", LEAD, submit_plan_is_refused_unless_one_is_wanted),
    ("shutdown_response", TEAMMATE, shutdown_response_declines),
    ("plan_approval", TEAMMATE, plan_approval_submits_a_plan),
];

#[test]
fn every_tool_works_in_every_mode() {
    let mut trials = Vec::new();
    for workspace in WORKSPACES {
        let mut modes = vec![Mode { workspace, permissions: "sandbox", folder: "app" }];
        for permissions in ["read-only", "ask", "sandbox", "full"] {
            modes.push(Mode { workspace, permissions, folder: "" });
        }
        for mode in modes {
            trials.push(std::thread::spawn(move || try_every_tool(mode)));
        }
    }
    // All of them end, and clean up, before one can fail the test.
    let outcomes: Vec<_> = trials.into_iter().map(|trial| trial.join()).collect();
    let failures: Vec<String> = outcomes.into_iter().flat_map(Result::unwrap).collect();
    assert!(failures.is_empty(), "these failed, for the reasons above:\n{}", failures.join("\n"));
}

/// Returns the rows that failed, so that one run shows how far a fault reaches.
fn try_every_tool(mode: Mode) -> Vec<String> {
    let team = Team::start(mode);
    let mut failures = Vec::new();
    for name in BOTH {
        let member = team.member(name);
        let rows: Vec<&Row> = TOOLS.iter().filter(|(_, owners, _)| owners.contains(name)).collect();

        let request = team.project.server.last(name);
        let offered: BTreeSet<&str> = request.tools().into_iter().collect();
        let covered: BTreeSet<&str> = rows.iter().map(|(tool, _, _)| *tool).collect();
        assert_eq!(covered, offered, "each tool of {name} needs a row");

        for (tool, _, check) in rows {
            if catch_unwind(AssertUnwindSafe(|| check(&member))).is_err() {
                failures.push(format!("{tool} of {name} in {mode:?}"));
            }
        }
    }
    failures
}

fn bash_writes_where_the_mode_allows(member: &Member) {
    let file = member.own("bash.txt");
    let result = member.run_command(bash(&format!("cat src/found.rs; echo new > {file}")));
    has(&result, "needle");
    member.assert_written_unless_read_only(&file, &result);

    let outside = member.outside(&file);
    member.run_command(bash(&format!("echo new > '{}'", outside.display())));
    assert_eq!(outside.exists(), member.mode().permissions == "full");
}

fn read_file_gives_the_content(member: &Member) {
    assert_eq!(member.run(read("src/found.rs")), "hay\nneedle\n");
}

fn write_file_writes_where_the_mode_allows(member: &Member) {
    let file = member.own("written.txt");
    let result = member.change_file(&file, write(&file, "new\n"));
    member.assert_written_unless_read_only(&file, &result);

    let outside = member.outside(&file);
    member.run(write(outside.to_str().unwrap(), "new\n"));
    assert_eq!(outside.exists(), member.mode().permissions == "full");
}

fn edit_file_edits_if_the_mode_allows(member: &Member) {
    let file = member.own("draft.txt");
    let result = member.change_file(&file, edit(&file, "old", "new"));
    member.assert_written_unless_read_only(&file, &result);
}

fn glob_finds_what_is_not_ignored(member: &Member) {
    assert_eq!(member.call("glob", json!({"pattern": "*.rs"})), format!("src/found.rs{SKIPPED}"));
}

fn grep_finds_what_is_not_ignored(member: &Member) {
    assert_eq!(member.call("grep", json!({"pattern": "need+le"})), format!("src/found.rs:2:needle{SKIPPED}"));
    assert_eq!(member.call("grep", json!({"pattern": "need+le", "path": "src"})), "src/found.rs:2:needle");
}

fn background_run_writes_if_the_mode_allows(member: &Member) {
    let file = member.own("job.txt");
    let job = member.start_job(&format!("echo new > {file}"));
    let report = until("the job's end is reported", || {
        member.project().mail(member.name).into_iter().find(|mail| mail["job_id"] == job)
    });
    member.assert_written_unless_read_only(&file, text(&report["content"]));
}

fn check_background_lists_a_job(member: &Member) {
    let job = member.start_job("sleep 600");
    has(&member.call("check_background", json!({})), &format!("Job {job} (sleep 600)"));
    member.call("stop_background", json!({"id": job}));
}

fn stop_background_ends_the_process(member: &Member) {
    let job = member.start_job("echo $$; exec sleep 600");
    let pid: i32 = until("the job has printed its pid", || {
        member.call("check_background", json!({"id": job})).lines().find_map(|line| line.parse().ok())
    });
    assert!(is_alive(pid));
    has(&member.call("stop_background", json!({"id": job})), "Stopped");
    await_that("the job's process is gone", || !is_alive(pid));
}

fn subagent_works_under_the_same_mode(member: &Member) {
    let helper = Member { name: "helper", team: member.team, workspace: member.workspace.clone() };
    let file = member.own("helped.txt");
    let request = helper.next_request(|| member.reply(call("subagent", json!({"prompt": "Write a file"}))));
    has(request.input(), "Write a file");
    let result = helper.change_file(&file, write(&file, "new\n"));
    let request = member.next_request(|| helper.reply(say("I have tried.")));
    assert_eq!(request.result(), "I have tried.");
    member.assert_written_unless_read_only(&file, &result);
}

fn send_message_reaches_the_inbox(member: &Member) {
    let content = member.own("greeting");
    member.call("send_message", json!({"to": "user", "content": content}));
    has(&member.project().ok("inbox user"), &content);
}

fn read_inbox_gives_new_mail(member: &Member) {
    member.project().ok(&format!("send {} 'fresh news'", member.name));
    has(&member.call("read_inbox", json!({})), "fresh news");
}

fn ask_user_gives_the_answer(member: &Member) {
    member.reply(call("ask_user", json!({"question": "Which?"})));
    let answer = format!("answer {} both", member.project().await_approval()["id"]);
    has(member.next_request(|| drop(member.project().ok(&answer))).result(), "both");
}

fn idle_ends_the_turn(member: &Member) {
    let project = member.project();
    member.reply(call("idle", json!({})));
    await_that("the turn has ended", || project.member(member.name)["status"] != "working");
    let request = member.next_request(|| {
        project.ok(&format!("send {} 'wake up'", member.name));
    });
    assert_eq!(request.result(), "Idle.");
    has(&request.news(), "wake up");
}

fn compact_starts_from_a_summary(member: &Member) {
    let request = member.next_request(|| member.reply(call("compact", json!({"focus": "the needle"}))));
    assert!(request.is_compaction());
    has(request.input(), "the needle");
    let request = member.next_request(|| member.reply(say("It is in the hay.")));
    has(request.opening(), "It is in the hay.");
    assert_eq!(request.replies(), 0);
}

fn task_create_adds_to_the_board(member: &Member) {
    let subject = member.own("idea");
    member.call("task_create", json!({"subject": subject, "assignee": "nobody"}));
    has(&member.project().ok("task list"), &subject);
}

fn task_list_shows_the_board(member: &Member) {
    let id = member.add_task("Sweep --for nobody");
    has(&member.call("task_list", json!({})), &format!("[ ] #{id} Sweep"));
}

fn load_skill_gives_the_body(member: &Member) {
    let file = member.project().dir.join("home/.claude/skills/paint/SKILL.md");
    member.project().write(file.to_str().unwrap(), "---\ndescription: Paint\n---\nTwo coats.");
    has(&member.call("load_skill", json!({"name": "paint"})), "Two coats.");
}

fn task_get_shows_the_description(member: &Member) {
    let id = member.add_task("Paint --for nobody --description 'Use red'");
    has(&member.call("task_get", json!({"task_id": id})), "Use red");
}

fn task_update_changes_the_task(member: &Member) {
    let id = member.add_task("Paint --for nobody");
    member.call("task_update", json!({"task_id": id, "subject": "Varnish"}));
    assert_eq!(member.project().task(id)["subject"], "Varnish");
}

fn claim_task_makes_it_the_owner(member: &Member) {
    let id = member.add_task(&format!("Dust --for {}", member.name));
    has(&member.call("claim_task", json!({"task_id": id})), "Dust");
    assert_eq!(member.project().task(id)["owner"], member.name);
    member.call("complete_task", json!({"task_id": id}));
}

fn complete_task_delivers_the_work(member: &Member) {
    let project = member.project();
    let file = member.own("work.txt");
    let id = member.add_task(&format!("Work --for {}", member.name));
    member.call("claim_task", json!({"task_id": id}));
    member.change_file(&file, write(&file, "new\n"));
    member.run(complete(id).and("task_list", json!({})));
    assert_eq!(project.task(id)["status"], "completed");
    assert_eq!(project.task(id)["result"], format!("result of {id}"));

    if member.mode().permissions != "read-only" {
        let delivered = match member.mode().workspace {
            "worktree" => project.git(&format!("show team/main:./{file}")),
            _ => project.read(&file),
        };
        assert_eq!(delivered.trim_end(), "new");
    }
}

fn spawn_teammate_starts_a_process(lead: &Member) {
    lead.call("spawn_teammate", json!({"name": "bob", "role": "sweeper", "prompt": "Sweep up"}));
    lead.project().await_requests("bob", 1);
    has(lead.project().server.last("bob").input(), "Sweep up");
    assert!(is_alive(lead.project().pid("bob")));
}

fn list_teammates_shows_the_roster(lead: &Member) {
    has(&lead.call("list_teammates", json!({})), "alice (tester): working");
}

fn broadcast_reaches_a_teammate(lead: &Member) {
    lead.call("broadcast", json!({"content": "Hear this"}));
    has(&lead.project().ok("inbox alice"), "Hear this");
}

fn shutdown_request_ends_an_idle_teammate(lead: &Member) {
    lead.project().ok("spawn carol");
    let pid = lead.project().pid("carol");
    lead.call("shutdown_request", json!({"teammate": "carol"}));
    await_that("carol's process is gone", || !is_alive(pid));
    lead.project().await_status("carol", "shutdown");
}

fn shutdown_response_shows_the_answer(lead: &Member) {
    let id = lead.team.ask_alice_to_shut_down();
    has(&lead.call("shutdown_response", json!({"request_id": id})), "pending");
    let refusal = json!({"request_id": id, "approve": false, "reason": "Not yet"});
    lead.team.member("alice").call("shutdown_response", refusal);
    has(&lead.call("shutdown_response", json!({"request_id": id})), "declined by alice: Not yet");
}

fn plan_approval_answers_a_plan(lead: &Member) {
    let project = lead.project();
    let terms = json!({"name": "planner", "role": "planner", "prompt": "Plan it", "require_plan": true});
    lead.call("spawn_teammate", terms);
    let plan = until("the plan has reached the lead", || {
        project.mail("lead").into_iter().find(|mail| mail["plan"] == "Sweep, then mop.")
    });
    lead.call("plan_approval", json!({"request_id": plan["request_id"], "approve": true}));
    project.await_requests("planner", 2);
    has(project.server.last("planner").input(), "is approved");
}

fn submit_plan_is_refused_unless_one_is_wanted(lead: &Member) {
    has(&lead.call("submit_plan", json!({"plan": "Nobody asked."})), "no plan is wanted");
}

fn shutdown_response_declines(alice: &Member) {
    let id = alice.team.ask_alice_to_shut_down();
    alice.call("shutdown_response", json!({"request_id": id, "approve": false, "reason": "Still busy"}));
    has(&alice.project().ok("inbox lead"), "Still busy");
}

fn plan_approval_submits_a_plan(alice: &Member) {
    alice.reply(call("plan_approval", json!({"plan": "Mop, then sweep."})));
    let question = alice.project().await_approval();
    assert_eq!(question["detail"], "Mop, then sweep.");
    has(alice.next_request(|| alice.team.approve(&question)).input(), "is approved");
}
