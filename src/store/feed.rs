//! The team's events and any number of journals, merged into one stream in order of time.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use anyhow::Result;

use super::events::{Event, EventKind};
use super::journal::{CallRecord, Effect, Record};
use super::lines::{Line, Lines};
use super::log::Timed;
use super::{Team, lines, log};
use crate::config::Name;
use crate::os::fs::MIB;
use crate::os::watch::Changes;
use crate::store::task::TaskId;

/// How much of each file a new feed goes back over.
#[derive(Clone, Copy)]
pub enum History {
    None,
    Recent,
    All,
}

const RECENT_BYTES: u64 = 256 << 10;
const CHUNK_BYTES: u64 = 32 << 10;

#[derive(Default)]
pub struct Feed {
    sources: Vec<FollowedFile>,
    members: BTreeSet<Name>,
}

struct FollowedFile {
    path: PathBuf,
    /// Whose journal it is. `None` for the team's events.
    member: Option<Name>,
    offset: u64,
    queue: VecDeque<Event>,
    may_have_more: bool,
    /// The calls of the last reply that have not begun.
    calls: VecDeque<CallRecord>,
    is_in_call: bool,
    task: Option<TaskId>,
}

impl Feed {
    pub fn add_team(&mut self, team: &Team, history: History) {
        self.add(team.events(), None, history);
    }

    pub fn add_journal(&mut self, team: &Team, name: &Name, history: History) {
        if self.members.insert(name.clone()) {
            self.add(team.journal(name), Some(name.clone()), history);
        }
    }

    /// Adds those that it does not have yet.
    pub fn add_journals(&mut self, team: &Team, names: impl IntoIterator<Item = Name>, history: History) {
        names.into_iter().for_each(|name| self.add_journal(team, &name, history));
    }

    /// The journal of `member`, or else a file of events.
    pub fn add(&mut self, path: PathBuf, member: Option<Name>, history: History) {
        // Starting inside a line is harmless: the fragment does not parse.
        let offset = match history {
            History::None => lines::len(&path),
            History::Recent => lines::len(&path).saturating_sub(RECENT_BYTES),
            History::All => 0,
        };
        self.sources.push(FollowedFile {
            path,
            member,
            offset,
            queue: VecDeque::new(),
            may_have_more: true,
            calls: VecDeque::new(),
            is_in_call: false,
            task: None,
        });
    }

    pub fn note(&mut self, changes: &Changes) {
        for source in &mut self.sources {
            source.may_have_more |=
                changes.touches(&source.path) || source.path.parent().is_some_and(|dir| changes.touches(dir));
        }
    }

    /// The earliest event not yet given, or `None` until the files grow.
    pub fn pop(&mut self) -> Result<Option<Event>> {
        for source in &mut self.sources {
            while source.queue.is_empty() && source.may_have_more {
                source.read_chunk()?;
            }
        }
        let fronts =
            self.sources.iter_mut().filter_map(|source| Some((source.queue.front()?.time.0, source)));
        Ok(fronts.min_by(|a, b| a.0.total_cmp(&b.0)).and_then(|(_, source)| source.queue.pop_front()))
    }

    /// The last `count` events that are there now and that `wanted` accepts.
    pub fn last(&mut self, count: usize, wanted: impl Fn(&Event) -> bool) -> Result<VecDeque<Event>> {
        let mut last = VecDeque::new();
        while let Some(event) = self.pop()? {
            last.extend(Some(event).filter(&wanted));
            last.drain(..last.len().saturating_sub(count));
        }
        Ok(last)
    }
}

impl FollowedFile {
    fn read_chunk(&mut self) -> Result<()> {
        if lines::len(&self.path) < self.offset {
            self.offset = self.last_line_if_cut()?.unwrap_or(0);
        }
        let limit = self.offset + CHUNK_BYTES;
        for line in Lines::new(lines::open(&self.path)?, self.offset, 128 * MIB)? {
            let line = line?;
            self.offset = line.end;
            self.parse(&line);
            if self.offset > limit {
                return Ok(());
            }
        }
        self.may_have_more = false;
        Ok(())
    }

    /// A journal that was ended at a hole has been shown up to there. The note on that is news.
    fn last_line_if_cut(&self) -> Result<Option<u64>> {
        let records = log::entries::<Record>(&self.path, 0)?.map_while(Result::ok);
        let (mut start, mut note) = (0, None);
        for (record, end) in records {
            if record.event.effects().iter().any(|effect| matches!(effect, Effect::Hole { .. })) {
                note = Some(start);
            }
            start = end;
        }
        Ok(note)
    }

    fn parse(&mut self, line: &Line) {
        let Some(member) = &self.member else {
            let event = line.bytes.as_ref().and_then(|bytes| serde_json::from_slice::<Event>(bytes).ok());
            self.queue.extend(event.map(|event| Event { task_at_hand: event.what.task(), ..event }));
            return;
        };
        let Some(Timed { time, mut event }) = Timed::<Record>::parse(line) else { return };
        let mut begun = None;
        match &mut event {
            Record::Reply(reply) => {
                self.calls = std::mem::take(&mut reply.calls).into();
                self.is_in_call = false;
            }
            // A call may be begun twice, after a crash, or get its result without being begun.
            Record::Call { .. } | Record::Result { .. } => {
                if !self.is_in_call {
                    begun = self.calls.pop_front();
                }
                self.is_in_call = matches!(event, Record::Call { .. });
            }
            _ => {}
        }
        let held_before = self.task;
        for effect in event.effects() {
            match effect {
                Effect::Claim { task, .. } => self.task = Some(*task),
                Effect::Complete | Effect::Drop => self.task = None,
                _ => {}
            }
        }
        let task_at_hand = held_before.or(self.task);
        let events = begun.map(EventKind::of_call).into_iter().chain(EventKind::of_record(event));
        self.queue.extend(events.map(|what| Event { time, member: member.clone(), what, task_at_hand }));
    }
}
