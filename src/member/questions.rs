//! Putting a question to the user, and waiting for the answer.

use anyhow::{Result, bail};

use super::Member;
use crate::os::watch::Watch;
use crate::store::approvals::{self, Approval, ApprovalKind};
use crate::store::ids::{ActionId, RequestId};
use crate::store::journal::{Effect, Record, Waiting};
use crate::team::asking;
use crate::team::pending_mail::Pending;
use crate::text;

impl Member {
    /// After a restart it finds its question still there. Mail from the user ends the wait too: it may be the answer.
    pub async fn ask_question(
        &self,
        action: &ActionId,
        question: &str,
        options: &[String],
    ) -> Result<String> {
        let (id, redact) = (RequestId::from(action), |text: &str| self.shell.keys.redact(text));
        let options: Vec<String> =
            options.iter().map(|option| text::one_line(&redact(option), usize::MAX)).collect();
        let numbered: String =
            (1..).zip(&options).map(|(number, option)| format!("\n{number}. {option}")).collect();
        let detail = redact(question) + &numbered;
        let request = Approval {
            options,
            ..asking::request_to_user(id.clone(), self.name(), ApprovalKind::Question, detail)
        };
        let task_file = self.state().task_id().map(|task| task.path(&self.team));
        let watch =
            Watch::new([self.team.approvals(), self.team.inbox(self.name())].into_iter().chain(task_file));

        let is_moot = || {
            self.has_task_news() || self.pending_mail().is_ok_and(|mail| mail.has(Pending::WakingFromUser))
        };
        self.record(&Record::note([Effect::Wait(Waiting::Question(id.clone()))])).await?;
        if !is_moot() {
            asking::ask(&self.team, &request)?;
        }
        let mut queue = approvals::open(&self.team)?;
        while queue.state().is_open(&id) && !is_moot() {
            watch.changed().await;
            queue.refresh()?;
        }
        match queue.state().find(&id).and_then(|request| request.verdict.as_ref()) {
            Some(verdict) if verdict.approve => Ok(format!("The user answers: {}", verdict.feedback)),
            Some(verdict) => bail!("the user will not answer this. {}", verdict.feedback),
            None => bail!(
                "the question is withdrawn, because the user has written to you or your task was changed. Read that, and ask again if you must"
            ),
        }
    }
}
