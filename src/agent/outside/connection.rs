//! A running outside agent: JSON-RPC on its stdio, as ACP version 1 has it, and its way to our tools.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::config::{self, AgentProgram, Permissions};
use crate::member::Member;
use crate::member::mcp_client::keep_log;
use crate::os::relay::{self, RelayListener};
use crate::os::{self, fs, keeper};
use crate::tools::server::{ServedCall, ToolServer};
use crate::workspace::{Bounds, Running, Talking};
use crate::{prompt, text};

/// What it knows our tools by.
pub const SERVER: &str = "team";
const ACP_VERSION: u64 = 1;
const MAX_LINE_BYTES: u64 = 32 << 20;
const MAX_QUEUED: usize = 256;
const METHOD_NOT_FOUND: i64 = -32601;
const TURN_IS_OVER: &str = "Not run: your turn is over. End it now.";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

impl std::error::Error for RpcError {}

impl std::fmt::Display for RpcError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let data = if self.data.is_null() { String::new() } else { format!(" {}", self.data) };
        f.write_str(&text::one_line(&format!("{}{data}", self.message), 400))
    }
}

pub enum Incoming {
    /// The `update` of a `session/update`.
    Update(Value),
    Permission(PermissionRequest),
    Call(ServedCall),
    Response {
        id: u64,
        result: Result<Value, RpcError>,
    },
}

pub struct PermissionRequest {
    id: Value,
    options: Value,
    pub tool_call: Value,
}

/// The id of the prompt that it works on, or 0. An idle member does not listen, so what the agent
/// begins by itself meanwhile, as Claude does when a background command ends, is refused where it is read.
#[derive(Clone, Default)]
struct OpenPrompt(Arc<AtomicU64>);

impl OpenPrompt {
    /// What to answer at once, for a message from the agent.
    fn refusal(&self, message: &Value) -> Option<[Value; 2]> {
        if let Some(id) = message["id"].as_u64().filter(|_| message["method"].is_null()) {
            let _ = self.0.compare_exchange(id, 0, Relaxed, Relaxed);
        }
        (!self.is_open() && message["method"] == "session/request_permission").then(|| {
            let session = json!({"sessionId": message["params"]["sessionId"]});
            [
                json!({"jsonrpc": "2.0", "method": "session/cancel", "params": session}),
                json!({"jsonrpc": "2.0", "id": message["id"], "result": {"outcome": {"outcome": "cancelled"}}}),
            ]
        })
    }

    fn is_open(&self) -> bool {
        self.0.load(Relaxed) != 0
    }
}

/// Dropping it ends the agent, and all that it started.
pub struct AcpConnection {
    _process: Running,
    _tasks: JoinSet<()>,
    outgoing: mpsc::Sender<Value>,
    incoming: mpsc::Receiver<Value>,
    calls: mpsc::Receiver<ServedCall>,
    last_id: u64,
    open_prompt: OpenPrompt,
    log: PathBuf,
    /// What `session/new` and its like are given.
    place: Value,
    /// What it is confined to.
    pub permissions: Permissions,
    pub session: String,
}

impl AcpConnection {
    pub fn start(member: &Member, agent: &AgentProgram, dir: &Path) -> Result<Self> {
        let (shell, root, permissions) = (&member.shell, member.team.root(), member.permissions()?);
        let mut command = shell.command_without_keys(agent.find(root)?, dir)?;
        command.args(agent.settings.command.iter().skip(1));
        for (name, value) in &agent.settings.env {
            let value = config::expand(value, |name| shell.keys.value_of(name));
            command.env(
                name,
                value.map_err(|error| config::invalid(format!("[agents.{}]: {error}", agent.name)))?,
            );
        }
        let own: Vec<PathBuf> =
            agent.settings.writable.iter().map(|path| Bounds::expand(root, path)).collect();
        // It could not make them itself.
        own.iter()
            .filter(|path| path.extension().is_none())
            .try_for_each(|dir| fs::create_private_dir(dir))?;
        let Talking { process, mut input, output, complaints } =
            shell.start_talking(command, &member.confinement_with(permissions, &own)?)?;

        let (log, mut tasks) = (member.team.member_dir(member.name()).join("agent.log"), JoinSet::new());
        // Boxed for the same reason as in `os::spawn`.
        let mut spawn = |task: BoxFuture<'static, ()>| drop(tasks.spawn(task));
        spawn(Box::pin(keep_log(complaints, log.clone())));
        let ((outgoing, mut to_write), (read, incoming)) =
            (mpsc::channel::<Value>(MAX_QUEUED), mpsc::channel(MAX_QUEUED));
        spawn(Box::pin(async move {
            while let Some(message) = to_write.recv().await {
                let _ = input.write_all(format!("{message}\n").as_bytes()).await;
            }
        }));
        let open_prompt = OpenPrompt::default();
        let (prompt, at_once) = (open_prompt.clone(), outgoing.clone());
        spawn(Box::pin(async move {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
                // Some print a banner, or their log.
                let Ok(message) = serde_json::from_slice(&std::mem::take(&mut line)) else { continue };
                match prompt.refusal(&message) {
                    Some(answers) => answers.into_iter().for_each(|answer| _ = at_once.try_send(answer)),
                    None => _ = read.send(message).await,
                }
            }
        }));
        let listener = RelayListener::open()?;
        let (server, mut served) = ToolServer::new(prompt::OUTSIDE_DUTIES, &member.own_tools(false));
        let (prompt, (in_turn, calls)) = (open_prompt.clone(), mpsc::channel(1));
        spawn(Box::pin(async move {
            while let Some(call) = served.recv().await {
                match prompt.is_open() {
                    true => _ = in_turn.send(call).await,
                    false => _ = call.answer.give(Err(TURN_IS_OVER.into())),
                }
            }
        }));
        let tools = json!({"name": SERVER, "command": std::env::current_exe()?.to_string_lossy(), "args": [relay::FLAG, listener.name], "env": []});
        spawn(Box::pin(async move {
            while let Ok(stream) = listener.accept().await {
                let (input, output) = stream.into_split();
                os::spawn(server.clone().serve(Box::pin(input), Box::pin(output)));
            }
        }));
        let meta: Value = serde_json::from_str(agent.known.meta)?;
        let place = json!({"cwd": dir.to_string_lossy(), "mcpServers": [tools], "_meta": meta});
        let session = String::new();
        Ok(Self {
            _process: process,
            _tasks: tasks,
            outgoing,
            incoming,
            calls,
            last_id: 0,
            open_prompt,
            log,
            place,
            permissions,
            session,
        })
    }

    /// Takes up `earlier` if it can, and else begins a session. Says whether it took it up.
    pub async fn open(&mut self, earlier: Option<&str>, mode: Option<&str>) -> Result<bool> {
        let client = json!({"name": "team-lead", "version": env!("CARGO_PKG_VERSION")});
        let hello = json!({"protocolVersion": ACP_VERSION, "clientCapabilities": {}, "clientInfo": client});
        let hello = self.ask("initialize", hello).await?;
        let version = &hello["protocolVersion"];
        ensure!(
            *version == ACP_VERSION,
            config::Invalid(format!("it speaks ACP version {version}, and we speak {ACP_VERSION}"))
        );

        let can = &hello["agentCapabilities"];
        let resumes = !can["sessionCapabilities"]["resume"].is_null();
        let mut is_taken_up = false;
        if let Some(session) = earlier.filter(|_| resumes || can["loadSession"] == true) {
            let mut place = self.place.clone();
            place["sessionId"] = session.into();
            match self.ask(if resumes { "session/resume" } else { "session/load" }, place).await {
                Ok(_) => (self.session, is_taken_up) = (session.to_owned(), true),
                Err(error) if error.downcast_ref().is_some_and(|error: &RpcError| !error.wants_login()) => {}
                Err(error) => return Err(error),
            }
        }
        if !is_taken_up {
            let session = self.ask("session/new", self.place.clone()).await?;
            self.session = session["sessionId"].as_str().context("it gave its session no id")?.to_owned();
        }
        // Also after a load, which puts Codex back into its own.
        if let Some(mode) = mode {
            self.ask("session/set_mode", json!({"sessionId": self.session, "modeId": mode})).await?;
        }
        Ok(is_taken_up)
    }

    async fn ask(&mut self, method: &str, parameters: Value) -> Result<Value> {
        let wanted = self.request(method, parameters);
        loop {
            match self.next().await? {
                Incoming::Response { id, result } if id == wanted => return Ok(result?),
                other => self.turn_down(other),
            }
        }
    }

    /// For what comes while it has no prompt to work on.
    pub fn turn_down(&self, incoming: Incoming) {
        match incoming {
            Incoming::Permission(request) => self.decide(&request, None),
            Incoming::Call(call) => _ = call.answer.give(Err(TURN_IS_OVER.into())),
            Incoming::Update(_) | Incoming::Response { .. } => {}
        }
    }

    fn request(&mut self, method: &str, parameters: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": parameters}));
        self.last_id
    }

    /// An agent that reads nothing more is noticed by its silence.
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.outgoing.try_send(message);
    }

    /// Returns the id that the response will have.
    pub fn prompt(&mut self, text: &str) -> u64 {
        self.open_prompt.0.store(self.last_id + 1, Relaxed);
        self.request(
            "session/prompt",
            json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]}),
        )
    }

    pub fn cancel(&self) {
        self.send(json!({"method": "session/cancel", "params": {"sessionId": self.session}}));
    }

    /// Never "always", which it would write into the user's settings. `None` says that its turn is cancelled.
    pub fn decide(&self, request: &PermissionRequest, allows: Option<bool>) {
        let kind = allows.map(|allows| if allows { "allow_once" } else { "reject_once" });
        let option = request
            .options
            .as_array()
            .into_iter()
            .flatten()
            .find(|option| kind.is_some_and(|kind| option["kind"] == kind));
        let outcome = option.map_or(
            json!({"outcome": "cancelled"}),
            |option| json!({"outcome": "selected", "optionId": option["optionId"]}),
        );
        self.send(json!({"id": request.id, "result": {"outcome": outcome}}));
    }

    /// Nothing is lost if the wait is dropped.
    pub async fn next(&mut self) -> Result<Incoming> {
        loop {
            let message = tokio::select! {
                biased;
                message = self.incoming.recv() => message,
                Some(call) = self.calls.recv() => return Ok(Incoming::Call(call)),
            };
            let Some(message) = message else { bail!(self.last_words().await) };
            let Value::Object(mut message) = message else { continue };
            let mut take = |key| message.remove(key).unwrap_or_default();
            let (method, id, parameters) = (take("method"), take("id"), take("params"));
            let parameter = |key: &str| parameters[key].clone();
            match (method.as_str(), id.as_u64()) {
                (Some("session/update"), _) => return Ok(Incoming::Update(parameter("update"))),
                (Some("session/request_permission"), _) => {
                    let (options, tool_call) = (parameter("options"), parameter("toolCall"));
                    return Ok(Incoming::Permission(PermissionRequest { id, options, tool_call }));
                }
                (Some(_), _) if !id.is_null() => self.send(
                    json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}),
                ),
                (None, Some(id)) => {
                    let result = match take("error") {
                        Value::Null => Ok(take("result")),
                        error => Err(serde_json::from_value(error).unwrap_or_default()),
                    };
                    return Ok(Incoming::Response { id, result });
                }
                _ => {}
            }
        }
    }

    async fn last_words(&self) -> anyhow::Error {
        // Its stderr is a pipe of its own, and may lag.
        tokio::time::sleep(Duration::from_millis(100)).await;
        let log = String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned();
        let last = log
            .lines()
            .rfind(|line| !line.trim().is_empty() && !line.starts_with(keeper::ENDED_STRAYS))
            .unwrap_or("it said nothing");
        anyhow!("it ended ({}). See {}", text::one_line(last, 300), self.log.display())
    }
}

impl RpcError {
    pub fn wants_login(&self) -> bool {
        self.code == -32000
    }

    /// ACP has no code for it, so each has its own way.
    pub fn is_usage_limit(&self) -> bool {
        self.code == 429
            || self.data["errorKind"] == "rate_limit"
            || self.data["codexErrorInfo"] == "usageLimitExceeded"
            || tells_of_limit(&self.to_string())
    }
}

/// Codex's words. An answer that merely speaks of limits is an answer.
pub fn has_given_up_at_limit(answer: &str) -> bool {
    answer.contains("exceeded retry limit, last status: 429") && answer.len() < 1000
}

fn tells_of_limit(text: &str) -> bool {
    ["too many requests", "rate limit", "usage limit"].iter().any(|words| text.to_lowercase().contains(words))
}
