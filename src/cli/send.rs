//! `send`, `broadcast`, `interrupt` and `compact`: mail from the user.

use anyhow::Context;
use anyhow::Result;

use crate::cli::output;
use crate::config::Name;
use crate::config::invalid;
use crate::os::fs;
use crate::store::Team;
use crate::store::inbox;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::MAX_CONTENT_BYTES;
use crate::store::inbox::message::Message;
use crate::store::inbox::message::MessageKind;
use crate::store::roster::Roster;
use crate::team::view::MemberView;
use crate::text;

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

/// The words of the command line as one text, or for `-` what is on stdin.
pub fn read_text(words: &[String]) -> Result<String> {
    let text = match words {
        [dash] if dash == "-" => {
            let read =
                fs::take(std::io::stdin().lock(), MAX_CONTENT_BYTES).and_then(|bytes| fs::decode(&bytes));
            read.context("cannot read the text from stdin").map_err(invalid)?.trim_end().to_owned()
        }
        _ => words.join(" "),
    };
    if text.trim().is_empty() { Err(invalid("the text that you gave is empty")) } else { Ok(text) }
}

impl Text {
    fn message(&self, kind: MessageKind) -> Result<Message> {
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

pub fn interrupt(team: &Team, name: &Name) -> Result<()> {
    let roster = Roster::read(team)?;
    roster.check_member(name)?;
    if MemberView::why_queued(team, &roster, name).is_some() {
        return output::say(format_args!("{name} is not running, so there is nothing to interrupt."));
    }
    deliver(
        team,
        name,
        || Ok(Message::new(MessageKind::Interrupt, &Name::user(), "")),
        &format!("Told {name} to end its turn."),
    )
}

pub fn compact(team: &Team, name: &Name) -> Result<()> {
    Roster::read(team)?.check_member(name)?;
    deliver(
        team,
        name,
        || Ok(Message::new(MessageKind::Compact, &Name::user(), "")),
        &format!("Told {name} to compact."),
    )
}

fn deliver(team: &Team, to: &Name, message: impl FnOnce() -> Result<Message>, done: &str) -> Result<()> {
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

/// The lead is left out: a team that is driven from the command line never calls its model.
pub fn broadcast(team: &Team, text: Text) -> Result<()> {
    let (roster, message) = (Roster::read(team)?, text.message(MessageKind::Broadcast)?);
    if roster.members.is_empty() {
        return Err(invalid("there are no teammates to mail. `team-lead spawn NAME` adds one"));
    }
    Roster::create(team)?;
    roster.members.iter().try_for_each(|entry| inbox::send(team, &entry.name, &message, Attempt::First))?;
    let queued =
        roster.members.iter().filter(|entry| MemberView::why_queued(team, &roster, &entry.name).is_some());
    let queued = text::join(queued.map(|entry| &entry.name), ", ");
    let queued = if queued.is_empty() {
        queued
    } else {
        format!(" It is queued for those who are not running: {}.", text::one_line(&queued, 200))
    };
    output::say(format_args!("Sent to {}.{queued}", text::count(roster.members.len(), "teammate")))
}
