//! Chat Completions, as OpenAI and the many servers that imitate it speak it.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::Map;
use serde_json::Value;
use serde_json::json;
use serde_json::value::RawValue;

use crate::model::Call;
use crate::model::Conversation;
use crate::model::EncodedContent;
use crate::model::Failure;
use crate::model::Image;
use crate::model::Item;
use crate::model::Listener;
use crate::model::Reply;
use crate::model::Request;
use crate::model::StopReason;
use crate::model::Usage;
use crate::model::catalog::Facts;
use crate::model::wire::decoder::CallIds;
use crate::model::wire::decoder::Decoder;
use crate::model::wire::decoder::append;
use crate::model::wire::decoder::replayable_name;
use crate::model::wire::decoder::string;
use crate::model::wire::decoder::tokens;
use crate::text::Digest;

const MAX_CALLS: usize = 1024;

pub fn options(request: &Request, facts: &Facts) -> Value {
    let mut options = json!({
        "max_completion_tokens": request.max_tokens,
        "stream_options": {"include_usage": true},
        "prompt_cache_key": Digest::of(&request.conversation.system),
    });
    // On this wire OpenAI's reasoning models take tools only if they do not reason.
    if facts.reasons && facts.id.starts_with("gpt-") {
        options["reasoning_effort"] = "none".into();
    } else if let Some(effort) = request.effort {
        options["reasoning_effort"] = json!(effort);
    }
    options
}

pub fn content<'a>(request: &Request<'a>) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct ChatBody<'a> {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tools: Vec<ChatTool<'a>>,
        messages: Vec<ChatMessage<'a>>,
    }
    #[derive(Serialize)]
    #[serde(tag = "type", content = "function", rename_all = "lowercase")]
    enum ChatTool<'a> {
        Function { name: &'a str, description: &'a str, parameters: &'a RawValue },
    }

    let conversation = request.conversation;
    let tools = conversation.tools.iter();
    ChatBody {
        tools: tools
            .map(|tool| ChatTool::Function {
                name: &tool.name,
                description: &tool.description,
                parameters: &tool.schema,
            })
            .collect(),
        messages: messages(conversation),
    }
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum ChatMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: EncodedContent<'a, ChatPart<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: Cow<'a, str>,
    },
    #[serde(untagged)]
    Assistant(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ChatPart<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

impl ChatPart<'_> {
    fn image(image: &Image) -> Self {
        Self::ImageUrl { image_url: ImageUrl { url: image.data_url() } }
    }
}

/// A tool message takes no image, and nothing may come between the results of one reply. So their
/// images follow the last of them, in a user message.
fn messages(conversation: &Conversation) -> Vec<ChatMessage<'_>> {
    let mut messages = vec![ChatMessage::System { content: &conversation.system }];
    let mut held_back = Vec::new();
    let mut items = conversation.items.iter().peekable();
    while let Some(item) = items.next() {
        messages.push(match item {
            Item::User(content) => ChatMessage::User {
                content: content.encode(|text| ChatPart::Text { text: text.into() }, ChatPart::image),
            },
            Item::Assistant(native) => ChatMessage::Assistant(native),
            Item::ToolResult { call_id, content, .. } => {
                let mut text = content.text();
                for image in content.images() {
                    held_back.push(ChatPart::Text {
                        text: format!("An image from the tool call {call_id}:").into(),
                    });
                    held_back.push(ChatPart::image(image));
                    text.to_mut().push_str("\n[An image follows the tool results.]");
                }
                ChatMessage::Tool { tool_call_id: call_id, content: text }
            }
        });
        let more_results = matches!(items.peek(), Some(Item::ToolResult { .. }));
        if !more_results && !held_back.is_empty() {
            messages
                .push(ChatMessage::User { content: EncodedContent::Parts(std::mem::take(&mut held_back)) });
        }
    }
    messages
}

pub(super) struct ChatDecoder {
    /// Every field of the deltas, because servers want back the reasoning that they put there.
    message: Map<String, Value>,
    calls: Vec<PartialCall>,
    finish_reason: Option<String>,
}

#[derive(Default)]
struct PartialCall {
    index: Value,
    name: String,
    arguments: String,
    other: Map<String, Value>,
}

impl ChatDecoder {
    pub fn new(model: &str) -> Self {
        let mut message =
            Map::from_iter([("role".to_owned(), "assistant".into()), ("content".to_owned(), "".into())]);
        // DeepSeek wants the field in every reply, even one without reasoning.
        if model.to_lowercase().contains("deepseek") {
            message.insert("reasoning_content".into(), "".into());
        }
        Self { message, calls: Vec::new(), finish_reason: None }
    }

    /// Servers disagree on what marks a new call: its index, its id, or only its name.
    fn add_to_call(&mut self, piece: &Value) {
        let (id, name) = (string(&piece["id"]), string(&piece["function"]["name"]));
        let same_index = |call: &PartialCall| piece["index"].is_null() || call.index == piece["index"];
        let continues = |at: &usize| match self.calls[*at].other.get("id").map_or("", string) {
            known if !known.is_empty() && !id.is_empty() => known == id,
            _ => name.is_empty() || self.calls[*at].name.is_empty(),
        };
        let at = self.calls.iter().rposition(same_index).filter(continues).unwrap_or(self.calls.len());
        if at == self.calls.len() {
            self.calls.push(PartialCall { index: piece["index"].clone(), ..PartialCall::default() });
        }
        let call = &mut self.calls[at];
        if call.name.is_empty() {
            call.name = name.to_owned();
        }
        match &piece["function"]["arguments"] {
            Value::Null => {}
            Value::String(more) => call.arguments += more,
            whole => call.arguments = whole.to_string(),
        }
        let others = piece.as_object().into_iter().flatten();
        let others = others.filter(|(key, value)| {
            !matches!(key.as_str(), "index" | "function") && !value.is_null() && *value != ""
        });
        call.other.extend(others.map(|(key, value)| (key.clone(), value.clone())));
    }
}

impl Decoder for ChatDecoder {
    fn event(&mut self, event: &Value, listener: &mut dyn Listener) -> Result<bool, Failure> {
        if let Some(usage) = event.get("usage").filter(|usage| usage.is_object()) {
            let count = |place| usage.pointer(place).and_then(tokens).unwrap_or(0);
            listener.usage(Usage {
                input: count("/prompt_tokens"),
                cache_read: count("/prompt_tokens_details/cached_tokens"),
                cache_write: count("/prompt_tokens_details/cache_write_tokens"),
                output: count("/completion_tokens"),
            });
        }
        let choice = &event["choices"][0];
        listener.text(string(&choice["delta"]["content"]));
        for (key, piece) in choice["delta"].as_object().into_iter().flatten() {
            match key.as_str() {
                "role" => {}
                "tool_calls" => {
                    for piece in piece.as_array().into_iter().flatten() {
                        self.add_to_call(piece);
                    }
                }
                "function_call" if piece.is_object() => self.add_to_call(&json!({"function": piece})),
                _ => append(&mut self.message, key, piece),
            }
        }
        if self.calls.len() > MAX_CALLS {
            return Err(Failure::fatal(format!("the reply has more than {MAX_CALLS} tool calls")));
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
        // The usage comes after the finish reason.
        Ok(false)
    }

    fn finish(mut self: Box<Self>, ids: &mut CallIds) -> Option<Result<Reply, Failure>> {
        let text = self.message.get("content").map_or("", string).to_owned();
        let refusal = self.message.shift_remove("refusal").unwrap_or_default();
        let refused = |reason: String| Some(Ok(Reply::empty(StopReason::Refused(reason))));
        match self.finish_reason.as_deref()? {
            "error" => {
                return Some(Err(Failure::transient("the provider failed in the middle of the reply")));
            }
            "content_filter" => return refused("the provider's content filter stopped the reply".into()),
            _ if !string(&refusal).is_empty() => {
                return refused(format!("the model refused. {}", string(&refusal)));
            }
            "length" => return Some(Ok(Reply::cut_off(text, |_| self.message.into()))),
            _ => {}
        }
        let (calls, native_calls): (Vec<_>, Vec<_>) =
            self.calls.into_iter().map(|call| call.close(ids)).unzip();
        let is_empty = calls.is_empty() && text.trim().is_empty();
        if !calls.is_empty() {
            self.message.insert("tool_calls".into(), native_calls.into());
        }
        Some(Ok(Reply {
            text,
            calls,
            native: if is_empty { Value::Null } else { self.message.into() },
            stop: StopReason::Done,
        }))
    }
}

impl PartialCall {
    fn close(self, ids: &mut CallIds) -> (Call, Value) {
        let arguments = if self.arguments.trim().is_empty() { "{}".to_owned() } else { self.arguments };
        // Servers parse the arguments that come back, and refuse the request if they cannot.
        let replayed = if serde_json::from_str::<Map<_, _>>(&arguments).is_ok() { &arguments } else { "{}" };
        let mut native = Value::Object(self.other);
        let id = ids.unique(&native["id"]);
        native["id"] = id.as_str().into();
        native["type"] = "function".into();
        native["function"] = json!({"name": replayable_name(&self.name), "arguments": replayed});
        (Call { id, name: self.name, arguments }, native)
    }
}
