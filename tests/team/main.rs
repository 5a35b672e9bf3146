//! Real processes and real signals against a strict scripted model. One binary, so it links once.

#[path = "../support/mod.rs"]
mod support;

mod board;
mod briefing;
mod brought_along;
mod budget;
mod chaos;
mod checks;
mod combinations;
mod console;
mod context;
mod crashes;
mod dialects;
mod disarming;
mod every_tool;
mod files;
mod images;
mod interrupts;
mod journals;
mod keys;
mod layers;
mod lifecycle;
mod mail;
mod manual;
mod morning;
mod moves;
mod notices;
mod outside;
mod permissions;
mod plans;
mod project_setup;
mod providers;
mod questions;
mod real_files;
mod recovery;
mod released;
mod releases;
mod repositories;
mod retries;
mod sandbox;
mod settling;
mod snapshots;
mod steering;
mod third_party;
mod tools;
mod wasted_calls;
mod worktrees;

mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::support::*;

    /// The task that the member has just been handed.
    pub fn claimed(request: &Request) -> Option<u64> {
        request.task().filter(|_| request.news().contains("<auto-claimed>"))
    }

    /// Completes whatever task it is given, and otherwise says "done".
    pub fn worker(request: &Request) -> Reply {
        claimed(request).map_or_else(|| say("done"), complete)
    }

    /// A command that waits, from [`Project::await_hold`] until [`Project::end_hold`].
    pub const HOLD: &str = r#"echo > "$OUTSIDE/held"; until test -e "$OUTSIDE/go"; do sleep 0.01; done"#;
    /// The same in the shared workspace itself: it writes `started`, and waits for `go`.
    pub const PAUSE: &str = "echo > started; until [ -e go ]; do sleep 0.01; done";
    pub const WORKSPACES: [&str; 2] = ["shared", "worktree"];

    /// alice makes these replies in order, whatever she is told in between.
    pub fn alice<const N: usize>(replies: [Reply; N]) -> impl Fn(&Request) -> Reply {
        move |request| match request.member.as_str() {
            "alice" => steps(request.replies(), replies.clone()),
            _ => say("done"),
        }
    }

    /// A number that the environment may set, for a longer or a repeated run.
    pub fn setting(name: &str, default: u64) -> u64 {
        std::env::var(name).map_or(default, |value| value.parse().unwrap())
    }

    #[track_caller]
    pub fn lacks(text: &str, needle: &str) {
        assert!(!text.contains(needle), "did not expect {needle:?} in:\n{text}");
    }

    /// A project whose members make these replies after each input.
    pub fn scripted(replies: impl Into<Vec<Reply>>) -> Project {
        let replies = replies.into();
        Project::new(move |request| steps(request.step(), replies.clone()))
    }

    impl Project {
        /// The results of a member's tools, also those that ended its turn and were never sent.
        pub fn told(&self, member: &str) -> Vec<String> {
            let records = self.lines(&format!(".team/members/{member}/journal.jsonl"));
            records.iter().filter_map(|record| Some(record["content"].as_str()?.to_owned())).collect()
        }

        /// `$OUTSIDE` is a folder that both the test and the members' commands can write.
        pub fn in_workspace(self, workspace: &str, settings: &str) -> Self {
            let outside = self.dir.join("outside").display().to_string();
            self.settings(&format!("workspace = '{workspace}'\nwritable = ['../outside']\n{settings}\n"))
                .env("OUTSIDE", &outside)
        }

        /// Adds a task, and starts alice.
        #[track_caller]
        pub fn begin(&self, subject: &str) {
            self.ok(&format!("task add '{subject}' --for alice"));
            self.ok("spawn alice");
        }

        #[track_caller]
        pub fn await_hold(&self) {
            self.await_file("../outside/held");
        }

        pub fn end_hold(&self) {
            self.write("../outside/go", "");
        }

        /// Returns once the process is gone. Until then it holds its lock, and the next command takes it for alive.
        #[track_caller]
        pub fn kill(&self, name: &str) {
            let pid = self.pid(name);
            signal(pid, SIGKILL);
            await_that(&format!("{name} is gone"), || !is_alive(pid));
        }

        #[track_caller]
        pub fn await_completed(&self, task: u64) {
            await_that(&format!("task {task} is completed"), || self.task(task)["status"] == "completed");
        }

        /// The first request that waits for the user.
        #[track_caller]
        pub fn await_approval(&self) -> Value {
            until("the user is asked", || self.json("approvals").get(0).cloned())
        }

        pub fn check_failures(&self, task: u64) -> u64 {
            self.task(task)["check_failures"].as_u64().unwrap_or(0)
        }

        #[track_caller]
        pub fn spent(&self) -> f64 {
            self.json("cost")["usd"].as_f64().unwrap()
        }

        /// Links them into `outside`, for a PATH that has nothing else.
        pub fn folder_with_programs(&self, programs: &[&str]) -> std::path::PathBuf {
            let folder = self.dir.join("outside");
            for program in programs {
                let mut places = std::env::split_paths(&self.env["PATH"]).map(|dir| dir.join(program));
                let found = places.find(|path| path.exists()).expect(program);
                std::os::unix::fs::symlink(found, folder.join(program)).unwrap();
            }
            folder
        }

        /// Has alice work through the script, and returns the results of her tools.
        #[track_caller]
        pub fn results(&self) -> Vec<String> {
            self.ok("spawn alice --prompt go");
            self.settle();
            self.server.last("alice").results().into_iter().map(str::to_owned).collect()
        }
    }
}
