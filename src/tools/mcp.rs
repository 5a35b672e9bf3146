//! Tools from MCP servers. A server starts when a member first needs it, and dies with the member.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Map, Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::{Desk, Invocation, is_allowed, spec};
use crate::config::{self, McpServer, Permissions};
use crate::model::{ToolSpec, http_client};
use crate::os::fs::{self, MIB};
use crate::text::{self, Digest};
use crate::workspace::Running;

pub(super) const PREFIX: &str = "mcp__";
const START_TIMEOUT: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// A server that has said this much is started afresh, so that one endless line cannot fill memory.
const MAX_SESSION_BYTES: u64 = 256 * MIB as u64;

#[derive(Default)]
pub(super) struct Connections(RefCell<HashMap<String, Rc<Connection>>>);

struct Connection {
    service: RunningService<RoleClient, ()>,
    tools: Vec<rmcp::model::Tool>,
    _process: Option<Running>,
}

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

impl Desk {
    pub(super) fn mcp_servers(&self) -> impl Iterator<Item = (&String, &McpServer)> {
        self.settings.mcp_servers.iter().filter(|(name, _)| match (&self.profile.mcp, &self.profile.tools) {
            (Some(listed), _) => listed.contains(name),
            (None, Some(tools)) => tools.iter().any(|tool| format!("{tool}__").starts_with(&prefix(name))),
            (None, None) => true,
        })
    }

    fn may_use(&self, tool: &str) -> bool {
        // Naming a server in `mcp` is enough, whatever `tools` says of the built-in ones.
        is_allowed(&self.profile, tool, self.profile.mcp.is_some())
    }

    /// The tools of the member's servers. A server that fails is reported and left out.
    pub async fn mcp_tools(&self) -> Vec<ToolSpec> {
        let mut specs = Vec::new();
        for (name, server) in self.mcp_servers() {
            let Ok(connection) = self.connect(name, server).await.inspect_err(|error| self.warn(error))
            else {
                continue;
            };
            for tool in connection.tools.iter().filter(|tool| self.may_use(&model_name(name, &tool.name))) {
                let mut schema = (*tool.input_schema).clone();
                // Model APIs want a plain object at the top. The server checks the rest.
                schema.retain(|key, _| !matches!(key.as_str(), "oneOf" | "anyOf" | "allOf" | "$schema"));
                schema.insert("type".into(), "object".into());
                schema.entry("properties").or_insert(json!({}));
                let description =
                    text::clip(tool.description.as_deref().unwrap_or(&tool.name), 2000).into_owned();
                specs.extend(spec(model_name(name, &tool.name), description, &schema.into()));
            }
        }
        specs
    }

    async fn connect(&self, name: &str, server: &McpServer) -> Result<Rc<Connection>> {
        if let Some(connection) =
            self.mcp.0.borrow().get(name).filter(|connection| !connection.service.is_transport_closed())
        {
            return Ok(connection.clone());
        }
        let started =
            tokio::time::timeout(timeout(server, START_TIMEOUT), Box::pin(self.start_server(name, server)))
                .await;
        let started = started.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        let connection = Rc::new(
            started
                .with_context(|| format!("cannot start the MCP server '{name}'; check it in .mcp.json"))?,
        );
        self.mcp.0.borrow_mut().insert(name.to_owned(), connection.clone());
        Ok(connection)
    }

    async fn start_server(&self, name: &str, server: &McpServer) -> Result<Connection> {
        let expand = |text: &String| config::expand(text, config::variable);
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        let (service, process) = if let Some(url) = &server.url {
            let url = expand(url)?;
            let header = |(name, value): (&String, _)| Ok((name.parse()?, expand(value)?.parse()?));
            let headers = server.headers.iter().map(header).collect::<Result<_>>()?;
            let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
            let transport = StreamableHttpClientTransport::with_client(http_client(&url).build()?, config);
            (().serve_with_lifecycle(transport, lifecycle).await?, None)
        } else {
            let mut command = self.shell.command(
                &expand(server.command.as_ref().context("it has no command")?)?,
                &self.workspace().await?,
            )?;
            command.args(server.args.iter().map(expand).collect::<Result<Vec<_>>>()?);
            for (variable, value) in &server.env {
                command.env(variable, expand(value)?);
            }
            let ((stdin, to_server), (from_server, stdout), (log, stderr)) =
                (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            let log_path = self.team.member_dir(self.name()).join(format!("mcp-{}.log", sanitize(name)));
            tokio::spawn(keep_log(pipe::Receiver::from_owned_fd(log.into())?, log_path.clone()));
            let writable = self.writable(self.base_permissions());
            if writable.is_none() && self.base_permissions() != Permissions::Full {
                self.warn(format_args!(
                    "this kernel has no Landlock, so the MCP server '{name}' runs unconfined"
                ));
            }
            let process = self.shell.start(command, writable, None)?;
            let reader = pipe::Receiver::from_owned_fd(OwnedFd::from(from_server))?.take(MAX_SESSION_BYTES);
            let service =
                ().serve_with_lifecycle((reader, pipe::Sender::from_owned_fd(to_server.into())?), lifecycle)
                    .await;
            (service.with_context(|| format!("see {}", log_path.display()))?, Some(process))
        };
        Ok(Connection { tools: service.list_all_tools().await?, service, _process: process })
    }
}

fn timeout(server: &McpServer, default: Duration) -> Duration {
    server.timeout_ms.map_or(default, |ms| Duration::from_millis(ms.into()))
}

/// Keeps the start of a server's stderr and drains the rest, so that it never blocks on it.
async fn keep_log(mut stderr: pipe::Receiver, path: std::path::PathBuf) {
    let (mut file, mut buffer, mut room) = (std::fs::File::create(path).ok(), [0; 4096], fs::MIB);
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        file.take_if(|file| room < length || std::io::Write::write_all(file, &buffer[..length]).is_err());
        room = room.saturating_sub(length);
    }
}

pub(super) async fn call(call: &Invocation<'_>, tool: &str, arguments: Map<String, Value>) -> Result<String> {
    let desk = call.desk;
    let unknown = || format!("you have no tool '{}'", text::one_line(tool, 80));
    let servers =
        desk.mcp_servers().filter(|(name, _)| tool.starts_with(&prefix(name)) && desk.may_use(tool));
    let (name, server) = servers.max_by_key(|(name, _)| name.len()).with_context(unknown)?;
    let connection = desk.connect(name, server).await?;
    let remote = connection
        .tools
        .iter()
        .find(|remote| model_name(name, &remote.name) == tool)
        .with_context(unknown)?;
    let only_reads = remote.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
    call.permit_remote(format!("call {tool} {}", json!(arguments)), only_reads).await?;

    // Out of the table while it works: if it hangs or we are interrupted, dropping it kills it.
    desk.mcp.0.borrow_mut().remove(name);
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
        Ok(Err(error)) => {
            anyhow::bail!("the MCP server '{name}' broke off ({error}). The next call starts it again")
        }
        Err(_) => {
            anyhow::bail!("the MCP server '{name}' timed out and was stopped. The next call starts it again")
        }
    };
    desk.mcp.0.borrow_mut().insert(name.clone(), connection);

    let show = |part: &Value| match part["text"].as_str().or(part["resource"]["text"].as_str()) {
        Some(text) => text.to_owned(),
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
