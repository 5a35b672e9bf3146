//! Worktree mode on repositories as people have them: only the member's checked work lands, and all of it.

mod checkouts;
mod clusters;
pub mod disk;
mod hooks;
mod landing;
mod nothing_lost;
mod queue;
mod real_tools;
pub mod runners;
mod submodules;
mod user;

use crate::prelude::*;

fn worktree_mode(project: Project, settings: &str) -> Project {
    project.in_workspace("worktree", settings)
}

fn repository(settings: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Project {
    let project = worktree_mode(Project::new(script), settings).in_git();
    project.set_identity();
    project
}

fn check(command: &str) -> String {
    format!("check = '''{command} '''")
}

/// Whoever claims task N runs the Nth command and completes the task, once.
fn commands(commands: &[&str]) -> impl Fn(&Request) -> Reply + use<> {
    let commands: Vec<String> = commands.iter().map(|command| command.to_string()).collect();
    move |request| match claimed(request) {
        Some(task) => bash(&commands[task as usize - 1]).then(complete(task)),
        None => say("done"),
    }
}

fn has_completed(request: &Request) -> bool {
    request.results().iter().any(|result| result.starts_with("Completed task"))
}

impl Project {
    pub fn set_identity(&self) {
        self.git("config user.name User");
        self.git("config user.email user@example.org");
    }

    /// Runs a command as the user, and returns its stdout.
    #[track_caller]
    fn shell(&self, command: &str) -> String {
        let output = finish(self.program("sh", "-ec").arg(command).spawn().unwrap());
        assert_eq!(output.code, 0, "{command}: {output:#?}");
        output.stdout.trim_end().to_owned()
    }

    fn with_on_path(self, folder: &str) -> Self {
        let path = format!("{folder}:{}", self.env["PATH"]);
        self.env("PATH", &path)
    }

    /// Has alice complete a task.
    #[track_caller]
    fn land(&self, subject: &str) {
        self.ok(&format!("task add '{subject}' --for alice"));
        if self.member("alice")["pid"].is_null() {
            self.ok("spawn alice");
        }
        let waited = self.run("wait --timeout 1m");
        assert_eq!(waited.code, 0, "{waited:#?}\nalice was told {:#?}", self.told("alice"));
    }

    /// All that a command prints, however it exits.
    fn printed(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        output.stdout + &output.stderr
    }

    #[track_caller]
    fn await_heard(&self, member: &str, words: &str) {
        await_that(&format!("{member} hears {words:?}"), || {
            self.server.from(member).iter().any(|request| request.count(words) > 0)
        });
    }

    #[track_caller]
    fn landed(&self, path: &str) -> String {
        self.git(&format!("show team/main:{path}"))
    }

    /// What merging the team's branch would change on `main`.
    #[track_caller]
    fn landed_paths(&self) -> String {
        self.git("diff --name-only main...team/main")
    }

    /// The commits that the team's branch would bring to `main`, newest first.
    #[track_caller]
    fn landed_subjects(&self) -> String {
        self.git("log --format=%s main..team/main")
    }
}

/// Bob's task lands while Alice is held in hers, and then she goes on.
fn let_bob_land_first(project: &Project) {
    project.begin("hers");
    project.await_hold();
    project.ok("task add his --for bob");
    project.ok("spawn bob");
    project.await_completed(2);
    project.end_hold();
    project.settle();
}
