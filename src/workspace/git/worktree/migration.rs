//! Format 1 had linked worktrees inside the project. One is moved out as it lies, ignored files and all.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Head, OpenWorktree, Place, Unfinished, Worktree, submodules};
use crate::os::crash;
use crate::os::fs::{self, Draft, Durability, write_error};
use crate::os::sandbox::Confinement;
use crate::workspace::CommandEnd;
use crate::workspace::git::borrowing::Borrower;

impl Worktree {
    pub fn is_linked_worktree(&self) -> bool {
        !self.link.is_symlink() && self.link.join(".git").is_file()
    }
}

impl OpenWorktree<'_> {
    /// Each step can be done again, so it goes on from wherever a kill has left it.
    pub(super) async fn migrate(&mut self) -> Result<()> {
        let Worktree { top, link, .. } = self.worktree;
        let admin = match self.state.unfinished.clone() {
            Some(Unfinished::Migrating(admin)) => self.repo.git_dir.join("worktrees").join(admin),
            _ => {
                // Only its name counts: the project may have moved, and a member could write the pointer.
                let pointer = fs::read_text(&link.join(".git"), 4096)?.unwrap_or_default();
                let name = Path::new(pointer.trim_end()).file_name().unwrap_or_default();
                let admin = self.repo.git_dir.join("worktrees").join(name);
                ensure!(
                    admin.join("HEAD").exists(),
                    "{} is no longer a git worktree; move it away",
                    link.display()
                );
                self.begin(Unfinished::Migrating(name.into()))?;
                admin
            }
        };
        self.move_out().await?;
        crash::point("migrate.moved");

        if admin.join("HEAD").exists() {
            self.convert(&admin).await?;
            self.write_state()?;
            // Without HEAD the rest is no worktree to git, and its branch is free.
            std::fs::remove_file(admin.join("HEAD")).map_err(|error| write_error(&admin, error))?;
        }
        fs::remove_tree(&admin)?;
        fs::link(link, top)?;
        self.state.lender = None;
        self.finish()
    }

    async fn move_out(&self) -> Result<()> {
        let Worktree { top, link, home, .. } = self.worktree;
        if !top.exists() && std::fs::rename(link, top).is_err() {
            // The state folder is on another file system.
            let draft = home.join("migrating");
            fs::remove_tree(&draft)?;
            let mut copy = self.shell().command("cp", home)?;
            copy.arg("-a").arg(link).arg(&draft);
            let mut said = Vec::new();
            let running = self.shell().start_piped(copy, &Confinement::FullAccess)?;
            let end = running
                .finish(super::LOCK_PATIENCE, |bytes| said.extend(bytes.iter().take(1000 - said.len())))
                .await;
            ensure!(
                end == CommandEnd::Code(0),
                "cannot copy {} to {}: {}",
                link.display(),
                top.display(),
                String::from_utf8_lossy(&said)
            );
            std::fs::rename(&draft, top).map_err(|error| write_error(top, error))?;
            self.sync_files()?;
        }
        if link.is_symlink() { Ok(()) } else { fs::remove_tree(link) }
    }

    async fn convert(&mut self, admin: &Path) -> Result<()> {
        let old = self.repo.git.clone().with("GIT_DIR", admin);
        let head = Head { branch: old.branch().await?, commit: old.head().await? };
        let dot_git = self.worktree.top.join(".git");
        if dot_git.is_file() {
            std::fs::remove_file(&dot_git).map_err(|error| write_error(&dot_git, error))?;
        }
        fs::remove_tree(&dot_git)?;
        Borrower { git: &self.git, user: self.repo }.init().await?;
        self.set_head(&head).await?;
        for name in ["index", "MERGE_HEAD"] {
            if let Some(file) = fs::if_present(File::open(admin.join(name)))? {
                Draft::write(&dot_git.join(name), file, Durability::Synced)?.commit()?;
            }
        }
        if self.git.attempt(&["ls-files", "--stage", ".gitmodules"], b"").await?.code != 0 {
            // It was a split index, whose other half is not here.
            std::fs::remove_file(dot_git.join("index"))?;
            self.git.run(&["read-tree", &head.commit]).await?;
        }
        // All work was committed before this marker was made, and the checkout was left half done.
        if admin.join("team-in-flux").exists() || !admin.join("team-checked-out").exists() {
            self.git.run(&["reset", "--quiet", "--hard"]).await?;
            self.git.run(&["clean", "--quiet", "-fd"]).await?;
        }
        for (path, commit) in self.git.submodules().await? {
            if std::fs::read_dir(self.worktree.top.join(&path))
                .is_ok_and(|mut entries| entries.next().is_none())
            {
                submodules::check_out(&self.git, self.repo, &path, &commit).await?;
            }
        }

        self.state.is_set_up = admin.join("team-set-up").exists();
        let Some(branch) = fs::read_text(&admin.join("team-place"), 4096)? else { return Ok(()) };
        let work = self.repo.owner_of(&branch).map(|owner| owner.work).unwrap_or_default();
        self.state.exported = self.repo.git.commit_id(&format!("refs/heads/{branch}")).await?;
        let place = Place { branch, work };
        self.repo.set_owner(&place.branch, &self.worktree.as_owner(&place))?;
        self.state.place = Some(place);
        Ok(())
    }
}
