//! Inside a turn, before each reply: the member's task, its rounds and its mail.

use anyhow::{Result, bail};

use super::Agent;
use super::runner::{CannotGoOn, TurnRunner};
use crate::config::Invalid;
use crate::member::Postponed;
use crate::os::{crash, signal};
use crate::prompt::{self, Prompt};
use crate::store::journal::{Effect, Record, TurnEnd};
use crate::team::{exit, tasks};

/// A task gets this many turns of `max_rounds`.
const TURNS_PER_TASK: u32 = 3;

impl<R: TurnRunner> Agent<'_, R> {
    pub(super) async fn think(&self) -> Result<()> {
        let member = self.member;
        member.snapshot_at_goal();
        self.runner.prepare().await?;
        self.prepare_workspace().await?;
        let Some(turn) = member.state().conversation.turn.clone() else { return Ok(()) };
        if self.tell_task_news().await? {
            return Ok(());
        }
        // Before the mail, which would otherwise count as read and get no answer.
        if turn.rounds >= member.settings.max_rounds {
            return self.out_of_rounds().await;
        }

        // One batch for each reply, so that a flood cannot fill the window at once.
        let max_bytes = member.max_mail_bytes();
        let has_room = turn.unanswered_bytes <= max_bytes / 2 && self.runner.takes_mail();
        if !member.pending_mail()?.is_all_read() && (has_room || member.has_urgent_mail()) {
            let mail = member.incoming_mail(max_bytes)?;
            if !mail.effects.is_empty() {
                self.runner.tell(prompt::inbox(member, &mail.messages, max_bytes), mail.effects).await?;
                crash::point("receive.journalled");
            }
            if mail.is_interrupt {
                return Ok(());
            }
        }
        self.runner.answer().await
    }

    /// Urgent mail goes first, and a tool then prepares it.
    pub(super) async fn prepare_workspace(&self) -> Result<()> {
        match self.member.unless_interrupted(self.member.prepare_workspace()).await {
            Some(Err(error)) if error.is::<Invalid>() => bail!(CannotGoOn(format!("{error:#}"))),
            None if signal::is_stopping() => bail!(Postponed),
            prepared => prepared.unwrap_or(Ok(())),
        }
    }

    async fn out_of_rounds(&self) -> Result<()> {
        let member = self.member;
        let (name, rounds) = (member.name(), member.settings.max_rounds);
        let Some(held) = member.state().protocol.task.clone() else {
            return member.record(&Record::note([Effect::End(TurnEnd::CutOff)])).await;
        };
        let id = held.id;
        if held.extensions + 1 < TURNS_PER_TASK {
            let text = format!(
                "You have used {rounds} rounds, and task {id} is still open. Go on, and finish it soon."
            );
            return self.runner.tell(Prompt::reminder(text), vec![Effect::Extend]).await;
        }

        let progress = exit::progress(&member.journal.borrow(), id, false);
        tasks::change(&member.team, name, &self.turn_action(), id, |task| {
            if task.is_held_by(name) {
                task.fail(&format!(
                    "{name} reached max_rounds ({rounds}) in {TURNS_PER_TASK} turns. {progress}"
                ));
            }
            Ok(())
        })?;
        let text = format!("You ran out of rounds, so task {id} has failed and is no longer yours.");
        self.runner.tell(Prompt::reminder(text), vec![Effect::Drop, Effect::End(TurnEnd::CutOff)]).await
    }
}
