//! Asking for a verdict on a plan or a tool call, and giving one.

use anyhow::Result;

use crate::config::{Boss, Name, invalid};
use crate::os::fs::Durability;
use crate::store::Team;
use crate::store::approvals::{self, Approval, ApprovalKind, ApprovalQueue, ApprovalRecord, Verdict};
use crate::store::events::{self, EventKind};
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::inbox::{self, Attempt};
use crate::text;

/// Queues a request and announces it. Asking twice with one id is asking once.
pub fn ask(team: &Team, request: &Approval) -> Result<()> {
    let Approval { id, member, kind, detail, approver, .. } = request;
    let is_new = approvals::open(team)?.update(Durability::Synced, |queue| {
        let is_new = queue.find(id).is_none();
        // Before the request can make the team settle, or `run` might end with the event unsent.
        if is_new && *approver == Boss::User {
            let reason = if *kind == ApprovalKind::Plan { format!("plan: {detail}") } else { detail.clone() };
            events::publish(team, member, EventKind::NeedsUser { id: Some(id.clone()), reason });
        }
        Ok((is_new.then(|| ApprovalRecord::Asked(request.clone())), is_new))
    })?;
    if *kind == ApprovalKind::Plan {
        let message = Message::new(MessageKind::PlanApprovalRequest, member, detail)
            .with_id(ActionId(format!("plan-{id}")));
        let message = Message { request_id: Some(id.clone()), plan: Some(detail.clone()), ..message };
        inbox::send(team, &approver.name(), &message, if is_new { Attempt::First } else { Attempt::Replay })?;
    }
    Ok(())
}

/// Records a verdict, if `by` is the request's approver and it is still open.
pub fn answer(team: &Team, by: Boss, id: &RequestId, verdict: Verdict) -> Result<Approval> {
    let unknown = |queue: &ApprovalQueue| {
        let open: Vec<&str> = queue.open_for(by).map(|request| request.id.0.as_str()).collect();
        let waiting = if open.is_empty() {
            "Nothing waits for you".into()
        } else {
            format!("Open: {}", open.join(", "))
        };
        invalid(format!("there is no open request '{}'. {waiting}", text::one_line(&id.0, 40)))
    };
    let mut queue = approvals::open(team)?;
    if !team.approvals().exists() {
        return Err(unknown(queue.state()));
    }
    let request = queue.update(Durability::Synced, |queue| {
        let request = queue.find(id).ok_or_else(|| unknown(queue))?.clone();
        anyhow::ensure!(
            request.approver == by,
            "request {id} is for the {} to answer",
            request.approver.name()
        );
        match &request.verdict {
            None => {
                Ok((Some(ApprovalRecord::Answered { id: id.clone(), verdict: verdict.clone() }), request))
            }
            Some(given) if given.answer_id == verdict.answer_id => Ok((None, request)),
            Some(given) => anyhow::bail!(
                "request {id} was already {}",
                if given.approve { "approved" } else { "denied" }
            ),
        }
    })?;
    if request.kind == ApprovalKind::Plan {
        let message = Message::new(MessageKind::PlanApprovalResponse, &by.name(), &verdict.feedback)
            .with_id(verdict.answer_id);
        let message = Message {
            request_id: Some(id.clone()),
            approve: Some(verdict.approve),
            feedback: Some(verdict.feedback),
            ..message
        };
        inbox::send(team, &request.member, &message, Attempt::Replay)?;
    }
    Ok(request)
}

pub fn withdraw(team: &Team, id: &RequestId) -> Result<()> {
    approvals::open(team)?.append(&ApprovalRecord::Withdrawn { id: id.clone() }, Durability::Cached)
}

pub fn lapse(team: &Team, member: &Name) -> Result<()> {
    let mut queue = approvals::open(team)?;
    if queue.state().knows(member) {
        queue.append(&ApprovalRecord::Lapsed { member: member.clone() }, Durability::Synced)?;
    }
    Ok(())
}
