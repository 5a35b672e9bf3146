//! Features together: a small goal and a kill, under settings that are drawn at random.
//! `COMBINATIONS` sets how many are drawn, and `COMBINATION_SEED` the first.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::prelude::*;
use crate::providers::MODELS;
use crate::repositories::runners;

const TASKS: [u64; 3] = [1, 2, 3];

#[derive(Debug)]
struct Combination {
    workspace: &'static str,
    permissions: &'static str,
    model: &'static str,
    reviewer: Option<&'static str>,
    slots: u8,
    has_runner: bool,
    has_outside_agent: bool,
    victim: &'static str,
    requests_before_kill: usize,
}

impl Combination {
    fn draw(seed: u64, has_strict: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let permissions = random.choice(["full", "sandbox", "ask", "strict"]).unwrap();
        Self {
            workspace: random.choice(WORKSPACES).unwrap(),
            permissions: if permissions == "strict" && !has_strict { "sandbox" } else { permissions },
            model: random.choice(MODELS).unwrap(),
            reviewer: random.choice([None, Some("critic"), Some("user")]).unwrap(),
            slots: random.u8(1..=3),
            has_runner: random.bool(),
            // `strict` refuses one.
            has_outside_agent: random.bool() && permissions != "strict",
            victim: random.choice(["alice", "bob", "lead"]).unwrap(),
            requests_before_kill: random.usize(1..=3),
        }
    }

    fn project(&self) -> Project {
        let Self { permissions, model, slots, .. } = self;
        let mut settings =
            format!("permissions = '{permissions}'\nmodel = '{model}'\ncheck_slots = {slots}\n");
        settings += "check = 'sleep 0.1; ! grep -q broken file*'\n";
        settings.extend(self.reviewer.map(|reviewer| format!("review = '{reviewer}'\n")));
        settings += "[[members]]\nname = 'bob'\n[[members]]\nname = 'alice'\n";
        settings += if self.has_outside_agent { "model = 'acp:small'\n" } else { "" };
        settings.extend(self.has_runner.then(|| runners::working("one")));
        let root = Arc::new(OnceLock::<std::path::PathBuf>::new());
        let known = root.clone();
        let project =
            Project::new(move |request| model_of(known.get().unwrap(), request)).env("OPENAI_API_KEY", KEY);
        root.set(project.root.clone()).unwrap();
        project.in_workspace(self.workspace, &settings).with_agent("asks = true").in_git()
    }

    fn take_through(&self) {
        let project = self.project();
        project.ok("up --detach");
        let victim = project.pid(self.victim);
        let run = project.start("run 'three files'");
        await_that("the team is at work", || project.server.count() >= self.requests_before_kill);
        signal(victim, SIGKILL);
        let mut output = finish(run);
        for _ in 0..30 {
            let requests = project.json("approvals");
            if output.code != 3 || list(&requests).is_empty() {
                break;
            }
            for request in list(&requests) {
                project.run(&format!("approve {}", text(&request["id"])));
            }
            output = project.run("run");
        }
        assert_eq!(output.code, 0, "{output:#?}");
        project.ok("down");
        self.verify(&project);
    }

    fn verify(&self, project: &Project) {
        if self.workspace == "worktree" {
            assert_eq!(project.git("rev-list --count main..team/main"), "3");
            project.ok("merge");
        }
        for id in TASKS {
            let task = project.task(id);
            assert_eq!(
                (text(&task["status"]), project.read(&format!("file{id}"))),
                ("completed", format!("{id}\n"))
            );
            assert_eq!(task["accepted_by"].as_str(), self.reviewer);
            assert_eq!(task["files"], json!([format!("file{id}")]));
        }
        assert_eq!(list(&project.json("task list")).len(), TASKS.len());
        has(&project.ok("report"), "Tasks: 3 of 3 completed");
        assert_eq!(project.processes(), [0; 0]);
    }
}

/// It goes by the board, so it needs no memory of what a kill has cut short.
fn model_of(root: &Path, request: &Request) -> Reply {
    let task = |id: u64| {
        serde_json::from_slice::<Value>(&std::fs::read(root.join(format!(".tasks/task_{id}.json"))).ok()?)
            .ok()
    };
    let is_held = |id: &u64| {
        task(*id).is_some_and(|task| task["status"] == "in_progress" && task["owner"] == request.member)
    };
    let news = request.news();
    let reviews = news
        .split("request_id=\"")
        .skip(1)
        .map(|rest| call("review_task", json!({"request_id": rest[..8], "approve": true})));
    match (request.member.as_str(), TASKS.into_iter().find(is_held)) {
        ("lead", _) if task(1).is_none() => {
            call("task_create", json!({"subject": "one", "assignee": "alice"}))
                .and("task_create", json!({"subject": "two", "assignee": "bob"}))
                .and("task_create", json!({"subject": "three", "blockedBy": [1, 2]}))
                .and("idle", json!({}))
        }
        ("critic", _) => reviews.reduce(Reply::then).unwrap_or_else(|| say("done")),
        (_, Some(id)) => {
            write(&format!("file{id}"), &format!("{id}\n")).then(bash("sleep 0.1")).then(complete(id))
        }
        _ => say("done"),
    }
}

#[test]
fn a_goal_gets_through_a_kill_under_any_settings() {
    let first = setting("COMBINATION_SEED", 0);
    let has_strict = Project::new(worker).run("doctor").stdout.contains("can enforce `strict`");
    for seed in first..first + setting("COMBINATIONS", 8) {
        let combination = Combination::draw(seed, has_strict);
        eprintln!("COMBINATION_SEED={seed}: {combination:?}");
        combination.take_through();
    }
}
