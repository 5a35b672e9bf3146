//! What only some accounts and gateways need, and a client has to learn from their refusals.

use std::sync::atomic::Ordering::SeqCst;

use crate::prelude::*;
use crate::providers::replaying;

fn two_calls() -> Vec<Reply> {
    vec![call("task_list", json!({})); 2]
}

#[test]
fn claude_is_cached_through_any_gateway() {
    let ways = [
        ("openai-chat:anthropic/claude-sonnet-5.6", KEY),
        ("openai:anthropic/claude-sonnet-5.6", KEY),
        ("openai-chat:claude-sonnet-5-6", "for-bedrock"),
        ("anthropic:claude-sonnet-5-6", "for-bedrock"),
        ("anthropic:us.anthropic.claude-sonnet-5-6", "for-bedrock"),
    ];
    for (model, key) in ways {
        let project = scripted(two_calls()).env("ANTHROPIC_API_KEY", key).env("OPENAI_API_KEY", key);
        project.ok(&format!("run go --model {model}"));
        let requests = project.server.requests();
        assert!(requests.iter().all(|request| request.asks_for_caching()), "{model}");
        assert!(
            requests[0].wire != Wire::Messages
                || requests[0].body["system"][0].get("cache_control").is_some()
        );
        assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])), "{model}");
        assert!(project.server.state.lessons.load(SeqCst) <= 1, "{model}");
    }
}

#[test]
fn reasoning_is_turned_off_only_when_the_server_asks_and_the_user_is_told() {
    let project = replaying("openai-chat:gpt-5.2", two_calls());
    project.ok("run go");
    assert_eq!(project.server.last("lead").body["reasoning_effort"], "high");

    let project = replaying("openai-chat:gpt-6.2-sol", two_calls());
    has(&project.fails(0, "run go"), "reasoning turned off");
    assert_eq!(project.server.state.lessons.load(SeqCst), 1);

    has(&replaying("openai-chat:gpt-6.3-astra", Vec::new()).fails(1, "run go"), "Use openai:gpt-6.3-astra");
}

#[test]
fn an_unverified_organisation_loses_the_summary_and_keeps_its_effort() {
    let project = replaying("openai:gpt-6.2-sol", two_calls()).env("OPENAI_API_KEY", "sk-unverified");
    project.ok("run go");
    assert_eq!(project.server.last("lead").body["reasoning"], json!({"effort": "high"}));
}

#[test]
fn a_limit_that_is_too_high_is_lowered_under_its_own_name() {
    let project = Project::new(|request| match request.body["max_completion_tokens"].as_u64() {
        Some(..=8192) => say("done"),
        _ => http_error(
            400,
            "invalid_request_error",
            "`max_completion_tokens` must be less than or equal to `8192`",
            "",
        ),
    });
    project.ok("run go --model openai-chat:m");
}

#[test]
fn the_error_that_a_gateway_wraps_is_shown() {
    let raw = json!({"type": "error", "error": {"message": "tools.3: bad schema"}}).to_string();
    let error = json!({"code": 400, "message": "Provider returned error", "metadata": {"raw": raw, "provider_name": "Google"}});
    let in_stream = Fault::Body(format!(": OPENROUTER PROCESSING\n\ndata: {}\n\n", json!({"error": error})));
    for fault in [Fault::Status { code: 400, error, header: "" }, in_stream] {
        let project = replaying("openrouter:m", vec![say("").with(fault)]);
        has(&project.fails(1, "run go"), "Google said: tools.3: bad schema");
    }
}

#[test]
fn a_server_that_does_not_stream_is_understood() {
    let message = json!({"role": "assistant", "content": [{"type": "output_text", "text": "whole"}], "type": "message"});
    let bodies = [
        json!({"content": [{"type": "text", "text": "whole"}], "stop_reason": "end_turn", "usage": {"input_tokens": 9, "output_tokens": 7}}),
        json!({"status": "completed", "error": null, "output": [message], "usage": {"input_tokens": 9, "output_tokens": 7}}),
        json!({"choices": [{"message": {"content": "whole"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "completion_tokens": 7}}),
    ];
    for (model, body) in crate::providers::MODELS.into_iter().zip(bodies) {
        let project = replaying(model, vec![say("").with(Fault::Body(body.to_string()))]);
        assert_eq!(project.ok("run go"), "whole\n");
        assert_eq!(project.json("cost")["output_tokens"], 7);
    }
}
