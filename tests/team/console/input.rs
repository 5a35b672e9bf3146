//! Typing: the editor, `@path`, `!command` and the commands that steer.

use super::{ESC, Terminal};
use crate::prelude::*;

fn console(project: &Project) -> Terminal {
    let terminal = Terminal::open(project, "");
    terminal.shows("lead>");
    terminal
}

#[track_caller]
fn await_input(project: &Project, needle: &str) -> String {
    project.await_requests("lead", 1);
    await_that(&format!("the lead gets {needle:?}"), || project.server.last("lead").news().contains(needle));
    project.server.last("lead").news()
}

#[test]
fn a_long_paste_folds_lines_are_edited_and_history_is_searched() {
    let project = Project::new(worker);
    let terminal = console(&project);
    let pasted: String = (1..=300).map(|n| format!("!row {n} @team.toml\r")).collect();
    terminal.type_in(&format!("\x1b[200~{pasted}\x1b[201~ first\nsecond\x1b[A\x05!")).ends_with(
        "
lead>  [paste 1: 300 lines] first!
      second
  idle · $0* spent",
    );
    terminal.type_in("\r");
    has(&await_input(&project, "!row 300 @team.toml\n first!\nsecond"), "\n!row 1 @team.toml\n!row 2");
    terminal
        .type_in("the parser\rthe lexer\r\x12pars")
        .shows("search: pars  the parser")
        .type_in("\r again\r");
    await_input(&project, "the parser again");
}

#[test]
fn every_key_is_read_of_a_long_burst_and_beside_a_resize() {
    let project = Project::new(worker);
    let terminal = console(&project);
    let console = terminal.child.as_ref().unwrap().id() as i32;
    for line in ["short".to_owned(), "a long burst ".repeat(200) + "end"] {
        signal(console, Signal::SIGSTOP);
        signal(console, Signal::SIGWINCH);
        terminal.type_in(&format!("{line}\r"));
        signal(console, Signal::SIGCONT);
        await_input(&project, &line);
    }
    // The last is the release of a key, which a terminal reports if some program has asked it to.
    terminal.type_in("typed\x1b[100;1:3u").shows("lead> typed");
}

#[test]
fn ctrl_g_opens_the_editor_and_one_that_fails_loses_nothing() {
    let project = Project::new(worker).env("EDITOR", "../outside/edit --wait");
    project.write_script("../outside/edit", r#"read key; test "$key" = s && printf '\357\273\277%s, edited\r\nin two lines\r\n' "$(cat "$2")" > "$2""#);
    let terminal = console(&project);
    let edit = |key: &str| {
        terminal.type_in("\x07");
        await_that("the editor has the terminal", || !terminal.is_raw());
        terminal.type_in(key);
    };
    terminal.type_in("a draft").shows("lead> a draft");
    edit("q\r");
    terminal.shows("so your text is as it was").shows("lead> a draft");
    edit("s\r");
    terminal.shows("lead> a draft, edited\n      in two lines").type_in("\r");
    await_input(&project, "a draft, edited\nin two lines\n");
}

#[test]
fn esc_interrupts_and_keeps_what_is_typed() {
    let project = scripted([bash("echo $$ > pid; sleep 600")]);
    let terminal = console(&project);
    terminal.type_in("work\r");
    let shell: i32 = project.await_file("pid").trim().parse().unwrap();
    terminal.shows("working: bash").type_in("instead").shows("lead> instead").type_in(ESC);
    terminal.shows("interrupted by user").shows("lead> instead");
    await_that("the command is gone", || !is_alive(shell));
}

#[test]
fn a_path_completes_and_attaches_and_a_name_still_mails() {
    let project = Project::new(worker);
    project.write("src/parse me.rs", "\u{feff}fn parse() {}\r\n");
    project.write("src/print.rs", format!("const KEY: &str = \"{KEY}\";\n"));
    project.write("shot.png", crate::images::PNG);
    project.write("data.bin", b"\0\x01");
    project.write("alice", "a file with her name");
    project.ok("spawn alice");
    let terminal = console(&project);
    terminal.type_in("@sr\t\t").shows("src/parse me.rs  src/print.rs").type_in("a\tand @rint\t");
    terminal.shows("lead> @\"src/parse me.rs\" and @src/print.rs").type_in("and @shot.png, not @gone.rs\r");
    terminal.shows("Attached src/parse me.rs (1 line).").shows("There is no file gone.rs");
    let input = await_input(&project, "src/parse me.rs:\n```\nfn parse() {}\n```");
    has(&input, "\"[redacted]\"");
    assert_eq!(project.server.last("lead").images().len(), 1);
    terminal.type_in("read @data.bin\r").shows("cannot attach data.bin: it is neither text nor an image");
    terminal.type_in("@al\thello\r").shows("Sent to alice.");
    assert_eq!(project.mail("alice").last().unwrap()["content"], "hello");
    assert_eq!(project.mail("lead").iter().filter(|mail| mail["from"] == "user").count(), 1);
}

#[test]
fn a_command_of_the_users_shows_live_and_goes_with_the_next_message() {
    let project = Project::new(worker);
    let terminal = console(&project);
    terminal
        .type_in("!echo $$ > pid; printf '1%%\\r\\e[32mso 2\\e[0m far\\n'; sleep 600\r")
        .shows("│ so 2 far")
        .type_in(ESC);
    terminal.shows("[interrupted] lead gets this with your next message.");
    await_that("it is gone", || !is_alive(project.read("pid").trim().parse().unwrap()));
    terminal
        .type_in("!seq 20000; exit 3\r")
        .shows("[exit code 3]")
        .type_in("\x0f")
        .shows("rows 1–22 of 20000");
    assert_eq!(project.server.count(), 0);
    terminal.type_in("q").shows("lead>").type_in("why?\r");
    let input = await_input(&project, "why?");
    has(&input, "(interrupted)");
    has(&input, "I ran this in the project (exit code 3):\n```\n$ seq 20000; exit 3\n1\n2\n");
}

#[test]
fn in_a_pipe_a_bang_and_a_path_are_text() {
    let project = Project::new(worker);
    project.write("notes.txt", "the content");
    assert_eq!(project.run_with_input("", b"!touch made @notes.txt\n").code, 0);
    lacks(&await_input(&project, "!touch made @notes.txt"), "the content");
    assert!(!project.root.join("made").exists());
}

#[test]
fn the_team_is_steered_while_it_runs_and_a_switch_outlasts_the_leads_deaths() {
    let project = Project::new(worker);
    let terminal = console(&project);
    terminal.type_in("first words\r").shows("done").type_in("/clear\r").shows("starts a new conversation");
    terminal
        .type_in("/model haiku\r")
        .shows("The team's model is")
        .type_in("/permissions re\t\r")
        .shows("are read-only");
    terminal
        .type_in("/pause\r")
        .shows("paused until /resume")
        .type_in("second words\r")
        .shows("Queued for lead");
    assert_eq!(project.server.count(), 1);
    terminal.type_in("/resume\r");
    await_input(&project, "second words");
    let request = project.server.last("lead");
    assert_eq!(request.count("first words"), 0);
    has(text(&request.body["model"]), "haiku");
    terminal.resize(50, 80);
    for (times, round) in (1..).zip(["third", "fourth"]) {
        let shows_anew =
            |needle: &str| await_that(needle, || terminal.text().matches(needle).count() == times);
        project.settle();
        terminal.ends_with("lead>\n  idle*");
        signal(project.pid("lead"), SIGKILL);
        shows_anew("The lead has died");
        terminal.type_in(&format!("{round}\r"));
        await_input(&project, round);
        shows_anew("Started the lead");
        has(&project.ok("permissions"), "read-only");
    }
}

#[test]
fn work_is_read_reviewed_and_undone_from_the_console() {
    let project = Project::new(alice([write("made", "a line\n").then(complete(1))])).in_git();
    project.begin("Make it");
    project.settle();
    let terminal = console(&project);
    terminal
        .type_in("\x0c/diff\r")
        .shows("+a line")
        .type_in("\x0c/report\r")
        .shows("Tasks: 1 of 1 completed");
    terminal.type_in("/review\r").shows("[a]ccept").type_in("a\r").shows("Nothing is left to review.\nlead>");
    terminal.type_in("/undo 1\r").shows("Undid task #1");
    assert!(!project.root.join("made").exists());
}

#[test]
fn a_long_paste_is_a_message_however_it_starts() {
    let project = Project::new(worker);
    let terminal = console(&project);
    for start in ["@dataclass", "/* a comment */", "/quit"] {
        let pasted = format!("{start}\n1\n2\n3\n4\n5\n6");
        terminal.type_in(&format!("\x1b[200~{pasted}\x1b[201~\r"));
        await_input(&project, &pasted);
    }
    assert!(!project.root.join(".team/members/user/history.jsonl").exists());
    terminal.type_in("\x1b[200~![shot](a.png)\x1b[201~\r");
    await_input(&project, "![shot](a.png)");
}

#[test]
fn a_console_does_not_start_a_lead_with_the_wider_permissions_of_the_last() {
    let project = Project::new(worker);
    let terminal = console(&project);
    project.ok("permissions full");
    project.ok("down");
    terminal.shows("shutdown").type_in("hello\r").shows("Started the lead");
    has(&project.ok("permissions"), "are sandbox");
}
