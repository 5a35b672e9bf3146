//! How far a reader has come in an inbox.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde::Deserialize;
use serde::Serialize;

use crate::store::inbox::message::MAX_LINE_BYTES;
use crate::store::lines::Line;
use crate::text::Digest;

/// A place in an inbox. It knows the line before it, and so notices when the file was edited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub offset: u64,
    last_bytes: u64,
    pub last_hash: Digest,
}

impl Cursor {
    pub fn after(line: &Line) -> Self {
        let bytes = line.bytes.as_deref().unwrap_or(b"\n");
        Self { offset: line.end, last_bytes: bytes.len() as u64, last_hash: Digest::of(bytes) }
    }

    /// Whether the line before it is still in its place.
    pub fn holds(&self, file: Option<&File>) -> bool {
        if self.offset == 0 {
            return true;
        }
        let mut last = vec![0; (self.last_bytes as usize).min(MAX_LINE_BYTES)];
        let start = self.offset.saturating_sub(self.last_bytes);
        file.is_some_and(|file| file.read_exact_at(&mut last, start).is_ok())
            && Digest::of(last) == self.last_hash
    }
}
