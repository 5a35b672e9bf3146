//! Changes in a checkout that are nobody's work: what `setup`, a hook or a check leaves behind.
//!
//! They are moved out of the way, not deleted. While a job of the member's runs, its files cannot
//! be told from theirs, so then they stay where they are, and are left out of every commit until
//! they change again.

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Head, OpenWorktree, Unfinished};
use crate::os::fs::{self, write_error};
use crate::text::Digest;
use crate::workspace::Git;
use crate::workspace::git::changes::{ChangedPath, Dirt, DirtyPath};
use crate::workspace::git::repo::SetAside;

const MAX_DISCARDS_KEPT: usize = 5;

fn key(path: &Path) -> Digest {
    Digest::of(path.as_os_str().as_encoded_bytes())
}

fn stamp(path: &Path) -> Digest {
    let meta = path.symlink_metadata().ok();
    Digest::of(format!("{:?}", meta.map(|meta| (meta.ino(), meta.len(), meta.mode(), meta.modified().ok()))))
}

impl OpenWorktree<'_> {
    /// `path` is absolute.
    pub(super) fn is_leftover(&self, path: &Path) -> bool {
        self.state.leftovers.get(&key(path)).is_some_and(|known| *known == stamp(path))
    }

    pub(super) fn count_as_leftover(&mut self, path: &Path) {
        self.state.leftovers.insert(key(path), stamp(path));
    }

    /// Whether it is a leftover that nobody would miss: certainly no job's output.
    fn is_disposable(&self, path: &Path) -> bool {
        self.is_leftover(path) && !self.state.beside_job.contains(&key(path))
    }

    /// Takes what `copy` and `setup` made out of the member's commits, unless it has changed since.
    pub(super) async fn uncommit_furnishings(&mut self, base: &str) -> Result<()> {
        if self.state.furnished.is_empty() {
            return Ok(());
        }
        let top = &self.worktree.top;
        let mut changed = self.git.changed_paths(base, "HEAD").await?;
        changed.retain(|change| {
            let path = top.join(&change.path);
            self.state.furnished.get(&key(&path)).is_some_and(|known| *known == stamp(&path))
        });
        if changed.is_empty() {
            return Ok(());
        }
        let mut paths = Vec::new();
        for change in &changed {
            self.count_as_leftover(&top.join(&change.path));
            paths.extend([change.path.as_os_str().as_encoded_bytes(), b"\0"].concat());
        }
        self.write_state()?;
        let reset = ["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", base];
        self.git.literally().run_with_input(&reset, &paths).await?;
        self.save().await
    }

    /// Leftovers that may be a job's output.
    pub(super) async fn files_beside_job(&self) -> Result<Vec<(PathBuf, Dirt)>> {
        if self.state.beside_job.is_empty() {
            return Ok(Vec::new());
        }
        let mut dirty = self.dirty_files(&self.git).await?;
        dirty.retain(|(path, _)| self.state.beside_job.contains(&key(path)));
        Ok(dirty)
    }

    /// After a hook has refused. As for a person, what a formatter has changed stays for the next try.
    pub(super) async fn end_refused_commit(&mut self, head: &Head) -> Result<()> {
        self.set_head(head).await?;
        let mut new = self.dirty_files(&self.git).await?;
        new.retain(|(path, kind)| *kind == Dirt::Untracked && !self.state.leftovers.contains_key(&key(path)));
        if self.is_in_use {
            for (path, _) in &new {
                self.count_as_leftover(path);
                self.state.beside_job.insert(key(path));
            }
        } else {
            self.discard(&new.iter().map(|(path, _)| path.as_path()).collect::<Vec<_>>())?;
        }
        self.finish()
    }

    /// With absolute paths, also those inside submodules.
    pub(super) async fn dirty_files(&self, git: &Git) -> Result<Vec<(PathBuf, Dirt)>> {
        let mut files = Vec::new();
        for DirtyPath { path, kind } in git.dirty_paths().await? {
            if let Dirt::Submodule(staged) = &kind {
                let submodule = git.in_submodule(&path);
                files.extend(Box::pin(self.dirty_files(&submodule)).await?);
                if submodule.head().await? == *staged {
                    continue;
                }
            }
            files.push((git.dir.join(path), kind));
        }
        Ok(files)
    }

    /// Counts every change that is there as nobody's work. Returns those that are new.
    pub(super) async fn note_leftovers(&mut self) -> Result<Vec<PathBuf>> {
        let mut new = Vec::new();
        for (path, _) in self.dirty_files(&self.git).await? {
            if self.state.leftovers.insert(key(&path), stamp(&path)).is_none() {
                new.push(path.strip_prefix(&self.worktree.top)?.to_owned());
            }
        }
        Ok(new)
    }

    pub(super) async fn forget_changed_leftovers(&mut self) -> Result<()> {
        if !self.state.leftovers.is_empty() {
            let dirty = self.dirty_files(&self.git).await?;
            let unchanged = dirty.iter().filter(|(path, _)| self.is_leftover(path));
            self.state.leftovers = unchanged.map(|(path, _)| (key(path), stamp(path))).collect();
            self.state.beside_job.retain(|path| self.state.leftovers.contains_key(path));
        }
        Ok(())
    }

    /// All work has to be committed at `head`.
    pub(super) fn begin_checking(&mut self, head: &Head) -> Result<()> {
        self.begin(Unfinished::Checking { head: head.clone(), is_in_use: self.is_in_use })
    }

    /// Puts the checkout back as it was. Returns the files that had to stay, because of a job.
    pub(super) async fn end_checking(&mut self) -> Result<Vec<PathBuf>> {
        let Some(Unfinished::Checking { head, is_in_use }) = self.state.unfinished.clone() else {
            return Ok(Vec::new());
        };
        self.make_accessible();
        if !is_in_use {
            super::clear_locks(&self.git_file(""));
        }
        self.set_head(&head).await?;
        self.git.run(&["read-tree", "--reset", &head.commit]).await?;
        if !is_in_use {
            self.sweep(&self.git).await?;
        }
        let stayed = self.note_leftovers().await?;
        self.state.beside_job.extend(stayed.iter().map(|path| key(&self.worktree.top.join(path))));
        self.finish().map(|()| stayed)
    }

    /// What `setup` made stays, even if a check has written to it.
    async fn sweep(&self, git: &Git) -> Result<()> {
        let mut dirty = git.dirty_paths().await?;
        dirty.retain(|dirty| !self.state.leftovers.contains_key(&key(&git.dir.join(&dirty.path))));
        let (mut files, mut tracked) = (Vec::new(), Vec::new());
        for DirtyPath { path, kind } in &dirty {
            if let Dirt::Submodule(commit) = kind {
                let submodule = git.in_submodule(path);
                submodule.run(&["update-ref", "--no-deref", "HEAD", commit]).await?;
                submodule.run(&["read-tree", "--reset", commit]).await?;
                Box::pin(self.sweep(&submodule)).await?;
                continue;
            }
            files.push(git.dir.join(path));
            if *kind == Dirt::Tracked {
                tracked.push(path.as_path());
            }
        }
        self.discard(&files.iter().map(PathBuf::as_path).collect::<Vec<_>>())?;
        git.run_on_paths(&["checkout-index", "--force", "--index"], &tracked).await?;
        if tracked.is_empty() { Ok(()) } else { self.sync_files() }
    }

    /// All that git looks at. A folder that could not be read shows its own only on the next walk.
    pub(super) fn make_accessible(&self) {
        let unlock = |entry: &ignore::DirEntry| {
            let Ok(meta) = entry.metadata() else { return false };
            let needed = if meta.is_dir() { 0o700 } else { 0o400 };
            meta.mode() & needed != needed
                && std::fs::set_permissions(entry.path(), PermissionsExt::from_mode(meta.mode() | needed))
                    .is_ok()
        };
        loop {
            let mut walk = ignore::WalkBuilder::new(&self.worktree.top);
            let entries =
                walk.hidden(false).ignore(false).filter_entry(|entry| entry.file_name() != ".git").build();
            if entries.flatten().filter(unlock).count() == 0 {
                return;
            }
        }
    }

    /// Moves changed files out from under a move that has to write them.
    pub(super) async fn clear_the_way(&mut self, changed: &[ChangedPath]) -> Result<()> {
        let written: BTreeSet<PathBuf> =
            changed.iter().map(|change| self.worktree.top.join(&change.path)).collect();
        let is_in_the_way = |path: &PathBuf| {
            path.ancestors().any(|folder| written.contains(folder))
                || written.range(path.clone()..).next().is_some_and(|inner| inner.starts_with(path))
        };
        let dirty = self
            .dirty_files(&self.git)
            .await?
            .into_iter()
            .filter(|(_, kind)| !matches!(kind, Dirt::Submodule(_)));
        let (leftovers, work): (Vec<_>, Vec<_>) =
            dirty.map(|(path, _)| path).filter(is_in_the_way).partition(|path| self.is_disposable(path));
        self.discard(&leftovers.iter().map(PathBuf::as_path).collect::<Vec<_>>())?;
        self.keep_in_folder(&work, "a job had changed files that others' work changes too")
    }

    /// A person may have been editing there, so the last few discards are kept.
    pub(super) fn discard(&self, paths: &[&Path]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let discards = self.worktree.home.join("leftovers");
        let mut earlier: Vec<PathBuf> = fs::entries(&discards).collect();
        earlier.sort();
        for old in earlier.iter().rev().skip(MAX_DISCARDS_KEPT - 1) {
            fs::remove_tree(old)?;
        }
        self.move_into(&discards.join(now()), paths)
    }

    /// For good, and with a word to the user.
    pub(super) fn keep_in_folder(&self, paths: &[PathBuf], why: &str) -> Result<()> {
        let paths: Vec<&Path> =
            paths.iter().map(PathBuf::as_path).filter(|path| path.symlink_metadata().is_ok()).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let folder = &self.aside_folder()?;
        (self.tell)(SetAside::InFolder { folder, why })?;
        self.move_into(folder, &paths)
    }

    /// A new name, outside the checkout's home so that it outlasts that.
    pub(super) fn aside_folder(&self) -> Result<PathBuf> {
        let asides = self.worktree.home.with_extension("aside");
        fs::create_private_dir(&asides)?;
        Ok(asides.join(now()))
    }

    fn move_into(&self, folder: &Path, paths: &[&Path]) -> Result<()> {
        let top = &self.worktree.top;
        for path in paths {
            let from = top.join(path);
            let parent = from.parent().unwrap_or(top);
            // Behind a link it is some other file.
            if from.symlink_metadata().is_err() || fs::resolve(parent)? != parent {
                continue;
            }
            let to = folder.join(from.strip_prefix(top)?);
            fs::create_private_dir(to.parent().unwrap_or(folder))?;
            fs::make_folder_writable(&from)
                .and_then(|()| std::fs::rename(&from, &to))
                .map_err(|error| write_error(&from, error))?;
            for emptied in parent
                .ancestors()
                .take_while(|dir| dir.starts_with(top) && !self.worktree.dir().starts_with(dir))
            {
                if std::fs::remove_dir(emptied).is_err() {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ").to_string()
}
