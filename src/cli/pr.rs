//! `pr`: the only command that pushes.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::output;
use crate::config::{Name, TeamName, invalid};
use crate::lead::shipment::Shipment;
use crate::os::fs;
use crate::os::fs::Durability;
use crate::store::Team;
use crate::team::report::Report;
use crate::team::view::TeamView;
use crate::ui::report::Length;
use crate::ui::style::Look;
use crate::ui::{markdown, report};
use crate::{config, text};

/// GitHub refuses a body of more than 65,536 characters.
const MAX_BODY_BYTES: usize = 60_000;

#[derive(clap::Args)]
pub struct PullRequest {
    /// The branch to make and push. By default it is named after the goal
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Make one commit of all the work
    #[arg(long)]
    squash: bool,
    /// Where to push. By default, where your branch is pushed
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// Open it as a draft
    #[arg(long)]
    draft: bool,
}

impl PullRequest {
    pub async fn run(self, team: &Team) -> Result<()> {
        let shipment = Shipment::prepare(team).await?;
        let repo = &shipment.worktrees.repo;
        ensure!(
            repo.has_work_to_ship().await?,
            "{} has no unmerged work, so nothing was pushed",
            shipment.branch()
        );
        let remote = self.remote.or(repo.push_remote().await?);
        let remote = remote
            .ok_or_else(|| invalid("there is no remote to push to. Add one with `git remote add origin URL`, or name one with --remote"))?;
        super::merge::warn_of_unlanded(&shipment).await?;
        if let unpushed @ 1.. = repo.unpushed_commits().await? {
            text::warn(format_args!(
                "warning: the work is built on {} of yours that no remote has, which the push takes along",
                text::count(unpushed, "commit")
            ));
        }

        let title = shipment.title().await?;
        let name =
            team.name().own().map_or_else(|| TeamName::suggested_by(&title).to_string(), Name::to_string);
        let branch = self.branch.unwrap_or_else(|| format!("team-lead/{name}"));
        let body = team.state_dir().join("pull-request.md");
        fs::create_private_dir(team.state_dir())?;
        fs::replace(&body, describe(team, &shipment).await?.as_bytes(), Durability::Cached)?;
        shipment.make_branch(&branch, self.squash).await?;
        let pushed = shipment
            .git()
            .args([
                "push",
                "--set-upstream",
                "--",
                &remote,
                &format!("refs/heads/{branch}:refs/heads/{branch}"),
            ])
            .status();
        ensure!(
            pushed.context("cannot run git")?.success(),
            "{branch} is made, but git could not push it to {remote}. See what it says above"
        );

        let body = body.to_string_lossy();
        let mut words =
            vec!["gh", "pr", "create", "--head", &branch, "--title", &title, "--body-file", &body];
        let base = repo.followed_branch().filter(|base| base != "HEAD");
        words.extend(base.iter().flat_map(|base| ["--base", base]));
        words.extend(self.draft.then_some("--draft"));
        let command = shlex::try_join(words.iter().copied())?;
        match fs::if_present(Command::new(words[0]).args(&words[1..]).current_dir(team.root()).status())
            .context("cannot run gh")?
        {
            Some(status) if status.success() => Ok(()),
            Some(_) => bail!(
                "{branch} is pushed, but gh opened no pull request. See what it says above, and then run:\n  {command}"
            ),
            None => output::say(format_args!(
                "Pushed {branch}. gh is not installed, so no pull request is open yet. With gh, run:\n  {command}"
            )),
        }
    }
}

/// In a code block, where a model's `@name` calls nobody and `Fixes #3` closes nothing.
async fn describe(team: &Team, shipment: &Shipment) -> Result<String> {
    let (view, mut reports) = (TeamView::read(team)?, Vec::new());
    for goal in shipment.goals().await? {
        let lines = report::lines(&Report::of(&view, goal).await?, 100, Length::PullRequest);
        reports.push(Look { has_colour: false, columns: None }.paint_all(&lines));
    }
    if reports.is_empty() {
        reports.push(shipment.message(&shipment.title().await?).await?);
    }
    let reports = config::known_keys(team.root()).redact(&reports.join("\n"));
    Ok(markdown::fenced("text", &text::clip(&reports, MAX_BODY_BYTES)) + "\n")
}
