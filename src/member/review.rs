//! The author's side of the review gate. It waits between two runs of one call, and so holds no lock.

use anyhow::{Result, bail};

use crate::config::{Boss, Name};
use crate::member::landing::NotLanded;
use crate::member::{Member, Postponed};
use crate::os::fs;
use crate::os::fs::Durability;
use crate::store::approvals;
use crate::store::approvals::{Approval, ApprovalKind, ReviewRequest, Verdict};
use crate::store::ids::ActionId;
use crate::store::inbox::client_lead;
use crate::store::journal::{Effect, Record, Waiting};
use crate::team::pending_mail::Pending;
use crate::team::reviews::Submission;
use crate::team::{asking, reviews};
use crate::text::unless_blank;
use crate::workspace::git::worktree::Refusal;

const MAX_REVIEWS_OF_ONE_CALL: u32 = 3;

impl Member {
    pub fn reviews(&self) -> bool {
        self.settings.is_reviewing_role(&self.entry.role)
    }

    /// As `complete_task` runs again after a wait. Returns why it ends there, if it does.
    pub(super) async fn hear_review(&self) -> Result<Option<NotLanded>> {
        let Some(Waiting::Review(id)) = self.state().protocol.waiting.clone() else { return Ok(None) };
        let queue = approvals::open(&self.team)?;
        Ok(match queue.state().find(&id).map(|request| &request.verdict) {
            Some(Some(verdict)) if !verdict.approve => Some(rejection(verdict)),
            Some(None) if self.pending_mail()?.has(Pending::WakingFromBoss) => Some(NotLanded::Mailed),
            Some(None) if self.has_task_news() => {
                bail!("your task was changed meanwhile. See what is new, then call complete_task again")
            }
            Some(None) => None,
            _ => self.record(&Record::note([Effect::Resume])).await.map(|()| None)?,
        })
    }

    /// Who has said yes to this very change. It is asked before any check or hook runs again, since
    /// what those write may differ each time.
    pub(super) fn approver_of(&self, submission: &Submission) -> Result<Option<Name>> {
        let queue = approvals::open(&self.team)?;
        let verdict = queue.state().find(&submission.id()).and_then(|request| request.verdict.clone());
        Ok(verdict.filter(|verdict| verdict.approve).map(|verdict| verdict.by))
    }

    /// Returns who has said yes. Fails with [`Postponed`] until there is a verdict on this very change.
    pub(super) async fn pass_review(&self, submission: Submission<'_>) -> Result<Result<Name, NotLanded>> {
        let (team, id) = (&self.team, submission.id());
        let queue = approvals::open(team)?;
        match queue.state().find(&id).and_then(|request| request.verdict.as_ref()) {
            Some(verdict) if verdict.approve => return Ok(Ok(verdict.by.clone())),
            Some(verdict) => return Ok(Err(rejection(verdict))),
            None => {}
        }
        let round = queue.state().review_for(submission.call).map_or(1, |earlier| earlier.round + 1);
        if round > MAX_REVIEWS_OF_ONE_CALL {
            let why = "Its files keep changing while it waits for its review. Stop the job that writes them, then try again.";
            return Ok(Err(NotLanded::Refused(Refusal::Check(why.into()))));
        }
        let whole = self.spill_path(&ActionId(id.0.clone()));
        if submission.is_long() {
            fs::create_private_dir(&team.output_dir(self.name()))?;
            let patch = self.shell.keys.redact(&String::from_utf8_lossy(submission.patch));
            fs::replace(&whole, patch.as_bytes(), Durability::Cached)?;
        }
        let reviewer = reviews::find_reviewer(team, &self.settings, self.name())?;
        // A client that leads has no tool for reviews, and our lead's model is not to be called.
        let reviewer = if reviewer.is_lead() && client_lead::leads(team) { Name::user() } else { reviewer };
        let detail = self.shell.keys.redact(&submission.describe(&whole));
        let request = Approval {
            approver: if reviewer.is_user() { Boss::User } else { Boss::Lead },
            review: Some(ReviewRequest {
                task: submission.task.id,
                reviewer,
                call: submission.call.clone(),
                round,
            }),
            ..asking::request_to_user(id.clone(), self.name(), ApprovalKind::Review, detail)
        };
        // First: if we die before we have asked, the call runs again and asks.
        self.record(&Record::note([Effect::Wait(Waiting::Review(id))])).await?;
        asking::ask(team, &request)?;
        bail!(Postponed)
    }

    /// The tasks that wait for this member's verdict.
    pub fn owed_reviews(&self) -> Result<Vec<Approval>> {
        if !self.reviews() {
            return Ok(Vec::new());
        }
        let queue = approvals::open(&self.team)?;
        let owed = queue.state().open_reviews().filter(|(reviewer, _)| *reviewer == self.name());
        Ok(owed.map(|(_, request)| request.clone()).collect())
    }
}

fn rejection(verdict: &Verdict) -> NotLanded {
    let by = if verdict.by.is_user() { "The user".into() } else { verdict.by.to_string() };
    let reasons = unless_blank(verdict.feedback.clone()).unwrap_or_else(|| "no reason was given".into());
    NotLanded::Rejected(format!("{by} reviewed it and said no: {reasons}"))
}
