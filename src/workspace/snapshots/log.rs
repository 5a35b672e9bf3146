//! The numbered snapshots. Each holds only what changed, so an old state is the index with the
//! later changes undone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::authors::{Author, Contribution};
use super::objects::FileVersion;
use super::{Snapshots, read_json, write_json};
use crate::os::clock::Timestamp;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub number: u64,
    pub time: Timestamp,
    /// Such as "task #3 starts".
    pub occasion: String,
    pub changes: Vec<FileChange>,
    /// What `restore` brings back when it is given no path.
    pub lost: Vec<LostFile>,
}

#[derive(Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
    pub author: Author,
    /// The id of the command that made it.
    pub command: Option<u64>,
    /// Whose work `old` was.
    pub contributions: Vec<Contribution>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LostFile {
    pub path: String,
    pub owner: Author,
    /// What the file held, and what took its place.
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
    /// As the owner left it. `old` may also have changes by whoever lost it.
    pub owners_version: Option<FileVersion>,
    /// Who went on to edit it in the same command, so that `new` is work too.
    pub edited_by: Option<Author>,
}

impl Snapshots {
    fn log_path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("log/{number}.json"))
    }

    pub fn read(&self, number: u64) -> Result<Snapshot> {
        read_json(&self.log_path(number))?
            .with_context(|| format!("there is no snapshot {number}; `team-lead snapshots` lists them"))
    }

    pub(super) fn write(&self, snapshot: &Snapshot) -> Result<()> {
        write_json(&self.log_path(snapshot.number), snapshot)
    }

    /// The numbers of the newest `count`, oldest first.
    pub fn newest(&self, count: u64) -> Result<impl Iterator<Item = u64> + use<>> {
        let index = self.read_index()?;
        let first = (index.last + 1).saturating_sub(count);
        Ok(first.max(index.first).max(1)..=index.last)
    }

    /// Every number that has a file, committed or not.
    pub(super) fn numbers_on_disk(&self) -> impl Iterator<Item = (u64, PathBuf)> + use<> {
        let entries = std::fs::read_dir(self.dir.join("log")).into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            Some((entry.file_name().to_str()?.strip_suffix(".json")?.parse().ok()?, entry.path()))
        })
    }

    /// The files at a snapshot. Those that have come since are there too, as `None`.
    pub(super) fn files_at(&self, number: u64) -> Result<BTreeMap<String, Option<FileVersion>>> {
        let index = self.read_index()?;
        ensure!(
            (index.first..=index.last).contains(&number),
            "snapshot {number} is not kept; `team-lead snapshots` lists those that are"
        );
        let mut files: BTreeMap<_, _> =
            index.files.into_iter().map(|(path, (_, version))| (path, Some(version))).collect();
        for later in (number + 1..=index.last).rev() {
            files.extend(self.read(later)?.changes.into_iter().map(|change| (change.path, change.old)));
        }
        Ok(files)
    }
}
