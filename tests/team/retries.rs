//! Errors that no list foresees: what is tried again, and when that ends.

use crate::prelude::*;
use crate::providers::{MODELS, on_each, replaying};

fn refusal(code: u16) -> Reply {
    http_error(code, "invalid_request_error", "computer says no", "")
}

#[test]
fn an_unknown_refusal_of_a_grown_conversation_gets_one_compaction() {
    for code in [400, 413] {
        on_each(&MODELS, vec![bash("seq 3000"), refusal(code), say("my summary")], |project| {
            assert_eq!(project.ok("run go"), "done\n");
            has(project.server.last("lead").opening(), "my summary");
        });
    }
    let project = replaying(MODELS[0], vec![bash("seq 3000"), refusal(400), say("my summary"), refusal(400)]);
    has(&project.fails(1, "run go"), "computer says no");
    assert_eq!(project.server.count(), 4);

    let again = vec![bash("seq 3000"), refusal(400), say("my summary"), bash("seq 3000"), refusal(400)];
    has(&replaying(MODELS[0], again).fails(1, "run go"), "computer says no");

    let project = replaying(MODELS[0], vec![bash("true"), refusal(413)]);
    has(&project.fails(1, "run go"), "computer says no");
    assert_eq!(project.server.count(), 2, "a short one is not compacted");
}

#[test]
fn what_can_never_work_fails_at_once() {
    let event = |event: Value| say("").with(Fault::Body(format!("data: {event}\n\n")));
    let failed = |code| event(json!({"type": "response.failed", "response": {"error": {"code": code}}}));
    let errors = [
        (failed("cyber_policy"), "policy"),
        (failed("misalignment_policy_violation"), "policy"),
        (event(json!({"type": "error", "code": "data_residency_mismatch"})), "policy"),
        (http_error(402, "error", "Payment required", ""), "credit is spent"),
        (http_error(400, "invalid_request_error", "Your credit balance is too low", ""), "credit is spent"),
        (http_error(429, "budget_exceeded", "Budget has been exceeded", ""), "credit is spent"),
        (http_error(429, "tokens", "Request too large for gpt on tokens per min (TPM)", ""), "never fit"),
    ];
    for (error, expected) in errors {
        let project = replaying(MODELS[1], vec![error]);
        has(&project.fails(1, "run go"), expected);
        assert_eq!(project.server.count(), 1, "{expected}");
    }
}

#[test]
fn a_whole_reply_that_keeps_lacking_its_end_is_accepted_and_then_not_paid_for_twice() {
    let replies = [bash("echo first >> ran"), bash("echo second >> ran"), say("answer")];
    on_each(&MODELS, replies.map(|reply| reply.with(Fault::Unfinished)).into(), |project| {
        assert_eq!(project.ok("run go"), "answer\n");
        assert_eq!(project.read("ran"), "second\n");
    });
}

#[test]
fn a_reply_that_keeps_arriving_in_part_is_given_up() {
    let mut half_a_call = say("").with(Fault::Unfinished);
    half_a_call.calls.push(("bash".into(), r#"{"command": "touch ru"#.into()));
    let garbled = say("").with(Fault::Body("data: {\"choi\n\n".into()));
    let replies = vec![
        bash("touch ruined").with(Fault::Cut),
        half_a_call.clone(),
        half_a_call,
        garbled.clone(),
        garbled,
    ];
    on_each(&MODELS, replies, |project| {
        has(&project.fails(1, "run go"), "tried 5 times");
        assert!(!project.root.join("ruined").exists());
    });
}

#[test]
fn an_outage_is_waited_out_and_costs_nothing() {
    let project =
        replaying(MODELS[0], vec![http_error(529, "overloaded_error", "busy", "retry-after-ms: 1"); 25]);
    project.ok("run go");
    assert_eq!(project.json("cost")["requests"], 1);
}

#[test]
fn a_stream_of_nothing_but_pings_is_given_up_on() {
    on_each(&MODELS, vec![say("").with(Fault::Pings)], |project| {
        project.write("team.toml", "stream_timeout = '1s'");
        has(&project.fails(0, "run go"), "fell silent");
        assert!(project.json("cost")["estimated_usd"].as_f64() > Some(0.3));
    });
}

#[test]
fn a_reply_that_outruns_its_limit_is_cut_off() {
    on_each(&MODELS, vec![say("blah ".repeat(2000)).with(Fault::Endless); 9], |project| {
        has(&project.fails(1, "run go"), "past its limit");
        assert_eq!(project.server.count(), 5);
        // 32,000 tokens and then a quarter of the window, at ten dollars a million.
        assert!(project.spent() < 1.1 * (0.32 + 4.0 * 0.5));
    });
}

#[test]
fn thinking_that_ends_in_a_failure_is_booked_though_nobody_counted_it() {
    on_each(&MODELS[..2], vec![say("").with(Fault::ErrorEvent)], |project| {
        project.ok("run go");
        assert!(project.json("cost")["estimated_usd"].as_f64() > Some(0.3));
    });
}

#[test]
fn a_reply_that_a_server_stopped_in_its_own_words_is_no_answer() {
    let stopped = |reason| {
        let event = json!({"choices": [{"delta": {"content": "I will now ed"}, "finish_reason": reason}]});
        vec![say("").with(Fault::Body(format!("data: {event}\n\n")))]
    };
    assert_eq!(replaying("gemini:m", stopped("content_filter: PROHIBITED_CONTENT")).run("run go").code, 3);
    assert_eq!(replaying("gemini:m", stopped("abort")).ok("run go"), "done\n");
    let project = replaying(MODELS[0], vec![say("").stopped("max_tokens"); 9]);
    has(&project.fails(1, "run go"), "nothing to show");
}
