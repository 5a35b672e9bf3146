//! Listing the project's files, without reading any.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::Snapshots;
use super::index::{NO_STAMP, StatStamp};
use crate::os::clock::Timestamp;
use crate::workspace::walker;

/// The clock that stamps files moves in ticks of up to 10 ms.
const TICK_SECONDS: f64 = 0.02;
/// For a file system that keeps whole seconds.
const COARSE_TICK_SECONDS: f64 = 2.0;

#[derive(Default)]
pub struct Scan {
    pub files: Vec<(String, StatStamp)>,
    /// Each path, and why.
    pub left_out: Vec<(String, String)>,
}

impl Snapshots {
    /// The inner error says which limit the project is past. The scan stops as soon as it is.
    pub(super) fn scan(&self) -> Result<Result<Scan, String>> {
        // Or every file of a project that has moved would count as deleted.
        ensure!(self.root.is_dir(), "{} is gone", self.root.display());
        let (began, limits) = (Timestamp::now(), self.limits);
        let state_dirs = self.dir.ancestors().nth(2).and_then(|dir| dir.canonicalize().ok());
        let (mut scan, mut total_bytes) = (Scan::default(), 0);
        for entry in walker(&self.root, state_dirs).build() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(ignore::Error::WithPath { path, err }) if is_denied(&err) => {
                    scan.left_out.push((self.shown(&path), "cannot be read".into()));
                    continue;
                }
                Err(_) => continue,
            };
            if !entry.file_type().is_some_and(|kind| kind.is_file() || kind.is_symlink()) {
                continue;
            }
            let Ok(meta) = entry.metadata() else { continue };
            let path = self.shown(entry.path());
            if entry.path().to_str().is_none() && !self.root.join(&path).eq(entry.path()) {
                scan.left_out.push((path, "its name is not UTF-8".into()));
            } else if meta.len() > limits.file_bytes {
                scan.left_out.push((path, format!("over {} MiB", limits.file_bytes >> 20)));
            } else {
                total_bytes += meta.len();
                scan.files.push((path, stamp(&meta, began)));
            }
            if scan.files.len() + scan.left_out.len() > limits.files {
                return Ok(Err(format!("{} files", limits.files)));
            }
            if total_bytes > limits.project_bytes {
                return Ok(Err(format!("{} MiB of files", limits.project_bytes >> 20)));
            }
        }
        Ok(Ok(scan))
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

fn stamp(meta: &Metadata, scan_began: Timestamp) -> StatStamp {
    let tick = if meta.ctime_nsec() == 0 { COARSE_TICK_SECONDS } else { TICK_SECONDS };
    if meta.ctime() as f64 + meta.ctime_nsec() as f64 / 1e9 + tick >= scan_began.0 {
        return NO_STAMP;
    }
    // If another build of ours hashes differently, the files are only read once more.
    let mut hasher = DefaultHasher::new();
    (meta.ino(), meta.len(), meta.mode(), meta.ctime(), meta.ctime_nsec(), meta.mtime()).hash(&mut hasher);
    hasher.finish()
}
