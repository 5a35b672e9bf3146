//! Mail and a task graph flow while members, senders and the lead are killed, stopped and frozen.
//! One member is an outside agent. Meanwhile the user works in the repository, and a disk may fill.
//! Then a checker that shares no code with the product reads the files. `scripts/chaos` runs it long.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::prelude::*;
use crate::repositories::disk::Disk;

const MEMBERS: [&str; 4] = ["ann", "ben", "cat", "dan"];
/// Enough for several blocks, so that a full disk can cut a file short.
const FILE_LINES: u64 = 2000;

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
        if let Some((task, results)) = open_task(request) {
            reply = reply.then(match results.last() {
                Some(result) if result.contains("all written\n") => complete(task),
                Some(result) if is_held_by(name, result) == Some(true) => {
                    bash(&work(task, next.fetch_add(1, SeqCst), &log))
                }
                // It has just begun, or its last call was cut short or refused.
                _ => call("task_get", json!({"task_id": task})),
            });
        }
        if reply.calls.is_empty() { say("done") } else { reply }
    }
}

/// The task that the conversation leaves the member with, and the results of its calls since it got it.
fn open_task(request: &Request) -> Option<(u64, Vec<&str>)> {
    let task = request.task()?;
    let gives_a_task = |item: &Item| matches!(item, Item::User(text) if text.contains("<auto-claimed>Task #") || text.contains("You hold: Task #"));
    let results: Vec<&str> = (request.items.rsplit(gives_a_task).next()?.iter())
        .filter_map(|item| if let Item::Result(text) = item { Some(text.as_str()) } else { None })
        .collect();
    let ends_it = |result: &&str| {
        result.starts_with(&format!("Completed task #{task}."))
            || is_held_by(&request.member, result) == Some(false)
    };
    (!results.iter().any(ends_it)).then_some((task, results))
}

/// `None` unless `result` is from `task_get`.
fn is_held_by(name: &str, result: &str) -> Option<bool> {
    let task: Value = serde_json::from_str(result).ok()?;
    Some(task["status"] == "in_progress" && task["owner"] == name)
}

/// Adds one file and edits another. Each run logs its own `serial`, and leaves a process behind.
fn work(task: u64, serial: usize, log: &str) -> String {
    let last = task + FILE_LINES;
    format!(
        "echo {serial} >> '{log}'; setsid sleep 600 & sleep 0.02
        seq {task} {last} > new/{task} && echo edited by {task} > old/{task} && echo all written"
    )
}

/// What [`work`] writes, by path.
fn written(task: u64) -> [(String, String); 2] {
    let numbers = (task..=task + FILE_LINES).map(|number| format!("{number}\n")).collect();
    [(format!("new/{task}"), numbers), (format!("old/{task}"), format!("edited by {task}\n"))]
}

fn storm(workspace: &str, tasks: u64, disk: Option<&Disk>) -> Project {
    let (seed, kills, messages) = (
        setting("CHAOS_SEED", fastrand::u64(..)),
        setting("CHAOS_KILLS", 120),
        setting("CHAOS_MESSAGES", 400),
    );
    eprintln!("CHAOS_SEED={seed}");
    let (seen, scratch) = (Arc::default(), tempfile::tempdir().unwrap());
    let log = scratch.path().join("commands");
    let parent = disk.map_or_else(std::env::temp_dir, |disk| disk.path().into());
    let project = Project::under(&parent, model(Arc::clone(&seen), log.display().to_string()));
    project.write("new/.keep", "");
    let slots = if workspace == "worktree" { setting("CHAOS_SLOTS", 3) } else { 1 };
    (1..=tasks).for_each(|task| project.write(&format!("old/{task}"), "untouched\n"));
    let project = project.settings(&format!("check_slots = {slots}\ncontext_tokens = 12000\nstop_grace = '200ms'\nmax_rounds = 100000\nbudget.usd = 1000000\nwritable = [{:?}]\nworkspace = '{workspace}'", scratch.path()));
    // Its own files are no business of ours on a full disk.
    let outside = disk.is_none().then_some(MEMBERS[3]);
    outside.inspect(|name| {
        project.append("team.toml", &format!("\n[[members]]\nname = '{name}'\nmodel = 'acp:small'"))
    });
    let project = project.with_agent("").in_git();
    project.set_identity();
    project.server.state.keeps_requests.store(false, SeqCst);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut user = User { project: &project, random: random.fork(), tasks: 0, edits: 0 };
    user.commit("");
    MEMBERS.iter().for_each(|name| drop(project.ok(&format!("spawn {name}"))));

    let (sent, struck) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // Each waits for the other, so that mail flows for as long as the kills go on.
    let share = |done: &AtomicUsize, all: u64| done.load(SeqCst) as f64 / all as f64;
    let head_start_of_mail = || share(&sent, messages / 2) - share(&struck, kills);
    let pace = |count| {
        sent.store(count, SeqCst);
        await_that("the kills catch up", || head_start_of_mail() < 0.02);
    };
    let has_ended = AtomicBool::new(false);
    let acknowledged = std::thread::scope(|scope| {
        let sender = scope.spawn(|| send_mail(&project, seed, messages / 2, pace));
        scope.spawn(|| {
            while !has_ended.load(SeqCst) {
                user.add_tasks(((tasks - 1) as f64 * share(&struck, kills).min(1.0)).ceil() as u64);
                if workspace == "worktree" {
                    user.use_git();
                }
                // In this thread, so that the user's own commands always have room.
                let filler = disk.map(|disk| disk.fill(user.random.u64(..40_000)));
                user.pause();
                drop(filler);
                user.pause();
            }
        });
        let _end = SetOnDrop(&has_ended);
        let mut last_kill = Instant::now();
        while (struck.load(SeqCst) as u64) < kills || !sender.is_finished() {
            std::thread::sleep(Duration::from_millis(random.u64(0..40)));
            let ended = if head_start_of_mail() > -0.02 { strike(&project, &mut random) } else { 0 };
            if ended > 0 {
                struck.fetch_add(ended, SeqCst);
                last_kill = Instant::now();
            }
            assert!(
                last_kill.elapsed().as_secs() < 60,
                "the team is stuck: {:#?}",
                project.run("up --detach")
            );
            if random.u8(..50) == 0 {
                mend_board(&project);
            }
        }
        sender.join().unwrap()
    });
    // The last task comes after the user's last commit, so the team has to take that in.
    user.add_tasks(tasks);
    for tries in 1.. {
        mend(&project);
        mend_board(&project);
        // Not `run`, which gives up long before a long storm's backlog is worked off.
        let waited = project.start("wait --timeout 20m").wait_with_output().unwrap();
        if waited.status.success() {
            break;
        }
        assert!(waited.status.code() != Some(124) && tries < 100, "the work does not get done: {waited:#?}");
        std::thread::sleep(Duration::from_millis(50));
    }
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

/// Ends the user's thread even if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Adds tasks, and works in files that no task touches.
struct User<'a> {
    project: &'a Project,
    random: fastrand::Rng,
    tasks: u64,
    edits: u64,
}

impl User<'_> {
    fn add_tasks(&mut self, total: u64) {
        for id in self.tasks + 1..=total {
            let after =
                if id > 8 { format!("--after {}", self.random.u64(id - 8..id)) } else { String::new() };
            self.project.ok(&format!("task add job --check 'test -e new/{id}' {after}"));
            self.tasks = id;
        }
    }

    fn use_git(&mut self) {
        match self.random.u8(..5) {
            0 => self.commit(""),
            1 => self.commit("--amend"),
            // Until the team has work of its own, a lead that starts rightly takes up the branch that the user is on.
            2 if !(1..=self.tasks).any(|id| self.project.task(id)["status"] == "completed") => {}
            2 => {
                self.project.git("switch -qC visited");
                self.edit("visited");
                self.project.git("commit -qm visited");
                self.pause();
                self.project.git("switch -q main");
            }
            3 => {
                self.edit("stashed");
                self.project.git("stash -q");
            }
            // It may give up on a ref that the team is moving.
            _ => drop(finish(self.project.program("git", "gc -q --prune=now").spawn().unwrap())),
        }
    }

    fn commit(&mut self, options: &str) {
        self.edit("mine");
        self.project.git(&format!("commit -qm mine {options}"));
    }

    fn edit(&mut self, path: &str) {
        self.edits += 1;
        self.project.write(path, self.edits.to_string());
        self.project.git(&format!("add {path}"));
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(self.random.u64(..200)));
    }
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

/// Likewise: reopens failed tasks. It reminds no owner, since that could hide a lost wakeup.
fn mend_board(project: &Project) {
    for task in list(&project.json("task list")).iter().filter(|task| task["status"] == "failed") {
        project.run(&format!("task release {}", task["id"]));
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

/// Beyond the user's `main`, the team's branch has one commit for each task, with exactly its work.
fn check_landings(project: &Project, tasks: u64) {
    let mut landed = Vec::new();
    for commit in project.git("rev-list --no-merges main..team/main").lines() {
        let show = |options: &str| project.git(&format!("show {options} {commit}"));
        let task = show("-s --format=%(trailers:key=Task,valueonly)").parse();
        let task: u64 = task.unwrap_or_else(|_| panic!("this is no task's:\n{}", show("--stat")));
        assert_eq!(show("--format= --name-status"), format!("A\tnew/{task}\nM\told/{task}"));
        for (path, content) in written(task) {
            assert!(project.git(&format!("show {commit}:{path}")) == content.trim_end(), "{path} differs");
        }
        landed.push(task);
    }
    landed.sort_unstable();
    assert_eq!(landed, Vec::from_iter(1..=tasks), "each task lands exactly once");

    // No merge has brought in or dropped anything either: not a stash, a visited branch or an amended commit.
    let others = project.git("diff --name-only main team/main -- :!new :!old");
    assert_eq!(others, "", "the team's branch differs in the user's files");
    project.git("fsck --connectivity-only");
    project.git("merge -q --ff-only team/main");
    check_files(project, tasks);
}

fn check_files(project: &Project, tasks: u64) {
    for (path, content) in (1..=tasks).flat_map(written) {
        assert!(project.read(&path) == content, "{path} differs");
    }
}

#[test]
fn in_a_shared_workspace() {
    let tasks = setting("CHAOS_TASKS", 60);
    check_files(&storm("shared", tasks, None), tasks);
}

#[test]
fn in_worktrees() {
    let tasks = setting("CHAOS_TASKS", 20);
    check_landings(&storm("worktree", tasks, None), tasks);
}

#[test]
#[ignore = "needs user namespaces"]
fn on_a_disk_that_fills() {
    let tasks = setting("CHAOS_TASKS", 20);
    let megabytes = 32 + tasks / 2 + setting("CHAOS_MESSAGES", 400) / 100;
    let Some(disk) = Disk::mount(megabytes) else { return };
    check_landings(&storm("worktree", tasks, Some(&disk)), tasks);
}
