//! Recorded and odd streams, cut up in every way.

use std::path::Path;

use super::*;
use crate::model::{Conversation, StopReason, Usage};

#[derive(Default)]
struct Heard(String, Usage);

impl Listener for Heard {
    fn text(&mut self, text: &str) {
        self.0 += text;
    }

    fn accepted(&mut self) {}

    fn thinking(&mut self) {}

    fn warn(&mut self, _: &str) {}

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
    let bytes = futures_util::stream::iter(chunks.into_iter().map(Ok));
    let mut heard = Heard::default();
    let conversation = Conversation::default();
    let request = Request { conversation: &conversation, max_tokens: 1000, max_bytes: None, effort: None };
    let decoding =
        decode(decoder(wire, &Dialect::default()), bytes, &request, Duration::from_secs(300), &mut heard);
    let decoded = futures_util::FutureExt::now_or_never(decoding).unwrap();
    (decoded.map(|decoded| decoded.reply), heard)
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
        for size in [1, 2, 3].into_iter().chain(std::iter::repeat_with(|| random.usize(4..700)).take(20)) {
            let cut = parse(name, bytes.chunks(size).collect()).0.unwrap();
            assert_eq!(
                (&cut.text, &cut.calls, &cut.native),
                (&whole.text, &whole.calls, &whole.native),
                "{path:?} in {size}s"
            );
        }
        let half = parse(name, vec![&bytes[..bytes.len() / 3]]).0;
        assert_eq!(half.unwrap_err().kind, FailureKind::Malformed, "{path:?}");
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
    assert_eq!(sort("llama-server/openai-error-context-overflow.json", 400).kind, FailureKind::Overflow);
    assert_eq!(
        sort("llama-server/anthropic-error-loading.json", 503).kind,
        FailureKind::Outage { wait: None }
    );
    let unknown = sort("ollama/anthropic-error-unknown-model.json", 404);
    assert!(unknown.kind == FailureKind::Fatal && unknown.message.contains("not found"));
    let no_tools = sort("ollama/openai-error-no-tool-support.json", 400);
    assert!(no_tools.kind == FailureKind::Refused && no_tools.message.contains("does not support tools"));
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
