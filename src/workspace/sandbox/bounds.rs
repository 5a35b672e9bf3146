//! Where a member may read and write. Commands are held to it by their [`Confinement`], and file
//! tools by the checks here.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::{monorepo, secrets, toolchains};
use crate::config::{HiddenPlaces, Permissions, variable};
use crate::os::fs;
use crate::os::sandbox::network::NetworkNamespace;
use crate::os::sandbox::{Confinement, Isolation, Rules, bubblewrap};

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
    /// The user's own, which no command may delete.
    pub dotenv: Option<PathBuf>,
    /// Only in `strict`.
    pub secrecy: Option<Secrecy>,
}

pub struct Secrecy {
    /// Besides the usual homes of credentials.
    pub listed: Vec<PathBuf>,
    /// The folder of every team's state, and in it the checkouts, which are to be seen.
    pub states: Option<(PathBuf, PathBuf)>,
    pub network: Option<Arc<NetworkNamespace>>,
}

impl Bounds {
    /// For a command of a model's, a check or a server.
    pub fn confinement(&self, permissions: Permissions) -> Confinement {
        if permissions == Permissions::Full {
            return Confinement::FullAccess;
        }
        let mut rules = Rules {
            writable: self.writable(permissions),
            bubblewrap: bubblewrap::find().ok(),
            ..Rules::default()
        };
        if permissions != Permissions::ReadOnly && self.workspace == self.root {
            monorepo::open_top(&self.root, &mut rules);
        }
        if rules.bubblewrap.is_some() {
            let links = self.root.join(".worktrees");
            let mut guarded = existing(self.protected.iter().cloned().chain([links]));
            rules.pinned = existing(self.dotenv.clone());
            if self.secrecy.is_some() && self.workspace == self.root {
                // What is planted there, the user's own git would run.
                let modules = self.git.iter().flat_map(|git| std::fs::read_dir(git.join("modules")));
                let repositories =
                    modules.flatten().flatten().map(|entry| entry.path()).chain(self.git.clone());
                guarded
                    .extend(existing(repositories.flat_map(|git| [git.join("hooks"), git.join("config")])));
                guarded.extend(existing(Some(self.root.join(".git")).filter(|pointer| pointer.is_file())));
                rules.pinned.extend(existing(self.git.first().cloned()));
            }
            guarded.retain(|path| rules.may_write(path));
            rules.read_only.extend(guarded);
        }
        rules.isolation = self.isolation(&self.workspace);
        // In a folder that was renamed, the next command would find a hidden file under another name.
        let hidden = rules.isolation.iter().flat_map(|isolation| &isolation.hidden);
        let folders = hidden.flat_map(|place| place.ancestors().skip(1));
        let movable = folders.filter(|dir| dir.parent().is_some_and(|parent| rules.may_write(parent)));
        let movable: BTreeSet<PathBuf> = movable.map(Path::to_owned).collect();
        rules.pinned.extend(movable);
        Confinement::by(rules)
    }

    /// For our own calls of git, which run what a member may have written. They are many, so bubblewrap
    /// is used only where it is needed. They see all of a checkout, or would commit it with holes.
    pub fn confinement_of_git(&self, permissions: Permissions) -> Confinement {
        match self.isolation(&self.root) {
            _ if permissions == Permissions::Full => Confinement::FullAccess,
            None => Confinement::writes_only_to(self.writable(permissions)),
            isolation => Confinement::by(Rules {
                writable: self.writable(permissions),
                bubblewrap: bubblewrap::find().ok(),
                isolation,
                ..Rules::default()
            }),
        }
    }

    fn writable(&self, permissions: Permissions) -> Vec<PathBuf> {
        let mut paths = vec![self.temp.clone()];
        if permissions != Permissions::ReadOnly {
            paths.extend(self.own());
            paths.extend(self.git.iter().cloned());
            let mut caches = self.shared(toolchains::caches(&self.workspace));
            if self.secrecy.is_some() {
                // A `git` that was planted there would be run outside the sandbox.
                let programs = existing(std::env::split_paths(&variable("PATH").unwrap_or_default()));
                caches.retain(|cache| !programs.iter().any(|dir| dir.starts_with(cache)));
            }
            paths.extend(caches);
        }
        paths.extend(self.shared(DEVICES.map(PathBuf::from).into()));
        // Some are only made as the command starts.
        let mut paths: Vec<PathBuf> = paths.iter().filter_map(|path| fs::resolve(path).ok()).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    fn isolation(&self, workspace: &Path) -> Option<Isolation> {
        let secrecy = self.secrecy.as_ref()?;
        let stand_in = |(path, text): (PathBuf, &str)| {
            Some((path.is_file().then(|| path.canonicalize().ok())??, text.into()))
        };
        Some(Isolation {
            hidden: self.hidden_places(secrecy, workspace),
            stand_ins: secrets::blank_files().filter_map(stand_in).collect(),
            kept: existing(secrecy.states.iter().map(|(_, checkouts)| checkouts.clone())),
            network: secrecy.network.clone(),
        })
    }

    fn hidden_places(&self, secrecy: &Secrecy, workspace: &Path) -> Vec<PathBuf> {
        let listed =
            secrecy.listed.iter().flat_map(|path| [&self.root, workspace].map(|dir| Self::expand(dir, path)));

        let usual =
            existing(secrets::hidden_places()).into_iter().filter(|place| !self.root.starts_with(place));
        let mut places = existing(listed.chain(secrecy.states.iter().map(|(states, _)| states.clone())));
        places.extend(usual);
        places.sort();
        places.dedup();
        places
    }

    /// What no file tool may read.
    pub fn hidden(&self) -> HiddenPlaces {
        let Some(Isolation { hidden, stand_ins, mut kept, .. }) = self.isolation(&self.workspace) else {
            return HiddenPlaces::default();
        };
        // A file tool runs in the member, whose memory and environment hold its keys.
        let places = hidden
            .into_iter()
            .chain(stand_ins.into_iter().map(|(path, _)| path))
            .chain(["/proc".into(), "/run".into()]);
        kept.push(self.root.clone());
        HiddenPlaces { places: places.collect(), kept }
    }

    /// Fails unless a file tool may read `real`, a path with no symlinks in it.
    pub fn check_read(&self, real: &Path) -> Result<()> {
        ensure!(
            self.hidden().covering(real).is_none(),
            "{} is hidden from you, because it may hold secrets. Do without it, or ask the user",
            real.display()
        );
        Ok(())
    }

    /// Where an entry of the `writable` or `hidden` setting points.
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
        existing(places)
            .into_iter()
            .filter(|place| !guarded.iter().any(|path| path.starts_with(place)))
            .collect()
    }

    /// Fails unless a file tool may write `real`, a path with no symlinks in it.
    pub fn check_write(&self, real: &Path, permissions: Permissions) -> Result<()> {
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

fn existing(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    // Most are missing, which one system call tells. `canonicalize` makes one for each folder on the way.
    paths.into_iter().filter(|path| path.exists()).filter_map(|path| path.canonicalize().ok()).collect()
}
