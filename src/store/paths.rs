//! Where everything is.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::identity::{self, Identity};
use super::ids::ActionId;
use crate::config::{self, Name, invalid};
use crate::os::fs::{self, write_error};
use crate::text::Digest;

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
        let of_checkout = identity::project_of_checkout(&here);
        let nearest = || here.ancestors().find(is_root);
        let root = of_checkout
            .as_deref()
            .or_else(|| if dir.is_some() { None } else { above_worktree.or_else(nearest) });
        let root = root.unwrap_or(&here).to_owned();
        let state = Identity::new(&root, config::state_dir(&root)?).state_dir()?;
        Ok(Self { root, state })
    }

    /// The same team, after its project has moved.
    pub fn at(&self, root: &Path) -> Self {
        Self { root: root.to_owned(), state: self.state.clone() }
    }

    /// Makes whatever is missing of the team's folders.
    pub fn create(&self) -> Result<()> {
        fs::create_private_dir(&self.dir())?;
        self.identity().register(&self.state)?;
        fs::create_private_dir(&self.ready_dir())?;
        fs::create_private_dir(&self.inbox_dir())?;
        if !self.member_dir(&Name::user()).exists() {
            fs::create_private_dir(&self.member_dir(&Name::lead()))?;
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

    /// The journal of one call of the `subagent` tool.
    pub fn subagent_journal(&self, name: &Name, call: &ActionId) -> PathBuf {
        self.member_dir(name).join(format!("subagent-{}.jsonl", Digest::of(&call.0)))
    }

    pub fn ready_dir(&self) -> PathBuf {
        self.root.join(".team/ready")
    }

    pub fn lookout_lock(&self) -> PathBuf {
        self.root.join(".team/lookout.lock")
    }

    pub fn output_dir(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("output")
    }

    /// A member's `TMPDIR`. Outside the project, so that what is built there finds no project above it.
    pub fn temp_dir(&self, name: &Name) -> PathBuf {
        std::env::temp_dir().join(format!("team-{}-{name}", self.id()))
    }

    pub fn tasks_dir(&self) -> PathBuf {
        self.root.join(".tasks")
    }

    pub fn worktrees_dir(&self) -> PathBuf {
        self.root.join(".worktrees")
    }

    /// Where the members' checkouts are. `.worktrees/` only has links to them.
    pub fn checkouts_dir(&self) -> PathBuf {
        self.state.join(identity::CHECKOUTS_DIR)
    }

    /// Those of the teams that were last seen at this path before this one.
    pub fn earlier_checkouts_dirs(&self) -> Vec<PathBuf> {
        let earlier = self.identity().state_dirs_seen_here().into_iter().filter(|dir| *dir != self.state);
        earlier
            .map(|dir| dir.join(identity::CHECKOUTS_DIR))
            .filter(|dir| !Name::all_in(dir).is_empty())
            .collect()
    }

    /// It stays the same when the project moves.
    pub fn id(&self) -> String {
        self.state.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn identity(&self) -> Identity<'_> {
        let of_path = Digest::of(self.root.as_os_str().as_encoded_bytes());
        Identity::new(&self.root, self.state.with_file_name(of_path.to_string()))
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
        let team = Self {
            root: dir.path().join("project"),
            state: dir.path().join("state").join(Digest::of("test").to_string()),
        };
        team.create().unwrap();

        (dir, team)
    }
}
