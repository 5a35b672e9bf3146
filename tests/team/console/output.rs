//! What the console shows, and what it keeps out of the way.

use super::Terminal;
use crate::prelude::*;

#[test]
fn a_command_shows_its_last_lines_live_leaves_a_tail_and_is_read_whole() {
    let project = scripted([bash(&format!("seq 20000; {HOLD}"))]).in_workspace("shared", "");
    let terminal = Terminal::open(&project, "");
    terminal.shows("The team edits your own checkout").type_in("go\r").ends_with(
        "
lead> go
∴ Let me see.
▸ bash seq 20000; *
  │ 19996
  │ 19997
  │ 19998
  │ 19999
  │ 20000
lead>
* working: bash for *s · $* spent",
    );
    assert!(terminal.cell("Let me see").dim());
    project.end_hold();
    terminal.ends_with(
        "
  ⋮ more above; Ctrl-O shows all
  │ 19998
  │ 19999
  │ 20000
∴ Let me see.
done
lead>
  idle · $* spent",
    );
    terminal.type_in("\x0f").shows("a thought").type_in("\x1b[D").shows("rows 1–22 of 20001");
    terminal.type_in("G").shows("20000\n[exit code 0]");
}

#[test]
fn a_table_is_drawn_and_code_is_highlighted_without_its_fences() {
    let project = scripted([say(
        "| File | Lines |\n|---|--:|\n| `a.rs` | 120 |\n| 日本 | 7 |\n\n```rust\nfn main() {} // end\n```\nThat is all.",
    )]);
    let terminal = Terminal::open(&project, "");
    terminal.shows("lead>").type_in("go\r").ends_with(
        "
┌──────┬───────┐
│ File │ Lines │
╞══════╪═══════╡
│ a.rs │   120 │
│ 日本 │     7 │
└──────┴───────┘

  fn main() {} // end
That is all.
lead>
  idle · $* spent",
    );
    assert_ne!(terminal.cell("fn main").fgcolor(), terminal.cell("() {}").fgcolor());
}

#[test]
fn the_board_stays_in_sight_and_the_teams_own_mail_does_not() {
    let project = Project::new(|request| match (request.member.as_str(), request.replies()) {
        ("lead", 0) => call("task_create", json!({"subject": "Parse it"}))
            .and("task_create", json!({"subject": "Test it", "blockedBy": [1]}))
            .and("spawn_teammate", json!({"name": "alice"}))
            .and("idle", json!({})),
        ("lead", _) => say("All is done."),
        (_, 0) => bash(&format!("touch new; {HOLD}")).then(complete(1)),
        _ => worker(request),
    });
    let project = project.in_workspace("worktree", "idle_timeout = '1s'").in_git();
    project.write("README", "edited");
    let terminal = Terminal::open(&project, "");
    terminal.resize(40, 80);
    terminal.shows("lands on the branch team/main").shows("cannot see your uncommitted edits: README.");
    terminal.type_in("go\r").ends_with(
        "
lead>
* idle · $* spent · 1 of 2 working
─ Tasks: 0 of 2 done ───*
[>] #1  Parse it  *alice*
[ ] #2  Test it   *blocked by #1*",
    );
    project.end_hold();
    terminal.shows("All is done.").shows("Unmerged on team/main: new.");
    project.await_status("alice", "shutdown");
    terminal.type_in("/team\r").shows("resting");
    for clutter in ["✉", "Everybody is idle", "is down"] {
        lacks(&terminal.text(), clutter);
    }
}

#[test]
fn an_error_that_comes_again_takes_one_line() {
    let fail = || bash("echo first; echo second; exit 1");
    let project = scripted([fail(), fail()]);
    let terminal = Terminal::open(&project, "");
    terminal.shows("lead>").type_in("go\r").shows("✗ the same error again").shows("done");
    assert_eq!(terminal.text().matches("✗ second").count(), 1);
}

#[test]
fn help_groups_the_verbs() {
    let project = Project::new(worker);
    for way in ["--help", "-h", "help"] {
        has(&project.ok(way), "\nReview and ship its work:\n  report  ");
    }
    has(&project.ok("undo --help"), "Usage: team-lead undo");
}

#[test]
fn a_members_escapes_stay_text_in_a_diff_without_colour() {
    let project = Project::new(alice([write("made", "\x1b[8mhidden \x1b]0;title\x07\n").then(complete(1))]));
    let project = project.in_git().env("NO_COLOR", "1");
    let terminal = Terminal::open(&project, "");
    terminal.shows("lead>");
    project.begin("Make it");
    terminal.shows("· alice reports: ").type_in("/diff\r").shows("+␛[8mhidden ␛]0;title␇");
    lacks(&terminal.text(), "✉");
}
