//! A runner's copy of a checkout. Ignored files stay between runs, so its build caches are warm.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Git;
use crate::os::fs::{self, Durability, MIB, write_error};
use crate::text::Digest;
use crate::workspace::Shell;

/// Each run brings one.
const MAX_PACKS: usize = 40;
/// The pack, its index and its reverse index.
const FILES_PER_PACK: usize = 3;
const IDENTITY: [&str; 4] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];

pub struct Mirror {
    git: Git,
    pub top: PathBuf,
    git_dir: PathBuf,
}

impl Mirror {
    /// `shell` holds the lock on `home`.
    pub async fn open(shell: &Shell, home: &Path) -> Result<Self> {
        let (top, git_dir) = (home.join("work"), home.join("git"));
        fs::create_private_dir(&top)?;
        let git = Git::verbatim(shell, &git_dir, &top).await?;
        for lock in ["index.lock", "HEAD.lock"] {
            fs::if_present(std::fs::remove_file(git_dir.join(lock)))?;
        }
        Ok(Self { git: IDENTITY.iter().fold(git, |git, name| git.with(name, "team-lead")), top, git_dir })
    }

    pub async fn held_tree(&self) -> Result<Option<String>> {
        let output = self.git.attempt(&["rev-parse", "--quiet", "--verify", "HEAD^{tree}"], b"").await?;
        Ok((output.code == 0).then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned()))
    }

    /// If that fails, as after a power cut, the next run starts from nothing.
    pub async fn check_out(&self, tree: &str, pack: File) -> Result<()> {
        let result = self.try_to_check_out(tree, pack).await;
        if result.is_err() {
            let _ = fs::remove_tree(&self.git_dir).and_then(|()| fs::remove_tree(&self.top));
        }
        result
    }

    async fn try_to_check_out(&self, tree: &str, pack: File) -> Result<()> {
        self.git.run_between_files(&["index-pack", "--stdin"], pack, &fs::anonymous(b"")?).await?;
        let commit = self.git.commit_tree(tree, &[], "The files to run on").await?;
        // For commands that ask git for the files. An earlier one may have replaced it.
        let pointer = self.top.join(".git");
        if std::fs::remove_file(&pointer).is_err() {
            fs::remove_tree(&pointer)?;
        }
        std::fs::write(&pointer, "gitdir: ../git\n").map_err(|error| write_error(&pointer, error))?;
        self.git.run(&["read-tree", "--reset", "-u", tree]).await?;
        self.git.run(&["clean", "-ffdq"]).await?;
        self.git.run(&["update-ref", "--no-deref", "HEAD", &commit]).await?;
        if std::fs::read_dir(self.git_dir.join("objects/pack"))?.count() > FILES_PER_PACK * MAX_PACKS {
            fs::remove_tree(&self.git_dir.join("logs"))?;
            self.git.run(&["repack", "-adq"]).await?;
        }
        Ok(())
    }

    /// False unless `setup` has run to its end for this `stamp`. It is then due, even if we die in it.
    pub fn is_set_up(&self, stamp: Digest) -> Result<bool> {
        let path = self.git_dir.join("set-up");
        let is_current = fs::read_text(&path, MIB)? == Some(stamp.to_string());
        if !is_current {
            fs::if_present(std::fs::remove_file(path))?;
        }
        Ok(is_current)
    }

    /// What `setup` has made is kept from then on, ignored or not. What it has changed is put back.
    pub async fn finish_set_up(&self, stamp: Digest) -> Result<()> {
        let exclude = self.git_dir.join("info/exclude");
        fs::if_present(std::fs::remove_file(&exclude))?;
        let mut patterns = Vec::new();
        for path in self.git.paths(&["ls-files", "-z", "--others", "--exclude-standard"]).await? {
            let escaped = path.as_os_str().as_bytes().iter().flat_map(|byte| match byte {
                b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', *byte],
                _ => vec![*byte],
            });
            patterns.extend([b'/'].into_iter().chain(escaped).chain([b'\n']));
        }
        fs::replace(&exclude, &patterns, Durability::Synced)?;
        self.git.run(&["read-tree", "--reset", "-u", "HEAD"]).await?;
        fs::replace(&self.git_dir.join("set-up"), stamp.to_string().as_bytes(), Durability::Synced)
    }
}
