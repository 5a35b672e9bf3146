//! The morning after: seeing what happened, reviewing it, undoing it and shipping it.

mod gates;
mod history;
mod lead_plans;
mod named_teams;
mod page;
mod shipping;
mod undo;
mod why;

use crate::prelude::*;

const TEN_LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n";

/// A task's subject is the command that does it, and so is the reason of a rejection. A goal is
/// subjects with " + " between them, which alice does in that order.
fn obedient(request: &Request) -> Reply {
    let news = request.news();
    let after = |mark: &str| Some(news.rsplit_once(mark)?.1.split(['\n', '<']).next()?.to_owned());
    if request.member == "lead" {
        let Some(goal) = after("from=\"user\" type=\"message\">\n") else { return say("all done") };
        if let Some(command) = goal.strip_prefix("yourself: ") {
            return Reply { text: "I do it myself.".into(), ..bash(command) };
        }
        let tasks = goal.split(" + ").map(|subject| call("task_create", json!({"subject": subject})));
        return tasks
            .fold(Reply::default(), Reply::then)
            .and("spawn_teammate", json!({"name": "alice"}))
            .and("idle", json!({}));
    }
    let Some(task) = claimed(request) else { return say("done") };
    let command = after("The user rejected it: ").or_else(|| after(&format!("<auto-claimed>Task #{task}: ")));
    Reply { text: format!("Now for task {task}."), ..bash(&command.unwrap()).then(complete(task)) }
}

fn project_with(
    workspace: &str,
    settings: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Project {
    let project = Project::new(script).in_workspace(workspace, settings);
    project.write("lines", TEN_LINES);
    let project = project.in_git();
    project.set_identity();
    project
}

fn in_each_workspace(settings: &str, test: impl Fn(Project)) {
    for workspace in WORKSPACES {
        println!("workspace {workspace}");
        test(project_with(workspace, settings, obedient));
    }
}

impl Project {
    fn has_branch(&self) -> bool {
        !self.git("branch --list team/main").is_empty()
    }

    /// A file as the team has left it, in either workspace. Empty if there is none.
    fn result_in(&self, path: &str) -> String {
        if self.has_branch() {
            finish(self.program("git", &format!("show team/main:{path}")).spawn().unwrap()).stdout
        } else {
            self.read(path)
        }
    }

    /// Has the user's files hold the team's work.
    fn take_work(&self) {
        if self.has_branch() {
            self.ok("merge");
        }
    }

    /// What the user does by hand, which in worktree mode reaches the team as a commit.
    fn edit(&self, path: &str, old: &str, new: &str) {
        self.take_work();
        self.write(path, self.read(path).replacen(old, new, 1));
        if self.has_branch() {
            self.commit("mine");
        }
    }
}
