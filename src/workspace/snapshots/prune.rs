//! Dropping the oldest snapshots, and the contents that only they need.

use std::collections::HashMap;

use anyhow::Result;

use super::SnapshotWriter;
use super::log::Snapshot;
use super::objects::FileVersion;
use crate::text::Digest;

impl SnapshotWriter {
    pub(super) fn prune_if_full(&mut self) -> Result<()> {
        let limits = self.store.limits;
        let count = self.index.last - self.index.first + 1;
        if self.index.stored_bytes <= limits.stored_bytes && count <= limits.snapshots {
            return Ok(());
        }
        // Well below the limits, or every snapshot from now on would prune.
        self.prune(self.index.last.saturating_sub(limits.snapshots / 2))?;
        self.notices.push(format!("snapshots before {} were dropped to make room", self.index.first));
        Ok(())
    }

    /// Keeps the snapshots from `oldest` on, as far as they fit.
    pub fn prune(&mut self, oldest: u64) -> Result<()> {
        if self.index.last == 0 {
            return Ok(());
        }
        let room_bytes = self.store.limits.stored_bytes / 4 * 3;
        let mut needed: HashMap<Digest, u64> =
            self.index.files.values().map(|(_, version)| (version.hash, version.bytes)).collect();
        let mut bytes: u64 = needed.values().sum();
        let mut first = self.index.last;
        for number in (oldest.max(self.index.first).min(first)..=first).rev() {
            let Ok(snapshot) = self.store.read(number) else { break };
            let added = versions(&snapshot).filter(|version| !needed.contains_key(&version.hash));
            let added: HashMap<_, _> = added.map(|version| (version.hash, version.bytes)).collect();
            let added_bytes: u64 = added.values().sum();
            // The last one stays whatever its size: its command has yet to be judged.
            if bytes + added_bytes > room_bytes && number < self.index.last {
                break;
            }
            needed.extend(added);
            bytes += added_bytes;
            first = number;
        }

        for versions in self.store.versions_of_tasks() {
            let added = versions.iter().filter(|version| !needed.contains_key(&version.hash));
            let added: HashMap<_, _> = added.map(|version| (version.hash, version.bytes)).collect();
            let added_bytes: u64 = added.values().sum();
            if bytes + added_bytes <= room_bytes {
                needed.extend(added);
                bytes += added_bytes;
            }
        }
        self.index.first = first;
        self.index.stored_bytes = bytes;
        let files = &self.index.files;
        self.index.contributions.retain(|path, _| files.contains_key(path));
        // First, so that if we die below, what is left over is only waste for the next pruning.
        self.store.write_index(&self.index)?;
        for (_, path) in self.store.numbers_on_disk().filter(|(number, _)| *number < first) {
            let _ = std::fs::remove_file(path);
        }
        self.store.prune_tasks();
        for entry in std::fs::read_dir(self.store.dir.join("objects")).into_iter().flatten().flatten() {
            let hash = Digest::try_from(entry.file_name().to_string_lossy().into_owned());
            if !hash.is_ok_and(|hash| needed.contains_key(&hash)) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

fn versions(snapshot: &Snapshot) -> impl Iterator<Item = FileVersion> {
    let changed = snapshot.changes.iter().flat_map(|change| [change.old, change.new]);
    let lost = snapshot.lost.iter().flat_map(|file| [file.old, file.new, file.owners_version]);
    changed.chain(lost).flatten()
}
