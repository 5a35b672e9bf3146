//! A checkout's files as a tree in a repository of ours, to be sent to a runner.
//!
//! They are taken byte for byte, past every filter and submodule. So a runner needs neither Git LFS,
//! git-crypt nor a remote to have the very files that are here.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Git, is_object_id};
use crate::config::HiddenPlaces;
use crate::os::fs::{self, Durability, write_error};
use crate::os::lock;
use crate::os::sandbox::Confinement;
use crate::text::Digest;
use crate::workspace::sandbox::toolchains;
use crate::workspace::{Shell, is_plain};

/// It beats every `.gitattributes`.
const NO_CONVERSIONS: &str = "* -text -eol -filter -ident -working-tree-encoding\n";

pub struct ParcelSource<'a> {
    pub shell: &'a Shell,
    pub top: &'a Path,
    /// For the checkout's own git, whose settings a member can write.
    pub confinement: Confinement,
    pub hidden: HiddenPlaces,
    /// Also the files that git neither tracks nor ignores.
    pub takes_untracked: bool,
}

pub struct Parcel {
    store: Git,
    pub tree: String,
    /// Changes when a manifest or a lock file does.
    pub dependencies: Digest,
}

impl Git {
    /// Changes when a manifest or a lock file in the index does.
    pub(super) async fn dependencies(&self) -> Result<Digest> {
        let patterns: Vec<String> =
            toolchains::dependency_files().map(|name| format!(":(glob)**/{name}")).collect();
        let listing = ["ls-files", "--stage", "--"].into_iter().chain(patterns.iter().map(String::as_str));
        Ok(Digest::of(self.run(&listing.collect::<Vec<_>>()).await?))
    }

    /// For a repository that no command can write, of the files in `top`. It is made if it is missing.
    pub(super) async fn verbatim(shell: &Shell, git_dir: &Path, top: &Path) -> Result<Self> {
        let git = Self::trusted(shell, top).with("GIT_DIR", git_dir).with("GIT_WORK_TREE", top);
        let attributes = git_dir.join("info/attributes");
        if !attributes.exists() {
            // Left by a process that died here.
            fs::remove_tree(git_dir)?;
            git.run(&["init", "--quiet", "--template=", "--object-format=sha1"]).await?;
            fs::create_private_dir(&git_dir.join("info"))?;
            fs::replace(&attributes, NO_CONVERSIONS.as_bytes(), Durability::Synced)?;
        }
        Ok(git)
    }
}

impl ParcelSource<'_> {
    async fn files(&self) -> Result<BTreeSet<PathBuf>> {
        let git = Git::confined(self.shell, self.top, self.confinement.clone());
        let mut files = BTreeSet::from_iter(git.paths(&["ls-files", "-z", "--recurse-submodules"]).await?);
        if self.takes_untracked {
            let untracked = git.paths(&["ls-files", "-z", "--others", "--exclude-standard"]).await?;
            files.extend(untracked.into_iter().filter(|path| !path.ends_with(".env")));
        }
        files.retain(|path| {
            let whole = self.top.join(path);
            is_plain(path)
                && whole.symlink_metadata().is_ok_and(|meta| meta.is_file() || meta.is_symlink())
                && !path.ancestors().skip(1).any(|dir| self.top.join(dir).is_symlink())
                && self.hidden.covering(&whole).is_none()
        });
        Ok(files)
    }
}

impl Parcel {
    /// All members share `dir`, so that each knows what the others have sent.
    pub async fn make(source: &ParcelSource<'_>, dir: &Path) -> Result<Self> {
        fs::create_private_dir(dir)?;
        let making = lock::hold_when_free(&dir.join("lock"), lock::PATIENCE).await?;
        let store = Git::verbatim(source.shell, &dir.join("git"), source.top).await?;
        drop(making);
        let index = dir.join(format!("{}.index", source.shell.member));
        fs::if_present(std::fs::remove_file(index.with_extension("index.lock")))?;
        let store = store.with("GIT_INDEX_FILE", index);

        let (files, before) = (source.files().await?, store.paths(&["ls-files", "-z"]).await?);
        let gone: Vec<&Path> =
            before.iter().filter(|path| !files.contains(*path)).map(PathBuf::as_path).collect();
        store.run_on_paths(&["update-index", "--force-remove"], &gone).await?;
        let present: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
        store.run_on_paths(&["update-index", "--add", "--remove", "--replace"], &present).await?;
        let tree = store.run(&["write-tree"]).await?;

        let dependencies = store.dependencies().await?;
        Ok(Self { store, tree, dependencies })
    }

    pub async fn empty(shell: &Shell, dir: &Path) -> Result<Self> {
        let store = Git::verbatim(shell, &dir.join("git"), dir).await?;
        Ok(Self { tree: store.run(&["write-tree"]).await?, store, dependencies: Digest::of("") })
    }

    /// Without what a runner that holds the tree `held` has already.
    pub async fn pack(&self, held: Option<&str>, dir: &Path) -> Result<File> {
        let mut known = Vec::from_iter(held.filter(|id| is_object_id(id)));
        if let [id] = known[..]
            && self.store.attempt(&["cat-file", "-e", id], b"").await?.code != 0
        {
            known.clear();
        }
        let mut pack = tempfile::tempfile_in(dir).map_err(|error| write_error(dir, error))?;
        self.store.pack(&self.tree, &known, &pack).await?;
        pack.rewind()?;
        Ok(pack)
    }
}
