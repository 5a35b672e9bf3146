//! `merge`: the only way that the team's branch reaches the user's.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::input;
use crate::cli::output;
use crate::lead::shipment::Shipment;
use crate::store::Team;
use crate::text;
use crate::workspace::git::repo::Repo;

#[derive(clap::Args)]
pub struct Merge {
    /// Make one commit of all the work
    #[arg(long)]
    squash: bool,
    /// Put the work on this branch, and leave your checkout alone
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
}

pub async fn warn_of_unlanded(shipment: &Shipment) -> Result<()> {
    let unlanded = shipment.unlanded().await?;
    if !unlanded.is_empty() {
        let list = text::first_few(unlanded.into_iter(), 10, "\n  ");
        text::warn(format_args!("warning: some work has not landed, and is not part of this:\n  {list}"));
    }
    Ok(())
}

impl Merge {
    pub async fn run(self, team: &Team) -> Result<()> {
        let shipment = Shipment::prepare(team).await?;
        let (worktrees, branch) = (&shipment.worktrees, shipment.branch());
        warn_of_unlanded(&shipment).await?;
        if let Some(name) = &self.branch {
            ensure!(
                worktrees.repo.has_work_to_ship().await?,
                "{branch} has no unmerged work, so no branch was made"
            );
            shipment.make_branch(name, self.squash).await?;
            return output::say(format_args!(
                "The work is on the branch {name}. Your checkout is as it was."
            ));
        }
        if let Some(elsewhere) = worktrees.elsewhere().await? {
            text::warn(format_args!("warning: {elsewhere}, whose commits this merge brings in too"));
            if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
                ensure!(input::confirm("Merge all the same?")?, "nothing was merged");
            }
        }
        let submodules = worktrees.repo.unmerged_submodules().await?;
        if self.squash {
            squash(&shipment).await?;
        } else {
            run_git(&shipment, &["merge", "--no-edit", branch])?;
        }
        if team.exists() {
            worktrees.catch_up().await?;
        }
        if submodules.is_empty() { Ok(()) } else { update_submodules(&worktrees.repo, &submodules).await }
    }
}

fn run_git(shipment: &Shipment, arguments: &[&str]) -> Result<()> {
    ensure!(
        shipment.git().args(arguments).status().context("cannot run git")?.success(),
        "the merge of {} is not done. Do as git says above; the team's work is safe on its branch",
        shipment.branch()
    );
    Ok(())
}

async fn squash(shipment: &Shipment) -> Result<()> {
    let repo = &shipment.worktrees.repo;
    // First, so that what lands meanwhile is left for the next merge.
    let (tip, message) = (repo.team_tip().await?, shipment.message(&shipment.title().await?).await?);
    if repo.unmerged_files().await?.is_empty() {
        return output::say("Already up to date.");
    }
    ensure!(
        !repo.has_staged_changes().await?,
        "you have staged changes, which would end up in the same commit. Commit them, or unstage them"
    );
    run_git(shipment, &["merge", "--quiet", "--squash", "--ff", &tip])?;
    // If we die here, the work is staged as after `git merge --squash`, and the user commits it.
    if repo.has_staged_changes().await? {
        let commit = ["commit", "--cleanup=whitespace", "-m", &text::clip(&message, 100_000)];
        ensure!(
            shipment.git().args(commit).status().context("cannot run git")?.success(),
            "git did not make the commit, and the work is staged. Finish with `git commit`, or take it back with `git reset --merge`"
        );
    }
    Ok(())
}

/// `git merge` leaves them as they were, and the next `git commit -a` would undo the team's work in them.
async fn update_submodules(repo: &Repo, paths: &[PathBuf]) -> Result<()> {
    let mut update = Command::new("git");
    update
        .current_dir(&repo.top)
        .args(["--literal-pathspecs", "submodule", "update", "--recursive", "--"])
        .args(paths);
    if !repo.recurses_into_submodules().await? || !update.status().context("cannot run git")?.success() {
        text::warn(
            "warning: the merge changed a submodule. Run `git submodule update --recursive`, or `git commit -a` undoes that",
        );
    }
    Ok(())
}
