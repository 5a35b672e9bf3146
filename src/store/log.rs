//! State as the fold of an append-only file. The journal, the ledger and the approvals are such logs.
//!
//! Every few kilobytes a checkpoint line repeats the state so far, so opening a log costs the
//! same whatever its age. A checkpoint is only a shortcut: losing one loses nothing.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lines::{self, Appender, Line, Lines};
use crate::os::clock::Timestamp;
use crate::os::fs::{self, Draft, Durability, MIB};
use crate::text;

const MAX_LINE_BYTES: usize = 128 * MIB;
const CHECKPOINT_EVERY_BYTES: u64 = 8 << 10;
const CHECKPOINT_PREFIX: &[u8] = b"{\"checkpoint\":";

pub trait Fold: Clone + Default + Serialize + DeserializeOwned {
    type Event: Serialize + DeserializeOwned;

    /// Set for a log whose records build on each other, and which therefore ends at a hole. It
    /// makes the record that says so. Other logs go on after a hole.
    const AFTER_HOLE: Option<fn(String) -> Self::Event> = None;

    fn apply(&mut self, entry: &Timed<Self::Event>, offset: u64);
}

#[derive(Clone, Debug, Serialize)]
pub struct Timed<E> {
    pub time: Timestamp,
    #[serde(flatten)]
    pub event: E,
}

impl<E: DeserializeOwned> Timed<E> {
    /// `None` for any line that is not a record.
    pub fn parse(line: &Line) -> Option<Self> {
        match LogLine::parse(line.bytes.as_deref()) {
            LogLine::Record(entry) => Some(entry),
            _ => None,
        }
    }
}

enum LogLine<E> {
    Record(Timed<E>),
    Checkpoint,
    /// The start of a record whose writer was killed. Nothing was built on it.
    Torn,
    /// Records are missing here: a page never reached the disk, or somebody edited the file.
    Hole,
    /// A whole record that this version does not know, with its name and what is strange about it.
    Unknown(String),
}

impl<E: DeserializeOwned> LogLine<E> {
    fn parse(bytes: Option<&[u8]>) -> Self {
        let Some(bytes) = bytes.filter(|bytes| bytes.len() <= MAX_LINE_BYTES && !bytes.contains(&0)) else {
            return Self::Hole;
        };
        if bytes.starts_with(CHECKPOINT_PREFIX) {
            return Self::Checkpoint;
        }
        #[derive(Deserialize)]
        struct Time {
            time: Timestamp,
        }
        // Read apart from the rest, since `flatten` copies every field. We write it first.
        let time = match bytes.strip_prefix(b"{\"time\":") {
            Some(rest) => Timestamp::deserialize(&mut serde_json::Deserializer::from_slice(rest)),
            None => serde_json::from_slice(bytes).map(|Time { time }| time),
        };
        let error = match time.and_then(|time| Ok(Timed { time, event: serde_json::from_slice(bytes)? })) {
            Ok(entry) => return Self::Record(entry),
            Err(error) => error,
        };
        match serde_json::from_slice::<Value>(bytes.trim_ascii_end()) {
            Ok(json) if json["record"].is_string() && json["time"].is_number() => {
                Self::Unknown(text::one_line(&format!("{} ({error})", json["record"]), 120))
            }
            Err(error) if error.is_eof() => Self::Torn,
            _ => Self::Hole,
        }
    }
}

/// A record was not written, because no reader could have read it: it is too long, or nested too deeply.
#[derive(Debug)]
pub struct Unreadable;

impl std::error::Error for Unreadable {}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record is too long or too deeply nested to be read back")
    }
}

#[derive(Serialize, Deserialize)]
struct Checkpoint<S> {
    checkpoint: S,
}

/// Holds no file open, so that one process can follow a thousand.
pub struct Log<S> {
    path: PathBuf,
    state: S,
    /// How far `state` has read.
    offset: u64,
    inode: u64,
    next_checkpoint: u64,
    /// Where the first hole is that reading has met.
    hole: Option<u64>,
}

impl<S: Fold> Log<S> {
    pub fn open(path: PathBuf) -> Result<Self> {
        let mut log = Self::unread(path);
        log.refresh()?;
        Ok(log)
    }

    fn unread(path: PathBuf) -> Self {
        Self {
            path,
            state: S::default(),
            offset: 0,
            inode: 0,
            next_checkpoint: CHECKPOINT_EVERY_BYTES,
            hole: None,
        }
    }

    pub fn state(&self) -> &S {
        &self.state
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Catches up with what others wrote, and says whether there was anything.
    pub fn refresh(&mut self) -> Result<bool> {
        let before = self.offset;
        let (inode, len) = self.path.metadata().map_or((0, 0), |meta| (meta.ino(), meta.len()));
        if inode != self.inode || len < self.offset {
            *self = Self { inode, ..Self::unread(self.path.clone()) };
        }
        if len > self.offset
            && self.end_hole().is_none()
            && let Some(file) = lines::open(&self.path)?
        {
            self.read(file, len).with_context(|| format!("cannot read {}", self.path.display()))?;
        }
        Ok(self.offset != before)
    }

    fn read(&mut self, file: File, len: u64) -> Result<()> {
        let mut end = len;
        while end - self.offset > 2 * CHECKPOINT_EVERY_BYTES
            && let Some(start) = lines::rfind(&file, CHECKPOINT_PREFIX, self.offset..end)?
        {
            let line = Lines::new(Some(file.try_clone()?), start, MAX_LINE_BYTES)?.next().transpose()?;
            if let Some(line) = line
                && let Ok(Checkpoint { checkpoint }) =
                    serde_json::from_slice(line.bytes.as_deref().unwrap_or_default())
            {
                self.state = checkpoint;
                self.pass_checkpoint(line.start, line.end);
                break;
            }
            end = start;
        }
        for line in Lines::new(Some(file), self.offset, MAX_LINE_BYTES)? {
            let line = line?;
            match LogLine::parse(line.bytes.as_deref()) {
                LogLine::Record(entry) => self.state.apply(&entry, line.start),
                LogLine::Checkpoint => self.pass_checkpoint(line.start, line.end),
                LogLine::Torn => {}
                LogLine::Hole => {
                    self.hole.get_or_insert(line.start);
                    if S::AFTER_HOLE.is_some() {
                        break;
                    }
                }
                LogLine::Unknown(record) => bail!(
                    "the record {record} at byte {} is of a newer format than this team-lead's. Upgrade it",
                    line.start
                ),
            }
            self.offset = line.end;
        }
        Ok(())
    }

    /// A large state is repeated less often, so checkpoints are never most of the file.
    fn pass_checkpoint(&mut self, start: u64, end: u64) {
        self.offset = end;
        self.next_checkpoint = end + CHECKPOINT_EVERY_BYTES.max(end - start);
    }

    pub fn append(&mut self, event: &S::Event, durability: Durability) -> Result<()> {
        self.locked(&mut |log, file| log.write(file, event, durability))
    }

    /// Decides on the latest state and appends the decision, all under the file's lock.
    pub fn update<T>(
        &mut self,
        durability: Durability,
        decide: impl FnOnce(&S) -> Result<(Option<S::Event>, T)>,
    ) -> Result<T> {
        let (mut decide, mut answer) = (Some(decide), None);
        self.locked(&mut |log, file| {
            let Some(decide) = decide.take() else { return Ok(()) };
            let (event, decided) = decide(&log.state)?;
            answer = Some(decided);
            event.map_or(Ok(()), |event| log.write(file, &event, durability))
        })?;
        answer.context("a decision was not made")
    }

    /// Runs `work` once, under the file's lock and with all of the file read.
    fn locked(&mut self, work: &mut dyn FnMut(&mut Self, &mut Appender) -> Result<()>) -> Result<()> {
        let path = self.path.clone();
        loop {
            let is_done = lines::locked(&path, |file| {
                if file.len != self.offset || file.inode != self.inode {
                    self.refresh()?;
                }
                match self.end_hole() {
                    // That replaces the file, so the lock has to be taken again.
                    Some(hole) => self.cut_at(hole).map(|()| false),
                    None => work(self, file).map(|()| true),
                }
            })?;
            if is_done {
                return Ok(());
            }
        }
    }

    fn write(&mut self, file: &mut Appender, event: &S::Event, durability: Durability) -> Result<()> {
        let line = lines::encode(&Timed { time: Timestamp::now(), event })?;
        // Our state comes from the line too, so that it is what every reader will find.
        let LogLine::Record(entry) = LogLine::parse(Some(&line)) else { bail!(Unreadable) };
        let start = file.len;
        file.write(&line, durability)?;
        self.state.apply(&entry, start);
        self.offset = file.len;

        if self.offset >= self.next_checkpoint {
            let (start, checkpoint) = (file.len, lines::encode(&Checkpoint { checkpoint: &self.state })?);
            if file.write(&checkpoint, Durability::Cached).is_ok() {
                self.pass_checkpoint(start, file.len);
            }
        }
        Ok(())
    }

    /// The hole that this log ends at, if it does.
    fn end_hole(&self) -> Option<u64> {
        self.hole.filter(|_| S::AFTER_HOLE.is_some())
    }

    /// For a log that goes on after a hole: says that it had to.
    pub fn damage(&self) -> Option<String> {
        let hole = self.hole?;
        Some(format!(
            "{} is damaged at byte {hole}, so what was recorded there does not count",
            self.path.display()
        ))
    }

    /// Looks for a hole from `offset` on, where a checkpoint may have led past one, and ends the log
    /// there. Says whether it did.
    pub fn end_at_hole_after(&mut self, offset: u64) -> Result<bool> {
        let (path, mut hole) = (self.path.clone(), self.end_hole());
        for line in Lines::new(lines::open(&path)?, offset, MAX_LINE_BYTES)? {
            let line = line?;
            if matches!(LogLine::<S::Event>::parse(line.bytes.as_deref()), LogLine::Hole) {
                hole = Some(line.start);
                break;
            }
        }
        let Some(hole) = hole else { return Ok(false) };
        lines::locked(&path, |file| {
            // Otherwise somebody else has cut it meanwhile.
            if file.inode == self.inode { self.cut_at(hole) } else { self.refresh().map(drop) }
        })?;
        Ok(true)
    }

    /// Under the file's lock. If we die before the rename, the next writer finds the hole again.
    fn cut_at(&mut self, hole: u64) -> Result<()> {
        let (Some(note), Some(mut file)) = (S::AFTER_HOLE, lines::open(&self.path)?) else { return Ok(()) };
        let rest = self.path.with_added_extension(format!("cut-{}-{hole}", Timestamp::now().0 as u64));
        file.seek(SeekFrom::Start(hole))?;
        Draft::write(&rest, &file, Durability::Synced)?.commit()?;

        let message = format!(
            "{} is damaged at byte {hole}, as after a power cut, and now ends there. What followed is kept in {}",
            self.path.display(),
            rest.display()
        );
        let note = lines::encode(&Timed { time: Timestamp::now(), event: note(message) })?;
        file.rewind()?;
        Draft::write(&self.path, file.take(hole).chain(note.as_slice()), Durability::Synced)?.commit()?;
        *self = Self::open(self.path.clone())?;
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        let sync = || File::open(&self.path)?.sync_data();
        sync().map_err(|error| fs::write_error(&self.path, error))
    }

    pub fn entries_from(
        &self,
        offset: u64,
    ) -> Result<impl Iterator<Item = Result<(Timed<S::Event>, u64)>> + use<S>> {
        entries(&self.path, offset)
    }

    pub fn entry_at(&self, offset: u64) -> Result<Timed<S::Event>> {
        let entry = self.entries_from(offset)?.next().transpose()?;
        Ok(entry.with_context(|| format!("{} has lost the record at byte {offset}", self.path.display()))?.0)
    }
}

/// The entries of a log from `offset` on, each with the offset just past it.
pub fn entries<E: DeserializeOwned>(
    path: &Path,
    offset: u64,
) -> Result<impl Iterator<Item = Result<(Timed<E>, u64)>> + use<E>> {
    let lines = Lines::new(lines::open(path)?, offset, MAX_LINE_BYTES)?;
    Ok(lines.filter_map(|line| {
        line.map(|line| Some((Timed::parse(&line)?, line.end))).map_err(Into::into).transpose()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Serialize, Deserialize)]
    struct Number {
        value: u32,
        padding: String,
    }

    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Numbers(Vec<u32>);

    impl Fold for Numbers {
        type Event = Number;

        fn apply(&mut self, entry: &Timed<Number>, _: u64) {
            self.0.push(entry.event.value);
        }
    }

    #[test]
    fn the_time_may_stand_anywhere_in_a_line() {
        let time_of = |line: &str| match LogLine::<Number>::parse(Some(line.as_bytes())) {
            LogLine::Record(entry) => Some(serde_json::to_string(&entry.time).unwrap()),
            _ => None,
        };
        let first = time_of(r#"{"time":17.5,"value":1,"padding":""}"#);
        assert_eq!(first.as_deref(), Some("17.5"));
        assert_eq!(time_of(r#"{"value":1,"time":17.5,"padding":""}"#), first);
        assert_eq!(time_of(r#"{"time": 17.5 , "value": 1, "padding": ""}"#), first);
        assert_eq!(time_of(r#"{"time":17.5"#), None);
        assert_eq!(time_of(r#"{"time":17.5x,"value":1,"padding":""}"#), None);
    }

    #[test]
    fn a_log_cut_at_any_byte_loses_only_the_cut_record() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let mut random = fastrand::Rng::with_seed(7);
        let mut log = Log::<Numbers>::open(path.clone()).unwrap();
        for value in 0..24 {
            log.append(&Number { value, padding: "é".repeat(random.usize(..900)) }, Durability::Cached)
                .unwrap();
        }
        let whole = std::fs::read(&path).unwrap();
        assert!(memchr::memmem::find_iter(&whole, CHECKPOINT_PREFIX).count() >= 2);
        let ends: Vec<u64> = log.entries_from(0).unwrap().map(|entry| entry.unwrap().1).collect();
        // Every byte but those deep inside the padding, where each cut is like the next.
        let is_padding = |cut: &usize| {
            whole[cut.saturating_sub(3)..(cut + 3).min(whole.len())].iter().all(|byte| *byte > 127)
        };
        for cut in (0..=whole.len()).filter(|cut| !is_padding(cut)) {
            std::fs::remove_file(&path).unwrap();
            std::fs::write(&path, &whole[..cut]).unwrap();
            let survivors = |slack| {
                (0..).zip(&ends).filter(move |(_, end)| **end <= cut as u64 + slack).map(|(value, _)| value)
            };
            let mut log = Log::<Numbers>::open(path.clone()).unwrap();
            assert_eq!(log.state().0, survivors(0).collect::<Vec<_>>(), "cut at {cut}");
            log.append(&Number { value: 99, padding: String::new() }, Durability::Cached).unwrap();
            // A record that lacked only its newline is whole again.
            let expected: Vec<u32> = survivors(1).chain([99]).collect();
            assert_eq!(log.state().0, expected, "cut at {cut}");
            assert_eq!(Log::<Numbers>::open(path.clone()).unwrap().state().0, expected, "cut at {cut}");
        }
    }
}
