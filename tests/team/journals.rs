//! A journal never holds a record that is passed over in silence.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::prelude::*;
use crate::tools::read;

const JOURNAL: &str = ".team/members/alice/journal.jsonl";

/// A call whose arguments are objects within objects.
fn nested_call(depth: usize) -> Reply {
    let arguments = format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    Reply { calls: vec![("task_list".into(), arguments)], ..Reply::default() }
}

#[test]
fn deeply_nested_arguments_leave_no_unreadable_record() {
    // These parse alone, but not with the few levels that a record puts around them.
    for depth in 125..=127 {
        let has_called = AtomicBool::new(false);
        let project = Project::new(move |_| match has_called.swap(true, SeqCst) {
            false => nested_call(depth),
            true => say("done"),
        });
        project.ok("spawn alice --prompt go");
        has(&project.settle(), "alice: done");

        project.ok("restart alice");
        project.ok("send alice again");
        has(&project.settle(), "alice: done");

        project.ok("down");
        assert_eq!(project.lines(JOURNAL).len(), project.read(JOURNAL).lines().count(), "depth {depth}");
    }
}

/// Alice reads three files and the team goes down. Then `damage` is done to the line of her journal
/// that holds the second file.
fn assert_journal_ends_at(damage: fn(&str) -> String, padding_lines: usize) {
    let names = ["first", "second", "third"];
    let project = Project::new(move |request| steps(request.replies(), names.map(read)));
    for name in names {
        project.write(name, format!("text of the {name}\n{}", "padding\n".repeat(padding_lines)));
    }
    project.results();
    project.ok("down");
    let journal = project.read(JOURNAL);
    let line = journal.split_inclusive('\n').find(|line| line.contains("text of the second")).unwrap();
    project.write(JOURNAL, journal.replace(line, &damage(line)));
    project.write("third", "rewritten since\n");

    project.ok("send alice 'go on'");
    project.ok("up --detach");
    has(&project.settle(), "alice: done");

    let results = project.server.last("alice").results().concat();
    has(&results, "text of the first");
    has(&results, "rewritten since");
    assert!(!results.contains("text of the third"), "what came after the hole was sent");

    let logs = project.ok("logs --json");
    let events = logs.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let warnings = events.filter(|event| event["event"] == "warning");
    has(&warnings.map(|warning| warning["message"].to_string()).collect::<String>(), "journal.jsonl");

    let files = std::fs::read_dir(project.root.join(".team/members/alice")).unwrap().flatten();
    let beside = files.filter(|file| file.file_name() != "journal.jsonl");
    let kept: String = beside.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
    has(&kept, "text of the third");
}

/// The newline goes too, as it does when a block never reached the disk.
fn zero_second_half(line: &str) -> String {
    let (kept, lost) = line.split_at(line.floor_char_boundary(line.len() / 2));
    format!("{kept}{}", "\0".repeat(lost.len()))
}

#[test]
fn a_block_of_nuls_ends_the_journal() {
    assert_journal_ends_at(zero_second_half, 0);
}

#[test]
fn a_block_of_nuls_ends_the_journal_though_checkpoints_follow_it() {
    assert_journal_ends_at(zero_second_half, 1000);
}

#[test]
fn a_line_of_garbage_ends_the_journal() {
    assert_journal_ends_at(|_| "no record at all\n".into(), 0);
}

#[test]
fn a_record_of_a_newer_format_is_refused_by_name_and_left_alone() {
    let project = Project::new(worker);
    project.results();
    project.ok("down");
    let time = &project.lines(JOURNAL)[0]["time"];
    project.append(JOURNAL, &format!("{}\n", json!({"time": time, "record": "daydream"})));
    let before = project.read(JOURNAL);

    let status = project.run("status");

    assert_ne!(status.code, 0, "{status:#?}");
    has(&status.stderr, JOURNAL);
    has(&status.stderr, "daydream");
    assert_eq!(project.read(JOURNAL), before);
}
