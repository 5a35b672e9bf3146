//! Which files each task has changed. Each task has a file of its own, so that a snapshot costs the
//! same however many there have been.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::log::FileChange;
use super::objects::FileVersion;
use super::take::is_gone;
use super::{SnapshotWriter, Snapshots, read_json, write_json};
use crate::os::clock::Timestamp;
use crate::os::fs;
use crate::text;
use crate::text::Digest;
use crate::workspace::snapshots::{Author, OpenCommand};

const TASKS_KEPT_BY_PRUNING: usize = 2000;

/// A file before a task first changed it, and after it last did.
#[derive(Serialize, Deserialize)]
struct NetChange {
    original: Option<FileVersion>,
    latest: Option<FileVersion>,
    /// Oldest first. There are several if others changed the file in between.
    #[serde(default)]
    edits: Vec<FileEdit>,
}

/// One member's unbroken run of changes to a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileEdit {
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
    pub author: Author,
    /// Of the last of them.
    pub time: Timestamp,
    /// The command that was running, if that is all the evidence for a part of it.
    pub guessed_from: Option<String>,
}

impl NetChange {
    fn add(&mut self, mut edit: FileEdit) {
        if self.latest == edit.new {
            return;
        }
        // It had undone its changes, and others may have made theirs since.
        if self.original == self.latest {
            self.original = edit.old;
        }
        self.latest = edit.new;
        if let Some(last) = self.edits.pop_if(|last| last.new == edit.old && last.author == edit.author) {
            edit.old = last.old;
            edit.guessed_from = edit.guessed_from.or(last.guessed_from);
        }
        self.edits.extend(Some(edit).filter(|edit| edit.old != edit.new));
    }
}

/// Each file's edits, oldest first.
pub type FileEdits = BTreeMap<String, Vec<FileEdit>>;

impl Snapshots {
    fn task_path(&self, work: &str) -> PathBuf {
        self.dir.join(format!("tasks/{}.json", Digest::of(work)))
    }

    fn read_task(&self, work: &str) -> BTreeMap<String, NetChange> {
        read_net_changes(&self.task_path(work))
    }

    /// Noting the same changes again does nothing, so a snapshot that was cut off can be repeated.
    pub(super) fn note_task_changes(&self, changes: &[FileChange], commands: &[OpenCommand]) -> Result<()> {
        let mut tasks = HashMap::new();
        for change in changes.iter().filter(|change| !change.author.name.is_user()) {
            let work = &change.author.work;
            let files = tasks.entry(work).or_insert_with(|| self.read_task(work));
            let untouched = NetChange { original: change.old, latest: change.old, edits: Vec::new() };
            let command = commands.iter().find(|command| Some(command.id) == change.command);
            let guess = command.filter(|command| command.is_guess_for(&change.path, &self.root));
            files.entry(change.path.clone()).or_insert(untouched).add(FileEdit {
                old: change.old,
                new: change.new,
                author: change.author.clone(),
                time: Timestamp::now(),
                guessed_from: guess.map(|command| text::one_line(&command.text, 60)),
            });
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

    pub fn edits_of(&self, work: &str) -> FileEdits {
        let edits = self.read_task(work).into_iter().map(|(path, net)| (path, net.edits));
        edits.filter(|(_, edits)| !edits.is_empty()).collect()
    }

    /// Every member's, in a task or outside one.
    pub fn edits_since(&self, time: Timestamp) -> FileEdits {
        let mut all = FileEdits::new();
        for file in self.task_files().iter().take_while(|file| fs::was_written_since(file, time)) {
            for (path, net) in read_net_changes(file) {
                all.entry(path).or_default().extend(net.edits.into_iter().filter(|edit| edit.time >= time));
            }
        }
        all.retain(|_, edits| !edits.is_empty());
        all.values_mut().for_each(|edits| edits.sort_by(|one, other| one.time.0.total_cmp(&other.time.0)));
        all
    }

    /// The contents that `diff` and `undo` need, for each piece of work from the newest on.
    pub(super) fn versions_of_tasks(&self) -> impl Iterator<Item = Vec<FileVersion>> {
        self.task_files().into_iter().map(|file| {
            let edits = read_net_changes(&file).into_values().flat_map(|net| net.edits);
            edits.flat_map(|edit| [edit.old, edit.new]).flatten().collect()
        })
    }

    /// Newest first.
    fn task_files(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.dir.join("tasks")).into_iter().flatten().flatten();
        let dated = |entry: std::fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut oldest_first: Vec<_> = entries.filter_map(dated).collect();
        oldest_first.sort_unstable();
        oldest_first.into_iter().rev().map(|(_, path)| path).collect()
    }

    pub(super) fn prune_tasks(&self) {
        for path in self.task_files().iter().skip(TASKS_KEPT_BY_PRUNING) {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Only a power cut can damage the file.
fn read_net_changes(file: &Path) -> BTreeMap<String, NetChange> {
    read_json(file).ok().flatten().unwrap_or_default()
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
