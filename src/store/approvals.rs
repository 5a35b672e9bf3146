//! The queue of plans and tool calls that wait for a verdict.
//!
//! It lives in the user's state folder, out of a sandboxed shell's reach. Mail only announces
//! what is decided here, so forged mail opens nothing.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Team;
use super::events::{self, Happening};
use super::ids::{ActionId, RequestId};
use super::inbox::{self, Attempt};
use super::log::{Entry, Fold, Log};
use super::message::{Kind, Message};
use crate::config::{Boss, Name, invalid};
use crate::os::fs::Durability;
use crate::text;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub member: Name,
    pub kind: Subject,
    pub detail: String,
    pub approver: Boss,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Plan,
    Tool,
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub approve: bool,
    pub feedback: String,
    pub answer_id: ActionId,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    Asked(Request),
    Answered {
        id: RequestId,
        verdict: Verdict,
    },
    Withdrawn {
        id: RequestId,
    },
    /// The member has moved on, so neither its approved plan nor its open requests count.
    Lapsed {
        member: Name,
    },
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    /// Each member's latest request of each kind.
    requests: Vec<Request>,
    approved: BTreeSet<Name>,
}

impl Fold for Queue {
    type Event = Record;

    fn apply(&mut self, entry: &Entry<Record>, _: u64) {
        match &entry.event {
            Record::Asked(new) => {
                self.requests.retain(|old| old.member != new.member || old.kind != new.kind);
                self.requests.push(new.clone());
                if new.kind == Subject::Plan {
                    self.approved.remove(&new.member);
                }
            }
            Record::Answered { id, verdict } => {
                for request in self.requests.iter_mut().filter(|request| request.id == *id) {
                    request.verdict = Some(verdict.clone());
                    if request.kind == Subject::Plan && verdict.approve {
                        self.approved.insert(request.member.clone());
                    }
                }
            }
            Record::Withdrawn { id } => self.requests.retain(|request| request.id != *id),
            Record::Lapsed { member } => {
                self.requests.retain(|request| request.member != *member);
                self.approved.remove(member);
            }
        }
    }
}

impl Queue {
    pub fn find(&self, id: &RequestId) -> Option<&Request> {
        self.requests.iter().find(|request| request.id == *id)
    }

    pub fn is_open(&self, id: &RequestId) -> bool {
        self.find(id).is_some_and(|request| request.verdict.is_none())
    }

    pub fn open_for(&self, approver: Boss) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(move |request| request.verdict.is_none() && request.approver == approver)
    }

    /// Whether its last plan went to the user and has not been approved.
    pub fn owes_user_a_plan(&self, member: &Name) -> bool {
        let is_users_plan = |request: &Request| {
            request.member == *member && request.kind == Subject::Plan && request.approver == Boss::User
        };
        !self.has_approved_plan(member) && self.requests.iter().any(is_users_plan)
    }

    pub fn has_approved_plan(&self, member: &Name) -> bool {
        self.approved.contains(member)
    }
}

pub fn open(team: &Team) -> Result<Log<Queue>> {
    Log::open(team.approvals())
}

/// Queues a request and announces it. Asking twice with one id is asking once.
pub fn ask(team: &Team, request: &Request) -> Result<()> {
    let Request { id, member, kind, detail, approver, .. } = request;
    let is_new = open(team)?.update(Durability::Synced, |queue| {
        let is_new = queue.find(id).is_none();
        // Before the request can make the team settle, or `run` might end with the event unsent.
        if is_new && *approver == Boss::User {
            let reason = if *kind == Subject::Plan { format!("plan: {detail}") } else { detail.clone() };
            events::publish(team, member, Happening::NeedsUser { id: Some(id.clone()), reason });
        }
        Ok((is_new.then(|| Record::Asked(request.clone())), is_new))
    })?;
    if *kind == Subject::Plan {
        let message =
            Message::new(Kind::PlanApprovalRequest, member, detail).with_id(ActionId(format!("plan-{id}")));
        let message = Message { request_id: Some(id.clone()), plan: Some(detail.clone()), ..message };
        inbox::send(team, &approver.name(), &message, if is_new { Attempt::First } else { Attempt::Replay })?;
    }
    Ok(())
}

/// Records a verdict, if `by` is the request's approver and it is still open.
pub fn answer(team: &Team, by: Boss, id: &RequestId, verdict: Verdict) -> Result<Request> {
    let unknown = |queue: &Queue| {
        let open: Vec<&str> = queue.open_for(by).map(|request| request.id.0.as_str()).collect();
        let waiting = if open.is_empty() {
            "Nothing waits for you".into()
        } else {
            format!("Open: {}", open.join(", "))
        };
        invalid(format!("there is no open request '{}'. {waiting}", text::one_line(&id.0, 40)))
    };
    let mut queue = open(team)?;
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
            None => Ok((Some(Record::Answered { id: id.clone(), verdict: verdict.clone() }), request)),
            Some(given) if given.answer_id == verdict.answer_id => Ok((None, request)),
            Some(given) => anyhow::bail!(
                "request {id} was already {}",
                if given.approve { "approved" } else { "denied" }
            ),
        }
    })?;
    if request.kind == Subject::Plan {
        let message = Message::new(Kind::PlanApprovalResponse, &by.name(), &verdict.feedback)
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
    open(team)?.append(&Record::Withdrawn { id: id.clone() }, Durability::Cached)
}

pub fn lapse(team: &Team, member: &Name) -> Result<()> {
    let mut queue = open(team)?;
    let Queue { requests, approved } = queue.state();
    if approved.contains(member) || requests.iter().any(|request| request.member == *member) {
        queue.append(&Record::Lapsed { member: member.clone() }, Durability::Synced)?;
    }
    Ok(())
}
