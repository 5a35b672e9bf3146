//! Mail and a task graph flow while members, senders and the lead are killed, stopped and frozen.
//! Then a checker that shares no code with the product reads the files. `scripts/chaos` runs it long.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::prelude::*;

const MEMBERS: [&str; 4] = ["ann", "ben", "cat", "dan"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Marks look like `{{u.12}}` for the user's mail and `{{ann.40}}` for a member's.
fn marks(text: &str) -> impl Iterator<Item = &str> {
    text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0))
}

/// Passes on one message for each of the user's, and works on its task. `seen` is what reached the model.
fn model(seen: Arc<Mutex<HashSet<(String, String)>>>, log: String) -> impl Fn(&Request) -> Reply {
    let next = AtomicUsize::new(0);
    move |request| {
        let (news, name) = (request.news(), &request.member);
        seen.lock().unwrap().extend(marks(&news).map(|mark| (name.clone(), mark.to_owned())));
        if request.is_compaction() || name == "lead" {
            return say("nothing much");
        }
        let mut reply = say("");
        for _ in marks(&news).filter(|mark| mark.starts_with("u.")) {
            let number = next.fetch_add(1, SeqCst);
            let to = MEMBERS.iter().filter(|other| *other != name).nth(number % 3).unwrap();
            reply =
                reply.and("send_message", json!({"to": to, "content": format!("{{{{{name}.{number}}}}}")}));
        }
        let reminded =
            news.split("You still hold task #").nth(1).and_then(|rest| rest.split('.').next()?.parse().ok());
        let was_cut = request.result().contains("interrupted") || request.result().contains("still open");
        if let Some(task) =
            reminded.or(request.task().filter(|_| news.contains("Task #") || was_cut && news.is_empty()))
        {
            // A reminder may be stale, and a file written for it would land with some other task.
            let is_mine =
                format!("[ -d .git ] || [ \"$(git branch --show-current)\" = team/work/task-{task} ]");
            let command = format!(
                "echo {} >> '{log}'; {is_mine} && echo {task} > task-{task}.txt; setsid sleep 600 & sleep 0.02",
                next.fetch_add(1, SeqCst)
            );
            reply = reply.then(bash(&command)).then(complete(task));
        }
        if reply.calls.is_empty() { say("done") } else { reply }
    }
}

fn storm(settings: &str, tasks: u64) -> Project {
    let (seed, kills, messages) = (
        setting("CHAOS_SEED", fastrand::u64(..)),
        setting("CHAOS_KILLS", 120),
        setting("CHAOS_MESSAGES", 400),
    );
    eprintln!("CHAOS_SEED={seed}");
    let (seen, scratch) = (Arc::default(), tempfile::tempdir().unwrap());
    let log = scratch.path().join("commands");
    let project = Project::new(model(Arc::clone(&seen), log.display().to_string()));
    let project = project.settings(&format!("context_tokens = 12000\nstop_grace = '200ms'\nmax_rounds = 100000\nbudget.usd = 1000000\nwritable = [{:?}]\n{settings}", scratch.path())).in_git();
    project.server.state.keeps_requests.store(false, SeqCst);
    let mut random = fastrand::Rng::with_seed(seed);
    let task = |id: u64| json!({"id": id, "subject": "job", "check": format!("test -e task-{id}.txt"), "blockedBy": Vec::from_iter((id > 8).then(|| random.u64(id - 8..id)))});
    project.write("../tasks.json", Value::from_iter((1..=tasks).map(task)).to_string());
    project.ok("task import ../tasks.json");
    MEMBERS.iter().for_each(|name| drop(project.ok(&format!("spawn {name}"))));

    let (sent, struck) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // Each waits for the other, so that mail flows for as long as the kills go on.
    let share = |done: &AtomicUsize, all: u64| done.load(SeqCst) as f64 / all as f64;
    let head_start_of_mail = || share(&sent, messages / 2) - share(&struck, kills);
    let pace = |count| {
        sent.store(count, SeqCst);
        await_that("the kills catch up", || head_start_of_mail() < 0.02);
    };
    let acknowledged = std::thread::scope(|scope| {
        let sender = scope.spawn(|| send_mail(&project, seed, messages / 2, pace));
        while (struck.load(SeqCst) as u64) < kills || !sender.is_finished() {
            std::thread::sleep(Duration::from_millis(random.u64(0..40)));
            if head_start_of_mail() > -0.02 {
                struck.fetch_add(strike(&project, &mut random), SeqCst);
            }
            if random.u8(..50) == 0 {
                mend_board(&project);
            }
        }
        sender.join().unwrap()
    });
    await_that("the work is done", || {
        mend(&project);
        mend_board(&project);
        project.run("wait --timeout 20m").code == 0
    });
    project.ok("down");
    let delivered =
        check(&project, acknowledged, &seen.lock().unwrap(), &std::fs::read_to_string(log).unwrap(), tasks);
    eprintln!(
        "{} kills, {delivered} messages, {tasks} tasks, {} requests: every promise held",
        struck.into_inner(),
        project.server.count()
    );
    project
}

/// Returns each message that `send` acknowledged, with its recipient. Some senders are killed.
fn send_mail(project: &Project, seed: u64, count: u64, pace: impl Fn(usize)) -> Vec<(String, String)> {
    let (mut random, mut acknowledged) = (fastrand::Rng::with_seed(!seed), Vec::new());
    for number in 0.. {
        let to = random.choice(MEMBERS).unwrap();
        let sender =
            project.start(&format!("send {to} '{{{{u.{number}}}}} {}'", "x".repeat(random.usize(..200))));
        if random.u8(..10) == 0 {
            std::thread::sleep(Duration::from_micros(random.u64(..4000)));
            let which = random.choice([SIGKILL, SIGTERM, SIGSTOP]).unwrap();
            signal(sender.id() as i32, which);
            std::thread::sleep(Duration::from_millis(if which == SIGSTOP { 10 } else { 0 }));
            signal(sender.id() as i32, SIGCONT);
        }
        acknowledged.extend((finish(sender).code == 0).then(|| (to.to_owned(), format!("u.{number}"))));
        pace(acknowledged.len());
        if acknowledged.len() as u64 == count {
            break;
        }
    }
    acknowledged
}

/// Returns how many processes it killed or terminated.
fn strike(project: &Project, random: &mut fastrand::Rng) -> usize {
    let status = mend(project);
    let lead = (random.u8(..8) == 0).then_some(&status["lead"]);
    let victims: Vec<_> = list(&status["members"]).iter().filter(|_| random.bool()).chain(lead).collect();
    victims.iter().filter_map(|victim| victim["pid"].as_i64()).filter(|pid| ends(*pid as i32, random)).count()
}

/// Deals a process some blow, and says whether that ends it.
fn ends(pid: i32, random: &mut fastrand::Rng) -> bool {
    let blows: &[Signal] = match random.u8(..10) {
        0 => &[SIGTERM],
        1 => &[SIGSTOP, SIGCONT],
        2 => &[SIGSTOP, SIGKILL],
        _ => &[SIGKILL],
    };
    for blow in blows {
        signal(pid, *blow);
        std::thread::sleep(Duration::from_millis(if *blow == SIGSTOP { random.u64(..50) } else { 0 }));
    }
    !blows.contains(&SIGCONT)
}

/// Does what a person would: starts a lead if there is none, and whoever has stayed down.
fn mend(project: &Project) -> Value {
    let status = project.json("status");
    if status["lead"]["pid"].is_null() {
        project.run("up --detach");
    } else if !matches!(text(&status["lead"]["status"]), "shutdown")
        && !project.read(".team/config.json").contains("paused")
    {
        let down = list(&status["members"])
            .iter()
            .filter(|member| matches!(text(&member["status"]), "shutdown" | "failed"));
        down.for_each(|member| drop(project.run(&format!("spawn {}", text(&member["name"])))));
    }
    status
}

/// Likewise: reopens failed tasks. One that was told twice to finish its task has let it lie, as a real model may.
fn mend_board(project: &Project) {
    for task in list(&project.json("task list")) {
        let (id, owner) = (&task["id"], text(&task["owner"]));
        match text(&task["status"]) {
            "failed" => drop(project.run(&format!("task release {id}"))),
            "in_progress" => drop(project.run(&format!("send {owner} 'You still hold task #{id}.'"))),
            _ => {}
        }
    }
}

/// Returns how many acknowledged messages it found.
fn check(
    project: &Project,
    mut acknowledged: Vec<(String, String)>,
    seen: &HashSet<(String, String)>,
    commands: &str,
    tasks: u64,
) -> usize {
    let (mut received, mut completions) =
        (HashMap::<(String, String), usize>::new(), HashMap::<String, usize>::new());
    for name in MEMBERS {
        let (mut calls, mut latest) = (HashMap::new(), HashMap::<String, u64>::new());
        for record in project.lines(&format!(".team/members/{name}/journal.jsonl")) {
            calls.extend(list(&record["calls"]).iter().map(|call| {
                (call["id"].clone(), serde_json::from_str::<Value>(text(&call["arguments"])).unwrap())
            }));
            let content = text(&record["content"]);
            if content.starts_with("Sent to") || content.starts_with("Queued for") {
                let call = &calls[&record["call_id"]];
                acknowledged
                    .push((text(&call["to"]).into(), marks(text(&call["content"])).next().unwrap().into()));
            }
            if content.starts_with("Completed task") {
                *completions.entry(content.into()).or_default() += 1;
            }
            for mark in marks(if record["record"] == "input" { text(&record["text"]) } else { "" }) {
                *received.entry((name.into(), mark.into())).or_default() += 1;
                let (sender, number) = mark.split_once('.').unwrap();
                let earlier = latest.insert(sender.into(), number.parse().unwrap());
                assert!(earlier < number.parse().ok(), "{name} got {mark} twice or out of order");
            }
        }
    }
    for message in &acknowledged {
        assert_eq!(received.get(message), Some(&1), "{message:?} was acknowledged");
        assert!(seen.contains(message), "{message:?} never reached the model");
    }
    assert!((1..=tasks).all(|id| project.task(id)["status"] == "completed"));
    assert!(
        completions.len() as u64 == tasks && completions.values().all(|count| *count == 1),
        "{completions:?}"
    );
    assert_eq!(
        HashSet::<_>::from_iter(commands.lines()).len(),
        commands.lines().count(),
        "a command ran twice"
    );
    assert_eq!(project.processes(), [0; 0], "processes are left");
    acknowledged.len()
}

#[test]
fn in_a_shared_workspace() {
    storm("", setting("CHAOS_TASKS", 60));
}

#[test]
fn in_worktrees() {
    let tasks = setting("CHAOS_TASKS", 20);
    let project = storm("workspace = 'worktree'", tasks);
    let log = project.git("log --first-parent --format=%(trailers:key=Task,valueonly) team/main");
    let mut landed: Vec<u64> = log.split_whitespace().map(|id| id.parse().unwrap()).collect();
    landed.sort_unstable();
    assert_eq!(landed, Vec::from_iter(1..=tasks), "each task lands exactly once");
    assert_eq!(project.git("ls-tree --name-only team/main").matches("task-").count() as u64, tasks);
}
