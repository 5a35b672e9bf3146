//! Taking a snapshot.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::Snapshots;
use super::authors::Author;
use super::commands::{Activity, OpenCommand, Suspects};
use super::index::{NO_STAMP, SnapshotIndex};
use super::log::{FileChange, LostFile, Snapshot};
use super::objects::FileVersion;
use super::scan::Scan;
use crate::config::Keys;
use crate::os::clock::Timestamp;
use crate::os::crash;
use crate::os::fs::write_error;
use crate::os::process::Process;
use crate::text::{self, Digest};

/// How long a project that was too large is not looked at again.
const OFF_FOR: Duration = Duration::from_secs(300);
const MAX_COMMAND_BYTES: usize = 16_000;

/// A path, what it held, and what it holds.
pub type Difference = (String, Option<FileVersion>, Option<FileVersion>);

/// The store under its lock. After an error it must be dropped, since it may be ahead of the disk.
pub struct SnapshotWriter {
    pub(super) store: Snapshots,
    pub(super) index: SnapshotIndex,
    commands: Vec<OpenCommand>,
    /// Files that the next snapshot is the first to look for.
    pub(super) newly_watched: BTreeSet<String>,
    /// What the user has to be told. No other process will say it again.
    pub notices: Vec<String>,
    /// A file that holds one of these is not copied.
    keys: Keys,
    lock: File,
}

impl Snapshots {
    /// Why no snapshots are taken, if the project was too large when it was last looked at.
    pub fn why_off(&self) -> Option<String> {
        std::fs::read_to_string(self.dir.join("off")).ok()
    }

    pub fn are_paused(&self) -> bool {
        let since = self.dir.join("off").metadata().and_then(|meta| meta.modified());
        since.is_ok_and(|since| since.elapsed().is_ok_and(|elapsed| elapsed < OFF_FOR))
    }

    /// `lock` holds the file of [`Self::prepare_lock`].
    pub fn writer(&self, lock: File, keys: Keys) -> SnapshotWriter {
        let mut notices = Vec::new();
        let index = self.read_index().unwrap_or_else(|error| {
            notices.push(format!("{error:#}. Snapshots start again from the present files"));
            SnapshotIndex::default()
        });
        SnapshotWriter {
            store: self.clone(),
            index,
            commands: self.read_commands(),
            newly_watched: BTreeSet::new(),
            notices,
            keys,
            lock,
        }
    }
}

impl SnapshotWriter {
    /// Records what has changed, if anything has. False if the project is too large.
    pub fn take(&mut self, occasion: &str) -> Result<bool> {
        let _ = self.lock.set_modified(SystemTime::now());
        let mut scan = match self.store.scan(&self.index)? {
            Ok(scan) => scan,
            Err(limit) => return self.turn_off(&limit).map(|()| false),
        };
        let _ = std::fs::remove_file(self.store.dir.join("off"));
        let (mut differences, has_new_stamps) = self.read_changed_files(&mut scan)?;
        let has_new_files = !differences.is_empty();
        if self.index.last != 0 {
            self.drop_newly_seen(&mut differences);
        }
        let has_other_left_out = self.tell_of_left_out(scan.left_out);
        if self.index.last == 0 {
            // Numbers are not used twice, because an alert may name one from before the index was lost.
            self.index.last = self.store.numbers_on_disk().map(|(number, _)| number).max().unwrap_or(0) + 1;
            self.index.first = self.index.last;
            self.commit(occasion, Vec::new(), Vec::new())?;
        } else if !differences.is_empty() {
            self.index.last += 1;
            let changes = self.attribute(differences);
            self.store.note_task_changes(&changes, &self.commands)?;
            self.commit(occasion, changes, Vec::new())?;
            self.prune_if_full()?;
        } else if has_new_stamps || has_new_files || has_other_left_out {
            self.store.write_index(&self.index)?;
        }
        Ok(true)
    }

    fn turn_off(&mut self, limit: &str) -> Result<()> {
        let notice = format!(
            "snapshots are off, because the project has more than {limit} that are not ignored. Work that \
             vanishes cannot be brought back. List what is generated in .gitignore or .ignore"
        );
        if self.store.why_off().is_none() {
            self.notices.push(notice.clone());
        }
        // What happens from here on is not seen, so these would get the blame for all of it.
        self.commands.clear();
        self.store.write_commands(&self.commands)?;
        let path = self.store.dir.join("off");
        std::fs::write(&path, notice).map_err(|error| write_error(&path, error))
    }

    /// Brings the index's files up to date. Also says whether it differs at all from that on disk.
    fn read_changed_files(&mut self, scan: &mut Scan) -> Result<(Vec<Difference>, bool)> {
        let mut unseen = std::mem::replace(&mut self.index.files, HashMap::with_capacity(scan.files.len()));
        let (mut differences, mut has_new_stamps) = (Vec::new(), false);
        for (path, stamp) in scan.files.drain(..) {
            let known = unseen.remove(&path);
            let version = match known {
                Some((known_stamp, version)) if stamp == known_stamp && stamp != NO_STAMP => version,
                _ => match self.store.read_present(&path) {
                    Ok((_, content)) if self.holds_key(&content) => {
                        scan.left_out.push((path, "holds an API key".into()));
                        continue;
                    }
                    Ok((version, content)) => {
                        self.index.stored_bytes += self.store.write_object(version, &content)?;
                        has_new_stamps |= stamp != NO_STAMP;
                        version
                    }
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        unseen.extend(known.map(|known| (path, known)));
                        continue;
                    }
                    Err(error) => {
                        scan.left_out.push((path, error.kind().to_string()));
                        continue;
                    }
                },
            };
            let old = known.map(|(_, version)| version);
            if old != Some(version) {
                differences.push((path.clone(), old, Some(version)));
            }
            self.index.files.insert(path, (stamp, version));
        }
        has_new_stamps |= !unseen.is_empty();
        // A file that is still there has only become ignored, or too large.
        let deleted = unseen.into_iter().filter(|(path, _)| is_gone(&self.store.root.join(path)));
        differences.extend(deleted.map(|(path, (_, old))| (path, Some(old), None)));
        differences.sort_by(|one, other| one.0.cmp(&other.0));
        Ok((differences, has_new_stamps))
    }

    fn holds_key(&self, content: &[u8]) -> bool {
        self.keys.secrets().any(|key| memchr::memmem::find(content, key.as_bytes()).is_some())
    }

    /// Says whether other paths are left out than before.
    fn tell_of_left_out(&mut self, mut left_out: Vec<(String, String)>) -> bool {
        let present: BTreeSet<String> = left_out.iter().map(|(path, _)| path.clone()).collect();
        left_out.retain(|(path, _)| !self.index.left_out.contains(path));
        let before = std::mem::replace(&mut self.index.left_out, present);
        if left_out.is_empty() {
            return before != self.index.left_out;
        }
        let examples =
            left_out.iter().take(5).map(|(path, why)| format!("{} ({why})", text::one_line(path, 200)));
        self.notices.push(format!(
            "snapshots leave out {}, which cannot be brought back if lost: {}",
            text::count(left_out.len(), "path"),
            text::join(examples, ", ")
        ));
        true
    }

    fn attribute(&mut self, differences: Vec<Difference>) -> Vec<FileChange> {
        let suspects = Suspects::new(&self.commands, &self.store.root);
        let mut changes = Vec::new();
        for (path, old, new) in differences {
            let contributions = self.index.contributions_to(&path).to_vec();
            let command = suspects.likeliest(&path, new, &contributions);
            let author = command.map_or_else(Author::user, |command| command.author.clone());
            self.index.credit(&author, &path, old, new);
            let command = command.map(|command| command.id);
            changes.push(FileChange { path, old, new, author, command, contributions });
        }
        changes
    }

    /// Writes the snapshot that the index calls its last.
    pub(super) fn commit(&self, occasion: &str, changes: Vec<FileChange>, lost: Vec<LostFile>) -> Result<()> {
        let (number, occasion) = (self.index.last, text::one_line(occasion, 200));
        self.store.write(&Snapshot { number, time: Timestamp::now(), occasion, changes, lost })?;
        // If we die here, the next snapshot finds the same changes and takes the same number.
        crash::point("snapshot.logged");
        self.store.write_index(&self.index)
    }

    /// The number of the newest snapshot.
    pub fn last(&self) -> u64 {
        self.index.last
    }

    pub fn commands(&self) -> &[OpenCommand] {
        &self.commands
    }

    /// From now on, changes may be this command's. Returns its id.
    pub fn open(
        &mut self,
        author: Author,
        activity: Activity,
        text: &str,
        head: Option<String>,
    ) -> Result<u64> {
        if let Some(head) = &head {
            self.note_head(head)?;
        }
        let (id, process, since) = (fastrand::u64(..), Process::current()?, self.index.last);
        let text = text::clip(text, MAX_COMMAND_BYTES).into_owned();
        self.commands.push(OpenCommand {
            id,
            author,
            process,
            activity,
            text,
            head,
            since,
            began: Timestamp::now(),
            is_over: false,
            wrote: None,
        });
        self.store.write_commands(&self.commands).map(|()| id)
    }

    /// Takes the snapshot that ends a file tool's write. False if the write was undone before that saw it.
    pub fn close_write(&mut self, id: u64, path: &str, wrote: Option<Digest>) -> Result<bool> {
        if let Some(write) = self.commands.iter_mut().find(|command| command.id == id) {
            write.wrote = wrote;
        }
        self.take(&format!("after writing {path}"))?;
        let version = self.index.version(path);
        let is_left_out = version.is_none() && !is_gone(&self.store.root.join(path));
        let suspects = Suspects::new(&self.commands, &self.store.root);
        let is_undone =
            self.commands.iter().any(|write| write.id == id && suspects.has_undone(write, version));
        self.close(id).map(|()| is_left_out || !is_undone)
    }

    /// From now on, no change is that of this process's job.
    pub fn end_job(&mut self, job: u32) -> Result<()> {
        let process = Process::current()?;
        for command in &mut self.commands {
            command.is_over |= command.process == process && command.activity == Activity::Job(job);
        }
        self.store.write_commands(&self.commands)
    }

    pub fn close(&mut self, id: u64) -> Result<()> {
        self.commands.retain(|command| command.id != id);
        self.store.write_commands(&self.commands)
    }
}

/// Whether there is certainly no file or link at `path`.
pub fn is_gone(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(meta) => meta.is_dir(),
        Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}
