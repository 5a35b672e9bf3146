//! `inbox`.

use anyhow::Result;
use ratatui::text::Line;

use crate::cli::output;
use crate::config::Name;
use crate::store::Team;
use crate::store::inbox;
use crate::store::inbox::cursor::Cursor;
use crate::store::inbox::message::Message;
use crate::store::journal::Journal;
use crate::store::roster::Roster;
use crate::text;
use crate::ui::style;
use crate::ui::style::DIM;
use crate::ui::style::span;

#[derive(clap::Args)]
pub struct Inbox {
    /// Whose; `user` is yours
    #[arg(default_value = "lead")]
    name: Name,
    /// Also show what has been read
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: output::Format,
}

impl Inbox {
    pub fn run(self, team: &Team) -> Result<()> {
        let name = &self.name;
        Roster::read(team)?.check_recipient(name)?;
        let cursor = if self.all {
            Cursor::default()
        } else {
            Journal::open(team.journal(name))?.state().conversation.cursor
        };
        let mut count = 0;
        for line in inbox::unread(team, name, cursor)? {
            let line = line?;
            let message = match line.message {
                Ok(message) => message,
                Err(problem) => {
                    text::warn(inbox::describe(team, name, &problem, line.start));
                    continue;
                }
            };
            // An array, written as it is read, so that a large inbox takes no memory.
            if self.format.json {
                output::raw(if count == 0 { b"[" } else { b"," })?;
                output::json(&message)?;
            } else {
                output::lines(&show(&message))?;
            }
            count += 1;
        }
        if let Some(problem) = inbox::unfinished_line(team, name) {
            text::warn(problem);
        }
        match (self.format.json, count) {
            (true, 0) => output::say("[]"),
            (true, _) => output::say("]"),
            (false, 0) => {
                output::say(format_args!("No {}mail for {name}.", if self.all { "" } else { "unread " }))
            }
            (false, _) => Ok(()),
        }
    }
}

fn show(message: &Message) -> Vec<Line<'static>> {
    let mut facts = vec![text::one_line(&message.meaning().to_string(), 40)];
    facts.extend(message.request_id.as_ref().map(|id| text::one_line(&id.0, 40)));
    facts.extend(message.approve.map(|approve| if approve { "approved" } else { "declined" }.into()));
    let header =
        Line::from(vec![style::member(&message.from), span(format!(" ({})", facts.join(", ")), DIM)]);
    [header].into_iter().chain(message.content.lines().map(|line| Line::raw(format!("  {line}")))).collect()
}
