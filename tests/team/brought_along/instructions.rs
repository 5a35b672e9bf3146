//! `AGENTS.md`, `CLAUDE.md`, rules and imports.

use super::has_in_order;
use crate::prelude::*;
use crate::tools::read;

#[test]
fn every_file_from_the_users_own_to_their_folder_comes_once_the_nearest_last() {
    let project = Project::new(worker).in_git().with_files(&[
        ("../home/.claude/CLAUDE.md", "word-user"),
        ("AGENTS.md", "word-agents"),
        ("CLAUDE.md", "word-claude, see @docs/style.md and @AGENTS.md <!-- word-comment -->"),
        ("docs/style.md", "word-import"),
        (".claude/CLAUDE.md", "word-dot"),
        (".claude/rules/deep/all.md", "word-rule"),
        ("CLAUDE.local.md", "word-local"),
        ("apps/web/AGENTS.md", "word-web\n"),
        ("apps/web/CLAUDE.md", "\u{feff}word-web\r\n"),
        ("apps/api/AGENTS.md", "word-api"),
        ("team.toml", ""),
    ]);
    project.ok_in("apps/web", "run go");
    let request = project.server.last("lead");
    let words = ["user", "agents", "claude", "import", "dot", "rule", "local", "web"]
        .map(|word| format!("word-{word}"));
    has_in_order(request.system(), &words.each_ref().map(String::as_str));
    assert_eq!(request.system().matches("word-").count(), words.len());
    has(request.system(), "The user is in apps/web/");
}

#[test]
fn a_nested_file_and_a_rule_come_once_with_the_first_call_that_touches_them() {
    for workspace in WORKSPACES {
        let calls = [read("top.txt"), read("web/a.txt"), read("web/b.ts"), bash("cat api/c.txt")];
        let project = scripted(calls).in_workspace(workspace, "").with_files(&[
            ("top.txt", "t"),
            ("web/a.txt", "a"),
            ("web/b.ts", "b"),
            ("api/c.txt", "c"),
            ("web/CLAUDE.md", "word-web"),
            ("api/AGENTS.md", "word-api"),
            (".claude/rules/ts.md", "---\npaths:\n  - \"**/*.{ts,tsx}\"\n---\nword-ts"),
        ]);
        let project = project.in_git();
        let words =
            |text: &String| ["word-web", "word-ts", "word-api"].map(|word| text.matches(word).count());
        let told: Vec<_> = project.results().iter().map(words).collect();
        assert_eq!(told, [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], "{workspace}");
        lacks(project.server.last("alice").system(), "word-");
    }
}

#[test]
fn a_file_outside_the_repository_needs_trust_by_import_or_by_link() {
    let project = Project::new(worker).without("TEAM_TRUST").with_files(&[
        ("CLAUDE.md", "@~/notes.md"),
        ("../home/notes.md", "word-imported"),
        ("../home/linked.md", "word-linked"),
    ]);
    std::os::unix::fs::symlink("../home/linked.md", project.root.join("AGENTS.md")).unwrap();
    has(&project.run("run one").stderr, "run `team-lead trust`");
    assert_eq!(project.server.last("lead").body.to_string().matches("word-").count(), 0);
    has(&project.ok("trust"), "notes.md");
    project.ok("run two");
    has_in_order(&project.server.last("lead").body.to_string(), &["word-linked", "word-imported"]);
}

#[test]
fn a_loop_a_huge_file_and_a_missing_import_are_cut_off_with_a_message() {
    let project = Project::new(worker).with_files(&[
        ("CLAUDE.md", "@a.md @huge.md @gone.md Ask @alice about @types/node."),
        ("a.md", "word-a @CLAUDE.md"),
        ("huge.md", &"a long line\n".repeat(500_000)),
    ]);
    let stderr = project.run("run go").stderr;
    for said in ["imports it in a loop", "huge.md: only its first 64 KiB", "@gone.md is not at"] {
        has(&stderr, said);
    }
    assert_eq!(stderr.matches("its import").count(), 1);
    let request = project.server.last("lead");
    has_in_order(request.system(), &["word-a", "It is cut here"]);
    assert!(request.bytes < 100_000);
}

#[test]
fn an_edit_is_appended_with_the_next_goal() {
    let project = Project::new(worker).with_files(&[("AGENTS.md", "word-old"), ("CLAUDE.md", "word-gone")]);
    project.ok("spawn alice --prompt one");
    project.settle();
    project.write("AGENTS.md", "word-new");
    std::fs::remove_file(project.root.join("CLAUDE.md")).unwrap();
    for text in ["two", "three"] {
        project.ok("run next");
        project.ok(&format!("spawn alice --prompt {text}"));
        project.settle();
    }
    let requests = project.server.from("alice");
    assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    has_in_order(&requests[1].news(), &["no longer holds: CLAUDE.md", "AGENTS.md has changed", "word-new"]);
    assert_eq!(requests[2].count("word-new"), 1);
}

#[test]
fn no_other_file_of_a_repository_reaches_a_secret_without_trust() {
    let project = Project::new(worker).without("TEAM_TRUST").with_files(&[
        ("../home/private.md", "---\ndescription: word-private\n---\nword-private"),
        (".env", "DB_PASSWORD=word-env"),
        ("CLAUDE.md", "@.env"),
    ]);
    for link in ["skills/x/SKILL.md", "commands/go.md", "agents/qa.md"] {
        let link = project.root.join(".claude").join(link);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(project.dir.join("home/private.md"), link).unwrap();
    }
    has(&project.fails(2, "run /go"), "team-lead trust");
    assert_eq!(project.ok_in("", "run hello").matches("team-lead trust").count(), 4);
    lacks(&project.server.last("lead").body.to_string(), "word-");
    project.ok("trust");
    project.ok("run /go");
    has(&project.server.last("lead").news(), "word-private");
}

#[test]
fn the_users_folder_is_where_the_goal_was_given() {
    let project =
        Project::new(worker).settings("").with_files(&[("a/AGENTS.md", "word-a"), ("b/AGENTS.md", "word-b")]);
    project.ok_in("a", "up --detach");
    project.ok_in("b", "send lead 'fix it here'");
    project.settle();
    has_in_order(project.server.last("lead").system(), &["word-b", "The user is in b/"]);
    lacks(project.server.last("lead").system(), "word-a");
}

#[test]
fn an_edit_to_a_nested_file_comes_with_the_next_goal_too() {
    let project = Project::new(|request| steps(request.replies(), [read("My App/a").then(read("old/a"))]));
    let project = project.with_files(&[
        ("My App/AGENTS.md", "word-old"),
        ("old/AGENTS.md", "word-gone"),
        (".claude/rules/app.md", "---\npaths: [\"My App/**\"]\n---\nword-rule"),
    ]);
    project.ok("run one");
    has_in_order(&project.told("lead").concat(), &["word-old", "word-rule", "word-gone"]);
    project.write("My App/AGENTS.md", "word-new");
    std::fs::remove_file(project.root.join("old/AGENTS.md")).unwrap();
    project.ok("run two");
    has_in_order(&project.server.last("lead").news(), &["no longer holds: old/AGENTS.md", "word-new"]);
}
