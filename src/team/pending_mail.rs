//! What is waiting in an inbox. Each line is parsed once, however long it lies unread.

use std::fs::File;

use anyhow::Result;

use crate::config::{Boss, Name};
use crate::os::clock::Timestamp;
use crate::os::fs::Stamp;
use crate::store::inbox::cursor::Cursor;
use crate::store::inbox::message::MessageKind;
use crate::store::inbox::{InboxLine, Unread, inbox_lines, unread};
use crate::store::journal::MemberState;
use crate::store::task::TaskId;
use crate::store::{Team, lines};

const MAX_KEPT_BYTES: u64 = 4096;

#[derive(Default)]
pub struct PendingMail {
    scanned: Cursor,
    /// The inbox and its reader's cursor at the last look, unless the inbox had been edited.
    looked: Option<(Stamp, Cursor)>,
    /// The line, if just one short one is unread. That is the usual case, and saves reading it again.
    only_line: Option<InboxLine>,
    /// For each kind of line, where the last one ends. It is unread if that is past the cursor.
    ends: [u64; 6],
    read: u64,
    /// The end of the last line that is no message.
    garbled_end: u64,
    /// The end of the last line that is unread, or else of the last that was read.
    last: Cursor,
    /// The start and time of the last shutdown request from somebody who may make one.
    shutdown_request: Option<(u64, Option<Timestamp>)>,
    /// The open tasks in the last notice that the team is about to settle.
    announced: Vec<TaskId>,
}

#[derive(Clone, Copy)]
pub enum Pending {
    Waking,
    WakingFromBoss,
    WakingFromUser,
    /// Wants the running step cut short.
    Urgent,
    Result,
    /// Needs the process, but no model call for a turn.
    Chore,
}

impl PendingMail {
    /// Says whether anything came or went.
    pub fn refresh(&mut self, team: &Team, name: &Name, cursor: Cursor) -> Result<bool> {
        let before = (self.scanned, self.ends);
        let path = team.inbox(name);
        let stamp = Stamp::of(&path);
        match self.looked.filter(|(known, _)| Some(*known) == stamp) {
            Some((_, known)) if known == cursor => return Ok(false),
            Some((stamp, _)) if self.scanned == cursor => {
                *self = Self { looked: Some((stamp, cursor)), ..Self::starting_at(cursor) }
            }
            _ => {
                (self.looked, self.only_line) = (None, None);
                let is_intact = self.scan(team, name, lines::open(&path)?, cursor)?;
                self.looked = stamp.filter(|_| is_intact).map(|stamp| (stamp, cursor));
            }
        }
        Ok(before != (self.scanned, self.ends))
    }

    fn starting_at(cursor: Cursor) -> Self {
        Self { scanned: cursor, last: cursor, read: cursor.offset, ..Self::default() }
    }

    /// Says whether the cursor still holds in the file.
    fn scan(&mut self, team: &Team, name: &Name, file: Option<File>, cursor: Cursor) -> Result<bool> {
        let intact = cursor.holds(file.as_ref());
        // What a garbled line means depends on whether it is the next to be read.
        let has_neared_garble = cursor.offset != self.read && self.garbled_end > cursor.offset;
        let goes_on = intact
            && !has_neared_garble
            && self.scanned.offset > cursor.offset
            && self.scanned.holds(file.as_ref());
        if !goes_on {
            *self = Self::starting_at(cursor);
        }
        self.read = if intact { cursor.offset } else { 0 };
        let inbox_lines: Box<dyn Iterator<Item = _>> = if intact {
            Box::new(inbox_lines(file, self.scanned.offset)?)
        } else {
            Box::new(unread(team, name, cursor)?)
        };
        for line in inbox_lines {
            let line = line?;
            self.note(name, &line);
            self.last = line.after;
            if intact {
                self.scanned = line.after;
                let is_first = line.start == cursor.offset;
                self.only_line =
                    (is_first && line.after.offset - line.start <= MAX_KEPT_BYTES).then_some(line);
            }
        }
        Ok(intact)
    }

    fn note(&mut self, name: &Name, line: &InboxLine) {
        let Ok(message) = &line.message else {
            self.garbled_end = line.after.offset;
            // To be reported and passed now, unless that would take quiet mail along with it.
            if line.start == self.read {
                self.ends[Pending::Chore as usize] = line.after.offset;
            }
            return;
        };
        let from_boss = message.boss().is_some();
        let kinds = [
            (Pending::Waking, message.wakes(name)),
            (Pending::WakingFromBoss, message.wakes(name) && from_boss),
            (Pending::WakingFromUser, message.wakes(name) && message.boss() == Some(Boss::User)),
            (
                Pending::Urgent,
                from_boss
                    && (message.kind == MessageKind::Interrupt || (message.urgent && message.is_text())),
            ),
            (Pending::Result, message.kind == MessageKind::Result),
            (
                Pending::Chore,
                from_boss && matches!(message.kind, MessageKind::Compact | MessageKind::Interrupt),
            ),
        ];
        for (kind, _) in kinds.into_iter().filter(|(_, is_one)| *is_one) {
            self.ends[kind as usize] = line.after.offset;
        }
        if let Some(open) = &message.open_tasks {
            self.announced.clone_from(open);
        }
        if message.dismisses(name) {
            self.shutdown_request = Some((line.start, message.sent()));
        }
    }

    pub fn has(&self, kind: Pending) -> bool {
        self.ends[kind as usize] > self.read
    }

    /// Whether the reader has passed every line, of whatever kind.
    pub fn is_all_read(&self) -> bool {
        self.looked.is_some_and(|(_, cursor)| cursor == self.scanned)
    }

    /// The unread lines, as of now.
    pub fn unread(&mut self, team: &Team, name: &Name, cursor: Cursor) -> Result<Unread> {
        self.refresh(team, name, cursor)?;
        self.only_line.take().map_or_else(|| unread(team, name, cursor), |line| Ok(line.into()))
    }

    pub fn last(&self) -> Cursor {
        self.last
    }

    pub fn announced(&self) -> &[TaskId] {
        &self.announced
    }

    pub fn has_shutdown_request(&self, member: &MemberState) -> bool {
        self.shutdown_request
            .is_some_and(|(start, sent)| start >= self.read && member.process.is_bound_by(start, sent))
    }
}
