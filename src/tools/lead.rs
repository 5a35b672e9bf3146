//! Tools that only the lead has.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientCall, ClientTool};
use super::{Invocation, Reach, Tool};
use crate::config::{Boss, Keys, ModelId, Name, Settings};
use crate::store::approvals::{ApprovalKind, Verdict};
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::journal::Effect;
use crate::store::roster::Roster;
use crate::store::terms::Terms;
use crate::store::{Team, approvals, inbox, member_lock};
use crate::team::spawn::SpawnRequest;
use crate::team::view::{MemberView, TeamView};
use crate::team::{asking, profile, spawn};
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
        let member = call.member;
        let (mut request, prompt) = self.request(&member.settings, &member.shell.keys, &call.id)?;
        let note = call.share_own_work().await?;
        request.prompt = prompt.map(|prompt| call.compose(MessageKind::Message, prompt)).transpose()?;
        Ok(member.unless_stopped(start(&member.team, &member.settings, &request, call.attempt)).await??
            + &note)
    }
}

impl ClientTool for SpawnTeammate {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        let in_force = call.in_force()?;
        let (mut request, prompt) = self.request(&in_force.settings, &in_force.keys, &call.id)?;
        request.prompt = prompt.map(|prompt| Message::new(MessageKind::Message, &Name::user(), prompt));
        start(call.team, &in_force.settings, &request, Attempt::First).await
    }
}

impl SpawnTeammate {
    /// With the text of its first message, if there is one.
    fn request(
        self,
        settings: &Settings,
        keys: &Keys,
        id: &ActionId,
    ) -> Result<(SpawnRequest, Option<String>)> {
        let (name, model) = (parse_name(&self.name)?, self.model.and_then(text::unless_blank));
        let asked = Terms { role: self.role, model, require_plan: self.require_plan, ..Terms::default() };
        let chosen = profile::check_model(settings, keys, &asked.over(settings.profile(&name, &asked.role)))?;
        let is_declared = chosen.is_outside_agent() && settings.agents.contains_key(&chosen.id);
        let is_teams = settings.resolve_model(None, keys).ok() == Some(chosen.clone());
        if asked.model.as_deref().is_some_and(ModelId::is_users_to_choose) && !is_teams && !is_declared {
            let remedy = if chosen.is_script() {
                String::new()
            } else {
                format!(", with [agents.{}] in team.toml", chosen.id)
            };
            bail!("only the user can choose a script or an outside agent as a model{remedy}");
        }
        let request =
            SpawnRequest { name, by: Boss::Lead, id: id.clone(), asked, prompt: None, expects_work: true };
        Ok((request, self.prompt.and_then(text::unless_blank)))
    }
}

async fn start(team: &Team, settings: &Settings, request: &SpawnRequest, attempt: Attempt) -> Result<String> {
    const START_PATIENCE: Duration = Duration::from_secs(10);
    let (entry, is_new) = spawn::spawn(team, settings, request, attempt)?;
    MemberView::await_start(team, &entry, START_PATIENCE).await?;
    Ok(format!("{} {} ({}).", if is_new { "Spawned" } else { "Woke" }, entry.name, entry.role))
}

/// Show each teammate's role, status and task.
#[derive(Deserialize, JsonSchema)]
pub struct ListTeammates {}

impl Tool for ListTeammates {
    const NAME: &str = "list_teammates";
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        Self::list(&call.member.team)
    }
}

impl ClientTool for ListTeammates {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        Self::list(call.team)
    }
}

impl ListTeammates {
    fn list(team: &Team) -> Result<String> {
        let view = TeamView::read(team)?;
        let line = |member: &MemberView| {
            let (status, reason) = member.status(view.lead_runs());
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
        let (answer, effect) = self.send(&call.member.team, call.member.name(), &call.id, call.attempt)?;
        call.effects.borrow_mut().extend(effect);
        Ok(answer)
    }
}

impl ClientTool for ShutdownRequest {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        Ok(self.send(call.team, &Name::user(), &call.id, Attempt::First)?.0)
    }
}

impl ShutdownRequest {
    fn send(
        self,
        team: &Team,
        from: &Name,
        id: &ActionId,
        attempt: Attempt,
    ) -> Result<(String, Option<Effect>)> {
        let teammate = parse_name(&self.teammate)?;
        Roster::read(team)?.entry(&teammate)?;
        if member_lock::holder(team, &teammate).is_none() && attempt == Attempt::First {
            return Ok((format!("{teammate} is not running."), None));
        }
        let request = RequestId::from(id);
        let content = "Please shut down. Answer with shutdown_response; ending your turn approves.";
        let message = Message::new(MessageKind::ShutdownRequest, from, content).with_id(id.clone());
        inbox::send(team, &teammate, &Message { request_id: Some(request.clone()), ..message }, attempt)?;
        Ok((
            format!("Shutdown request {request} sent to {teammate}."),
            Some(Effect::AskShutdown { teammate, request }),
        ))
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
        shutdown_state(&member.team, teammate, &id)
    }
}

impl ClientTool for ShutdownState {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        let id = RequestId(self.request_id);
        for teammate in Roster::read(call.team)?.names() {
            if find_mail(call.team, &teammate, |mail| mail.kind == MessageKind::ShutdownRequest, &id)?
                .is_some()
            {
                return shutdown_state(call.team, &teammate, &id);
            }
        }
        bail!("there is no shutdown request '{}'", text::one_line(&id.0, 40))
    }
}

fn find_mail(
    team: &Team,
    to: &Name,
    is_wanted: impl Fn(&Message) -> bool,
    id: &RequestId,
) -> Result<Option<Message>> {
    let mut messages = inbox::all(team, to)?.filter_map(|line| line.ok()?.message.ok());
    Ok(messages.find(|message| message.request_id.as_ref() == Some(id) && is_wanted(message)))
}

/// Whoever asked, the response goes to the lead.
fn shutdown_state(team: &Team, teammate: &Name, id: &RequestId) -> Result<String> {
    let answers =
        |mail: &Message| mail.kind == MessageKind::ShutdownResponse && mail.from == teammate.as_str();
    Ok(match find_mail(team, &Name::lead(), answers, id)? {
        None => format!("pending: {teammate} has not answered."),
        Some(Message { approve: Some(true), .. }) => format!("approved by {teammate}."),
        Some(message) => format!("declined by {teammate}: {}", message.content),
    })
}

/// When the user wants a plan first: your split into tasks and teammates. Your turn ends, and the verdict wakes you.
#[derive(Deserialize, JsonSchema)]
pub struct SubmitLeadPlan {
    plan: String,
}

impl Tool for SubmitLeadPlan {
    const NAME: &str = "submit_plan";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        ensure!(
            call.member.awaits_plan()? || call.attempt == Attempt::Replay,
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
        self.answer(&call.member.team, &call.id)
    }
}

impl ClientTool for AnswerPlan {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        let request = approvals::open(call.team)?.state().find(&RequestId(self.request_id.clone())).cloned();
        ensure!(
            request
                .is_none_or(|request| request.kind == ApprovalKind::Plan && request.approver == Boss::Lead),
            "that waits for a person, and only they can answer it. Tell them of it"
        );
        self.answer(call.team, &call.id)
    }
}

impl AnswerPlan {
    fn answer(self, team: &Team, id: &ActionId) -> Result<String> {
        let request_id = RequestId(self.request_id);
        ensure!(
            asking::kind_for(team, &request_id, &Name::lead())? != Some(ApprovalKind::Review),
            "that is a review. Answer it with review_task"
        );
        let verdict = Verdict {
            approve: self.approve,
            feedback: self.feedback,
            answer_id: id.clone(),
            by: Name::lead(),
            grants: Vec::new(),
        };
        let request = asking::answer(team, &request_id, verdict)?;
        Ok(format!("{} the plan of {}.", if self.approve { "Approved" } else { "Rejected" }, request.member))
    }
}
