//! Snapshots of the shared workspace, kept outside it: who changed which file, and what it held before.
//!
//! ```text
//! objects/HASH    the content of a file, or the target of a link
//! log/N.json      what changed from snapshot N-1 to N
//! tasks/HASH.json the files that one task has changed
//! index.json      the present state. Replacing it commits a snapshot
//! commands.json   the commands that are running, which get the blame for changes
//! heads.json      the commit that the user left checked out
//! reversals.json  what each undo or redo that has begun is to write
//! off             why no snapshots are taken, while the project is too large
//! ```
//!
//! Writers hold `lock`, and readers take none. Nothing is synced: a power cut may cost the newest
//! snapshots, and a restore checks each object against its hash.

mod authors;
mod command_text;
mod commands;
mod committed;
mod index;
mod known_head;
mod log;
mod objects;
mod patch;
mod prune;
mod restore;
mod reverse;
mod scan;
mod take;
mod tasks;
#[cfg(test)]
mod tests;
mod unseen;
mod users_head;
mod vanishing;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use authors::Author;
pub use commands::{Activity, OpenCommand};
pub use committed::GitReader;
pub use known_head::KnownHead;
pub use log::{LostFile, Snapshot};
pub use restore::Restored;
pub use reverse::Direction;
pub use take::SnapshotWriter;
pub use tasks::{FileEdit, FileEdits};
pub use vanishing::{Loss, Overwrite};

use crate::os::fs::{self, Durability, MIB, write_error};

const MAX_RECORD_BYTES: usize = 256 * MIB;

#[derive(Clone, Copy)]
struct SnapshotLimits {
    /// A larger file is left out.
    file_bytes: u64,
    /// Past either of these, snapshots are off.
    files: usize,
    project_bytes: u64,
    /// Past either of these, the oldest snapshots are dropped.
    stored_bytes: u64,
    snapshots: u64,
}

const LIMITS: SnapshotLimits = SnapshotLimits {
    file_bytes: 16 << 20,
    files: 100_000,
    project_bytes: 1 << 30,
    stored_bytes: 2 << 30,
    snapshots: 10_000,
};

#[derive(Clone)]
pub struct Snapshots {
    root: PathBuf,
    dir: PathBuf,
    limits: SnapshotLimits,
}

impl Snapshots {
    /// Creates nothing.
    pub fn new(root: &Path, state_dir: &Path) -> Self {
        Self { root: root.to_owned(), dir: state_dir.join("snapshots"), limits: LIMITS }
    }

    pub fn exist(&self) -> bool {
        self.dir.exists()
    }

    /// Makes the folders, and returns the file that a [`SnapshotWriter`] has to hold.
    pub fn prepare_lock(&self) -> Result<PathBuf> {
        if !self.dir.join("tasks").exists() {
            // Not the folders above them: those of a deleted team must stay deleted.
            for dir in ["", "objects", "log", "tasks"].map(|name| self.dir.join(name)) {
                let created = std::fs::DirBuilder::new().mode(0o700).create(&dir);
                fs::if_exists_already(created).map_err(|error| write_error(&dir, error))?;
            }
        }
        Ok(self.lock_path())
    }

    fn lock_path(&self) -> PathBuf {
        self.dir.join("lock")
    }

    /// Whoever looks for changes touches the lock.
    pub fn has_looked_within(&self, time: Duration) -> bool {
        let touched = self.lock_path().metadata().and_then(|meta| meta.modified());
        touched.is_ok_and(|at| at.elapsed().is_ok_and(|age| age < time))
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = fs::read_bytes(path, MAX_RECORD_BYTES)? else { return Ok(None) };
    serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    fs::replace(path, &serde_json::to_vec(value)?, Durability::Cached)
}
