//! A connection to one MCP server, over HTTP or over the pipes of a command.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::Url;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::config;
use crate::config::McpServer;
use crate::model::http_client;
use crate::os;
use crate::os::fs::MIB;
use crate::os::sandbox::Confinement;
use crate::text::unless_blank;
use crate::workspace::{Bounds, Running, Shell, Talking};

/// A server that has said this much is started afresh, so that one endless line cannot fill memory.
const MAX_SESSION_BYTES: u64 = 256 * MIB as u64;
const MAX_REDIRECTS: u32 = 5;

/// Dropping it ends the server's command.
pub struct Connection {
    pub service: RunningService<RoleClient, ToolWatcher>,
    tools: RefCell<Rc<[rmcp::model::Tool]>>,
    _process: Option<Running>,
}

/// Hears that the server's tools have changed.
#[derive(Default)]
pub struct ToolWatcher {
    is_stale: AtomicBool,
}

impl ClientHandler for ToolWatcher {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.is_stale.store(true, Relaxed);
    }
}

impl Connection {
    async fn new(service: RunningService<RoleClient, ToolWatcher>, process: Option<Running>) -> Result<Self> {
        let tools = service
            .list_all_tools()
            .await
            .ok()
            .context("it does not list any tools, and only tools are used here")?;
        Ok(Self { service, tools: RefCell::new(tools.into()), _process: process })
    }

    pub fn tools(&self) -> Rc<[rmcp::model::Tool]> {
        self.tools.borrow().clone()
    }

    pub fn instructions(&self) -> Option<String> {
        self.service.peer_info()?.instructions.clone().and_then(unless_blank)
    }

    /// A call is what usually changes a server's tools. The word of that may come after its result, or,
    /// in the newer protocol, only to those who subscribe.
    pub fn note_call(&self) {
        if self.service.peer_info().is_some_and(|info| {
            info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true))
        }) {
            self.service.service().is_stale.store(true, Relaxed);
        }
    }

    pub async fn list_tools_if_stale(&self) {
        if self.service.service().is_stale.swap(false, Relaxed)
            && let Ok(tools) = self.service.list_all_tools().await
        {
            self.tools.replace(tools.into());
        }
    }

    pub async fn over_http(server: &McpServer, url: &str) -> Result<Self> {
        let mut url: Url = expand(url)?.parse().context("its \"url\" is no URL")?;
        let header = |(name, value): (&String, &String)| Ok((name.parse()?, expand(value)?.parse()?));
        let headers: HashMap<_, _> = server.headers.iter().map(header).collect::<Result<_>>()?;
        for _ in 0..=MAX_REDIRECTS {
            let client = http_client(url.as_str()).build()?;
            let config =
                StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers.clone());
            let transport = StreamableHttpClientTransport::with_client(client.clone(), config);
            if let Ok(service) = ToolWatcher::default().serve_with_lifecycle(transport, lifecycle()).await {
                return Self::new(service, None).await;
            }
            // The library's errors are its types' names, and the server's answer says more.
            let ping = client.post(url.clone()).headers(headers.clone().into_iter().collect());
            let ping = ping
                .header("content-type", "application/json")
                .header("accept", "application/json, text/event-stream");
            let answer = ping.body(r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#).send().await;
            url = redirect_of(server, &url, answer)?;
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    pub async fn over_pipes(
        server: &McpServer,
        shell: &Shell,
        dir: &Path,
        confinement: &Confinement,
        log: &Path,
    ) -> Result<Self> {
        let dir = &server
            .cwd
            .as_deref()
            .map(expand)
            .transpose()?
            .map_or(dir.to_owned(), |cwd| Bounds::expand(dir, Path::new(&cwd)));
        ensure!(dir.is_dir(), "its \"cwd\", {}, is no folder", dir.display());
        let mut command =
            shell.command(&expand(server.command.as_ref().context("it has no command")?)?, dir)?;
        for argument in &server.args {
            command.arg(expand(argument)?);
        }
        for (variable, value) in &server.env {
            command.env(variable, expand(value)?);
        }
        let Talking { process, input, output, complaints } = shell.start_talking(command, confinement)?;
        os::spawn(keep_log(complaints, log.to_owned()));
        let transport = (output.take(MAX_SESSION_BYTES), input);
        let service = ToolWatcher::default().serve_with_lifecycle(transport, lifecycle()).await;
        let service = service
            .ok()
            .with_context(|| format!("it ended, or does not speak MCP. See {}", log.display()))?;
        Self::new(service, Some(process)).await
    }
}

/// Where a server that could not be used sends us. Fails with why it is of no use.
fn redirect_of(server: &McpServer, url: &Url, answer: reqwest::Result<reqwest::Response>) -> Result<Url> {
    let host = url.host_str().unwrap_or_default();
    let answer = answer.map_err(|error| {
        anyhow!("{host} cannot be reached: {}", anyhow!(error.without_url()).root_cause())
    })?;
    let headers_are_absent = server.headers.is_empty();
    let target = answer.headers().get("location").and_then(|target| url.join(target.to_str().ok()?).ok());
    match (answer.status().as_u16(), target) {
        // Its headers may hold a token, and another port may be another program.
        (300..=399, Some(target))
            if target.host() == url.host()
                && [url.scheme(), "https"].contains(&target.scheme())
                && (target.port() == url.port() || headers_are_absent) =>
        {
            Ok(target)
        }
        (300..=399, Some(target)) => bail!(
            "it redirects to {}, which is not followed. Put that into its \"url\" if you trust it",
            target.origin().ascii_serialization()
        ),
        (401 | 403, _) if !headers_are_absent => bail!("it refuses the token in its \"headers\""),
        (401 | 403, _) => bail!(
            "it wants a login, and OAuth is not spoken here. Give it a token in \"headers\", or run it through mcp-remote"
        ),
        _ if server.is_sse || url.path().ends_with("/sse") => {
            bail!(
                "it speaks the old SSE transport, which is not spoken here. Use its streamable HTTP address, or run it through mcp-remote"
            )
        }
        _ => bail!("{host} answers with {}, and not as an MCP server", answer.status()),
    }
}

fn expand(text: &str) -> Result<String> {
    config::expand(text, config::variable)
}

fn lifecycle() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: None,
    }
}

/// Keeps the start of a server's stderr and drains the rest, so that it never blocks on it.
pub async fn keep_log(mut stderr: pipe::Receiver, path: PathBuf) {
    let mut log = std::fs::File::create(path).ok();
    let (mut buffer, mut room) = ([0; 4096], MIB);
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        if let Some(file) = &mut log
            && (room < length || file.write_all(&buffer[..length]).is_err())
        {
            log = None;
        }
        room = room.saturating_sub(length);
    }
}
