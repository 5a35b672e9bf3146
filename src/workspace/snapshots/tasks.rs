//! Which files each task has changed. Each task has a file of its own, so that a snapshot costs the
//! same however many there have been.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::log::FileChange;
use super::objects::FileVersion;
use super::take::is_gone;
use super::{SnapshotWriter, Snapshots, read_json, write_json};
use crate::text::Digest;

const MAX_DIFF_BYTES: usize = 1 << 20;
const TASKS_KEPT_BY_PRUNING: usize = 2000;

/// A file before a task first changed it, and after it last did.
#[derive(Serialize, Deserialize)]
struct NetChange {
    original: Option<FileVersion>,
    latest: Option<FileVersion>,
}

impl Snapshots {
    fn task_path(&self, work: &str) -> PathBuf {
        self.dir.join(format!("tasks/{}.json", Digest::of(work)))
    }

    /// Only a power cut can damage the file.
    fn read_task(&self, work: &str) -> BTreeMap<String, NetChange> {
        read_json(&self.task_path(work)).ok().flatten().unwrap_or_default()
    }

    /// Noting the same changes again does nothing, so a snapshot that was cut off can be repeated.
    pub(super) fn note_task_changes(&self, changes: &[FileChange]) -> Result<()> {
        let mut tasks = BTreeMap::new();
        for change in changes.iter().filter(|change| change.author.task.is_some()) {
            let work = &change.author.work;
            let files = tasks.entry(work).or_insert_with(|| self.read_task(work));
            let untouched = NetChange { original: change.old, latest: change.old };
            let net = files.entry(change.path.clone()).or_insert(untouched);
            // It had undone its changes, and others may have made theirs since.
            if net.original == net.latest && net.latest != change.new {
                net.original = change.old;
            }
            net.latest = change.new;
        }
        tasks.iter().try_for_each(|(work, files)| write_json(&self.task_path(work), files))
    }

    /// False if this work has certainly changed no file. It needs no lock.
    pub fn may_have_changed_files(&self, work: &str) -> bool {
        // In this order: a command is closed only after its changes are noted.
        self.read_commands().iter().any(|command| command.author.work == work)
            || self.task_path(work).exists()
    }

    /// The files that this work has left changed, as of the last snapshot.
    pub fn files_of(&self, work: &str) -> Vec<PathBuf> {
        self.read_task(work)
            .into_iter()
            .filter(|(_, net)| net.original != net.latest)
            .map(|(path, _)| path.into())
            .collect()
    }

    /// From each file before the work first changed it to after it last did, so with what others did in between.
    pub fn diff_of(&self, work: &str) -> String {
        let content = |version: Option<FileVersion>| {
            let bytes = version.map_or(Some(Vec::new()), |version| self.read_object(version).ok())?;
            String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
        };
        let mut whole = String::new();
        for (path, net) in self.read_task(work).iter().filter(|(_, net)| net.original != net.latest) {
            let (Some(old), Some(new), true) =
                (content(net.original), content(net.latest), whole.len() < MAX_DIFF_BYTES)
            else {
                whole += &format!("{path} was changed, and is not shown.\n");
                continue;
            };
            let diff = similar::TextDiff::configure()
                .timeout(std::time::Duration::from_millis(200))
                .diff_lines(&old, &new);
            whole += &diff.unified_diff().header(&format!("a/{path}"), &format!("b/{path}")).to_string();
        }
        whole
    }

    pub(super) fn prune_tasks(&self) {
        let entries = std::fs::read_dir(self.dir.join("tasks")).into_iter().flatten().flatten();
        let dated = |entry: std::fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let oldest_first: BTreeSet<_> = entries.filter_map(dated).collect();
        for (_, path) in oldest_first.iter().rev().skip(TASKS_KEPT_BY_PRUNING) {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl SnapshotWriter {
    /// The files that differ because of this work, and those of `written` that snapshots do not cover.
    pub fn files_changed_by(&self, work: &str, written: BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let differs = |(path, net): &(String, NetChange)| {
            net.latest != net.original && self.index.version(path) != net.original
        };
        let is_covered = |path: &PathBuf| {
            path.to_str().is_some_and(|path| self.index.files.contains_key(path))
                || is_gone(&self.store.root.join(path))
        };
        let changed = self.store.read_task(work).into_iter().filter(differs);
        let mut files: BTreeSet<PathBuf> = changed.map(|(path, _)| path.into()).collect();
        files.extend(written.into_iter().filter(|path| !is_covered(path)));
        files.into_iter().collect()
    }
}
