//! Whether a command made somebody else's work vanish, and whether that is back.
//!
//! A command is judged once it has ended, by all that it changed. So what it put aside and brought
//! back does not count, even if another member took a snapshot in between.

use std::collections::{BTreeMap, HashMap, HashSet};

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
    /// A deletion that the command asked for, or one half of a move.
    is_meant: bool,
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
        let overwrites: Vec<_> =
            changes.iter().filter_map(|change| overwrite(change, is_meant(change))).collect();
        Ok(if overwrites.iter().all(|overwrite| overwrite.is_meant) { Vec::new() } else { overwrites })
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
        let (meant, others): (Vec<_>, Vec<_>) = overwrites.into_iter().partition(|it| it.is_meant);
        let lost = |overwrite: Overwrite| {
            if self.has_vanished(&overwrite, &text, git) {
                return Some(overwrite.file);
            }
            self.is_discarded_and_edited(&overwrite.file, &text, git)
                .then(|| LostFile { edited_by: Some(command.author.clone()), ..overwrite.file })
        };
        let mut files: Vec<_> =
            others.into_iter().filter_map(lost).filter(|file| !self.store.is_back(file)).collect();
        // A move that undoes another's move. Restoring removes the old name, so it must bring the new one.
        let taken_back: HashSet<_> = files.iter().filter_map(|file| Some(file.new?.hash)).collect();
        let is_taken_back = |file: &LostFile| file.old.is_some_and(|old| taken_back.contains(&old.hash));
        files.extend(meant.into_iter().map(|overwrite| overwrite.file).filter(is_taken_back));
        files.sort_by(|one, other| one.path.cmp(&other.path));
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
        let is_in = |blobs: &Blobs, version| self.is_in(blobs, &file.path, version);
        let was_committed = self.was_committed(file, git);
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

    fn is_in(&self, blobs: &Blobs, path: &str, version: Option<FileVersion>) -> bool {
        match version {
            Some(_) if !blobs.has(path) => false,
            Some(version) => self.store.read_object(version).is_ok_and(|bytes| blobs.holds(path, &bytes)),
            None => !blobs.has(path),
        }
    }

    /// The user's work counts as committed only if the user committed it.
    fn was_committed(&self, file: &LostFile, git: &Committed) -> bool {
        let is_in = |blobs: &Blobs| self.is_in(blobs, &file.path, file.owners_version);
        is_in(&git.head) && (!file.owner.name.is_user() || git.users_head.as_ref().is_none_or(is_in))
    }

    /// The paths, with the ids of their blobs, that the command may have put back and then edited.
    pub fn blobs_to_compare(
        &self,
        command: &OpenCommand,
        overwrites: &[Overwrite],
        git: &Committed,
    ) -> Vec<(String, String)> {
        let text = CommandText::new(&command.text, &self.store.root);
        let source = if text.stages { &git.head } else { &git.staged };
        let files = overwrites.iter().map(|overwrite| &overwrite.file);
        let edited = files
            .filter(|file| text.reverts && file.new.is_some() && !self.is_in(source, &file.path, file.new));
        edited.filter_map(|file| Some((file.path.clone(), source.id(&file.path)?.clone()))).collect()
    }

    /// As by `git reset --hard && echo more >> FILE`, which leaves a content that nobody has seen.
    fn is_discarded_and_edited(&self, file: &LostFile, text: &CommandText, git: &Committed) -> bool {
        let is_untracked = !git.head.has(&file.path) && !git.staged.has(&file.path);
        let base: &[u8] = match git.contents.get(&file.path) {
            Some(content) => content,
            None if text.cleans && is_untracked => &[],
            None => return false,
        };
        let read = |version: Option<FileVersion>| self.store.read_object(version?).ok();
        let (Some(owners), Some(new)) = (read(file.owners_version), read(file.new)) else { return false };
        let is_safe = file.owner.name.is_user() && self.was_committed(file, git);
        !is_safe && is_mostly_undone(base, &owners, &new)
    }
}

/// Whether `new` sides with `base` on most of the lines that `owners` added or removed.
fn is_mostly_undone(base: &[u8], owners: &[u8], new: &[u8]) -> bool {
    let mut counts: HashMap<&[u8], [usize; 3]> = HashMap::new();
    for (column, content) in [base, owners, new].into_iter().enumerate() {
        // Any edit may add a blank line or a brace.
        let has_words =
            |line: &&[u8]| line.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
        for line in content.split(|byte| *byte == b'\n').filter(has_words) {
            counts.entry(line.trim_ascii_end()).or_default()[column] += 1;
        }
    }
    let changed = counts.values().filter(|[base, owners, _]| base != owners);
    let undone =
        changed.clone().filter(|[base, owners, new]| if owners > base { new <= base } else { new >= base });
    undone.count() * 2 > changed.count()
}

fn overwrite(change: &FileChange, is_meant: bool) -> Option<Overwrite> {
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
    let file = LostFile {
        path: change.path.clone(),
        owner,
        old: change.old,
        new: change.new,
        owners_version,
        edited_by: None,
    };
    Some(Overwrite { file, is_undone, is_meant })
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
        let (Ok(owners), Ok(replacement)) = (self.content(file.owners_version), self.content(file.new))
        else {
            return false;
        };
        let lost = &lines(&owners) - &lines(&replacement);
        !lost.is_empty() && lost.is_subset(&lines(&content))
    }
}

fn lines(content: &[u8]) -> HashSet<&[u8]> {
    content.split(|byte| *byte == b'\n').collect()
}
