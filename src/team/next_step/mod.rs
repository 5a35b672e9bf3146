//! What a member does next. The member does it, the supervisor starts a member that has something to
//! do, and `wait` returns when nobody has. All three ask here, so they cannot disagree.

use std::collections::BTreeSet;

use anyhow::Result;

use super::handout::ListedBoard;
use super::pending_mail::{Pending, PendingMail};
use super::view::{MemberView, TeamView};
use crate::config::Name;
use crate::store::approvals::{self, ApprovalQueue};
use crate::store::brief::Brief;
use crate::store::ids::RequestId;
use crate::store::journal::{MemberState, Waiting};
use crate::store::roster::RosterEntry;
use crate::store::task::{TaskId, TaskStatus};
use crate::store::{Team, ledger};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Runs the next tool call of the last reply.
    RunCall,
    /// Delivers mail, and asks the model.
    Think,
    CloseTurn,
    /// Agrees to this shutdown request.
    Leave(RequestId),
    /// Takes in mail between turns. Only mail that wakes opens one.
    ReadMail {
        wakes: bool,
    },
    Compact,
    HearVerdict(RequestId),
    /// The task that it holds was changed or cancelled while it waited.
    HearChange,
    Claim(TaskId),
    /// Records that it stands still inside its turn, so that others know its last step to be over.
    Pause,
    Unpause,
    Wait(WaitFor),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitFor {
    /// The verdict on a tool call or on its work, or the answer to a question.
    Approval,
    Budget,
    /// A background job, which ends by itself within its timeout.
    Job,
    /// The verdict on its plan.
    Plan,
    /// A word from the lead or the user, because it is halted or still holds its task.
    Mail,
    /// The end of the user's pause.
    Resume,
    /// Mail or a task.
    Work,
}

impl Step {
    /// Whether something will happen without anybody's help.
    pub fn is_work(&self) -> bool {
        !matches!(self, Self::Wait(reason) if *reason != WaitFor::Job)
    }
}

pub struct Situation<'a> {
    pub entry: &'a RosterEntry,
    pub state: &'a MemberState,
    pub mail: &'a PendingMail,
    /// A shutdown request binds one process, and starts none.
    pub has_process: bool,
    pub approvals: &'a ApprovalQueue,
    pub budget_revision: u64,
    pub is_team_paused: bool,
}

/// The questions to the board. They come last, since a member has to read files to answer them.
pub trait Board {
    /// Whether the task is still the member's. A file that cannot be read just now takes nothing away.
    fn is_still_held_by(&self, name: &Name, id: TaskId) -> bool;
    /// Its status and, while that is in progress, what its owner would be told of it.
    fn standing(&self, id: TaskId) -> Option<(TaskStatus, Option<Brief>)>;

    /// Whether the task that a member holds was changed or cancelled, and it has not heard.
    fn has_news_for(&self, name: &Name, state: &MemberState) -> bool {
        let Some(held) = &state.protocol.task else { return false };
        match self.standing(held.id) {
            Some((TaskStatus::Cancelled, _)) => true,
            Some((_, Some(now))) => {
                held.brief.is_some_and(|told| told != now) && self.is_still_held_by(name, held.id)
            }
            _ => false,
        }
    }
    /// A task that the board gives it already, else the ready one with the lowest id that is for it.
    /// Among many, any may stand for that one until the claim.
    fn task_for(&self, entry: &RosterEntry) -> Option<TaskId>;
}

pub fn next_step(situation: &Situation, board: &impl Board) -> Step {
    let MemberState { conversation, protocol, .. } = situation.state;
    let name = &situation.entry.name;
    let is_moot = || match (&protocol.waiting, &protocol.task) {
        (Some(Waiting::Review(_)), Some(held)) if !board.is_still_held_by(name, held.id) => true,
        (Some(Waiting::Question(_) | Waiting::Review(_)), _) => board.has_news_for(name, situation.state),
        _ => false,
    };
    if let Some(reason) = situation.held_up().filter(|_| !is_moot()) {
        return Step::Wait(reason);
    }
    if situation.is_team_paused {
        let is_in_step = situation.has_process && situation.state.is_working() && !protocol.is_paused;
        return if is_in_step { Step::Pause } else { Step::Wait(WaitFor::Resume) };
    }
    if protocol.is_paused {
        return Step::Unpause;
    }
    // Without new mail, whatever it failed at would only fail again.
    if protocol.failed_on == Some(situation.mail.last()) {
        return Step::Wait(WaitFor::Mail);
    }
    if conversation.calls.is_some() {
        return Step::RunCall;
    }
    if let (Some(turn), None) = (&conversation.turn, &protocol.halt) {
        return if turn.ending.is_some() { Step::CloseTurn } else { Step::Think };
    }

    if let Some(request) = &protocol.dismissal {
        return Step::Leave(request.clone());
    }
    if let Some(step) = situation.mail_step() {
        return step;
    }
    if protocol.halt.is_some() {
        return Step::Wait(WaitFor::Mail);
    }
    if conversation.compaction.is_some() {
        return Step::Compact;
    }

    let reason = match (&protocol.plan, &protocol.task) {
        (Some(plan), _) if !situation.approvals.is_open(plan) => return Step::HearVerdict(plan.clone()),
        (Some(_), _) => WaitFor::Plan,
        _ if name.is_lead() => WaitFor::Mail,
        (None, Some(_)) if board.has_news_for(name, situation.state) => return Step::HearChange,
        (None, Some(held)) if board.is_still_held_by(name, held.id) => WaitFor::Mail,
        (None, _) => match board.task_for(situation.entry) {
            Some(task) => return Step::Claim(task),
            None => WaitFor::Work,
        },
    };
    Step::Wait(if protocol.jobs.is_empty() { reason } else { WaitFor::Job })
}

/// As a running member asks. It reads only those of the team's files that the answer depends on.
pub fn own_step(
    team: &Team,
    entry: &RosterEntry,
    state: &MemberState,
    mail: &PendingMail,
    is_team_paused: bool,
) -> Result<Step> {
    let mut approvals = ApprovalQueue::default();
    if state.protocol.plan.is_some() || state.protocol.waiting.as_ref().and_then(Waiting::request).is_some() {
        approvals = approvals::open(team)?.state().clone();
    }
    let mut budget_revision = 0;
    if matches!(state.protocol.waiting, Some(Waiting::Budget { .. })) {
        budget_revision = ledger::open(team)?.state().revision;
    }
    let situation = Situation {
        entry,
        state,
        mail,
        has_process: true,
        approvals: &approvals,
        budget_revision,
        is_team_paused,
    };
    Ok(next_step(&situation, &ListedBoard(team)))
}

impl TeamView {
    /// As the supervisor and `wait` ask.
    pub fn next_step(&self, member: &MemberView) -> Step {
        let situation = Situation {
            entry: &member.entry,
            state: member.state(),
            mail: &member.mail,
            has_process: member.process.is_some(),
            approvals: self.approvals.state(),
            budget_revision: self.ledger.state().revision,
            is_team_paused: self.is_paused,
        };
        next_step(&situation, &self.board)
    }

    /// Whether one that has idled out is to be started. For a task, only if it is among the `needed`.
    pub fn has_to_come_back(&self, member: &MemberView, needed: &BTreeSet<Name>) -> bool {
        match self.next_step(member) {
            Step::Claim(_) => needed.contains(member.name()),
            step => step.is_work(),
        }
    }
}

impl Situation<'_> {
    /// Why it cannot go on with what it has begun.
    fn held_up(&self) -> Option<WaitFor> {
        let MemberState { conversation, protocol, .. } = self.state;
        let is_closing = conversation.calls.is_none()
            && conversation.turn.as_ref().is_some_and(|turn| turn.ending.is_some());
        if is_closing || self.mail.has(Pending::Urgent) {
            return None;
        }
        match protocol.waiting.as_ref()? {
            Waiting::Question(_) if self.mail.has(Pending::WakingFromUser) => None,
            Waiting::Review(_) if self.mail.has(Pending::WakingFromBoss) => None,
            Waiting::Approval(id) | Waiting::Question(id) | Waiting::Review(id)
                if self.approvals.is_open(id) =>
            {
                Some(WaitFor::Approval)
            }
            Waiting::Budget { revision, .. } if *revision == self.budget_revision => Some(WaitFor::Budget),
            _ => None,
        }
    }

    fn mail_step(&self) -> Option<Step> {
        let (mail, protocol) = (self.mail, &self.state.protocol);

        let wakes = mail.has(if protocol.halt.is_some() { Pending::WakingFromBoss } else { Pending::Waking });
        let is_dismissed = self.has_process && mail.has_shutdown_request(self.state);
        (wakes || is_dismissed || mail.has(Pending::Chore)).then_some(Step::ReadMail { wakes })
    }
}

#[cfg(test)]
mod tests;
