//! `demo`: a real team with a scripted model, and a `kill -9` halfway through.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cli::Code;
use crate::config::{Name, TeamName};
use crate::os::process::{Pid, Signal};
use crate::os::{fs, sandbox, signal};
use crate::store::Team;
use crate::team::view::TeamView;
use crate::text;

const GOAL: &str = "Build wordfreq, a shell tool that lists the most frequent words of a text, with tests.";

#[derive(clap::Args)]
pub struct Demo {
    /// Keep the demo's folder, to look around in it
    #[arg(long)]
    keep: bool,
}

impl Demo {
    pub async fn run(self) -> Result<Code> {
        let dir = tempfile::Builder::new().prefix("team-lead-demo-").disable_cleanup(self.keep).tempdir();
        let dir = dir.context("cannot make a folder for the demo; check TMPDIR")?;
        let (project, home) = (dir.path().join("wordfreq"), dir.path().join("home"));
        fs::create_private_dir(&project)?;
        fs::create_private_dir(&home)?;
        std::fs::write(dir.path().join("script.toml"), include_str!("demo.toml"))?;
        text::warn(
            "The model in this demo is a script, so it needs no key. The processes, tools and files are real.\n",
        );

        // A home of its own, so that the user's settings do not matter and nothing is left behind.
        let mut run = Command::new(std::env::current_exe()?);
        run.arg("-C").arg(&project).args([
            "run",
            GOAL,
            "--model",
            "script:../script.toml",
            "--timeout",
            "2m",
        ]);
        run.env("HOME", &home)
            .env("TMPDIR", dir.path())
            .env_remove("XDG_STATE_HOME")
            .env_remove("XDG_CONFIG_HOME")
            .env_remove(TeamName::VARIABLE);
        if !sandbox::is_available() {
            text::warn(
                "There is no Landlock or bubblewrap here, so the script's few commands run unconfined.\n",
            );
            run.args(["--permissions", "full"]);
        }
        signal::catch_stop(Duration::from_secs(20), Code::Interrupted as i32)?;
        let mut child = run.spawn().context("cannot start the demo")?;
        let handle = Pid::of(&child).handle().context("cannot watch the demo")?;
        let team = Team::find(Some(&project), Some(TeamName::default()))?;
        let stop = signal::StopSignal::listen()?;
        tokio::select! {
            () = handle.exited() => {}
            () = stop.requested() => {
                if let Some(child) = Pid::of(&child).handle() {
                    child.signal(signal::OBEY_ROSTER);
                }
            }
            _ = kill_bob(&team) => {}
        }
        let status = child.wait()?;
        if self.keep {
            text::warn(format_args!("\nThe project is in {}, and the script beside it.", project.display()));
        }
        Ok(match status.code() {
            Some(0) => Code::Done,
            _ if signal::is_stopping() => Code::Interrupted,
            _ => Code::Failed,
        })
    }
}

/// Waits until bob is in the middle of a command, kills him, and then waits for ever.
async fn kill_bob(team: &Team) -> Result<()> {
    let bob: Name = "bob".parse().map_err(anyhow::Error::msg)?;
    let mut view = TeamView::watch(team)?;
    let victim = loop {
        let running = |member: &&crate::team::view::MemberView| {
            member
                .state()
                .conversation
                .calls
                .as_ref()
                .is_some_and(|calls| calls.running.as_deref() == Some("bash"))
        };
        if let Some(process) = view.member(&bob).filter(running).and_then(|member| member.process) {
            break process;
        }
        let changes = view.changed().await;
        view.refresh(&changes)?;
    };
    tokio::time::sleep(Duration::from_millis(400)).await;
    text::warn(format_args!("\n    $ kill -9 {}    # bob, in the middle of a command\n", victim.pid));
    victim.signal(Signal::KILL);
    std::future::pending().await
}
