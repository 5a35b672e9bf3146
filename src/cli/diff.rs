//! `diff`.

use std::io::BufRead;
use std::io::BufReader;
use std::io::IsTerminal;
use std::process::Stdio;

use anyhow::Context;
use anyhow::Result;
use anyhow::ensure;

use crate::cli::merge::git;
use crate::cli::output;
use crate::store::Team;
use crate::ui::style::BAD;
use crate::ui::style::BOLD;
use crate::ui::style::GOOD;
use crate::ui::style::PLAIN;
use crate::ui::style::span;
use crate::workspace::git::repo::TEAM_BRANCH;

#[derive(clap::Args)]
pub struct Diff {
    /// Only the names of the files, and how much changed
    #[arg(long)]
    stat: bool,
}

impl Diff {
    pub async fn run(self, team: &Team) -> Result<()> {
        let (mut git, _) = git(team).await?;
        // A pipe gets a patch that applies. A terminal is kept safe from what members wrote.
        let is_terminal = std::io::stdout().is_terminal();
        git.args(["diff", "--no-color"])
            .args(is_terminal.then_some("--submodule=diff"))
            .args(self.stat.then_some("--stat"))
            .arg(format!("HEAD...{TEAM_BRANCH}"));
        let mut child = git.stdout(Stdio::piped()).spawn().context("cannot run git")?;
        let patch = child.stdout.take().context("cannot read what git prints")?;
        for line in BufReader::new(patch).split(b'\n') {
            let line = line?;
            if !is_terminal {
                output::raw(&[&line[..], b"\n"].concat())?;
                continue;
            }
            let style = match line.first() {
                Some(b'+') => GOOD,
                Some(b'-') => BAD,
                Some(b'd') => BOLD,
                _ => PLAIN,
            };
            output::lines(&[span(String::from_utf8_lossy(&line), style).into()])?;
        }
        ensure!(child.wait()?.success(), "git could not compare your branch with {TEAM_BRANCH}");
        Ok(())
    }
}
