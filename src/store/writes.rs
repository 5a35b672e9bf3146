//! Who wrote which file with a file tool. Its lock makes each look-then-write one step.

use std::path::Path;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde::Serialize;

use crate::config::Name;
use crate::os::fs::Durability;
use crate::store::Team;
use crate::store::lines;
use crate::store::lines::Appender;
use crate::store::lines::Lines;
use crate::text::Digest;

#[derive(Serialize, Deserialize)]
pub struct Write {
    /// First, so that a search from the end can find a file's last write by its prefix.
    pub path: PathBuf,
    pub member: Name,
    pub hash: Digest,
    pub diff: String,
}

pub struct Writes<'a, 'b> {
    file: &'a mut Appender<'b>,
    path: &'a Path,
}

pub fn path(team: &Team) -> PathBuf {
    team.dir().join("writes.jsonl")
}

pub fn locked<T>(team: &Team, work: impl FnOnce(&mut Writes) -> Result<T>) -> Result<T> {
    let path = path(team);
    lines::locked(&path, |file| work(&mut Writes { file, path: &path }))
}

impl Writes<'_, '_> {
    /// The record only makes refusals more helpful, so failing to keep it is no error.
    pub fn add(&mut self, write: &Write) {
        let _ = lines::encode(write).and_then(|line| self.file.write(&line, Durability::Cached));
    }

    pub fn last(&self, path: &Path) -> Option<Write> {
        let prefix = format!("{{\"path\":{},", serde_json::to_string(path).ok()?);
        let file = lines::open(self.path).ok()??;
        let start = lines::rfind(&file, prefix.as_bytes(), 0..self.file.len).ok()?.unwrap_or(0);
        let line = Lines::new(Some(file), start, 1 << 20).ok()?.next()?.ok()?;
        serde_json::from_slice::<Write>(&line.bytes?).ok().filter(|write| write.path == path)
    }
}
