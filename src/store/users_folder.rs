//! The folder that the user stood in when they last gave work. Its file is written anew with each
//! goal, and that is when members look at the instructions again.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;

use crate::config::project::Places;
use crate::os::fs::{Durability, MIB};
use crate::os::{fs, lock};
use crate::store::Team;
use crate::text::Digest;

fn path(team: &Team) -> PathBuf {
    team.state_dir().join("folder")
}

pub fn places(team: &Team) -> Places {
    let inside = fs::read_bytes(&path(team), MIB).ok().flatten();
    Places::new(
        team.root(),
        inside.map(|inside| team.root().join(OsString::from_vec(inside)).components().collect()),
    )
}

pub fn write(team: &Team, places: &Places) -> Result<()> {
    let inside = places.here.strip_prefix(&places.root)?;
    let _lock = lock::hold(&path(team).with_extension("lock"), lock::PATIENCE)?;
    fs::replace(&path(team), inside.as_os_str().as_encoded_bytes(), Durability::Cached)
}

/// Differs after each write.
pub fn stamp(team: &Team) -> Option<Digest> {
    let meta = path(team).metadata().ok()?;
    Some(Digest::of(format!("{} {:?}", meta.ino(), meta.modified().ok()?)))
}
