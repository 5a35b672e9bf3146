//! `/help`.

use ratatui::text::Line;

use super::Console;
use crate::config::project;
use crate::text;
use crate::ui::style::{self, BOLD, PLAIN, span};

const FIRST: [(&str, &str); 16] = [
    ("@name TEXT", "Mail that member"),
    ("@path", "Attach a file or an image; Tab completes it"),
    ("!COMMAND", "Run it here; the output goes with your next message"),
    ("Esc, Ctrl-C", "Interrupt the turn"),
    ("Ctrl-O", "Read the whole of an output, a thought or a request"),
    ("Alt-Enter, Ctrl-G", "Start a new line; write in $EDITOR"),
    ("↑, Ctrl-R", "Recall or search what you have typed"),
    ("/plan GOAL", "Have the lead's plan wait for you; /plan off ends that"),
    ("/team, /tasks, /top", "Show the members, the board, or both on one screen"),
    ("/attach NAME", "Follow another member"),
    ("/model, /permissions", "Show or change them while the team runs"),
    ("/pause, /resume", "Have everybody stand still, and go on"),
    ("/clear", "Start a new conversation; the board stays"),
    ("/diff, /report", "Show the team's changes, or what the goal came to"),
    ("/review, /undo N", "Step through finished tasks; take one out"),
    ("/detach, /quit", "Leave the team working; stop it, in the lead's console"),
];

impl Console<'_> {
    pub(super) fn help(&mut self) {
        let rows = FIRST.map(|(name, about)| vec![span(name, BOLD), span(about, PLAIN)]);
        self.screen.print(style::table(&rows, self.screen.look.columns));
        let is_named = |verb: &&String| {
            FIRST
                .iter()
                .flat_map(|(names, _)| names.split([' ', ',']))
                .any(|name| name.strip_prefix('/') == Some(verb))
        };
        let verbs = text::join(self.options.verbs.0.iter().filter(|verb| !is_named(verb)), " /");
        self.screen.print([Line::raw(format!("As on the command line, each with --help: /{verbs}"))]);
        let own = text::unless_blank(text::join(project::commands::names(&self.places()), " /"));
        self.screen.print(own.map(|names| Line::raw(format!("Your own commands and skills: /{names}"))));
    }
}
