//! What a member is in the middle of, for whoever watches. Nothing is decided from these files.
//!
//! Each begins with the length that the journal had, and counts only while it has that length, so
//! one that a kill leaves behind is never taken for news.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Team;
use crate::config::Name;
use crate::os::fs::{self, MIB};
use crate::text;

/// A longer text goes on in a new file.
const MAX_BYTES: usize = MIB;

#[derive(Clone, Copy, PartialEq)]
pub enum LivePart {
    Reply,
    Thought,
    /// Anything else, under a title. For a command, its output.
    Step,
}

/// A folder of their own, so that a talkative command does not wake the supervisor.
pub fn dir(team: &Team, name: &Name) -> PathBuf {
    team.member_dir(name).join("live")
}

impl LivePart {
    pub fn path(self, team: &Team, name: &Name) -> PathBuf {
        match self {
            Self::Reply => team.stream(name),
            Self::Thought => dir(team, name).join("thought.txt"),
            Self::Step => dir(team, name).join("step.txt"),
        }
    }
}

pub struct LiveWriter {
    part: LivePart,
    path: PathBuf,
    header: String,
    /// `None` once a write has failed.
    file: Option<File>,
    written: usize,
}

impl LiveWriter {
    pub fn begin(team: &Team, name: &Name, part: LivePart, journal_len: u64, title: &str) -> Self {
        let header = format!("{journal_len} {}", text::one_line(title, 200)).trim_end().to_owned() + "\n";
        let path = part.path(team, name);
        Self { file: create(&path, &header).ok(), part, path, header, written: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.written > MAX_BYTES {
            (self.file, self.written) = (create(&self.path, &self.header).ok(), 0);
        }
        self.written += bytes.len();
        self.file.take_if(|file| file.write_all(bytes).is_err());
    }
}

/// A new file, so that a reader of the old one can tell, and a link in its place is not written through.
fn create(path: &Path, header: &str) -> io::Result<File> {
    if fs::if_present(std::fs::remove_file(path))?.is_none() {
        fs::if_exists_already(std::fs::create_dir(path.parent().unwrap_or(path)))?;
    }
    let mut file = File::create_new(path)?;
    file.write_all(header.as_bytes()).map(|()| file)
}

/// A step, unlike a reply, may end without a record in the journal.
impl Drop for LiveWriter {
    fn drop(&mut self) {
        if self.part == LivePart::Step {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

pub struct LiveText {
    /// While it is open, no other file gets its inode.
    file: File,
    pub journal_len: u64,
    pub title: String,
    pub bytes: Vec<u8>,
}

impl LiveText {
    /// `None` unless it was begun when the journal had one of these lengths.
    pub fn open(path: &Path, lengths: Range<u64>) -> Option<Self> {
        let file = fs::open_regular(path).ok()?;
        let mut text = Self { file, journal_len: 0, title: String::new(), bytes: Vec::new() };
        text.read_on();
        let header: Vec<u8> = text.bytes.drain(..=memchr::memchr(b'\n', &text.bytes)?).collect();
        let header = str::from_utf8(&header).ok()?.trim_end();
        let (length, title) = header.split_once(' ').unwrap_or((header, ""));
        let journal_len = length.parse().ok().filter(|length| lengths.contains(length))?;
        Some(Self { journal_len, title: title.to_owned(), ..text })
    }

    /// Whether it is still what `path` has, and still counts.
    pub fn is_current(&self, path: &Path, journal_len: u64) -> bool {
        let inode = |meta: io::Result<std::fs::Metadata>| meta.ok().map(|meta| meta.ino());
        self.journal_len == journal_len && inode(path.metadata()) == inode(self.file.metadata())
    }

    pub fn read_on(&mut self) {
        let room = (2 * MAX_BYTES).saturating_sub(self.bytes.len());
        let _ = (&self.file).take(room as u64).read_to_end(&mut self.bytes);
    }
}
