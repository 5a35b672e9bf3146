//! Tools from MCP servers. A server starts when its tools are listed or called, and dies with the member.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rmcp::model::CallToolRequestParams;
use rmcp::service::ServiceError;
use serde_json::{Map, Value, json};

use super::Member;
use super::mcp_client::Connection;
use crate::config::McpServer;
use crate::model::ToolSpec;
use crate::store::ids::ActionId;
use crate::store::journal::Effect;
use crate::text;
use crate::text::Digest;
use crate::workspace::snapshots::Activity;

pub const PREFIX: &str = "mcp__";
const START_TIMEOUT: Duration = Duration::from_secs(30);
const QUICK_FAILURE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RENEWALS: u32 = 5;
const MAX_INSTRUCTIONS_BYTES: usize = 4000;
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

fn sanitize(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn prefix(server: &str) -> String {
    format!("{PREFIX}{}__", sanitize(server).chars().take(40).collect::<String>())
}

/// A name that model APIs accept. One that had to be changed gets a hash, which keeps it apart.
fn model_name(server: &str, tool: &str) -> String {
    let name = prefix(server) + &sanitize(tool);
    if name.len() <= 64 && sanitize(tool) == tool {
        name
    } else {
        format!("{name:.55}_{}", Digest::of(tool).short())
    }
}

#[derive(Default)]
pub struct McpServers {
    running: RefCell<HashMap<String, Rc<Connection>>>,
    /// Those that failed at once, and so cost little to try again: when that is due, and the last pause.
    failed: RefCell<HashMap<String, (Instant, Duration)>>,
    /// How often new tools have cost a compaction since the last goal.
    renewals: Cell<u32>,
}

impl Member {
    pub fn mcp_servers(&self) -> impl Iterator<Item = (&String, &McpServer)> {
        self.settings.mcp_servers.iter().filter(|(name, _)| match (&self.profile.mcp, &self.profile.tools) {
            (Some(listed), _) => listed.contains(name),
            (None, Some(tools)) => tools.iter().any(|tool| format!("{tool}__").starts_with(&prefix(name))),
            (None, None) => true,
        })
    }

    fn may_use(&self, tool: &str) -> bool {
        // Naming a server in `mcp` is enough, whatever `tools` says of the built-in ones.
        if self.profile.mcp.is_some() { !self.profile.forbids(tool) } else { self.profile.allows(tool) }
    }

    /// The tools of the member's servers. A server that fails is reported and left out.
    pub async fn mcp_tools(&self) -> Vec<ToolSpec> {
        let mut specs = Vec::new();
        for (name, server) in self.mcp_servers() {
            let Some(connection) = self.connect_or_warn(name, server).await else { continue };
            for tool in connection.tools().iter().filter(|tool| self.may_use(&model_name(name, &tool.name))) {
                let mut schema = (*tool.input_schema).clone();
                // Model APIs want a plain object at the top. The server checks the rest.
                schema.retain(|key, _| !matches!(key.as_str(), "oneOf" | "anyOf" | "allOf" | "$schema"));
                schema.insert("type".into(), "object".into());
                schema.entry("properties").or_insert(json!({}));
                let description =
                    text::clip(tool.description.as_deref().unwrap_or(&tool.name), 2000).into_owned();
                specs.extend(ToolSpec::new(model_name(name, &tool.name), description, &schema.into()));
            }
        }
        specs
    }

    /// What the running servers say of themselves, by name.
    pub fn mcp_instructions(&self) -> BTreeMap<String, String> {
        let running = self.mcp.running.borrow();
        let said =
            running.iter().filter_map(|(name, connection)| Some((name.clone(), connection.instructions()?)));
        said.map(|(name, text)| (name, text::clip(&text, MAX_INSTRUCTIONS_BYTES).into_owned())).collect()
    }

    /// Whether a server has a tool that the conversation lacks: one that it has announced, or because it
    /// had failed. A failed one is tried again with each goal, and sooner if that takes no time.
    pub async fn has_new_mcp_tools(&self, offered: &BTreeSet<String>, is_new_goal: bool) -> bool {
        if is_new_goal {
            self.mcp.renewals.set(0);
        }
        let mut has_new = false;
        for (name, server) in self.mcp_servers() {
            let is_running = self
                .mcp
                .running
                .borrow()
                .get(name)
                .is_some_and(|connection| !connection.service.is_transport_closed());
            let is_due = is_new_goal
                || self.mcp.failed.borrow().get(name).is_some_and(|(due, _)| *due <= Instant::now());
            let is_missing = || !offered.iter().any(|tool| tool.starts_with(&prefix(name)));
            if is_running || (is_due && is_missing()) {
                let Some(connection) = self.connect_or_warn(name, server).await else { continue };
                let names =
                    connection.tools().iter().map(|tool| model_name(name, &tool.name)).collect::<Vec<_>>();
                has_new |= names.iter().any(|tool| self.may_use(tool) && !offered.contains(tool));
            }
        }
        if !has_new || self.mcp.renewals.get() >= MAX_RENEWALS {
            return false;
        }
        self.mcp.renewals.set(self.mcp.renewals.get() + 1);
        true
    }

    async fn connect_or_warn(&self, name: &str, server: &McpServer) -> Option<Rc<Connection>> {
        let (began, before) = (Instant::now(), self.mcp.failed.borrow_mut().remove(name));
        let connected = self.connect(name, server).await.inspect_err(|error| self.warn(error));
        if connected.is_err() && began.elapsed() < QUICK_FAILURE {
            let pause = before.map_or(FIRST_RETRY, |(_, pause)| (2 * pause).min(Duration::from_secs(600)));
            self.mcp.failed.borrow_mut().insert(name.to_owned(), (Instant::now() + pause, pause));
        }
        connected.ok()
    }

    async fn connect(&self, name: &str, server: &McpServer) -> Result<Rc<Connection>> {
        let running = self.mcp.running.borrow().get(name).cloned();
        if let Some(connection) = running.filter(|connection| !connection.service.is_transport_closed()) {
            // If it does not answer, the old list stands.
            let _ =
                tokio::time::timeout(timeout(server, QUICK_FAILURE), connection.list_tools_if_stale()).await;
            return Ok(connection);
        }
        let started =
            tokio::time::timeout(timeout(server, START_TIMEOUT), Box::pin(self.start_server(name, server)))
                .await;
        let started = started.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        let connection = Rc::new(
            started
                .with_context(|| format!("cannot start the MCP server '{name}'; check it in .mcp.json"))?,
        );
        self.mcp.running.borrow_mut().insert(name.to_owned(), connection.clone());
        Ok(connection)
    }

    async fn start_server(&self, name: &str, server: &McpServer) -> Result<Connection> {
        if let Some(url) = &server.url {
            return Connection::over_http(server, url).await;
        }
        let dir = self.workspace().await?;
        let confinement = self.confinement(self.base_permissions())?;
        if confinement.is_unavailable() {
            self.warn(format_args!(
                "there is no Landlock or bubblewrap here, so the MCP server '{name}' runs unconfined"
            ));
        }
        let log = self.team.mcp_log(self.name(), &sanitize(name));
        Connection::over_pipes(server, &self.shell, &dir, &confinement, &log).await
    }
}

fn timeout(server: &McpServer, default: Duration) -> Duration {
    server.timeout_ms.map_or(default, |ms| Duration::from_millis(ms.into()))
}

pub async fn call(
    member: &Member,
    action: &ActionId,
    tool: &str,
    arguments: Map<String, Value>,
    effects: &RefCell<Vec<Effect>>,
) -> Result<String> {
    let unknown = || format!("you have no tool '{}'", text::one_line(tool, 80));
    let servers =
        member.mcp_servers().filter(|(name, _)| tool.starts_with(&prefix(name)) && member.may_use(tool));
    let (name, server) = servers.max_by_key(|(name, _)| name.len()).with_context(unknown)?;
    let connection = member.connect(name, server).await?;
    let tools = connection.tools();
    let remote = tools.iter().find(|remote| model_name(name, &remote.name) == tool).with_context(unknown)?;
    let only_reads = remote.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
    member.permit_mcp_call(action, format!("call {tool} {}", json!(arguments)), only_reads).await?;
    if !only_reads {
        member.snapshot_before(Activity::Command, &format!("{tool} {}", json!(arguments))).await;
    }

    // Out of the table while it works: if it hangs or we are interrupted, dropping it kills it.
    member.mcp.running.borrow_mut().remove(name);
    let request = CallToolRequestParams::new(remote.name.clone()).with_arguments(arguments);
    let result = match tokio::time::timeout(
        timeout(server, CALL_TIMEOUT),
        Box::pin(connection.service.call_tool(request)),
    )
    .await
    {
        Ok(Ok(result)) => json!(result),
        Ok(Err(ServiceError::McpError(error))) => {
            json!({"isError": true, "content": [{"text": error.message}]})
        }
        Ok(Err(_)) => anyhow::bail!("the MCP server '{name}' broke off. The next call starts it again"),
        Err(_) => {
            anyhow::bail!("the MCP server '{name}' timed out and was stopped. The next call starts it again")
        }
    };
    connection.note_call();
    member.mcp.running.borrow_mut().insert(name.clone(), connection);

    let show_image = |encoded: &str| {
        let bytes = base64::Engine::decode(&base64::engine::general_purpose::STANDARD, encoded)?;
        let (note, effect) = member.show_image(&bytes)?;
        effects.borrow_mut().extend(effect);
        anyhow::Ok(note)
    };
    let is_image = |part: &Value| part["mimeType"].as_str().is_some_and(|kind| kind.starts_with("image/"));
    let show = |part: &Value| match part["text"].as_str().or(part["resource"]["text"].as_str()) {
        Some(text) => text.to_owned(),
        None if is_image(part) || is_image(&part["resource"]) => {
            let encoded = part["data"].as_str().or(part["resource"]["blob"].as_str());
            show_image(encoded.unwrap_or_default())
                .unwrap_or_else(|error| format!("[An image is not shown: {error}]"))
        }
        None => format!(
            "[{} {}]",
            part["type"].as_str().unwrap_or("content"),
            part["uri"].as_str().unwrap_or("left out")
        ),
    };
    let text = match text::join(result["content"].as_array().into_iter().flatten().map(show), "\n") {
        text if text.is_empty() && !result["structuredContent"].is_null() => {
            result["structuredContent"].to_string()
        }
        text => text,
    };
    if result["isError"] == true { Err(anyhow!(text)) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::model_name;

    #[test]
    fn tool_names_are_legal_and_stay_apart() {
        assert_eq!(model_name("my db", "get_row"), "mcp__my_db__get_row");
        assert_ne!(model_name("s", "a.b"), model_name("s", "a_b"));
        assert_eq!(model_name("s", &"é".repeat(128)).len(), 64);
    }
}
