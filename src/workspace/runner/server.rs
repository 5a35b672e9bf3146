//! `team-lead runner`: the far side. It serves one order, and never outlives whoever gave it.
//!
//! To end the command it simply exits: the keeper does the rest.

use std::fs::File;
use std::io::{BufRead, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::sync::mpsc::{Receiver, channel};

use super::protocol::{self, BEAT, FromRunner, MAX_LINE_BYTES, Order, PROTOCOL, SILENCE, ToRunner, VERSION};
use crate::config::{self, Keys, Permissions};
use crate::os::fs::{self, write_error};
use crate::os::sandbox::network::NetworkNamespace;
use crate::os::sandbox::{Confinement, bubblewrap};
use crate::os::{self, lock};
use crate::workspace::git::mirror::Mirror;
use crate::workspace::sandbox::{Secrecy, proxy};
use crate::workspace::{Bounds, Capture, CommandEnd, Shell, ShellCommand};

const MAX_FOLDERS: usize = 1024;
/// An engine that ends a job may signal the command a moment before us, and that is no verdict.
const LAST_BREATH: Duration = Duration::from_millis(300);

pub async fn serve() -> Result<()> {
    // On a line of its own, whatever a login script has printed.
    std::io::stdout().write_all(b"\n")?;
    send(&FromRunner::Hello { protocol: PROTOCOL, version: VERSION.into() });
    let mut frames = listen();
    os::spawn(async {
        loop {
            tokio::time::sleep(BEAT).await;
            send(&FromRunner::Beat);
        }
    });
    let Some(ToRunner::Order(order)) = frames.recv().await else { bail!("the first frame was no order") };
    let end = carry_out(&order, &mut frames).await;
    send(&match end.map_err(anyhow::Error::downcast) {
        Ok(end) => FromRunner::Exit(end),
        Err(Ok(setup)) => FromRunner::SetupFailed(setup),
        Err(Err(error)) => FromRunner::Failed(format!("{error:#}")),
    });
    Ok(())
}

fn send(frame: &FromRunner) {
    let mut stdout = std::io::stdout().lock();
    let is_sent = protocol::encode(frame)
        .is_ok_and(|line| stdout.write_all(&line).and_then(|()| stdout.flush()).is_ok());
    if !is_sent {
        std::process::exit(1);
    }
}

/// On threads, because stdin may be any kind of file, and a full stdout must not keep us from noticing silence.
fn listen() -> Receiver<ToRunner> {
    let ((frames, receiver), (heard, hearing)) = (channel(16), sync_channel(1));
    std::thread::spawn(move || {
        let mut stdin = std::io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let _ = (&mut stdin).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            let _ = heard.try_send(());
            match serde_json::from_slice(&line) {
                Ok(ToRunner::Beat) => {}
                Ok(frame) => drop(frames.blocking_send(frame)),
                Err(_) => return,
            }
        }
    });
    std::thread::spawn(move || {
        let end = std::iter::repeat_with(|| hearing.recv_timeout(SILENCE)).find_map(Result::err);
        if end == Some(RecvTimeoutError::Timeout) {
            crate::text::warn(
                "team-lead runner: nothing was heard from the team, which starts this command by itself",
            );
        }
        std::process::exit(1);
    });
    receiver
}

async fn carry_out(order: &Order, frames: &mut Receiver<ToRunner>) -> Result<CommandEnd> {
    let base = match &order.dir {
        Some(dir) => Bounds::expand(&std::env::current_dir()?, dir),
        None => config::runner_dir().context("it has no HOME; give the runner a `dir`")?,
    };
    let (home, lock) = free_folder(&base.join(order.team.to_string()))?;
    let mut shell = Shell::of_member(order.member.clone(), Keys::default(), home.join("tmp"), lock);
    shell.memory = order.limits.memory;
    shell.set_variable("TEAM_SLOT", order.slot.to_string());

    let mirror = Mirror::open(&shell, &home).await.context("git 2.38 or later has to be on its PATH")?;
    send(&FromRunner::Holds(mirror.held_tree().await?));
    mirror.check_out(&order.tree, receive_pack(frames, &home).await?).await?;
    let bounds = Bounds {
        root: mirror.top.clone(),
        workspace: mirror.top.clone(),
        temp: home.join("tmp"),
        extra: order.limits.writable.clone(),
        git: Vec::new(),
        protected: vec![base],
        dotenv: None,
        secrecy: keep_secrets(order, &mut shell)?,
    };
    let dir = &mirror.top.join(&order.prefix);
    fs::create_private_dir(dir)?;

    if let Some(setup) = &order.setup
        && !mirror.is_set_up(setup.stamp)?
    {
        let confinement = &confine(&bounds, order.limits.permissions.max(Permissions::Sandbox))?;
        let command = ShellCommand { script: &setup.script, dir, confinement, timeout: setup.timeout };
        let mut output = Capture::new(3000, None, &Keys::default());
        let end = shell.run(&command, |bytes| output.push(bytes)).await?;
        ensure!(
            end == CommandEnd::Code(0),
            protocol::SetupFailed(format!("worktree.setup failed ({end}): {}", output.finish()))
        );
        mirror.finish_set_up(setup.stamp).await?;
    }
    let confinement = &confine(&bounds, order.limits.permissions)?;
    let command = ShellCommand { script: &order.script, dir, confinement, timeout: order.timeout };
    let end = shell.run(&command, |bytes| send(&FromRunner::Output(BASE64_STANDARD.encode(bytes)))).await?;
    ensure!(end != CommandEnd::KeeperKilled, "the command {end}");
    if end != CommandEnd::Code(0) {
        tokio::time::sleep(LAST_BREATH).await;
    }
    Ok(end)
}

/// The first, so that as few as can be are in use, and warm.
fn free_folder(team: &Path) -> Result<(PathBuf, File)> {
    for number in 0..MAX_FOLDERS {
        let home = team.join(number.to_string());
        fs::create_private_dir(&home)?;
        if let Some(lock) = lock::hold_if_free(&home.join("lock"))? {
            return Ok((home.canonicalize()?, lock));
        }
    }
    bail!("all {MAX_FOLDERS} folders in {} are in use", team.display())
}

async fn receive_pack(frames: &mut Receiver<ToRunner>, dir: &Path) -> Result<File> {
    let mut pack = tempfile::tempfile_in(dir).map_err(|error| write_error(dir, error))?;
    while let Some(ToRunner::Pack(piece)) = frames.recv().await {
        pack.write_all(&BASE64_STANDARD.decode(piece)?).map_err(|error| write_error(dir, error))?;
    }
    pack.rewind()?;
    Ok(pack)
}

fn keep_secrets(order: &Order, shell: &mut Shell) -> Result<Option<Secrecy>> {
    let Some(strict) = &order.limits.strict else { return Ok(None) };
    bubblewrap::check_isolation().context("`strict` cannot be enforced there")?;
    shell.keep_secrets(&strict.pass_env);
    let ((namespace, listener), allowed) = (NetworkNamespace::create()?, strict.network.clone());
    proxy::serve(listener, move |host| {
        let entry = host.best_of(&allowed).cloned();
        if entry.is_none() {
            send(&FromRunner::Refused(host.clone()));
        }
        entry
    })?;
    Ok(Some(Secrecy { listed: strict.hidden.clone(), states: None, network: Some(Arc::new(namespace)) }))
}

fn confine(bounds: &Bounds, permissions: Permissions) -> Result<Confinement> {
    let confinement = bounds.confinement(permissions);
    ensure!(
        !confinement.is_unavailable(),
        "it has no Landlock or bubblewrap. If its container is sandbox enough, give the runner `sandbox = false`"
    );
    Ok(confinement)
}
