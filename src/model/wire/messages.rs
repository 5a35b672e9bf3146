//! Anthropic's Messages API.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::CacheMark;
use super::decoder::{
    CallIds, Decoder, append, is_identifier, replayable_name, reported_usd, string, tokens,
};
use crate::model::catalog::{Facts, Trait};
use crate::model::dialect::Dialect;
use crate::model::{
    Call, Content, EncodedContent, Failure, FixedText, Item, Listener, Reply, Request, StopReason, Usage,
};

pub fn options(request: &Request, facts: &Facts) -> Value {
    let mut options = json!({"max_tokens": request.max_tokens});
    if facts.has(Trait::AdaptiveThinking) {
        options["thinking"] = json!({"type": "adaptive", "display": "summarized"});
    }
    if let Some(effort) = request.effort.filter(|_| !facts.is_claude() || facts.may_have(Trait::Effort)) {
        options["output_config"] = json!({"effort": effort});
    }
    options
}

pub fn content<'a>(request: &Request<'a>, dialect: &Dialect) -> impl Serialize + use<'a> {
    #[derive(Serialize)]
    struct MessagesBody<'a> {
        system: [SystemBlock<'a>; 1],
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tools: Vec<MessagesTool<'a>>,
        messages: Vec<MessagesEntry<'a>>,
    }
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "text")]
    struct SystemBlock<'a> {
        text: &'a FixedText,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheMark>,
    }
    #[derive(Serialize)]
    struct MessagesTool<'a> {
        name: &'a str,
        description: &'a FixedText,
        input_schema: &'a RawValue,
    }
    #[derive(Serialize)]
    #[serde(tag = "role", content = "content", rename_all = "lowercase")]
    enum MessagesEntry<'a> {
        User(EncodedContent<'a, MessagesPart<'a>>),
        Assistant(&'a RawValue),
        #[serde(rename = "user")]
        Results(Vec<ToolResultBlock<'a>>),
    }
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "tool_result")]
    struct ToolResultBlock<'a> {
        tool_use_id: &'a str,
        content: EncodedContent<'a, MessagesPart<'a>>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheMark>,
    }

    let conversation = request.conversation;
    let mut messages = Vec::new();
    for item in &conversation.items {
        match item {
            Item::User(content) => {
                let mut content = encode(content);
                // Only a part can have a mark, and nothing but the mark may move.
                if dialect.marks_last_message() {
                    content.as_parts(MessagesPart::text);
                }
                messages.push(MessagesEntry::User(content));
            }
            Item::Assistant(native) => messages.push(MessagesEntry::Assistant(native)),
            Item::ToolResult { call_id, content, is_error } => {
                let result = ToolResultBlock {
                    tool_use_id: call_id,
                    content: encode(content),
                    is_error: *is_error,
                    cache_control: None,
                };
                match messages.last_mut() {
                    Some(MessagesEntry::Results(results)) => results.push(result),
                    _ => messages.push(MessagesEntry::Results(vec![result])),
                }
            }
        }
    }
    let last_mark = match messages.last_mut().filter(|_| dialect.marks_last_message()) {
        Some(MessagesEntry::Results(results)) => results.last_mut().map(|result| &mut result.cache_control),
        Some(MessagesEntry::User(EncodedContent::Parts(parts))) => {
            parts.iter_mut().rev().find_map(|part| match part {
                MessagesPart::Text { cache_control, .. } => Some(cache_control),
                MessagesPart::Image { .. } => None,
            })
        }
        _ => None,
    };
    if let Some(mark) = last_mark {
        *mark = Some(CacheMark::Ephemeral);
    }
    // This mark is what members of one kind share. The other follows the conversation.
    let cache_control = dialect.takes_cache_control().then_some(CacheMark::Ephemeral);
    let system = [SystemBlock { text: &conversation.system, cache_control }];
    let tools = conversation.tools.iter();
    MessagesBody {
        system,
        tools: tools
            .map(|tool| MessagesTool {
                name: &tool.name,
                description: &tool.description,
                input_schema: &tool.schema,
            })
            .collect(),
        messages,
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum MessagesPart<'a> {
    Text {
        text: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheMark>,
    },
    Image {
        source: ImageSource<'a>,
    },
}

impl<'a> MessagesPart<'a> {
    fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text { text: text.into(), cache_control: None }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct ImageSource<'a> {
    media_type: &'a str,
    data: &'a str,
}

fn encode(content: &Content) -> EncodedContent<'_, MessagesPart<'_>> {
    content.encode(MessagesPart::text, |image| MessagesPart::Image {
        source: ImageSource { media_type: image.media_type.as_str(), data: &image.base64 },
    })
}

#[derive(Default)]
pub(super) struct MessagesDecoder {
    blocks: BTreeMap<u64, Map<String, Value>>,
    usage: Map<String, Value>,
    stop: Value,
    has_ended: bool,
}

impl MessagesDecoder {
    /// Counts are cumulative, so later ones replace earlier ones.
    fn count(&mut self, usage: &Value, listener: &mut dyn Listener) {
        let given = usage.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
        self.usage.extend(given.map(|(name, count)| (name.clone(), count.clone())));
        let get = |name| self.usage.get(name).and_then(tokens).unwrap_or(0);
        let (cache_read, cache_write) = (get("cache_read_input_tokens"), get("cache_creation_input_tokens"));
        let input = get("input_tokens") + cache_read + cache_write;
        listener.usage(Usage {
            input,
            cache_read,
            cache_write,
            output: get("output_tokens"),
            usd: reported_usd(usage),
        });
    }
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, event: &Value, listener: &mut dyn Listener) -> Result<bool, Failure> {
        let index = event["index"].as_u64().unwrap_or(0);
        let delta = &event["delta"];
        match (string(&event["type"]), self.blocks.get_mut(&index)) {
            ("message_start", _) => self.count(&event["message"]["usage"], listener),
            ("content_block_start", _) => {
                listener.text(string(&event["content_block"]["text"]));
                self.blocks.insert(index, event["content_block"].as_object().cloned().unwrap_or_default());
            }
            ("content_block_delta", Some(block)) => {
                listener.text(string(&delta["text"]));
                for key in ["text", "thinking", "partial_json"] {
                    append(block, key, &delta[key]);
                }
                if let Some(signature) = delta.get("signature") {
                    block.insert("signature".to_owned(), signature.clone());
                }
            }
            ("message_delta", _) => {
                self.count(&event["usage"], listener);
                if !delta["stop_reason"].is_null() {
                    self.stop = delta.clone();
                }
            }
            ("message_stop", _) => self.has_ended = true,
            _ => {}
        }
        Ok(self.has_ended)
    }

    fn events_of(&self, whole: Value) -> Vec<Value> {
        let blocks = whole["content"].as_array().into_iter().flatten().enumerate();
        let blocks = blocks.map(
            |(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}),
        );
        let end = json!({"type": "message_delta", "delta": whole, "usage": whole["usage"]});
        let stop = whole["stop_reason"].is_string().then(|| json!({"type": "message_stop"}));
        blocks.chain([end]).chain(stop).collect()
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn seems_whole(&self) -> bool {
        !self.stop.is_null()
    }

    fn finish(self: Box<Self>, ids: &mut CallIds) -> Result<Reply, Failure> {
        let mut blocks: Vec<Value> =
            self.blocks.into_values().filter(|block| !block.is_empty()).map(Value::Object).collect();
        // The model can write an empty text block, which the API then refuses to take back.
        blocks.retain(|block| block["type"] != "text" || !string(&block["text"]).trim().is_empty());
        let text: String = blocks.iter().map(|block| string(&block["text"])).collect();
        let stop = match string(&self.stop["stop_reason"]) {
            "tool_use" | "end_turn" | "stop_sequence" | "" => StopReason::Done,
            "pause_turn" | "compaction" => StopReason::Paused,
            "max_tokens" => return Ok(Reply::cut_off(text, |text| json!([{"type": "text", "text": text}]))),
            "model_context_window_exceeded" => return Err(Failure::end_of_window()),
            "schema_enforcement_failed" => return Ok(Reply::empty(StopReason::Discarded)),
            "refusal" => {
                let details =
                    ["category", "explanation"].map(|key| string(&self.stop["stop_details"][key])).join(" ");
                return Ok(Reply::refused_by_model(details.trim()));
            }
            other => return Ok(Reply::stopped_by_provider(other)),
        };
        let calls: Vec<Call> = blocks
            .iter_mut()
            .filter(|block| block["type"] == "tool_use")
            .map(|block| close_call(block, ids))
            .collect();
        let says_nothing = stop == StopReason::Done && text.is_empty() && calls.is_empty();
        let is_empty = says_nothing || blocks.is_empty();
        Ok(Reply { text, calls, native: if is_empty { Value::Null } else { blocks.into() }, stop })
    }
}

/// Gives a `tool_use` block the form in which it is accepted back.
fn close_call(block: &mut Value, ids: &mut CallIds) -> Call {
    let streamed =
        block.as_object_mut().and_then(|block| block.shift_remove("partial_json")).unwrap_or_default();
    let arguments = match (string(&streamed).trim(), &block["input"]) {
        ("", input) if input.is_object() => input.to_string(),
        ("", _) => "{}".to_owned(),
        (streamed, _) => streamed.to_owned(),
    };
    let id = ids.unique(if is_identifier(string(&block["id"])) { &block["id"] } else { &Value::Null });
    let name = string(&block["name"]).to_owned();
    block["input"] = serde_json::from_str::<Map<_, _>>(&arguments).unwrap_or_default().into();
    block["id"] = id.as_str().into();
    block["name"] = replayable_name(&name).into();
    Call { id, name, arguments }
}
