//! `diff` and `merge`: the only way that the team's branch reaches the user's.

use std::io::BufRead;
use std::io::BufReader;
use std::io::IsTerminal;
use std::process::Command;
use std::process::Stdio;

use anyhow::Context;
use anyhow::Result;
use anyhow::ensure;

use crate::cli::output;
use crate::config::Keys;
use crate::store::Team;
use crate::ui::style::BAD;
use crate::ui::style::BOLD;
use crate::ui::style::GOOD;
use crate::ui::style::PLAIN;
use crate::ui::style::span;
use crate::workspace::Git;
use crate::workspace::Shell;
use crate::workspace::git::repo::Repo;
use crate::workspace::git::repo::TEAM_BRANCH;

#[derive(clap::Args)]
pub struct Diff {
    /// Only the names of the files, and how much changed
    #[arg(long)]
    stat: bool,
}

/// The user's own git, with their hooks and settings.
async fn git(team: &Team) -> Result<Command> {
    let shell = Shell::plain(Keys::default());
    Repo::find(&shell, team.root()).await?.tip(&shell).await?;
    let mut git = Command::new("git");
    git.current_dir(team.root());
    if !Git::trusted(&shell, team.root()).succeeds(&["var", "GIT_COMMITTER_IDENT"]).await? {
        git.args(["-c", "user.name=team-lead", "-c", "user.email=team-lead@team-lead.invalid"]);
    }
    Ok(git)
}

impl Diff {
    pub async fn run(self, team: &Team) -> Result<()> {
        let mut git = git(team).await?;
        git.args(["diff", "--no-color"])
            .args(self.stat.then_some("--stat"))
            .arg(format!("HEAD...{TEAM_BRANCH}"));
        let mut child = git.stdout(Stdio::piped()).spawn().context("cannot run git")?;
        // A pipe gets a patch that applies. A terminal is kept safe from what members wrote.
        let is_terminal = std::io::stdout().is_terminal();
        for line in child.stdout.take().into_iter().flat_map(|stdout| BufReader::new(stdout).split(b'\n')) {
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

pub async fn merge(team: &Team) -> Result<()> {
    let status =
        git(team).await?.args(["merge", "--no-edit", TEAM_BRANCH]).status().context("cannot run git")?;
    ensure!(
        status.success(),
        "the merge of {TEAM_BRANCH} is not done. Do as git says above; the team's work is safe on its branch"
    );
    Ok(())
}
