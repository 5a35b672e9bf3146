//! Real processes and real signals against a strict scripted model. One binary, so it links once.

#[path = "../support/mod.rs"]
mod support;

mod board;
mod budget;
mod chaos;
mod checks;
mod console;
mod context;
mod crashes;
mod dialects;
mod disarming;
mod every_tool;
mod files;
mod interrupts;
mod journals;
mod keys;
mod layers;
mod lifecycle;
mod mail;
mod moves;
mod notices;
mod permissions;
mod plans;
mod project_setup;
mod providers;
mod recovery;
mod released;
mod releases;
mod repositories;
mod retries;
mod settling;
mod snapshots;
mod third_party;
mod tools;
mod worktrees;

mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::support::*;

    /// Completes whatever task it is given, and otherwise says "done".
    pub fn worker(request: &Request) -> Reply {
        request
            .task()
            .filter(|_| request.news().contains("<auto-claimed>"))
            .map_or_else(|| say("done"), complete)
    }

    /// A project whose members make these replies after each input.
    pub fn scripted(replies: impl Into<Vec<Reply>>) -> Project {
        let replies = replies.into();
        Project::new(move |request| steps(request.step(), replies.clone()))
    }

    impl Project {
        /// Has alice work through the script, and returns the results of her tools.
        #[track_caller]
        pub fn results(&self) -> Vec<String> {
            self.ok("spawn alice --prompt go");
            self.settle();
            self.server.last("alice").results().into_iter().map(str::to_owned).collect()
        }
    }
}
