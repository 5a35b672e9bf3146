//! Which commit is checked out. It is wanted before each command, and asking git costs a second sandbox.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::GitReader;
use crate::os::fs::repository_top;

/// Inode and change time. git replaces these files by rename, so while those stay, so does `HEAD`.
type RefStamp = Option<(u64, i64, i64)>;

#[derive(Default)]
pub struct KnownHead {
    commit: Option<String>,
    files: Vec<(PathBuf, RefStamp)>,
}

impl KnownHead {
    /// `None` outside a repository, and before its first commit.
    pub async fn get<'a>(&mut self, root: &Path, git: impl FnOnce() -> GitReader<'a>) -> Option<String> {
        if self.commit.is_some() && self.files.iter().all(|(path, known)| stamp(path) == *known) {
            return self.commit.clone();
        }
        self.commit = None;
        repository_top(root)?;
        let git = git();
        // Stamped before git reads them, so that a change in between is seen next time.
        let files = git.files_behind_head().await.unwrap_or_default();
        let is_known = !files.is_empty();
        self.files = Vec::from_iter(
            files.into_iter().chain([root.join(".git/HEAD")]).map(|path| (path.clone(), stamp(&path))),
        );
        let commit = git.head().await;
        self.commit = commit.clone().filter(|_| is_known);
        commit
    }
}

fn stamp(path: &Path) -> RefStamp {
    path.metadata().ok().map(|meta| (meta.ino(), meta.ctime(), meta.ctime_nsec()))
}
