//! The end of a turn. Its result is sent before it is closed, so the team cannot settle in between.

use anyhow::Result;

use super::Agent;
use super::runner::TurnRunner;
use crate::config::Name;
use crate::member::changes::list_files;
use crate::member::landing::NotLanded;
use crate::os::{crash, signal};
use crate::prompt::Prompt;
use crate::store::alerts::{Alert, Concern};
use crate::store::ids::ActionId;
use crate::store::inbox::message::{Chain, MAX_CONTENT_BYTES, Message, MessageKind};
use crate::store::journal::{Effect, MemberState, Record, Turn, TurnEnd};
use crate::store::task::{Task, TaskId};
use crate::store::{alerts, inbox};
use crate::team::pending_mail::Pending;
use crate::text;
use crate::workspace::git::worktree::Refusal;

const MAX_REWORKS: u32 = 3;

impl<R: TurnRunner> Agent<'_, R> {
    pub(super) async fn close_turn(&self) -> Result<()> {
        let member = self.member;
        let MemberState { conversation, protocol, .. } = member.state().clone();
        let Some(turn @ Turn { ending: Some(ending), .. }) = &conversation.turn else { return Ok(()) };
        let mut remark = match ending {
            TurnEnd::CutOff => format!(
                "[Cut off after max_rounds ({}) with the work unfinished.]",
                member.settings.max_rounds
            ),
            TurnEnd::Stuck(reason) => format!("[Stopped: {reason}]"),
            _ => String::new(),
        };

        let waits_for_something =
            protocol.plan.is_some() || !protocol.jobs.is_empty() || protocol.dismissal.is_some();
        if *ending == TurnEnd::Finished && !waits_for_something {
            let was_reminded = protocol.task.is_some_and(|held| held.reminded);
            if let Some(task) = member.held_task().filter(|_| !was_reminded && turn.asked.is_none()) {
                let text = format!(
                    "You still hold task {task}. If it is done, call complete_task. If not, go on, or release it with task_update."
                );
                return self.runner.tell(Prompt::reminder(text), vec![Effect::Remind]).await;
            }
            let owed = member.owed_reviews()?;
            if !owed.is_empty() && turn.reworks < MAX_REWORKS && !member.pending_mail()?.has(Pending::Waking)
            {
                let owed = text::join(
                    owed.iter().map(|request| format!("{} ({})", request.id, request.title())),
                    "; ",
                );
                let text = format!("Work waits for your verdict. Answer each with review_task: {owed}");
                return self.runner.tell(Prompt::reminder(text), vec![Effect::Rework]).await;
            }
            let (action, report) = (self.turn_action(), self.closing_text(turn)?);
            let landing = member.unless_interrupted(Box::pin(member.land_own_work(&action, &report))).await;
            match landing.transpose()? {
                Some(Ok(())) => {}
                None if signal::is_stopping() => return Ok(()),
                None | Some(Err(NotLanded::Mailed)) => return self.reopen_for_mail().await,
                Some(Err(NotLanded::Refused(Refusal::Conflict(why) | Refusal::Check(why))))
                    if turn.reworks < MAX_REWORKS =>
                {
                    let text = format!(
                        "Your changes have not landed. Fix this, then end your turn again. What you said is kept.\n{why}"
                    );
                    return self.runner.tell(Prompt::reminder(text), vec![Effect::Rework]).await;
                }
                Some(Err(not_landed)) => {
                    let why = not_landed.reason().unwrap_or_default();
                    remark = self.note_unlanded(&why)?;
                    member.record(&Record::note([Effect::End(TurnEnd::Stuck(why))])).await?;
                }
            }
        }
        let was_landing = !turn.held_back_at.is_empty();
        if *ending != TurnEnd::Finished && was_landing {
            remark = self.note_unlanded("its turn was cut short")?;
        }
        if *ending != TurnEnd::Finished {
            // Best effort: it only names what a lost task has left, and the next step does it anyway.
            let _ = member.unless_interrupted(member.put_lost_task_away()).await;
        }

        if *ending != TurnEnd::Abandoned || was_landing {
            self.report(turn, &remark, Chain::after(protocol.chain))?;
        }
        crash::point("turn.reported");
        member.record(&Record::Idle).await
    }

    /// The landing is tried again when the turn ends again.
    async fn reopen_for_mail(&self) -> Result<()> {
        self.member.check_folders()?;
        self.member.record(&Record::note([Effect::Reopen])).await
    }

    /// Returns the remark for the turn's result.
    fn note_unlanded(&self, why: &str) -> Result<String> {
        let name = self.member.name();
        let text = format!(
            "the changes of {name} have not landed, and stay in {}: {}",
            self.member.team.checkout_link(name).display(),
            text::one_line(why, 300)
        );
        alerts::raise(
            &self.member.team,
            name,
            Alert::new(Concern::Unlanded(name.clone()), text).with_work_left(),
        )?;
        Ok(format!("[The changes of {name} have not landed, and stay in its worktree: {why}]"))
    }

    /// Sends the turn's closing text to whoever gave the work.
    fn report(&self, turn: &Turn, remark: &str, chain: Chain) -> Result<()> {
        let (team, name) = (&self.member.team, self.member.name());
        let said = self.closing_text(turn)?;
        let content = format!("{}\n{remark}", text::clip(said.trim(), MAX_CONTENT_BYTES / 2));
        if content.trim().is_empty() {
            return Ok(());
        }
        let result = Message::new(MessageKind::Result, name, content.trim()).with_id(self.turn_action());
        let read_to = Some(self.member.state().conversation.cursor.offset);
        let result = Message { chain: Some(chain), read_to, ..result };

        // A client that leads reads the user's mail.
        if turn.lead_hears && !name.is_lead() && !(turn.user_hears && inbox::client_lead::leads(team)) {
            inbox::send(
                team,
                &Name::lead(),
                &Message { quiet: !turn.wakes_lead(), ..result.clone() },
                self.attempt,
            )?;
        }
        if turn.user_hears || name.is_lead() {
            inbox::send(team, &Name::user(), &result, self.attempt)?;
        }
        Ok(())
    }

    fn closing_text(&self, turn: &Turn) -> Result<String> {
        let mut texts = Vec::new();
        for at in turn.held_back_at.iter().chain(&turn.closing_text_at) {
            if let Record::Reply(reply) = self.member.journal.borrow().entry_at(*at)?.event {
                texts.push(reply.text.trim().to_owned());
            }
        }
        texts.dedup();
        if let Some(id) = turn.completed
            && (turn.is_concluded || texts.is_empty())
        {
            texts.insert(0, self.completion_report(id));
        }
        Ok(texts.join("\n\n"))
    }

    fn completion_report(&self, id: TaskId) -> String {
        let Ok(task) = Task::read(&self.member.team, id) else { return format!("Completed task {id}.") };
        let files = if task.files.is_empty() {
            String::new()
        } else {
            format!("; changed {}", list_files(&task.files))
        };
        format!(
            "Completed task {id}. {}\n[{}{files}]",
            task.result.unwrap_or_default(),
            text::one_line(&task.subject, 100)
        )
    }

    pub(super) fn turn_action(&self) -> ActionId {
        let opened = self.member.state().conversation.turn.as_ref().map_or(0.0, |turn| turn.opened.0);
        ActionId(format!("{}.turn.{opened}", self.member.name()))
    }
}
