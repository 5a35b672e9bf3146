//! One member's checkout: a repository of its own, outside the project. It is kept between tasks, so
//! that its build caches stay warm.
//!
//! A note beside it, out of the member's reach, says which step is under way. Whoever opens the
//! checkout next undoes a step that did not finish, so no half-written file passes for work.

mod furnishing;
pub mod landing;
mod leftovers;
mod migration;
mod moving;
mod objections;
mod saving;
mod stacking;
mod submodules;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::borrowing::Borrower;
use super::repo::{BranchOwner, Repo, SetAside, Tell};
use crate::config::Name;
use crate::os::fs::{self, Durability, FileId, MIB, write_error};
use crate::os::lock;
use crate::os::sandbox::Confinement;
use crate::text::Digest;
use crate::workspace::{Git, Shell};

pub use landing::{Refusal, TipMoved};

/// Its holder may be in a check.
const LOCK_PATIENCE: Duration = Duration::from_secs(3600);

pub struct Worktree {
    pub repo: Repo,
    member: Name,
    /// Holds the checkout, and what belongs to it but is not the member's to write.
    home: PathBuf,
    top: PathBuf,
    /// `.worktrees/NAME`.
    link: PathBuf,
}

/// A branch under `team/work/`, and whose work it is for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub branch: String,
    pub work: String,
}

pub struct Opening<'a> {
    pub shell: &'a Shell,
    pub confinement: Confinement,
    /// Whether a command of the member's may be running in the checkout.
    pub is_in_use: bool,
    pub tell: Tell<'a>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WorktreeState {
    unfinished: Option<Unfinished>,
    /// The member's own commit, while its branch also holds others' work that has not landed.
    #[serde(skip_serializing_if = "Option::is_none")]
    stacked_from: Option<String>,
    is_set_up: bool,
    /// The manifests and lock files that `setup` last ran on.
    dependencies: Option<Digest>,
    /// It had to be made again, and the member has not been told.
    was_lost: bool,
    /// The user's `.git`, by its path and by what it is.
    lender: Option<(Digest, FileId)>,
    place: Option<Place>,
    /// The place's branch in the user's repository, as we last left it.
    exported: Option<String>,
    /// The place's task is completed, so what changes from now on is not its work.
    has_landed: bool,
    /// Changed files that are nobody's work for as long as they stay as they are: path and stamp.
    leftovers: HashMap<Digest, Digest>,
    /// Those of them that may be a job's output.
    beside_job: HashSet<Digest>,
    /// What `copy` and `setup` made, which `git add -A` does not turn into work: path and stamp.
    furnished: HashMap<Digest, Digest>,
    /// The ignored files that the member has written, and has been told would not land.
    told_ignored: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Unfinished {
    Creating,
    /// From a linked worktree with this folder in the user's `.git`.
    Migrating(PathBuf),
    /// Files are on their way from `head` to this tree.
    Moving {
        head: Head,
        to: String,
    },
    /// All work is committed at `head`, and a hook or a check is running.
    Checking {
        head: Head,
        is_in_use: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    branch: Option<String>,
    commit: String,
}

/// A checkout that is locked and whole.
pub struct OpenWorktree<'a> {
    worktree: &'a Worktree,
    repo: &'a Repo,
    git: Git,
    state: WorktreeState,
    is_in_use: bool,
    tell: Tell<'a>,
}

impl Worktree {
    /// `homes` has a folder for each member, and `links` a symlink.
    pub fn new(repo: Repo, homes: &Path, links: &Path, member: &Name) -> Self {
        let home = fs::resolve(homes).unwrap_or(homes.to_owned()).join(member.as_str());
        // Tools such as Docker Compose name a project after its folder.
        let top = home.join(format!("work-{member}"));
        Self { repo, member: member.clone(), home, top, link: links.join(member.as_str()) }
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The project's folder in this checkout.
    pub fn dir(&self) -> PathBuf {
        self.top.join(&self.repo.prefix).components().collect()
    }

    pub fn exists(&self) -> bool {
        self.state_file().exists() || self.is_linked_worktree()
    }

    /// Unless its branch has gone to another member.
    pub fn last_place(&self) -> Option<Place> {
        self.read_state().ok()?.place.filter(|place| self.holds(place))
    }

    /// The same, unless its work has landed.
    pub fn unlanded_place(&self) -> Option<Place> {
        self.last_place().filter(|_| self.read_state().is_ok_and(|state| !state.has_landed))
    }

    /// Whether it borrows from the very repository that is here now.
    pub fn is_of_this_repository(&self) -> bool {
        self.read_state().is_ok_and(|state| state.lender.map(|(_, id)| id) == FileId::of(&self.repo.git_dir))
    }

    /// Where it can be worked in without being opened: whole, and still the holder of its branch.
    pub fn ready_place(&self) -> Option<Place> {
        let state = self.read_state().ok()?;
        let is_whole = state.unfinished.is_none()
            && state.stacked_from.is_none()
            && state.is_set_up
            && !state.was_lost
            && state.lender == self.lender();
        state.place.filter(|place| is_whole && self.is_borrower() && self.holds(place))
    }

    /// Not after `rm -rf .git; git init`.
    fn is_borrower(&self) -> bool {
        self.top.join(".git/objects/info/alternates").exists()
    }

    fn holds(&self, place: &Place) -> bool {
        self.repo.owner_of(&place.branch) == Some(self.as_owner(place))
    }

    fn as_owner(&self, place: &Place) -> BranchOwner {
        BranchOwner { work: place.work.clone(), holder: Some(self.member.clone()) }
    }

    fn lender(&self) -> Option<(Digest, FileId)> {
        let git_dir = &self.repo.git_dir;
        Some((Digest::of(git_dir.as_os_str().as_encoded_bytes()), FileId::of(git_dir)?))
    }

    fn state_file(&self) -> PathBuf {
        self.home.join("state.json")
    }

    fn read_state(&self) -> Result<WorktreeState> {
        let path = self.state_file();
        let Some(bytes) = fs::read_bytes(&path, 256 * MIB)? else { return Ok(WorktreeState::default()) };
        serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}; delete it", path.display()))
    }

    /// Waits until every git and check of an earlier opening is gone, and makes the checkout whole.
    pub async fn open<'a>(&'a self, opening: Opening<'a>) -> Result<OpenWorktree<'a>> {
        fs::create_private_dir(&self.home)?;
        let lock = lock::hold_when_free(&self.home.with_extension("lock"), LOCK_PATIENCE).await?;
        let git = Git::confined(&opening.shell.holding(lock), &self.top, opening.confinement);
        let mut open = OpenWorktree {
            worktree: self,
            repo: &self.repo,
            git: self.repo.with_identity(git).await?,
            state: self.read_state()?,
            is_in_use: opening.is_in_use,
            tell: opening.tell,
        };
        Box::pin(open.make_whole()).await?;
        Ok(open)
    }
}

impl OpenWorktree<'_> {
    async fn make_whole(&mut self) -> Result<()> {
        let worktree = self.worktree;
        let is_there = worktree.state_file().exists() && worktree.is_borrower();
        match &self.state.unfinished {
            Some(Unfinished::Migrating(_)) => self.migrate().await?,
            Some(Unfinished::Creating) => self.create().await?,
            None if !is_there && worktree.is_linked_worktree() => self.migrate().await?,
            _ if !is_there => self.create().await?,
            _ => {}
        }
        if !self.is_in_use {
            clear_locks(&worktree.top.join(".git"));
        }
        if self.state.lender != worktree.lender() {
            self.borrow_again().await?;
            self.state.lender = worktree.lender();
            self.write_state()?;
        }
        match self.state.unfinished.clone() {
            Some(Unfinished::Moving { head, to }) => self.undo_move(&head, &to).await?,
            Some(Unfinished::Checking { .. }) => self.end_checking().await.map(drop)?,
            _ => {}
        }
        self.unstack().await
    }

    async fn create(&mut self) -> Result<()> {
        let Worktree { top, link, .. } = self.worktree;
        if !matches!(self.state.unfinished, Some(Unfinished::Creating)) {
            if std::fs::read_dir(top).is_ok_and(|mut entries| entries.next().is_some()) {
                let folder = self.aside_folder()?;
                (self.tell)(SetAside::InFolder { folder: &folder, why: "its .git was deleted or replaced" })?;
                std::fs::rename(top, &folder).map_err(|error| write_error(&folder, error))?;
            }
            let was_lost = link.is_symlink() || self.worktree.state_file().exists();
            self.state = WorktreeState { was_lost, ..WorktreeState::default() };
            self.begin(Unfinished::Creating)?;
        }
        fs::remove_tree(top)?;
        std::fs::create_dir(top).map_err(|error| write_error(top, error))?;
        Borrower { git: &self.git, user: self.repo }.init().await?;
        let tip = self.repo.present_tip().await?.commit;
        self.git.run(&["read-tree", "--reset", "-u", &tip]).await?;
        self.set_head(&Head { branch: None, commit: tip }).await?;
        submodules::check_out_all(&self.git, self.repo).await?;
        self.state.lender = self.worktree.lender();
        self.sync_files()?;
        self.finish()
    }

    /// Lets people find the checkout from the project.
    pub fn link(&self) -> Result<()> {
        let dir = self.worktree.dir();
        std::fs::create_dir_all(&dir).map_err(|error| write_error(&dir, error))?;
        fs::link(&self.worktree.link, &self.worktree.top)
    }

    pub fn is_set_up(&self) -> bool {
        self.state.is_set_up
    }

    /// The place that it is at, unless its branch has gone to another member.
    pub fn place(&self) -> Option<&Place> {
        self.state.place.as_ref().filter(|place| self.worktree.holds(place))
    }

    /// Whether the checkout had to be made again. It says so once.
    pub fn take_loss(&mut self) -> Result<bool> {
        let was_lost = std::mem::take(&mut self.state.was_lost);
        if was_lost {
            self.write_state()?;
        }
        Ok(was_lost)
    }

    /// A shell whose commands keep the checkout locked until the last of them is gone.
    pub fn shell(&self) -> &Shell {
        &self.git.shell
    }

    fn begin(&mut self, step: Unfinished) -> Result<()> {
        self.state.unfinished = Some(step);
        self.write_state()
    }

    fn finish(&mut self) -> Result<()> {
        self.state.unfinished = None;
        self.write_state()
    }

    fn write_state(&self) -> Result<()> {
        fs::replace(&self.worktree.state_file(), &serde_json::to_vec(&self.state)?, Durability::Synced)
    }

    /// git syncs no checked-out file. After a power cut an empty one would look like an edit.
    fn sync_files(&self) -> Result<()> {
        let top = &self.worktree.top;
        File::open(top).and_then(|dir| Ok(nix::unistd::syncfs(dir)?)).map_err(|error| write_error(top, error))
    }

    async fn head(&self) -> Result<Head> {
        Ok(Head { branch: self.git.branch().await?, commit: self.git.head().await? })
    }

    /// It touches no file.
    async fn set_head(&self, head: &Head) -> Result<()> {
        let Some(branch) = &head.branch else {
            return self.git.run(&["update-ref", "--no-deref", "HEAD", &head.commit]).await.map(drop);
        };
        let name = format!("refs/heads/{branch}");
        self.git.run(&["update-ref", &name, &head.commit]).await?;
        self.git.run(&["symbolic-ref", "HEAD", &name]).await.map(drop)
    }
}

/// Those that a killed git has left. Only while nothing else runs in the repository.
fn clear_locks(git_dir: &Path) {
    let is_bulky = |entry: &ignore::DirEntry| {
        matches!(entry.file_name().to_str(), Some("objects" | "lfs" | "tags" | "hooks"))
    };
    let entries = ignore::WalkBuilder::new(git_dir)
        .standard_filters(false)
        .filter_entry(move |entry| !is_bulky(entry))
        .build();
    for entry in entries.flatten().filter(|entry| entry.path().extension().is_some_and(|end| end == "lock")) {
        let _ = std::fs::remove_file(entry.path());
    }
}
