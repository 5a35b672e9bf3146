//! Making what is installed for the user's checkout lead to a member's, so that a check tests the
//! member's code and not the user's.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::os::fs::{self, Draft, Durability, write_error};

/// The user's checkout and a member's.
pub struct Counterparts<'a> {
    pub users: &'a Path,
    pub members: &'a Path,
    /// Where the project lies in both.
    pub prefix: &'a Path,
}

impl Counterparts<'_> {
    /// The member's copy of something in the user's checkout, if it has one.
    pub(super) fn of(&self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        let counterpart: PathBuf =
            self.members.join(real.strip_prefix(self.users).ok()?).components().collect();
        counterpart.exists().then_some(counterpart)
    }

    /// A list of folders such as `PATH`, with the member's copy in front of each that has one.
    pub fn redirect(&self, list: &str) -> Option<OsString> {
        let folders: Vec<PathBuf> = std::env::split_paths(list).collect();
        let with_copy = |folder: &PathBuf| {
            self.of(folder).filter(|_| folder.is_absolute()).into_iter().chain([folder.clone()])
        };
        let redirected: Vec<PathBuf> = folders.iter().flat_map(with_copy).collect();
        std::env::join_paths(&redirected).ok().filter(|_| redirected != folders)
    }
}

/// Copies a file or a folder to the member, but for what it has already. Returns the new files.
pub(super) fn copy_missing(checkouts: &Counterparts, path: &Path) -> Result<Vec<PathBuf>> {
    let (start, mut copied) = (checkouts.users.join(path).components().collect::<PathBuf>(), Vec::new());
    let mut waiting = vec![start];
    while let Some(from) = waiting.pop() {
        let Ok(meta) = from.symlink_metadata() else { continue };
        let to = checkouts.members.join(from.strip_prefix(checkouts.users)?);
        let dir = to.parent().unwrap_or(&to);
        // We write outside the sandbox, so never through a link.
        if fs::resolve(dir)? != dir || (to.symlink_metadata().is_ok() && !meta.is_dir()) {
            continue;
        }
        std::fs::create_dir_all(dir).map_err(|error| write_error(dir, error))?;
        if meta.is_dir() {
            fs::if_exists_already(std::fs::create_dir(&to)).map_err(|error| write_error(&to, error))?;
            waiting.extend(std::fs::read_dir(&from)?.flatten().map(|entry| entry.path()));
        } else if meta.is_symlink() {
            fs::link(&to, &link_target(checkouts, &from)?)?;
            // As with `.env -> .env.local`: what it leads to is ignored too.
            if !to.exists() {
                waiting.extend(next_link(&from).filter(|target| target.starts_with(checkouts.users)));
            }
            copied.push(to);
        } else if meta.is_file() {
            // Under another name first, or a kill would leave half a file that counts as there.
            Draft::write(&to, File::open(&from)?, Durability::Cached)?
                .with_mode(meta.permissions())?
                .commit()?;
            copied.push(to);
        }
    }
    Ok(copied)
}

/// Where a link leads in one step. That may be a link itself, as in a Python environment.
fn next_link(link: &Path) -> Option<PathBuf> {
    let whole = link.parent()?.join(std::fs::read_link(link).ok()?);
    match whole.file_name() {
        Some(name) => Some(whole.parent()?.canonicalize().ok()?.join(name)),
        None => whole.canonicalize().ok(),
    }
}

/// A link within the user's checkout becomes one within the member's. Any other leads where it did.
fn link_target(checkouts: &Counterparts, link: &Path) -> Result<PathBuf> {
    let target = std::fs::read_link(link)?;
    let absolute = next_link(link).unwrap_or_else(|| link.with_file_name(&target));
    Ok(match absolute.strip_prefix(checkouts.users) {
        Ok(_) if target.is_relative() => target,
        Ok(inside) => checkouts.members.join(inside),
        Err(_) => absolute,
    })
}

/// Node looks for packages in the folders above a file. So above the member's checkout there are links to
/// those that it finds from the user's project. A package of the repository itself is the member's.
pub(super) fn link_node_modules(checkouts: &Counterparts, above: &Path) -> Result<()> {
    let project = checkouts.users.join(checkouts.prefix);
    let mut links = HashMap::new();
    for modules in project.ancestors().map(|dir| dir.join("node_modules")) {
        for package in packages(&modules) {
            let own_copy =
                checkouts.of(&package).filter(|copy| !copy.iter().any(|part| part == "node_modules"));
            links
                .entry(package.strip_prefix(&modules)?.to_owned())
                .or_insert(own_copy.unwrap_or(package.clone()));
        }
    }
    let modules = above.join("node_modules");
    for old in packages(&modules) {
        if old.is_symlink() && !links.contains_key(old.strip_prefix(&modules)?) {
            std::fs::remove_file(&old).map_err(|error| write_error(&old, error))?;
        }
    }
    links.iter().try_for_each(|(name, target)| fs::link(&modules.join(name), target))
}

/// The packages and the programs of a `node_modules`.
fn packages(modules: &Path) -> Vec<PathBuf> {
    let mut packages = Vec::new();
    for path in fs::entries(modules) {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        if name.starts_with(b"@") || name == b".bin" {
            packages.extend(fs::entries(&path));
        } else if name != b".cache" {
            packages.push(path);
        }
    }
    packages
}
