//! Asking for a verdict on a plan or a tool call, and giving one.

use anyhow::Result;

use crate::config::{Boss, Name, invalid};
use crate::os::fs::Durability;
use crate::store::Team;
use crate::store::approvals::{self, Approval, ApprovalKind, ApprovalQueue, ApprovalRecord, Verdict};
use crate::store::events::{self, EventKind};
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::message::{MAX_CONTENT_BYTES, Message, MessageKind};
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
            events::publish(
                team,
                member,
                EventKind::NeedsUser { id: Some(id.clone()), kind: Some(*kind), reason },
            );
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

/// Approves or denies. A question can only be denied.
pub fn answer(team: &Team, by: Boss, id: &RequestId, verdict: Verdict) -> Result<Approval> {
    let is_question =
        approvals::open(team)?.state().find(id).is_some_and(|request| request.kind == ApprovalKind::Question);
    if is_question && verdict.approve && by == Boss::User {
        return Err(invalid(format!("{id} is a question. Use `team-lead answer {id} TEXT`")));
    }
    decide(team, by, id, verdict)
}

/// Returns who asked, and the answer, for which the number of an option may stand.
pub fn answer_question(team: &Team, id: &RequestId, text: &str) -> Result<(Name, String)> {
    let (request, text) = (approvals::open(team)?.state().find(id).cloned(), text.trim());
    if let Some(kind) =
        request.as_ref().map(|request| request.kind).filter(|kind| *kind != ApprovalKind::Question)
    {
        return Err(invalid(format!("{id} is a {kind}. Use `team-lead approve {id}` or `deny {id}`")));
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
            "{id} has no option {text}. `team-lead approvals` lists them; or answer in words"
        )));
    }
    let feedback = chosen.unwrap_or_else(|| text.into());
    let verdict = Verdict { approve: true, feedback: feedback.clone(), answer_id: ActionId::random() };
    Ok((decide(team, Boss::User, id, verdict)?.member, feedback))
}

/// Records a verdict, if `by` is the request's approver and it is still open.
fn decide(team: &Team, by: Boss, id: &RequestId, verdict: Verdict) -> Result<Approval> {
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
                // As the user's mail it speaks for them, and outlasts a compaction. It goes first, to
                // be there when the verdict wakes the member.
                if request.kind == ApprovalKind::Question && verdict.approve {
                    let content = format!(
                        "{}\n(In answer to: {})",
                        verdict.feedback,
                        text::one_line(request.detail.lines().next().unwrap_or_default(), 120)
                    );
                    let message =
                        Message { quiet: true, ..Message::new(MessageKind::Message, &by.name(), content) };
                    inbox::send(team, &request.member, &message, Attempt::First)?;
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
