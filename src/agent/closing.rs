//! The end of a turn. Its result is sent before it is closed, so the team cannot settle in between.

use anyhow::Result;

use super::Agent;
use super::runner::TurnRunner;
use crate::config::Name;
use crate::os::{crash, signal};
use crate::prompt::Prompt;
use crate::store::ids::ActionId;
use crate::store::inbox;
use crate::store::inbox::message::{Chain, MAX_CONTENT_BYTES, Message, MessageKind};
use crate::store::journal::{Effect, MemberState, Record, Turn, TurnEnd};
use crate::store::task::Task;
use crate::text;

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
            if let Some(task) = member.held_task().filter(|_| !was_reminded) {
                let text = format!(
                    "You still hold task {task}. If it is done, call complete_task. If not, go on, or release it with task_update."
                );
                return self.runner.tell(Prompt::reminder(text), vec![Effect::Remind]).await;
            }
            let action = self.turn_action();
            match member.unless_interrupted(Box::pin(member.land_own_work(&action))).await.transpose()? {
                None if signal::is_stopping() => return Ok(()),
                Some(Some(complaint)) if turn.reworks < MAX_REWORKS => {
                    let text = format!(
                        "Your changes have not landed. Fix this, then end your turn again.\n{complaint}"
                    );
                    return self.runner.tell(Prompt::reminder(text), vec![Effect::Rework]).await;
                }
                Some(Some(complaint)) => {
                    remark = format!(
                        "[The changes of {} have not landed, and stay in its worktree: {complaint}]",
                        member.name()
                    );
                    member.record(&Record::note([Effect::End(TurnEnd::Stuck(complaint))])).await?;
                }
                _ => {}
            }
        }

        if *ending != TurnEnd::Abandoned {
            self.report(turn, &remark, Chain::after(protocol.chain))?;
        }
        crash::point("turn.reported");
        member.record(&Record::Idle).await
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
        let result = Message { chain: Some(chain), ..result };
        if turn.lead_hears && !name.is_lead() {
            inbox::send(
                team,
                &Name::lead(),
                &Message { quiet: !turn.lead_waits, ..result.clone() },
                self.attempt,
            )?;
        }
        if turn.user_hears || name.is_lead() {
            inbox::send(team, &Name::user(), &result, self.attempt)?;
        }
        Ok(())
    }

    fn closing_text(&self, turn: &Turn) -> Result<String> {
        if let Some(at) = turn.closing_text_at
            && let Record::Reply(reply) = self.member.journal.borrow().entry_at(at)?.event
        {
            return Ok(reply.text);
        }
        let Some(task) = turn.completed else { return Ok(String::new()) };
        let result = Task::read(&self.member.team, task).ok().and_then(|task| task.result);
        Ok(format!("Completed task {task}. {}", result.unwrap_or_default()))
    }

    pub(super) fn turn_action(&self) -> ActionId {
        let opened = self.member.state().conversation.turn.as_ref().map_or(0.0, |turn| turn.opened.0);
        ActionId(format!("{}.turn.{opened}", self.member.name()))
    }
}
