//! The command-line verbs, for the console and `top`. Each runs as this very program, so it is the
//! same command in both places, and a slow one never freezes the screen.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::process::Stdio;

use anyhow::Result;
use tokio::task::JoinHandle;

use crate::config::launch_environment;
use crate::store::Team;
use crate::ui::style::Look;

/// The names of the verbs that finish by themselves.
pub struct Verbs(pub Vec<String>);

pub(super) fn command(team: &Team, arguments: Vec<String>) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("team-lead").envs(launch_environment());
    team.select_in(&mut command);
    command.args(arguments);
    command
}

pub(super) fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}

/// Runs `team-lead ARGUMENTS`, and gives all that it printed.
pub(super) fn start(team: &Team, arguments: Vec<String>, look: Look) -> JoinHandle<String> {
    let mut command = command(team, arguments);
    command.stdin(Stdio::null());
    if let Some(columns) = look.columns {
        command.env("CLICOLOR_FORCE", "1").env("COLUMNS", columns.to_string());
    }
    if !look.has_colour {
        command.env("NO_COLOR", "1");
    }
    tokio::task::spawn_blocking(move || {
        run(command).unwrap_or_else(|error| format!("cannot run the command: {error}\n"))
    })
}

fn run(mut command: Command) -> Result<String> {
    let (reader, writer) = std::io::pipe()?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    let mut output = Vec::new();
    reader.take(16 << 20).read_to_end(&mut output)?;
    child.wait()?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}
