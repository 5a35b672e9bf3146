//! `send`.

use std::path::PathBuf;

use anyhow::Result;

use super::input::read_text;
use super::output;
use crate::config::{Name, invalid};
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::roster::Roster;
use crate::store::{Team, inbox};
use crate::team::view::MemberView;
use crate::team::{attaching, omissions};
use crate::text;

#[derive(clap::Args)]
pub struct Send {
    name: Name,
    #[command(flatten)]
    text: Text,
    /// A PNG, JPEG, GIF or WebP file to show with it; may be repeated
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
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
        let message = || {
            let message = self.text.message(MessageKind::Message)?;
            let store = |path: &PathBuf| {
                let (image, note) = attaching::store_image(team, &self.name, path)
                    .map_err(|error| invalid(format!("cannot send {}: {error:#}", path.display())))?;
                note.into_iter().for_each(|note| text::warn(format_args!("note: {note}")));
                Ok(image)
            };
            Ok(Message { images: self.images.iter().map(store).collect::<Result<_>>()?, ..message })
        };
        deliver(team, &self.name, message, &format!("Sent to {}.", self.name))
    }
}

/// Mails `to` from the user, and prints `done` unless the mail has to wait for its reader.
pub fn deliver(team: &Team, to: &Name, message: impl FnOnce() -> Result<Message>, done: &str) -> Result<()> {
    let roster = Roster::read(team)?;
    roster.check_recipient(to)?;
    let message = message()?;
    Roster::create(team)?;
    omissions::note_folder(team, to)?;
    inbox::send(team, to, &message, Attempt::First)?;
    output::say(
        MemberView::why_queued(team, &roster, to)
            .map_or(done.to_owned(), |reason| format!("Queued for {to}, {reason}.")),
    )
}
