//! OpenAI's Responses API, used statelessly: every output item goes back as input.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::decoder::{CallIds, Decoder, replayable_name, reported_usd, string, tokens};
use crate::model::catalog::{Facts, Trait};
use crate::model::{
    Call, Content, EncodedContent, Failure, FixedText, Item, Listener, Reply, Request, StopReason, Usage,
};
use crate::text::Digest;

pub fn options(request: &Request, facts: &Facts) -> Value {
    let mut options = json!({
        "max_output_tokens": request.max_tokens,
        "store": false,
        "prompt_cache_key": Digest::of(request.conversation.system.as_str()),
    });
    match request.effort {
        Some(effort) => options["reasoning"] = json!({"effort": effort, "summary": "auto"}),
        None if facts.has(Trait::Reasons) => options["reasoning"] = json!({"summary": "auto"}),
        None => {}
    }
    // OpenAI sends it unasked, but Azure has not, and then refuses the reasoning that comes back without it.
    if facts.may_have(Trait::Reasons) {
        options["include"] = json!(["reasoning.encrypted_content"]);
    }
    options
}

pub fn content<'a>(request: &Request<'a>) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct ResponsesBody<'a> {
        instructions: &'a FixedText,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tools: Vec<ResponsesTool<'a>>,
        input: Vec<ResponsesInput<'a>>,
    }
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "function")]
    struct ResponsesTool<'a> {
        name: &'a str,
        description: &'a FixedText,
        parameters: &'a RawValue,
        strict: bool,
    }
    #[derive(Serialize)]
    #[serde(tag = "type", rename_all = "snake_case")]
    enum ResponsesInput<'a> {
        FunctionCallOutput {
            call_id: &'a str,
            output: EncodedContent<'a, ResponsesPart<'a>>,
        },
        #[serde(untagged)]
        User {
            role: &'static str,
            content: EncodedContent<'a, ResponsesPart<'a>>,
        },
        #[serde(untagged)]
        Replayed(&'a RawValue),
    }

    let conversation = request.conversation;
    let mut input = Vec::new();
    for item in &conversation.items {
        match item {
            Item::User(content) => {
                input.push(ResponsesInput::User { role: "user", content: encode(content) })
            }
            Item::ToolResult { call_id, content, .. } => {
                input.push(ResponsesInput::FunctionCallOutput { call_id, output: encode(content) })
            }
            Item::Assistant(native) => {
                let items: Vec<&RawValue> = serde_json::from_str(native.get()).unwrap_or_default();
                input.extend(items.into_iter().map(ResponsesInput::Replayed));
            }
        }
    }
    let tools = conversation.tools.iter();
    ResponsesBody {
        instructions: &conversation.system,
        tools: tools
            .map(|tool| ResponsesTool {
                name: &tool.name,
                description: &tool.description,
                parameters: &tool.schema,
                strict: false,
            })
            .collect(),
        input,
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponsesPart<'a> {
    InputText { text: &'a str },
    InputImage { image_url: String, detail: &'static str },
}

fn encode(content: &Content) -> EncodedContent<'_, ResponsesPart<'_>> {
    content.encode(
        |text| ResponsesPart::InputText { text },
        |image| ResponsesPart::InputImage { image_url: image.data_url(), detail: "auto" },
    )
}

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    items: Vec<Value>,
    /// Set by the last event: empty if the reply is complete, else why it is not.
    incomplete: Option<String>,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, event: &Value, listener: &mut dyn Listener) -> Result<bool, Failure> {
        let response = &event["response"];
        if let Some(usage) = response.get("usage").filter(|usage| usage.is_object()) {
            let count = |place| usage.pointer(place).and_then(tokens).unwrap_or(0);
            listener.usage(Usage {
                input: count("/input_tokens"),
                cache_read: count("/input_tokens_details/cached_tokens"),
                cache_write: count("/input_tokens_details/cache_write_tokens"),
                output: count("/output_tokens"),
                usd: reported_usd(usage),
            });
        }
        match string(&event["type"]) {
            "response.output_text.delta" => listener.text(string(&event["delta"])),
            "response.output_item.done" if event["item"].is_object() => {
                self.items.push(event["item"].clone())
            }
            "response.completed" => self.incomplete = Some(String::new()),
            "response.incomplete" => {
                self.incomplete =
                    Some(response["incomplete_details"]["reason"].as_str().unwrap_or("incomplete").into())
            }
            "response.failed" => return Err(Failure::from_event(&response["error"])),
            "error" => return Err(Failure::from_event(event)),
            _ => {}
        }
        // Some servers give the items only in the last event.
        if self.has_ended() && self.items.is_empty() {
            self.items.extend(
                response["output"].as_array().into_iter().flatten().filter(|item| item.is_object()).cloned(),
            );
        }
        Ok(self.has_ended())
    }

    fn events_of(&self, whole: Value) -> Vec<Value> {
        vec![json!({"type": format!("response.{}", string(&whole["status"])), "response": whole})]
    }

    fn has_ended(&self) -> bool {
        self.incomplete.is_some()
    }

    /// Any item may be followed by another.
    fn seems_whole(&self) -> bool {
        false
    }

    fn finish(mut self: Box<Self>, ids: &mut CallIds) -> Result<Reply, Failure> {
        let messages = self.items.iter().filter(|item| item["type"] == "message");
        let parts =
            || messages.clone().flat_map(|message| message["content"].as_array().into_iter().flatten());
        let text: String = parts().map(|part| string(&part["text"])).collect();
        let refusal: String = parts().map(|part| string(&part["refusal"])).collect();
        match self.incomplete.as_deref().unwrap_or_default() {
            "" if refusal.is_empty() => {}
            "" => return Ok(Reply::refused_by_model(&refusal)),
            "max_output_tokens" => {
                return Ok(Reply::cut_off(text, |text| json!([{"role": "assistant", "content": text}])));
            }
            other => return Ok(Reply::stopped_by_provider(other)),
        }
        let close = |item: &mut Value| {
            let id = ids.unique(&item["call_id"]);
            let name = string(&item["name"]).to_owned();
            item["call_id"] = id.as_str().into();
            item["name"] = replayable_name(&name).into();
            let arguments =
                Some(string(&item["arguments"])).filter(|text| !text.trim().is_empty()).unwrap_or("{}");
            Call { id, name, arguments: arguments.to_owned() }
        };
        let calls: Vec<Call> =
            self.items.iter_mut().filter(|item| item["type"] == "function_call").map(close).collect();
        let is_empty = calls.is_empty() && text.trim().is_empty();
        Ok(Reply {
            text,
            calls,
            native: if is_empty { Value::Null } else { self.items.into() },
            stop: StopReason::Done,
        })
    }
}
