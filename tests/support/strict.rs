//! Everything that the real services answer with a 400.

use std::collections::HashSet;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Request, THOUGHT, Wire, list, text, text_of, without_marks};

macro_rules! demand {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

fn is_identifier(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// Returns the signature that a thinking block in the reply gets.
pub fn check(request: &Request) -> Result<String, String> {
    let body = &request.body;
    demand!(body["stream"] == true, "only streaming is served");
    demand!(
        ["temperature", "top_p", "top_k"].iter().all(|key| body.get(key).is_none()),
        "sampling parameters are not supported"
    );
    demand!(body.get("tools").is_none_or(|tools| !list(tools).is_empty()), "tools must not be empty");
    demand!(request.tools().iter().all(|name| is_identifier(name)), "bad tool name");
    demand!(
        HashSet::<_>::from_iter(request.tools()).len() == request.tools().len(),
        "tool names must be unique"
    );
    for tool in list(&body["tools"]) {
        let schema =
            tool.get("input_schema").or(tool.get("parameters")).unwrap_or(&tool["function"]["parameters"]);
        demand!(
            schema["type"] == "object"
                && ["oneOf", "anyOf", "allOf"].iter().all(|key| schema.get(key).is_none()),
            "bad schema"
        );
    }
    for (media_type, data) in request.images() {
        demand!(
            ["png", "jpeg", "gif", "webp"].iter().any(|format| media_type == format!("image/{format}")),
            "bad media type"
        );
        demand!(request.wire != Wire::Messages || data.len() <= 5 << 20, "image exceeds 5 MB maximum");
        demand!(body["model"] != "deepseek-v4-pro", "unknown variant `image_url`");
    }
    match request.wire {
        Wire::Messages => messages(request),
        Wire::Chat => chat(request).map(|()| String::new()),
        Wire::Responses => responses(request).map(|()| String::new()),
    }
}

/// Every call is answered once, before anything else is said.
#[derive(Default)]
struct Pairing {
    seen: HashSet<String>,
    open: HashSet<String>,
}

impl Pairing {
    fn call(&mut self, id: &Value, name: &Value) -> Result<(), String> {
        demand!(is_identifier(text(id)) && is_identifier(text(name)), "bad call id or name: {id} {name}");
        demand!(self.seen.insert(text(id).into()), "call id {id} is repeated");
        self.open.insert(text(id).into());
        Ok(())
    }

    fn result(&mut self, id: &Value) -> Result<(), String> {
        demand!(self.open.remove(text(id)), "orphan or duplicate result for {id}");
        Ok(())
    }

    fn closed(&self) -> Result<(), String> {
        demand!(self.open.is_empty(), "calls without a result: {:?}", self.open);
        Ok(())
    }
}

fn messages(request: &Request) -> Result<String, String> {
    let body = &request.body;
    let messages = request.messages();
    demand!(request.headers.contains_key("anthropic-version"), "anthropic-version is required");
    demand!(
        !(request.headers.contains_key("x-api-key") && request.headers.contains_key("authorization")),
        "two credentials"
    );
    demand!(
        body["max_tokens"].as_u64().is_some_and(|tokens| (1..=128_000).contains(&tokens)),
        "bad max_tokens"
    );
    demand!(
        body.get("thinking").is_none_or(|thinking| thinking["type"] == "adaptive"),
        "thinking must be adaptive"
    );
    demand!(
        body["model"] != "claude-haiku-4-5" || body.get("thinking").or(body.get("output_config")).is_none(),
        "no adaptive thinking or effort"
    );
    demand!(!matches!(text(&body["tool_choice"]["type"]), "any" | "tool"), "forced tool choice");
    let blocks = messages.iter().flat_map(|message| list(&message["content"]));
    let marks = blocks.chain(list(&body["system"])).chain(list(&body["tools"])).chain([body]);
    demand!(
        marks.filter(|part| part.get("cache_control").is_some()).count() <= 4,
        "more than four cache breakpoints"
    );
    demand!(
        messages.first().is_some_and(|first| first["role"] == "user"),
        "the first message must be the user's"
    );
    let was_paused =
        |last: &Value| list(&last["content"]).last().is_some_and(|block| block["type"] == "server_tool_use");
    demand!(
        messages.last().is_some_and(|last| last["role"] == "user" || was_paused(last)),
        "prefill is not supported"
    );

    let mut pairing = Pairing::default();
    let mut prefix = Sha256::new();
    prefix.update(request.system());
    prefix.update(body["tools"].to_string());
    for message in messages {
        let is_user = message["role"] == "user";
        let signature = short_hex(&prefix);
        let blocks = match &message["content"] {
            Value::String(content) => &[serde_json::json!({"type": "text", "text": content})],
            blocks => list(blocks),
        };
        demand!(!blocks.is_empty(), "empty message");
        if !is_user {
            pairing.closed()?;
        }
        for block in blocks {
            match (text(&block["type"]), is_user) {
                ("text", _) => {
                    demand!(!text(&block["text"]).trim().is_empty(), "empty text block");
                    if is_user {
                        pairing.closed()?;
                    }
                }
                ("tool_use", false) => {
                    demand!(
                        block["input"].is_object() && block.as_object().unwrap().len() == 4,
                        "bad tool_use: {block}"
                    );
                    pairing.call(&block["id"], &block["name"])?;
                }
                ("tool_result", true) => {
                    demand!(
                        block["is_error"] != true || !text_of(&block["content"]).is_empty(),
                        "empty error result"
                    );
                    demand!(
                        list(&block["content"]).iter().all(|part| part.get("cache_control").is_none()),
                        "cache_control may not be specified within tool_result.content"
                    );
                    pairing.result(&block["tool_use_id"])?;
                }
                ("thinking", false) => {
                    demand!(
                        block["signature"] == signature.as_str(),
                        "thinking block is bound to a different conversation"
                    );
                    demand!(block["thinking"] == THOUGHT, "Invalid `signature` in thinking block");
                    continue;
                }
                ("image", true) => {}
                ("redacted_thinking", false) => continue,
                ("server_tool_use", false) => {}
                (other, _) => return Err(format!("unexpected block {other}")),
            }
            prefix.update(without_marks(block));
        }
        if is_user {
            pairing.closed()?;
        }
    }
    pairing.closed()?;
    Ok(short_hex(&prefix))
}

/// Recorded teams hold signatures, so the way that they are computed must not change.
fn short_hex(prefix: &Sha256) -> String {
    prefix.clone().finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn chat(request: &Request) -> Result<(), String> {
    let body = &request.body;
    let model = text(&request.body["model"]);
    if model.starts_with("gpt-") {
        demand!(body.get("max_tokens").is_none(), "Unsupported parameter: max_tokens");
    }
    if let Some(objection) = request.profile.objection(request) {
        return Err(objection.into());
    }
    let mut pairing = Pairing::default();
    for message in request.messages() {
        if message["role"] == "tool" {
            demand!(message["content"].is_string(), "a tool message holds only text");
            pairing.result(&message["tool_call_id"])?;
            continue;
        }
        pairing.closed()?;
        demand!(message.get("tool_calls").is_none_or(|calls| !list(calls).is_empty()), "empty tool_calls");
        demand!(
            !text_of(&message["content"]).is_empty() || message.get("tool_calls").is_some(),
            "empty message"
        );

        for call in list(&message["tool_calls"]) {
            demand!(
                serde_json::from_str::<Value>(text(&call["function"]["arguments"])).is_ok(),
                "arguments are not JSON"
            );
            demand!(call["type"] == "function", "a call has no type");
            pairing.call(&call["id"], &call["function"]["name"])?;
        }
    }
    pairing.closed()
}

fn responses(request: &Request) -> Result<(), String> {
    demand!(request.body["store"] == false, "this organisation cannot store responses");
    demand!(
        request.body["max_output_tokens"].as_u64().is_some_and(|tokens| tokens >= 16),
        "bad max_output_tokens"
    );
    let mut pairing = Pairing::default();
    let mut has_reasoning = false;
    for item in request.messages() {
        match text(&item["type"]) {
            "reasoning" => {
                demand!(item["encrypted_content"] == "sealed", "invalid_encrypted_content");
                has_reasoning = true;
            }
            "function_call_output" => pairing.result(&item["call_id"])?,
            "function_call" | "message" => {
                demand!(
                    item.get("id").is_none() || has_reasoning,
                    "item {} was provided without its required reasoning item",
                    item["id"]
                );
                // The Messages format, which LiteLLM translates from, has no place for it.
                let is_translated =
                    request.headers.get("user-agent").is_some_and(|agent| agent.contains("litellm"));
                demand!(
                    item["type"] != "message" || item["phase"] == "final_answer" || is_translated,
                    "the phase was dropped"
                );
                if item["type"] == "function_call" {
                    pairing.call(&item["call_id"], &item["name"])?;
                }
            }
            _ => {
                demand!(!text_of(&item["content"]).is_empty(), "empty message");
                pairing.closed()?;
                has_reasoning = false;
            }
        }
    }
    pairing.closed()
}
