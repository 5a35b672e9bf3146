//! Tools that only the lead has.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::{Boss, ModelId, Name};
use crate::store::approvals::Verdict;
use crate::store::ids::RequestId;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::journal::Effect;
use crate::store::roster::Roster;
use crate::store::terms::Terms;
use crate::store::{inbox, member_lock};
use crate::team::spawn::SpawnRequest;
use crate::team::view::{MemberView, TeamView};
use crate::team::{asking, spawn};
use crate::text;

fn parse_name(text: &str) -> Result<Name> {
    text.trim().parse().map_err(anyhow::Error::msg)
}

/// Start a teammate, or wake an idle or stopped one with its memory. It claims ready tasks by itself.
#[derive(Deserialize, JsonSchema)]
pub struct SpawnTeammate {
    name: String,
    /// A word or two, such as "backend"
    #[serde(default)]
    role: String,
    /// A first message. Leave it out if the tasks say everything
    prompt: Option<String>,
    /// PROVIDER:ID, if not the team's model
    model: Option<String>,
    /// It may change nothing until its plan is approved
    #[serde(default)]
    require_plan: bool,
}

impl Tool for SpawnTeammate {
    const NAME: &str = "spawn_teammate";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        const START_PATIENCE: Duration = Duration::from_secs(10);
        let (member, name) = (call.member, parse_name(&self.name)?);
        let model = self.model.filter(|model| !model.trim().is_empty());
        let resolve = |model: Option<&str>| member.settings.resolve_model(model, &member.shell.keys);
        let chosen =
            resolve(model.as_deref().or(member.settings.profile(&name, &self.role).model.as_deref()))?;
        if model.is_some() && chosen.provider == ModelId::SCRIPT && resolve(None).ok() != Some(chosen) {
            bail!("only the user can choose a script as a model");
        }
        let note = call.share_own_work().await?;
        let prompt = self
            .prompt
            .filter(|prompt| !prompt.trim().is_empty())
            .map(|prompt| call.compose(MessageKind::Message, prompt))
            .transpose()?;
        let terms = Terms { role: self.role, model, require_plan: self.require_plan, ..Terms::default() };
        let request =
            SpawnRequest { name: name.clone(), by: Boss::Lead, id: call.id.clone(), asked: terms, prompt };
        let (entry, is_new) = spawn::spawn(&member.team, &member.settings, &request, call.attempt)?;
        member.unless_stopped(MemberView::await_start(&member.team, &entry, START_PATIENCE)).await??;
        Ok(format!("{} {name} ({}).{note}", if is_new { "Spawned" } else { "Woke" }, entry.role))
    }
}

/// Show each teammate's role, status and task.
#[derive(Deserialize, JsonSchema)]
pub struct ListTeammates {}

impl Tool for ListTeammates {
    const NAME: &str = "list_teammates";
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let view = TeamView::read(&call.member.team)?;
        let line = |member: &MemberView| {
            let (status, reason) = member.status(true);
            let task =
                view.board.held_by(member.name()).map(|task| format!(" on {task}")).unwrap_or_default();
            format!(
                "{} ({}): {status}{task} {}",
                member.name(),
                member.entry.role,
                text::one_line(&reason, 200)
            )
        };
        Ok(if view.teammates.is_empty() {
            "There are no teammates.".into()
        } else {
            text::join(view.members().skip(1).map(line), "\n")
        })
    }
}

/// Ask a teammate to shut down for good. Not needed at the end: idle teammates cost nothing.
#[derive(Deserialize, JsonSchema)]
pub struct ShutdownRequest {
    teammate: String,
}

impl Tool for ShutdownRequest {
    const NAME: &str = "shutdown_request";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (team, teammate) = (&call.member.team, parse_name(&self.teammate)?);
        Roster::read(team)?.entry(&teammate)?;
        if member_lock::holder(team, &teammate).is_none() && call.attempt == inbox::Attempt::First {
            return Ok(format!("{teammate} is not running."));
        }
        let request = RequestId::from(&call.id);
        let content = "Please shut down. Answer with shutdown_response; ending your turn approves.";
        let message =
            Message::new(MessageKind::ShutdownRequest, call.member.name(), content).with_id(call.id.clone());
        inbox::send(
            team,
            &teammate,
            &Message { request_id: Some(request.clone()), ..message },
            call.attempt,
        )?;
        let answer = format!("Shutdown request {request} sent to {teammate}.");
        call.effect(Effect::AskShutdown { teammate, request });
        Ok(answer)
    }
}

/// Show whether a shutdown request is pending, approved or declined.
#[derive(Deserialize, JsonSchema)]
pub struct ShutdownState {
    request_id: String,
}

impl Tool for ShutdownState {
    const NAME: &str = "shutdown_response";
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (member, id) = (call.member, RequestId(self.request_id));
        let state = member.state();
        let Some((teammate, _)) =
            state.protocol.shutdown_requests.iter().find(|(_, request)| **request == id)
        else {
            bail!("you have no shutdown request '{}'", text::one_line(&id.0, 40));
        };
        let mut messages =
            inbox::all(&member.team, member.name())?.filter_map(|line| line.ok()?.message.ok());
        let answers = |message: &Message| {
            message.kind == MessageKind::ShutdownResponse
                && message.from == teammate.as_str()
                && message.request_id.as_ref() == Some(&id)
        };
        Ok(match messages.find(answers) {
            None => format!("pending: {teammate} has not answered."),
            Some(Message { approve: Some(true), .. }) => format!("approved by {teammate}."),
            Some(message) => format!("declined by {teammate}: {}", message.content),
        })
    }
}

/// When the user wants a plan first: your split into tasks and teammates. Your turn ends, and the verdict wakes you.
#[derive(Deserialize, JsonSchema)]
pub struct SubmitSplit {
    plan: String,
}

impl Tool for SubmitSplit {
    const NAME: &str = "submit_plan";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        ensure!(
            call.member.awaits_plan()? || call.attempt == inbox::Attempt::Replay,
            "no plan is wanted now; go ahead"
        );
        super::turn::SubmitPlan { plan: self.plan }.run(call).await
    }
}

/// Approve or reject a teammate's plan.
#[derive(Deserialize, JsonSchema)]
pub struct AnswerPlan {
    request_id: String,
    approve: bool,
    #[serde(default)]
    feedback: String,
}

impl Tool for AnswerPlan {
    const NAME: &str = "plan_approval";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let verdict = Verdict {
            approve: self.approve,
            feedback: self.feedback,
            answer_id: call.id.clone(),
            by: Name::lead(),
            grants: Vec::new(),
        };
        let request = asking::answer(&call.member.team, &RequestId(self.request_id), verdict)?;
        Ok(format!("{} the plan of {}.", if self.approve { "Approved" } else { "Rejected" }, request.member))
    }
}
