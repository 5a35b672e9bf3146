//! Freeing the disk: deleting the archive and the long outputs of commands.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;

use crate::config::Name;
use crate::os::fs;
use crate::store::{Team, member_lock};

/// Nothing in them is work, or needed to go on.
fn folders(team: &Team) -> Vec<PathBuf> {
    let names = member_lock::names(team).into_iter().chain([Name::user()]);
    names.map(|name| team.output_dir(&name)).chain([team.archive_dir()]).collect()
}

/// Only while the team is down. If we die halfway, what is left is as readable as it was.
pub fn delete(team: &Team) -> Result<()> {
    folders(team).iter().try_for_each(|folder| fs::remove_tree(folder))
}

/// What they take on the disk. No link is followed.
pub fn bytes(team: &Team) -> u64 {
    let (mut left, mut bytes) = (folders(team), 0);
    while let Some(path) = left.pop() {
        let Ok(meta) = path.symlink_metadata() else { continue };
        bytes += meta.blocks() * 512;
        left.extend(fs::entries(&path).filter(|_| meta.is_dir()));
    }
    bytes
}
