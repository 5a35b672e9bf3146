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
use crate::config::{Boss, Destination, Name};
use crate::store::task::TaskId;
use crate::text;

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
    /// What an answer of "always" allows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

/// What every member of the team may do from now on, without asking.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Prefix(String),
    /// With these very arguments.
    Command(String),
    Edits,
    Host(Destination),
}

impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Prefix(prefix) => write!(f, "commands that start with `{prefix}`"),
            Self::Command(whole) => write!(f, "the command `{whole}`"),
            Self::Edits => f.write_str("edits"),
            Self::Host(host) => write!(f, "the host {host}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReviewRequest {
    pub task: TaskId,
    /// A member, or the user.
    pub reviewer: Name,
    /// The call of `complete_task` that waits, and how many reviews it has asked for.
    pub call: ActionId,
    pub round: u32,
}

impl Approval {
    pub fn title(&self) -> String {
        text::one_line(self.detail.lines().next().unwrap_or_default(), 120)
    }

    /// A member goes on while it waits for a host.
    pub fn holds_up_member(&self) -> bool {
        self.kind != ApprovalKind::Network
    }

    /// Whether it asks for nothing but what is in `grants`.
    pub fn is_covered_by(&self, grants: &[Grant]) -> bool {
        !self.grants.is_empty() && self.grants.iter().all(|grant| grants.contains(grant))
    }

    /// The user can stand in for a reviewer that does not answer.
    pub fn may_be_decided_by(&self, name: &Name) -> bool {
        match &self.review {
            Some(review) => name.is_user() || review.reviewer == *name,
            None => self.approver.name() == *name,
        }
    }

    /// Who is asked.
    pub fn addressee(&self) -> Name {
        self.review.as_ref().map_or_else(|| self.approver.name(), |review| review.reviewer.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalKind {
    Plan,
    Tool,
    Question,
    Review,
    Network,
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
    #[serde(default = "Name::user")]
    pub by: Name,
    /// In the verdict's own record, so that no kill comes between the two.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
}

impl Verdict {
    pub fn of_user(approve: bool, feedback: impl Into<String>) -> Self {
        Self {
            approve,
            feedback: feedback.into(),
            answer_id: ActionId::random(),
            by: Name::user(),
            grants: Vec::new(),
        }
    }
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
    /// Whether the lead may only read until the user approves a plan. Any earlier approval ends.
    LeadNeedsPlan {
        is_required: bool,
    },
    /// Every "always" ends, and so does every answer about a host.
    Forgotten,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalQueue {
    /// Each member's latest request of each kind, and all those for hosts.
    requests: Vec<Approval>,
    grants: BTreeSet<Grant>,
    approved: BTreeSet<Name>,
    lead_needs_plan: bool,
}

impl Fold for ApprovalQueue {
    type Event = ApprovalRecord;

    fn apply(&mut self, entry: &Timed<ApprovalRecord>, _: u64) {
        match &entry.event {
            ApprovalRecord::Asked(new) => {
                self.requests
                    .retain(|old| old.member != new.member || old.kind != new.kind || !old.holds_up_member());
                self.requests.push(new.clone());
                if new.kind == ApprovalKind::Plan {
                    self.approved.remove(&new.member);
                }
            }
            ApprovalRecord::Answered { id, verdict } => {
                self.grants.extend(verdict.grants.iter().cloned());
                // A no to a host is a no to everybody who has asked for it.
                let host =
                    self.for_hosts().find(|request| request.id == *id).map(|request| request.grants.clone());
                let settled = host.as_ref().unwrap_or(&verdict.grants);
                let is_answered = |request: &&mut Approval| {
                    request.id == *id || (request.verdict.is_none() && request.is_covered_by(settled))
                };
                for request in self.requests.iter_mut().filter(is_answered) {
                    request.verdict = Some(verdict.clone());
                    if request.kind == ApprovalKind::Plan && verdict.approve {
                        self.approved.insert(request.member.clone());
                        self.lead_needs_plan &= !request.member.is_lead();
                    }
                }
            }
            ApprovalRecord::Withdrawn { id } => self.requests.retain(|request| request.id != *id),
            ApprovalRecord::LeadNeedsPlan { is_required } => {
                self.requests
                    .retain(|request| !request.member.is_lead() || request.kind != ApprovalKind::Plan);
                self.approved.remove(&Name::lead());
                self.lead_needs_plan = *is_required;
            }
            ApprovalRecord::Forgotten => {
                self.grants.clear();
                self.requests.retain(Approval::holds_up_member);
            }
            ApprovalRecord::Lapsed { member } => {
                self.requests.retain(|request| request.member != *member || !request.holds_up_member());
                self.approved.remove(member);
            }
        }
    }
}

impl ApprovalQueue {
    pub fn find(&self, id: &RequestId) -> Option<&Approval> {
        self.requests.iter().find(|request| request.id == *id)
    }

    pub fn grants(&self) -> &BTreeSet<Grant> {
        &self.grants
    }

    /// Open or not.
    pub fn for_hosts(&self) -> impl Iterator<Item = &Approval> {
        self.requests.iter().filter(|request| request.kind == ApprovalKind::Network)
    }

    pub fn is_open(&self, id: &RequestId) -> bool {
        self.find(id).is_some_and(|request| request.verdict.is_none())
    }

    pub fn open_for(&self, approver: Boss) -> impl Iterator<Item = &Approval> {
        self.open().filter(move |request| request.addressee() == approver.name())
    }

    pub fn open(&self) -> impl Iterator<Item = &Approval> {
        self.requests.iter().filter(|request| request.verdict.is_none())
    }

    /// Those that wait for a member, each with that member.
    pub fn open_reviews(&self) -> impl Iterator<Item = (&Name, &Approval)> {
        let reviews = self.open().filter_map(|request| Some((&request.review.as_ref()?.reviewer, request)));
        reviews.filter(|(reviewer, _)| !reviewer.is_user())
    }

    pub fn review_for(&self, call: &ActionId) -> Option<&ReviewRequest> {
        self.requests.iter().filter_map(|request| request.review.as_ref()).find(|review| review.call == *call)
    }

    pub fn lead_needs_plan(&self) -> bool {
        self.lead_needs_plan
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
        self.has_approved_plan(member)
            || self.requests.iter().any(|request| request.member == *member && request.holds_up_member())
    }

    pub fn has_approved_plan(&self, member: &Name) -> bool {
        self.approved.contains(member)
    }
}

pub fn open(team: &Team) -> Result<Log<ApprovalQueue>> {
    Log::open(team.approvals())
}
