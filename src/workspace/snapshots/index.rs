//! The state of the project at the last snapshot.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::authors::{Author, Contribution, contribute};
use super::objects::FileVersion;
use super::{Snapshots, read_json, write_json};

/// A hash of what `stat` says. While that stays the same, a file is not read again.
pub type StatStamp = u64;
/// For a file that was written so lately that another write could leave its times the same.
pub const NO_STAMP: StatStamp = 0;

#[derive(Default, Serialize, Deserialize)]
pub struct SnapshotIndex {
    /// The snapshots that are kept. Both are 0 before the first.
    pub first: u64,
    pub last: u64,
    pub stored_bytes: u64,
    pub files: HashMap<String, (StatStamp, FileVersion)>,
    /// Only of files that have changed since the first snapshot.
    pub contributions: HashMap<String, Vec<Contribution>>,
    /// The paths that are left out. The user has been told of them.
    pub left_out: BTreeSet<String>,
    /// Files that git tracks though its rules name them, and the commit at which it said so.
    #[serde(default)]
    pub tracked_ignored: BTreeSet<String>,
    pub tracked_ignored_at: Option<String>,
}

impl SnapshotIndex {
    pub fn version(&self, path: &str) -> Option<FileVersion> {
        self.files.get(path).map(|(_, version)| *version)
    }

    pub fn contributions_to(&self, path: &str) -> &[Contribution] {
        self.contributions.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn credit(
        &mut self,
        author: &Author,
        path: &str,
        old: Option<FileVersion>,
        new: Option<FileVersion>,
    ) {
        let contributions = self.contributions.entry(path.to_owned()).or_default();
        contribute(contributions, author, old, new);
        if contributions.is_empty() {
            self.contributions.remove(path);
        }
    }
}

impl Snapshots {
    pub(super) fn read_index(&self) -> Result<SnapshotIndex> {
        Ok(read_json(&self.dir.join("index.json"))?.unwrap_or_default())
    }

    pub(super) fn write_index(&self, index: &SnapshotIndex) -> Result<()> {
        write_json(&self.dir.join("index.json"), index)
    }
}
