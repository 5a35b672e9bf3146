//! Between turns: mail first, then the ready task with the lowest id, else sleep until a file changes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use anyhow::Result;
use tokio::time::Instant;

use super::{Agent, Flow};
use crate::config::Name;
use crate::os::fs::Durability;
use crate::os::process::Process;
use crate::os::watch::{Changes, Watch};
use crate::os::{crash, maybe};
use crate::store::ids::RequestId;
use crate::store::journal::{Effect, ExitCause, MemberExit, Record};
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId};
use crate::store::{approvals, member_lock};
use crate::team::board_view::BoardView;
use crate::team::pending_mail::Pending;
use crate::team::tasks;
use crate::text::inert;
use crate::tools::mail::show_inbox;
use crate::tools::tasks::briefing;

/// This many teammates watch the board themselves, so that an ordinary team needs its lead for
/// nothing. The others would only be a herd: while a lead runs, it offers them tasks one by one.
const LOOKOUTS: usize = 8;
/// In a larger team the board changes so often that following it costs more than the work.
const MAX_TEAM_WITH_LOOKOUTS: usize = 100;

#[derive(Default)]
pub(super) struct Lookout {
    board: RefCell<Option<(Watch, BoardView)>>,
    is_always: Cell<Option<bool>>,
    lead: Cell<Option<Process>>,
}

impl Agent {
    pub(super) async fn idle(&self) -> Result<Flow> {
        let member = &self.member;
        let timeout = member
            .settings
            .idle_timeout
            .0
            .filter(|_| !member.name().is_lead() && member.state().protocol.jobs.is_empty());
        let deadline = timeout.map(|timeout| Instant::now() + timeout.0);
        let mut is_overdue = false;
        self.caller.spending.flush()?;
        loop {
            if let Some(flow) = self.attend().await? {
                return Ok(flow);
            }
            if self.claim_next().await? {
                return Ok(Flow::Continue);
            }
            if member.state().process.crashes > 0 {
                self.record(Record::Idle).await?;
            }
            // With no lead, nobody would start us again. A new lead makes an offer, which wakes us.
            if is_overdue && member_lock::holder(&member.team, &Name::lead()).is_some() {
                return Ok(Flow::Leave(MemberExit::new(
                    ExitCause::IdledOut,
                    "idled out; work starts it again",
                    0,
                )));
            }
            self.shrink();
            let board = self.lookout.board.take();
            let mut board_changes = Changes::default();
            let is_stopping = tokio::select! {
                biased;
                () = self.member.stop_requested() => true,
                _ = self.member.mailbox.watch.changed() => false,
                changes = maybe(board.as_ref().map(|(watch, _)| watch.changed())) => { board_changes = changes; false }
                () = maybe(deadline.filter(|_| !is_overdue).map(tokio::time::sleep_until)) => { is_overdue = true; false }
            };
            self.lookout.board.replace(board);
            if is_stopping {
                return Ok(Flow::Continue);
            }
            self.note_board(board_changes)?;
            member.lock.check(&member.team)?;
        }
    }

    /// Takes up whatever is waiting other than a task.
    async fn attend(&self) -> Result<Option<Flow>> {
        let member = &self.member;
        let dismissal = member.state().protocol.dismissal.clone();
        if let Some(request) = dismissal {
            let exit = MemberExit::new(
                ExitCause::Stopped,
                "shut down on request",
                self.roster_entry_now().generation,
            );
            return Ok(Some(Flow::Leave(MemberExit { request: Some(request), ..exit })));
        }

        let (wakes, has_chore) = {
            let (mail, state) = (member.pending_mail()?, member.state());
            let waking =
                if state.protocol.halt.is_some() { Pending::WakingFromBoss } else { Pending::Waking };
            (mail.has(waking), mail.has(Pending::Chore) || mail.has_shutdown_request(&state))
        };
        if wakes || has_chore {
            self.learn_window().await?;
            let mut incoming_mail = member.incoming_mail(member.max_mail_bytes())?;
            // An interrupt that was sent to an idle member has no turn to end.
            let came_just_now = incoming_mail.has_waking_mail && member.state().protocol.halt.is_none();
            if came_just_now || wakes && (incoming_mail.has_waking_mail || !incoming_mail.is_interrupt) {
                incoming_mail.effects.insert(0, Effect::Wake);
            }
            crash::point("receive.read");
            self.tell(
                show_inbox(member, &incoming_mail.messages, member.max_mail_bytes()),
                incoming_mail.effects,
            )
            .await?;
            crash::point("receive.journalled");
            return Ok(Some(Flow::Continue));
        }
        let plan = member.state().protocol.plan.clone().filter(|_| member.state().protocol.halt.is_none());
        if let Some(plan) = plan {
            self.member.mailbox.watch.add(member.team.approvals());
            return Ok(self.hear_verdict(&plan).await?.then_some(Flow::Continue));
        }
        if member.state().conversation.compaction.is_some() && member.state().protocol.halt.is_none() {
            return self.compact_between_turns().await.map(Some);
        }
        Ok(None)
    }

    async fn hear_verdict(&self, plan: &RequestId) -> Result<bool> {
        let queue = approvals::open(&self.member.team)?;
        if queue.state().is_open(plan) {
            return Ok(false);
        }
        let text = match queue.state().find(plan).and_then(|request| request.verdict.as_ref()) {
            Some(verdict) if verdict.approve => {
                format!("Your plan is approved. Go ahead. {}", verdict.feedback)
            }
            Some(verdict) => {
                format!("Your plan is rejected. Revise it and submit it again. {}", verdict.feedback)
            }
            None => "Your plan has lapsed. Submit one again.".into(),
        };
        self.member.mailbox.watch.remove(&self.member.team.approvals());
        self.tell(
            format!("<plan request_id=\"{plan}\">{}</plan>", inert(text.trim_end())),
            [Effect::Wake, Effect::HearVerdict],
        )
        .await?;
        Ok(true)
    }

    /// Says whether it opened a turn for a task.
    async fn claim_next(&self) -> Result<bool> {
        let member = &self.member;
        if member.name().is_lead()
            || member.state().protocol.halt.is_some()
            || member.state().protocol.plan.is_some()
        {
            return Ok(false);
        }
        self.keep_lookout()?;
        if member.held_task().is_some() {
            return Ok(false);
        }
        let mut refused = BTreeSet::new();
        while let Some(id) = self.candidate(&refused) {
            self.learn_window().await?;
            // A task that was lost must be forgotten first, or claiming it again would look like old news.
            if member.state().protocol.task.is_some() {
                self.record(Record::note([Effect::Drop])).await?;
            }
            // Not synced, to keep the disk out of the way to the model. `Desk::sync` makes up for it.
            match tasks::claim(&member.team, &member.entry, id, Durability::Cached)? {
                Ok(task) => return self.start_task(&task).await.map(|()| true),
                Err(_) => refused.insert(id),
            };
        }
        Ok(false)
    }

    /// If we die before this is journalled, the task is found again as ours and not yet told of.
    async fn start_task(&self, task: &Task) -> Result<()> {
        let member = &self.member;
        member.unsynced_claim.set(Some(task.id));
        let text =
            format!("<auto-claimed>{}</auto-claimed>", briefing(&member.team, task, member.max_mail_bytes()));
        self.tell(text, [Effect::Wake, member.take_up(task)?]).await?;
        crash::point("claim.journalled");
        Ok(())
    }

    fn candidate(&self, refused: &BTreeSet<TaskId>) -> Option<TaskId> {
        let member = &self.member;
        match &*self.lookout.board.borrow() {
            Some((_, board)) => {
                let ready =
                    board.ready().filter(|(_, summary)| summary.suits(&member.entry)).map(|(id, _)| id);
                board.held_by(member.name()).into_iter().chain(ready).find(|id| !refused.contains(id))
            }
            None => member_lock::offered(&member.team, member.name()).filter(|id| !refused.contains(id)),
        }
    }

    /// Starts or stops watching the board, as the lead comes and goes, and brings the view up to date.
    fn keep_lookout(&self) -> Result<()> {
        let (team, lookout) = (&self.member.team, &self.lookout);
        if lookout.is_always.get().is_none() {
            let entries = Roster::read(team)?.members;
            let is_among_first = entries.iter().take(LOOKOUTS).any(|entry| entry.name == *self.member.name());
            lookout.is_always.set(Some(is_among_first && entries.len() <= MAX_TEAM_WITH_LOOKOUTS));
        }
        // A dead lead's lock lasts until the child that it was starting gets to its exec.
        if lookout.is_always.get() == Some(false)
            && let Some(lead) = member_lock::holder(team, &Name::lead()).filter(|lead| lead.is_alive())
        {
            if lookout.lead.replace(Some(lead)) != Some(lead) {
                self.member.mailbox.watch.add_exit(lead, team.offer(self.member.name()));
            }
            lookout.board.take();
            return Ok(());
        }
        if lookout.board.borrow().is_none() {
            let watch = Watch::new([team.tasks_dir()]);
            lookout.board.replace(Some((watch, BoardView::read(team)?)));
        }
        self.note_board(Changes::default())
    }

    fn note_board(&self, mut changes: Changes) -> Result<()> {
        if let Some((watch, board)) = &mut *self.lookout.board.borrow_mut() {
            changes.merge(watch.take());
            board.refresh(&self.member.team, &changes)?;
        }
        Ok(())
    }
}
