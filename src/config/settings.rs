//! Every setting and its default.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::Serialize;

use crate::config::{
    AgentSettings, Destination, McpServer, Memory, Name, Provider, RunnerSettings, is_default,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub context_tokens: u64,
    pub max_rounds: u32,
    pub max_members: usize,
    pub idle_timeout: Limit,
    pub stop_grace: Span,
    pub stream_timeout: Span,
    pub permissions: Permissions,
    pub allow: Vec<String>,
    pub writable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// `None` stands for the main package registries.
    pub network: Option<Vec<Destination>>,
    pub pass_env: Vec<String>,
    pub memory: Option<Memory>,
    pub plan_approver: Boss,
    pub review: Option<Reviewer>,
    pub workspace: WorkspaceMode,
    pub check: Option<String>,
    pub check_timeout: Span,
    pub check_slots: usize,
    pub runners: Vec<RunnerSettings>,
    pub budget: TeamBudget,
    pub worktree: WorktreeSettings,
    pub hooks: BTreeMap<Hook, String>,
    pub prices: BTreeMap<String, Price>,
    pub providers: BTreeMap<String, Provider>,
    pub agents: BTreeMap<String, AgentSettings>,
    pub roles: BTreeMap<String, Role>,
    pub members: Vec<Role>,
    pub mcp_servers: BTreeMap<String, McpServer>,
}

impl Default for Settings {
    fn default() -> Self {
        let seconds = |count| Span(Duration::from_secs(count));
        Self {
            model: None,
            effort: None,
            context_tokens: 200_000,
            max_rounds: 50,
            max_members: 16,
            idle_timeout: Limit(Some(seconds(60))),
            stop_grace: seconds(5),
            stream_timeout: seconds(300),
            permissions: Permissions::Sandbox,
            allow: Vec::new(),
            writable: Vec::new(),
            hidden: Vec::new(),
            network: None,
            pass_env: Vec::new(),
            memory: None,
            plan_approver: Boss::Lead,
            review: None,
            workspace: WorkspaceMode::Shared,
            check: None,
            check_timeout: seconds(600),
            check_slots: 1,
            runners: Vec::new(),
            budget: TeamBudget::default(),
            worktree: WorktreeSettings::default(),
            hooks: BTreeMap::new(),
            prices: BTreeMap::new(),
            providers: BTreeMap::new(),
            agents: BTreeMap::new(),
            roles: BTreeMap::new(),
            members: Vec::new(),
            mcp_servers: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// A role is free text, so a misspelt one would lose its limits without a word.
    pub fn doubt_about_role(&self, role: &str) -> Option<String> {
        let distance =
            |known: &&String| strsim::damerau_levenshtein(&known.to_lowercase(), &role.to_lowercase());
        let nearest = self
            .roles
            .keys()
            .min_by_key(distance)
            .filter(|nearest| (1..=role.len().div_ceil(2).min(2)).contains(&distance(nearest)))?;
        Some(format!(
            "no role '{role}' is defined, so it has no prompt and no limits. Did you mean '{nearest}'?"
        ))
    }

    /// Whether secrets are kept from a member with these permissions. One that may do less than the
    /// rest of a strict team must not see more.
    pub fn is_strict_for(&self, own: Permissions) -> bool {
        own == Permissions::Strict || (own < Permissions::Strict && self.permissions == Permissions::Strict)
    }

    pub fn has_strict_member(&self) -> bool {
        let own = self.roles.values().chain(&self.members).filter_map(|role| role.permissions);
        own.chain([self.permissions]).any(|permissions| permissions == Permissions::Strict)
    }

    pub fn is_reviewing_role(&self, role: &str) -> bool {
        matches!(&self.review, Some(Reviewer::Role(reviewing)) if reviewing.to_lowercase() == role.to_lowercase())
    }

    /// Case does not count, unless two roles differ in nothing else.
    pub(super) fn role(&self, name: &str) -> Option<&Role> {
        let lower = name.to_lowercase();
        let alike = self.roles.iter().find(|(known, _)| known.to_lowercase() == lower);
        self.roles.get(name).or(alike.map(|(_, role)| role))
    }

    /// Adds those that are not defined yet.
    pub(super) fn add_roles(&mut self, roles: BTreeMap<String, Role>) {
        for (name, role) in roles {
            if self.role(&name).is_none() {
                self.roles.insert(name, role);
            }
        }
    }

    /// What applies to one member: its own entry, over its role.
    pub fn profile(&self, name: &Name, role: &str) -> Role {
        let role = self.role(role).cloned().unwrap_or_default();
        let Some(own) = self.members.iter().find(|member| member.name.as_ref() == Some(name)).cloned() else {
            return role;
        };
        let prompts: Vec<String> = [role.prompt, own.prompt].into_iter().flatten().collect();
        Role {
            prompt: (!prompts.is_empty()).then(|| prompts.join("\n\n")),
            model: own.model.or(role.model),
            effort: own.effort.or(role.effort),
            tools: own.tools.or(role.tools),
            disallowed_tools: [own.disallowed_tools, role.disallowed_tools].concat(),
            permissions: own.permissions.or(role.permissions),
            require_plan: own.require_plan || role.require_plan,
            mcp: own.mcp.or(role.mcp),
            budget: own.budget.or(role.budget),
            ..own
        }
    }
}

/// A `[roles.NAME]` table, or with `name` and `role` a `[[members]]` entry.
/// It is stored short, since each member of a large team reads the entries of all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Role {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub role: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<Effort>,
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub disallowed_tools: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub permissions: Option<Permissions>,
    #[serde(skip_serializing_if = "is_default")]
    pub require_plan: bool,
    #[serde(alias = "mcp_servers", skip_serializing_if = "is_default")]
    pub mcp: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Option<Budget>,
}

impl Role {
    /// Whether both of its lists of tools let it use this one.
    pub fn allows(&self, tool: &str) -> bool {
        !self.forbids(tool) && self.tools.as_ref().is_none_or(|listed| covers(listed, tool))
    }

    pub fn forbids(&self, tool: &str) -> bool {
        covers(&self.disallowed_tools, tool)
    }
}

/// "mcp__server" stands for all of that server's tools.
fn covers(listed: &[String], tool: &str) -> bool {
    listed.iter().any(|name| {
        tool == name
            || tool.strip_prefix(name.trim_end_matches("__*")).is_some_and(|rest| rest.starts_with("__"))
    })
}

/// In order of how much a member may do unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    ReadOnly,
    Ask,
    Strict,
    Sandbox,
    Full,
}

impl std::fmt::Display for Permissions {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// Whose yes a task needs after its checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Reviewer {
    User,
    Role(String),
}

impl TryFrom<String> for Reviewer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim().to_lowercase().as_str() {
            "user" => Ok(Self::User),
            "" | "none" | "off" | "false" | "no" => {
                Err("review is \"user\" or a role. For no review, leave it out")
            }
            _ => Ok(Self::Role(text.trim().to_owned())),
        }
    }
}

impl From<Reviewer> for String {
    fn from(reviewer: Reviewer) -> Self {
        match reviewer {
            Reviewer::User => "user".into(),
            Reviewer::Role(role) => role,
        }
    }
}

/// Who gives work, hears its result and approves plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Boss {
    Lead,
    #[default]
    User,
}

impl Boss {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Lead, Self::User].into_iter().find(|boss| boss.name().as_str() == name)
    }

    pub fn name(self) -> Name {
        match self {
            Self::Lead => Name::lead(),
            Self::User => Name::user(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceMode {
    Shared,
    Worktree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    TaskCompleted,
    TaskFailed,
    MemberFailed,
    NeedsUser,
    TeamSettled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as budget.usd = 5")]
pub struct Budget {
    pub usd: Option<Usd>,
    pub tokens: Option<u64>,
}

/// Unlike a member's budget, the team's always has a limit in dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as budget.usd = 5")]
pub struct TeamBudget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<Usd>,
    pub tokens: Option<u64>,
}

impl TeamBudget {
    pub fn usd(self) -> Usd {
        self.usd.unwrap_or(Usd(25.0))
    }
}

/// Dollars per million tokens. Cached input costs as much as other input unless it says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { input = 3, output = 15 }")]
pub struct Price {
    pub input: Usd,
    pub output: Usd,
    pub cache_read: Option<Usd>,
    pub cache_write: Option<Usd>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WorktreeSettings {
    pub copy: Vec<PathBuf>,
    pub setup: Option<String>,
}

/// An amount that is finite and not negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Usd(pub f64);

impl TryFrom<f64> for Usd {
    type Error = String;

    fn try_from(amount: f64) -> Result<Self, String> {
        if amount.is_finite() && amount >= 0.0 {
            Ok(Self(amount))
        } else {
            Err(format!("{amount} is not an amount of dollars"))
        }
    }
}

impl std::str::FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount: f64 =
            text.trim_start_matches('$').parse().map_err(|_| "give dollars as a number, such as 2.50")?;
        amount.try_into()
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = if self.0 > 0.0 && self.0 < 0.1 { 4 } else { 2 };
        write!(f, "${:.digits$}", self.0)
    }
}

/// A duration written as "90s" or "5m". A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "serde_json::Value")]
pub struct Span(pub Duration);

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let duration =
            bare.or_else(|| humantime::parse_duration(text).ok()).filter(|duration| *duration <= YEAR);
        duration
            .map(Self)
            .ok_or_else(|| format!("'{text}' is not a duration of up to a year, such as \"90s\" or \"5m\""))
    }
}

impl TryFrom<serde_json::Value> for Span {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}

/// A [`Span`], or "never".
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "serde_json::Value")]
pub struct Limit(pub Option<Span>);

impl TryFrom<serde_json::Value> for Limit {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        if value == "never" {
            return Ok(Self(None));
        }
        Ok(Self(Some(value.try_into()?)))
    }
}

impl From<Limit> for String {
    fn from(limit: Limit) -> Self {
        limit.0.map_or("never".into(), Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_read_only_role(name: &str) -> Settings {
        let role = Role { permissions: Some(Permissions::ReadOnly), ..Role::default() };
        Settings { roles: [(name.to_owned(), role)].into(), ..Settings::default() }
    }

    #[test]
    fn a_role_keeps_its_limits_in_another_case() {
        let profile = with_read_only_role("écrivain").profile(&Name::lead(), "Écrivain");
        assert_eq!(profile.permissions, Some(Permissions::ReadOnly));
    }

    #[test]
    fn an_added_role_does_not_displace_one_in_another_case() {
        let mut settings = with_read_only_role("reviewer");
        settings.add_roles([("Reviewer".to_owned(), Role::default())].into());
        assert_eq!(settings.profile(&Name::lead(), "Reviewer").permissions, Some(Permissions::ReadOnly));
    }

    #[test]
    fn durations_keep_their_values() {
        let milliseconds = [
            ("90", 90_000),
            ("90s", 90_000),
            ("500ms", 500),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("30s 5m", 330_000),
            ("2days", 172_800_000),
            ("1week", 604_800_000),
            ("1M", 2_630_016_000),
            ("1month 2days 3h", 2_813_616_000),
        ];
        for (text, expected) in milliseconds {
            assert_eq!(text.parse(), Ok(Span(Duration::from_millis(expected))), "{text}");
        }
    }
}
