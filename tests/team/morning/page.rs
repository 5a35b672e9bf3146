//! `report --html`.

use super::*;

const HOSTILE: &str =
    r#""'></pre></title><script>document.title='pwned'</script><img src=URL><style>@import 'URL';</style>"#;

/// Markup is in the goal, the subject, a reply, a result, a file, its name and a check's output.
fn hostile_night(workspace: &str, url: &str) -> Project {
    let hostile = HOSTILE.replace("URL", url);
    let text = hostile.clone();
    let project = project_with(workspace, "check = 'cat ./*.txt'", move |request| {
        match (request.member.as_str(), request.replies()) {
            ("lead", 0) => call("task_create", json!({"subject": text, "description": text}))
                .and("task_create", json!({"subject": "second", "blockedBy": [1]}))
                .and("spawn_teammate", json!({"name": "alice"})),
            ("alice", 0) => Reply { text: text.clone(), ..write("\"><img src=x>.txt", &text) }
                .and("complete_task", json!({"task_id": 1, "result": text})),
            ("alice", 1) => complete(2),
            _ => say(&text),
        }
    });
    project.crash_at("claim.journalled");
    assert_eq!(project.run_with_input("run -", hostile.as_bytes()).code, 0);
    project.ok("report --html ../page.html");
    project
}

#[test]
fn the_page_has_every_part_and_what_others_wrote_stays_text() {
    for workspace in WORKSPACES {
        let page = hostile_night(workspace, "http://127.0.0.1:9/").read("../page.html");
        let tags = |name: &str| page.matches(&format!("<{name}")).count();
        assert_eq!(["img", "script", "style", "link", "path"].map(tags), [0, 1, 1, 0, 1]);
        for part in [
            "<a class=\"working\"",
            "<a class=\"checking\"",
            "<a class=\"crashed\"",
            "<ins>+&quot;",
            "By member",
            "By task",
            "passed</span>",
            "class=\"said\"",
        ] {
            has(&page, part);
        }
    }
}

#[test]
#[ignore = "needs chromium"]
fn in_a_browser_the_page_asks_for_nothing_and_opens_the_task_that_a_link_names() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let project = hostile_night("worktree", &format!("http://{}/", listener.local_addr().unwrap()));
    let mut browser =
        project.program("chromium", "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom");
    browser.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}/browser", project.dir.display()));
    let shown =
        finish(browser.arg(format!("file://{}/page.html#task-2", project.dir.display())).spawn().unwrap());

    has(&shown.stdout, "<title>Goal 1: ");
    has(&shown.stdout, "id=\"task-2\" data-files=\"\" open=\"\"");
    has(&shown.stdout, "aria-label=\"Filter tasks\">");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "the page made a request");
}
