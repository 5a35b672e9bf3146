//! Running a command under a keeper. Dropping what is returned ends it and all that it started.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::sandbox;
use crate::config::{Keys, Memory, Name};
use crate::os::process::{Pid, Signal};
use crate::os::sandbox::Confinement;
use crate::os::{self, children, keeper};

/// Nobody is there to page, edit or type a password.
const UNATTENDED: [(&str, &str); 7] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PYTHONUNBUFFERED", "1"),
];

const THAW_INTERVAL: Duration = Duration::from_millis(100);
const MAX_THAWS: u32 = 20;

#[derive(Clone)]
pub struct Shell {
    pub member: Name,
    pub keys: Keys,
    /// For each script.
    pub memory: Option<Memory>,
    /// Variables of ours that no command inherits.
    withheld: Arc<[OsString]>,
    keeps_secrets: bool,
    temp: Option<PathBuf>,
    /// They stay locked until the last command is gone, even if we die first.
    locks: Vec<Arc<File>>,
    variables: Arc<Mutex<HashMap<&'static str, OsString>>>,
}

/// A script for bash.
pub struct ShellCommand<'a> {
    pub script: &'a str,
    pub dir: &'a Path,
    pub confinement: &'a Confinement,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandEnd {
    Code(i32),
    TimedOut,
    KeeperKilled,
}

/// Dropping it ends the command.
struct Lifeline {
    _pipe: PipeWriter,
    /// Tells the task that reaps the keeper.
    _held: oneshot::Sender<()>,
}

pub struct Running {
    lifeline: Option<Lifeline>,
    status: JoinHandle<CommandEnd>,
}

pub struct Piped {
    running: Running,
    output: pipe::Receiver,
}

pub struct Talking {
    pub process: Running,
    pub input: pipe::Sender,
    pub output: pipe::Receiver,
    pub complaints: pipe::Receiver,
}

impl Shell {
    /// For what is no member's work: hooks, and git calls on the user's behalf.
    pub fn plain(keys: Keys) -> Self {
        Self {
            member: Name::lead(),
            keys,
            memory: None,
            withheld: Arc::default(),
            keeps_secrets: false,
            temp: None,
            locks: Vec::new(),
            variables: Arc::default(),
        }
    }

    /// A restart of the member waits for `commands_lock`.
    pub fn of_member(member: Name, keys: Keys, temp: PathBuf, commands_lock: File) -> Self {
        Self { member, temp: Some(temp), ..Self::plain(keys) }.holding(commands_lock)
    }

    /// The lock lasts until this shell, its clones and all that they started are gone.
    pub fn holding(&self, lock: File) -> Self {
        let mut shell = self.clone();
        shell.locks.push(Arc::new(lock));
        shell
    }

    /// Passes on only the variables that are known to hold no secret, those `listed`, and the way to the proxy.
    pub fn keep_secrets(&mut self, listed: &[String]) {
        let is_secret = |(name, value): &(OsString, OsString)| {
            !sandbox::passes(&name.to_string_lossy(), &value.to_string_lossy(), listed)
        };
        self.keeps_secrets = true;
        self.withheld = std::env::vars_os().filter(is_secret).map(|(name, _)| name).collect();
        sandbox::proxy::variables().into_iter().for_each(|(name, value)| self.set_variable(name, value));
    }

    pub fn keeps_secrets(&self) -> bool {
        self.keeps_secrets
    }

    /// For every command from now on.
    pub fn set_variable(&self, name: &'static str, value: impl Into<OsString>) {
        self.variables.lock().unwrap_or_else(PoisonError::into_inner).insert(name, value.into());
    }

    /// A command with the member's environment, to be given arguments and then started.
    pub fn command(&self, program: impl AsRef<OsStr>, dir: &Path) -> Result<Command> {
        let mut command = keeper::command(program);
        for variable in self.withheld.iter() {
            command.env_remove(variable);
        }
        command
            .current_dir(dir)
            .stdin(Stdio::null())
            .envs(UNATTENDED)
            .envs(self.variables.lock().unwrap_or_else(PoisonError::into_inner).iter())
            .env("TEAM_MEMBER", self.member.as_str());
        for variable in self.keys.variables() {
            command.env_remove(variable);
        }
        if let Some(temp) = &self.temp {
            make_temp_dir(temp)?;
            command.env("TMPDIR", temp);
        }
        Ok(command)
    }

    /// For a program that must get no provider's key, under whatever name.
    pub fn command_without_keys(&self, program: impl AsRef<OsStr>, dir: &Path) -> Result<Command> {
        let mut command = self.command(program, dir)?;
        for (name, value) in std::env::vars_os() {
            if self.keys.secrets().any(|secret| value.to_string_lossy().contains(secret)) {
                command.env_remove(name);
            }
        }
        Ok(command)
    }

    /// Starts it with a pipe to each of its three streams.
    pub fn start_talking(&self, mut command: Command, confinement: &Confinement) -> Result<Talking> {
        let ((stdin, input), (output, stdout), (complaints, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        Ok(Talking {
            process: self.start(command, confinement)?,
            input: pipe::Sender::from_owned_fd(input.into())?,
            output: pipe::Receiver::from_owned_fd(output.into())?,
            complaints: pipe::Receiver::from_owned_fd(complaints.into())?,
        })
    }

    pub fn bash(&self, script: &str, dir: &Path) -> Result<Command> {
        // The kernel's limit for one argument.
        ensure!(
            script.len() < 128 << 10,
            "a command may be at most 128 KiB long; write it to a file and run that"
        );
        let mut command = self.command("bash", dir)?;
        command.arg("-c").arg(script);
        if let Some(memory) = self.memory {
            keeper::limit_memory(&mut command, memory.mebibytes << 20);
        }
        Ok(command)
    }

    /// Hands the output to `sink` as it comes. Dropping the future ends the command.
    pub async fn run(&self, command: &ShellCommand<'_>, sink: impl FnMut(&[u8])) -> Result<CommandEnd> {
        let bash = self.bash(command.script, command.dir)?;
        let running = self.start_piped(bash, command.confinement)?;
        Ok(running.finish(command.timeout, sink).await)
    }

    fn spawn(&self, command: Command, confinement: &Confinement) -> Result<(Child, PipeWriter)> {
        let dir = command.get_current_dir().unwrap_or(Path::new(".")).to_owned();
        let locks: Vec<BorrowedFd> = self.locks.iter().map(AsFd::as_fd).collect();
        keeper::spawn(command, confinement, &locks)
            .with_context(|| format!("cannot start a command in {}", dir.display()))
    }

    /// For a short command under a lock, where nothing may be awaited.
    pub fn run_blocking(&self, command: Command, timeout: Duration) -> Result<CommandEnd> {
        let (keeper, lifeline) = self.spawn(command, &Confinement::FullAccess)?;
        let pid = Pid::of(&keeper);
        let handle = pid.handle();
        let is_in_time = handle.as_ref().is_some_and(|handle| handle.exits_within(timeout));
        drop(lifeline);
        let mut thaws = 0;
        while handle.as_ref().is_some_and(|handle| !handle.exits_within(THAW_INTERVAL)) {
            thaws += 1;
            thaw(pid, thaws);
        }
        let end = reap(keeper);
        Ok(if is_in_time { end } else { CommandEnd::TimedOut })
    }

    /// Starts it with its output wherever the caller pointed it.
    pub fn start(&self, command: Command, confinement: &Confinement) -> Result<Running> {
        let (keeper, lifeline) = self.spawn(command, confinement)?;
        let pid = Pid::of(&keeper);
        let handle = pid.handle().context("cannot watch the command; check `ulimit -n`")?;
        let (held, let_go) = oneshot::channel();
        let keep_thawing = async move {
            let _ = let_go.await;
            for thaws in 1.. {
                tokio::time::sleep(THAW_INTERVAL).await;
                thaw(pid, thaws);
            }
        };
        // A task of its own, so that the keeper is reaped even if nobody waits for the command.
        let status = os::spawn(async move {
            tokio::select! {
                () = handle.exited() => {}
                () = keep_thawing => {}
            }
            reap(keeper)
        });
        Ok(Running { lifeline: Some(Lifeline { _pipe: lifeline, _held: held }), status })
    }

    /// Starts it with its stdout and stderr in one pipe.
    pub fn start_piped(&self, mut command: Command, confinement: &Confinement) -> Result<Piped> {
        let (reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let output = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        Ok(Piped { running: self.start(command, confinement)?, output })
    }
}

/// A stopped keeper does not see its lifeline close. One that is stopped again and again is killed.
fn thaw(keeper: Pid, thaws: u32) {
    let signal = if thaws > MAX_THAWS && keeper.is_frozen() { Signal::KILL } else { Signal::CONT };
    if let Some(handle) = keeper.handle() {
        handle.signal(signal);
    }
}

fn reap(mut keeper: Child) -> CommandEnd {
    let code = keeper.wait().ok().and_then(|status| status.code());
    children::disown(Pid::of(&keeper));
    code.map(CommandEnd::Code).unwrap_or_else(|| {
        children::end_strays();
        CommandEnd::KeeperKilled
    })
}

/// The name can be guessed, so a folder that is there already must be our own.
fn make_temp_dir(path: &Path) -> Result<()> {
    let created = std::fs::DirBuilder::new().mode(0o700).create(path);
    let is_ours = path
        .symlink_metadata()
        .is_ok_and(|meta| meta.is_dir() && meta.uid() == nix::unistd::geteuid().as_raw());
    if is_ours {
        Ok(())
    } else {
        created.with_context(|| format!("cannot make {}; remove it, or set TMPDIR", path.display()))
    }
}

impl Running {
    pub async fn finish(self, timeout: Duration) -> CommandEnd {
        match tokio::time::timeout(timeout, self.status).await {
            Ok(end) => end.unwrap_or(CommandEnd::KeeperKilled),
            Err(_) => CommandEnd::TimedOut,
        }
    }
}

impl Piped {
    /// Hands the output to `sink` until the command ends or its time is up.
    pub async fn finish(self, timeout: Duration, mut sink: impl FnMut(&[u8])) -> CommandEnd {
        let Self { running: Running { mut lifeline, mut status }, mut output } = self;
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        let (mut buffer, mut is_open) = (vec![0; 64 << 10], true);
        let exit = loop {
            tokio::select! {
                exit = &mut status => break exit.unwrap_or(CommandEnd::KeeperKilled),
                () = &mut deadline, if lifeline.is_some() => lifeline = None,
                read = output.read(&mut buffer), if is_open => match read {
                    Ok(0) | Err(_) => is_open = false,
                    Ok(length) => sink(&buffer[..length]),
                },
            }
        };
        // Only what the pipe holds already: somebody outside the keeper's reach may keep it open.
        for _ in 0..16 {
            let Ok(length @ 1..) = nix::unistd::read(&output, &mut buffer) else { break };
            sink(&buffer[..length]);
        }
        if lifeline.is_some() { exit } else { CommandEnd::TimedOut }
    }
}

impl std::fmt::Display for CommandEnd {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::TimedOut => write!(f, "timed out and was killed"),
            Self::KeeperKilled => write!(f, "was killed from outside"),
        }
    }
}
