//! Files as the course and as people write them.

use crate::prelude::*;

fn course() -> Project {
    let project = Project::new(worker);
    let sample = format!("{}/tests/fixtures/course-team/.", env!("CARGO_MANIFEST_DIR"));
    assert!(project.program("cp", "-r").args([&sample, "."]).status().unwrap().success());
    project
}

#[test]
fn the_courses_team_opens_whole() {
    let project = course().without("ANTHROPIC_API_KEY");
    let tasks = project.json("task list");
    let status = project.json("status");
    assert_eq!(
        list(&tasks).iter().map(|task| task["id"].as_u64().unwrap()).collect::<Vec<_>>(),
        Vec::from_iter(1..=12)
    );
    assert_eq!(text(&tasks[1]["subject"]), "实现 API 端点");
    assert_eq!(tasks[2]["ready"], false);
    assert_eq!(tasks[11]["ready"], true);
    assert_eq!(list(&status["members"]).len(), 3);
    assert_eq!(text(&status["members"][0]["role"]), "后端 backend");
    assert_eq!(status["members"][0]["task"], 2);
    for (name, count) in [("alice", 5), ("bob", 0), ("carol", 1), ("lead", 3)] {
        assert_eq!(project.json(&format!("inbox {name}")), Value::from(project.mail(name)));
        assert_eq!(project.mail(name).len(), count);
    }
    has(&project.ok("task list"), "[>] #2   实现 API 端点");
}

#[test]
fn the_courses_team_runs_to_its_end() {
    let project = course();
    project.ok("run");
    assert!(list(&project.json("task list")).iter().all(|task| task["status"] == "completed"));
    assert_eq!(project.task(2)["owner"], "alice");
    assert_eq!(project.server.last("alice").count("こんにちは"), 1);
    assert_eq!(
        std::os::unix::fs::PermissionsExt::mode(
            &project.root.join(".team").metadata().unwrap().permissions()
        ) & 0o777,
        0o700
    );
}

#[test]
fn a_torn_line_and_a_corrupt_task_are_reported_once_and_kept() {
    let project = Project::new(worker);
    project.ok("spawn alice");
    project.append(".team/inbox/alice.jsonl", "{\"content\":\"to");
    has(
        &project.run("inbox alice").stderr,
        "alice.jsonl: its last line is not mail until it ends in a newline",
    );
    project.ok("send alice whole");
    project.write(".tasks/task_1.json", "{\"subject\": ");
    assert_eq!(project.ok("task add fine"), "2\n");
    project.settle_with(3);
    await_that("both are reported", || project.events("warning").len() >= 2);
    project.ok("send alice again");
    project.settle_with(3);
    let warnings = Value::from(project.events("warning")).to_string();
    assert_eq!(["alice.jsonl:1:", "task_1.json:1:"].map(|place| warnings.matches(place).count()), [1, 1]);
    assert_eq!(project.read(".tasks/task_1.json"), "{\"subject\": ");
    assert_eq!(project.server.last("alice").count("\nwhole\n"), 1);
    has(&project.run("task list").stderr, "task_1.json");
}

#[test]
fn marks_line_endings_and_loose_values_change_nothing() {
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let project = Project::new(worker).without("ANTHROPIC_API_KEY").settings(&saved(
        "\n# é\nmodel = \"anthropic:ignored\"\n[[members]]\nname = \"Zoe\"\nrole = \"审查\"\n",
    ));
    project.write(
        ".env",
        saved("export ANTHROPIC_API_KEY=\"sk-quoted-key\"\n\nTHEIRS=a b c\nMODEL_ID='claude-opus-5'\n"),
    );
    project.write(".claude/agents/a.md", saved("---\nname: 审查\ndescription: x\n---\n\nSois sévère.\n"));
    project.write(".tasks/task_3.json", saved("{\"id\": \"3\",\n\"subject\": \"é\", \"status\": \"Pending\", \"owner\": null, \"blockedBy\": [\"4\"]}\n"));
    project.write(".tasks/task_4.json", r#"{"subject": "x", "status": "Completed", "description": null}"#);
    project.write(".team/inbox/zoe.jsonl", saved("{\"content\": \"你好\"}\n\n"));
    project.ok("run");
    let request = project.server.last("zoe");
    assert_eq!(request.headers["x-api-key"], "sk-quoted-key");
    assert_eq!(text(&request.body["model"]), "claude-opus-5");
    assert_eq!(request.task(), Some(3));
    ["Sois sévère.\n", "from=\"user\"", "你好"].iter().for_each(|part| has(request.opening(), part));
}

#[test]
fn mistakes_in_settings_name_the_file_the_line_and_the_cure() {
    let project = Project::new(worker);
    for (settings, expected) in [
        ("\nmax_round = 3", "team.toml:2: unknown key 'max_round'. Did you mean 'max_rounds'?"),
        ("permissions = 'sandboxed'", "Did you mean 'sandbox'?"),
        ("idle_timeout = 'soon'", "team.toml:1: 'soon' is not a duration"),
        ("[budget]\nusd = -1", "team.toml:2"),
        ("[roles.x]\ntools = ['bsah']", "Did you mean 'bash'?"),
    ] {
        project.write("team.toml", settings);
        has(&project.fails(2, "run go"), expected);
    }
    project.write("team.toml", "");
    project.write(".env", "\nOPENAI_API_KEY=\"sk-never-closed\n");
    let said = project.fails(2, "run go");
    assert!(said.contains(".env:2"), "{said}");
    assert!(!said.contains("sk-never"), "{said}");
}

#[test]
fn what_is_past_a_limit_is_refused_without_being_read() {
    let project = Project::new(worker);
    let endless =
        project.command("send lead -").stdin(std::fs::File::open("/dev/zero").unwrap()).spawn().unwrap();
    has(&finish(endless).stderr, "limit of 1 MiB");
    has(
        &project.run_with_input("task add big --description -", &vec![b'x'; 1 << 20]).stderr,
        "at most 1 MiB",
    );
    project.write(".tasks/task_1.json", "");
    std::fs::File::create(project.root.join(".tasks/task_1.json")).unwrap().set_len(1 << 40).unwrap();
    has(&project.run("task list").stderr, "limit of 1 MiB");
    project.write(".team/config.json", r#"{"format": 3}"#);
    has(&project.fails(1, "status"), "newer than this team-lead");
}

#[test]
fn import_is_all_or_nothing() {
    let project = Project::new(worker);
    project.write("bad.json", r#"["fine", {"subject": "x", "blockedBy": [9]}]"#);
    has(&project.fails(2, "task import bad.json"), "bad.json: item 2");
    project.write("list.md", "\u{feff}# Plan\r\n\r\n* [x] done\r\n1. [ ] open\r\n");
    assert_eq!(project.ok("task import list.md"), "1\n2\n");
    assert_eq!([1, 2].map(|id| project.task(id)["status"].clone()), ["completed", "pending"]);
}

#[test]
fn output_is_plain_text_and_a_closed_pipe_is_no_error() {
    let project = Project::new(|_| say("\x1b]0;title\x07 \u{9b}2J reply"));
    project.ok("task add '\x1b[2Jsubject' --for nobody");
    project.ok("spawn alice --role '\x1b[31m' --prompt '\x1b[2Jmail'");
    project.settle_with(3);
    for verb in
        ["status", "task list", "task show 1", "logs", "logs --json", "inbox alice --all", "inbox user --all"]
    {
        assert!(!project.ok(verb).contains(['\x1b', '\x07', '\u{9b}']), "{verb}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let closed = finish(project.command(verb).stdout(writer).spawn().unwrap());
        assert_eq!(closed.code, 0, "{verb}");
        assert_eq!(closed.stderr, "", "{verb}");
    }
}
