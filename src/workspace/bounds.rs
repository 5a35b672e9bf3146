//! Where a member may write. Commands are held to it by Landlock, and file tools by [`Bounds::check`].

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::config::{Permissions, variable};
use crate::os::fs;
use crate::os::sandbox::Confinement;

const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];

pub struct Bounds {
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub temp: PathBuf,
    /// The `writable` setting.
    pub extra: Vec<PathBuf>,
    /// What `git commit` writes outside the workspace.
    pub git: Vec<PathBuf>,
    /// The team's own files.
    pub protected: Vec<PathBuf>,
}

impl Bounds {
    pub fn confinement(&self, permissions: Permissions) -> Confinement {
        let mut paths = vec![self.temp.clone()];
        match permissions {
            Permissions::Full => return Confinement::FullAccess,
            Permissions::ReadOnly => {}
            Permissions::Ask | Permissions::Sandbox => {
                paths.extend(self.own());
                paths.extend(self.git.iter().cloned());
                paths.extend(self.shared(caches()));
            }
        }
        paths.extend(self.shared(DEVICES.map(PathBuf::from).into()));
        Confinement::writes_only_to(paths)
    }

    /// Where an entry of the `writable` setting points.
    pub fn expand(root: &Path, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => root.join(path),
        }
    }

    fn own(&self) -> Vec<PathBuf> {
        let expand = |path: &PathBuf| Self::expand(&self.root, path);
        let paths =
            [self.workspace.clone(), self.temp.clone()].into_iter().chain(self.extra.iter().map(expand));
        [paths.filter_map(|path| fs::resolve(&path).ok()).collect(), self.shared(vec!["/tmp".into()])]
            .concat()
    }

    /// Landlock cannot deny a folder inside an allowed one, so a place that everybody shares is
    /// allowed only if neither the project nor the team's files are under it.
    fn shared(&self, places: Vec<PathBuf>) -> Vec<PathBuf> {
        let guarded: Vec<PathBuf> = self.protected.iter().filter_map(|path| fs::resolve(path).ok()).collect();
        let places = places.into_iter().filter_map(|place| place.canonicalize().ok());
        places.filter(|place| !guarded.iter().any(|path| path.starts_with(place))).collect()
    }

    /// Fails unless a file tool may write `real`, a path with no symlinks in it.
    pub fn check(&self, real: &Path, permissions: Permissions) -> Result<()> {
        let is_protected = |path: &PathBuf| fs::resolve(path).is_ok_and(|path| real.starts_with(path));
        let inside = real.strip_prefix(&self.workspace).unwrap_or(real);
        let is_reserved = inside.iter().any(|part| part == ".git" || part == ".team" || part == ".tasks")
            || inside == Path::new("team.toml");
        // A member's own checkout lies in the state folder.
        let is_in_own_checkout = self.workspace != self.root && real.starts_with(&self.workspace);
        if is_reserved || (!is_in_own_checkout && self.protected.iter().any(is_protected)) {
            bail!("{} belongs to the team or to git, and no file tool writes there", real.display());
        }
        if permissions != Permissions::Full && !self.own().iter().any(|allowed| real.starts_with(allowed)) {
            bail!(
                "{} is outside your workspace, {}. Only the user can allow it, with `writable` in team.toml",
                real.display(),
                self.workspace.display()
            );
        }
        Ok(())
    }
}

/// Where package managers keep downloads. Not their programs or settings, which the user runs.
fn caches() -> Vec<PathBuf> {
    let Some(home) = std::env::home_dir() else { return Vec::new() };
    let place = |name, default| variable(name).map_or_else(|| home.join(default), PathBuf::from);
    let cargo = place("CARGO_HOME", ".cargo");
    let folders = [
        place("XDG_CACHE_HOME", ".cache"),
        place("npm_config_cache", ".npm"),
        cargo.join("registry"),
        cargo.join("git"),
    ];
    let files = [".package-cache", ".package-cache-mutate", ".global-cache"].map(|name| cargo.join(name));
    // A rule needs something to hold on to, and a command could not create these itself.
    for folder in &folders {
        let _ = std::fs::create_dir(folder);
    }
    for lock in &files[..2] {
        let _ = std::fs::File::create_new(lock);
    }
    let others =
        ["go/pkg", ".m2/repository", ".gradle/caches", ".local/share/pnpm/store", ".bun/install/cache"]
            .map(|path| home.join(path));
    [&folders[..], &files, &others].concat()
}
