//! Tools with which a member steers its own turn.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::{Boss, Name};
use crate::member::Member;
use crate::store::approvals::{self, Approval, ApprovalKind};
use crate::store::ids::RequestId;
use crate::store::inbox;
use crate::store::inbox::client_lead;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::journal::{Effect, Turn, TurnEnd};
use crate::store::terms::Terms;
use crate::team::asking;
use crate::text;

/// End your turn and wait, at no cost, until there is mail or work for you.
#[derive(Deserialize, JsonSchema)]
pub struct Idle {}

impl Tool for Idle {
    const NAME: &str = crate::store::journal::IDLE;
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        call.skip_after_error()?;
        call.end_turn();
        Ok("Idle.".into())
    }
}

impl Invocation<'_> {
    /// For a call that says all is well, which the model wrote before it saw any result of this reply.
    pub(super) fn skip_after_error(&self) -> Result<()> {
        let has_error = self.member.state().conversation.calls.as_ref().is_some_and(|calls| calls.has_error);
        ensure!(
            !has_error,
            "skipped, because an earlier call of this reply failed. Look at that, then call it again"
        );
        Ok(())
    }

    /// Says whether it did. An earlier call of the same reply may have ended it for a weightier reason, or taken in mail.
    pub(super) fn end_turn(&self) -> bool {
        let is_free = |turn: &Turn| turn.ending.is_none() && !turn.has_unanswered_mail;
        let ends = self.member.state().conversation.turn.as_ref().is_some_and(is_free);
        if ends {
            self.effect(Effect::End(TurnEnd::Finished));
        }
        ends
    }
}

/// Replace your conversation with a summary, to free your context.
#[derive(Deserialize, JsonSchema)]
pub struct Compact {
    /// What the summary must keep
    #[serde(default)]
    focus: String,
}

impl Tool for Compact {
    const NAME: &str = "compact";
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        call.effect(Effect::Compact { focus: text::clip(&self.focus, 2000).into_owned() });
        Ok("Compacting before your next step.".into())
    }
}

/// Give one job, such as a wide search, to a helper with a fresh context and your file and shell
/// tools. Returns its summary.
#[derive(Deserialize, JsonSchema)]
pub struct Subagent {
    prompt: String,
}

impl Tool for Subagent {
    const NAME: &str = "subagent";
    const REACH: Reach = Reach::Resumes;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        ensure!(!self.prompt.trim().is_empty(), "the helper needs a prompt");
        call.subagent.context("a helper cannot start another")?(self.prompt).await
    }
}

/// Answer a shutdown request. Decline, with a reason, only if stopping now would lose work.
#[derive(Deserialize, JsonSchema)]
pub struct ShutdownResponse {
    request_id: String,
    approve: bool,
    #[serde(default)]
    reason: String,
}

impl Tool for ShutdownResponse {
    const NAME: &str = "shutdown_response";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (member, id) = (call.member, RequestId(self.request_id));
        ensure!(
            member.state().protocol.dismissal.as_ref() == Some(&id),
            "there is no open shutdown request '{}' for you",
            text::one_line(&id.0, 40)
        );
        if self.approve {
            // The response goes out as the member leaves, by the same code as for a signal.
            call.effect(Effect::End(TurnEnd::Dismissed));
            return Ok("Shutting down.".into());
        }
        let message =
            Message::new(MessageKind::ShutdownResponse, member.name(), self.reason).with_id(call.id.clone());
        inbox::send(
            &member.team,
            &Name::lead(),
            &Message { request_id: Some(id), approve: Some(false), ..message },
            call.attempt,
        )?;
        call.effect(Effect::Decline);
        Ok("Declined.".into())
    }
}

/// Submit your plan for approval. Your turn ends, and the verdict wakes you.
#[derive(Deserialize, JsonSchema)]
pub struct SubmitPlan {
    pub(super) plan: String,
}

/// A client's tasks are the user's, but a plan that only it has asked for is its own to answer.
fn is_asked_for_by_client(member: &Member) -> Result<bool> {
    let is_clients = |terms: Terms| {
        terms.only_lead_wants_plan
            && !terms.by_user
            && !member.settings.profile(member.name(), &terms.role).require_plan
    };
    Ok(client_lead::leads(&member.team) && Terms::read(&member.team, member.name())?.is_some_and(is_clients))
}

impl Tool for SubmitPlan {
    const NAME: &str = "plan_approval";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let member = call.member;
        ensure!(
            !self.plan.trim().is_empty() && self.plan.len() <= 64 << 10,
            "a plan must have some text, and at most 64 KiB"
        );
        // Mail from the lead along the way must not make the user's work the lead's to approve.
        let is_users = {
            let state = member.state();
            let without_task = || {
                state.protocol.boss == Boss::User
                    || state.conversation.turn.as_ref().is_some_and(|turn| turn.user_hears)
            };
            state.protocol.task.as_ref().map_or_else(without_task, |held| held.boss == Boss::User)
        };
        let was_users = approvals::open(&member.team)?.state().owes_user_a_plan(member.name());
        let approver =
            if (is_users && !is_asked_for_by_client(member)?) || was_users || member.name().is_lead() {
                Boss::User
            } else {
                member.settings.plan_approver
            };
        let id = RequestId::from(&call.id);
        let request = asking::request_to_user(id.clone(), member.name(), ApprovalKind::Plan, self.plan);
        asking::ask(&member.team, &Approval { approver, ..request })?;
        let answer = format!("Plan {id} is with the {}. Wait for the verdict.", approver.name());
        call.effect(Effect::SubmitPlan(id));
        call.end_turn();
        Ok(answer)
    }
}
