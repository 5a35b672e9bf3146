//! The member's workspace: the project itself, or a worktree that is brought up to date on use.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Member;
use crate::config;
use crate::config::{Permissions, WorkspaceMode, invalid};
use crate::os::fs::repository_top;
use crate::os::sandbox::Confinement;
use crate::store::alerts;
use crate::store::alerts::Concern;
use crate::store::ids::ActionId;
use crate::store::task::Task;
use crate::team::worktrees::Worktrees;
use crate::workspace::git::follow::Tip;
use crate::workspace::git::worktree::{OpenWorktree, Opening, Place, Worktree};
use crate::workspace::{Bounds, CommandEnd, Shell, ShellCommand, editable};

#[derive(Default)]
pub struct Checkout {
    worktree: OnceCell<(Worktrees, Worktree)>,
    /// Whether this process has made it whole and set it up.
    is_prepared: Cell<bool>,
    /// The tip that it last took in, outside a task.
    followed: RefCell<Option<Tip>>,
    /// Or calls that run side by side would each prepare it.
    preparing: tokio::sync::Mutex<()>,
}

impl Member {
    pub fn bounds(&self) -> Bounds {
        let root = self.team.root();
        let worktree = self.checkout.worktree.get().map(|(_, worktree)| worktree);
        let enclosing =
            || repository_top(root).into_iter().flat_map(|top| git_dirs(top.join(".git"))).collect();
        Bounds {
            root: root.to_owned(),
            workspace: worktree.map_or_else(|| root.to_owned(), Worktree::dir),
            temp: self.team.temp_dir(self.name()),
            extra: self.settings.writable.clone(),
            git: worktree.map_or_else(enclosing, |worktree| vec![worktree.top().to_owned()]),
            protected: self.team.protected(),
            dotenv: None,
            secrecy: self.secrecy(),
        }
    }

    /// The folder to work in. A worktree is put on the branch of the member's task first.
    pub async fn workspace(&self) -> Result<PathBuf> {
        let Some((worktrees, worktree)) = self.worktree().await? else {
            return Ok(self.team.root().to_owned());
        };
        let _preparing = self.checkout.preparing.lock().await;
        let place = self.place(worktrees, worktree)?;
        let is_ready = self.checkout.is_prepared.get() && worktree.ready_place().as_ref() == Some(&place);
        let has_task = self.state().task_id().is_some();
        // A task that was sent back finds the checkout as it was when it landed.
        let is_sent_back = || worktree.unlanded_place().is_none() && self.held_task().is_some();
        let is_ready = is_ready && !(has_task && is_sent_back());
        if is_ready && has_task {
            return Ok(worktree.dir());
        }
        let tip = worktrees.catch_up().await?;
        if !is_ready || self.checkout.followed.borrow().as_ref() != Some(&tip) {
            Box::pin(self.go_to(worktrees, worktree, &place, &tip)).await?;
            self.checkout.followed.replace(Some(tip).filter(|_| !has_task));
        }
        Ok(worktree.dir())
    }

    /// Makes the member's checkout, so that a set-up that cannot work is found before a model is paid.
    pub async fn prepare_workspace(&self) -> Result<()> {
        let Some((worktrees, worktree)) = self.worktree().await? else { return Ok(()) };
        if !self.checkout.is_prepared.get() {
            Box::pin(self.with_checkout(worktrees, worktree, async |open| self.set_up(worktree, open).await))
                .await?;
        }
        Ok(())
    }

    /// `None` in a shared workspace.
    pub async fn worktree(&self) -> Result<Option<&(Worktrees, Worktree)>> {
        if self.settings.workspace == WorkspaceMode::Shared {
            return Ok(None);
        }
        if self.checkout.worktree.get().is_none() {
            let worktrees = Worktrees::find(&self.team, &self.shell).await?;
            let worktree = worktrees.of(self.name());
            self.checkout.worktree.get_or_init(|| (worktrees, worktree));
        }
        Ok(self.checkout.worktree.get())
    }

    /// What a reply still does for a task that was taken away must not count as other work.
    fn place(&self, worktrees: &Worktrees, worktree: &Worktree) -> Result<Place> {
        let Some(id) = self.state().task_id() else { return Ok(worktrees.own_place(self.name())) };
        let held = Task::read(&self.team, id).ok().filter(|task| task.is_held_by(self.name()));
        let present =
            worktree.last_place().filter(|place| place.branch == worktrees.repo.branches.task(id.0));
        match (held, present) {
            (Some(task), None) => Ok(worktrees.task_place(&task)),
            (Some(task), Some(_)) if task.work_id.is_some() => Ok(worktrees.task_place(&task)),
            (_, Some(present)) => Ok(present),
            (None, None) => bail!("task {id} is no longer yours. Do no more on it"),
        }
    }

    pub(super) async fn with_checkout<T>(
        &self,
        worktrees: &Worktrees,
        worktree: &Worktree,
        work: impl AsyncFnOnce(&mut OpenWorktree) -> Result<T>,
    ) -> Result<T> {
        // Hooks may download what they need.
        self.open_network()?;
        let opening = Opening {
            shell: &self.shell,
            confinement: self.bounds().confinement_of_git(self.upkeep_permissions()),
            is_in_use: self.jobs.is_any_running(),
            tell: &|set_aside| worktrees.tell(set_aside),
        };
        work(&mut worktree.open(opening).await?).await
    }

    /// Even a member that only reads needs its checkout kept current.
    fn upkeep_permissions(&self) -> Permissions {
        self.base_permissions().max(Permissions::Sandbox)
    }

    async fn go_to(
        &self,
        worktrees: &Worktrees,
        worktree: &Worktree,
        place: &Place,
        tip: &Tip,
    ) -> Result<()> {
        let task = self.state().task_id();
        self.jobs.end_those_of_lost_tasks(task).await;
        // Before our own lock is taken, or two members that swap tasks would wait for each other.
        worktrees.collect(place, tip).await?;
        let has_task = task.is_some();
        let is_rework =
            task.and_then(|id| Task::read(&self.team, id).ok()).is_some_and(|task| !task.commits.is_empty());
        let has_begun = self.state().protocol.task.as_ref().is_some_and(|held| held.steps > 1);
        self.with_checkout(worktrees, worktree, async |open| {
            self.set_up(worktree, open).await?;
            if open.place() != Some(place) {
                // Where work outside a task cannot land, it goes into the task that the member takes up.
                let brings_own_work = self.settings.review.is_some() && has_task;
                open.switch(place, tip, brings_own_work).await?;
                alerts::clear(&self.team, |about| *about == Concern::Branch(place.branch.clone()))?;
            }
            if !has_task || (is_rework && !has_begun) {
                open.follow(tip).await?;
            }
            if self.held_task().is_some() {
                open.mark_unlanded()?;
            }
            if open.take_loss()? {
                self.warn(format_args!(
                    "the checkout of {} was gone, and with it any work that was not on a branch",
                    self.name()
                ));
                ensure!(!has_begun, "this call was not run: your checkout was gone, and had to be made again. Your changes may be lost, so look at the files before you go on");
            }
            Ok(())
        })
        .await
    }

    async fn set_up(&self, worktree: &Worktree, open: &mut OpenWorktree<'_>) -> Result<()> {
        open.link()?;
        if !open.is_set_up() {
            open.furnish(&self.settings.worktree.copy).await?;
            if let Some(failure) = self.run_setup(open.shell(), &worktree.dir()).await? {
                return Err(invalid(format!("{failure}\nCorrect it in team.toml")));
            }
            open.finish_set_up(self.settings.worktree.setup.is_some()).await?;
        }
        if !self.checkout.is_prepared.get() {
            let confinement = &self.bounds().confinement_of_git(self.upkeep_permissions());
            if confinement.is_unavailable() {
                self.warn("there is no Landlock or bubblewrap here, so git's hooks do not run as work lands. permissions = \"full\" runs them");
            }
            self.redirect_to(worktree, confinement).await?;
            self.checkout.is_prepared.set(true);
        }
        Ok(())
    }

    /// So that no hook or check passes on the packages of other manifests. Runners see to that themselves.
    /// Returns what `setup` said, if it failed.
    pub(super) async fn set_up_again(
        &self,
        open: &mut OpenWorktree<'_>,
        dir: &Path,
    ) -> Result<Option<String>> {
        let is_ours = self.settings.worktree.setup.is_some() && self.settings.runners.is_empty();
        if !is_ours || !open.has_new_dependencies().await? {
            return Ok(None);
        }
        open.begin_set_up_again()?;
        let failure = self.run_setup(open.shell(), dir).await?;
        open.finish_set_up(failure.is_none()).await.map(|()| failure)
    }

    async fn run_setup(&self, shell: &Shell, dir: &Path) -> Result<Option<String>> {
        let Some(script) = &self.settings.worktree.setup else { return Ok(None) };
        let mut output = self.capture(&ActionId("setup".into()));
        let confinement = &self.confinement(self.upkeep_permissions())?;
        let hints = self.hints(confinement)?;
        let command = ShellCommand { script, dir, confinement, timeout: self.settings.check_timeout.0 };
        let end = shell.run(&command, |bytes| output.push(bytes)).await?;
        let output = output.finish();
        let failure = || {
            format!(
                "worktree.setup `{script}` failed ({end}):\n{output}{}",
                hints.after(&output, end).for_model
            )
        };
        Ok((end != CommandEnd::Code(0)).then(failure))
    }

    /// Has commands find the member's code where the user's environment leads to the user's.
    async fn redirect_to(&self, worktree: &Worktree, confinement: &Confinement) -> Result<()> {
        let checkouts = worktree.counterparts();
        let editable = editable::find(&self.shell, confinement, &checkouts).await?;
        if let Some(package) = editable.stuck.first() {
            let problem = format!(
                "{} is an editable install that imports your checkout, so checks would test your code and not the member's",
                package.display()
            );
            if self.settings.worktree.setup.is_none() {
                return Err(invalid(format!(
                    "{problem}. Have `worktree.setup` make an environment in each checkout, and `check` use it"
                )));
            }
            self.warn(format_args!("{problem}, unless they use an environment that `worktree.setup` makes"));
        }

        for name in ["PATH", "NODE_PATH", "PYTHONPATH"] {
            let users = config::variable(name);
            let mut list = users.as_ref().and_then(|list| checkouts.redirect(list));
            if name == "PYTHONPATH" && !editable.python_path.is_empty() {
                let rest = list.or(users.map(Into::into));
                let folders =
                    rest.iter().flat_map(std::env::split_paths).chain(editable.python_path.iter().cloned());
                list =
                    Some(std::env::join_paths(folders).context("a checkout's path cannot be in PYTHONPATH")?);
            }
            if let Some(list) = list {
                self.shell.set_variable(name, list);
            }
        }
        Ok(())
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
