//! The member's workspace: the project itself, or a worktree that is brought up to date on use.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Member;
use crate::config::{Name, Permissions, WorkspaceMode};
use crate::os::sandbox::Confinement;
use crate::store::ids::ActionId;
use crate::store::member_lock;
use crate::store::task::{Task, TaskId};
use crate::workspace::git::landing::{Landing, Refusal};
use crate::workspace::git::repo::Repo;
use crate::workspace::git::worktree::{Worktree, task_branch};
use crate::workspace::{Bounds, CommandEnd, Git, Host, ShellCommand};

#[derive(Default)]
pub struct Checkout {
    worktree: OnceCell<Worktree>,
    /// False when a git of ours may have been killed: at a start, and after a call that was dropped.
    is_sound: Cell<bool>,
    /// The instruction for which the team's branch last took in the user's commits.
    followed_at: Cell<Option<u64>>,
}

impl Member {
    pub fn bounds(&self) -> Bounds {
        let root = self.team.root();
        let worktree = self.checkout.worktree.get();
        let enclosing = || {
            root.ancestors()
                .map(|dir| dir.join(".git"))
                .find(|git| git.exists())
                .into_iter()
                .flat_map(git_dirs)
                .collect()
        };
        Bounds {
            root: root.to_owned(),
            workspace: worktree.map_or_else(|| root.to_owned(), Worktree::dir),
            temp: self.team.temp_dir(self.name()),
            extra: self.settings.writable.clone(),
            git: worktree.map_or_else(enclosing, Worktree::git_paths),
            protected: self.team.protected(),
        }
    }

    /// The folder to work in. A worktree is made, and put on the branch of the member's task.
    pub async fn workspace(&self) -> Result<PathBuf> {
        Ok(self.worktree().await?.map_or_else(|| self.team.root().to_owned(), Worktree::dir))
    }

    fn git<'a>(&'a self, worktree: &'a Worktree) -> Git<'a> {
        // Even a member that only reads needs its checkout kept current.
        let permissions = self.base_permissions().max(Permissions::Sandbox);
        match self.bounds().confinement(permissions) {
            Confinement::Unavailable => Git::trusted(&self.shell, worktree.top()),
            confinement => worktree.git(&self.shell, confinement),
        }
    }

    async fn worktree(&self) -> Result<Option<&Worktree>> {
        if self.settings.workspace == WorkspaceMode::Shared {
            return Ok(None);
        }
        let worktree = match self.checkout.worktree.get() {
            Some(worktree) => worktree,
            None => {
                let repo = Repo::find(&self.shell, self.team.root()).await?;
                self.checkout
                    .worktree
                    .get_or_init(|| Worktree::new(repo, &self.team.worktrees_dir(), self.name()))
            }
        };
        let was_sound = self.checkout.is_sound.replace(false);
        if !worktree.is_ready() {
            self.set_up(worktree).await?;
        }
        let git = self.git(worktree);
        if !was_sound {
            worktree.recover(&git).await?;
        }
        let task = self.state().task_id();
        let branch = task.map_or_else(|| worktree.own_branch(), |task| task_branch(task.0));
        if !worktree.is_on(&branch) {
            for (name, other) in self.worktrees_on(worktree, &branch) {
                other
                    .hand_over(&self.shell, &branch, member_lock::holder(&self.team, &name).is_some())
                    .await?;
            }
            worktree.switch(&git, &branch).await?;
        }
        if task.is_none() {
            worktree.follow(&git).await?;
        }
        self.checkout.is_sound.set(true);
        Ok(Some(worktree))
    }

    /// Other members' worktrees that have `branch` checked out.
    fn worktrees_on(&self, own: &Worktree, branch: &str) -> Vec<(Name, Worktree)> {
        let mut worktrees = Worktree::all(&own.repo, &self.team.worktrees_dir());
        worktrees.retain(|(name, other)| name != self.name() && other.branch().as_deref() == Some(branch));
        worktrees
    }

    /// Each time the user gives the lead something new, the team's branch takes in their commits.
    pub async fn follow_user(&self) {
        let instruction = self.state().conversation.instruction_at;
        if !self.name().is_lead()
            || self.settings.workspace == WorkspaceMode::Shared
            || self.checkout.followed_at.replace(instruction) == instruction
        {
            return;
        }
        let (dir, patience) = (self.team.worktrees_dir(), self.settings.check_timeout.0 * 2);
        let caught_up = async {
            Repo::find(&self.shell, self.team.root()).await?.catch_up(&self.shell, &dir, patience).await
        };
        if let Err(error) = caught_up.await {
            self.warn(error);
        }
    }

    async fn set_up(&self, worktree: &Worktree) -> Result<()> {
        worktree.create(&self.shell).await?;
        worktree.copy_in(&self.settings.worktree.copy)?;
        if let Some(setup) = &self.settings.worktree.setup {
            let mut output = self.capture(&ActionId("setup".into()));
            let confinement = &self.bounds().confinement(self.base_permissions().max(Permissions::Sandbox));
            let timeout = self.settings.check_timeout.0;
            let command = ShellCommand { script: setup, dir: &worktree.dir(), confinement, timeout };
            let exit = self.shell.run(&command, |bytes| output.push(bytes)).await?;
            if exit != CommandEnd::Code(0) {
                let problem = format!(
                    "worktree.setup `{setup}` failed ({exit}); the user has to correct it in team.toml:\n{}",
                    output.finish()
                );
                self.warn(&problem);
                bail!(problem);
            }
        }
        worktree.mark_ready()
    }

    /// Lands what the member did outside any task. Returns the complaint if that fails.
    pub async fn land_own_work(&self, action: &ActionId) -> Result<Option<String>> {
        let has_worked = self.settings.workspace == WorkspaceMode::Worktree
            && self.team.worktrees_dir().join(self.name().as_str()).exists();
        if !has_worked || self.state().protocol.task.is_some() {
            return Ok(None);
        }
        let Some(worktree) = self.worktree().await? else { return Ok(None) };
        if !worktree.has_unlanded_work(&self.git(worktree)).await? {
            return Ok(None);
        }
        let landed = self
            .land(
                action,
                &format!("Land the work of {}", self.name()),
                format!("Member: {}", self.name()),
                None,
            )
            .await?;
        Ok(landed.err().map(|(Refusal::Conflict(complaint) | Refusal::Check(complaint))| complaint))
    }

    /// Fails if completing the task from here would leave work on its branch behind.
    pub async fn check_nothing_stranded(&self, task: TaskId) -> Result<()> {
        let Some(own) = self.worktree().await? else { return Ok(()) };
        let branch = task_branch(task.0);
        let mut stranded = own.repo.has_unlanded(&self.shell, &branch).await?;
        for (_, other) in self.worktrees_on(own, &branch) {
            stranded |= other.has_unlanded_work(&other.git_for_another(&self.shell)).await?;
        }
        if stranded {
            bail!(
                "{task} has work on {branch} that has not landed. Let its owner complete it, or set it to pending, claim it and complete it"
            );
        }
        Ok(())
    }
    /// Runs the checks, and in a worktree lands the work. Returns the files that it changed.
    pub async fn land(
        &self,
        action: &ActionId,
        subject: &str,
        trailer: String,
        task: Option<&Task>,
    ) -> Result<Result<Vec<PathBuf>, Refusal>> {
        let worktree = self.worktree().await?;
        // Any asking is done first: nobody may hold up the queue while a person thinks.
        let checks = self.permit_checks(action, task).await?;
        let Some(worktree) = worktree else {
            if let Some(complaint) = self.run_checks(&self.shell, action, &checks, self.team.root()).await? {
                return Ok(Err(Refusal::Check(complaint)));
            }
            let held =
                self.state().protocol.task.clone().filter(|held| Some(held.id) == task.map(|task| task.id));
            return Ok(Ok(held.into_iter().flat_map(|held| held.files).collect()));
        };
        let patience = self.settings.check_timeout.0 * 32;
        let landing =
            Landing { worktree, shell: &self.shell, git: self.git(worktree), subject, trailer, patience };
        self.checkout.is_sound.set(false);
        let check = async || self.run_checks(&self.shell, action, &checks, &worktree.dir()).await;
        let landed = landing.run(check).await?;
        self.checkout.is_sound.set(true);
        Ok(landed)
    }
}

/// The folders behind a `.git`, which in the user's own worktree or submodule is a pointer.
fn git_dirs(dot_git: PathBuf) -> Vec<PathBuf> {
    let follow = |from: &Path, file: PathBuf, prefix| {
        Some(from.join(std::fs::read_to_string(file).ok()?.trim_end().strip_prefix(prefix)?))
    };
    let Some(own) = dot_git.parent().and_then(|dir| follow(dir, dot_git.clone(), "gitdir: ")) else {
        return vec![dot_git];
    };
    // A shell can rewrite the pointer, so it counts only if the repository points back.
    let points_back = follow(&own, own.join("gitdir"), "").is_some_and(|back| back == dot_git);
    let common =
        own.parent().filter(|dir| dir.ends_with("worktrees")).and_then(Path::parent).filter(|_| points_back);
    common.map_or_else(Vec::new, |common| {
        vec![own.clone(), common.join("objects"), common.join("refs"), common.join("logs")]
    })
}
