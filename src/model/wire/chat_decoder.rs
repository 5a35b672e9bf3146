//! Reading a Chat Completions reply, with what each server has added to the format.

use serde_json::{Map, Value, json};

use super::decoder::{CallIds, Decoder, append, replayable_name, reported_usd, string, tokens};
use crate::model::dialect::Dialect;
use crate::model::{Call, Failure, FailureKind, Listener, Reply, StopReason, Usage};

const MAX_CALLS: usize = 1024;
/// Words in a finish reason that mean a content filter.
const FILTERED: [&str; 7] =
    ["content_filter", "safety", "sensitive", "prohibited", "recitation", "blocklist", "refusal"];

pub(super) struct ChatDecoder {
    /// What goes back: servers want the reasoning that they put there, and refuse other fields of their own.
    message: Map<String, Value>,
    /// Mistral's reasoning, which is a part of the content.
    thinking: Map<String, Value>,
    calls: Vec<PartialCall>,
    finish_reason: Option<String>,
    /// The usage has come, in a chunk of its own.
    is_counted: bool,
}

#[derive(Default)]
struct PartialCall {
    index: Value,
    id: String,
    name: String,
    arguments: String,
    /// Gemini's thought signature.
    extra_content: Value,
}

impl ChatDecoder {
    pub fn new(dialect: &Dialect) -> Self {
        let mut message =
            Map::from_iter([("role".to_owned(), "assistant".into()), ("content".to_owned(), "".into())]);
        if dialect.needs_reasoning_content {
            message.insert("reasoning_content".into(), "".into());
        }
        Self { message, thinking: Map::new(), calls: Vec::new(), finish_reason: None, is_counted: false }
    }

    fn add_to_content(&mut self, piece: &Value, listener: &mut dyn Listener) {
        match piece {
            Value::String(text) => {
                listener.text(text);
                append(&mut self.message, "content", piece);
            }
            Value::Array(parts) => parts.iter().for_each(|part| self.add_to_content(part, listener)),
            part if part["type"] == "thinking" => {
                let inner = part["thinking"].as_array().into_iter().flatten().map(|inner| &inner["text"]);
                inner.for_each(|text| append(&mut self.thinking, "text", text));
                append(&mut self.thinking, "signature", &part["signature"]);
            }
            part if part["text"].is_string() => self.add_to_content(&part["text"], listener),
            _ => {}
        }
    }

    /// A signature covers a whole block, so the pieces of one have to be joined again.
    fn add_to_blocks(&mut self, key: &str, pieces: &[Value]) {
        const TEXTS: [&str; 3] = ["text", "summary", "thinking"];
        let Value::Array(blocks) = self.message.entry(key).or_insert(json!([])) else { return };
        for piece in pieces {
            let is_textual =
                matches!(string(&piece["type"]), "reasoning.text" | "reasoning.summary" | "thinking");
            let is_open = |last: &&mut Value| {
                is_textual && last["type"] == piece["type"] && string(&last["signature"]).is_empty()
            };
            let (Some(Value::Object(block)), Some(fields)) =
                (blocks.last_mut().filter(is_open), piece.as_object())
            else {
                blocks.push(piece.clone());
                continue;
            };
            let is_signed = !string(&piece["signature"]).is_empty();
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "") {
                match block.get(name) {
                    // LiteLLM repeats the whole text beside the signature.
                    Some(known) if is_signed && known == value => {}
                    _ if TEXTS.contains(&name.as_str()) => append(block, name, value),
                    _ => drop(block.insert(name.clone(), value.clone())),
                }
            }
        }
    }

    /// Servers disagree on what marks a new call: its index, its id, or only its name.
    fn add_to_call(&mut self, piece: &Value) {
        let (id, name) = (string(&piece["id"]), string(&piece["function"]["name"]));
        // Mistral's default for an id that is not there.
        let id = if id == "null" { "" } else { id };
        let same_index = |call: &PartialCall| piece["index"].is_null() || call.index == piece["index"];
        let continues = |at: &usize| match &self.calls[*at] {
            known if !known.id.is_empty() && !id.is_empty() => known.id == id,
            known => name.is_empty() || known.name.is_empty(),
        };
        let at = self.calls.iter().rposition(same_index).filter(continues).unwrap_or(self.calls.len());
        if at == self.calls.len() {
            self.calls.push(PartialCall { index: piece["index"].clone(), ..PartialCall::default() });
        }
        let call = &mut self.calls[at];
        for (known, given) in [(&mut call.id, id), (&mut call.name, name)] {
            if known.is_empty() {
                given.clone_into(known);
            }
        }
        match &piece["function"]["arguments"] {
            Value::Null => {}
            Value::String(more) => call.arguments += more,
            whole => call.arguments = whole.to_string(),
        }
        if !piece["extra_content"].is_null() {
            call.extra_content = piece["extra_content"].clone();
        }
    }

    fn into_native(mut self, calls: Vec<Value>) -> Value {
        if let Some(thought) = self.thinking.shift_remove("text") {
            let mut thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": thought}]});
            if let Some(signature) = self.thinking.shift_remove("signature") {
                thinking["signature"] = signature;
            }
            let text = self.message.get("content").filter(|text| *text != "");
            let text = text.map(|text| json!({"type": "text", "text": text}));
            self.message.insert("content".into(), [thinking].into_iter().chain(text).collect());
        }
        if !calls.is_empty() {
            self.message.insert("tool_calls".into(), calls.into());
        }
        self.message.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
        self.message.into()
    }
}

fn read_usage(usage: &Value) -> Usage {
    let count =
        |places: &[&str]| places.iter().filter_map(|place| tokens(usage.pointer(place)?)).max().unwrap_or(0);
    let input = count(&["/prompt_tokens"]);
    Usage {
        input,
        cache_read: count(&[
            "/prompt_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
            "/cache_read_input_tokens",
        ]),
        cache_write: count(&["/prompt_tokens_details/cache_write_tokens", "/cache_creation_input_tokens"]),
        // Gemini bills its thinking, and counts it only in the total.
        output: count(&["/completion_tokens"]).max(count(&["/total_tokens"]).saturating_sub(input)),
        usd: reported_usd(usage),
    }
}

impl Decoder for ChatDecoder {
    fn event(&mut self, event: &Value, listener: &mut dyn Listener) -> Result<bool, Failure> {
        let choice = &event["choices"][0];
        if let Some(usage) =
            [&event["usage"], &event["x_groq"]["usage"]].into_iter().find(|usage| usage.is_object())
        {
            listener.usage(read_usage(usage));
            self.is_counted = choice.is_null();
        }
        if choice["error"].is_object() {
            return Err(Failure::from_event(&choice["error"]));
        }
        for (key, piece) in choice["delta"].as_object().into_iter().flatten() {
            match (key.as_str(), piece) {
                ("content", _) => self.add_to_content(piece, listener),
                ("tool_calls", Value::Array(pieces)) => {
                    pieces.iter().for_each(|piece| self.add_to_call(piece))
                }
                ("function_call", Value::Object(_)) => self.add_to_call(&json!({"function": piece})),
                ("reasoning_details" | "thinking_blocks", Value::Array(pieces)) => {
                    self.add_to_blocks(key, pieces)
                }
                ("reasoning" | "reasoning_content" | "extra_content" | "refusal", _) => {
                    append(&mut self.message, key, piece)
                }
                _ => {}
            }
        }
        if self.calls.len() > MAX_CALLS {
            return Err(Failure::new(
                FailureKind::Fatal,
                format!("the reply has more than {MAX_CALLS} tool calls"),
            ));
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
        // The usage comes after the finish reason.
        Ok(false)
    }

    fn events_of(&self, mut whole: Value) -> Vec<Value> {
        if let Some(choice) = whole.pointer_mut("/choices/0").and_then(Value::as_object_mut) {
            let message = choice.shift_remove("message").unwrap_or_default();
            choice.insert("delta".into(), message);
        }
        vec![whole]
    }

    fn has_ended(&self) -> bool {
        self.finish_reason.is_some()
    }

    fn seems_whole(&self) -> bool {
        self.is_counted
    }

    fn finish(mut self: Box<Self>, ids: &mut CallIds) -> Result<Reply, Failure> {
        let text = self.message.get("content").map_or("", string).to_owned();
        let refusal = self.message.shift_remove("refusal").unwrap_or_default();
        let reason = self.finish_reason.take().unwrap_or_default().to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| reason.contains(word));
        match reason.as_str() {
            _ if says(&["error", "abort", "timeout", "insufficient_system_resource"]) => {
                let message = "the provider failed in the middle of the reply";
                return Err(Failure::new(FailureKind::Outage { wait: None }, message));
            }
            _ if says(&FILTERED) => {
                let reason = crate::text::one_line(&reason, 80);
                let why = format!("the provider's content filter stopped the reply ({reason})");
                return Ok(Reply::empty(StopReason::Refused(why)));
            }
            _ if !string(&refusal).is_empty() => return Ok(Reply::refused_by_model(string(&refusal))),
            "model_length" => return Err(Failure::end_of_window()),
            "length" | "max_tokens" => return Ok(Reply::cut_off(text, |_| self.into_native(Vec::new()))),
            _ if says(&["malformed"]) => {
                return Err(Failure::new(
                    FailureKind::Malformed,
                    "the model made a tool call that the provider cannot read",
                ));
            }
            _ => {}
        }
        let (calls, native_calls): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.calls).into_iter().map(|call| call.close(ids)).unzip();
        let is_empty = calls.is_empty() && text.trim().is_empty();
        let native = if is_empty { Value::Null } else { self.into_native(native_calls) };
        Ok(Reply { text, calls, native, stop: StopReason::Done })
    }
}

impl PartialCall {
    fn close(self, ids: &mut CallIds) -> (Call, Value) {
        let arguments = if self.arguments.trim().is_empty() { "{}".to_owned() } else { self.arguments };
        // Servers parse the arguments that come back, and refuse the request if they cannot.
        let replayed = if serde_json::from_str::<Map<_, _>>(&arguments).is_ok() { &arguments } else { "{}" };
        let id = ids.unique(&self.id.into());
        let function = json!({"name": replayable_name(&self.name), "arguments": replayed});
        let mut native = json!({"id": id, "type": "function", "function": function});
        if !self.extra_content.is_null() {
            native["extra_content"] = self.extra_content;
        }
        (Call { id, name: self.name, arguments }, native)
    }
}
