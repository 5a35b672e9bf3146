//! The three wire formats, and the way from the bytes of a stream to a reply in any of them.

pub(super) mod chat;
mod decoder;
#[cfg(test)]
mod encoding_tests;
pub(super) mod messages;
pub(super) mod responses;

use std::collections::HashSet;

use futures_util::{Stream, StreamExt};
use serde_json::Value;

use super::{Conversation, Failure, Listener, Reply};
use crate::config::Wire;
use crate::os::fs::MIB;
use decoder::{CallIds, Decoder, string};

/// Far more than the longest reply, even with an event around each token.
const MAX_STREAM_BYTES: usize = 96 * MIB;

pub(super) async fn decode<B: AsRef<[u8]>, E: std::fmt::Display>(
    wire: Wire,
    model: &str,
    bytes: impl Stream<Item = Result<B, E>>,
    conversation: &Conversation,
    listener: &mut dyn Listener,
) -> Result<Reply, Failure> {
    let mut decoder: Box<dyn Decoder> = match wire {
        Wire::Messages => Box::<messages::MessagesDecoder>::default(),
        Wire::Responses => Box::<responses::ResponsesDecoder>::default(),
        Wire::Chat => Box::new(chat::ChatDecoder::new(model)),
    };
    let mut total = 0;
    let bytes = bytes.map(|chunk| {
        let chunk = chunk.map_err(|error| std::io::Error::other(format!("{error:#}")))?;
        total += chunk.as_ref().len();
        if total > MAX_STREAM_BYTES {
            Err(std::io::Error::other("it does not end"))
        } else {
            Ok(std::io::Cursor::new(chunk))
        }
    });
    let mut events = std::pin::pin!(sse_stream::SseByteStream::new(bytes));
    while let Some(event) = events.next().await {
        let event = event.map_err(|error| Failure::transient(format!("the reply broke off: {error}")))?;
        let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { continue };
        if data.trim() == "[DONE]" {
            break;
        }
        let event: Value = serde_json::from_str(&data)
            .map_err(|error| Failure::transient(format!("the reply is not JSON: {error}")))?;
        if let Some(error) = event.get("error").filter(|error| !error.is_null()) {
            return Err(Failure::from_event(error));
        }
        listener.output(string_bytes(event.get("delta").unwrap_or(&event["choices"][0]["delta"])));
        if decoder.event(&event, listener)? {
            break;
        }
    }
    let reply = decoder.finish(&mut CallIds { conversation, used: HashSet::new() });
    reply.unwrap_or_else(|| Err(Failure::transient("the reply ended before it was complete")))
}

fn string_bytes(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(string_bytes).sum(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !matches!(key.as_str(), "type" | "role" | "signature"))
            .map(|(_, value)| string_bytes(value))
            .sum(),
        other => string(other).len(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::model::{StopReason, Usage};

    #[derive(Default)]
    struct Heard(String, Usage);

    impl Listener for Heard {
        fn text(&mut self, text: &str) {
            self.0 += text;
        }

        fn output(&mut self, _: usize) {}

        fn usage(&mut self, usage: Usage) {
            self.1 = usage;
        }
    }

    fn fixtures() -> std::path::PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/streams")
    }

    fn parse(name: &str, chunks: Vec<&[u8]>) -> (Result<Reply, Failure>, Heard) {
        let wire = if name.contains("anthropic") { Wire::Messages } else { Wire::Chat };
        let bytes = futures_util::stream::iter(chunks.into_iter().map(Ok::<_, String>));
        let mut heard = Heard::default();
        let conversation = Conversation::default();
        let reply =
            futures_util::FutureExt::now_or_never(decode(wire, "model", bytes, &conversation, &mut heard));
        (reply.unwrap(), heard)
    }

    #[test]
    fn recorded_streams_parse_however_they_are_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut streams = 0;
        for entry in ["ollama", "llama-server"]
            .iter()
            .flat_map(|server| std::fs::read_dir(fixtures().join(server)).unwrap())
        {
            let path = entry.unwrap().path();
            let name = path.file_name().unwrap().to_str().unwrap();
            if !name.ends_with(".sse") {
                continue;
            }
            streams += 1;
            let bytes = std::fs::read(&path).unwrap();
            let (whole, heard) = parse(name, vec![&bytes]);
            let whole = whole.unwrap();
            assert!(heard.1.input > 0 && heard.1.output > 0, "{path:?}");
            assert_eq!(heard.0, whole.text, "{path:?}");
            match name {
                _ if name.contains("cut-by-max") => {
                    assert_eq!((&whole.stop, whole.calls.len()), (&StopReason::MaxTokens, 0))
                }
                _ if name.contains("parallel") => assert!(whole.calls.len() >= 2, "{path:?}"),
                _ if name.contains("tool-call") => assert_eq!(whole.calls[0].name, "read_file", "{path:?}"),
                _ => assert!(!whole.text.is_empty() && whole.calls.is_empty(), "{path:?}"),
            }
            assert!(
                whole
                    .calls
                    .iter()
                    .all(|call| serde_json::from_str::<Value>(&call.arguments).unwrap().is_object())
            );
            for size in [1, 2, 3].into_iter().chain(std::iter::repeat_with(|| random.usize(4..700)).take(20))
            {
                let cut = parse(name, bytes.chunks(size).collect()).0.unwrap();
                assert_eq!(
                    (&cut.text, &cut.calls, &cut.native),
                    (&whole.text, &whole.calls, &whole.native),
                    "{path:?} in {size}s"
                );
            }
            let half = parse(name, vec![&bytes[..bytes.len() / 3]]).0;
            assert!(matches!(half, Err(Failure::Transient { .. })), "{path:?}");
        }
        assert_eq!(streams, 13);
    }

    #[test]
    fn recorded_errors_are_sorted() {
        let sort = |file, status| {
            Failure::from_status(
                reqwest::StatusCode::from_u16(status).unwrap(),
                &Default::default(),
                &std::fs::read_to_string(fixtures().join(file)).unwrap(),
            )
        };
        assert!(matches!(sort("llama-server/openai-error-context-overflow.json", 400), Failure::Overflow(_)));
        assert!(matches!(sort("llama-server/anthropic-error-loading.json", 503), Failure::Transient { .. }));
        assert!(
            matches!(sort("ollama/anthropic-error-unknown-model.json", 404), Failure::Fatal { message, .. } if message.contains("not found"))
        );
        assert!(
            matches!(sort("ollama/openai-error-no-tool-support.json", 400), Failure::Fatal { message, .. } if message.contains("does not support tools"))
        );
    }

    #[test]
    fn the_quirks_of_compatible_servers_are_absorbed() {
        let stream = r#": PROCESSING

data:{"choices":[{"delta":{"reasoning_content":"h","tool_calls":[{"index":0,"id":"a","function":{"name":"one","arguments":{"x":1}},"extra_content":{"sig":"s"}}]}}]}

data:{"choices":[{"delta":{"reasoning_content":"m","tool_calls":[{"index":0,"id":"b","function":{"name":"two","arguments":"{"}}]}}]}

data:{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"}"}},{"function":{"name":"three"}}]},"finish_reason":"stop"}]}

"#;
        let reply = parse("openai", vec![stream.as_bytes()]).0.unwrap();
        let calls: Vec<_> =
            reply.calls.iter().map(|call| (call.name.as_str(), call.arguments.as_str())).collect();
        assert_eq!(calls, [("one", r#"{"x":1}"#), ("two", "{}"), ("three", "{}")]);
        assert_eq!(reply.native["tool_calls"][2]["id"], reply.calls[2].id);
        assert_eq!(reply.native["tool_calls"][0]["extra_content"]["sig"], "s");
        assert_eq!(reply.native["reasoning_content"], "hm");
    }
}
