//! Between turns: mail first, then the ready task with the lowest id, else sleep until a file changes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use anyhow::Result;
use tokio::time::Instant;

use super::{Agent, Flow};
use crate::config::Name;
use crate::os::fs::Durability;
use crate::os::process::Process;
use crate::os::{crash, maybe};
use crate::store::board_view::BoardView;
use crate::store::ids::RequestId;
use crate::store::journal::{Cause, Effect, Exit, Record};
use crate::store::lookahead::Pending;
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId};
use crate::store::watch::{Changes, Watch};
use crate::store::{approvals, board, presence};
use crate::text::inert;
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
        let desk = &self.desk;
        let timeout =
            desk.settings.idle_timeout.0.filter(|_| !desk.name().is_lead() && desk.state().jobs.is_empty());
        let deadline = timeout.map(|timeout| Instant::now() + timeout.0);
        let mut is_overdue = false;
        self.caller.purse.flush()?;
        loop {
            if let Some(flow) = self.attend().await? {
                return Ok(flow);
            }
            if self.claim_next().await? {
                return Ok(Flow::Continue);
            }
            if desk.state().crashes > 0 {
                self.record(Record::Idle).await?;
            }
            // With no lead, nobody would start us again. A new lead makes an offer, which wakes us.
            if is_overdue && presence::holder(&desk.team, &Name::lead()).is_some() {
                return Ok(Flow::Leave(Exit::new(Cause::IdledOut, "idled out; work starts it again", 0)));
            }
            self.shrink();
            let board = self.lookout.board.take();
            let mut board_changes = Changes::default();
            let is_stopping = tokio::select! {
                biased;
                () = self.stop.requested() => true,
                _ = self.watch.changed() => false,
                changes = maybe(board.as_ref().map(|(watch, _)| watch.changed())) => { board_changes = changes; false }
                () = maybe(deadline.filter(|_| !is_overdue).map(tokio::time::sleep_until)) => { is_overdue = true; false }
            };
            self.lookout.board.replace(board);
            if is_stopping {
                return Ok(Flow::Continue);
            }
            self.note_board(board_changes)?;
            desk.presence.check(&desk.team)?;
        }
    }

    /// Takes up whatever is waiting other than a task.
    async fn attend(&self) -> Result<Option<Flow>> {
        let desk = &self.desk;
        let dismissal = desk.state().dismissal.clone();
        if let Some(request) = dismissal {
            let exit = Exit::new(Cause::Stopped, "shut down on request", self.seat_now().generation);
            return Ok(Some(Flow::Leave(Exit { request: Some(request), ..exit })));
        }
        self.look_ahead()?;
        let (wakes, has_chore) = {
            let (mail, state) = (self.mail.borrow(), desk.state());
            let waking = if state.halt.is_some() { Pending::WakingFromBoss } else { Pending::Waking };
            (mail.has(waking), mail.has(Pending::Chore) || mail.has_shutdown_request(&state))
        };
        if wakes || has_chore {
            self.learn_window().await?;
            let mut intake = desk.intake(desk.max_mail_bytes())?;
            // An interrupt that was sent to an idle member has no turn to end.
            let came_just_now = intake.has_waking_mail && desk.state().halt.is_none();
            if came_just_now || wakes && (intake.has_waking_mail || !intake.is_interrupt) {
                intake.effects.insert(0, Effect::Wake);
            }
            crash::point("receive.read");
            self.tell(intake.text, intake.effects).await?;
            crash::point("receive.journalled");
            return Ok(Some(Flow::Continue));
        }
        let plan = desk.state().plan.clone().filter(|_| desk.state().halt.is_none());
        if let Some(plan) = plan {
            self.watch.add(desk.team.approvals());
            return Ok(self.hear_verdict(&plan).await?.then_some(Flow::Continue));
        }
        if desk.state().compaction.is_some() && desk.state().halt.is_none() {
            return self.compact_between_turns().await.map(Some);
        }
        Ok(None)
    }

    async fn hear_verdict(&self, plan: &RequestId) -> Result<bool> {
        let queue = approvals::open(&self.desk.team)?;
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
        self.watch.remove(&self.desk.team.approvals());
        self.tell(
            format!("<plan request_id=\"{plan}\">{}</plan>", inert(text.trim_end())),
            [Effect::Wake, Effect::HearVerdict],
        )
        .await?;
        Ok(true)
    }

    /// Says whether it opened a turn for a task.
    async fn claim_next(&self) -> Result<bool> {
        let desk = &self.desk;
        if desk.name().is_lead() || desk.state().halt.is_some() || desk.state().plan.is_some() {
            return Ok(false);
        }
        self.keep_lookout()?;
        if desk.held_task().is_some() {
            return Ok(false);
        }
        let mut refused = BTreeSet::new();
        while let Some(id) = self.candidate(&refused) {
            self.learn_window().await?;
            // A task that was lost must be forgotten first, or claiming it again would look like old news.
            if desk.state().task.is_some() {
                self.record(Record::note([Effect::Drop])).await?;
            }
            // Not synced, to keep the disk out of the way to the model. `Desk::sync` makes up for it.
            match board::claim(&desk.team, &desk.seat, id, Durability::Cached)? {
                Ok(task) => return self.start_task(&task).await.map(|()| true),
                Err(_) => refused.insert(id),
            };
        }
        Ok(false)
    }

    /// If we die before this is journalled, the task is found again as ours and not yet told of.
    async fn start_task(&self, task: &Task) -> Result<()> {
        let desk = &self.desk;
        desk.unsynced_claim.set(Some(task.id));
        let text =
            format!("<auto-claimed>{}</auto-claimed>", briefing(&desk.team, task, desk.max_mail_bytes()));
        self.tell(text, [Effect::Wake, desk.take_up(task)?]).await?;
        crash::point("claim.journalled");
        Ok(())
    }

    fn candidate(&self, refused: &BTreeSet<TaskId>) -> Option<TaskId> {
        let desk = &self.desk;
        match &*self.lookout.board.borrow() {
            Some((_, board)) => {
                let ready = board.ready().filter(|(_, card)| card.suits(&desk.seat)).map(|(id, _)| id);
                board.held_by(desk.name()).into_iter().chain(ready).find(|id| !refused.contains(id))
            }
            None => presence::offered(&desk.team, desk.name()).filter(|id| !refused.contains(id)),
        }
    }

    /// Starts or stops watching the board, as the lead comes and goes, and brings the view up to date.
    fn keep_lookout(&self) -> Result<()> {
        let (team, lookout) = (&self.desk.team, &self.lookout);
        if lookout.is_always.get().is_none() {
            let seats = Roster::read(team)?.members;
            let is_among_first = seats.iter().take(LOOKOUTS).any(|seat| seat.name == *self.desk.name());
            lookout.is_always.set(Some(is_among_first && seats.len() <= MAX_TEAM_WITH_LOOKOUTS));
        }
        // A dead lead's lock lasts until the child that it was starting gets to its exec.
        if lookout.is_always.get() == Some(false)
            && let Some(lead) = presence::holder(team, &Name::lead()).filter(|lead| lead.is_alive())
        {
            if lookout.lead.replace(Some(lead)) != Some(lead) {
                self.watch.add_exit(lead, team.offer(self.desk.name()));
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
            board.refresh(&self.desk.team, &changes)?;
        }
        Ok(())
    }
}
