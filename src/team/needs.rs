//! What waits for a person, also while the team works on.

use super::settle::{Scope, Settlement};
use super::status::MemberStatus;
use super::view::TeamView;
use crate::config::{Boss, TEAM_LEAD};
use crate::store::alerts::Alert;
use crate::store::approvals::ApprovalKind;
use crate::store::inbox;
use crate::store::inbox::message::MessageKind;
use crate::store::journal::{Halt, Waiting};
use crate::store::task::{Task, TaskStatus};

/// Of each kind. Those that are left out come up as these are seen to.
const MOST: usize = 99;

impl TeamView {
    /// One sentence for each. If there is none, `wait` finds no work left either.
    pub fn needs(&self, alerts: &[Alert]) -> Vec<String> {
        let requests = self.approvals.state().open_for(Boss::User).map(|request| match request.kind {
            ApprovalKind::Question => format!("{} asks: {}", request.member, request.title()),
            _ => format!("{} waits for approval: {}", request.member, request.title()),
        });
        let mut needs: Vec<String> = requests.collect();
        needs.extend(
            self.is_paused.then(|| format!("the team is paused; `{TEAM_LEAD} resume` lets it go on")),
        );
        needs.extend(self.roster_problem.clone());
        for member in self.members() {
            let (name, protocol) = (member.name(), &member.state().protocol);
            needs.extend(match (member.status(self.lead_runs()), &protocol.halt, &protocol.waiting) {
                ((MemberStatus::Failed, reason), ..) => Some(format!("{name} has failed: {reason}")),
                (_, Some(Halt::Looping(reason)), _) => Some(format!("{name} is paused: {reason}")),
                (.., Some(Waiting::Budget { reason, .. })) => Some(format!("{name} waits: {reason}")),
                _ => None,
            });
        }
        let failed = self.board.summaries().filter(|(_, task)| task.status == TaskStatus::Failed);
        for task in failed.take(MOST).filter_map(|(id, _)| Task::read(&self.team, id).ok()) {
            let reason = task.notes.last().map_or("", String::as_str);
            needs.push(format!("task {} ({}) failed: {reason}", task.id, task.subject));
        }
        needs.extend(self.board.unreadable().map(|id| format!("task {id} cannot be read")));
        needs.extend(alerts.iter().map(|alert| alert.text.clone()));
        if needs.is_empty() && self.is_quiet() && self.notice_for_lead().is_none() {
            let Settlement { work_left, .. } = self.judge(&Scope::default());
            needs = work_left;
        }
        needs.extend(self.unread_letters());
        needs
    }

    /// What a member has written to the user of its own accord.
    fn unread_letters(&self) -> impl Iterator<Item = String> {
        let lines = inbox::unread_by_user(&self.team).into_iter().flatten().map_while(Result::ok);
        lines
            .filter_map(|line| line.message.ok())
            .filter(|message| message.kind == MessageKind::Message && !message.is_notice())
            .take(MOST)
            .map(|message| format!("{} wrote to you: {}", message.from, message.content))
    }
}
