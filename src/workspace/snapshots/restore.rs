//! Putting files back as a snapshot has them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self as at, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::authors::Author;
use super::commands::Activity;
use super::log::LostFile;
use super::objects::{FileVersion, LINK_MODE, same_content};
use super::take::is_gone;
use super::{SnapshotWriter, Snapshots};
use crate::workspace::is_plain;

/// A fixed name, so that the next restore clears away what a killed one left.
const DRAFT: &str = ".team-lead-restoring";

#[derive(Default)]
pub struct RestorePlan {
    /// What each path is to hold.
    files: BTreeMap<String, Option<FileVersion>>,
    /// Whose newer work each of these holds.
    newer: HashMap<String, Author>,
    kept: Vec<(String, Author)>,
}

impl RestorePlan {
    pub(super) fn set(&mut self, path: &str, version: Option<FileVersion>) {
        self.files.insert(path.to_owned(), version);
    }

    pub(super) fn paths(&self) -> BTreeSet<String> {
        self.files.keys().cloned().collect()
    }
}

#[derive(Default)]
pub struct Restored {
    pub written: Vec<String>,
    pub deleted: Vec<String>,
    /// Those of them that held newer work, and whose.
    pub replaced: Vec<(String, Author)>,
    /// Vanished files that were left alone, because they hold newer work and were not named.
    pub kept: Vec<(String, Author)>,
    pub failures: Vec<anyhow::Error>,
    /// The snapshot that undoes it.
    pub undo: Option<u64>,
}

impl Snapshots {
    /// With no paths, what vanished at `number`. A path is from the project's root, which is "".
    pub fn plan_restore(&self, number: u64, paths: &[String]) -> Result<RestorePlan> {
        let lost = self.read(number)?.lost;
        ensure!(
            !lost.is_empty() || !paths.is_empty(),
            "nothing vanished at snapshot {number}. Name the paths to restore, or `.`"
        );
        let index = self.read_index()?;
        let mut plan = RestorePlan::default();
        for file in &lost {
            let path = file.path.clone();
            let present = self.present_version(&path);
            let known = [None, file.old, file.new, file.owners_version];
            if known.iter().any(|version| same_content(*version, present)) {
                let editor = file.edited_by.clone().filter(|_| same_content(file.new, present));
                plan.newer.extend(editor.map(|editor| (path.clone(), editor)));
                plan.files.insert(path, file.old);
                continue;
            }
            let last = index.contributions_to(&path).last().filter(|_| index.version(&path) == present);
            let author = last.map_or_else(Author::user, |last| last.author.clone());
            if !paths.is_empty() {
                plan.newer.insert(path, author);
            } else if !self.is_back(file) {
                plan.kept.push((path, author));
            }
        }
        if !paths.is_empty() {
            plan.files = self.named_files(number, lost, paths)?;
        }
        Ok(plan)
    }

    /// The newest snapshot at which a named file is restored as it is now, and not as it vanished.
    pub fn last_without_loss(&self) -> Result<Option<u64>> {
        let index = self.read_index()?;
        Ok((index.first..=index.last)
            .rev()
            .find(|number| self.read(*number).is_ok_and(|at| at.lost.is_empty())))
    }

    fn named_files(
        &self,
        number: u64,
        lost: Vec<LostFile>,
        paths: &[String],
    ) -> Result<BTreeMap<String, Option<FileVersion>>> {
        let mut files = self.files_at(number)?;
        files.extend(lost.into_iter().map(|file| (file.path, file.old)));
        let mut named = BTreeMap::new();
        for wanted in paths {
            // A file that has come since is deleted only if it is named itself.
            let is_wanted = |(path, version): &(&String, &Option<FileVersion>)| {
                *path == wanted || (version.is_some() && Path::new(path).starts_with(wanted))
            };
            let found: Vec<_> = files.iter().filter(is_wanted).collect();
            ensure!(!found.is_empty(), "snapshot {number} has no '{wanted}'. Ignored files are left out");
            named.extend(found.into_iter().map(|(path, version)| (path.clone(), *version)));
        }
        Ok(named)
    }

    /// Takes no snapshot, so it is for use inside a member's command, which has one on each side.
    pub fn restore(&self, plan: &RestorePlan) -> Result<Restored> {
        let index = self.read_index()?;
        let mut restored = Restored { kept: plan.kept.clone(), ..Restored::default() };
        // Deletions first, since a file may stand where a folder has to be.
        let (deletions, writes): (Vec<_>, Vec<_>) =
            plan.files.iter().partition(|(_, version)| version.is_none());
        for (path, version) in deletions.into_iter().chain(writes) {
            match self.restore_file(path, *version, index.files.contains_key(path)) {
                Ok(true) => {
                    match version {
                        Some(_) => restored.written.push(path.clone()),
                        None => restored.deleted.push(path.clone()),
                    }
                    restored
                        .replaced
                        .extend(plan.newer.get(path).map(|author| (path.clone(), author.clone())));
                }
                Ok(false) => {}
                Err(error) => restored.failures.push(error.context(format!("cannot restore {path}"))),
            }
        }
        Ok(restored)
    }

    /// False if it is as wanted already.
    fn restore_file(&self, path: &str, version: Option<FileVersion>, has_copy: bool) -> Result<bool> {
        let is_absent = is_gone(&self.root.join(path));
        let present = self.present_version(path);
        if present == version && (is_absent || present.is_some()) {
            return Ok(false);
        }
        let content = version.map(|version| self.read_object(version)).transpose()?;
        let (dir, name) = self.open_parent(Path::new(path))?;
        ensure!(is_absent || has_copy, "no snapshot has what is there now; move it away first");
        match version.zip(content) {
            Some((version, content)) => replace_at(&dir, name, version.mode, &content)
                .context("it cannot be written; if a folder is there, move it away")?,
            None => at::unlinkat(&dir, name, AtFlags::empty())?,
        }
        Ok(true)
    }

    /// Goes down one folder at a time, so that no link is followed, even one that is made meanwhile.
    fn open_parent<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let name = path.file_name().filter(|_| is_plain(path)).context("it is outside the project")?;
        let mut dir = OwnedFd::from(File::open(&self.root)?);
        for folder in path.parent().into_iter().flatten() {
            // It is usually there. If it cannot be made, opening it says why.
            let _ = at::mkdirat(&dir, folder, Mode::from(0o777));
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            dir = match at::openat(&dir, folder, flags, Mode::empty()) {
                Err(Errno::LOOP | Errno::NOTDIR) => {
                    bail!("{} is now a link or a file; move it away first", folder.display())
                }
                opened => opened?,
            };
        }
        Ok((dir, name))
    }
}

/// By rename, which replaces a link and does not follow it.
fn replace_at(dir: &OwnedFd, name: &OsStr, mode: u32, content: &[u8]) -> io::Result<()> {
    let remove_draft = || at::unlinkat(dir, DRAFT, AtFlags::empty()).is_ok();
    remove_draft();
    let write = || {
        if mode == LINK_MODE {
            at::symlinkat(OsStr::from_bytes(content), dir, DRAFT)?;
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(at::openat(dir, DRAFT, flags, Mode::from(0o600))?);
            file.write_all(content)?;
            file.set_permissions(PermissionsExt::from_mode(mode))?;
            file.sync_all()?;
        }
        at::renameat(dir, DRAFT, dir, name)?;
        Ok(at::fsync(dir)?)
    };
    write().inspect_err(|_| {
        remove_draft();
    })
}

impl SnapshotWriter {
    /// Restores for the user, between two snapshots.
    pub fn restore(&mut self, number: u64, paths: &[String]) -> Result<Restored> {
        let occasion = format!("restore {number}");
        // If the project has grown too large, missing files can still be put back.
        let is_on = self.take(&format!("before {occasion}"))?;
        // After the snapshot, which says whose the newest changes are.
        let plan = self.store.plan_restore(number, paths)?;
        if !is_on {
            let is_safe = |path: &String| {
                let present = self.store.present_version(path);
                present.is_none() || present == self.index.version(path)
            };
            if let Some(path) = plan.files.keys().find(|path| !is_safe(path)) {
                bail!("snapshots are off, so none has what {path} holds now; move it away first");
            }
            return self.store.restore(&plan);
        }
        let id = self.open(Author::user(), Activity::Write(plan.paths()), &occasion, None)?;
        let mut restored = self.store.restore(&plan)?;
        let replaced = |path: &String| {
            let (old, new) = (self.index.version(path), plan.files.get(path).copied().flatten());
            LostFile {
                path: path.clone(),
                owner: Author::user(),
                old,
                new,
                owners_version: old,
                edited_by: None,
            }
        };
        let replaced: Vec<_> = restored.written.iter().chain(&restored.deleted).map(replaced).collect();
        self.take(&occasion)?;
        self.close(id)?;
        if !replaced.is_empty() {
            self.index.last += 1;
            self.commit(&format!("replaced by {occasion}"), Vec::new(), replaced)?;
            restored.undo = Some(self.index.last);
        }
        Ok(restored)
    }
}
