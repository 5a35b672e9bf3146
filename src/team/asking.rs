//! Asking for a verdict on a plan, a tool call, a question, a review or a host, and giving one.

use anyhow::Result;

use crate::config::{Boss, Destination, Name, TEAM_LEAD, invalid};
use crate::os::crash;
use crate::os::fs::Durability;
use crate::store::approvals::{Approval, ApprovalKind, ApprovalQueue, ApprovalRecord, Grant, Verdict};
use crate::store::events::EventKind;
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{MAX_CONTENT_BYTES, Message, MessageKind};
use crate::store::{Team, approvals, events, inbox};
use crate::team::reviews;
use crate::text::{self, Digest};

/// A scanner must not bury the user.
const MAX_OPEN_FOR_HOSTS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum HostStanding {
    Allowed,
    Asked,
    Refused,
    /// Too many requests are open.
    NotAsked,
}

/// An open request for the user to decide.
pub fn request_to_user(id: RequestId, member: &Name, kind: ApprovalKind, detail: String) -> Approval {
    Approval {
        id,
        member: member.clone(),
        kind,
        detail,
        options: Vec::new(),
        approver: Boss::User,
        grants: Vec::new(),
        review: None,
        verdict: None,
    }
}

/// Asks the user for a host that the settings do not list, unless they have answered already.
pub fn ask_for_host(team: &Team, member: &Name, host: &Destination) -> Result<HostStanding> {
    let log = approvals::open(team)?;
    let queue = log.state();
    let grants = vec![Grant::Host(host.clone())];
    let id = RequestId(Digest::of(format!("{member} {host}")).short());
    if queue.grants().contains(&grants[0]) {
        return Ok(HostStanding::Allowed);
    }
    if queue.is_open(&id) {
        return Ok(HostStanding::Asked);
    }
    let was_denied = queue.for_hosts().any(|request| request.grants == grants && request.verdict.is_some());
    if was_denied {
        return Ok(HostStanding::Refused);
    }
    if queue.for_hosts().filter(|request| request.verdict.is_none()).count() >= MAX_OPEN_FOR_HOSTS {
        return Ok(HostStanding::NotAsked);
    }
    let request = request_to_user(id, member, ApprovalKind::Network, format!("connect to {host}"));
    ask(team, &Approval { grants, ..request }).map(|()| HostStanding::Asked)
}

/// Takes back every "always".
pub fn forget_grants(team: &Team) -> Result<()> {
    if !team.approvals().exists() {
        return Ok(());
    }
    approvals::open(team)?.append(&ApprovalRecord::Forgotten, Durability::Synced)
}

/// Queues a request and announces it. Asking twice with one id is asking once.
pub fn ask(team: &Team, request: &Approval) -> Result<()> {
    let Approval { id, member, kind, detail, approver, .. } = request;
    let is_new = approvals::open(team)?.update(Durability::Synced, |queue| {
        let is_new = queue.find(id).is_none();
        // Before the request can make the team settle, or `run` might end with the event unsent.
        if is_new && *approver == Boss::User {
            let reason = match kind {
                ApprovalKind::Plan => format!("plan: {detail}"),
                ApprovalKind::Review => format!("review: {}", request.title()),
                ApprovalKind::Tool | ApprovalKind::Question | ApprovalKind::Network => detail.clone(),
            };
            events::publish(
                team,
                member,
                EventKind::NeedsUser { id: Some(id.clone()), kind: Some(*kind), reason },
            );
        }
        // Under the lock, which a verdict needs too. If we die after it, it is only sent twice.
        if let Some(mail) = reviews::mail_to_reviewer(request).filter(|_| is_new) {
            inbox::send(team, &request.addressee(), &mail, Attempt::First)?;
            crash::point("review.mailed");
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

/// `None` unless the request is that member's to decide.
pub fn kind_for(team: &Team, id: &RequestId, name: &Name) -> Result<Option<ApprovalKind>> {
    let queue = approvals::open(team)?;
    Ok(queue.state().find(id).filter(|request| request.may_be_decided_by(name)).map(|request| request.kind))
}

/// Approves or denies. A question can only be denied.
pub fn answer(team: &Team, id: &RequestId, verdict: Verdict) -> Result<Approval> {
    let is_question =
        approvals::open(team)?.state().find(id).is_some_and(|request| request.kind == ApprovalKind::Question);
    if is_question && verdict.approve && verdict.by.is_user() {
        return Err(invalid(format!("{id} is a question. Use `{TEAM_LEAD} answer {id} TEXT`")));
    }
    decide(team, id, verdict)
}

/// Returns who asked, and the answer, for which the number of an option may stand.
pub fn answer_question(team: &Team, id: &RequestId, text: &str) -> Result<(Name, String)> {
    let (request, text) = (approvals::open(team)?.state().find(id).cloned(), text.trim());
    if let Some(kind) =
        request.as_ref().map(|request| request.kind).filter(|kind| *kind != ApprovalKind::Question)
    {
        return Err(invalid(format!("{id} is a {kind}. Use `{TEAM_LEAD} approve {id}` or `deny {id}`")));
    }
    if text.is_empty() || text.len() > MAX_CONTENT_BYTES / 2 {
        return Err(invalid("an answer must have some text, and at most 512 KiB"));
    }
    let is_words = |option: &String| !option.contains(|c: char| c.is_ascii_digit());
    let has_only_words = request
        .as_ref()
        .is_some_and(|request| !request.options.is_empty() && request.options.iter().all(is_words));
    // Among the options "10" and "2", a 2 is not the second.
    let options =
        request.map(|request| request.options).filter(|options| !options.iter().any(|option| option == text));
    let chosen =
        text.parse::<usize>().ok().and_then(|number| options?.into_iter().nth(number.checked_sub(1)?));
    if chosen.is_none() && has_only_words && text.parse::<u8>().is_ok_and(|number| number < 10) {
        return Err(invalid(format!(
            "{id} has no option {text}. `{TEAM_LEAD} approvals` lists them; or answer in words"
        )));
    }
    let feedback = chosen.unwrap_or_else(|| text.into());
    Ok((decide(team, id, Verdict::of_user(true, &feedback))?.member, feedback))
}

/// Records a verdict, if it is its giver's to give and the request is still open.
fn decide(team: &Team, id: &RequestId, mut verdict: Verdict) -> Result<Approval> {
    let by = verdict.by.clone();
    let unknown = |queue: &ApprovalQueue| {
        let open: Vec<&str> = queue
            .open()
            .filter(|request| request.may_be_decided_by(&by))
            .map(|request| request.id.0.as_str())
            .collect();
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
            request.may_be_decided_by(&by),
            "request {id} is for the {} to answer",
            request.addressee()
        );
        match &request.verdict {
            None => {
                // As the user's mail it speaks for them, and outlasts a compaction. It goes first, to
                // be there when the verdict wakes the member.
                if request.kind == ApprovalKind::Question && verdict.approve {
                    let content = format!("{}\n(In answer to: {})", verdict.feedback, request.title());
                    let message = Message { quiet: true, ..Message::new(MessageKind::Message, &by, content) };
                    inbox::send(team, &request.member, &message, Attempt::First)?;
                }
                // Nobody waits for this verdict, so mail has to tell. If we die after it, it is only asked again.
                if request.kind == ApprovalKind::Network && verdict.approve {
                    verdict.grants.clone_from(&request.grants);
                    let content =
                        format!("The user now lets you {}. Try again, if you still need to.", request.detail);
                    for other in queue.open().filter(|other| other.is_covered_by(&verdict.grants)) {
                        inbox::send(
                            team,
                            &other.member,
                            &Message::notice(ActionId::random(), &content),
                            Attempt::First,
                        )?;
                    }
                }
                Ok((Some(ApprovalRecord::Answered { id: id.clone(), verdict: verdict.clone() }), request))
            }
            Some(given) if given.answer_id == verdict.answer_id => Ok((None, request)),
            Some(given) => anyhow::bail!(
                "request {id} was already {}",
                match (given.approve, request.kind) {
                    (true, ApprovalKind::Question) => "answered",
                    (true, _) => "approved",
                    (false, _) => "denied",
                }
            ),
        }
    })?;
    if request.kind == ApprovalKind::Plan {
        let message = Message::new(MessageKind::PlanApprovalResponse, &by, &verdict.feedback)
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

/// Ends the member's approved plan and its open requests.
pub fn lapse(team: &Team, member: &Name) -> Result<()> {
    let mut queue = approvals::open(team)?;
    if queue.state().knows(member) {
        queue.append(&ApprovalRecord::Lapsed { member: member.clone() }, Durability::Synced)?;
    }
    Ok(())
}

/// Opens or closes the lead's gate, and ends the approval of any earlier plan of its.
pub fn require_plan_of_lead(team: &Team, is_required: bool) -> Result<()> {
    let mut queue = approvals::open(team)?;
    let was_required = queue.state().lead_needs_plan();
    if is_required || was_required || queue.state().knows(&Name::lead()) {
        queue.append(&ApprovalRecord::LeadNeedsPlan { is_required }, Durability::Synced)?;
    }
    let content = match is_required {
        true => {
            "The user wants to approve your plan first. Look, then call submit_plan with your split into tasks and teammates. Until it is approved you can change and start nothing."
        }
        false if was_required => "The user no longer wants a plan first.",
        false => return Ok(()),
    };
    inbox::send(
        team,
        &Name::lead(),
        &Message { quiet: true, ..Message::notice(ActionId::random(), content) },
        Attempt::First,
    )
}
