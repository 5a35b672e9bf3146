//! The team's branch on its way to the user: as a merge, as one commit, or as a branch of theirs.

use std::process::Command;

use anyhow::Result;

use crate::config::Keys;
use crate::os::clock::Timestamp;
use crate::store::alerts::Concern;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, landings};
use crate::team::board_view::{BoardView, TaskSummary};
use crate::team::goals::Goal;
use crate::team::view::TeamView;
use crate::team::worktrees::Worktrees;
use crate::team::{goals, vanished, worktrees};
use crate::text;
use crate::workspace::Shell;

pub struct Shipment {
    pub worktrees: Worktrees,
    has_identity: bool,
}

impl Shipment {
    /// The team's branch is brought up to date first, or it would bring back commits that the user has rewritten since.
    pub async fn prepare(team: &Team) -> Result<Self> {
        let worktrees = Worktrees::find(team, &Shell::plain(Keys::default())).await?;
        let is_shared = vanished::snapshots(team).exist();
        worktrees.repo.team_tip().await.map_err(|error| {
            if is_shared {
                error.context("the team has worked in your own files, so commit them as usual")
            } else {
                error
            }
        })?;
        if let Some(problem) = worktrees.try_to_catch_up().await?.problem {
            text::warn(format_args!("warning: {problem}"));
        }
        Ok(Self { has_identity: worktrees.repo.has_identity().await?, worktrees })
    }

    pub fn branch(&self) -> &str {
        &self.worktrees.repo.branches.main
    }

    /// The user's own git, with their hooks and settings.
    pub fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.worktrees.team.root());
        if !self.has_identity {
            git.args(["-c", "user.name=team-lead", "-c", "user.email=team-lead@team-lead.invalid"]);
        }
        git
    }

    /// What the team has begun, and the branch lacks.
    pub async fn unlanded(&self) -> Result<Vec<String>> {
        let team = &self.worktrees.team;
        let board = BoardView::read(team)?;
        let is_unlanded =
            |(_, task): &(TaskId, &TaskSummary)| task.status.is_open() || task.status == TaskStatus::Failed;
        let tasks = board.summaries().filter(is_unlanded).filter_map(|(id, _)| Task::read(team, id).ok());
        let describe = |task: Task| {
            format!(
                "task {} ({}) is {}",
                task.id,
                text::one_line(&task.subject, 60),
                task.status.to_string().replace('_', " ")
            )
        };
        let alerts = worktrees::standing_alerts(team)
            .await?
            .into_iter()
            .filter(|alert| !matches!(alert.about, Concern::Behind | Concern::Runner(_)));
        let mut unlanded: Vec<String> = tasks.map(describe).chain(alerts.map(|alert| alert.text)).collect();
        if unlanded.is_empty() && TeamView::read(team)?.has_turn_open() {
            unlanded.push("a member is in the middle of a turn".into());
        }
        Ok(unlanded)
    }

    /// Those whose work the user's branch lacks, oldest first.
    pub async fn goals(&self) -> Result<Vec<Goal>> {
        let (team, landings) = (&self.worktrees.team, self.worktrees.repo.unmerged_landings().await?);
        let own = landings::read(team, Timestamp::default())?;
        let has_work = |goal: &Goal| {
            landings.iter().filter(|landing| landing.team == *team.name()).any(|landing| match landing.task {
                Some(task) => goal.tasks.contains(&TaskId(task)),
                None => goal.covers(
                    own.iter()
                        .find(|own| own.event.commit == landing.id)
                        .map_or(landing.time, |own| own.time),
                ),
            })
        };
        Ok(goals::all(team)?.into_iter().filter(has_work).collect())
    }

    /// The first line of the first goal, or else the subject of the first commit.
    pub async fn title(&self) -> Result<String> {
        let goal = self.goals().await?.into_iter().find_map(|goal| goal.text);
        let first_commit = self.worktrees.repo.unmerged_subjects().await?.pop();
        let title = goal.or(first_commit).unwrap_or_else(|| format!("Merge {}", self.branch()));
        Ok(text::one_line(title.trim().lines().next().unwrap_or_default(), 72))
    }

    /// For all of the work as one commit.
    pub async fn message(&self, title: &str) -> Result<String> {
        let subjects = self.worktrees.repo.unmerged_subjects().await?;
        let list = text::join(subjects.iter().rev().map(|subject| format!("- {subject}")), "\n");
        Ok(format!("{title}\n\n{list}\n"))
    }

    /// Leaves the user's checkout alone.
    pub async fn make_branch(&self, name: &str, squashes: bool) -> Result<()> {
        let repo = &self.worktrees.repo;
        let mut title = self.title().await?;
        if repo.has_branch(name).await {
            title =
                repo.unmerged_subjects().await?.first().map_or(title, |latest| text::one_line(latest, 72));
        }
        let message = if squashes { Some(self.message(&title).await?) } else { None };
        repo.make_branch(name, message.as_deref()).await
    }
}
