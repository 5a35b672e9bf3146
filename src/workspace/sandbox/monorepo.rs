//! A project that is one package of a monorepo keeps its lock file and dependencies at the top.

use std::path::{Path, PathBuf};

use super::toolchains::TOOLCHAINS;
use crate::os::fs::{entries, repository_top};
use crate::os::sandbox::Rules;

/// With more beside the project, each command would take too long to start.
const MAX_MOUNTS: usize = 100;

/// Adds what a package manager writes above `project`, and as little else as can be.
pub fn open_top(project: &Path, rules: &mut Rules) {
    let Some(repository) = repository_top(project) else { return };
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let above = || {
        let inside = project.ancestors().skip(1).take_while(|dir| dir.starts_with(repository));
        inside.filter(|dir| Some(*dir) != home.as_deref())
    };
    let has_any = |dir: &Path, names: &[&str]| names.iter().any(|name| dir.join(name).exists());
    let (mut opened, mut highest) = (Vec::new(), None::<&Path>);
    for toolchain in TOOLCHAINS.iter().filter(|toolchain| !toolchain.lock_files.is_empty()) {
        let is_top = |dir: &&Path| has_any(dir, toolchain.lock_files) || has_any(dir, toolchain.manifests);
        let Some(top) = above().filter(is_top).last().filter(|_| has_any(project, toolchain.manifests))
        else {
            continue;
        };
        opened.extend(toolchain.lock_files.iter().chain(toolchain.dependencies).map(|name| top.join(name)));
        // An install links each package's own dependencies too.
        let siblings = project.parent().into_iter().flat_map(mountable_entries).take(MAX_MOUNTS);
        opened.extend(
            siblings.flat_map(|package| toolchain.dependencies.iter().map(move |name| package.join(name))),
        );
        highest = Some(highest.filter(|other| top.starts_with(other)).unwrap_or(top));
    }
    let Some(top) = highest.filter(|top| !rules.may_write(top)) else { return };
    // A link that a command made would lead the next one's rule anywhere.
    opened.retain(|path| path.canonicalize().is_ok_and(|real| real == *path));
    // Lock files are replaced by a rename, which needs the folder. Only mounts can spare the rest of it.
    let others: Vec<PathBuf> =
        mountable_entries(top).filter(|path| !opened.contains(path) && !rules.may_write(path)).collect();
    if rules.bubblewrap.is_some() && others.len() <= MAX_MOUNTS {
        rules.read_only.extend(others.into_iter().filter(|path| !is_made_by_install(path)));
        rules.writable.push(top.to_owned());
    }
    rules.writable.extend(opened);
}

fn is_made_by_install(path: &Path) -> bool {
    [".yarn", ".pnp.cjs", ".pnp.loader.mjs"].iter().any(|name| path.ends_with(name))
}

fn mountable_entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).filter(|path| !path.is_symlink() && path.to_str().is_some())
}
