//! What a model can do. Each tool is a struct: its doc comments are its description and schema.

mod arguments;
pub mod client;
mod completion;
mod edit;
mod jobs;
mod lead;
pub mod mail;
pub mod permission;
mod question;
mod read;
mod search;
pub mod server;
mod shell;
mod skill;
pub mod tasks;
mod text_file;
mod turn;

use std::cell::RefCell;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::config::{Settings, invalid};
use crate::member::{Member, SeenFiles, mcp};
use crate::model::ToolSpec;
use crate::prompt::Prompt;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::journal::Effect;
use crate::text::{self, Digest};
use crate::workspace::Capture;

pub use question::ASK_USER;

/// What a tool touches, which decides what a crash means for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Reads the workspace.
    Reads,
    /// May change the world. It is never run twice.
    Acts,
    /// May change the world, and keeps a journal of its own, from which it goes on.
    Resumes,
    /// Changes the team's files, in a way that can be finished exactly once.
    Team,
    /// Changes only the member's own journal, with its result.
    Own,
}

impl Reach {
    pub fn is_replayable(self) -> bool {
        matches!(self, Self::Resumes | Self::Team | Self::Own)
    }

    pub fn has_side_effects(self) -> bool {
        matches!(self, Self::Acts | Self::Resumes | Self::Team)
    }
}

trait Tool: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const REACH: Reach;
    /// Its result may quote files, which the model has to see exactly in order to edit them. So may
    /// an MCP tool's. Every other result is disarmed.
    const IS_VERBATIM: bool = false;

    async fn run(self, call: &Invocation<'_>) -> Result<String>;
}

struct BuiltInTool {
    name: &'static str,
    reach: Reach,
    is_verbatim: bool,
    schema: fn(&mut schemars::SchemaGenerator) -> schemars::Schema,
    run: for<'a> fn(Value, &'a Invocation<'_>) -> LocalBoxFuture<'a, Result<String>>,
}

const fn entry<T: Tool>() -> BuiltInTool {
    BuiltInTool {
        name: T::NAME,
        reach: T::REACH,
        is_verbatim: T::IS_VERBATIM,
        schema: T::json_schema,
        run: |arguments, call| async move { parse::<T>(arguments)?.run(call).await }.boxed_local(),
    }
}

fn parse<T: Tool>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| anyhow!("bad arguments for {}: {error}", T::NAME))
}

fn remark_on_unknown(tool: &str, arguments: &[String]) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    let names = Prompt::text(text::one_line(&arguments.join(", "), 200)).into_string();
    format!("\n[{tool} has no such arguments, so they were ignored: {names}]")
}

impl BuiltInTool {
    /// Its description and its schema.
    fn describe(&self) -> (String, Value) {
        let settings =
            schemars::generate::SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let mut schema = (self.schema)(&mut settings.into_generator()).to_value();
        let description = schema["description"].as_str().unwrap_or_default().replace('\n', " ");
        if let Some(schema) = schema.as_object_mut() {
            schema.shift_remove("description");
        }
        schema["properties"] = schema.get("properties").cloned().unwrap_or(json!({}));
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.values_mut().for_each(simplify);
        }
        (description, schema)
    }
}

/// A helper has these, and no others.
const WORKSPACE: &[BuiltInTool] = &[
    entry::<shell::Bash>(),
    entry::<read::ReadFile>(),
    entry::<edit::WriteFile>(),
    entry::<edit::EditFile>(),
    entry::<search::Glob>(),
    entry::<search::Grep>(),
    entry::<skill::LoadSkill>(),
];
const LONG_WORK: &[BuiltInTool] = &[
    entry::<jobs::BackgroundRun>(),
    entry::<jobs::CheckBackground>(),
    entry::<jobs::StopBackground>(),
    entry::<turn::Subagent>(),
];
/// An outside agent has this instead of those above.
const OUTSIDE: &[BuiltInTool] = &[entry::<permission::AskPermission>()];
/// Only a team with runners has it.
const REMOTE: &[BuiltInTool] = &[entry::<shell::RunRemotely>()];
/// A role's `tools` does not take these away: without them a member could not be part of a team.
const TEAMWORK: &[BuiltInTool] = &[
    entry::<mail::SendMessage>(),
    entry::<mail::ReadInbox>(),
    entry::<question::AskUser>(),
    entry::<turn::Idle>(),
    entry::<turn::Compact>(),
    entry::<tasks::TaskCreate>(),
    entry::<tasks::TaskList>(),
    entry::<tasks::TaskGet>(),
    entry::<tasks::TaskUpdate>(),
    entry::<tasks::ClaimTask>(),
    entry::<completion::CompleteTask>(),
];
const LEAD: &[BuiltInTool] = &[
    entry::<lead::SpawnTeammate>(),
    entry::<lead::ListTeammates>(),
    entry::<mail::Broadcast>(),
    entry::<lead::ShutdownRequest>(),
    entry::<lead::ShutdownState>(),
    entry::<lead::AnswerPlan>(),
    entry::<lead::SubmitLeadPlan>(),
];
const REVIEWER: &[BuiltInTool] = &[entry::<completion::ReviewTask>()];
/// Of the tools that change the team's files, those that the lead has before its plan is approved.
const BEFORE_PLAN: [&str; 4] =
    [lead::SubmitLeadPlan::NAME, lead::AnswerPlan::NAME, completion::ReviewTask::NAME, ASK_USER];
const TEAMMATE: &[BuiltInTool] = &[entry::<turn::ShutdownResponse>(), entry::<turn::SubmitPlan>()];

/// Refuses a role that names a tool which does not exist.
pub fn check_roles(settings: &Settings) -> Result<()> {
    let known = || {
        [WORKSPACE, LONG_WORK, REMOTE, TEAMWORK, LEAD, TEAMMATE, REVIEWER]
            .into_iter()
            .flatten()
            .map(|entry| entry.name)
    };
    let roles = settings.roles.values().chain(&settings.members);
    let mut listed = roles.flat_map(|role| role.tools.iter().flatten().chain(&role.disallowed_tools));
    match listed.find(|tool| !tool.starts_with(mcp::PREFIX) && !known().any(|name| name == *tool)) {
        Some(tool) => Err(invalid(format!(
            "a role or member in team.toml lists the tool '{tool}', which does not exist.{}",
            text::suggestion(&tool.to_lowercase(), known())
        ))),
        None => Ok(()),
    }
}

impl Member {
    fn entries(&self, for_subagent: bool) -> impl Iterator<Item = &'static BuiltInTool> {
        let own = if self.name().is_lead() { LEAD } else { TEAMMATE };
        let reviewing = if self.reviews() { REVIEWER } else { &[] };
        // It is a shell too, so a role that has none gets none by this way.
        let has_remote = !self.settings.runners.is_empty() && !self.profile.forbids(shell::Bash::NAME);
        let (workspace, long_work) =
            if self.is_outside { (OUTSIDE, &[][..]) } else { (WORKSPACE, LONG_WORK) };
        // Each with whether a role has it even if its `tools` does not list it.
        let families = [
            (workspace, self.is_outside),
            (long_work, false),
            (if has_remote { REMOTE } else { &[] }, false),
            (TEAMWORK, true),
            (own, true),
            (reviewing, true),
        ];
        // A helper has only the first.
        let count = if for_subagent { 1 } else { families.len() };
        families.into_iter().take(count).flat_map(move |(family, needs_no_listing)| {
            let may_use = move |name| {
                if needs_no_listing { !self.profile.forbids(name) } else { self.profile.allows(name) }
            };
            // An outside agent compacts by itself.
            let applies = move |name| !(self.is_outside && name == turn::Compact::NAME);
            family.iter().filter(move |entry| may_use(entry.name) && applies(entry.name))
        })
    }

    /// The built-in tools that this member has, or that its helper has.
    pub fn own_tools(&self, for_subagent: bool) -> Vec<ToolSpec> {
        let describe = |entry: &BuiltInTool| {
            let (description, schema) = entry.describe();
            ToolSpec::new(entry.name.into(), description, &schema)
        };
        self.entries(for_subagent)
            .filter(|entry| entry.name != permission::PERMISSION)
            .filter_map(describe)
            .collect()
    }

    /// Changes when the member's tools do. It can be had without starting an MCP server.
    pub fn tools_digest(&self, own_tools: &[ToolSpec]) -> Digest {
        let servers: Vec<_> = self.mcp_servers().collect();
        let lists = (&self.profile.tools, &self.profile.disallowed_tools);
        Digest::of(serde_json::to_vec(&(own_tools, servers, lists)).unwrap_or_default())
    }

    pub fn reach(&self, tool: &str) -> Reach {
        let unknown = if tool.starts_with(mcp::PREFIX) { Reach::Acts } else { Reach::Own };
        self.built_in(tool).map_or(unknown, |tool| tool.reach)
    }

    fn built_in(&self, name: &str) -> Option<&'static BuiltInTool> {
        self.entries(false).find(|tool| tool.name == name)
    }
}

/// Leaves out what costs tokens and tells a model nothing, and the unions that small servers refuse.
fn simplify(property: &mut Value) {
    let Some(property) = property.as_object_mut() else { return };
    property.retain(|key, _| matches!(key.as_str(), "type" | "description" | "items" | "enum"));
    for (key, value) in property {
        match (key.as_str(), &mut *value) {
            ("type", Value::Array(types)) => *value = types.first().cloned().unwrap_or_default(),
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("items", _) => simplify(value),
            _ => {}
        }
    }
}

/// Runs a helper with a fresh conversation. The agent supplies it, since tools know of no model.
pub type RunSubagent<'a> = &'a dyn Fn(String) -> LocalBoxFuture<'a, Result<String>>;

/// One call of one tool.
pub struct Invocation<'a> {
    member: &'a Member,
    id: ActionId,
    attempt: Attempt,
    /// `None` inside a helper.
    subagent: Option<RunSubagent<'a>>,
    seen: &'a SeenFiles,
    /// False while a script has replies left to play.
    may_end_turn: bool,
    /// Outside the tool's future, so that what it had printed survives an interrupt.
    output: RefCell<Capture>,
    effects: RefCell<Vec<Effect>>,
}

impl<'a> Invocation<'a> {
    pub fn of_member(
        member: &'a Member,
        id: ActionId,
        attempt: Attempt,
        subagent: RunSubagent<'a>,
        may_end_turn: bool,
    ) -> Self {
        Self {
            subagent: Some(subagent),
            may_end_turn,
            ..Self::of_subagent(member, id, attempt, &member.seen)
        }
    }

    pub fn of_subagent(member: &'a Member, id: ActionId, attempt: Attempt, seen: &'a SeenFiles) -> Self {
        let output = RefCell::new(member.capture(&id));
        Self {
            member,
            id,
            attempt,
            subagent: None,
            seen,
            may_end_turn: false,
            output,
            effects: RefCell::default(),
        }
    }

    pub async fn run(&self, tool: &str, arguments: &str) -> Result<String> {
        let mut arguments = match serde_json::from_str(arguments) {
            Ok(Value::Object(arguments)) => arguments,
            Ok(_) => anyhow::bail!("the arguments of {tool} must be a JSON object"),
            Err(error) => {
                anyhow::bail!("the arguments of {tool} are not valid JSON ({error}); call it again")
            }
        };
        let entries = || self.member.entries(self.subagent.is_none());
        match entries().find(|entry| entry.name == tool) {
            Some(entry) => {
                if self.member.name().is_lead() && entry.reach == Reach::Team && !BEFORE_PLAN.contains(&tool)
                {
                    self.member.check_plan_approved()?;
                }
                let unknown = arguments::conform(&mut arguments, &entry.describe().1["properties"]);
                let result = (entry.run)(arguments.into(), self).await?;
                Ok(result + &remark_on_unknown(tool, &unknown))
            }
            None if tool.starts_with(mcp::PREFIX) && self.subagent.is_some() && !self.member.is_outside => {
                mcp::call(self.member, &self.id, tool, arguments, &self.effects).await
            }
            None => Err(anyhow!(
                "you have no tool '{}'. Your tools: {}",
                text::one_line(tool, 80),
                text::join(entries().map(|entry| entry.name), ", ")
            )),
        }
    }

    fn effect(&self, effect: Effect) {
        self.effects.borrow_mut().push(effect);
    }

    /// The text for the model, with keys redacted and its length bounded, and the call's effects.
    pub async fn finish(
        &self,
        tool: &str,
        result: &Result<String>,
        was_cut_short: bool,
    ) -> (String, Vec<Effect>) {
        let was_begun_before = self.attempt == Attempt::Replay;
        // These leave no command open, and a call beside them may hold the snapshots' lock.
        let needs_no_snapshot =
            !was_cut_short && matches!(self.member.reach(tool), Reach::Reads | Reach::Resumes);
        let vanished = if needs_no_snapshot {
            String::new()
        } else {
            self.member.snapshot_after_call(tool, was_begun_before).await
        };
        if !vanished.is_empty() {
            self.effect(Effect::Warn);
        }
        let mut output = self.output.borrow_mut();
        let printed = output.text();
        let mut conclusion = match result {
            Ok(text) if text.trim().is_empty() && printed.is_empty() => "(no output)".to_owned(),
            Ok(text) => text.clone(),
            Err(error) => format!("Error: {error:#}"),
        };
        if !self.member.built_in(tool).map_or(tool.starts_with(mcp::PREFIX), |tool| tool.is_verbatim) {
            conclusion = Prompt::text(conclusion).into_string();
        }
        output.push(if printed.is_empty() || printed.ends_with('\n') { b"" } else { b"\n" });
        output.push(conclusion.as_bytes());
        output.push(Prompt::text(vanished).as_str().as_bytes());
        (output.finish(), self.effects.take())
    }
}
