//! What the scripted model answers, and how each wire format streams it.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::{Profile, THOUGHT, Wire};

#[derive(Clone, Default)]
pub struct Reply {
    pub text: String,
    /// Name and arguments.
    pub calls: Vec<(String, String)>,
    /// In Anthropic's words.
    pub stop: Option<&'static str>,
    /// Input and output tokens. By default a token for four bytes of the request.
    pub usage: Option<(u64, u64)>,
    pub fault: Option<Fault>,
}

#[derive(Clone)]
pub enum Fault {
    Status {
        code: u16,
        error: Value,
        header: &'static str,
    },
    /// The last events are replaced by an error, by the end of the connection, or by silence.
    ErrorEvent,
    Cut,
    Silence,
    /// They are left out, though the content is whole.
    Unfinished,
    /// The longest delta comes again and again.
    Endless,
    Pings,
    /// This, in place of a stream.
    Body(String),
}

pub fn say(text: impl Into<String>) -> Reply {
    Reply { text: text.into(), ..Reply::default() }
}

pub fn call(tool: &str, arguments: Value) -> Reply {
    Reply::default().and(tool, arguments)
}

pub fn bash(command: &str) -> Reply {
    call("bash", json!({"command": command}))
}

pub fn write(path: &str, content: &str) -> Reply {
    call("write_file", json!({"path": path, "content": content}))
}

pub fn complete(task: u64) -> Reply {
    call("complete_task", json!({"task_id": task, "result": format!("result of {task}")}))
}

pub fn stall() -> Reply {
    Reply::default().with(Fault::Silence)
}

pub fn http_error(code: u16, kind: &str, message: &str, header: &'static str) -> Reply {
    Reply::default().with(Fault::Status { code, error: json!({"type": kind, "message": message}), header })
}

/// The reply for this step, and "done" after the last.
pub fn steps(step: usize, replies: impl IntoIterator<Item = Reply>) -> Reply {
    replies.into_iter().nth(step).unwrap_or_else(|| say("done"))
}

fn fresh_id() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("id{:07}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A text in two pieces, as it would be streamed.
fn pieces(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

impl Reply {
    pub fn and(mut self, tool: &str, arguments: Value) -> Self {
        self.calls.push((tool.into(), arguments.to_string()));
        self
    }

    pub fn then(mut self, other: Self) -> Self {
        self.calls.extend(other.calls);
        self
    }

    pub fn with(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    pub fn stopped(self, reason: &'static str) -> Self {
        Self { stop: Some(reason), ..self }
    }

    /// The events of the content, and those that end the stream. Every reply starts with thinking.
    pub fn events(
        &self,
        profile: Profile,
        wire: Wire,
        signature: &str,
        request_bytes: usize,
    ) -> (Vec<Value>, Vec<Value>) {
        let (input, output) = self.usage.unwrap_or((request_bytes as u64 / 4, 20));
        let stop = self.stop.unwrap_or(if self.calls.is_empty() { "end_turn" } else { "tool_use" });
        match wire {
            Wire::Messages => self.messages(signature, stop, input, output),
            Wire::Chat => self.chat(profile, stop, input, output),
            Wire::Responses => self.responses(stop, input, output),
        }
    }

    fn messages(&self, signature: &str, stop: &str, input: u64, output: u64) -> (Vec<Value>, Vec<Value>) {
        let thinking = vec![
            json!({"type": "thinking_delta", "thinking": THOUGHT}),
            json!({"type": "signature_delta", "signature": signature}),
        ];
        let mut blocks = vec![(json!({"type": "thinking", "thinking": "", "signature": ""}), thinking)];
        blocks.push((
            json!({"type": "text", "text": ""}),
            pieces(&self.text).map(|text| json!({"type": "text_delta", "text": text})).into(),
        ));
        for (name, arguments) in &self.calls {
            let deltas =
                pieces(arguments).map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
            blocks.push((
                json!({"type": "tool_use", "id": fresh_id(), "name": name, "input": {}}),
                deltas.into(),
            ));
        }
        if stop == "pause_turn" {
            blocks.push((json!({"type": "server_tool_use", "id": fresh_id()}), vec![]));
        }
        let usage = json!({"input_tokens": input - input / 2, "cache_read_input_tokens": input / 2, "output_tokens": 1});
        let mut events = vec![
            json!({"type": "message_start", "message": {"id": fresh_id(), "type": "message", "role": "assistant", "content": [], "usage": usage}}),
            json!({"type": "ping"}),
        ];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            events.extend(
                deltas
                    .into_iter()
                    .map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
            );
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let delta =
            json!({"stop_reason": stop, "stop_details": {"category": "cyber", "explanation": "not that"}});
        let usage = json!({"input_tokens": null, "output_tokens": output});
        (
            events,
            vec![
                json!({"type": "message_delta", "delta": delta, "usage": usage}),
                json!({"type": "message_stop"}),
            ],
        )
    }

    fn chat(&self, profile: Profile, stop: &str, input: u64, output: u64) -> (Vec<Value>, Vec<Value>) {
        let mut deltas = [vec![json!({"role": "assistant"})], profile.reasoning()].concat();
        let [start, end] = pieces(&self.text);
        let start =
            if profile == Profile::Mistral { json!([{"type": "text", "text": start}]) } else { json!(start) };
        deltas.extend([json!({"content": start}), json!({"content": end})]);
        for (index, (name, arguments)) in self.calls.iter().enumerate() {
            let extra = profile.signs_calls().then(|| json!({"google": {"thought_signature": "sig"}}));
            deltas.push(json!({"tool_calls": [{"index": index, "id": fresh_id(), "type": "function", "function": {"name": name}, "extra_content": extra}]}));
            for piece in pieces(arguments) {
                deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}));
            }
        }
        if stop == "refusal" {
            deltas.push(json!({"refusal": "not that"}));
        }
        let reason = match stop {
            "tool_use" => "tool_calls",
            "max_tokens" => "length",
            _ => "stop",
        };
        let usage = profile.chat_usage(input, output);
        let end = vec![
            json!({"choices": [{"delta": {}, "finish_reason": reason}]}),
            json!({"choices": [], "usage": usage}),
            json!("[DONE]"),
        ];
        (deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect(), end)
    }

    fn responses(&self, stop: &str, input: u64, output: u64) -> (Vec<Value>, Vec<Value>) {
        let part = if stop == "refusal" {
            json!({"type": "refusal", "refusal": "not that"})
        } else {
            json!({"type": "output_text", "text": self.text})
        };
        let mut items = vec![
            json!({"type": "reasoning", "id": fresh_id(), "summary": [], "encrypted_content": "sealed"}),
        ];
        items.push(json!({"type": "message", "id": fresh_id(), "role": "assistant", "phase": "final_answer", "content": [part]}));
        for (name, arguments) in &self.calls {
            let mut call = json!({"type": "function_call", "id": fresh_id(), "call_id": fresh_id(), "name": name, "arguments": arguments});
            // Codex offers an MCP server's tools in a namespace.
            if let Some((namespace, name)) = name.split_once('/') {
                (call["namespace"], call["name"]) = (namespace.into(), name.into());
            }
            items.push(call);
        }
        let mut events = vec![json!({"type": "response.created", "response": {"id": fresh_id()}})];
        for (index, item) in items.iter().enumerate() {
            let event = |kind: &str, key: &str, value: Value| json!({"type": format!("response.{kind}"), "output_index": index, "item_id": item["id"], key: value});
            let begun = json!({"type": item["type"], "id": item["id"], "call_id": item["call_id"], "name": item["name"]});
            events.push(event("output_item.added", "item", begun));
            match item["type"].as_str() {
                Some("message") => events
                    .extend(pieces(&self.text).map(|text| event("output_text.delta", "delta", json!(text)))),
                Some("function_call") => {
                    events.push(event("function_call_arguments.delta", "delta", item["arguments"].clone()))
                }
                _ => {}
            }
            events.push(event("output_item.done", "item", item.clone()));
        }
        let usage = json!({"input_tokens": input, "output_tokens": output, "total_tokens": input + output, "input_tokens_details": {"cached_tokens": input / 2}});
        let (kind, details) = if stop == "max_tokens" {
            ("incomplete", json!({"reason": "max_output_tokens"}))
        } else {
            ("completed", Value::Null)
        };
        (
            events,
            vec![
                json!({"type": format!("response.{kind}"), "response": {"id": fresh_id(), "output": items, "status": kind, "usage": usage, "incomplete_details": details, "error": null}}),
            ],
        )
    }
}
