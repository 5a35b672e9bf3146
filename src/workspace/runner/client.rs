//! Our side of one run. Every error means that the run is lost, and says nothing of the command.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::protocol::{self, BEAT, FromRunner, MAX_LINE_BYTES, Order, PROTOCOL, SILENCE, ToRunner, VERSION};
use crate::config::{Destination, Keys, RunnerSettings};
use crate::os::keeper;
use crate::os::process;
use crate::os::sandbox::Confinement;
use crate::text;
use crate::workspace::{CommandEnd, Shell, Talking};

const PIECE_BYTES: u64 = 96 << 10;
const MAX_COMPLAINT_BYTES: usize = 2000;
/// For an engine to say why it has ended.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub enum RunEvent<'a> {
    /// The engine has said this, and the runner has not started.
    Queued(&'a str),
    Started,
    Output(&'a [u8]),
    Refused(Destination),
}

pub struct RemoteRun<'a> {
    pub runner: &'a RunnerSettings,
    pub order: &'a Order,
    pub keys: &'a Keys,
    /// Where the prefix runs.
    pub dir: &'a Path,
    /// For the runner to start.
    pub patience: Duration,
}

struct Frames(BufReader<pipe::Receiver>);

impl RemoteRun<'_> {
    /// `pack` makes what a runner with that tree lacks. `slot` is held by the engine's keeper alone,
    /// so a member that is frozen loses it. Dropping the future ends the run on both sides.
    pub async fn run(
        &self,
        slot: Option<File>,
        pack: impl AsyncFnOnce(Option<&str>) -> Result<File>,
        hear: impl Fn(RunEvent),
    ) -> Result<CommandEnd> {
        let mut shell = Shell::plain(self.keys.clone());
        if let Some(slot) = slot {
            shell = shell.holding(slot);
        }
        let (engine, arguments) = self.runner.command.split_first().context("its command is empty")?;
        // srun passes on the whole environment.
        let mut command = shell.command_without_keys(process::program_outside(engine, self.dir), self.dir)?;
        command.args(arguments).args([&self.runner.program, "runner"]);
        let Talking { process: engine, input, output, mut complaints } =
            shell.start_talking(command, &Confinement::FullAccess)?;
        drop(shell);

        let (mut frames, writer) = (Frames(BufReader::new(output)), Mutex::new(input));
        let (said, has_started) = (RefCell::new(String::new()), std::cell::Cell::new(false));
        let mut listening = std::pin::pin!(async {
            let mut buffer = [0; 1024];
            while let length @ 1.. = complaints.read(&mut buffer).await? {
                let mut said = said.borrow_mut();
                *said = text::clip(
                    &(said.clone() + &String::from_utf8_lossy(&buffer[..length])),
                    MAX_COMPLAINT_BYTES,
                )
                .into();
                if !has_started.get() {
                    hear(RunEvent::Queued(said.trim_end().lines().last().unwrap_or_default()));
                }
            }
            anyhow::Ok(())
        });
        let talk = async {
            let late = || anyhow!("it has not started in {}", text::span(self.patience));
            timeout(self.patience, frames.hello()).await.map_err(|_| late())??;
            has_started.set(true);
            hear(RunEvent::Started);
            tokio::select! {
                end = self.converse(&mut frames, &writer, pack, &hear) => end,
                never = beat(&writer) => never,
            }
        };
        let (mut talk, mut is_listening) = (std::pin::pin!(talk), true);
        let end = loop {
            tokio::select! {
                end = &mut talk => break end,
                _ = &mut listening, if is_listening => is_listening = false,
            }
        };
        if end.is_ok() {
            // The engine's own way out gives back its allocation at once.
            engine.finish(LAST_WORDS).await;
            return end;
        }
        has_started.set(true);
        if is_listening {
            let _ = timeout(LAST_WORDS, listening).await;
        }
        let said =
            text::join(said.borrow().lines().filter(|line| !line.starts_with(keeper::ENDED_STRAYS)), " ");
        end.map_err(|error| match text::one_line(&said, 400) {
            said if said.is_empty() || error.is::<protocol::SetupFailed>() => error,
            said if said.contains("unrecognized subcommand 'runner'") => {
                anyhow!("the team-lead there is older than runners. Install version {VERSION} there")
            }
            said => anyhow!("{error:#} ({})", self.keys.redact(&said)),
        })
    }

    async fn converse(
        &self,
        frames: &mut Frames,
        writer: &Mutex<pipe::Sender>,
        pack: impl AsyncFnOnce(Option<&str>) -> Result<File>,
        hear: &impl Fn(RunEvent),
    ) -> Result<CommandEnd> {
        send(writer, &ToRunner::Order(Box::new(self.order.clone()))).await?;
        let FromRunner::Holds(held) = frames.next().await? else { bail!("it did not say what it holds") };
        let upload = async {
            let mut pack = pack(held.as_deref()).await?;
            loop {
                let mut piece = Vec::new();
                if (&mut pack).take(PIECE_BYTES).read_to_end(&mut piece)? == 0 {
                    return send(writer, &ToRunner::PackEnd).await;
                }
                send(writer, &ToRunner::Pack(BASE64_STANDARD.encode(piece))).await?;
            }
        };
        let verdict = async {
            loop {
                match frames.next().await? {
                    FromRunner::Output(piece) => hear(RunEvent::Output(&BASE64_STANDARD.decode(piece)?)),
                    FromRunner::Refused(host) => hear(RunEvent::Refused(host)),
                    FromRunner::Exit(end) => return Ok(end),
                    _ => bail!("it sent a frame out of turn"),
                }
            }
        };
        tokio::try_join!(verdict, upload).map(|(end, ())| end)
    }
}

/// A write that fails is left for the reader to explain, and one that hangs for its deadline.
async fn send(writer: &Mutex<pipe::Sender>, frame: &ToRunner) -> Result<()> {
    let line = protocol::encode(frame)?;
    let mut writer = writer.lock().await;
    let written = timeout(6 * SILENCE, writer.write_all(&line)).await;
    written.map(drop).context("it takes no more input")
}

async fn beat(writer: &Mutex<pipe::Sender>) -> Result<CommandEnd> {
    loop {
        tokio::time::sleep(BEAT).await;
        send(writer, &ToRunner::Beat).await?;
    }
}

impl Frames {
    async fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        ensure!(
            (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? > 0,
            "it ended with no verdict"
        );
        Ok(line)
    }

    /// What comes before it is the engine's, or a login script's.
    async fn hello(&mut self) -> Result<()> {
        loop {
            if let Ok(FromRunner::Hello { protocol, version }) = serde_json::from_slice(&self.line().await?) {
                ensure!(
                    protocol == PROTOCOL,
                    "the team-lead there is version {} with protocol {protocol}, and this is {VERSION} with {PROTOCOL}. Install the same on both",
                    text::one_line(&version, 40)
                );
                return Ok(());
            }
        }
    }

    /// But for beats.
    async fn next(&mut self) -> Result<FromRunner> {
        loop {
            let silent = || anyhow!("it was silent for {}", text::span(SILENCE));
            let line = timeout(SILENCE, self.line()).await.map_err(|_| silent())??;
            let garbled = || {
                format!("it sent what is no frame: {}", text::one_line(&String::from_utf8_lossy(&line), 100))
            };
            match serde_json::from_slice(&line).ok().with_context(garbled)? {
                FromRunner::Beat => {}
                FromRunner::Failed(why) => bail!("{}", text::clip(&why, 4000)),
                FromRunner::SetupFailed(failure) => bail!(failure),
                frame => return Ok(frame),
            }
        }
    }
}
