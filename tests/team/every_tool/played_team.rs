//! A team whose model the test plays. Between two steps, the lead and alice both wait for its next reply.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};

use crate::prelude::*;

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub workspace: &'static str,
    pub permissions: &'static str,
    /// Where the project lies in its repository.
    pub folder: &'static str,
}

pub struct Team {
    pub project: Project,
    mode: Mode,
    replies: HashMap<&'static str, Sender<Reply>>,
}

impl Team {
    pub fn start(mode: Mode) -> Self {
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
    pub fn member(&self, name: &'static str) -> Member<'_> {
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
    pub fn ask_alice_to_shut_down(&self) -> Value {
        self.member("lead").call("shutdown_request", json!({"teammate": "alice"}));
        let request = self.project.mail("alice").pop().unwrap();
        self.member("alice").call("read_inbox", json!({}));
        request["request_id"].clone()
    }

    pub fn approve(&self, question: &Value) {
        self.project.ok(&format!("approve {}", question["id"]));
    }
}

pub struct Member<'a> {
    pub name: &'static str,
    pub team: &'a Team,
    pub workspace: PathBuf,
}

impl Member<'_> {
    pub fn project(&self) -> &Project {
        &self.team.project
    }

    pub fn mode(&self) -> Mode {
        self.team.mode
    }

    /// A name that the other member does not use.
    pub fn own(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    pub fn outside(&self, file: &str) -> PathBuf {
        self.project().dir.join("outside").join(file)
    }

    /// Empty if there is no such file.
    pub fn content(&self, file: &str) -> String {
        fs::read_to_string(self.workspace.join(file)).unwrap_or_default()
    }

    pub fn add_task(&self, arguments: &str) -> u64 {
        self.project().ok(&format!("task add {arguments}")).trim().parse().unwrap()
    }

    pub fn reply(&self, reply: Reply) {
        self.team.replies[self.name].send(reply).unwrap();
    }

    /// The request that the member makes because of `cause`.
    pub fn next_request(&self, cause: impl FnOnce()) -> Arc<Request> {
        let before = self.project().server.from(self.name).len();
        cause();
        self.project().await_requests(self.name, before + 1);
        self.project().server.last(self.name)
    }

    /// The result of a call that asks nobody, in any mode.
    pub fn run(&self, reply: Reply) -> String {
        self.next_request(|| self.reply(reply)).result().to_owned()
    }

    pub fn call(&self, tool: &str, arguments: Value) -> String {
        self.run(call(tool, arguments))
    }

    /// The result of a command, which in `ask` has to wait for the user.
    pub fn run_command(&self, reply: Reply) -> String {
        self.run_with_approval(reply, |question| has(question, "run: "))
    }

    /// The result of a change to `file`, which in `ask` has to wait for the user.
    pub fn change_file(&self, file: &str, reply: Reply) -> String {
        let before = self.content(file);
        self.run_with_approval(reply, |question| {
            has(question, file);
            assert_eq!(self.content(file), before, "it changed before the user had answered");
        })
    }

    pub fn run_with_approval(&self, reply: Reply, check_question: impl FnOnce(&str)) -> String {
        let request = self.next_request(|| {
            self.reply(reply);
            if self.mode().permissions == "ask" {
                let question = self.project().await_approval();
                check_question(text(&question["detail"]));
                self.team.approve(&question);
            }
        });
        request.result().to_owned()
    }

    pub fn start_job(&self, command: &str) -> u64 {
        let result = self.run_command(call("background_run", json!({"command": command})));
        result.trim_start_matches("Started job ").trim_end_matches('.').parse().expect(&result)
    }

    #[track_caller]
    pub fn assert_written_unless_read_only(&self, file: &str, result: &str) {
        if self.mode().permissions == "read-only" {
            assert_ne!(self.content(file), "new\n");
            let is_refusal = result.contains("read-only") || result.contains("Permission denied");
            assert!(is_refusal, "{result}");
        } else {
            assert_eq!(self.content(file), "new\n", "{result}");
        }
    }
}
