//! The console and `top` in a real pseudo-terminal, read from the rendered screen.

mod input;
mod output;
mod requests;
mod terminal;
mod top;

use terminal::Terminal;

use crate::prelude::*;

/// Alone, so that it is not taken for the start of a sequence: wait for its effect before the next key.
const ESC: &str = "\x1b";

#[test]
fn a_half_typed_line_survives_fifty_messages_and_a_resize() {
    let project = Project::new(|request| say(format!("read {} so far", request.count("note "))));
    project.ok("spawn alice --role tester");
    let mut terminal = Terminal::open(&project, "attach alice");
    terminal
        .shows(&format!("alice (tester) · pid {}", project.pid("alice")))
        .shows("alice>")
        .type_in("half 日本")
        .shows("alice> half 日本");
    for n in 0..50 {
        project.ok(&format!("send alice 'note {n}'"));
        if n == 25 {
            // vt100 cannot stop wrapping, as terminals do, so no wide frame may be on its way.
            project.settle();
            terminal.type_in("!").ends_with("read 26 so far\nalice> half 日本!\n  idle*").type_in("\x7f");
            terminal.resize(20, 50);
        }
    }
    terminal.shows("read 50 so far");
    await_that("the line is intact", || {
        terminal.cursor_row() == "alice> half 日本" && terminal.text().matches("half").count() == 1
    });
    terminal.type_in("\x02\x02X\x05 done\r");
    await_that("it is sent", || project.server.last("alice").count("half X日本 done") == 1);
    terminal.type_in("\x1b[A");
    await_that("history brings it back", || terminal.cursor_row() == "alice> half X日本 done");
    terminal.type_in("\x15\x1b[200~one\rtwo\x1b[201~\r");
    await_that("a paste is one message", || project.server.last("alice").count("\none\ntwo\n") == 1);
    terminal.type_in("\x04");
    terminal.exits_with(0);
    assert!(is_alive(project.pid("alice")));
}

#[test]
fn a_frame_fits_a_narrower_terminal_though_no_signal_told_of_it() {
    let project = Project::new(alice([bash(PAUSE)]));
    project.ok("spawn alice");
    project.settle();
    let terminal = Terminal::open_without_signals(&project, "attach alice");
    terminal.ends_with("alice>\n  idle * working").resize(24, 30);
    terminal.type_in("go\r").shows("working").type_in("half").ends_with("alice> half\n* working · $* spent");
    assert_eq!(terminal.text().matches("alice>").count(), 2);
}

#[test]
fn attachments_show_a_reply_as_it_streams_and_stay_through_a_kill() {
    let project = Project::new(|request| {
        if request.count("enough") == 0 {
            say("**Thinking** aloud\nunfinished \x1b[2Jline").with(Fault::Silence)
        } else {
            say("back again")
        }
    });
    project.ok("spawn alice");
    let typing = Terminal::open(&project, "attach alice");
    let mut watching = Terminal::open(&project, "attach alice --read-only");
    watching.shows("Read-only");
    typing.shows("alice>").type_in("go\r");
    for terminal in [&typing, &watching] {
        terminal.shows("Thinking aloud\nunfinished ␛[2Jline").shows("spent");
    }
    signal(project.pid("alice"), SIGKILL);
    for terminal in [&typing, &watching] {
        terminal.shows("crashed: killed by SIGKILL").shows("restarted as pid");
    }
    project.ok("send alice --urgent enough");
    watching.shows("back again");
    signal(watching.child.as_ref().unwrap().id() as i32, SIGTERM);
    watching.exits_with(130);
    project.ok("stop alice");
    Terminal::open(&project, "attach alice").shows("shutdown").shows("back again");
}

#[test]
fn ctrl_c_interrupts_a_command_and_quitting_asks_first() {
    let edit = crate::tools::edit("file", "old", "new");
    let project = scripted([edit.then(bash("echo the tail; exit 1")), bash("echo $$ > pid; sleep 600")]);
    project.write("file", "old\n");
    let mut terminal = Terminal::open(&project, "");
    terminal
        .shows("lead>")
        .type_in("work\r")
        .shows("- old\n  + new")
        .shows("✗ the tail")
        .shows("working: bash for");
    let shell: i32 = project.await_file("pid").trim().parse().unwrap();
    terminal
        .type_in("q\r")
        .shows("Stop the team?")
        .type_in("n\r")
        .type_in("\x03")
        .shows("interrupted by user");
    await_that("the command is gone", || !is_alive(shell));
    terminal.type_in("/spa\tbob\r").shows("bob spawned").type_in("/team\r").shows("ROLE");
    terminal.type_in("/detach\r").shows("brings you back");
    terminal.exits_with(0);
    project.settle();
    let mut again = Terminal::open(&project, "");
    again.shows("interrupted by user").shows("lead>").type_in("\x04");
    again.exits_with(0);
    assert_eq!(project.processes(), [0; 0]);
}

#[test]
fn the_console_offers_trust_restarts_a_dead_lead_and_a_hangup_leaves_the_team_running() {
    let project = Project::new(worker).without("TEAM_TRUST").settings("check = 'true'");
    let mut terminal = Terminal::open(&project, "");
    terminal.shows("Trust them?").type_in("y\r").shows("lead>");
    signal(project.pid("lead"), SIGKILL);
    terminal
        .shows("The lead has died")
        .type_in("/logs -f\r")
        .shows("use /attach")
        .type_in("hello\r")
        .shows("Started the lead")
        .shows("done");
    let console = terminal.child.take().unwrap();
    signal(console.id() as i32, Signal::SIGHUP);
    finish(console);
    assert!(is_alive(project.pid("lead")));
}

#[test]
fn no_color_makes_a_terminal_plain() {
    let has_colour = |project: &Project| {
        let terminal = Terminal::open(project, "status");
        let parser = terminal.shows("alice").screen.lock().unwrap();
        let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
        cells.any(|(row, column)| {
            parser.screen().cell(row, column).unwrap().fgcolor() != vt100::Color::Default
        })
    };
    let project = Project::new(worker);
    project.ok("spawn alice");
    assert!(has_colour(&project));
    assert!(!has_colour(&project.env("NO_COLOR", "1")));
}

#[test]
fn piped_lines_are_obeyed_and_the_team_is_waited_for() {
    let project =
        Project::new(|request| if request.member == "lead" { say("the answer") } else { worker(request) });
    project.ok("task add chore");
    let output = project
        .run_with_input("", b"/tasks\n/spawn alice\n@alice hello\n/tem\nthe goal\n/inbox alice --all\n");
    assert_eq!(output.code, 0, "{output:#?}");
    for line in ["[ ] #1  chore", "alice completed #1", "Did you mean 'team'?", "the answer", "  hello"] {
        has(&output.stdout, line);
    }
    assert!(!output.stdout.contains('\x1b'));
    assert!(project.processes().is_empty());
}

#[test]
fn the_console_opens_with_the_report_only_if_there_is_news() {
    let project = Project::new(worker);
    project.begin("overnight job");
    project.settle();
    let mut terminal = Terminal::open(&project, "");
    terminal.shows("Tasks: 1 of 1 completed").type_in("/detach\r");
    terminal.exits_with(0);
    lacks(&Terminal::open(&project, "").shows("lead>").text(), "Tasks:");
}

#[test]
fn the_users_own_commands_work_beside_the_consoles() {
    let project = Project::new(worker);
    project.write(".claude/commands/explain.md", "Explain $ARGUMENTS simply");
    project.write(".claude/commands/status.md", "word-mine");
    project.ok("up --detach");
    let mut terminal = Terminal::open(&project, "attach lead");
    terminal.shows("lead>").type_in("/expl\tlocks\r");
    await_that("it is sent", || project.server.count() == 1);
    has(project.server.last("lead").input(), "Explain locks simply");
    terminal.type_in("/status\r").shows("Yours is /project:status.").type_in("/project:status\r");
    await_that("it is sent", || project.server.last("lead").count("word-mine") == 1);
    terminal.type_in("\x04");
    terminal.exits_with(0);
}
