//! Finding a team, and the paths that several modules share. Other files have theirs beside their format.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::identity;
use super::identity::Identity;
use super::ids::ActionId;
use super::named_teams::{NAMED_TEAMS, split_home};
use crate::config;
use crate::config::{Name, TeamName, invalid};
use crate::os::fs;
use crate::os::fs::write_error;
use crate::text::Digest;

#[derive(Clone, Debug)]
pub struct Team {
    root: PathBuf,
    name: TeamName,
    /// Holds `.team`, `.tasks` and `.worktrees`. It is the root, unless the team has a name.
    home: PathBuf,
    state: PathBuf,
}

impl Team {
    /// The project in `dir`, else the nearest one at or above the current folder. Creates nothing.
    pub fn find(dir: Option<&Path>, name: Option<TeamName>) -> Result<Self> {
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
        let (root, found) = split_home(root.unwrap_or(&here));
        let from_environment = || config::variable(TeamName::VARIABLE).map(|name| name.parse());
        let name = name.map(Ok).or_else(from_environment).transpose();
        let name = name.map_err(|problem| invalid(format!("{}: {problem}", TeamName::VARIABLE)))?;
        Self::in_project(root, name.unwrap_or(found))
    }

    pub fn in_project(root: &Path, name: TeamName) -> Result<Self> {
        let home = name.own().map_or(root.to_owned(), |name| root.join(NAMED_TEAMS).join(name.as_str()));
        let state = Identity::new(&home, config::state_dir(&home)?).state_dir()?;
        Ok(Self { root: root.to_owned(), name, home, state })
    }

    /// The same team, after the folder that holds its `.team` has moved.
    pub fn at(&self, home: &Path) -> Self {
        Self { root: split_home(home).0.to_owned(), home: home.to_owned(), ..self.clone() }
    }

    pub fn name(&self) -> &TeamName {
        &self.name
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Whether anything was ever done in it. The default team's folder also holds the named ones.
    pub fn exists(&self) -> bool {
        self.roster().exists() || self.inbox_dir().exists() || self.tasks_dir().exists()
    }

    /// Has another process of ours serve this team.
    pub fn select_in(&self, command: &mut Command) {
        command.arg("-C").arg(&self.root).env_remove(TeamName::VARIABLE);
        command.args(self.name.own().into_iter().flat_map(|name| ["-t", name.as_str()]));
    }

    /// Makes whatever is missing of the team's folders.
    pub fn create(&self) -> Result<()> {
        if self.name.own().is_some() {
            self.make_home()?;
        }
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
        self.home.join(".team")
    }

    pub fn roster(&self) -> PathBuf {
        self.home.join(".team/config.json")
    }

    pub fn events(&self) -> PathBuf {
        self.home.join(".team/events.jsonl")
    }

    pub fn inbox_dir(&self) -> PathBuf {
        self.home.join(".team/inbox")
    }

    pub fn inbox(&self, name: &Name) -> PathBuf {
        self.home.join(format!(".team/inbox/{name}.jsonl"))
    }

    pub fn member_dir(&self, name: &Name) -> PathBuf {
        self.home.join(format!(".team/members/{name}"))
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

    /// `server` has to be safe in a file's name.
    pub fn mcp_log(&self, name: &Name, server: &str) -> PathBuf {
        self.member_dir(name).join(format!("mcp-{server}.log"))
    }

    /// The reply that is arriving now, for whoever is attached.
    pub fn stream(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("stream.txt")
    }

    /// The journal of one call of the `subagent` tool.
    pub fn subagent_journal(&self, name: &Name, call: &ActionId) -> PathBuf {
        self.member_dir(name).join(format!("subagent-{}.jsonl", Digest::of(&call.0)))
    }

    pub fn archive_dir(&self) -> PathBuf {
        self.dir().join("archive")
    }

    pub fn ready_dir(&self) -> PathBuf {
        self.home.join(".team/ready")
    }

    pub fn lookout_lock(&self) -> PathBuf {
        self.home.join(".team/lookout.lock")
    }

    pub fn output_dir(&self, name: &Name) -> PathBuf {
        self.member_dir(name).join("output")
    }

    /// A member's `TMPDIR`. Outside the project, so that what is built there finds no project above it.
    pub fn temp_dir(&self, name: &Name) -> PathBuf {
        std::env::temp_dir().join(format!("team-{}-{name}", self.id()))
    }

    pub fn tasks_dir(&self) -> PathBuf {
        self.home.join(".tasks")
    }

    pub fn worktrees_dir(&self) -> PathBuf {
        self.home.join(".worktrees")
    }

    /// Where the members' checkouts are. `.worktrees/` only has links to them.
    pub fn checkouts_dir(&self) -> PathBuf {
        self.state.join(identity::CHECKOUTS_DIR)
    }

    /// From the project's root.
    pub fn checkout_link(&self, name: &Name) -> PathBuf {
        let link = self.worktrees_dir().join(name.as_str());
        link.strip_prefix(&self.root).unwrap_or(&link).to_owned()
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
        let of_path = Digest::of(self.home.as_os_str().as_encoded_bytes());
        Identity::new(&self.home, self.state.with_file_name(of_path.to_string()))
    }

    pub fn state_dir(&self) -> &Path {
        &self.state
    }

    /// Held by the `run` whose goal the team has. It is needed before the team exists, and goes by its path.
    pub fn run_lock(&self) -> Result<PathBuf> {
        let dir = config::state_dir(&self.home)?;
        fs::create_private_dir(&dir)?;
        Ok(dir.join(identity::RUN_LOCK_FILE))
    }

    /// What has been packed for runners. It is only a cache.
    pub fn parcels_dir(&self) -> PathBuf {
        self.state.join("parcels")
    }

    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger.jsonl")
    }

    pub fn approvals(&self) -> PathBuf {
        self.state.join("approvals.jsonl")
    }

    /// What the user has been told is left out of their other agents' files.
    pub fn omissions(&self) -> PathBuf {
        self.state.join("omissions.json")
    }

    pub fn omissions_lock(&self) -> PathBuf {
        self.state.join("omissions.lock")
    }

    /// What no file tool may write, whatever the permissions.
    pub fn protected(&self) -> Vec<PathBuf> {
        let states = self.state.parent().unwrap_or(&self.state).to_owned();
        [".team", ".tasks", "team.toml"].iter().map(|name| self.root.join(name)).chain([states]).collect()
    }
}

#[cfg(test)]
impl Team {
    pub fn temporary() -> (tempfile::TempDir, Self) {
        let dir = tempfile::tempdir().unwrap();
        let team = Self {
            root: dir.path().join("project"),
            name: TeamName::default(),
            home: dir.path().join("project"),
            state: dir.path().join("state").join(Digest::of("test").to_string()),
        };
        team.create().unwrap();

        (dir, team)
    }
}
