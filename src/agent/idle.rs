//! Between turns: taking in mail, a verdict or a task, and sleeping until a file changes.

use std::path::PathBuf;

use anyhow::Result;
use tokio::time::Instant;

use super::runner::TurnRunner;
use super::{Agent, Flow};
use crate::config::{Boss, Name};
use crate::member::Member;
use crate::member::mailbox::IncomingMail;
use crate::os::{crash, maybe};
use crate::prompt::{Prompt, Tag};
use crate::store::ids::RequestId;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::journal::{Effect, ExitCause, MemberExit, Record};
use crate::store::steering::Steering;
use crate::store::task::Task;
use crate::store::{approvals, member_lock, users_folder};
use crate::team::handout::{self, Lookout};
use crate::team::next_step::WaitFor;
use crate::team::{asking, goals, omissions};
use crate::{prompt, text};

impl<R: TurnRunner> Agent<'_, R> {
    pub(super) async fn read_mail(&self, wakes: bool) -> Result<()> {
        let member = self.member;
        self.runner.prepare().await?;
        let IncomingMail { messages, mut effects, has_waking_mail, is_interrupt } =
            member.incoming_mail(member.max_mail_bytes())?;
        let opens_turn = if has_waking_mail {
            // It may have come since we looked.
            wakes || member.state().protocol.halt.is_none()
        } else {
            // It lies behind a flood, which a turn takes in a batch at a time.
            wakes && !is_interrupt
        };
        if opens_turn {
            self.note_goal(&messages)?;
            effects.insert(0, Effect::Wake);
        } else if messages.iter().any(|message| message.kind == MessageKind::Result) {
            effects.push(Effect::TakeResults);
        }
        crash::point("receive.read");
        self.runner.tell(prompt::inbox(member, &messages, member.max_mail_bytes()), effects).await?;
        crash::point("receive.journalled");
        Ok(())
    }

    /// What the user says to the lead of a resting team is a new goal. `run` records its own.
    fn note_goal(&self, messages: &[Message]) -> Result<()> {
        let Member { team, .. } = self.member;
        let name = self.member.name();
        if !name.is_lead() {
            return Ok(());
        }
        let is_users = |message: &&Message| message.boss() == Some(Boss::User) && message.wakes(name);
        let words = text::join(messages.iter().filter(is_users).map(|message| &message.content), "\n");
        let goes_on =
            self.member.state().protocol.plan.is_some() || messages.iter().any(|message| message.goal);
        if words.is_empty() || goes_on || !goals::is_between_goals(team)? {
            return Ok(());
        }
        // First: if we die here, it is still a new goal. An approved plan was for the last one.
        asking::lapse(team, name)?;
        omissions::take_in_setup(team, &users_folder::places(team), &self.member.shell.keys)?;
        goals::begin(team, &self.member.shell.keys.redact(&words)).map(drop)
    }

    pub(super) async fn hear_verdict(&self, plan: &RequestId) -> Result<()> {
        let queue = approvals::open(&self.member.team)?;
        let text = match queue.state().find(plan).and_then(|request| request.verdict.as_ref()) {
            Some(verdict) if verdict.approve => {
                format!("Your plan is approved. Go ahead. {}", verdict.feedback)
            }
            Some(verdict) => {
                format!("Your plan is rejected. Revise it and submit it again. {}", verdict.feedback)
            }
            None if self.member.name().is_lead() && !self.member.awaits_plan()? => {
                return self.member.record(&Record::note([Effect::HearVerdict])).await;
            }
            None => "Your plan has lapsed. Submit one again.".into(),
        };
        self.member.mailbox.watch.remove(&self.member.team.approvals());
        let verdict = Prompt::text(text.trim_end()).tagged(Tag::Plan, &[("request_id", &plan.0)]);
        self.runner.tell(verdict, vec![Effect::Wake, Effect::HearVerdict]).await
    }

    pub(super) async fn claim(&self) -> Result<()> {
        let member = self.member;
        self.runner.prepare().await?;
        self.prepare_workspace().await?;
        // A task that was lost must be forgotten first, or claiming it again would look like old news.
        let lost = member.state().protocol.task.clone();
        if let Some(held) = lost {
            self.let_go(&held, Task::read(&member.team, held.id).ok().as_ref()).await?;
        }
        // If we die before this is journalled, the task is found again as ours and not yet told of.
        let listed = handout::listed_for(&member.team, member.name());
        let Some(task) = member.claim_next(&listed)? else { return Ok(()) };
        let (text, effects) = prompt::claimed(member, &task, &listed, member.max_mail_bytes()).await?;
        self.runner
            .tell(Prompt::text(text).tagged(Tag::AutoClaimed, &[]), [vec![Effect::Wake], effects].concat())
            .await?;
        crash::point("claim.journalled");
        // Every change of the board would wake it while it works.
        member.mailbox.watch.remove(&member.team.ready_dir());
        Ok(())
    }

    /// Sees to it that some teammate is the lookout. Says whether that has changed, and the lists with it.
    pub(super) fn find_lookout(&mut self) -> Result<bool> {
        let Member { team, mailbox, .. } = self.member;
        if self.member.name().is_lead() || self.lookouts_life.as_ref().is_some_and(|life| !life.is_finished())
        {
            return Ok(false);
        }
        let lookout = Lookout::take_over(team, self.member.name())?;
        self.lookouts_life = Some(mailbox.watch.add_exit(lookout, team.lookout_lock()));
        Ok(true)
    }

    pub(super) async fn wait(&mut self, reason: WaitFor) -> Result<Flow> {
        let member = self.member;
        let (team, watch) = (&member.team, &member.mailbox.watch);
        let deadline = self.idle_deadline(reason);
        let is_overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());

        // Watch first, then look: a new watch means looking once more before we sleep.
        let mut is_new_watch = false;
        for path in self.also_wakes(reason) {
            is_new_watch |= watch.add(path);
        }
        if is_overdue {
            is_new_watch |= watch.add(team.life_lock(&Name::lead()));
        }
        if is_new_watch {
            return Ok(Flow::Continue);
        }
        // With no lead, nobody would start us again.
        if is_overdue && member_lock::holder(team, &Name::lead()).is_some() {
            return Ok(Flow::Leave(MemberExit::new(
                ExitCause::IdledOut,
                "idled out; work starts it again",
                0,
            )));
        }

        if member.state().process.crashes > 0
            && !member.state().is_working()
            && member.state().protocol.waiting.is_none()
        {
            member.record(&Record::Idle).await?;
        }
        self.runner.rest()?;
        tokio::select! {
            biased;
            () = member.stop_requested() => {}
            _ = watch.changed() => {}
            () = maybe(deadline.filter(|_| !is_overdue).map(tokio::time::sleep_until)) => {}
        }
        if reason == WaitFor::Budget {
            // It changes with everybody's requests.
            watch.remove(&team.ledger());
        }
        Ok(Flow::Continue)
    }

    /// What can end the wait, other than mail.
    fn also_wakes(&self, reason: WaitFor) -> Vec<PathBuf> {
        let team = &self.member.team;
        match reason {
            WaitFor::Budget => vec![team.ledger()],
            WaitFor::Resume => vec![Steering::path(team)],
            WaitFor::Approval => [team.approvals()]
                .into_iter()
                .chain(self.member.state().task_id().map(|task| task.path(team)))
                .collect(),
            _ if self.member.state().protocol.plan.is_some() => vec![team.approvals()],
            _ if self.member.name().is_lead() => Vec::new(),
            _ => vec![team.ready_dir()],
        }
    }

    /// When the process exits, if this wait lasts.
    fn idle_deadline(&mut self, reason: WaitFor) -> Option<Instant> {
        let has_work_under_way =
            matches!(reason, WaitFor::Approval | WaitFor::Budget | WaitFor::Job | WaitFor::Resume);
        // A server would end with the process.
        if has_work_under_way || self.member.name().is_lead() || self.member.jobs.is_any_running() {
            return None;
        }
        let timeout = self.member.settings.idle_timeout.0?;
        Some(*self.idle_since.get_or_insert_with(Instant::now) + timeout.0)
    }
}
