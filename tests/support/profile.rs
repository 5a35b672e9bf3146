//! The providers that the server can play: where each is, what it adds to a reply, and what it refuses.

use serde_json::{Value, json};

use super::{Request, Wire, list, text};

pub const THOUGHT: &str = "Let me see.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    /// On loopback, with the rules that a client can meet all at once.
    Loopback,
    Anthropic,
    OpenAi,
    OpenRouter,
    Gemini,
    DeepSeek,
    Groq,
    Mistral,
}

/// Each one's base URL without its scheme.
const ADDRESSES: [(&str, Profile); 8] = [
    ("api.anthropic.com/v1", Profile::Anthropic),
    ("api.openai.com/v1", Profile::OpenAi),
    ("openrouter.ai/api/v1", Profile::OpenRouter),
    ("generativelanguage.googleapis.com/v1beta/openai", Profile::Gemini),
    ("api.deepseek.com", Profile::DeepSeek),
    ("api.groq.com/openai/v1", Profile::Groq),
    ("api.mistral.ai/v1", Profile::Mistral),
    ("127.0.0.1/v1", Profile::Loopback),
];

impl Profile {
    /// `None` for an address at which no model is served.
    pub fn at(host: &str, path: &str) -> Option<(Self, Wire)> {
        let url = format!("{}{path}", host.split(':').next()?);
        let (rest, profile) =
            ADDRESSES.iter().find_map(|(base, profile)| Some((url.strip_prefix(base)?, *profile)))?;
        match rest {
            "/messages" => Some((profile, Wire::Messages)),
            "/chat/completions" => Some((profile, Wire::Chat)),
            "/responses" => Some((profile, Wire::Responses)),
            _ => None,
        }
    }

    /// The deltas with which a Chat Completions reply starts.
    pub fn reasoning(self) -> Vec<Value> {
        let (start, end) = THOUGHT.split_at(4);
        let detail = |text, signature| json!([{"type": "reasoning.text", "text": text, "signature": signature, "index": 0}]);
        let part =
            |text| json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]});
        match self {
            Self::Loopback | Self::DeepSeek => vec![json!({"reasoning_content": THOUGHT})],
            Self::OpenRouter => vec![
                json!({"reasoning": start, "reasoning_details": detail(start, "")}),
                json!({"reasoning": end, "reasoning_details": detail(end, "")}),
                json!({"reasoning": null, "reasoning_details": detail("", "sig")}),
            ],
            Self::Groq => [start, end].map(|text| json!({"reasoning": text, "channel": "analysis"})).into(),
            Self::Mistral => vec![part(start), part(end)],
            Self::Anthropic | Self::OpenAi | Self::Gemini => Vec::new(),
        }
    }

    pub fn signs_calls(self) -> bool {
        matches!(self, Self::Loopback | Self::Gemini)
    }

    pub fn chat_usage(self, input: u64, output: u64) -> Value {
        let mut usage =
            json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        match self {
            Self::DeepSeek => usage["prompt_cache_hit_tokens"] = json!(input / 2),
            _ => usage["prompt_tokens_details"] = json!({"cached_tokens": input / 2}),
        }
        match self {
            Self::Gemini => usage["completion_tokens"] = json!(output / 4),
            Self::OpenRouter => usage["cost"] = json!(0.015625),
            _ => {}
        }
        usage
    }

    /// Why it refuses a Chat Completions request, or would serve it badly without a word.
    pub fn objection(self, request: &Request) -> Option<&'static str> {
        let has = |option| request.body.get(option).is_some();
        let replies = || request.messages().iter().filter(|message| message["role"] == "assistant");
        let calls = || replies().flat_map(|reply| list(&reply["tool_calls"]));
        let has_field_beyond = |known: &[&str]| {
            let fields = replies().flat_map(|reply| reply.as_object().unwrap().keys());
            fields.into_iter().any(|field| {
                !["role", "content", "tool_calls"].iter().chain(known).any(|known| known == field)
            })
        };
        let is_whole = |reply: &Value| {
            reply["reasoning_details"]
                == json!([{"type": "reasoning.text", "text": THOUGHT, "signature": "sig", "index": 0}])
        };
        let follows_tool = |pair: &[Value]| pair[0]["role"] == "tool" && pair[1]["role"] == "user";
        let is_short_id = |id: &str| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
        let lost_thinking = |reply: &Value| {
            reply.get("tool_calls").is_some() && reply["content"][0]["thinking"][0]["text"] != THOUGHT
        };

        Some(match self {
            Self::Loopback | Self::DeepSeek
                if replies().any(|reply| reply["reasoning_content"] != THOUGHT) =>
            {
                "reasoning_content must be passed back"
            }
            _ if self.signs_calls()
                && calls().any(|call| call["extra_content"]["google"]["thought_signature"] != "sig") =>
            {
                "missing thought_signature"
            }
            Self::OpenAi if has_field_beyond(&[]) => "Unknown parameter in an assistant message",
            Self::OpenRouter if !replies().all(is_whole) => "Invalid `signature` in `thinking` block",
            Self::OpenRouter if text(&request.body["model"]).contains("claude") && !has("cache_control") => {
                "billed uncached"
            }
            Self::Gemini | Self::Groq if has("prompt_cache_key") => "Unknown name \"prompt_cache_key\"",
            Self::DeepSeek if !has("max_tokens") => "the reply has no limit",
            Self::Groq if has_field_beyond(&["reasoning"]) => "property 'channel' is unsupported",
            Self::Mistral
                if has("max_completion_tokens") || has("stream_options") || has_field_beyond(&[]) =>
            {
                "Extra inputs are not permitted"
            }
            Self::Mistral if request.messages().windows(2).any(follows_tool) => {
                "Unexpected role 'user' after role 'tool'"
            }
            Self::Mistral if !calls().all(|call| is_short_id(text(&call["id"]))) => {
                "Tool call id must be a-z, A-Z, 0-9, with a length of 9"
            }
            Self::Mistral if replies().any(lost_thinking) => "the thinking was dropped",
            _ => return None,
        })
    }
}

/// A refusal that depends on the account or the deployment, so that a client can only learn of it.
pub fn lesson(request: &Request) -> Option<Value> {
    let (body, key) = (&request.body, request.key());
    let (model, effort) = (text(&body["model"]), &body["reasoning_effort"]);
    let refusal = |message: &str, param: &str| {
        Some(json!({"type": "invalid_request_error", "message": message, "param": param}))
    };
    match request.wire {
        Wire::Chat if model.ends_with("astra") && effort == "none" => refusal(
            "Unsupported value: 'reasoning_effort' does not support 'none' with this model.",
            "reasoning_effort",
        ),
        Wire::Chat if model.starts_with("gpt-6") && body.get("tools").is_some() && effort != "none" => {
            refusal(
                "Function tools with reasoning_effort are not supported in /v1/chat/completions.",
                "reasoning_effort",
            )
        }
        Wire::Responses if key.contains("unverified") && body["reasoning"].get("summary").is_some() => {
            refusal(
                "Your organization must be verified to generate reasoning summaries.",
                "reasoning.summary",
            )
        }
        Wire::Messages
            if key.contains("personal") && !request.headers.contains_key("anthropic-workspace-id") =>
        {
            refusal("anthropic-workspace-id is required with this kind of key", "anthropic-workspace-id")
        }
        _ if key.contains("bedrock") && body.get("cache_control").is_some() => {
            refusal("cache_control: Extra inputs are not permitted", "cache_control")
        }
        _ => None,
    }
}
