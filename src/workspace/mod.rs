//! Where members work: running commands, bounding their writes, git worktrees and landing.

mod capture;
mod counterparts;
pub mod editable;
pub mod git;
mod job;
pub mod runner;
pub mod sandbox;
pub mod search;
mod shell;
pub mod snapshots;

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::os::clock::Timestamp;
use crate::os::fs;

pub use capture::Capture;
pub use git::Git;
pub use job::Job;
pub use sandbox::Bounds;
pub use shell::{CommandEnd, Running, Shell, ShellCommand, Talking};

/// A project's files as git would see them: hidden ones too, but none that is ignored.
pub fn walk(dir: &Path) -> impl Iterator<Item = ignore::DirEntry> + use<> {
    let entries = walker(dir, None).sort_by_file_name(Ord::cmp).build();
    entries.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
}

/// Whether it has only names in it: no root, no `..` and no leading `.`.
fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

fn is_own_folder(name: &OsStr) -> bool {
    matches!(name.to_str(), Some(".git" | ".team" | ".tasks" | ".worktrees"))
}

fn is_ours(name: &OsStr) -> bool {
    is_own_folder(name) || fs::is_draft(name)
}

fn walker(dir: &Path, left_out: Option<PathBuf>) -> ignore::WalkBuilder {
    let left_out = left_out.filter(|left_out| left_out.starts_with(dir));
    let is_ours = |entry: &ignore::DirEntry| entry.depth() > 0 && is_ours(entry.file_name());
    // Inside a repository, ignore files count only from its top down. Outside one, they all do.
    let is_in_repository = fs::repository_top(dir).is_some();
    let mut walk = ignore::WalkBuilder::new(dir);
    walk.hidden(false)
        .require_git(is_in_repository)
        .filter_entry(move |entry| !is_ours(entry) && left_out.as_deref() != Some(entry.path()));
    walk
}

/// The files under `dir` that were written since `time`, by whatever means.
pub fn changed_since(dir: &Path, time: Timestamp) -> impl Iterator<Item = PathBuf> {
    let changed = walk(dir).filter(move |entry| fs::was_written_since(entry.path(), time));
    changed.filter_map(move |entry| entry.path().strip_prefix(dir).ok().map(Path::to_owned))
}
