//! Reading files with a limit, and replacing them in one step.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::os::clock::Timestamp;
use crate::text::Digest;

pub const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// On disk before the call returns.
    Synced,
    /// Survives the death of any process, but not yet a power cut.
    Cached,
}

/// Opens a regular file. A FIFO or a device is refused before anything can block on it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// The clock that stamps files runs up to one tick behind the real one.
pub fn was_written_since(path: &Path, time: Timestamp) -> bool {
    const TICK_SECONDS: f64 = 0.01;
    let modified = path.symlink_metadata().and_then(|meta| meta.modified());
    modified.is_ok_and(|at| Timestamp::from(at).0 >= time.0 - TICK_SECONDS)
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Turns "it exists already" into success.
pub fn if_exists_already(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// The top of the git repository that `dir` lies in.
pub fn repository_top(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| dir.join(".git").exists())
}

/// What a folder holds. Nothing, if it cannot be read.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Lets the owner change a folder again, which some build tools forbid.
pub fn make_folder_writable(path: &Path) -> io::Result<()> {
    let meta = path.symlink_metadata()?;
    if !meta.is_dir() || meta.mode() & 0o700 == 0o700 {
        return Ok(());
    }
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(meta.mode() | 0o700))
}

/// Deletes a folder if it is there, read-only ones inside it too.
pub fn remove_tree(path: &Path) -> Result<()> {
    let remove = || {
        if if_present(fs::remove_dir_all(path)).is_ok() {
            return Ok(());
        }
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            make_folder_writable(&folder)?;
            let entries = fs::read_dir(folder)?.flatten();
            folders.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        fs::remove_dir_all(path)
    };
    remove().map_err(|error| write_error(path, error))
}

/// Makes `link` a symlink to `target`, in place of any that leads elsewhere.
pub fn link(link: &Path, target: &Path) -> Result<()> {
    let make = || match fs::read_link(link) {
        Ok(old) if old == target => Ok(()),
        Ok(_) => fs::remove_file(link).and_then(|()| std::os::unix::fs::symlink(target, link)),
        Err(_) => fs::create_dir_all(link.parent().unwrap_or(link))
            .and_then(|()| std::os::unix::fs::symlink(target, link)),
    };
    make().map_err(|error| write_error(link, error))
}

pub fn read_bytes(path: &Path, max_bytes: usize) -> Result<Option<Vec<u8>>> {
    let read = || if_present(open_regular(path))?.map(|file| take(file, max_bytes)).transpose();
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a file that a person may have saved. `None` if there is none.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<Option<String>> {
    let text = read_bytes(path, max_bytes)?.map(|bytes| decode(&bytes)).transpose();
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Reads to the end, and gives up as soon as that is past the limit.
pub fn take(reader: impl Read, max_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    reader.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    let (limit, unit) = if max_bytes >= MIB { (max_bytes / MIB, "MiB") } else { (max_bytes, "bytes") };
    ensure!(bytes.len() <= max_bytes, "it is larger than the limit of {limit} {unit}");
    Ok(bytes)
}

/// Text as people save it, with any byte-order mark and any line endings.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "it is not UTF-8 text; save it as UTF-8");
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}

/// Replaces a file by rename and keeps its mode: whenever the writer dies, readers see all of
/// the old or all of the new. The caller holds a lock that covers `path`.
pub fn replace(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    Draft::write(path, bytes, durability)?.commit()
}

/// [`replace`] for a file of the user's, which keeps its owner and its other names. Where a rename
/// cannot do that it is written in place, and a kill in the middle leaves the whole in the draft.
pub fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut draft = Draft::write(path, bytes, Durability::Synced)?;
    let (Ok(old), Some(new)) = (path.metadata(), &draft.draft) else { return draft.commit() };
    if old.nlink() == 1 && std::os::unix::fs::chown(new, Some(old.uid()), Some(old.gid())).is_ok() {
        // A change of owner clears the set-id bits.
        return draft.with_mode(old.permissions())?.commit();
    }
    let open = || {
        let file = OpenOptions::new().write(true).open(path)?;
        // Room first, or a full disk would stop it halfway. Not every filesystem can promise that.
        match rustix::fs::fallocate(
            &file,
            rustix::fs::FallocateFlags::KEEP_SIZE,
            0,
            bytes.len().max(1) as u64,
        ) {
            Ok(()) | Err(rustix::io::Errno::OPNOTSUPP) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(file)
    };
    let file = open().map_err(|error| write_error(path, error))?;
    let written = std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0);
    written.and_then(|()| file.set_len(bytes.len() as u64)).and_then(|()| file.sync_all()).map_err(|error| {
        let whole = draft.draft.take().unwrap_or_default();
        write_error(path, error)
            .context(format!("it may be half written, and the whole is in {}", whole.display()))
    })
}

const DRAFT_PREFIX: &str = ".new-";

/// Whether it names a file that a write of ours has yet to rename, or that a killed one has left.
pub fn is_draft(name: &OsStr) -> bool {
    let digest = name.to_str().and_then(|name| name.strip_prefix(DRAFT_PREFIX));
    digest.is_some_and(|digest| digest.len() == 16 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The first half of [`replace`]: all that a full disk can refuse is done, and nothing shows yet.
pub struct Draft<'a> {
    path: &'a Path,
    draft: Option<PathBuf>,
    durability: Durability,
}

impl<'a> Draft<'a> {
    pub fn write(path: &'a Path, mut content: impl Read, durability: Durability) -> Result<Self> {
        // A fixed name, so that the next writer clears away what a killed one left.
        let draft =
            path.with_file_name(format!("{DRAFT_PREFIX}{}", Digest::of(path.as_os_str().as_encoded_bytes())));
        let mut write = || {
            if_present(fs::remove_file(&draft))?;
            let mut file = File::create_new(&draft)?;
            if let Some(old) = if_present(fs::metadata(path))? {
                file.set_permissions(old.permissions())?;
            }
            io::copy(&mut content, &mut file)?;
            if durability == Durability::Synced { file.sync_all() } else { Ok(()) }
        };
        let written = write();
        let draft = Self { path, draft: Some(draft), durability };
        written.map(|()| draft).map_err(|error| write_error(path, error))
    }

    pub fn with_mode(self, mode: fs::Permissions) -> Result<Self> {
        if let Some(draft) = &self.draft {
            fs::set_permissions(draft, mode).map_err(|error| write_error(self.path, error))?;
        }
        Ok(self)
    }

    pub fn commit(mut self) -> Result<()> {
        super::crash::point("replace.drafted");
        if let Some(draft) = &self.draft {
            fs::rename(draft, self.path).map_err(|error| write_error(self.path, error))?;
        }
        self.draft = None;
        if self.durability == Durability::Synced {
            sync_parent(self.path).map_err(|error| write_error(self.path, error))?;
        }
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = fs::remove_file(draft);
        }
    }
}

/// Which file or folder is at a path. It stays the same through a rename, and a copy has another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileId {
    inode: u64,
    /// Inode numbers are used again at once.
    created: Option<SystemTime>,
}

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        let meta = path.metadata().ok()?;
        Some(Self { inode: meta.ino(), created: meta.created().ok() })
    }
}

/// Inode, length and change time: if they are the same, so is the file.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: u64,
    pub len: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// Take it before the file is read, so that a change in between is seen again.
    pub fn of(path: &Path) -> Option<Self> {
        let meta = path.metadata().ok()?;
        Some(Self { inode: meta.ino(), len: meta.len(), changed: (meta.ctime(), meta.ctime_nsec()) })
    }
}

/// Puts a file that was written as `Cached` on disk, with its name.
pub fn sync(path: &Path) -> Result<()> {
    let sync = || File::open(path)?.sync_all().and_then(|()| sync_parent(path));
    sync().map_err(|error| write_error(path, error))
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(|error| write_error(path, error))
}

pub fn write_error(path: &Path, error: io::Error) -> anyhow::Error {
    let message = format!("cannot write {}: {error}", path.display());
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Obstacle(format!("{message}; free some space")).into()
        }
        ErrorKind::PermissionDenied => anyhow!("{message}; check its owner and mode"),
        _ => anyhow!(message),
    }
}

/// A full disk or a held lock: something that goes away by no doing of ours, and is worth waiting out.
#[derive(Debug)]
pub struct Obstacle(pub String);

impl std::error::Error for Obstacle {}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A file with no name that holds `bytes`, for a command's input or output.
pub fn anonymous(bytes: &[u8]) -> io::Result<File> {
    use nix::sys::memfd::{MFdFlags, memfd_create};
    let file = File::from(memfd_create("team-lead", MFdFlags::MFD_CLOEXEC)?);
    std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0)?;
    Ok(file)
}

/// Where a write to `path` would land, with every symlink followed, also one that dangles.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    // A loop of links fails in `canonicalize` with another error, so the recursion ends.
    if let Some(real) = if_present(path.canonicalize())? {
        return Ok(real);
    }
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(ErrorKind::NotFound.into());
    };
    match fs::read_link(path) {
        Ok(target) => resolve(&parent.join(target)),
        Err(_) => Ok(resolve(parent)?.join(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_limit_is_named_in_bytes() {
        assert_eq!(
            take(io::repeat(0), 64).unwrap_err().to_string(),
            "it is larger than the limit of 64 bytes"
        );
    }
}
