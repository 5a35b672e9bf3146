//! The three wire formats, and the way from the bytes of a stream to a reply in any of them.

pub(super) mod chat;
mod chat_decoder;
mod decoder;
#[cfg(test)]
mod decoding_tests;
#[cfg(test)]
mod encoding_tests;
pub(super) mod messages;
pub(super) mod responses;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde_json::{Map, Value};

use super::dialect::Dialect;
use super::{Failure, FailureKind, Listener, Reply, Request};
use crate::config::Wire;
use crate::os::fs::MIB;
use decoder::{CallIds, Decoder, string};

/// Far more than the longest reply, even with an event around each token.
const MAX_STREAM_BYTES: usize = 96 * MIB;
/// A model may think for long behind its pings, so they buy this many times `stream_timeout`.
const PING_PATIENCE: u32 = 3;

/// Asks Claude to cache everything up to here.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum CacheMark {
    Ephemeral,
}

pub(super) struct Decoded {
    pub reply: Reply,
    /// How it breaks the format, though nothing seems to be missing from it.
    pub flaw: Option<&'static str>,
}

pub(super) fn decoder(wire: Wire, dialect: &Dialect) -> Box<dyn Decoder> {
    match wire {
        Wire::Messages => Box::<messages::MessagesDecoder>::default(),
        Wire::Responses => Box::<responses::ResponsesDecoder>::default(),
        Wire::Chat => Box::new(chat_decoder::ChatDecoder::new(dialect)),
    }
}

pub(super) async fn decode<B: AsRef<[u8]>>(
    decoder: Box<dyn Decoder>,
    bytes: impl Stream<Item = Result<B, Failure>>,
    request: &Request<'_>,
    silence: Duration,
    listener: &mut dyn Listener,
) -> Result<Decoded, Failure> {
    let (mut total, progress) = (0, Cell::new(Instant::now()));
    // The parser of events passes on only the text of an error.
    let broken = RefCell::new(None);
    let bounded = bytes.map(|chunk| {
        total += chunk.as_ref().map_or(0, |chunk| chunk.as_ref().len());
        let failure = match chunk {
            Ok(_) if total > MAX_STREAM_BYTES => Failure::new(FailureKind::Overrun, "the reply does not end"),
            Ok(_) if progress.get().elapsed() > PING_PATIENCE * silence => {
                Failure::new(FailureKind::Silent, "the reply fell silent, with nothing but pings")
            }
            Ok(chunk) => return Ok(std::io::Cursor::new(chunk)),
            Err(failure) => failure,
        };
        broken.replace(Some(failure));
        Err(std::io::Error::from(std::io::ErrorKind::Other))
    });
    let failure = |error: &dyn std::fmt::Display| {
        broken.take().unwrap_or_else(|| malformed(format!("the reply is garbled: {error}")))
    };
    let mut bytes = std::pin::pin!(bounded.peekable());
    let mut reading =
        Reading { decoder, request, listener, progress: &progress, output_bytes: 0, flaw: None };

    let first = bytes.as_mut().peek().await.and_then(|chunk| chunk.as_ref().ok());
    if first.is_some_and(|chunk| chunk.get_ref().as_ref().trim_ascii_start().starts_with(b"{")) {
        let mut whole = Vec::new();
        while let Some(chunk) = bytes.next().await {
            whole.extend_from_slice(chunk.map_err(|error| failure(&error))?.get_ref().as_ref());
        }
        return reading.take_whole(serde_json::from_slice(&whole).map_err(|error| failure(&error))?);
    }
    let mut events = std::pin::pin!(sse_stream::SseByteStream::new(bytes));
    while let Some(event) = events.next().await {
        // At worst its usage is lost.
        if event.is_err() && reading.decoder.has_ended() {
            break;
        }
        let data = event.map_err(|error| failure(&error))?.data.unwrap_or_default();
        let is_last = match (data.trim(), serde_json::from_str(&data)) {
            ("", _) => false,
            ("[DONE]", _) => return reading.finish(true),
            (_, Ok(event)) => reading.take(&event)?,
            (data, Err(error)) if data.contains(['{', '}', '"']) => return Err(failure(&error)),
            // It cannot have been a piece of the reply.
            (_, Err(_)) => {
                reading.flaw = Some("the reply has lines that are not JSON");
                false
            }
        };
        if is_last {
            break;
        }
    }
    reading.finish(false)
}

struct Reading<'a> {
    decoder: Box<dyn Decoder>,
    request: &'a Request<'a>,
    listener: &'a mut dyn Listener,
    /// When the model last produced something.
    progress: &'a Cell<Instant>,
    output_bytes: u64,
    flaw: Option<&'static str>,
}

impl Reading<'_> {
    /// Says whether that was the last event.
    fn take(&mut self, event: &Value) -> Result<bool, Failure> {
        if let Some(error) = event.get("error").filter(|error| !error.is_null()) {
            return Err(Failure::from_event(error));
        }
        let bytes = output_bytes(event.get("delta").unwrap_or(&event["choices"][0]["delta"]));
        let begins_or_ends_a_part =
            ["start", "stop", "added", "done"].iter().any(|end| string(&event["type"]).ends_with(end));
        if bytes > 0 || begins_or_ends_a_part {
            self.progress.set(Instant::now());
        }
        if event["item"]["type"] == "reasoning" || event["content_block"]["type"] == "thinking" {
            self.listener.thinking();
        }
        if let Some(thought) = thought_in(event) {
            self.listener.thought(thought);
        }
        if begins_call(event) {
            self.listener.calling();
        }
        self.listener.output(bytes);
        self.output_bytes += bytes as u64;
        if self.request.max_bytes.is_some_and(|limit| self.output_bytes > limit) {
            let message = format!("the reply went on past its limit of {} tokens", self.request.max_tokens);
            return Err(Failure::new(FailureKind::Overrun, message));
        }
        self.decoder.event(event, self.listener)
    }

    /// From a server that does not stream. All of it is paid for, so its length is no reason to refuse it.
    fn take_whole(mut self, whole: Value) -> Result<Decoded, Failure> {
        if let Some(error) = whole.get("error").filter(|error| !error.is_null()) {
            return Err(Failure::from_event(error));
        }
        self.listener.output(output_bytes(&whole));
        for event in self.decoder.events_of(whole) {
            self.decoder.event(&event, self.listener)?;
        }
        self.finish(true)
    }

    /// `is_closed` if the server has said that no more is coming.
    fn finish(self, is_closed: bool) -> Result<Decoded, Failure> {
        let incomplete = || malformed("the reply ended before it was complete".into());
        let (has_ended, seems_whole) = (self.decoder.has_ended(), is_closed || self.decoder.seems_whole());
        if !has_ended && !seems_whole {
            return Err(incomplete());
        }
        let reply = self
            .decoder
            .finish(&mut CallIds { conversation: self.request.conversation, used: HashSet::new() })?;
        if has_ended {
            return Ok(Decoded { reply, flaw: self.flaw });
        }
        let calls_parse =
            reply.calls.iter().all(|call| serde_json::from_str::<Map<_, _>>(&call.arguments).is_ok());
        if reply.native.is_null() || !calls_parse {
            return Err(incomplete());
        }
        Ok(Decoded { reply, flaw: Some("the reply lacks its last event") })
    }
}

fn malformed(message: String) -> Failure {
    Failure::new(FailureKind::Malformed, message)
}

fn thought_in(event: &Value) -> Option<&str> {
    let chat = &event["choices"][0]["delta"];
    match string(&event["type"]) {
        "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => event["delta"].as_str(),
        "response.reasoning_summary_part.done" => Some("\n"),
        _ => [&event["delta"]["thinking"], &chat["reasoning_content"], &chat["reasoning"]]
            .into_iter()
            .chain([&chat["content"][0]["thinking"][0]["text"]])
            .map(string)
            .find(|thought| !thought.is_empty()),
    }
}

fn begins_call(event: &Value) -> bool {
    event["content_block"]["type"] == "tool_use"
        || event["item"]["type"] == "function_call"
        || event["choices"][0]["delta"]["tool_calls"][0].is_object()
}

/// What the model generated, without labels, signatures, and reasoning that a gateway says twice.
fn output_bytes(value: &Value) -> usize {
    const GENERATED: [&str; 13] = [
        "content",
        "text",
        "thinking",
        "refusal",
        "partial_json",
        "tool_calls",
        "function",
        "function_call",
        "name",
        "arguments",
        "choices",
        "message",
        "output",
    ];
    match value {
        Value::Array(items) => items.iter().map(output_bytes).sum(),
        Value::Object(fields) => {
            let bytes = |key: &str| fields.get(key).map_or(0, output_bytes);
            let reasoning = bytes("reasoning").max(bytes("reasoning_content"));
            reasoning + GENERATED.into_iter().map(bytes).sum::<usize>()
        }
        other => string(other).len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_is_counted_once_however_deep_it_lies() {
        let twice = serde_json::json!({"reasoning": "abc", "reasoning_content": "abc", "content": "d"});
        let nested = (0..100).fold(twice, |inner, _| serde_json::json!({"reasoning": inner}));
        assert_eq!(output_bytes(&nested), 4);
    }
}
