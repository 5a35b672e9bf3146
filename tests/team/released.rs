//! A team that version 0.1.0 left on disk still opens and works on. `tests/fixtures/README.md`
//! describes the team.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::prelude::*;

/// Stands for the project's path in the fixture.
const RECORDED_ROOT: &str = "/recorded/there/my project";

#[test]
fn a_released_team_opens_whole() {
    let project = unpack();
    for command in ["status", "task list", "inbox", "approvals", "cost", "logs", "logs alice", "diff"] {
        let output = project.run(command);
        assert_eq!(output.code, 0, "{command}: {output:#?}");
        assert_eq!(output.stderr, "", "{command} complained");
    }
    for name in ["lead", "alice", "bob", "carol", "dave"] {
        has(&project.ok("status"), name);
    }
    has(&project.ok("task list"), "Write the index");
    has(&project.ok("inbox alice"), "Mind the spelling");
    has(&project.ok("approvals"), "Write farewell.txt");
    has(&project.ok("diff"), "+++ b/greeting.txt");
    // From before her compaction.
    has(&project.ok("logs alice"), "Write the greeting");
    assert_eq!(project.read(".worktrees/alice/uncommitted.txt"), "uncommitted\n");
}

#[test]
fn listings_keep_every_field_that_the_release_printed() {
    let project = unpack();
    for command in ["status", "task list", "inbox", "inbox alice", "inbox user", "approvals", "cost"] {
        let printed = recorded(&format!("printed/{}.json", command.replace(' ', "-")));
        assert_keeps(&project.json(command), &serde_json::from_str(&printed).unwrap(), command);
    }
}

#[test]
fn logs_keep_every_field_that_the_release_printed() {
    let events =
        |lines: &str| lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    let project = unpack();
    for command in ["logs", "logs alice"] {
        let printed = recorded(&format!("printed/{}.jsonl", command.replace(' ', "-")));
        assert_keeps(&events(&project.ok(&format!("{command} --json"))), &events(&printed), command);
    }
}

#[test]
fn a_released_team_works_on_to_the_end() {
    work_to_the_end(&unpack());
}

/// As after an upgrade that rewords a tool.
#[test]
fn a_released_team_works_on_when_new_tools_force_a_compaction() {
    let project = unpack();
    let fewer_tools = "disallowed_tools = ['subagent']";
    let mut settings = project.read("team.toml");
    settings = settings.replace("[roles.reviewer]", &format!("[roles.reviewer]\n{fewer_tools}"));
    for role in ["lead", "writer", "planner", "scribe"] {
        settings += &format!("[roles.{role}]\n{fewer_tools}\n");
    }
    project.write("team.toml", settings);

    work_to_the_end(&project);
    for name in ["lead", "alice", "bob", "carol"] {
        assert!(project.server.from(name)[0].is_compaction(), "{name} was not compacted");
    }
}

fn work_to_the_end(project: &Project) {
    let cost_before = project.json("cost");

    project.ok("up --detach");
    project.settle_with(3);
    assert_eq!(project.task(3)["status"], "in_progress", "bob did not wait for the verdict");
    project.ok(&format!("approve {}", project.json("approvals")[0]["id"]));
    project.settle();
    project.ok("send lead 'How did it go?'");
    project.settle();

    for id in 1..=5 {
        assert_eq!(project.task(id)["status"], "completed", "task {id}");
    }
    assert_all_work_landed(project);
    assert_the_stopped_command_ran_once(project);
    assert_unread_mail_arrived_once(project);
    assert_conversations_went_on(project);
    assert_carol_is_still_read_only(project);
    assert_the_count_went_on(project, &cost_before);

    project.ok("merge");
    assert_eq!(project.read("uncommitted.txt"), "uncommitted\n");
}

/// Goes by what is new in a request, so it answers alike whether or not a compaction came first.
fn model(request: &Request) -> Reply {
    if request.is_compaction() {
        return say("A summary.");
    }
    let news = request.news();
    match request.member.as_str() {
        "alice" if news.contains("Mind the spelling") => complete(4),
        "alice" if news.contains("<auto-claimed>Task #5") => write("index.txt", "index\n").then(complete(5)),
        "bob" if news.contains("is approved") => write("farewell.txt", "goodbye\n").then(complete(3)),
        "carol" if news.contains("Fix the README") => write("carol.txt", "x").then(bash("echo x > README")),
        _ => say("done"),
    }
}

fn assert_all_work_landed(project: &Project) {
    let files = [
        ("greeting.txt", "hello"),
        ("committed.txt", "committed"),
        ("uncommitted.txt", "uncommitted"),
        ("README", "hello, reader"),
        ("farewell.txt", "goodbye"),
        ("index.txt", "index"),
    ];
    for (path, content) in files {
        assert_eq!(project.git(&format!("show team/main:{path}")), content);
    }
}

fn assert_the_stopped_command_ran_once(project: &Project) {
    assert_eq!(project.git("show team/main:runs.txt"), "ran");
    has(project.server.from("alice")[0].result(), "interrupted");
}

fn assert_unread_mail_arrived_once(project: &Project) {
    let unread =
        [("alice", "Mind the spelling"), ("carol", "Fix the README"), ("lead", "The deadline is Friday")];
    for (name, mail) in unread {
        assert_eq!(times_told(project, name, mail), 1, "{name}: {mail}");
    }
    for (name, mail) in [("carol", "Review the README"), ("lead", "Greet the reader")] {
        assert_eq!(times_told(project, name, mail), 0, "{name} had read this already: {mail}");
    }
    // dave's script adds a line for his task, and one for the mail.
    assert_eq!(project.git("show team/main:notes.txt"), "notes\nsigned");
}

/// How often `mail` was news to a member. What a summary repeats is no news.
fn times_told(project: &Project, name: &str, mail: &str) -> usize {
    let mut times = 0;
    for request in project.server.from(name) {
        let news = request.news();
        let after_summary = news.rsplit("</summary>").next().unwrap();
        times += after_summary.matches(mail).count();
    }
    times
}

/// A member's first request, be it for a summary, starts with what the release last sent. The strict
/// server checks that the replies in between come back as they were signed.
fn assert_conversations_went_on(project: &Project) {
    let wires = [
        ("lead", Wire::Messages),
        ("alice", Wire::Messages),
        ("bob", Wire::Responses),
        ("carol", Wire::Chat),
    ];
    for (name, wire) in wires {
        let before: Value = serde_json::from_str(&recorded(&format!("conversations/{name}.json"))).unwrap();
        let request = &project.server.from(name)[0];
        assert_eq!(request.wire, wire, "{name}");

        let old_inputs = list(&before["inputs"]);
        let inputs: Vec<&str> = request.inputs().take(old_inputs.len()).collect();
        assert_eq!(old_inputs, inputs, "{name}");

        let old_results = list(&before["results"]);
        let results: Vec<&str> = request.results().into_iter().take(old_results.len()).collect();
        assert_eq!(old_results, results, "{name}");
    }
}

fn assert_carol_is_still_read_only(project: &Project) {
    let request = project.server.last("carol");
    let [.., by_tool, by_shell] = request.results()[..] else { panic!("carol did not try to write") };
    has(by_tool, "read-only");
    has(by_shell, "Permission denied");
    assert!(!project.root.join(".worktrees/carol/carol.txt").exists());
}

fn assert_the_count_went_on(project: &Project, before: &Value) {
    let cost = project.json("cost");
    let added = |field: &str| cost[field].as_u64().unwrap() - before[field].as_u64().unwrap();
    let requests = project.server.requests();
    let input_tokens: usize = requests.iter().map(|request| request.bytes / 4).sum();
    assert_eq!(added("requests"), requests.len() as u64);
    assert_eq!(added("input_tokens"), input_tokens as u64);
    assert!(cost["usd"].as_f64() > before["usd"].as_f64());
    assert_eq!(cost["budget"]["usd"], 40.0);
}

/// `now` has all that `released` has, with the same values. Its objects may have more fields.
fn assert_keeps(now: &Value, released: &Value, place: &str) {
    match (now, released) {
        (Value::Object(now), Value::Object(released)) => {
            for (key, value) in released {
                assert!(now.contains_key(key), "{place} has lost the field {key}");
                assert_keeps(&now[key], value, &format!("{place}.{key}"));
            }
        }
        (Value::Array(now), Value::Array(released)) => {
            assert_eq!(now.len(), released.len(), "the length of {place}");
            for (index, value) in released.iter().enumerate() {
                assert_keeps(&now[index], value, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, released, "{place}"),
    }
}

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(path)
}

fn recorded(path: &str) -> String {
    fs::read_to_string(fixture(path)).unwrap()
}

/// The team in a new project, whose settings have only the trust that the release recorded.
fn unpack() -> Project {
    let project = Project::new(model).without("TEAM_TRUST").env("OPENAI_API_KEY", KEY);
    let root = project.root.to_str().unwrap();
    let id: String = Sha256::digest(root)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    let state = project.dir.join("home/.local/state/team-lead").join(id);

    copy_restoring_dots(&fixture("project"), &project.root);
    copy_restoring_dots(&fixture("state"), &state);
    for private in [project.root.join(".team"), state] {
        fs::set_permissions(private, fs::Permissions::from_mode(0o700)).unwrap();
    }
    for name in ["alice", "bob", "carol", "dave"] {
        for link in [format!(".worktrees/{name}/.git"), format!(".git/worktrees/{name}/gitdir")] {
            project.write(&link, project.read(&link).replace(RECORDED_ROOT, root));
        }
    }
    project
}

fn copy_restoring_dots(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let source = entry.unwrap().path();
        let name = source.file_name().unwrap().to_str().unwrap();
        let target = match name.strip_prefix("dot-") {
            Some(rest) => to.join(format!(".{rest}")),
            None => to.join(name),
        };
        if source.is_dir() {
            copy_restoring_dots(&source, &target);
        } else {
            fs::write(target, fs::read(source).unwrap()).unwrap();
        }
    }
}
