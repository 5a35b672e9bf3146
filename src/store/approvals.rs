//! The queue of plans, tool calls and questions that wait for a verdict.
//!
//! It lives in the user's state folder, out of a sandboxed shell's reach. Mail only announces
//! what is decided here, so forged mail opens nothing.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Team;
use super::ids::{ActionId, RequestId};
use super::log::{Fold, Log, Timed};
use crate::config::{Boss, Name};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: RequestId,
    pub member: Name,
    pub kind: ApprovalKind,
    pub detail: String,
    /// A question's, which `detail` also lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    pub approver: Boss,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalKind {
    Plan,
    Tool,
    Question,
}

impl std::fmt::Display for ApprovalKind {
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
pub enum ApprovalRecord {
    Asked(Approval),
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
pub struct ApprovalQueue {
    /// Each member's latest request of each kind.
    requests: Vec<Approval>,
    approved: BTreeSet<Name>,
}

impl Fold for ApprovalQueue {
    type Event = ApprovalRecord;

    fn apply(&mut self, entry: &Timed<ApprovalRecord>, _: u64) {
        match &entry.event {
            ApprovalRecord::Asked(new) => {
                self.requests.retain(|old| old.member != new.member || old.kind != new.kind);
                self.requests.push(new.clone());
                if new.kind == ApprovalKind::Plan {
                    self.approved.remove(&new.member);
                }
            }
            ApprovalRecord::Answered { id, verdict } => {
                for request in self.requests.iter_mut().filter(|request| request.id == *id) {
                    request.verdict = Some(verdict.clone());
                    if request.kind == ApprovalKind::Plan && verdict.approve {
                        self.approved.insert(request.member.clone());
                    }
                }
            }
            ApprovalRecord::Withdrawn { id } => self.requests.retain(|request| request.id != *id),
            ApprovalRecord::Lapsed { member } => {
                self.requests.retain(|request| request.member != *member);
                self.approved.remove(member);
            }
        }
    }
}

impl ApprovalQueue {
    pub fn find(&self, id: &RequestId) -> Option<&Approval> {
        self.requests.iter().find(|request| request.id == *id)
    }

    pub fn is_open(&self, id: &RequestId) -> bool {
        self.find(id).is_some_and(|request| request.verdict.is_none())
    }

    pub fn open_for(&self, approver: Boss) -> impl Iterator<Item = &Approval> {
        self.requests.iter().filter(move |request| request.verdict.is_none() && request.approver == approver)
    }

    /// Whether its last plan went to the user and has not been approved.
    pub fn owes_user_a_plan(&self, member: &Name) -> bool {
        let is_users_plan = |request: &Approval| {
            request.member == *member && request.kind == ApprovalKind::Plan && request.approver == Boss::User
        };
        !self.has_approved_plan(member) && self.requests.iter().any(is_users_plan)
    }

    /// Whether the member has a request here, or an approved plan.
    pub fn knows(&self, member: &Name) -> bool {
        self.has_approved_plan(member) || self.requests.iter().any(|request| request.member == *member)
    }

    pub fn has_approved_plan(&self, member: &Name) -> bool {
        self.approved.contains(member)
    }
}

pub fn open(team: &Team) -> Result<Log<ApprovalQueue>> {
    Log::open(team.approvals())
}
