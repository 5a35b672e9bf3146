//! Listing the project's files, without reading any.

use std::collections::HashSet;
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use ignore::{DirEntry, WalkState};

use super::index::{NO_STAMP, SnapshotIndex, StatStamp};
use super::{SnapshotLimits, Snapshots};
use crate::os::clock::Timestamp;
use crate::workspace::walker;

/// The clock that stamps files moves in ticks of up to 10 ms.
const TICK_SECONDS: f64 = 0.02;
/// For a file system that keeps whole seconds.
const COARSE_TICK_SECONDS: f64 = 2.0;
/// For fewer files, starting threads costs more than it saves.
const PARALLEL_FROM_FILES: usize = 2000;
const MAX_THREADS: usize = 4;

#[derive(Default)]
pub struct Scan {
    pub files: Vec<(String, StatStamp)>,
    /// Each path, and why.
    pub left_out: Vec<(String, String)>,
    bytes: u64,
}

enum Found {
    File { path: String, stamp: StatStamp, bytes: u64 },
    LeftOut { path: String, why: String },
}

impl Scan {
    fn add(&mut self, found: Found) {
        match found {
            Found::File { path, stamp, bytes } => {
                self.bytes += bytes;
                self.files.push((path, stamp));
            }
            Found::LeftOut { path, why } => self.left_out.push((path, why)),
        }
    }

    fn limit_passed(&self, limits: &SnapshotLimits) -> Option<String> {
        if self.files.len() + self.left_out.len() > limits.files {
            return Some(format!("{} files", limits.files));
        }
        (self.bytes > limits.project_bytes).then(|| format!("{} MiB of files", limits.project_bytes >> 20))
    }
}

impl Snapshots {
    /// The inner error says which limit the project is past. The scan stops as soon as it is.
    pub(super) fn scan(&self, index: &SnapshotIndex) -> Result<Result<Scan, String>> {
        // Or every file of a project that has moved would count as deleted.
        ensure!(self.root.is_dir(), "{} is gone", self.root.display());
        let began = Timestamp::now();
        let state_dirs = self.dir.ancestors().nth(2).and_then(|dir| dir.canonicalize().ok());
        let scan = Mutex::new(Scan::default());
        let visit = |entry| {
            let Some(found) = self.inspect_entry(entry, began) else { return WalkState::Continue };
            let mut scan = scan.lock().unwrap_or_else(PoisonError::into_inner);
            scan.add(found);
            if scan.limit_passed(&self.limits).is_some() { WalkState::Quit } else { WalkState::Continue }
        };
        let mut walk = walker(&self.root, state_dirs);
        if index.files.len() < PARALLEL_FROM_FILES {
            walk.build().map(visit).find(|state| *state == WalkState::Quit);
        } else {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            walk.threads(cores.min(MAX_THREADS)).build_parallel().run(|| Box::new(&visit));
        }
        let mut scan = scan.into_inner().unwrap_or_else(PoisonError::into_inner);
        if let Some(limit) = scan.limit_passed(&self.limits) {
            return Ok(Err(limit));
        }
        self.add_tracked_ignored(&mut scan, index, began);
        scan.left_out.sort();
        Ok(Ok(scan))
    }

    /// As far as they fit: they never turn snapshots off.
    fn add_tracked_ignored(&self, scan: &mut Scan, index: &SnapshotIndex, began: Timestamp) {
        let mut missing: HashSet<&str> = index.tracked_ignored.iter().map(String::as_str).collect();
        if missing.is_empty() {
            return;
        }
        for path in scan.files.iter().map(|(path, _)| path).chain(scan.left_out.iter().map(|(path, _)| path))
        {
            missing.remove(path.as_str());
        }
        let Ok(real_root) = self.root.canonicalize() else { return };
        for path in index.tracked_ignored.iter().filter(|path| missing.contains(path.as_str())) {
            let dir = real_root.join(Path::new(path).parent().unwrap_or(Path::new("")));
            let is_behind_no_link = dir.canonicalize().is_ok_and(|real| real == dir);
            match self.inspect(&self.root.join(path), began).filter(|_| is_behind_no_link) {
                Some(Found::File { path, .. }) if scan.limit_passed(&self.limits).is_some() => {
                    scan.add(Found::LeftOut { path, why: "the project is too large".into() });
                }
                Some(found) => scan.add(found),
                None => {}
            }
        }
    }

    fn inspect_entry(&self, entry: Result<DirEntry, ignore::Error>, began: Timestamp) -> Option<Found> {
        match entry {
            Ok(entry) if entry.file_type()?.is_dir() => None,
            Ok(entry) => self.inspect(entry.path(), began),
            Err(ignore::Error::WithPath { path, err }) if is_denied(&err) => {
                Some(Found::LeftOut { path: self.shown(&path), why: "cannot be read".into() })
            }
            Err(_) => None,
        }
    }

    /// `None` unless there is a file or a link.
    fn inspect(&self, full_path: &Path, began: Timestamp) -> Option<Found> {
        let meta = full_path.symlink_metadata().ok().filter(|meta| meta.is_file() || meta.is_symlink())?;
        let path = self.shown(full_path);
        Some(if full_path.to_str().is_none() && self.root.join(&path) != full_path {
            Found::LeftOut { path, why: "its name is not UTF-8".into() }
        } else if meta.len() > self.limits.file_bytes {
            Found::LeftOut { path, why: format!("over {} MiB", self.limits.file_bytes >> 20) }
        } else {
            Found::File { path, stamp: stamp(&meta, began), bytes: meta.len() }
        })
    }

    /// The path from the project's root. By bytes, since `strip_prefix` is slow for so many.
    fn shown(&self, path: &Path) -> String {
        let bytes = path.as_os_str().as_encoded_bytes();
        let rest = bytes.get(self.root.as_os_str().len()..).unwrap_or_default();
        String::from_utf8_lossy(rest.strip_prefix(b"/").unwrap_or(rest)).into_owned()
    }
}

fn is_denied(error: &ignore::Error) -> bool {
    error.io_error().is_some_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

pub(super) fn changed_at(meta: &Metadata) -> Timestamp {
    Timestamp(meta.ctime() as f64 + meta.ctime_nsec() as f64 / 1e9)
}

fn stamp(meta: &Metadata, scan_began: Timestamp) -> StatStamp {
    let tick = if meta.ctime_nsec() == 0 { COARSE_TICK_SECONDS } else { TICK_SECONDS };
    if changed_at(meta).0 + tick >= scan_began.0 {
        return NO_STAMP;
    }
    // If another build of ours hashes differently, the files are only read once more.
    let mut hasher = DefaultHasher::new();
    (meta.ino(), meta.len(), meta.mode(), meta.ctime(), meta.ctime_nsec(), meta.mtime()).hash(&mut hasher);
    hasher.finish()
}
