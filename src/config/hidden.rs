//! The places that `strict` keeps from a member, as our own code obeys them when it reads for one.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Every path is real.
#[derive(Clone, Default)]
pub struct HiddenPlaces {
    pub places: Vec<PathBuf>,
    /// Inside one of them, and to be seen all the same.
    pub kept: Vec<PathBuf>,
}

/// A name for a file or folder that stays its own, whatever a running job does with links.
pub struct HeldPath {
    pub path: PathBuf,
    pub real: PathBuf,
    _file: Option<File>,
}

impl HiddenPlaces {
    /// The place that hides it.
    pub fn covering(&self, real: &Path) -> Option<&Path> {
        let is_kept =
            |place: &Path| self.kept.iter().any(|kept| real.starts_with(kept) && kept.starts_with(place));
        self.places.iter().map(PathBuf::as_path).find(|place| real.starts_with(place) && !is_kept(place))
    }

    /// Opens first and judges then, so that what was judged is what is read.
    pub fn hold(&self, path: &Path) -> io::Result<HeldPath> {
        if self.places.is_empty() {
            return Ok(HeldPath { path: path.to_owned(), real: path.to_owned(), _file: None });
        }
        let file = File::options().read(true).custom_flags(nix::libc::O_PATH).open(path)?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let real = path.read_link()?;
        let real = real
            .to_str()
            .and_then(|real| real.strip_suffix(" (deleted)"))
            .map_or(real.clone(), PathBuf::from);
        match self.covering(&real) {
            Some(_) => Err(io::Error::other("it is hidden from you")),
            None => Ok(HeldPath { path, real, _file: Some(file) }),
        }
    }
}
