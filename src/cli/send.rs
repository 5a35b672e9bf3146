//! `send`.

use anyhow::Result;

use crate::cli::input::read_text;
use crate::cli::output;
use crate::config::Name;
use crate::store::Team;
use crate::store::inbox;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::Message;
use crate::store::inbox::message::MessageKind;
use crate::store::roster::Roster;
use crate::team::view::MemberView;

#[derive(clap::Args)]
pub struct Send {
    name: Name,
    #[command(flatten)]
    text: Text,
}

#[derive(clap::Args)]
pub struct Text {
    /// The message; `-` reads stdin
    #[arg(required = true, allow_negative_numbers = true)]
    text: Vec<String>,
    /// Cut the running step short
    #[arg(long, conflicts_with = "quiet")]
    urgent: bool,
    /// Do not wake the reader
    #[arg(long)]
    quiet: bool,
}

impl Text {
    pub fn message(&self, kind: MessageKind) -> Result<Message> {
        Ok(Message {
            urgent: self.urgent,
            quiet: self.quiet,
            ..Message::new(kind, &Name::user(), read_text(&self.text)?)
        })
    }
}

impl Send {
    pub fn run(self, team: &Team) -> Result<()> {
        deliver(
            team,
            &self.name,
            || self.text.message(MessageKind::Message),
            &format!("Sent to {}.", self.name),
        )
    }
}

/// Mails `to` from the user, and prints `done` unless the mail has to wait for its reader.
pub fn deliver(team: &Team, to: &Name, message: impl FnOnce() -> Result<Message>, done: &str) -> Result<()> {
    let roster = Roster::read(team)?;
    roster.check_recipient(to)?;
    let message = message()?;
    Roster::create(team)?;
    inbox::send(team, to, &message, Attempt::First)?;
    output::say(
        MemberView::why_queued(team, &roster, to)
            .map_or(done.to_owned(), |reason| format!("Queued for {to}, {reason}.")),
    )
}
