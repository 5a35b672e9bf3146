//! A connection to one MCP server, over HTTP or over the pipes of a command.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::config::{self, McpServer};
use crate::model::http_client;
use crate::os::fs::MIB;
use crate::os::sandbox::Confinement;
use crate::workspace::{Running, Shell};

/// A server that has said this much is started afresh, so that one endless line cannot fill memory.
const MAX_SESSION_BYTES: u64 = 256 * MIB as u64;

/// Dropping it ends the server's command.
pub struct Connection {
    pub service: RunningService<RoleClient, ()>,
    pub tools: Vec<rmcp::model::Tool>,
    _process: Option<Running>,
}

impl Connection {
    pub async fn over_http(server: &McpServer, url: &str) -> Result<Self> {
        let url = expand(url)?;
        let header = |(name, value): (&String, &String)| Ok((name.parse()?, expand(value)?.parse()?));
        let headers = server.headers.iter().map(header).collect::<Result<_>>()?;
        let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
        let transport = StreamableHttpClientTransport::with_client(http_client(&url).build()?, config);
        let service = ().serve_with_lifecycle(transport, lifecycle()).await?;
        Ok(Self { tools: service.list_all_tools().await?, service, _process: None })
    }

    pub async fn over_pipes(
        server: &McpServer,
        shell: &Shell,
        dir: &Path,
        confinement: &Confinement,
        log: &Path,
    ) -> Result<Self> {
        let mut command =
            shell.command(&expand(server.command.as_ref().context("it has no command")?)?, dir)?;
        for argument in &server.args {
            command.arg(expand(argument)?);
        }
        for (variable, value) in &server.env {
            command.env(variable, expand(value)?);
        }
        let ((stdin, to_server), (from_server, stdout), (complaints, stderr)) =
            (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        tokio::spawn(keep_log(pipe::Receiver::from_owned_fd(complaints.into())?, log.to_owned()));
        let process = shell.start(command, confinement)?;
        let reader = pipe::Receiver::from_owned_fd(from_server.into())?.take(MAX_SESSION_BYTES);
        let writer = pipe::Sender::from_owned_fd(to_server.into())?;
        let service = ().serve_with_lifecycle((reader, writer), lifecycle()).await;
        let service = service.with_context(|| format!("see {}", log.display()))?;
        Ok(Self { tools: service.list_all_tools().await?, service, _process: Some(process) })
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
async fn keep_log(mut stderr: pipe::Receiver, path: PathBuf) {
    let (mut file, mut buffer, mut room) = (std::fs::File::create(path).ok(), [0; 4096], MIB);
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        file.take_if(|file| room < length || std::io::Write::write_all(file, &buffer[..length]).is_err());
        room = room.saturating_sub(length);
    }
}
