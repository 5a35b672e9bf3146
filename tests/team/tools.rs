use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

pub fn read(path: &str) -> Reply {
    call("read_file", json!({"path": path}))
}

pub fn edit(path: &str, old: &str, new: &str) -> Reply {
    call("edit_file", json!({"path": path, "old_text": old, "new_text": new}))
}

#[track_caller]
pub fn assert_results(results: &[impl AsRef<str>], expected: &[&str]) {
    for (result, expected) in results.iter().zip(expected) {
        has(result.as_ref(), expected);
    }
    assert_eq!(results.len(), expected.len());
}

#[test]
fn an_edit_keeps_line_endings_the_mode_and_the_link() {
    let project = scripted([edit("link", "one\ntwo", "1\n2")]);
    project.write("real.sh", b"\xe9\r\none\r\ntwo\r\n");
    std::fs::set_permissions(project.root.join("real.sh"), PermissionsExt::from_mode(0o751)).unwrap();
    std::os::unix::fs::symlink("real.sh", project.root.join("link")).unwrap();
    assert_results(&project.results(), &["Edited"]);
    assert_eq!(std::fs::read(project.root.join("real.sh")).unwrap(), b"\xe9\r\n1\r\n2\r\n");
    assert_eq!(project.root.join("real.sh").metadata().unwrap().permissions().mode() & 0o777, 0o751);
    assert!(project.root.join("link").is_symlink());
}

#[test]
fn binary_files_fifos_and_devices_are_refused() {
    let project = scripted([read("binary")
        .then(read("fifo"))
        .then(read("/dev/zero"))
        .then(edit("fifo", "a", "b"))
        .then(write("fifo", ""))
        .then(read("none"))]);
    project.write("binary", b"a\0b");
    nix::unistd::mkfifo(&project.root.join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let irregular = "not a regular file";
    assert_results(
        &project.results(),
        &["binary file", irregular, irregular, irregular, irregular, "No such file"],
    );
}

#[test]
fn glob_and_grep_obey_gitignore() {
    let project = scripted([call("glob", json!({"pattern": "*.rs"}))
        .and("grep", json!({"pattern": "need+le"}))
        .and("grep", json!({"pattern": "("}))]);
    project.write(".gitignore", "target\n");
    for path in ["src/a.rs", "target/b.rs"] {
        project.write(path, "x\nneedle\n");
    }
    let results = project.results();
    let skipped = "\n[Skipped as ignored, unless you give it as the path: target]";
    assert_eq!(results[..2], ["src/a.rs", "src/a.rs:2:needle"].map(|found| format!("{found}{skipped}")));
    has(&results[2], "not a regular expression");
}

#[test]
fn bash_has_an_exit_code_a_timeout_no_stdin_and_leaves_nothing_behind() {
    let timed = call("bash", json!({"command": "sleep 600", "timeout": 0.1}));
    let project = scripted([bash("cat; echo $TEAM_MEMBER $PAGER >&2; exit 3")
        .then(timed)
        .then(bash("sleep 600 & echo $! > pid"))]);
    assert_results(&project.results(), &["alice cat\nError: exit code 3", "timed out", "Ended 1 process"]);
    assert!(!is_alive(project.read("pid").trim().parse().unwrap()));
}

#[test]
fn a_gigabyte_of_output_harms_neither_memory_nor_disk() {
    let project = scripted([
        bash("seq 100000"),
        call("bash", json!({"command": "echo first; yes | head -c 1G; echo last", "timeout": 600})),
    ]);
    let results = project.results();
    let file = |result: &str| result.split(" in ").nth(1).unwrap().split(" …]").next().unwrap().to_owned();
    assert_eq!(
        project.read(&file(&results[0])).lines().filter(|line| line.parse::<u32>().is_ok()).count(),
        100_000
    );
    assert!(results[1].starts_with("first\n"));
    assert!(results[1].contains("last\n"));
    assert!(results[1].len() < 31_000);
    assert_eq!(std::fs::metadata(file(&results[1])).unwrap().len(), 32 << 20);
    let status = project.read(&format!("/proc/{}/status", project.pid("alice")));
    let peak_kib: u64 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kib < 64 << 10, "{peak_kib} KiB");
}

#[test]
fn a_background_job_wakes_its_member_and_can_be_stopped_or_time_out() {
    let job = |command, timeout| call("background_run", json!({"command": command, "timeout": timeout}));
    let start = job("until [ -e go ]; do sleep 0.01; done; echo built", 600.0).then(job("sleep 600", 600.0));
    let project = Project::new(move |request| match request.news() {
        _ if request.replies() == 0 => {
            start.clone().and("stop_background", json!({"id": 2})).and("check_background", json!({}))
        }
        news if news.contains("built\n") => job("sleep 600", 0.05),
        _ => say("waiting"),
    });
    project.ok("spawn alice --prompt go");
    project.await_status("alice", "waiting");
    project.fails(124, "wait --timeout 0.1");
    assert_eq!(project.server.count(), 2);
    project.write("go", "");
    project.settle();
    let request = project.server.last("alice");
    has(request.results()[3], "Job 1 (until");
    assert_eq!(
        ["ended: exit code 0", "Job 2", "Job 3 (sleep 600) ended: timed out"].map(|part| request.count(part)),
        [1, 0, 1]
    );
}

#[test]
fn a_member_is_told_of_jobs_that_died_with_it() {
    let project = Project::new(|request| {
        steps(request.replies(), [call("background_run", json!({"command": "sleep 600"}))])
    });
    project.ok("spawn alice --prompt go");
    project.await_status("alice", "waiting");
    signal(project.pid("alice"), SIGKILL);
    project.settle();
    has(project.server.last("alice").input(), "Job 1 was killed");
}

#[test]
fn a_subagent_has_a_fresh_context_and_cannot_start_another() {
    let project = Project::new(|request| match (request.member.as_str(), request.step()) {
        ("alice", 0) => call("subagent", json!({"prompt": "look around"})),
        ("helper", 0) => call("subagent", json!({"prompt": "deeper"})).then(bash("echo found-it")),
        ("helper", _) => say("the summary"),
        _ => say("done"),
    });
    assert_eq!(project.results(), ["the summary"]);
    let helper = project.server.last("helper");
    assert_results(&helper.results(), &["no tool 'subagent'", "found-it"]);
    assert_eq!(helper.count("<inbox>"), 0);
    assert_eq!(helper.tools().len(), 7);
    assert_eq!(project.json("cost")["members"][0]["requests"], 4);
}

#[test]
fn teammates_cannot_spawn_or_broadcast() {
    let project = scripted([call("spawn_teammate", json!({"name": "x", "role": "x"}))
        .and("broadcast", json!({"content": "x"}))
        .and("send_message", json!({"to": "nobody", "content": "x"}))]);
    assert_results(
        &project.results(),
        &["no tool 'spawn_teammate'", "no tool 'broadcast'", "The team is: lead, alice"],
    );
}
