//! What is sent to a model and what comes back, whatever the wire.

use serde::Deserialize;
use serde::Serialize;
use serde::Serializer;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::Effort;
use crate::model::Content;

#[derive(Clone)]
pub enum Item {
    User(Content),
    /// A reply in its provider's own form, which goes back untouched.
    Assistant(Box<RawValue>),
    ToolResult {
        call_id: String,
        content: Content,
        is_error: bool,
    },
}

impl Item {
    pub fn assistant(native: &Value) -> Option<Self> {
        serde_json::value::to_raw_value(native).ok().filter(|_| !native.is_null()).map(Self::Assistant)
    }

    pub fn remove_images(&mut self) {
        if let Self::User(content) | Self::ToolResult { content, .. } = self {
            content.remove_images();
        }
    }

    /// Removes the thinking from a reply, for when the provider no longer accepts its signature.
    pub fn without_thinking(self) -> Option<Self> {
        let Self::Assistant(raw) = &self else { return Some(self) };
        if let Ok(mut message) = serde_json::from_str::<serde_json::Map<_, _>>(raw.get()) {
            message.retain(|key, _| matches!(key.as_str(), "role" | "content" | "tool_calls"));
            return Self::assistant(&message.into());
        }
        let Ok(mut parts) = serde_json::from_str::<Vec<Value>>(raw.get()) else { return Some(self) };
        parts.retain(|part| {
            !matches!(part["type"].as_str(), Some("thinking" | "redacted_thinking" | "reasoning"))
        });
        // A Responses item with an id demands the reasoning that it came with.
        for part in
            parts.iter_mut().filter(|part| part["type"] != "tool_use").filter_map(Value::as_object_mut)
        {
            part.shift_remove("id");
        }
        if parts.is_empty() { None } else { Self::assistant(&parts.into()) }
    }
}

/// Text that goes into every request, and so is turned into JSON only once.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub struct FixedText {
    text: String,
    json: Box<RawValue>,
}

impl FixedText {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<String> for FixedText {
    fn from(text: String) -> Self {
        Self { json: serde_json::value::to_raw_value(&text).unwrap_or_default(), text }
    }
}

impl Default for FixedText {
    fn default() -> Self {
        String::new().into()
    }
}

impl Serialize for FixedText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: FixedText,
    pub schema: Box<RawValue>,
}

impl ToolSpec {
    pub fn new(name: String, description: String, schema: &Value) -> Option<Self> {
        Some(Self {
            name,
            description: description.into(),
            schema: serde_json::value::to_raw_value(schema).ok()?,
        })
    }
}

#[derive(Clone, Default)]
pub struct Conversation {
    pub system: FixedText,
    pub tools: Vec<ToolSpec>,
    pub items: Vec<Item>,
}

impl Conversation {
    pub fn bytes(&self) -> u64 {
        self.bytes_before(self.items.len())
    }

    pub fn has_images(&self) -> bool {
        self.items.iter().any(|item| match item {
            Item::User(content) | Item::ToolResult { content, .. } => content.images().next().is_some(),
            Item::Assistant(_) => false,
        })
    }

    /// Its size when it had only this many items.
    pub fn bytes_before(&self, items: usize) -> u64 {
        let tools = self
            .tools
            .iter()
            .map(|tool| tool.name.len() + tool.description.text.len() + tool.schema.get().len());
        let items = self.items.iter().take(items).map(|item| match item {
            Item::User(content) | Item::ToolResult { content, .. } => content.weight_bytes(),
            Item::Assistant(native) => native.get().len(),
        });
        (self.system.text.len() + tools.chain(items).sum::<usize>()) as u64
    }
}

pub struct Request<'a> {
    pub conversation: &'a Conversation,
    pub max_tokens: u64,
    /// Where we hang up on a server that ignores `max_tokens`.
    pub max_bytes: Option<u64>,
    pub effort: Option<Effort>,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

#[derive(Debug)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
    /// Null if the reply holds nothing that can be sent back.
    pub native: Value,
    pub stop: StopReason,
}

#[derive(Debug, PartialEq)]
pub enum StopReason {
    Done,
    /// Out of output tokens. The reply has its text, and no calls.
    MaxTokens,
    /// To be sent back as it is, so that the model goes on.
    Paused,
    /// The provider threw the reply away, and another try may work.
    Discarded,
    /// The model will not or cannot go on, for this reason. The reply is empty.
    Refused(String),
}

impl Reply {
    pub fn empty(stop: StopReason) -> Self {
        Self { text: String::new(), calls: Vec::new(), native: Value::Null, stop }
    }

    pub(super) fn refused_by_model(explanation: &str) -> Self {
        Self::empty(StopReason::Refused(format!("the model refused. {explanation}")))
    }

    /// For a reason that we do not know.
    pub(super) fn stopped_by_provider(reason: &str) -> Self {
        Self::empty(StopReason::Refused(format!("the provider stopped the reply: {reason}")))
    }

    /// What is left of a reply that ran out of tokens. `wrap` gives text its native form.
    pub(super) fn cut_off(text: String, wrap: impl FnOnce(&str) -> Value) -> Self {
        let native = if text.trim().is_empty() { Value::Null } else { wrap(&text) };
        Self { text, calls: Vec::new(), native, stop: StopReason::MaxTokens }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The whole prompt, with what was read from or written to the cache.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    /// The price, if the server gives one.
    pub usd: Option<f64>,
}

/// Hears a reply as it arrives. A reply that is dropped halfway has still been paid for.
pub trait Listener {
    /// The server has taken the request on.
    fn accepted(&mut self);
    /// The model has begun to think, of which we see a summary at most.
    fn thinking(&mut self);
    /// More of what it thinks, or of the summary of that.
    fn thought(&mut self, _text: &str) {}
    /// It is writing a call of a tool.
    fn calling(&mut self) {}
    /// Something that the user asked for had to be left out.
    fn warn(&mut self, message: &str);
    fn text(&mut self, text: &str);
    /// This much more has been generated: text, thinking or arguments.
    fn output(&mut self, bytes: usize);
    fn usage(&mut self, usage: Usage);
}
