//! The end of a turn. Its result is sent before it is closed, so the team cannot settle in between.

use anyhow::Result;

use crate::agent::Agent;
use crate::agent::Flow;
use crate::agent::prompts;
use crate::config::Name;
use crate::os::crash;
use crate::store::events;
use crate::store::events::EventKind;
use crate::store::ids::ActionId;
use crate::store::inbox;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::Chain;
use crate::store::inbox::message::MAX_CONTENT_BYTES;
use crate::store::inbox::message::Message;
use crate::store::inbox::message::MessageKind;
use crate::store::journal::Effect;
use crate::store::journal::ExitCause;
use crate::store::journal::Halt;
use crate::store::journal::MemberExit;
use crate::store::journal::Record;
use crate::store::journal::Turn;
use crate::store::journal::TurnEnd;
use crate::store::task::Task;
use crate::text;

const MAX_REWORKS: u32 = 3;

impl Agent {
    pub(super) async fn close_turn(&self) -> Result<Flow> {
        let member = &self.member;
        let state = member.state().clone();
        let Some(turn @ Turn { ending: Some(ending), .. }) = &state.conversation.turn else {
            return Ok(Flow::Continue);
        };
        let waits_for_something = state.protocol.plan.is_some()
            || !state.protocol.jobs.is_empty()
            || state.protocol.dismissal.is_some();
        let mut remark = match ending {
            TurnEnd::CutOff => {
                format!(
                    "[Cut off after max_rounds ({}) with the work unfinished.]",
                    member.settings.max_rounds
                )
            }
            TurnEnd::Stuck(reason) => format!("[Stopped: {reason}]"),
            _ => String::new(),
        };
        if *ending == TurnEnd::Finished && !waits_for_something {
            if let Some(task) =
                member.held_task().filter(|_| state.protocol.task.as_ref().is_some_and(|held| !held.reminded))
            {
                let text = format!(
                    "You still hold task {task}. If it is done, call complete_task. If not, go on, or release it with task_update."
                );
                return self.tell(prompts::reminder(&text), [Effect::Remind]).await.map(|()| Flow::Continue);
            }
            match self
                .member
                .unless_interrupted(Box::pin(member.land_own_work(&self.turn_action())))
                .await
                .transpose()?
            {
                None if crate::os::signal::is_stopping() => return Ok(Flow::Continue),
                Some(Some(complaint)) if turn.reworks < MAX_REWORKS => {
                    let text = prompts::reminder(&format!(
                        "Your changes have not landed. Fix this, then end your turn again.\n{complaint}"
                    ));
                    return self.tell(text, [Effect::Rework]).await.map(|()| Flow::Continue);
                }
                Some(Some(complaint)) => {
                    remark = format!(
                        "[The changes of {} have not landed, and stay in its worktree: {complaint}]",
                        member.name()
                    );
                    self.record(Record::note([Effect::End(TurnEnd::Stuck(complaint))])).await?;
                }
                _ => {}
            }
        }
        if *ending != TurnEnd::Abandoned {
            self.report(turn, &remark, Chain::after(state.protocol.chain))?;
        }
        crash::point("turn.reported");
        self.record(Record::Idle).await?;
        Ok(Flow::Continue)
    }

    /// Sends the turn's closing text to whoever gave the work.
    fn report(&self, turn: &Turn, remark: &str, chain: Chain) -> Result<()> {
        let member = &self.member;
        let said = match turn
            .closing_text_at
            .map(|at| member.journal.borrow().entry_at(at))
            .transpose()?
            .map(|entry| entry.event)
        {
            Some(Record::Reply(reply)) => reply.text,
            _ => turn.completed.map_or_else(String::new, |task| {
                let result = Task::read(&member.team, task).ok().and_then(|task| task.result);
                format!("Completed task {task}. {}", result.unwrap_or_default())
            }),
        };
        let content = format!("{}\n{remark}", text::clip(said.trim(), MAX_CONTENT_BYTES / 2));
        if content.trim().is_empty() {
            return Ok(());
        }
        let result = Message {
            chain: Some(chain),
            ..Message::new(MessageKind::Result, member.name(), content.trim()).with_id(self.turn_action())
        };
        let attempt = self.attempt.get();
        if turn.lead_hears && !member.name().is_lead() {
            inbox::send(
                &member.team,
                &Name::lead(),
                &Message { quiet: !turn.lead_waits, ..result.clone() },
                attempt,
            )?;
        }
        if turn.user_hears || member.name().is_lead() {
            inbox::send(&member.team, &Name::user(), &result, attempt)?;
        }
        Ok(())
    }

    pub(super) fn turn_action(&self) -> ActionId {
        ActionId(format!(
            "{}.turn.{}",
            self.member.name(),
            self.member.state().conversation.turn.as_ref().map_or(0.0, |turn| turn.opened.0)
        ))
    }

    /// A teammate that cannot go on exits. The lead's process has a team to supervise, so it halts.
    pub(super) async fn fail(&self, reason: String) -> Result<Flow> {
        let member = &self.member;
        let reason = member.shell.keys.redact(&reason);
        if !member.name().is_lead() {
            return Ok(Flow::Leave(MemberExit::new(
                ExitCause::Failed,
                reason,
                self.roster_entry_now().generation,
            )));
        }
        let notice = Message::notice(ActionId::random(), format!("The lead has failed: {reason}"));
        inbox::send(&member.team, &Name::user(), &notice, Attempt::First)?;
        events::publish(&member.team, member.name(), EventKind::MemberFailed { reason: reason.clone() });
        self.record(Record::note([Effect::Halt(Halt::Failed(reason))])).await?;
        self.caller.forget_failures();
        Ok(Flow::Continue)
    }
}
