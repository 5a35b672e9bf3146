//! Where everything is.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::path::PathBuf;

use anyhow::Result;

use crate::config;
use crate::config::Name;
use crate::config::invalid;
use crate::config::trust;
use crate::os::fs;
use crate::os::fs::write_error;

#[derive(Clone, Debug)]
pub struct Team {
    root: PathBuf,
    state: PathBuf,
}

impl Team {
    /// The project in `dir`, else the nearest one at or above the current folder. Creates nothing.
    pub fn find(dir: Option<&Path>) -> Result<Self> {
        let start = dir.unwrap_or(Path::new("."));
        let here = start.canonicalize().and_then(|here| here.join(".").metadata().map(|_| here));
        let here = here.map_err(|error| {
            invalid(format!("cannot open the project folder {}: {error}", start.display()))
        })?;
        let is_root = |dir: &&Path| dir.join(".team").is_dir() || dir.join("team.toml").is_file();
        // A member's checkout has a copy of team.toml, but is no project of its own.
        let worktrees = here.ancestors().filter(|dir| dir.ends_with(".worktrees"));
        let above_worktree = worktrees.filter_map(Path::parent).find(|dir| dir.join(".team").is_dir());
        let nearest = || here.ancestors().find(is_root);
        let root = if dir.is_some() { None } else { above_worktree.or_else(nearest) };
        let root = root.unwrap_or(&here).to_owned();
        Ok(Self { state: config::state_dir(&root)?, root })
    }

    /// Makes whatever is missing of the team's folders.
    pub fn create(&self) -> Result<()> {
        if !self.dir().exists() {
            // A deleted team's approvals and spending must not bind a new one. Trust stays.
            let stale = std::fs::read_dir(&self.state).into_iter().flatten().flatten();
            for entry in stale.filter(|entry| entry.file_name() != trust::FILE) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        if !self.member_dir(&Name::user()).exists() {
            for dir in [self.dir(), self.inbox_dir(), self.member_dir(&Name::lead())] {
                fs::create_private_dir(&dir)?;
            }
            let private = std::fs::set_permissions(self.dir(), Permissions::from_mode(0o700));
            private.map_err(|error| write_error(&self.dir(), error))?;
            Self::create_ignored(&self.dir())?;
            // Last, because it says that the rest is there.
            fs::create_private_dir(&self.member_dir(&Name::user()))?;
            fs::sync(&self.dir())?;
        }
        Self::create_ignored(&self.tasks_dir())
    }

    /// Makes a folder that git ignores without an entry in the project's own `.gitignore`.
    pub fn create_ignored(dir: &Path) -> Result<()> {
        let ignore = dir.join(".gitignore");
        if ignore.metadata().is_ok_and(|meta| meta.len() > 0) {
            return Ok(());
        }
        std::fs::create_dir_all(dir)
            .and_then(|()| std::fs::write(&ignore, "*\n"))
            .map_err(|error| write_error(&ignore, error))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn dir(&self) -> PathBuf {
        self.root.join(".team")
    }

    pub fn roster(&self) -> PathBuf {
        self.root.join(".team/config.json")
    }

    pub fn events(&self) -> PathBuf {
        self.root.join(".team/events.jsonl")
    }

    pub fn inbox_dir(&self) -> PathBuf {
        self.root.join(".team/inbox")
    }

    pub fn inbox(&self, name: &Name) -> PathBuf {
        self.root.join(format!(".team/inbox/{name}.jsonl"))
    }

    pub fn member_dir(&self, name: &Name) -> PathBuf {
        self.root.join(format!(".team/members/{name}"))
    }

    pub fn journal(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("journal.jsonl")
    }

    pub fn life_lock(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("life.lock")
    }

    pub fn stderr_log(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("stderr.log")
    }

    /// The reply that is arriving now, for whoever is attached.
    pub fn stream(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("stream.txt")
    }

    /// The task that the supervisor suggests to an idle member.
    pub fn offer(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("offer")
    }

    pub fn output_dir(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("output")
    }

    /// A member's `TMPDIR`. Outside the project, so that what is built there finds no project above it.
    pub fn temp_dir(&self, name: &Name) -> PathBuf {
        let project = self.state.file_name().unwrap_or_default().to_string_lossy();
        std::env::temp_dir().join(format!("team-{project}-{name}"))
    }

    pub fn tasks_dir(&self) -> PathBuf {
        self.root.join(".tasks")
    }

    pub fn worktrees_dir(&self) -> PathBuf {
        self.root.join(".worktrees")
    }

    pub fn state_dir(&self) -> &Path {
        &self.state
    }

    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger.jsonl")
    }

    pub fn approvals(&self) -> PathBuf {
        self.state.join("approvals.jsonl")
    }

    /// What no file tool may write, whatever the permissions.
    pub fn protected(&self) -> Vec<PathBuf> {
        let states = self.state.parent().unwrap_or(&self.state).to_owned();
        vec![self.dir(), self.tasks_dir(), self.root.join("team.toml"), states]
    }
}

#[cfg(test)]
impl Team {
    pub fn temporary() -> (tempfile::TempDir, Self) {
        let dir = tempfile::tempdir().unwrap();
        let team = Self { root: dir.path().join("project"), state: dir.path().join("state") };
        team.create().unwrap();
        fs::create_private_dir(&team.state).unwrap();
        (dir, team)
    }
}
