//! The end of a turn. Its result is sent before it is closed, so the team cannot settle in between.

use anyhow::Result;

use super::{Agent, Flow, prompts};
use crate::config::Name;
use crate::os::crash;
use crate::store::events::{self, Happening};
use crate::store::ids::ActionId;
use crate::store::inbox::{self, Attempt};
use crate::store::journal::{Cause, Effect, Ending, Exit, Halt, Record};
use crate::store::member::Turn;
use crate::store::message::{Chain, Kind, MAX_CONTENT_BYTES, Message};
use crate::store::task::Task;
use crate::text;

const MAX_REWORKS: u32 = 3;

impl Agent {
    pub(super) async fn close_turn(&self) -> Result<Flow> {
        let desk = &self.desk;
        let state = desk.state().clone();
        let Some(turn @ Turn { ending: Some(ending), .. }) = &state.turn else { return Ok(Flow::Continue) };
        let waits_for_something = state.plan.is_some() || !state.jobs.is_empty() || state.dismissal.is_some();
        let mut remark = match ending {
            Ending::CutOff => {
                format!("[Cut off after max_rounds ({}) with the work unfinished.]", desk.settings.max_rounds)
            }
            Ending::Stuck(reason) => format!("[Stopped: {reason}]"),
            _ => String::new(),
        };
        if *ending == Ending::Finished && !waits_for_something {
            if let Some(task) =
                desk.held_task().filter(|_| state.task.as_ref().is_some_and(|held| !held.reminded))
            {
                let text = format!(
                    "You still hold task {task}. If it is done, call complete_task. If not, go on, or release it with task_update."
                );
                return self.tell(prompts::reminder(&text), [Effect::Remind]).await.map(|()| Flow::Continue);
            }
            match self
                .unless_interrupted(Box::pin(desk.land_own_work(self.turn_action())))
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
                        desk.name()
                    );
                    self.record(Record::note([Effect::End(Ending::Stuck(complaint))])).await?;
                }
                _ => {}
            }
        }
        if *ending != Ending::Abandoned {
            self.report(turn, &remark, Chain::after(state.chain))?;
        }
        crash::point("turn.reported");
        self.record(Record::Idle).await?;
        Ok(Flow::Continue)
    }

    /// Sends the turn's closing text to whoever gave the work.
    fn report(&self, turn: &Turn, remark: &str, chain: Chain) -> Result<()> {
        let desk = &self.desk;
        let said = match turn
            .closing_text_at
            .map(|at| desk.journal.borrow().entry_at(at))
            .transpose()?
            .map(|entry| entry.event)
        {
            Some(Record::Reply(reply)) => reply.text,
            _ => turn.completed.map_or_else(String::new, |task| {
                let result = Task::read(&desk.team, task).ok().and_then(|task| task.result);
                format!("Completed task {task}. {}", result.unwrap_or_default())
            }),
        };
        let content = format!("{}\n{remark}", text::clip(said.trim(), MAX_CONTENT_BYTES / 2));
        if content.trim().is_empty() {
            return Ok(());
        }
        let result = Message {
            chain: Some(chain),
            ..Message::new(Kind::Result, desk.name(), content.trim()).with_id(self.turn_action())
        };
        let attempt = self.attempt.get();
        if turn.lead_hears && !desk.name().is_lead() {
            inbox::send(
                &desk.team,
                &Name::lead(),
                &Message { quiet: !turn.lead_waits, ..result.clone() },
                attempt,
            )?;
        }
        if turn.user_hears || desk.name().is_lead() {
            inbox::send(&desk.team, &Name::user(), &result, attempt)?;
        }
        Ok(())
    }

    pub(super) fn turn_action(&self) -> ActionId {
        ActionId(format!(
            "{}.turn.{}",
            self.desk.name(),
            self.desk.state().turn.as_ref().map_or(0.0, |turn| turn.opened.0)
        ))
    }

    /// A teammate that cannot go on exits. The lead's process has a team to supervise, so it halts.
    pub(super) async fn fail(&self, reason: String) -> Result<Flow> {
        let desk = &self.desk;
        let reason = desk.shell.keys.redact(&reason);
        if !desk.name().is_lead() {
            return Ok(Flow::Leave(Exit::new(Cause::Failed, reason, self.seat_now().generation)));
        }
        let notice = Message::notice(ActionId::random(), format!("The lead has failed: {reason}"));
        inbox::send(&desk.team, &Name::user(), &notice, Attempt::First)?;
        events::publish(&desk.team, desk.name(), Happening::MemberFailed { reason: reason.clone() });
        self.record(Record::note([Effect::Halt(Halt::Failed(reason))])).await?;
        self.caller.forget_failures();
        Ok(Flow::Continue)
    }
}
