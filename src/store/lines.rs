//! Append-only files of lines. Writers take a lock; readers take none and see only whole lines.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::os::fs::{self, Durability, Obstacle, write_error};
use crate::os::lock;

/// A file that is locked and ends in a newline.
pub struct Appender<'a> {
    file: &'a File,
    path: &'a Path,
    pub len: u64,
    pub inode: u64,
}

/// Locks the file, creating it if need be, and runs `work`.
pub fn locked<T>(path: &Path, work: impl FnOnce(&mut Appender) -> Result<T>) -> Result<T> {
    let mut work = Some(work);
    for _ in 0..10 {
        let file = open_to_append(path)?;
        let done = lock::with_file(&file, path, || {
            let meta = file.metadata()?;
            // Replaced while we waited for the lock: a line written here would reach nobody.
            let Some(work) = work.take_if(|_| meta.nlink() > 0) else { return Ok(None) };
            let mut appender = Appender { file: &file, path, len: meta.len(), inode: meta.ino() };
            appender.end_torn_line()?;
            work(&mut appender).map(Some)
        })?;
        if let Some(done) = done {
            return Ok(done);
        }
    }
    bail!("cannot write {}: something keeps replacing it", path.display())
}

/// For a file from which nothing is decided. It goes past a lock that is held, at the small risk of
/// sharing a line with a write that tears at the same moment.
pub fn append_without_waiting(path: &Path, line: &[u8]) -> Result<()> {
    match lock::in_a_hurry(|| locked(path, |file| file.write(line, Durability::Cached))) {
        Err(error) if error.is::<Obstacle>() => {
            let file = open_to_append(path)?;
            let line =
                if ends_in_newline(&file, len(path))? { line.to_vec() } else { [b"\n", line].concat() };
            (&file).write_all(&line).map_err(|error| write_error(path, error))
        }
        appended => appended,
    }
}

fn open_to_append(path: &Path) -> Result<File> {
    OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .open(path)
        .map_err(|error| write_error(path, error))
}

fn ends_in_newline(file: &File, len: u64) -> io::Result<bool> {
    let mut last = [b'\n'];
    if let Some(offset) = len.checked_sub(1) {
        file.read_at(&mut last, offset)?;
    }
    Ok(last == [b'\n'])
}

/// One line of JSON, with its newline.
pub fn encode(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

impl Appender<'_> {
    /// Even a small write can tear under `kill -9`. Our line must not be glued to the remains.
    fn end_torn_line(&mut self) -> Result<()> {
        if ends_in_newline(self.file, self.len)? { Ok(()) } else { self.write(b"\n", Durability::Cached) }
    }

    pub fn write(&mut self, lines: &[u8], durability: Durability) -> Result<()> {
        if let Err(error) = { self.file }.write_all(lines) {
            // What fitted on a full disk must not be completed into a line by the next writer.
            let _ = self.file.set_len(self.len);
            return Err(write_error(self.path, error));
        }
        let is_new = self.len == 0;
        self.len += lines.len() as u64;
        if durability == Durability::Synced {
            self.sync(is_new)?;
        }
        Ok(())
    }

    pub fn sync(&self, with_name: bool) -> Result<()> {
        let name = || if with_name { fs::sync_parent(self.path) } else { Ok(()) };
        self.file.sync_data().and_then(|()| name()).map_err(|error| write_error(self.path, error))
    }
}

pub struct Line {
    pub start: u64,
    pub end: u64,
    /// With its newline. `None` if it is longer than the reader's limit.
    pub bytes: Option<Vec<u8>>,
}

/// The whole lines of a file from some offset on. A missing file has none.
pub struct Lines {
    reader: Option<BufReader<File>>,
    offset: u64,
    max_bytes: usize,
}

pub fn open(path: &Path) -> Result<Option<File>> {
    fs::if_present(fs::open_regular(path)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn len(path: &Path) -> u64 {
    path.metadata().map_or(0, |meta| meta.len())
}

impl Lines {
    pub fn new(mut file: Option<File>, offset: u64, max_bytes: usize) -> Result<Self> {
        file.as_mut().map(|file| file.seek(SeekFrom::Start(offset))).transpose()?;
        Ok(Self { reader: file.map(BufReader::new), offset, max_bytes })
    }

    fn read(&mut self) -> io::Result<Option<Line>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let (start, mut length) = (self.offset, 0);
        let mut bytes = Vec::new();
        while !bytes.ends_with(b"\n") {
            bytes.clear();
            length += reader.take(self.max_bytes as u64).read_until(b'\n', &mut bytes)?;
            if bytes.len() < self.max_bytes && !bytes.ends_with(b"\n") {
                // Its writer is still at it, or died. Either way the next reading starts here again.
                self.reader = None;
                return Ok(None);
            }
        }
        self.offset += length as u64;
        Ok(Some(Line { start, end: self.offset, bytes: (length <= self.max_bytes).then_some(bytes) }))
    }
}

impl Iterator for Lines {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// The start of the last line in `range` that begins with `prefix`, but for one at its very start.
pub fn rfind(file: &File, prefix: &[u8], range: std::ops::Range<u64>) -> io::Result<Option<u64>> {
    const BLOCK: u64 = 16 << 10;
    let needle = [b"\n", prefix].concat();
    let mut end = range.end;
    while end >= range.start + needle.len() as u64 {
        let start = end.saturating_sub(BLOCK).max(range.start);
        let mut block = vec![0; (end - start) as usize];
        file.read_at(&mut block, start)?;
        if let Some(at) = memchr::memmem::rfind(&block, &needle) {
            return Ok(Some(start + at as u64 + 1));
        }
        end = start + needle.len() as u64 - 1;
    }
    Ok(None)
}
