//! Offering tools over MCP. Calls come out of a channel, for whoever owns the tools to run.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult};
use rmcp::model::{Implementation, PaginatedRequestParams, ServerCapabilities, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, oneshot, watch};

use crate::model::ToolSpec;

const MAX_WAITING_CALLS: usize = 64;

pub struct ServedCall {
    pub tool: String,
    pub arguments: Map<String, Value>,
    pub answer: CallAnswer,
}

pub struct CallAnswer {
    caller: oneshot::Sender<Result<String, String>>,
    has_hung_up: watch::Receiver<bool>,
}

impl CallAnswer {
    /// False if the caller has given up.
    pub fn give(self, result: Result<String, String>) -> bool {
        self.caller.send(result).is_ok()
    }

    /// Returns once the caller has cancelled the call, or has hung up.
    pub async fn abandoned(&mut self) {
        tokio::select! {
            () = self.caller.closed() => {}
            _ = self.has_hung_up.wait_for(|has_hung_up| *has_hung_up) => {}
        }
    }
}

/// Is read after the client's last byte. rmcp lets calls run on for seconds then, and tells them nothing.
struct HangUp(watch::Sender<bool>);

impl AsyncRead for HangUp {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: &mut ReadBuf) -> Poll<std::io::Result<()>> {
        self.0.send_replace(true);
        Poll::Ready(Ok(()))
    }
}

#[derive(Clone)]
pub struct ToolServer {
    instructions: String,
    tools: Arc<[rmcp::model::Tool]>,
    calls: mpsc::Sender<ServedCall>,
    has_hung_up: watch::Receiver<bool>,
}

impl ToolServer {
    pub fn new(instructions: &str, tools: &[ToolSpec]) -> (Self, mpsc::Receiver<ServedCall>) {
        // Codex shows its model nothing but the instructions, and Claude hides tools that lack the mark.
        let names = crate::text::join(tools.iter().map(signature), ", ");
        let listed = |ToolSpec { name, description, schema }: &ToolSpec| {
            let meta = json!({"anthropic/alwaysLoad": true});
            serde_json::from_value(
                json!({"name": name, "description": description, "inputSchema": schema, "_meta": meta}),
            )
            .ok()
        };
        let (calls, receiver) = mpsc::channel(MAX_WAITING_CALLS);
        let instructions = format!("{}\n\nThe tools: {names}.", instructions.trim_end());
        let tools = tools.iter().filter_map(listed).collect();
        (Self { instructions, tools, calls, has_hung_up: watch::channel(false).1 }, receiver)
    }

    /// Until the client hangs up. The boxes keep it to one copy of a large piece of generic code.
    pub async fn serve(self, input: Pin<Box<dyn AsyncRead + Send>>, output: Pin<Box<dyn AsyncWrite + Send>>) {
        let (hang_up, has_hung_up) = watch::channel(false);
        if let Ok(service) =
            ServiceExt::serve(Self { has_hung_up, ..self }, (input.chain(HangUp(hang_up)), output)).await
        {
            let _ = service.waiting().await;
        }
    }
}

/// As in `send_message(to, content, quiet?)`.
fn signature(tool: &ToolSpec) -> String {
    let schema = json!(tool.schema);
    let is_required =
        |name: &String| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    let names = schema["properties"].as_object().into_iter().flat_map(Map::keys);
    let arguments = names.map(|name| format!("{name}{}", if is_required(name) { "" } else { "?" }));
    format!("{}({})", tool.name, crate::text::join(arguments, ", "))
}

impl ServerHandler for ToolServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("team-lead", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.to_vec()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (caller, answered) = oneshot::channel();
        let answer = CallAnswer { caller, has_hung_up: self.has_hung_up.clone() };
        let (tool, arguments) = (request.name.into_owned(), request.arguments.unwrap_or_default());
        let _ = self.calls.send(ServedCall { tool, arguments, answer }).await;
        let result = context.ct.run_until_cancelled(answered).await.and_then(Result::ok);
        Ok(match result.unwrap_or_else(|| Err("the call was cut short".into())) {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        }
        .into())
    }
}
