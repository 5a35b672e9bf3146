//! One prompt that an outside agent is working on, as its updates tell it.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::connection::{PermissionRequest, SERVER};
use crate::store::journal::{CallOutcome, CallRecord};
use crate::text;
use crate::tools::permission::AskPermission;
use crate::tools::server::CallAnswer;

/// No tool of ours has it, so after a crash such a call cannot be run.
pub const OWN_TOOL_PREFIX: &str = "agent_";
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_OPEN_CALLS: usize = 256;
/// Of each of its own calls' arguments and result. Its own history has the whole.
const MAX_SHOWN_BYTES: usize = 4000;

pub struct Flight {
    pub id: u64,
    began: Instant,
    pub last_heard: Instant,
    /// What it has said since the last record.
    pub text: String,
    /// Its tool calls that have not ended, each with its updates laid over it.
    open: HashMap<String, Value>,
    pub has_acted: bool,
    /// What the journal's pending call stands for.
    pub awaiting: Option<Awaiting>,
}

pub enum Awaiting {
    Result(CallAnswer),
    Permission(Box<PermissionRequest>),
}

/// A call of one of its own tools, which has ended.
pub struct OwnCall {
    pub record: CallRecord,
    pub output: String,
    pub outcome: CallOutcome,
}

impl Flight {
    pub fn new(id: u64) -> Self {
        let now = Instant::now();
        Self {
            id,
            began: now,
            last_heard: now,
            text: String::new(),
            open: HashMap::new(),
            has_acted: false,
            awaiting: None,
        }
    }

    /// When it counts as stuck, and why. A tool that runs may well be silent.
    pub fn deadline(&self, silence: Duration, whole: Duration) -> (Instant, String) {
        match self.last_heard + silence {
            quiet if self.open.is_empty() && quiet < self.began + whole => {
                (quiet, format!("it was silent for {}", text::span(silence)))
            }
            _ => (
                self.began + whole,
                format!("one prompt took it over {}; `prompt_timeout` raises that", text::span(whole)),
            ),
        }
    }

    /// The time that we or the user took is not the agent's.
    pub fn excuse_pause(&mut self) {
        self.began += self.last_heard.elapsed();
        self.last_heard = Instant::now();
    }

    pub fn hear(&mut self, text: &str) {
        self.text += &text[..text.floor_char_boundary(MAX_TEXT_BYTES.saturating_sub(self.text.len()))];
    }

    /// All that is known of a tool call: Codex asks permission with nothing but its id.
    pub fn merged(&mut self, update: &Value) -> Value {
        let id = update["toolCallId"].as_str().unwrap_or_default();
        let mut call = self.open.remove(id).unwrap_or(json!({}));
        for (key, value) in update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            call[key] = value.clone();
        }
        if !has_ended(&call) && self.open.len() < MAX_OPEN_CALLS {
            self.open.insert(id.to_owned(), call.clone());
        }
        call
    }
}

fn has_ended(call: &Value) -> bool {
    call["status"] == "completed" || call["status"] == "failed"
}

fn field<'a>(call: &'a Value, key: &str) -> &'a str {
    call[key].as_str().unwrap_or_default()
}

fn changes_files(call: &Value) -> bool {
    matches!(field(call, "kind"), "edit" | "delete" | "move")
}

/// Whether it may be left to a read-only sandbox, which does not reach a remote tool.
pub fn is_confined(call: &Value) -> bool {
    matches!(field(call, "kind"), "execute" | "fetch")
}

pub fn only_looks(call: &Value) -> bool {
    matches!(field(call, "kind"), "read" | "search" | "think")
}

/// Whether it calls one of `tools` on our server. Each agent has its own way to name that.
pub fn is_ours(call: &Value, tools: &[String]) -> bool {
    let title = field(call, "title");
    let is_named = |tool: &String| {
        let names = [
            format!("mcp__{SERVER}__{tool}"),
            format!("mcp.{SERVER}.{tool}"),
            format!("{SERVER}_{tool}"),
            format!("{tool} ({SERVER} MCP Server)"),
        ];
        names.iter().any(|name| name == title)
    };
    let has_command = !call["rawInput"]["command"].is_null();
    !has_command && !changes_files(call) && tools.iter().any(is_named)
}

pub fn permission_arguments(call: &Value) -> AskPermission {
    let command =
        call["rawInput"]["command"].as_str().filter(|_| call["kind"] == "execute").map(str::to_owned);
    let input =
        serde_json::to_string_pretty(call.get("rawInput").unwrap_or(&call["content"])).unwrap_or_default();
    AskPermission {
        command,
        detail: format!("{}\n{input}", text::one_line(field(call, "title"), 200)),
        is_edit: changes_files(call),
    }
}

impl OwnCall {
    pub fn if_ended(call: &Value) -> Option<Self> {
        let texts = call["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|part| part["content"]["text"].as_str());
        let output = text::unless_blank(text::join(texts, "\n"))
            .or_else(|| call.get("rawOutput").map(Value::to_string));
        let title = text::clip(field(call, "title"), MAX_SHOWN_BYTES);
        has_ended(call).then(|| Self {
            record: CallRecord {
                id: text::one_line(field(call, "toolCallId"), 100),
                tool: format!(
                    "{OWN_TOOL_PREFIX}{}",
                    call["kind"].as_str().map_or("other".into(), |kind| text::one_line(kind, 20))
                ),
                arguments: json!({"command": title}).to_string(),
            },
            output: text::clip(&output.unwrap_or_default(), MAX_SHOWN_BYTES).into_owned(),
            outcome: if call["status"] == "failed" { CallOutcome::Error } else { CallOutcome::Ok },
        })
    }
}
