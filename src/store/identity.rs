//! Which state folder is a team's. Its terms and its count go with it when it moves.
//!
//! `.team/id` names the folder. A shell can write that file, so it counts only for a `.team` that
//! is new at its path. Which `.team` is known there is noted in the state folder of the path.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::config::trust;
use crate::os::fs::{self, Draft, Durability, FileId};
use crate::os::lock;
use crate::text::Digest;

const ID_FILE: &str = ".team/id";
/// In a team's state folder: where the project was last seen.
const ROOT_FILE: &str = "root";
/// In a path's state folder, with the trust.
const KNOWN_FILE: &str = "team.json";
const LOCK_FILE: &str = "team.lock";
pub(super) const RUN_LOCK_FILE: &str = "run.lock";
pub(super) const CHECKOUTS_DIR: &str = "checkouts";

#[derive(PartialEq, Serialize, Deserialize)]
struct KnownTeam {
    id: Digest,
    folder: FileId,
}

pub(super) struct Identity<'a> {
    root: &'a Path,
    /// The state folder that is named after the path.
    of_path: PathBuf,
}

impl<'a> Identity<'a> {
    pub fn new(root: &'a Path, of_path: PathBuf) -> Self {
        Self { root, of_path }
    }

    /// The state folder of the team that is here, or of one that would be made here.
    /// It writes only for a team that was moved or copied here, or that has no id yet.
    pub fn state_dir(&self) -> Result<PathBuf> {
        if let Some(id) = self.known_id() {
            return Ok(self.dir_of(id));
        }
        // Looked for first: a process that makes the team writes its id before it uses the folder.
        let unused = self.unused_id();
        let is_set_up = self.root.join(".team/members/user").exists();
        match read_id(self.root) {
            // Another process is making the team just now, and has yet to make its state folder.
            Some(id) if id == unused && !is_set_up => Ok(self.dir_of(id)),
            Some(id) => self.adopt(id).map(|id| self.dir_of(id)),
            // Format 1 had no ids.
            None if is_set_up => {
                let _ = self.register(&self.of_path);
                Ok(self.of_path.clone())
            }
            None => Ok(self.dir_of(unused)),
        }
    }

    /// Ties `.team` to its state folder.
    pub fn register(&self, state_dir: &Path) -> Result<()> {
        let id = state_dir.file_name().and_then(|name| name.to_str()?.to_owned().try_into().ok());
        let id = id.with_context(|| format!("{} is not a state folder", state_dir.display()))?;
        if self.known_id() == Some(id) && read_id(self.root) == Some(id) && state_dir.exists() {
            return Ok(());
        }
        self.locked(|| self.write(id))
    }

    fn adopt(&self, mut id: Digest) -> Result<Digest> {
        // An id that names nothing must not free the team that was here from its terms.
        if !self.dir_of(id).exists()
            && let Some(known) = self.last_team_here()
        {
            id = known.id;
        }
        if !self.is_copy(id) {
            // Even on a full disk the team has to be found, if only to be stopped.
            let _ = self.locked(|| self.write(id));
            return Ok(id);
        }
        self.locked(|| {
            if let Some(own) = self.known_id() {
                return Ok(own);
            }
            // A copy starts with the terms and the count of the original, and goes its own way.
            let own = self.unused_id();
            fs::create_private_dir(&self.dir_of(own))?;
            for file in team_files(&self.dir_of(id)).filter(|file| file.path().is_file()) {
                let copy = self.dir_of(own).join(file.file_name());
                Draft::write(&copy, File::open(file.path())?, Durability::Synced)?.commit()?;
            }
            self.write(own).map(|()| own)
        })
    }

    /// Whether the team with this id is still where it was last seen, and that is not here.
    fn is_copy(&self, id: Digest) -> bool {
        let Some(last) = last_root(&self.dir_of(id)) else { return false };
        read_id(&last) == Some(id) && FileId::of(&last.join(".team")) != self.folder()
    }

    fn locked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        fs::create_private_dir(&self.of_path)?;
        lock::with(&self.of_path.join(LOCK_FILE), work)
    }

    /// Only the id has to survive a power cut: the rest is written again from it.
    fn write(&self, id: Digest) -> Result<()> {
        let folder =
            self.folder().with_context(|| format!("{} has no .team any more", self.root.display()))?;
        if read_id(self.root) != Some(id) {
            fs::replace(&self.root.join(ID_FILE), format!("{id}\n").as_bytes(), Durability::Synced)?;
        }
        fs::create_private_dir(&self.dir_of(id))?;
        fs::replace(
            &self.dir_of(id).join(ROOT_FILE),
            self.root.as_os_str().as_encoded_bytes(),
            Durability::Cached,
        )?;
        fs::replace(
            &self.of_path.join(KNOWN_FILE),
            &serde_json::to_vec(&KnownTeam { id, folder })?,
            Durability::Cached,
        )
    }

    fn folder(&self) -> Option<FileId> {
        FileId::of(&self.root.join(".team"))
    }

    /// The id of the `.team` that is here, if it was here before.
    fn known_id(&self) -> Option<Digest> {
        self.last_team_here().filter(|known| Some(known.folder) == self.folder()).map(|known| known.id)
    }

    /// Unless it has been seen elsewhere since.
    fn last_team_here(&self) -> Option<KnownTeam> {
        let known: KnownTeam =
            serde_json::from_slice(&std::fs::read(self.of_path.join(KNOWN_FILE)).ok()?).ok()?;
        (last_root(&self.dir_of(known.id))? == self.root).then_some(known)
    }

    /// The same for all who ask at once. A team that was here before may have moved, and keeps its own.
    fn unused_id(&self) -> Digest {
        self.ids().find(|id| !self.is_used(*id)).unwrap_or_default()
    }

    /// Of the teams that were made here, and have not been seen elsewhere since.
    pub fn state_dirs_seen_here(&self) -> Vec<PathBuf> {
        let used = self.ids().take_while(|id| self.is_used(*id)).map(|id| self.dir_of(id));
        used.filter(|dir| last_root(dir).is_some_and(|root| root == self.root)).collect()
    }

    /// The ids that teams made at this path get, in turn.
    fn ids(&self) -> impl Iterator<Item = Digest> {
        let first = Digest::of(self.root.as_os_str().as_encoded_bytes());
        std::iter::successors(Some(first), |id| Some(Digest::of(id.to_string())))
    }

    fn is_used(&self, id: Digest) -> bool {
        team_files(&self.dir_of(id)).next().is_some()
    }

    fn dir_of(&self, id: Digest) -> PathBuf {
        self.of_path.with_file_name(id.to_string())
    }
}

fn read_id(root: &Path) -> Option<Digest> {
    fs::read_text(&root.join(ID_FILE), 64).ok()??.trim().to_owned().try_into().ok()
}

/// What in a state folder is a team's, as opposed to the path's.
fn team_files(dir: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| {
        let name = entry.file_name();
        let is_draft = name.as_encoded_bytes().starts_with(b".");
        !is_draft
            && ![trust::FILE, KNOWN_FILE, LOCK_FILE, RUN_LOCK_FILE].iter().any(|of_path| name == *of_path)
    })
}

fn last_root(state_dir: &Path) -> Option<PathBuf> {
    Some(OsString::from_vec(std::fs::read(state_dir.join(ROOT_FILE)).ok()?).into())
}

/// The project whose member's checkout this folder is in, if it is in one.
pub(super) fn project_of_checkout(dir: &Path) -> Option<PathBuf> {
    let is_checkouts = |dir: &&Path| {
        dir.ends_with(CHECKOUTS_DIR) && dir.ancestors().nth(2).is_some_and(|dir| dir.ends_with("team-lead"))
    };
    last_root(dir.ancestors().filter(is_checkouts).last()?.parent()?)
}
