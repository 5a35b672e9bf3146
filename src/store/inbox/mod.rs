//! Sending mail, and reading it without ever changing the inbox.
//!
//! How far a member has read is in its journal, on the very line that holds the mail, so that
//! one append commits both.

pub mod client_lead;
pub mod cursor;
pub mod message;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use anyhow::anyhow;

use crate::config::{Boss, Name};
use crate::os::crash;
use crate::os::fs;
use crate::os::fs::Durability;
use crate::store::Team;
use crate::store::events;
use crate::store::inbox::cursor::Cursor;
use crate::store::inbox::message::MAX_CONTENT_BYTES;
use crate::store::inbox::message::MAX_LINE_BYTES;
use crate::store::inbox::message::Message;
use crate::store::inbox::message::MessageKind;
use crate::store::journal::Delivery;
use crate::store::journal::Effect;
use crate::store::journal::Journal;
use crate::store::journal::Record;
use crate::store::lines;
use crate::store::lines::Line;
use crate::store::lines::Lines;
use crate::store::log;
use crate::text::Digest;

/// Whether an action may have been done already, by a process that then died.
#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    First,
    Replay,
}

/// Returns once the message is on disk. A replay sends nothing if its id is in the inbox.
pub fn send(team: &Team, to: &Name, message: &Message, attempt: Attempt) -> Result<()> {
    message.check()?;
    let is_for_client =
        to.is_lead() && message.is_text() && message.boss() != Some(Boss::User) && client_lead::leads(team);
    let to = &if is_for_client { Name::user() } else { to.clone() };
    let path = team.inbox(to);
    let line = lines::encode(message)?;
    lines::locked(&path, |inbox| {
        if attempt == Attempt::Replay {
            for mail in all(team, to)? {
                if mail?.message.is_ok_and(|sent| sent.mail_id == message.mail_id) {
                    return inbox.sync(true);
                }
            }
        }
        crash::point("send.locked");
        inbox.write(&line, Durability::Synced)
    })?;
    crash::point("send.written");
    Ok(())
}

pub struct InboxLine {
    pub start: u64,
    pub after: Cursor,
    /// Or why the line is not one.
    pub message: Result<Message>,
}

impl InboxLine {
    /// Recognises it after the file was edited.
    fn identity(&self) -> Digest {
        self.message.as_ref().map_or(self.after.last_hash, identity)
    }
}

/// Every line, read or not.
pub fn all(team: &Team, name: &Name) -> Result<impl Iterator<Item = Result<InboxLine>> + use<>> {
    inbox_lines(lines::open(&team.inbox(name))?, 0)
}

pub fn inbox_lines(file: Option<File>, offset: u64) -> Result<impl Iterator<Item = Result<InboxLine>>> {
    let mail = |line: Line| {
        let too_long = || Err(anyhow!("it is longer than a message may be (1 MiB)"));
        let text = line.bytes.as_deref().map_or_else(too_long, fs::decode);
        if text.as_ref().is_ok_and(|text| text.trim().is_empty()) {
            return None;
        }
        let message = text.and_then(|text| Message::parse(&text));
        let after = Cursor::after(&line);
        Some(InboxLine { start: line.start, after, message })
    };
    Ok(Lines::new(file, offset, MAX_LINE_BYTES)?
        .filter_map(move |line| line.map(mail).map_err(Into::into).transpose()))
}

fn identity(message: &Message) -> Digest {
    match &message.mail_id {
        Some(id) => Digest::of(&id.0),
        None => Digest::of(serde_json::to_vec(message).unwrap_or_default()),
    }
}

/// The lines that have not entered a member's conversation yet.
pub struct Unread {
    inbox_lines: Box<dyn Iterator<Item = Result<InboxLine>>>,
    /// Only if the inbox was edited: how often the journal has each line.
    had: Option<HashMap<Digest, u32>>,
    /// The end of the last line that was looked at.
    end: Cursor,
}

pub fn unread(team: &Team, name: &Name, cursor: Cursor) -> Result<Unread> {
    let file = lines::open(&team.inbox(name))?;
    if cursor.holds(file.as_ref()) {
        return Ok(Unread {
            inbox_lines: Box::new(inbox_lines(file, cursor.offset)?),
            had: None,
            end: cursor,
        });
    }
    let mut had = HashMap::new();
    for entry in log::entries::<Record>(&team.journal(name), 0)? {
        for delivery in entry?.0.event.deliveries() {
            for identity in delivery.messages.iter().map(identity).chain(delivery.skipped.iter().copied()) {
                *had.entry(identity).or_default() += 1;
            }
        }
    }
    Ok(Unread { inbox_lines: Box::new(inbox_lines(file, 0)?), had: Some(had), end: cursor })
}

impl From<InboxLine> for Unread {
    fn from(line: InboxLine) -> Self {
        Self { end: line.after, inbox_lines: Box::new(std::iter::once(Ok(line))), had: None }
    }
}

impl Iterator for Unread {
    type Item = Result<InboxLine>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let mail = match self.inbox_lines.next()? {
                Ok(mail) => mail,
                error => return Some(error),
            };
            self.end = mail.after;
            match self.had.as_mut().and_then(|had| had.get_mut(&mail.identity())) {
                Some(times @ 1..) => *times -= 1,
                _ => return Some(Ok(mail)),
            }
        }
    }
}

/// Lines on their way into a journal.
#[derive(Default)]
pub struct Batch {
    pub delivery: Delivery,
    /// Where each message starts in the inbox.
    pub offsets: Vec<u64>,
    /// What is wrong with the lines that were skipped.
    pub problems: Vec<String>,
}

/// As many unread lines as fit in `max_bytes`, but at least one. A batch ends at an interrupt,
/// so that what follows it starts a new turn.
pub fn next_batch(team: &Team, name: &Name, cursor: Cursor, max_bytes: usize) -> Result<Batch> {
    batch_of(unread(team, name, cursor)?, team, name, cursor, max_bytes)
}

/// [`next_batch`], for a reader that has the lines after `cursor` at hand.
pub fn batch_of(
    mut unread: Unread,
    team: &Team,
    name: &Name,
    cursor: Cursor,
    max_bytes: usize,
) -> Result<Batch> {
    const FRAMING_BYTES: usize = 64;
    let edited = unread.had.is_some();
    let mut batch = Batch::default();
    let (mut bytes, mut taken) = (0, cursor);
    let is_whole = loop {
        let Some(mail) = unread.next().transpose()? else { break true };
        let size = FRAMING_BYTES + mail.message.as_ref().map_or(0, |message| message.content.len());
        let interrupted =
            batch.delivery.messages.last().is_some_and(|message| message.kind == MessageKind::Interrupt);
        if interrupted || bytes > 0 && bytes + size > max_bytes {
            break false;
        }
        (bytes, taken) = (bytes + size, mail.after);
        match mail.message {
            Ok(message) => {
                batch.offsets.push(mail.start);
                batch.delivery.messages.push(message);
            }
            Err(problem) => {
                batch.delivery.skipped.push(mail.after.last_hash);
                batch.problems.push(describe(team, name, &problem, mail.start));
            }
        }
    };
    // In an edited file, read lines may lie beyond unread ones. The stale cursor stays, and
    // keeps forcing a rescan, until the whole file is accounted for.
    batch.delivery.cursor = if is_whole {
        unread.end
    } else if edited {
        cursor
    } else {
        taken
    };
    Ok(batch)
}

pub fn unread_by_user(team: &Team) -> Result<Unread> {
    unread(team, &Name::user(), Journal::open(team.journal(&Name::user()))?.state().conversation.cursor)
}

/// Shows the user their unread mail, and then notes it as read in a journal of their own.
/// `show` also gets where each message starts. If it fails, that message stays unread.
pub fn read_as_user(team: &Team, mut show: impl FnMut(&Message, u64) -> Result<()>) -> Result<()> {
    while read_batch_as_user(team, MAX_CONTENT_BYTES, &mut show)? {}
    Ok(())
}

/// Says whether there was any.
pub fn read_batch_as_user(
    team: &Team,
    max_bytes: usize,
    mut show: impl FnMut(&Message, u64) -> Result<()>,
) -> Result<bool> {
    let user = Name::user();
    let mut journal = Journal::open(team.journal(&user))?;
    let Batch { delivery, offsets, problems } =
        next_batch(team, &user, journal.state().conversation.cursor, max_bytes)?;
    if delivery.messages.is_empty() && delivery.skipped.is_empty() {
        return Ok(false);
    }
    for (message, offset) in delivery.messages.iter().zip(offsets) {
        show(message, offset)?;
    }
    problems.iter().for_each(|problem| events::warn(team, &user, problem));
    journal.append(&Record::note([Effect::Mail(delivery)]), Durability::Cached).map(|()| true)
}

/// Some editors leave out the last newline, and a reader cannot tell that from a write under way.
pub fn unfinished_line(team: &Team, name: &Name) -> Option<String> {
    let path = team.inbox(name);
    let mut last = [b'\n'];
    lines::open(&path).ok()??.read_at(&mut last, lines::len(&path).checked_sub(1)?).ok()?;
    let path = path.display();
    (last != [b'\n'])
        .then(|| format!("{path}: its last line is not mail until it ends in a newline. Add one"))
}

pub fn describe(team: &Team, name: &Name, problem: &anyhow::Error, offset: u64) -> String {
    let path = team.inbox(name);
    let before = lines::open(&path).and_then(|file| Lines::new(file, 0, 256)).into_iter().flatten();
    // Counting lines is linear, so in a long file the byte must do.
    let place = match offset < 1 << 20 {
        true => format!(":{}", before.map_while(Result::ok).take_while(|line| line.start <= offset).count()),
        false => format!(" at byte {offset}"),
    };
    format!("{}{place}: skipped a line that is not a message: {problem}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(team: &Team, text: &str) {
        send(team, &Name::lead(), &Message::new(MessageKind::Message, &Name::user(), text), Attempt::First)
            .unwrap();
    }

    /// Reads a batch as a member does, and returns its texts.
    fn receive(team: &Team, max_bytes: usize) -> Vec<String> {
        let mut journal = Journal::open(team.journal(&Name::lead())).unwrap();
        let delivery =
            next_batch(team, &Name::lead(), journal.state().conversation.cursor, max_bytes).unwrap().delivery;
        let texts = delivery.messages.iter().map(|message| message.content.clone()).collect();
        journal.append(&Record::note([Effect::Mail(delivery)]), Durability::Cached).unwrap();
        texts
    }

    #[test]
    fn an_inbox_cut_at_any_byte_loses_only_the_cut_message() {
        let (_dir, team) = Team::temporary();
        let path = team.inbox(&Name::lead());
        let texts = ["one", "二\n\"two\"", "three"];
        texts.iter().for_each(|text| post(&team, text));
        let whole = std::fs::read(&path).unwrap();
        for cut in 0..=whole.len() {
            std::fs::write(&path, &whole[..cut]).unwrap();
            let _ = std::fs::remove_file(team.journal(&Name::lead()));
            let mut got = receive(&team, usize::MAX);
            post(&team, "after");
            got.extend(receive(&team, usize::MAX));
            let survivors = whole.iter().take(cut + 1).filter(|byte| **byte == b'\n').count();
            assert_eq!(got, [&texts[..survivors], &["after"]].concat(), "cut at {cut}");
        }
    }

    #[test]
    fn an_edited_inbox_delivers_only_what_is_new() {
        let (_dir, team) = Team::temporary();
        let path = team.inbox(&Name::lead());
        post(&team, "old");
        assert_eq!(receive(&team, 1), ["old"]);
        let old = std::fs::read_to_string(&path).unwrap();
        std::fs::write(&path, "").unwrap();
        assert!(receive(&team, 1).is_empty());
        std::fs::write(
            &path,
            format!(
                "\u{feff}{{\"content\":\"a\"}}\r\n\n{{\"content\":\"b\"}}\n{}",
                old.replace(",\"", ", \"")
            ),
        )
        .unwrap();
        assert_eq!([receive(&team, 1), receive(&team, 1), receive(&team, 1)].concat(), ["a", "b"]);
    }

    #[test]
    fn a_replayed_send_arrives_once() {
        let (_dir, team) = Team::temporary();
        let message = Message::new(MessageKind::Message, &Name::user(), "hi");
        send(&team, &Name::lead(), &message, Attempt::Replay).unwrap();
        send(&team, &Name::lead(), &message, Attempt::Replay).unwrap();
        assert_eq!(receive(&team, usize::MAX), ["hi"]);
    }

    #[test]
    fn a_bad_line_in_the_users_inbox_is_said_once() {
        let (_dir, team) = Team::temporary();
        crate::store::roster::Roster::create(&team).unwrap();
        std::fs::write(team.inbox(&Name::user()), "{broken\n").unwrap();
        for _ in 0..2 {
            read_as_user(&team, |_, _| Ok(())).unwrap();
        }
        assert_eq!(std::fs::read_to_string(team.events()).unwrap().matches("skipped a line").count(), 1);
    }
}
