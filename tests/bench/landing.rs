//! How fast tasks land with a slow check, on one slot and on eight.

use std::path::Path;

use std::time::{Duration, Instant};

use crate::rig::*;
use crate::support::*;

const CHECK_SECONDS: u64 = 5;

/// From their import until the last has landed. Each tenth task fails once, and is mended.
fn land(parent: &Path, tasks: u64, members: usize, slots: usize) -> Duration {
    let project = Project::under(parent, move |request| match request.task() {
        Some(task) if request.news().contains("<auto-claimed>") => {
            write(&format!("file{task}"), if task % 10 == 0 { "bad" } else { "good" }).then(complete(task))
        }
        Some(task) if request.result().contains("check failed") => {
            write(&format!("file{task}"), "good").then(complete(task))
        }
        _ => say("done"),
    });
    let members: String = (0..members).map(|number| format!("[[members]]\nname = 'm{number}'\n")).collect();
    let settings = format!(
        "workspace = 'worktree'\nbudget.usd = 1000\ncheck_slots = {slots}\ncheck = 'sleep {CHECK_SECONDS}; ! grep -qs bad file*'\n{members}"
    );
    let project = project.settings(&settings).in_git();
    project.ok("up --detach");
    project.settle();
    let plan = (1..=tasks).map(|task| serde_json::json!({"subject": format!("task {task}")}));
    project.write("../tasks.json", serde_json::Value::from_iter(plan).to_string());
    let began = Instant::now();
    project.ok("task import ../tasks.json");
    await_landings(&project, tasks);
    let took = began.elapsed();
    assert_eq!(project.git("rev-list --count main..team/main"), tasks.to_string());
    took
}

fn await_landings(project: &Project, tasks: u64) {
    for count in 1..=tasks as usize {
        await_that("another task lands", || project.events("task_completed").len() >= count);
    }
}

pub fn slots(parent: &Path) -> Vec<Figure> {
    let seconds = |took: Duration| format!("{:.1} s", took.as_secs_f64());
    let (few, few_in_turn) = (land(parent, 8, 8, 8), land(parent, 8, 8, 1));
    let (many, many_in_turn) = (land(parent, 64, 12, 8), land(parent, 64, 12, 1));
    let checks = few.as_secs_f64() / CHECK_SECONDS as f64;
    vec![
        figure(
            "8 tasks with a 5 s check land, on 8 slots",
            format!("{} ({checks:.1} checks)", seconds(few)),
            format!("1 slot: {}", seconds(few_in_turn)),
            "2.5 checks",
        ),
        figure(
            "64 tasks of 12 members, of which a tenth fail once",
            format!("{} ({:.1}× as fast)", seconds(many), many_in_turn.div_duration_f64(many)),
            format!("1 slot: {}", seconds(many_in_turn)),
            "4×",
        ),
    ]
}
