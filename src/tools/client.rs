//! The lead's tools for a person's own agent, which acts as `user` but has only the lead's powers.

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value};

use super::{BuiltInTool, Tool, arguments, entry, lead, mail, parse, tasks};
use crate::config::{self, Flags, Name};
use crate::model::ToolSpec;
use crate::store::ids::ActionId;
use crate::store::terms::SettingsInForce;
use crate::store::{Team, approvals, member_lock};
use crate::text;

pub struct ClientCall<'a> {
    pub team: &'a Team,
    pub id: ActionId,
}

impl ClientCall<'_> {
    pub(super) fn in_force(&self) -> Result<SettingsInForce> {
        SettingsInForce::read(self.team)?.context("no lead has been started")
    }
}

pub(super) trait ClientTool: Tool {
    /// If the lead's would mislead the client.
    const DESCRIPTION: Option<&str> = None;

    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String>;
}

struct Offered {
    tool: BuiltInTool,
    description: Option<&'static str>,
    run: for<'a> fn(Value, &'a ClientCall<'_>) -> LocalBoxFuture<'a, Result<String>>,
}

const fn offer<T: ClientTool>() -> Offered {
    Offered {
        tool: entry::<T>(),
        description: T::DESCRIPTION,
        run: |arguments, call| async move { parse::<T>(arguments)?.run_for_client(call).await }.boxed_local(),
    }
}

const OFFERED: &[Offered] = &[
    offer::<tasks::TaskCreate>(),
    offer::<tasks::TaskList>(),
    offer::<tasks::TaskGet>(),
    offer::<tasks::TaskUpdate>(),
    offer::<lead::SpawnTeammate>(),
    offer::<lead::ListTeammates>(),
    offer::<mail::SendMessage>(),
    offer::<mail::Broadcast>(),
    offer::<mail::ReadInbox>(),
    offer::<lead::ShutdownRequest>(),
    offer::<lead::ShutdownState>(),
    offer::<lead::AnswerPlan>(),
];

pub fn specs() -> Vec<ToolSpec> {
    let describe = |offered: &Offered| {
        let (description, mut schema) = offered.tool.describe();
        // It has no replies to count back in.
        if let Some(ids) = schema.pointer_mut("/properties/blockedBy/description") {
            *ids = "Ids of tasks to wait for".into();
        }
        ToolSpec::new(
            offered.tool.name.into(),
            offered.description.map_or(description, str::to_owned),
            &schema,
        )
    };
    OFFERED.iter().filter_map(describe).collect()
}

/// Whether it may give anybody something to do.
pub fn gives_work(tool: &str) -> bool {
    OFFERED.iter().any(|offered| offered.tool.name == tool && offered.tool.reach.has_side_effects())
}

/// The limits that the user has set for the lead bind whoever leads.
pub fn check_allowed(team: &Team, tool: &str) -> Result<()> {
    let settings =
        match SettingsInForce::read(team)?.filter(|_| member_lock::holder(team, &Name::lead()).is_some()) {
            Some(in_force) => in_force.settings,
            None => config::load_untrusted(team.root(), &Flags::default())?.settings,
        };
    let role = settings.profile(&Name::lead(), "lead");
    ensure!(!role.forbids(tool), "the settings of the role 'lead' do not allow {tool}");
    let needs_plan = role.require_plan || approvals::open(team)?.state().lead_needs_plan();
    ensure!(
        !(needs_plan && gives_work(tool)),
        "a person has to approve the lead's plan first, which only the team's own lead can submit. Tell your user: they can take `require_plan` from the role 'lead', or type `/plan off` in the console"
    );
    Ok(())
}

pub async fn run(team: &Team, tool: &str, mut given: Map<String, Value>) -> Result<String> {
    let offered = OFFERED.iter().find(|offered| offered.tool.name == tool);
    let offered = offered.ok_or_else(|| anyhow!("there is no tool '{}'", text::one_line(tool, 80)))?;
    let unknown = arguments::conform(&mut given, &offered.tool.describe().1["properties"]);
    let result = (offered.run)(given.into(), &ClientCall { team, id: ActionId::random() }).await?;
    Ok(result + &super::remark_on_unknown(tool, &unknown))
}
