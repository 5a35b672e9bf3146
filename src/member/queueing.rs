//! Taking a member's work through the landing queue: stacking it, checking it, and publishing it in its turn.
//!
//! A candidate that is stacked is a bet on those ahead. Nothing about it counts, and nothing of it
//! leaves the checkout's repository, until the team's branch is the very commit that it is stacked on.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Member;
use super::checks::{Check, CheckResults};
use super::landing::{Accepted, Landing, NotLanded};
use super::queue_place::QueuePlace;
use super::remote::NoVerdict;
use crate::config::Name;
use crate::os::crash;
use crate::store::landing_queue::{self, LandingStage, Stack};
use crate::team::stacking::Outlook;
use crate::team::worktrees::Worktrees;
use crate::text::{self, Digest, unless_blank};
use crate::workspace::git::follow::Tip;
use crate::workspace::git::worktree::landing::Candidate;
use crate::workspace::git::worktree::{OpenWorktree, Refusal, TipMoved, Worktree};

const COMBINED: &str = "\nThis ran on your work combined with what others have landed, which is now in your worktree. \
    If they added a dependency, install it.";
/// The user's commits come into the team's branch without waiting for a check, which then counts for nothing.
const MAX_TIP_MOVES: u32 = 8;

/// How one candidate ends.
enum AttemptEnd {
    Decided(Result<String, NotLanded>),
    /// What it is stacked on is not going to land.
    BaseLost,
    /// It cannot be stacked on this commit before that has landed.
    CannotStackOn(String),
}

struct Queued<'a> {
    member: &'a Member,
    worktrees: &'a Worktrees,
    dir: &'a Path,
    place: QueuePlace<'a>,
    checks: Vec<Check>,
    landing: &'a Landing<'a>,
}

/// What came of a candidate's checks.
#[derive(Default)]
struct Trial {
    results: CheckResults,
    /// The files that changed meanwhile, and had to stay because of a job.
    stayed: Vec<PathBuf>,
    /// Why the checks did not see what would land.
    doubt: Option<Refusal>,
}

impl Member {
    pub(super) async fn land(
        &self,
        worktrees: &Worktrees,
        worktree: &Worktree,
        landing: &Landing<'_>,
    ) -> Result<Result<String, NotLanded>> {
        // Any asking is done first: nobody may hold up the queue while a person thinks.
        let checks = self.permit_checks(landing.action, landing.task).await?;
        let tip = worktrees.catch_up().await?;
        let written: Vec<PathBuf> =
            self.state().protocol.task.iter().flat_map(|held| held.files.clone()).collect();
        let commit = async |open: &mut OpenWorktree| open.commit_work(&tip, &written).await;
        if let Err(refusal) = self.with_checkout(worktrees, worktree, commit).await? {
            return Ok(Err(NotLanded::Refused(refusal)));
        }
        crash::point("land.committed");

        let place = QueuePlace::join(self, landing.task.map(|task| task.id))?;
        let queued = Queued { member: self, worktrees, dir: &worktree.dir(), place, checks, landing };
        let (mut tip_moves, mut avoided) = (1, None::<String>);
        loop {
            let Some(outlook) =
                self.unless_mailed(queued.place.until_slot(avoided.as_deref())).await.transpose()?
            else {
                return Ok(Err(NotLanded::Mailed));
            };
            // One that is not expected to land stays so, or those behind would start again for nothing.
            if avoided.take().is_none() || outlook != Outlook::Front {
                queued.place.say(LandingStage::Preparing, None)?;
            }
            let attempt = async |open: &mut OpenWorktree| Box::pin(queued.attempt(&outlook, open)).await;
            match self.with_checkout(worktrees, worktree, attempt).await {
                Ok(AttemptEnd::Decided(outcome)) => return Ok(outcome),
                Ok(AttemptEnd::CannotStackOn(base)) => {
                    queued.place.say(
                        LandingStage::Failed,
                        Some(Stack { onto: base.clone(), leaves: base.clone() }),
                    )?;
                    avoided = Some(base);
                }
                Ok(AttemptEnd::BaseLost) => queued.place.say(LandingStage::Waiting, None)?,
                Err(error) if error.is::<TipMoved>() && tip_moves < MAX_TIP_MOVES => tip_moves += 1,
                Err(error) => return Err(error),
            }
        }
    }
}

impl Queued<'_> {
    async fn attempt(&self, outlook: &Outlook, open: &mut OpenWorktree<'_>) -> Result<AttemptEnd> {
        let (member, landing) = (self.member, self.landing);
        let tip = self.worktrees.catch_up().await?;
        let reviewed = landing.task.filter(|_| member.settings.review.is_some());
        let mut by = None;
        if let Some(task) = reviewed {
            let patch = open.patch_of_work(&tip).await?;
            by = member.approver_of(&landing.submission(task, member.name(), &patch, self.dir))?;
        }
        let message = member.commit_message(landing);
        let mut candidate = match outlook {
            Outlook::StackOn { commit, author } => {
                let pack = author.as_ref().map(|author| landing_queue::pack_path(&member.team, author));
                let Some(onto) = open.stack_on(commit, pack.as_deref(), &tip).await? else {
                    return Ok(AttemptEnd::CannotStackOn(commit.clone()));
                };
                let Ok(candidate) = self.prepare(open, &onto, &message).await? else {
                    return Ok(AttemptEnd::CannotStackOn(onto.commit));
                };
                candidate
            }
            Outlook::Front | Outlook::Wait => match self.prepare(open, &tip, &message).await? {
                Ok(candidate) => candidate,
                Err(refusal) => {
                    return Ok(AttemptEnd::Decided(Err(NotLanded::Refused(self.explain(refusal).await))));
                }
            },
        };
        crash::point("land.combined");

        let (onto, is_stacked) = (candidate.onto.commit.clone(), *outlook != Outlook::Front);
        let passing_by = Some(Stack { onto: onto.clone(), leaves: onto.clone() });
        let stack = match reviewed.is_some() && by.is_none() {
            // It leaves the queue for its review.
            true => passing_by.clone(),
            false => self.offer(open, &candidate, &tip).await?,
        };
        self.place.say(LandingStage::Checking, stack.clone())?;
        let patch =
            if member.settings.review.is_some() { Some(open.patch_of(&candidate).await?) } else { None };
        let scripts = text::join(self.checks.iter().map(|check| &check.script), "\0");
        let checked_state = patch.as_ref().map(|patch| {
            Digest::of([landing.action.0.as_bytes(), onto.as_bytes(), scripts.as_bytes(), patch].concat())
        });
        let has_passed = checked_state.is_some() && checked_state == member.last_passed.get();
        let trial = tokio::select! {
            biased;
            trial = self.try_out(open, &candidate, has_passed) => trial,
            lost = self.until_lost(&onto, is_stacked) => return lost.map(|()| AttemptEnd::BaseLost),
        };
        // What it is stacked on may have broken `setup`.
        if is_stacked && trial.as_ref().is_err_and(|error| error.is::<NoVerdict>()) {
            self.place.say(LandingStage::Failed, passing_by.clone())?;
            if self.await_base(&onto).await?.is_none() {
                return Ok(AttemptEnd::BaseLost);
            }
        }
        let trial = trial?;

        match trial.doubt.is_none() && trial.results.complaint.is_none() {
            true => self.place.say(LandingStage::Passed, stack)?,
            false => self.place.say(LandingStage::Failed, passing_by)?,
        }
        if is_stacked {
            crash::point("land.waiting");
            let Some(tip) = self.await_base(&onto).await? else { return Ok(AttemptEnd::BaseLost) };
            open.keep_stack(&mut candidate, tip)?;
        }
        let remark = match self.judge(trial, &candidate) {
            Ok(remark) => remark,
            Err(refusal) => return Ok(AttemptEnd::Decided(Err(NotLanded::Refused(refusal)))),
        };
        crash::point("land.checked");
        if let (Some(task), Some(patch), None) = (landing.task, &patch, &by) {
            member.last_passed.set(checked_state);
            // For `diff N` and `task_get`.
            open.export(&candidate.onto).await?;
            match member.pass_review(landing.submission(task, member.name(), patch, self.dir)).await? {
                Ok(reviewer) => by = Some(reviewer),
                Err(not_landed) => return Ok(AttemptEnd::Decided(Err(not_landed))),
            }
        }
        Ok(AttemptEnd::Decided(self.publish(open, &candidate, by).await?.map(|()| remark)))
    }

    async fn prepare(
        &self,
        open: &mut OpenWorktree<'_>,
        onto: &Tip,
        message: &str,
    ) -> Result<Result<Candidate, Refusal>> {
        let candidate = match open.combine(onto).await? {
            Ok(candidate) => candidate,
            refused => return Ok(refused),
        };
        let combined = if candidate.is_combined { COMBINED } else { "" };
        if let Some(failure) = self.member.set_up_again(open, self.dir).await? {
            return Ok(Err(Refusal::Check(format!(
                "A manifest or lock file has changed, and then {failure}{combined}"
            ))));
        }
        let hint = match self.landing.task {
            Some(_) => "is the task's subject, which task_update changes, and then your result",
            None => "starts with the subject of your own last commit, if you make one",
        };
        Ok(open.commit_candidate(candidate, message).await?.map_err(|refusal| match refusal {
            Refusal::Check(complaint) => {
                Refusal::Check(format!("{complaint}{combined}\nIf it objects to the message: that {hint}."))
            }
            other => other,
        }))
    }

    /// Lets those behind build on it. `None` if they have to wait until it has landed.
    async fn offer(
        &self,
        open: &OpenWorktree<'_>,
        candidate: &Candidate,
        tip: &Tip,
    ) -> Result<Option<Stack>> {
        let pack = landing_queue::pack_path(&self.member.team, self.member.name());
        let is_offered = self.member.settings.check_slots > 1 && open.offer(candidate, tip, &pack).await?;
        let onto = candidate.onto.commit.clone();
        Ok(is_offered.then(|| Stack { leaves: candidate.commit.clone().unwrap_or(onto.clone()), onto }))
    }

    async fn try_out(
        &self,
        open: &mut OpenWorktree<'_>,
        candidate: &Candidate,
        has_passed: bool,
    ) -> Result<Trial> {
        let mut trial = Trial { stayed: candidate.stayed.clone(), ..Trial::default() };
        if self.checks.is_empty() {
            return Ok(trial);
        }
        trial.doubt = open.objection_to_checked_files(&candidate.onto).await?;
        if trial.doubt.is_some() || has_passed {
            return Ok(trial);
        }
        let Landing { action, task, .. } = self.landing;
        let (results, stayed) = open
            .check(async |shell| self.member.run_checks(shell, action, &self.checks, *task, self.dir).await)
            .await?;
        trial.stayed.extend(stayed);
        if results.complaint.is_none() {
            trial.doubt = open.objection_to_checked_files(&candidate.onto).await?;
        }
        Ok(Trial { results, ..trial })
    }

    /// The team's branch, once it is `onto` and nobody is ahead. `None` as soon as that cannot be.
    async fn await_base(&self, onto: &str) -> Result<Option<Tip>> {
        if !self.place.until_front(onto).await? {
            return Ok(None);
        }
        Ok(Some(self.worktrees.catch_up().await?).filter(|tip| tip.commit == onto))
    }

    /// So that no slot is spent on a check that can no longer count.
    async fn until_lost(&self, onto: &str, is_stacked: bool) -> Result<()> {
        if is_stacked && self.await_base(onto).await?.is_none() {
            return Ok(());
        }
        self.place.until_passed_over().await
    }

    /// Returns the remark for the model.
    fn judge(&self, trial: Trial, candidate: &Candidate) -> Result<String, Refusal> {
        let mut remark = String::new();
        if !trial.stayed.is_empty() {
            let files = text::join(trial.stayed.iter().take(30).map(|path| path.display()), ", ");
            remark = format!(
                "\nThese changed during the check, by it or by your job, and are left out unless you `git add` or change them: {}",
                text::one_line(&files, 600)
            );
        }
        let Some(complaint) = self.member.keep_results(trial.results) else {
            return trial.doubt.map_or(Ok(remark), Err);
        };
        if candidate.is_combined {
            remark += COMBINED;
        }
        Err(Refusal::Check(complaint + &remark))
    }

    /// Adds what the model needs to mend a conflict.
    async fn explain(&self, refusal: Refusal) -> Refusal {
        let (member, Refusal::Conflict(conflict)) = (self.member, &refusal) else { return refusal };
        let hunks =
            member.shell.keys.redact(&member.git_reader(self.dir).conflicts().await.unwrap_or_default());
        let hunks = unless_blank(hunks).map(|hunks| {
            format!(
                "\nEditing is enough, with no git command:\n{}",
                text::clip(&hunks, member.max_output_bytes() / 2)
            )
        });
        Refusal::Conflict(format!("{conflict}{}", hunks.unwrap_or_default()))
    }

    async fn publish(
        &self,
        open: &mut OpenWorktree<'_>,
        candidate: &Candidate,
        by: Option<Name>,
    ) -> Result<Result<(), NotLanded>> {
        let publication = match open.deliver(candidate).await? {
            Ok(publication) => publication,
            Err(problem) => return Ok(Err(NotLanded::Blocked(problem))),
        };
        let accepted = Accepted { files: &candidate.files, commit: publication.commit(), by };
        (self.landing.conclude)(accepted, &|| publication.publish())?;
        if self.landing.task.is_some_and(|task| self.member.state().task_id() == Some(task.id)) {
            // It has landed whatever happens here, and that must be said.
            let _ = open.mark_landed();
        }
        Ok(Ok(()))
    }
}
