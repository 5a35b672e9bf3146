//! Every built-in tool, in every workspace mode and every permission mode.
//!
//! The test plays the model. Between two steps, the lead and alice both wait for its next reply.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};

use crate::prelude::*;
use crate::tools::{edit, read};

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
    ("shutdown_response", TEAMMATE, shutdown_response_declines),
    ("plan_approval", TEAMMATE, plan_approval_submits_a_plan),
];

#[test]
fn every_tool_works_in_every_mode() {
    let mut trials = Vec::new();
    for workspace in ["shared", "worktree"] {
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
    let answer = format!("answer {} both", member.team.await_question()["id"]);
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

fn shutdown_response_declines(alice: &Member) {
    let id = alice.team.ask_alice_to_shut_down();
    alice.call("shutdown_response", json!({"request_id": id, "approve": false, "reason": "Still busy"}));
    has(&alice.project().ok("inbox lead"), "Still busy");
}

fn plan_approval_submits_a_plan(alice: &Member) {
    alice.reply(call("plan_approval", json!({"plan": "Mop, then sweep."})));
    let question = alice.team.await_question();
    assert_eq!(question["detail"], "Mop, then sweep.");
    has(alice.next_request(|| alice.team.approve(&question)).input(), "is approved");
}

#[derive(Clone, Copy, Debug)]
struct Mode {
    workspace: &'static str,
    permissions: &'static str,
    /// Where the project lies in its repository.
    folder: &'static str,
}

struct Team {
    project: Project,
    mode: Mode,
    replies: HashMap<&'static str, Sender<Reply>>,
}

impl Team {
    fn start(mode: Mode) -> Self {
        let mut replies = HashMap::new();
        let mut awaited = HashMap::new();
        for name in ["lead", "alice", "helper"] {
            let (sender, receiver) = channel();
            replies.insert(name, sender);
            awaited.insert(name, Mutex::new(receiver));
        }
        let mut project = Project::new(move |request| match awaited.get(request.member.as_str()) {
            Some(receiver) => receiver.lock().unwrap().recv().unwrap_or_else(|_| stall()),
            None if request.news().contains("Plan it") => {
                call("plan_approval", json!({"plan": "Sweep, then mop."}))
            }
            None => say("done"),
        });

        project.git("init -q -b main");
        project.write(".gitignore", "generated\n");
        project.root.push(mode.folder);
        project.write("src/found.rs", "hay\nneedle\n");
        project.append(".gitignore", "target\n");
        project.write("lead-draft.txt", "old\n");
        project.write("alice-draft.txt", "old\n");
        let Mode { workspace, permissions, .. } = mode;
        project.write(
            "team.toml",
            format!(
                "workspace = '{workspace}'\npermissions = '{permissions}'\nallow = ['pwd']\nmax_rounds = 1000"
            ),
        );
        project.git("add :/.gitignore");
        project.commit("start");

        project.ok("spawn alice --role tester --prompt go");
        project.ok("send lead go");
        project.await_requests("alice", 1);
        project.await_requests("lead", 1);
        Self { project, mode, replies }
    }

    /// Asks the member where it works, and puts files there that git ignores.
    fn member(&self, name: &'static str) -> Member<'_> {
        let mut member = Member { name, team: self, workspace: PathBuf::new() };
        member.workspace = member.run(bash("pwd")).lines().next().unwrap().into();
        assert_eq!(member.workspace == self.project.root, self.mode.workspace == "shared");
        for ignored in ["target", "generated"] {
            fs::create_dir_all(member.workspace.join(ignored)).unwrap();
            fs::write(member.workspace.join(ignored).join("ignored.rs"), "needle\n").unwrap();
        }
        member
    }

    /// Returns the request's id, once alice has been told.
    fn ask_alice_to_shut_down(&self) -> Value {
        self.member("lead").call("shutdown_request", json!({"teammate": "alice"}));
        let request = self.project.mail("alice").pop().unwrap();
        self.member("alice").call("read_inbox", json!({}));
        request["request_id"].clone()
    }

    fn await_question(&self) -> Value {
        until("the user is asked", || self.project.json("approvals").get(0).cloned())
    }

    fn approve(&self, question: &Value) {
        self.project.ok(&format!("approve {}", question["id"]));
    }
}

struct Member<'a> {
    name: &'static str,
    team: &'a Team,
    workspace: PathBuf,
}

impl Member<'_> {
    fn project(&self) -> &Project {
        &self.team.project
    }

    fn mode(&self) -> Mode {
        self.team.mode
    }

    /// A name that the other member does not use.
    fn own(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    fn outside(&self, file: &str) -> PathBuf {
        self.project().dir.join("outside").join(file)
    }

    /// Empty if there is no such file.
    fn content(&self, file: &str) -> String {
        fs::read_to_string(self.workspace.join(file)).unwrap_or_default()
    }

    fn add_task(&self, arguments: &str) -> u64 {
        self.project().ok(&format!("task add {arguments}")).trim().parse().unwrap()
    }

    fn reply(&self, reply: Reply) {
        self.team.replies[self.name].send(reply).unwrap();
    }

    /// The request that the member makes because of `cause`.
    fn next_request(&self, cause: impl FnOnce()) -> Arc<Request> {
        let before = self.project().server.from(self.name).len();
        cause();
        self.project().await_requests(self.name, before + 1);
        self.project().server.last(self.name)
    }

    /// The result of a call that asks nobody, in any mode.
    fn run(&self, reply: Reply) -> String {
        self.next_request(|| self.reply(reply)).result().to_owned()
    }

    fn call(&self, tool: &str, arguments: Value) -> String {
        self.run(call(tool, arguments))
    }

    /// The result of a command, which in `ask` has to wait for the user.
    fn run_command(&self, reply: Reply) -> String {
        self.run_with_approval(reply, |question| has(question, "run: "))
    }

    /// The result of a change to `file`, which in `ask` has to wait for the user.
    fn change_file(&self, file: &str, reply: Reply) -> String {
        let before = self.content(file);
        self.run_with_approval(reply, |question| {
            has(question, file);
            assert_eq!(self.content(file), before, "it changed before the user had answered");
        })
    }

    fn run_with_approval(&self, reply: Reply, check_question: impl FnOnce(&str)) -> String {
        let request = self.next_request(|| {
            self.reply(reply);
            if self.mode().permissions == "ask" {
                let question = self.team.await_question();
                check_question(text(&question["detail"]));
                self.team.approve(&question);
            }
        });
        request.result().to_owned()
    }

    fn start_job(&self, command: &str) -> u64 {
        let result = self.run_command(call("background_run", json!({"command": command})));
        result.trim_start_matches("Started job ").trim_end_matches('.').parse().expect(&result)
    }

    #[track_caller]
    fn assert_written_unless_read_only(&self, file: &str, result: &str) {
        if self.mode().permissions == "read-only" {
            assert_ne!(self.content(file), "new\n");
            let is_refusal = result.contains("read-only") || result.contains("Permission denied");
            assert!(is_refusal, "{result}");
        } else {
            assert_eq!(self.content(file), "new\n", "{result}");
        }
    }
}
