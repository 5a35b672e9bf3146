//! Finishing work: completing a task in either workspace, and landing what was done outside any.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::Member;
use super::remote::NoVerdict;
use crate::config::Name;
use crate::os::watch::Watch;
use crate::store::alerts::Concern;
use crate::store::brief::Brief;
use crate::store::ids::ActionId;
use crate::store::landings::OwnLanding;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{alerts, landings};
use crate::team::completion::Finished;
use crate::team::reviews::Submission;
use crate::team::worktrees::Worktrees;
use crate::team::{completion, tasks};
use crate::text;
use crate::workspace::git::worktree::{OpenWorktree, Refusal};

const WAS_CHANGED: &str = "was changed meanwhile, and is still open. See what is new, then complete it again";

/// Why work is not done.
pub enum NotLanded {
    Refused(Refusal),
    /// Only the user can clear this.
    Blocked(String),
    /// Mail came while it waited for others' landings, or for its review.
    Mailed,
    /// Its reviewer said no, with these words.
    Rejected(String),
}

impl NotLanded {
    /// `None` if only mail came first.
    pub fn reason(self) -> Option<String> {
        match self {
            Self::Refused(Refusal::Conflict(why) | Refusal::Check(why))
            | Self::Blocked(why)
            | Self::Rejected(why) => Some(why),
            Self::Mailed => None,
        }
    }
}

/// What is about to count as done.
pub(super) struct Accepted<'a> {
    pub files: &'a [PathBuf],
    pub commit: Option<&'a str>,
    pub by: Option<Name>,
}

/// Marks the work as done. It has to call its second argument, which moves the
/// team's branch, at the last moment before that shows.
type Conclude<'a> = &'a dyn Fn(Accepted, &dyn Fn() -> Result<()>) -> Result<()>;

pub(super) struct Landing<'a> {
    pub action: &'a ActionId,
    pub task: Option<&'a Task>,
    subject: &'a str,
    body: &'a str,
    pub conclude: Conclude<'a>,
}

impl<'a> Landing<'a> {
    pub fn submission(
        &self,
        task: &'a Task,
        author: &'a Name,
        patch: &'a [u8],
        dir: &'a Path,
    ) -> Submission<'a> {
        let result = Some(self.body).filter(|result| !result.is_empty());
        Submission { call: self.action, task, author, result, patch, dir }
    }
}

impl Member {
    /// Checks the task, lands it, and marks it completed. Returns a remark for the model.
    pub async fn complete(
        &self,
        action: &ActionId,
        task: &Task,
        result: Option<&str>,
    ) -> Result<Result<String, NotLanded>> {
        let (team, name) = (&self.team, self.name());
        let conclude = |Accepted { files, commit, by }: Accepted, publish: &dyn Fn() -> Result<()>| {
            let edit = |now: &mut Task| {
                completion::check_may_complete(team, now, name)?;
                ensure!(Brief::of(now) == Brief::of(task), "{} {WAS_CHANGED}", task.id);
                now.change_ids.insert(name.clone(), action.clone());
                completion::complete(now, name, &Finished { result, files, commit });
                now.accepted_by = by;
                Ok(())
            };
            tasks::change_with(team, name, action, task.id, edit, publish)?;
            self.jobs.outlive(task.id);
            Ok(())
        };
        if let Some(not_landed) = self.hear_review().await? {
            return Ok(Err(not_landed));
        }
        if let Some((commit, files)) = self.earlier_landing(task).await? {
            tasks::change(team, name, action, task.id, |now| {
                now.change_ids.insert(name.clone(), action.clone());
                completion::complete_landed(
                    now,
                    name,
                    &Finished { result, files: &files, commit: Some(&commit) },
                );
                Ok(())
            })?;
            return Ok(Ok(String::new()));
        }

        completion::check_may_complete(team, task, name)?;
        ensure!(
            self.state().task_id() != Some(task.id) || !self.has_task_news(),
            "{} {WAS_CHANGED}",
            task.id
        );
        self.check_plan_approved()?;
        let landing = Landing {
            action,
            task: Some(task),
            subject: &task.subject,
            body: result.unwrap_or_default(),
            conclude: &conclude,
        };
        let Some((worktrees, worktree)) = self.worktree().await? else {
            return blocked_without_verdict(Box::pin(self.complete_in_place(task, &landing)).await);
        };
        if self.state().task_id() != Some(task.id) {
            self.check_nothing_stranded(worktrees, task).await?;
        }
        blocked_without_verdict(Box::pin(self.land(worktrees, worktree, &landing)).await)
    }

    /// In the shared workspace.
    async fn complete_in_place(
        &self,
        task: &Task,
        landing: &Landing<'_>,
    ) -> Result<Result<String, NotLanded>> {
        let (action, root, has_review) = (landing.action, self.team.root(), self.settings.review.is_some());
        let mut by = None;
        if has_review {
            let patch = self.shared_patch(task, &self.task_files(task).await)?;
            by = self.approver_of(&landing.submission(task, self.name(), &patch, root))?;
        }
        if by.is_none() {
            let checks = self.permit_checks(action, Some(task)).await?;
            let results = self.run_checks(&self.shell, action, &checks, Some(task), root).await?;
            if let Some(complaint) = self.keep_results(results) {
                return Ok(Err(NotLanded::Refused(self.blame(task, complaint).await?)));
            }
        }
        let files = self.task_files(task).await;
        if has_review && by.is_none() {
            let patch = self.shared_patch(task, &files)?;
            match self.pass_review(landing.submission(task, self.name(), &patch, root)).await? {
                Ok(reviewer) => by = Some(reviewer),
                Err(not_landed) => return Ok(Err(not_landed)),
            }
        }
        (landing.conclude)(Accepted { files: &files, commit: None, by }, &|| Ok(()))
            .map(|()| Ok(String::new()))
    }

    /// Until another task is no longer in progress, for as long as a check may take, or until mail comes.
    pub async fn await_task(&self, id: TaskId) -> Result<()> {
        let watch = Watch::new([id.path(&self.team)]);
        let ends = async {
            while Task::read(&self.team, id).is_ok_and(|task| task.status == TaskStatus::InProgress) {
                watch.changed().await;
            }
        };
        match self
            .unless_stopped(self.unless_mailed(tokio::time::timeout(self.settings.check_timeout.0, ends)))
            .await?
        {
            Some(Ok(())) => Ok(()),
            Some(Err(_)) => {
                bail!("{id} is still in progress, so nothing was checked. Ask its owner, or the lead")
            }
            None => bail!("mail came while you waited for {id}. Read that, then call complete_task again"),
        }
    }

    /// A check that may have failed on others' unfinished work is a conflict, and costs no try.
    async fn blame(&self, task: &Task, complaint: String) -> Result<Refusal> {
        let suspects = self.suspects(task, &complaint).await?;
        if suspects.is_empty() {
            return Ok(Refusal::Check(complaint));
        }
        let describe = |(other, files): &(Task, Vec<PathBuf>)| {
            let owner = other.owner.as_ref().map_or("nobody", Name::as_str);
            format!("{} (task {}, held by {owner})", super::changes::list_files(files), other.id)
        };
        Ok(Refusal::Conflict(format!(
            "This costs no try, since the check may have failed on unfinished work in this folder: {}. If so, leave that \
             alone, and call complete_task again with wait_for set to that task.\n{}",
            text::join(suspects.iter().take(8).map(describe), "; "),
            text::clip(&complaint, 3000)
        )))
    }

    /// The task's commit and files, if a process that then died has landed it.
    async fn earlier_landing(&self, task: &Task) -> Result<Option<(String, Vec<PathBuf>)>> {
        let Some((worktrees, worktree)) = self.worktree().await? else { return Ok(None) };
        if self.state().task_id() != Some(task.id) || task.status == TaskStatus::Completed {
            return Ok(None);
        }
        self.workspace().await?;
        let tip = worktrees.catch_up().await?;
        self.with_checkout(worktrees, worktree, async |open| {
            // One that the task knows of is from before it was sent back.
            let landed =
                open.earlier_landing(&tip).await?.filter(|(commit, _)| !task.commits.contains(commit));
            if landed.is_some() {
                open.mark_landed()?;
            }
            Ok(landed)
        })
        .await
    }

    /// Fails if completing another's task from here would leave its work behind, or land ours in its name.
    async fn check_nothing_stranded(&self, worktrees: &Worktrees, task: &Task) -> Result<()> {
        let (id, place) = (task.id, worktrees.task_place(task));
        if let Some(own) = self.state().task_id() {
            bail!("your checkout holds the work on {own}. Complete or release that before {id}");
        }
        self.workspace().await?;
        worktrees.collect(&place, &worktrees.catch_up().await?).await?;
        let is_its_branch =
            worktrees.repo.owner_of(&place.branch).is_some_and(|owner| owner.work == place.work);
        ensure!(
            !is_its_branch || !worktrees.repo.has_unlanded_work(&place.branch).await?,
            "{id} has work on {} that has not landed. Let its owner complete it, or set it to pending, claim it and complete it",
            place.branch
        );
        Ok(())
    }

    /// Lands what the member did outside any task, with `report` as the commit's body. Whatever
    /// it has left of a task goes onto that task's branch.
    pub async fn land_own_work(&self, action: &ActionId, report: &str) -> Result<Result<(), NotLanded>> {
        let Some((worktrees, worktree)) = self.worktree().await? else { return Ok(Ok(())) };
        if worktree.last_place().is_none() || self.state().task_id().is_some() {
            return Ok(Ok(()));
        }
        self.workspace().await?;
        let tip = worktrees.catch_up().await?;
        let look = async |open: &mut OpenWorktree| {
            Ok((open.has_unlanded_work(&tip).await?, open.own_subject(&tip).await?))
        };
        let (has_work, own_subject) = self.with_checkout(worktrees, worktree, look).await?;
        if has_work && self.settings.review.is_some() {
            let why = "Only reviewed work lands, so it needs a task. Create one with yourself as its assignee, then claim it, \
                       which takes your changes along, and complete it.";
            return Ok(Err(NotLanded::Refused(Refusal::Conflict(why.into()))));
        }
        if has_work {
            let conclude = |accepted: Accepted, publish: &dyn Fn() -> Result<()>| {
                publish()?;
                let landing = accepted
                    .commit
                    .map(|commit| OwnLanding { member: self.name().clone(), commit: commit.into() });
                // It has landed, and only the report is short of it.
                let _ = landing.map(|landing| landings::append(&self.team, landing));
                Ok(())
            };
            let subject = own_subject
                .or_else(|| self.last_instruction())
                .unwrap_or_else(|| format!("Work of {}", self.name()));
            let landing =
                Landing { action, task: None, subject: &subject, body: report, conclude: &conclude };
            // Its own check may take as long as others', and no call is waiting for it.
            let landed = self.unless_mailed(Box::pin(self.land(worktrees, worktree, &landing))).await;
            match landed.map(blocked_without_verdict).transpose()? {
                Some(Ok(_)) => {}
                Some(Err(not_landed)) => return Ok(Err(not_landed)),
                None => return Ok(Err(NotLanded::Mailed)),
            }
        }
        alerts::clear(&self.team, |about| *about == Concern::Unlanded(self.name().clone())).map(Ok)
    }

    /// Puts what is left of a task that it no longer holds onto that task's branch.
    pub async fn put_lost_task_away(&self) -> Result<()> {
        let Some((_, worktree)) = self.worktree().await? else { return Ok(()) };
        if worktree.last_place().is_some() && self.state().task_id().is_none() {
            self.workspace().await?;
        }
        Ok(())
    }

    /// The first line of the last instruction from the lead or the user.
    fn last_instruction(&self) -> Option<String> {
        let record = self.journal.borrow().entry_at(self.state().conversation.instruction_at?).ok()?.event;
        let mut messages = record.deliveries().flat_map(|delivery| &delivery.messages);
        let instruction = messages.find(|message| message.boss().is_some() && message.wakes(self.name()))?;
        Some(text::one_line(instruction.content.trim().lines().next()?, 72))
    }

    pub(super) fn commit_message(&self, landing: &Landing) -> String {
        let task = landing.task.map(|task| format!("Task: {}\n", task.id.0)).unwrap_or_default();
        let team = self.team.name().own().map(|team| format!("Team: {team}\n")).unwrap_or_default();
        let body = text::printable(&text::clip(landing.body.trim(), 20_000));
        let message = format!(
            "{}\n\n{body}\n\n{task}Member: {}\n{team}",
            text::one_line(landing.subject, 200),
            self.name()
        );
        self.shell.keys.redact(&message)
    }
}

/// A run that was lost never counts against the work.
fn blocked_without_verdict(landed: Result<Result<String, NotLanded>>) -> Result<Result<String, NotLanded>> {
    landed.or_else(|error| {
        Ok(Err(match error.downcast()? {
            NoVerdict { why, is_setup: true } => NotLanded::Refused(Refusal::Conflict(format!(
                "Nothing was checked, and this costs no try: {why}\nIf your work causes that, mend it. If not, say so and end your turn."
            ))),
            NoVerdict { why, .. } => NotLanded::Blocked(format!("no runner could run the check: {why}. Mend one")),
        }))
    })
}
