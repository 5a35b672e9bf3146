//! What a checkout needs that git does not track: hooks, the files of `worktree.copy`, and Node's packages.

use std::path::{Component, PathBuf};

use anyhow::Result;

use super::{OpenWorktree, Worktree, submodules};
use crate::config;
use crate::workspace::Git;
use crate::workspace::counterparts::{Counterparts, copy_missing, link_node_modules};
use crate::workspace::git::borrowing::Borrower;

impl OpenWorktree<'_> {
    /// Follows what the user has changed in their repository and installed in their project.
    pub(super) async fn refresh(&self) -> Result<()> {
        Borrower { git: &self.git, user: self.repo }.refresh().await?;
        link_node_modules(&self.worktree.counterparts(), &self.worktree.home)
    }

    pub(super) async fn borrow_again(&self) -> Result<()> {
        self.refresh().await?;
        submodules::borrow_again(&self.git, self.repo).await
    }

    /// Before `setup` runs. What is copied is no more the member's work than what `setup` makes.
    pub async fn furnish(&mut self, copied: &[PathBuf]) -> Result<()> {
        link_node_modules(&self.worktree.counterparts(), &self.worktree.home)?;
        self.with_hooks().await?;
        for path in copied {
            copy_missing(&self.worktree.counterparts(), &self.repo.prefix.join(path))?;
        }
        Ok(())
    }

    /// Whether `setup` last ran on other manifests or lock files than these.
    pub async fn has_new_dependencies(&self) -> Result<bool> {
        Ok(self.state.dependencies != Some(self.git.dependencies().await?))
    }

    /// All work has to be committed. If we die before it is finished, the next opening runs `setup`.
    pub fn begin_set_up_again(&mut self) -> Result<()> {
        self.state.is_set_up = false;
        self.write_state()
    }

    /// `has_run` is false if there is no `setup`, or it failed.
    pub async fn finish_set_up(&mut self, has_run: bool) -> Result<()> {
        self.state.dependencies = if has_run { Some(self.git.dependencies().await?) } else { None };
        self.note_leftovers().await?;
        self.state.furnished.clone_from(&self.state.leftovers);
        self.state.is_set_up = true;
        self.write_state()
    }

    /// A git that runs the user's hooks, whatever the member has set. Hooks that cannot be confined do not run.
    pub(super) async fn with_hooks(&mut self) -> Result<Git> {
        let configured = self.repo.users_setting("core.hooksPath", "--type=path").await?;
        let mut hooks = configured.map_or_else(|| self.repo.git_dir.join("hooks"), PathBuf::from);
        let mut git = self.git.clone();
        if hooks.is_relative() && hooks.components().all(|part| part != Component::ParentDir) {
            // husky looks for programs in `./node_modules/.bin`, and not above it as npm does.
            let (programs, users) =
                (self.worktree.home.join("node_modules/.bin"), config::variable("PATH").unwrap_or_default());
            let path = self.worktree.counterparts().redirect(&users).unwrap_or(users.into());
            let folders =
                programs.is_dir().then_some(programs).into_iter().chain(std::env::split_paths(&path));
            git = git.with("PATH", std::env::join_paths(folders).unwrap_or(path.clone()));
            // husky keeps the part that git calls in an ignored folder.
            for copy in copy_missing(&self.worktree.counterparts(), &hooks)? {
                self.count_as_leftover(&copy);
            }
            self.write_state()?;
        } else {
            hooks = self.repo.top.join(hooks);
        }
        Ok(if git.confinement.is_unavailable() { git } else { Git { hooks, ..git } })
    }
}

impl Worktree {
    pub fn counterparts(&self) -> Counterparts<'_> {
        Counterparts { users: &self.repo.top, members: &self.top, prefix: &self.repo.prefix }
    }
}
