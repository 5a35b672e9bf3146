//! What was typed before, and the two ways back to it: the arrows, and a search.

use std::path::PathBuf;

use crate::os::fs::Durability;
use crate::store::lines::{self, Lines};

const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct TypedHistory {
    entries: Vec<String>,
    file: Option<PathBuf>,
    /// While an entry is shown: which, and what was being typed.
    recalled: Option<(usize, String)>,
}

#[derive(Default)]
pub struct HistorySearch {
    pub query: String,
    /// How many newer matches have been passed over.
    pub skipped: usize,
}

impl TypedHistory {
    pub fn read(path: PathBuf) -> Self {
        let start = lines::len(&path).saturating_sub(MAX_BYTES as u64);
        let lines =
            lines::open(&path).and_then(|file| Lines::new(file, start, MAX_BYTES)).into_iter().flatten();
        let entries =
            lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line.bytes?).ok());
        Self { entries: entries.collect(), file: Some(path), recalled: None }
    }

    /// `typed` has the pastes folded, which a later console would lack. Unfolded, it would take them for typed.
    pub fn add(&mut self, typed: &str, whole: &str) {
        if typed.trim().is_empty() || self.entries.last().is_some_and(|last| last == typed) {
            return;
        }
        if let Some(path) = self.file.as_ref().filter(|_| typed == whole && whole.len() < MAX_BYTES / 8) {
            let _ = lines::locked(path, |file| file.write(&lines::encode(&whole)?, Durability::Cached));
        }
        self.entries.push(typed.to_owned());
    }

    pub fn leave(&mut self) {
        self.recalled = None;
    }

    /// Past the newest entry, `draft` comes back.
    pub fn step(&mut self, is_older: bool, draft: String) -> String {
        let (at, draft) = self.recalled.take().unwrap_or((self.entries.len(), draft));
        let at = if is_older { at.saturating_sub(1) } else { at + 1 };
        let entry = self.entries.get(at).unwrap_or(&draft).clone();
        self.recalled = (at < self.entries.len()).then_some((at, draft));
        entry
    }

    pub fn find(&self, search: &HistorySearch) -> Option<&str> {
        let query = search.query.to_lowercase();
        let mut matches = self.entries.iter().rev().filter(|entry| entry.to_lowercase().contains(&query));
        matches.nth(search.skipped).map(String::as_str)
    }
}
