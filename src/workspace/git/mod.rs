//! Calling the `git` program.

pub mod catch_up;
pub mod landing;
pub mod repo;
pub mod worktree;

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::{CommandEnd, Shell};
use crate::config::invalid;
use crate::os::fs::{self, MIB};
use crate::os::keeper::CANNOT_RUN;
use crate::os::sandbox::Confinement;
use crate::text;

const TIMEOUT: Duration = Duration::from_secs(600);
const MAX_OUTPUT_BYTES: usize = 16 * MIB;
/// Background upkeep would be killed with its keeper, and nobody is there to unlock a signing key.
const OPTIONS: [&str; 6] = [
    "gc.auto=0",
    "maintenance.auto=false",
    "commit.gpgSign=false",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "rerere.enabled=false",
];

#[derive(Clone)]
pub struct Git<'a> {
    shell: &'a Shell,
    dir: &'a Path,
    confinement: Confinement,
    hooks: bool,
    lock: Option<&'a File>,
    identity: bool,
}

impl<'a> Git<'a> {
    /// Outside the sandbox, and so with no hooks.
    pub fn trusted(shell: &'a Shell, dir: &'a Path) -> Self {
        Self { shell, dir, confinement: Confinement::FullAccess, hooks: false, lock: None, identity: false }
    }

    /// Within a member's bounds, with the repository's hooks.
    pub fn confined(shell: &'a Shell, dir: &'a Path, confinement: Confinement) -> Self {
        Self { confinement, hooks: true, ..Self::trusted(shell, dir) }
    }

    /// Keeps `lock` held for as long as git lives, even if we die first.
    pub fn holding(self, lock: &'a File) -> Self {
        Self { lock: Some(lock), ..self }
    }

    /// Commits as the member if the user has told git no name.
    pub async fn with_identity(self) -> Result<Self> {
        Ok(Self { identity: !self.succeeds(&["var", "GIT_COMMITTER_IDENT"]).await?, ..self })
    }

    /// Its standard output, or an error with all that it printed.
    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        self.attempt(arguments)
            .await?
            .map_err(|said| anyhow!("`git {}` failed in {}: {said}", arguments[0], self.dir.display()))
    }

    pub async fn succeeds(&self, arguments: &[&str]) -> Result<bool> {
        Ok(self.attempt(arguments).await?.is_ok())
    }

    pub async fn commit_id(&self, revision: &str) -> Result<Option<String>> {
        Ok(self.attempt(&["rev-parse", "--quiet", "--verify", &format!("{revision}^{{commit}}")]).await?.ok())
    }

    pub async fn is_ancestor(&self, ancestor: &str, of: &str) -> Result<bool> {
        self.succeeds(&["merge-base", "--is-ancestor", ancestor, of]).await
    }

    pub async fn paths(&self, arguments: &[&str]) -> Result<Vec<PathBuf>> {
        Ok(self
            .run(arguments)
            .await?
            .split('\0')
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .collect())
    }

    /// The inner error is what git said when it refused. The outer one means that it gave no answer.
    pub async fn attempt(&self, arguments: &[&str]) -> Result<Result<String, String>> {
        let mut command = self.shell.command("git", self.dir)?;
        let name = &self.shell.member;
        let identity = [format!("user.name={name}"), format!("user.email={name}@team-lead.invalid")];
        let options = OPTIONS.into_iter().chain((!self.hooks).then_some("core.hooksPath=/dev/null"));
        for option in options.chain(identity.iter().map(String::as_str).filter(|_| self.identity)) {
            command.args(["-c", option]);
        }
        command
            .args(arguments)
            .env("LC_ALL", "C")
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE");
        let mut errors = fs::anonymous(b"")?;
        let piped = self.shell.start_piped(
            command,
            &self.confinement,
            Some(errors.try_clone()?),
            self.lock.map(AsFd::as_fd),
        )?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let exit = piped
            .finish(TIMEOUT, |bytes| stdout.extend(bytes.iter().take(MAX_OUTPUT_BYTES - stdout.len())))
            .await;
        errors.rewind()?;
        errors.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut stderr)?;
        let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
        if exit == CommandEnd::Code(0) {
            return Ok(Ok(stdout.trim_end_matches('\n').to_owned()));
        }
        let said = format!("{stdout}{stderr}({exit})");
        let said = text::clip(&self.shell.keys.redact(said.trim()), 6000).into_owned();
        match exit {
            CommandEnd::Code(code) if code == i32::from(CANNOT_RUN) => {
                Err(invalid(format!("worktrees need git 2.38 or later on the PATH: {said}")))
            }
            // Taken for a "no", a git that was killed would let us reset a branch that holds work.
            CommandEnd::Code(129..=192) | CommandEnd::TimedOut | CommandEnd::KeeperKilled => {
                bail!("`git {}` did not finish in {}: {said}", arguments[0], self.dir.display())
            }
            CommandEnd::Code(_) => Ok(Err(said)),
        }
    }
}
