//! The contents of files, each stored once under its hash.

use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Snapshots;
use crate::os::fs::{self, write_error};
use crate::text::Digest;

/// The mode of a symbolic link, as git writes it. Its content is its target.
pub const LINK_MODE: u32 = 0o120000;

/// What a path holds. Where there is an `Option` of it, `None` means that there is no file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Digest, u64, u32)", into = "(Digest, u64, u32)")]
pub struct FileVersion {
    pub hash: Digest,
    pub bytes: u64,
    pub mode: u32,
}

impl From<(Digest, u64, u32)> for FileVersion {
    fn from((hash, bytes, mode): (Digest, u64, u32)) -> Self {
        Self { hash, bytes, mode }
    }
}

impl From<FileVersion> for (Digest, u64, u32) {
    fn from(version: FileVersion) -> Self {
        (version.hash, version.bytes, version.mode)
    }
}

/// Whatever the modes: git writes a file anew with the mode that the umask gives.
pub fn same_content(one: Option<FileVersion>, other: Option<FileVersion>) -> bool {
    one.map(|version| version.hash) == other.map(|version| version.hash)
}

impl Snapshots {
    /// What the project holds at `path` now. A link is not followed.
    pub(super) fn read_present(&self, path: &str) -> io::Result<(FileVersion, Vec<u8>)> {
        let path = self.root.join(path);
        let meta = path.symlink_metadata()?;
        let (content, mode) = if meta.is_symlink() {
            (std::fs::read_link(&path)?.into_os_string().into_vec(), LINK_MODE)
        } else {
            let most = self.limits.file_bytes;
            let mut content = Vec::with_capacity(meta.len().min(most) as usize + 1);
            fs::open_regular(&path)?.take(most + 1).read_to_end(&mut content)?;
            if content.len() as u64 > most {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            (content, meta.permissions().mode() & 0o777)
        };
        Ok((FileVersion { hash: Digest::of(&content), bytes: content.len() as u64, mode }, content))
    }

    pub fn present_version(&self, path: &str) -> Option<FileVersion> {
        self.read_present(path).ok().map(|(version, _)| version)
    }

    fn object_path(&self, version: FileVersion) -> PathBuf {
        self.dir.join(format!("objects/{}", version.hash))
    }

    /// Returns how many bytes that added to the store.
    pub(super) fn write_object(&self, version: FileVersion, content: &[u8]) -> Result<u64> {
        let path = self.object_path(version);
        // Written in place. If we die in the middle it is too short, and is written again.
        if path.metadata().is_ok_and(|meta| meta.len() == version.bytes) {
            return Ok(0);
        }
        std::fs::write(&path, content).map_err(|error| write_error(&path, error))?;
        Ok(version.bytes)
    }

    pub(super) fn read_object(&self, version: FileVersion) -> Result<Vec<u8>> {
        let path = self.object_path(version);
        let content = fs::read_bytes(&path, self.limits.file_bytes as usize)?;
        content.filter(|content| Digest::of(content) == version.hash).with_context(|| {
            format!("its copy {} is missing or damaged; try an earlier snapshot", path.display())
        })
    }
}
