//! Calling the `git` program, and what is built on that: the user's repository, and one for each member.

mod borrowing;
pub mod branches;
mod changes;
pub mod follow;
pub mod landed;
pub mod mirror;
pub mod parcel;
pub mod repo;
pub mod shipping;
pub mod worktree;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Seek;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::{CommandEnd, Shell};
use crate::config::invalid;
use crate::os::fs::{self, MIB, Obstacle};
use crate::os::keeper::CANNOT_RUN;
use crate::os::process;
use crate::os::sandbox::Confinement;
use crate::text;

const TIMEOUT: Duration = Duration::from_secs(600);
const BLOCKING_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_OUTPUT_BYTES: usize = 256 * MIB;
const OPTIONS: [&str; 12] = [
    // Background upkeep would be killed with its keeper, and nobody is there to unlock a signing key.
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "commit.gpgSign=false",
    "core.quotePath=false",
    "rerere.enabled=false",
    "submodule.recurse=false",
    "log.showSignature=false",
    // By default a power cut can leave new objects empty, which breaks the user's `git gc`.
    "core.fsync=objects,reference",
    "core.fsyncMethod=batch",
    // The user's own git may be packing refs just now.
    "core.filesRefLockTimeout=3000",
    "core.packedRefsTimeout=3000",
];
/// Set when we are run from a hook, and they would lead every call to that repository.
const FOREIGN_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"];

/// How git is called in one folder. It runs no hooks unless it is given some.
#[derive(Clone)]
pub struct Git {
    shell: Shell,
    dir: PathBuf,
    confinement: Confinement,
    hooks: PathBuf,
    variables: Vec<(&'static str, PathBuf)>,
}

/// What git answered, whether yes or no.
struct GitOutput {
    code: i32,
    stdout: Vec<u8>,
    /// All that it printed, fit to be shown.
    said: String,
}

impl Git {
    /// Outside the sandbox, and so only for the user's repository.
    pub fn trusted(shell: &Shell, dir: &Path) -> Self {
        let confinement = Confinement::FullAccess;
        Self {
            shell: shell.clone(),
            dir: dir.to_owned(),
            confinement,
            hooks: "/dev/null".into(),
            variables: Vec::new(),
        }
    }

    /// For a repository whose settings and files a member can write. If its `.git` is gone, git
    /// must not find another above it.
    fn confined(shell: &Shell, top: &Path, confinement: Confinement) -> Self {
        Self { confinement, ..Self::trusted(shell, top) }.below_ceiling()
    }

    /// Whether `HEAD` has this very content at this path. It blocks, and runs no filter.
    pub fn is_committed_as_it_is(shell: &Shell, file: &Path) -> bool {
        let (Some(dir), Some(name)) = (file.parent(), file.file_name().and_then(OsStr::to_str)) else {
            return false;
        };
        let id = |arguments: &[&str]| {
            let output = Self::trusted(shell, dir).attempt_blocking(arguments).ok()?;
            (output.code == 0).then_some(output.said)
        };
        fs::repository_top(dir).is_some()
            && id(&["rev-parse", "--quiet", "--verify", &format!("HEAD:./{name}")])
                .is_some_and(|committed| Some(committed) == id(&["hash-object", "--no-filters", "--", name]))
    }

    fn below_ceiling(self) -> Self {
        let above = self.dir.parent().unwrap_or(&self.dir).to_owned();
        self.with("GIT_CEILING_DIRECTORIES", above)
    }

    fn in_submodule(&self, path: &Path) -> Self {
        Self { dir: self.dir.join(path), ..self.clone() }.below_ceiling()
    }

    /// It takes no path for a pattern.
    fn literally(&self) -> Self {
        self.clone().with("GIT_LITERAL_PATHSPECS", "1")
    }

    /// Whether a ref under one of these prefixes, or under any if there is none, has the commit.
    async fn has_ref_to(&self, commit: &str, prefixes: &[&str]) -> Result<bool> {
        let listing = [&["for-each-ref", "--count=1", "--contains", commit], prefixes].concat();
        Ok(self.commit_id(commit).await?.is_some() && !self.run(&listing).await?.is_empty())
    }

    async fn is_pushed(&self, commit: &str) -> Result<bool> {
        self.has_ref_to(commit, &["refs/remotes"]).await
    }

    /// With this environment variable.
    fn with(mut self, name: &'static str, value: impl Into<PathBuf>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Its standard output, or an error with all that it printed.
    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        let stdout = self.run_with_input(arguments, b"").await?;
        Ok(String::from_utf8_lossy(&stdout).trim_end_matches('\n').to_owned())
    }

    async fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let output = self.attempt(arguments, input).await?;
        if output.code == 0 { Ok(output.stdout) } else { Err(self.failure(arguments, &output)) }
    }

    /// For a command whose exit code 1 means no. Any other failure is no answer.
    async fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let output = self.attempt(arguments, b"").await?;
        match output.code {
            0 => Ok(Some(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())),
            1 => Ok(None),
            _ => Err(self.failure(arguments, &output)),
        }
    }

    pub async fn commit_id(&self, revision: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{revision}^{{commit}}")]).await
    }

    async fn head(&self) -> Result<String> {
        self.run(&["rev-parse", "--verify", "HEAD"]).await
    }

    /// `None` if HEAD is detached.
    async fn branch(&self) -> Result<Option<String>> {
        let head = self.ask(&["symbolic-ref", "--quiet", "HEAD"]).await?;
        Ok(head.map(|name| name.trim_start_matches("refs/heads/").to_owned()))
    }

    async fn is_ancestor(&self, ancestor: &str, of: &str) -> Result<bool> {
        Ok(self.ask(&["merge-base", "--is-ancestor", ancestor, of]).await?.is_some())
    }

    /// Whether `commit` changes anything since it last took in `history`.
    async fn has_work(&self, commit: &str, history: &str) -> Result<bool> {
        let range = format!("{history}...{commit}");
        Ok(self
            .ask(&[
                "diff",
                "--quiet",
                "--no-ext-diff",
                "--no-textconv",
                "--ignore-submodules=none",
                &range,
                "--",
            ])
            .await?
            .is_none())
    }

    async fn commit_tree(&self, tree_of: &str, parents: &[&str], message: &str) -> Result<String> {
        let tree = format!("{tree_of}^{{tree}}");
        let mut arguments = vec!["commit-tree", &tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        let id = self.run_with_input(&arguments, format!("{}\n", message.trim_end()).as_bytes()).await?;
        Ok(String::from_utf8_lossy(&id).trim_end().to_owned())
    }

    /// Writes a commit or a tree, without what `known` has.
    async fn pack(&self, wanted: &str, known: &[&str], to: &File) -> Result<()> {
        let list = known.iter().fold(format!("{wanted}\n"), |list, known| format!("{list}^{known}\n"));
        let packing = ["pack-objects", "--revs", "--stdout", "--quiet"];
        self.run_between_files(&packing, fs::anonymous(list.as_bytes())?, to).await
    }

    async fn paths(&self, arguments: &[&str]) -> Result<Vec<PathBuf>> {
        Ok(split_at_nul(&self.run_with_input(arguments, b"").await?).map(path_of).collect())
    }

    async fn run_on_paths(&self, arguments: &[&str], paths: &[&Path]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let input: Vec<u8> =
            paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        self.run_with_input(&[arguments, &["-z", "--stdin"]].concat(), &input).await.map(drop)
    }

    /// Fails only if git gave no answer. Taken for a "no", a git that was killed would lose work.
    async fn attempt(&self, arguments: &[&str], input: &[u8]) -> Result<GitOutput> {
        let stdout = fs::anonymous(b"")?;
        let mut output = self.attempt_between_files(arguments, fs::anonymous(input)?, &stdout).await?;
        output.stdout = read_back(stdout)?;
        if output.code != 0 {
            output.said = self.fit_to_show(&[&output.stdout, output.said.as_bytes()].concat());
        }
        Ok(output)
    }

    async fn run_between_files(&self, arguments: &[&str], stdin: File, stdout: &File) -> Result<()> {
        let output = self.attempt_between_files(arguments, stdin, stdout).await?;
        if output.code == 0 { Ok(()) } else { Err(self.failure(arguments, &output)) }
    }

    async fn attempt_between_files(
        &self,
        arguments: &[&str],
        stdin: File,
        stdout: &File,
    ) -> Result<GitOutput> {
        let (mut command, stderr) = self.command(arguments)?;
        command.stdin(stdin).stdout(stdout.try_clone()?);
        let end = self.shell.start(command, &self.confinement)?.finish(TIMEOUT).await;
        self.conclude(arguments, end, stderr)
    }

    fn attempt_blocking(&self, arguments: &[&str]) -> Result<GitOutput> {
        let (mut command, stderr) = self.command(arguments)?;
        command.stdout(stderr.try_clone()?);
        self.conclude(arguments, self.shell.run_blocking(command, BLOCKING_TIMEOUT)?, stderr)
    }

    /// With the file that takes its stderr.
    fn command(&self, arguments: &[&str]) -> Result<(Command, File)> {
        let is_way_out = self.shell.keeps_secrets() && self.confinement.rules().is_none();
        let program = if is_way_out { process::program_outside("git", &self.dir) } else { "git".into() };
        let (mut command, stderr) = (self.shell.command(program, &self.dir)?, fs::anonymous(b"")?);
        for option in OPTIONS {
            command.args(["-c", option]);
        }
        command.arg("-c").arg(format!("core.hooksPath={}", self.hooks.display())).args(arguments);
        for variable in FOREIGN_VARIABLES {
            command.env_remove(variable);
        }
        command.envs(self.variables.iter().cloned()).env("LANGUAGE", "C").stderr(stderr.try_clone()?);
        Ok((command, stderr))
    }

    fn conclude(&self, arguments: &[&str], end: CommandEnd, stderr: File) -> Result<GitOutput> {
        let said = self.fit_to_show(&read_back(stderr)?);
        let place = format!("`git {}` did not finish in {}", arguments[0], self.dir.display());
        let is_disk_full = ["No space left on device", "Disk quota exceeded", "Out of diskspace"]
            .iter()
            .any(|sign| said.contains(sign));
        match end {
            // Also with exit code 0: git shrugs off some failed writes.
            _ if is_disk_full => bail!(Obstacle(format!("{place}: {said}. Free some space"))),
            CommandEnd::Code(code) if code == i32::from(CANNOT_RUN) => {
                Err(invalid(format!("worktrees need git 2.38 or later on the PATH: {said}")))
            }
            CommandEnd::Code(129..=192) | CommandEnd::TimedOut | CommandEnd::KeeperKilled => {
                bail!("{place}: {said} ({end})")
            }
            CommandEnd::Code(code) => Ok(GitOutput { code, stdout: Vec::new(), said }),
        }
    }

    fn fit_to_show(&self, printed: &[u8]) -> String {
        text::clip(&self.shell.keys.redact(String::from_utf8_lossy(printed).trim()), 6000).into_owned()
    }

    fn failure(&self, arguments: &[&str], output: &GitOutput) -> anyhow::Error {
        anyhow!(
            "`git {}` failed in {}: {} (exit code {})",
            arguments[0],
            self.dir.display(),
            output.said,
            output.code
        )
    }
}

fn read_back(mut file: File) -> Result<Vec<u8>> {
    file.rewind()?;
    fs::take(file, MAX_OUTPUT_BYTES).context("cannot read what git printed")
}

/// Text that passes cannot be taken for an option, or for more than one word of a script.
pub(super) fn is_object_id(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit())
}

fn split_at_nul(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
