//! Whether a command made somebody else's work vanish, and whether that is back.
//!
//! A command is judged once it has ended, by all that it changed. So what it put aside and brought
//! back does not count, even if another member took a snapshot in between.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::authors::Author;
use super::command_text::CommandText;
use super::commands::{Activity, OpenCommand};
use super::committed::{Blobs, Committed};
use super::log::{FileChange, LostFile};
use super::objects::{FileVersion, same_content};
use super::take::is_gone;
use super::{SnapshotWriter, Snapshots};

/// A change to what another author left in a file. Most are ordinary edits.
pub struct Overwrite {
    file: LostFile,
    /// The file is as it was before some other author's change.
    is_undone: bool,
}

pub struct Loss {
    /// The snapshot that restores it.
    pub number: u64,
    pub files: Vec<LostFile>,
    /// False if files were only deleted, and not by git: a clean-up script does that too.
    pub is_certain: bool,
}

impl SnapshotWriter {
    /// What an ended command did to others' work. If there is nothing, git need not be asked.
    pub fn overwrites(&self, command: &OpenCommand) -> Result<Vec<Overwrite>> {
        if matches!(command.activity, Activity::Write(_)) || command.since == self.index.last {
            return Ok(Vec::new());
        }
        let text = CommandText::new(&command.text, &self.store.root);
        // Its process may have died days ago, and the changes since then be the user's own.
        if !command.process.is_alive() && !text.discards {
            return Ok(Vec::new());
        }
        let changes = self.net_changes(command)?;
        let arrived: HashSet<_> = changes.iter().filter_map(|change| Some(change.new?.hash)).collect();
        let is_meant = |change: &FileChange| {
            let is_moved = change.old.is_some_and(|old| arrived.contains(&old.hash));
            change.new.is_none() && (is_moved || text.asks_to_delete(&change.path))
        };
        Ok(changes.iter().filter(|change| !is_meant(change)).filter_map(overwrite).collect())
    }

    /// For each file, from before the command's first change to after its last.
    fn net_changes(&self, command: &OpenCommand) -> Result<Vec<FileChange>> {
        let mut net = BTreeMap::new();
        for number in (command.since + 1).max(self.index.first)..=self.index.last {
            for change in self.store.read(number)?.changes {
                if change.command == Some(command.id) {
                    let new = change.new;
                    net.entry(change.path.clone()).or_insert(change).new = new;
                }
            }
        }
        Ok(net.into_values().collect())
    }

    /// Records as a snapshot of its own those of the overwrites by which work vanished.
    pub fn record_loss(
        &mut self,
        command: &OpenCommand,
        overwrites: Vec<Overwrite>,
        git: &Committed,
    ) -> Result<Option<Loss>> {
        let text = CommandText::new(&command.text, &self.store.root);
        let vanished = overwrites.into_iter().filter(|overwrite| self.has_vanished(overwrite, &text, git));
        let files: Vec<_> =
            vanished.map(|overwrite| overwrite.file).filter(|file| !self.store.is_back(file)).collect();
        if files.is_empty() {
            return Ok(None);
        }
        for file in &files {
            let last = self.index.contributions.get_mut(&file.path).and_then(|all| all.last_mut());
            if let Some(last) = last.filter(|last| last.author.work == command.author.work) {
                last.is_loss = true;
            }
        }
        self.index.last += 1;
        self.commit(&format!("work vanished in: {}", command.text), Vec::new(), files.clone())?;
        let is_certain = text.runs_git || files.iter().any(|file| file.new.is_some());
        Ok(Some(Loss { number: self.index.last, files, is_certain }))
    }

    fn has_vanished(&self, overwrite: &Overwrite, text: &CommandText, git: &Committed) -> bool {
        let file = &overwrite.file;
        let is_in = |blobs: &Blobs, version: Option<FileVersion>| match version {
            Some(_) if !blobs.has(&file.path) => false,
            Some(version) => {
                self.store.read_object(version).is_ok_and(|bytes| blobs.holds(&file.path, &bytes))
            }
            None => !blobs.has(&file.path),
        };
        let was_committed = is_in(&git.head, file.owners_version);
        if was_committed && file.owner.name.is_user() {
            return false;
        }
        if file.new.is_none() || is_in(&git.head, file.new) {
            return true;
        }
        // `git reset --hard OTHER` and `git checkout -- FILE` leave what is staged. So does `git add`.
        let is_from_git = text.discards && !text.stages && is_in(&git.staged, file.new);
        // A file that one deletes and another generates again is no loss.
        let is_undone = overwrite.is_undone && file.owners_version.is_some();
        is_undone || (is_from_git && !was_committed)
    }
}

fn overwrite(change: &FileChange) -> Option<Overwrite> {
    let (owners_version, others) = match change.contributions.split_last() {
        Some((last, others)) if last.author.work == change.author.work => (last.before, others),
        Some((last, _)) if last.is_loss && same_content(last.before, change.new) => return None,
        _ => (change.old, &change.contributions[..]),
    };
    if same_content(owners_version, change.new) || same_content(change.old, change.new) {
        return None;
    }
    let owner = others.last().map_or_else(Author::user, |last| last.author.clone());
    let is_undone = others.iter().any(|made| !made.is_loss && same_content(made.before, change.new));
    let file =
        LostFile { path: change.path.clone(), owner, old: change.old, new: change.new, owners_version };
    Some(Overwrite { file, is_undone })
}

impl Snapshots {
    /// Looks at the file itself, so it needs no snapshot and no lock.
    pub fn is_back(&self, file: &LostFile) -> bool {
        let Ok((version, content)) = self.read_present(&file.path) else {
            return file.owners_version.is_none() && is_gone(&self.root.join(&file.path));
        };
        if same_content(Some(version), file.old) || same_content(Some(version), file.owners_version) {
            return true;
        }
        // `git stash pop` merges the work with what has changed meanwhile. Then its lines are back.
        let read = |version: Option<FileVersion>| version.map_or(Ok(Vec::new()), |it| self.read_object(it));
        let (Ok(owners), Ok(replacement)) = (read(file.owners_version), read(file.new)) else { return false };
        let lost = &lines(&owners) - &lines(&replacement);
        !lost.is_empty() && lost.is_subset(&lines(&content))
    }
}

fn lines(content: &[u8]) -> HashSet<&[u8]> {
    content.split(|byte| *byte == b'\n').collect()
}
