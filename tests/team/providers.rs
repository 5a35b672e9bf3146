//! One conformance suite, run against every provider that we name, each at its own address.

use std::sync::Mutex;

use crate::prelude::*;

/// One for each wire format.
pub const MODELS: [&str; 3] =
    ["anthropic:claude-sonnet-5-6", "openai:gpt-6.2-sol", "openai-chat:gpt-6.2-sol"];
const OTHERS: [&str; 5] = [
    "openrouter:anthropic/claude-sonnet-5.6",
    "gemini:gemini-flash-latest",
    "deepseek:deepseek-v4-pro",
    "groq:openai/gpt-oss-120b",
    "mistral:mistral-large-latest",
];

/// A model that gives these replies in order, whatever it is asked. Only its provider's key is set.
pub fn replaying(model: &str, replies: Vec<Reply>) -> Project {
    let replies = Mutex::new(replies.into_iter());
    let project =
        Project::new(move |_| replies.lock().unwrap().next().unwrap_or_else(|| say("done"))).hosted();
    let variable = format!("{}_API_KEY", model.split([':', '-']).next().unwrap().to_uppercase());
    project.env(&variable, KEY).env("MODEL_ID", model).settings("effort = 'high'")
}

pub fn on_each(models: &[&str], replies: Vec<Reply>, check: impl Fn(&Project) + Sync) {
    std::thread::scope(|scope| {
        for model in models {
            let thread = std::thread::Builder::new().name((*model).into());
            thread.spawn_scoped(scope, || check(&replaying(model, replies.clone()))).unwrap();
        }
    });
}

fn on_every_provider(replies: Vec<Reply>, check: impl Fn(&Project) + Sync) {
    on_each(&[&MODELS[..], &OTHERS].concat(), replies, check);
}

#[test]
fn parallel_calls_and_thinking_go_back_unchanged() {
    on_every_provider(
        vec![say("é 日本").then(write("a", "1")).then(write("b", "2")), bash("cat a b")],
        |project| {
            assert_eq!(project.ok("run go"), "done\n");
            let requests = project.server.requests();
            has(requests[2].result(), "12");
            assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
            let body = requests[2].body.to_string();
            assert_eq!(requests[2].key(), KEY);
            // What each Chat Completions server wants back is in its profile.
            let expected: &[&str] = match requests[2].wire {
                Wire::Messages => &["\"signature\"", "\"effort\":\"high\"", "cache_control"],
                Wire::Responses => &["sealed", "\"effort\":\"high\"", "prompt_cache_key"],
                Wire::Chat => &["\"reasoning_effort\""],
            };
            for part in expected {
                has(&body, part);
            }
            let cost = project.json("cost");
            assert_eq!(cost["output_tokens"], 60);
            assert!(cost["usd"].as_f64() > Some(0.0) && cost["cached_tokens"].as_u64() > Some(0), "{cost}");
            assert_eq!(cost["estimated_usd"], 0.0);
            assert_eq!(
                cost["input_tokens"],
                json!(requests.iter().map(|request| request.bytes / 4).sum::<usize>())
            );
        },
    );
}

#[test]
fn mail_that_comes_during_a_call_follows_its_result() {
    on_every_provider(
        vec![bash(r#"echo '{"content":"one more thing"}' >> .team/inbox/lead.jsonl"#)],
        |project| {
            project.ok("run go --permissions full");
            let requests = project.server.requests();
            has(requests[1].input(), "one more thing");
            project.ok("run again --permissions full");
            assert!(project.server.last("lead").extends(&requests[1]));
        },
    );
}

#[test]
fn one_key_is_enough_to_pick_a_model_and_no_command_gets_it() {
    on_every_provider(vec![bash("env | grep -c API_KEY")], |project| {
        assert_eq!(
            finish(project.command("run go").env_remove("MODEL_ID").spawn().unwrap()).stdout,
            "done\n"
        );
        assert!(project.server.last("lead").result().starts_with("0\n"));
    });
}

#[test]
fn transient_faults_are_retried_and_half_replies_never_run() {
    let ruin = || bash("touch ruined");
    let faults = [
        http_error(429, "rate_limit_error", "slow down", "retry-after-ms: 20"),
        http_error(500, "api_error", "oops", ""),
        http_error(529, "overloaded_error", "busy", ""),
        http_error(400, "api_error", "odd", "x-should-retry: true"),
        ruin().with(Fault::ErrorEvent),
        ruin().with(Fault::Cut),
    ];
    // A good reply after each keeps the backoff short.
    on_every_provider(
        faults.into_iter().flat_map(|fault| [fault, call("task_list", json!({}))]).collect(),
        |project| {
            assert_eq!(project.ok("run go"), "done\n");
            assert_eq!(project.server.count(), 13);
            assert_eq!(project.server.last("lead").replies(), 6);
            assert!(!project.root.join("ruined").exists());
        },
    );
}

#[test]
fn a_silent_stream_is_given_up_on() {
    on_every_provider(vec![bash("touch ruined").with(Fault::Silence)], |project| {
        project.write("team.toml", "stream_timeout = '1s'");
        has(&project.fails(0, "run go"), "fell silent");
        assert!(!project.root.join("ruined").exists());
    });
}

#[test]
fn a_call_cut_off_by_max_tokens_is_never_run() {
    on_every_provider(
        vec![
            say("so far").then(bash("touch ruined")).stopped("max_tokens"),
            bash("touch ruined").stopped("max_tokens"),
        ],
        |project| {
            project.ok("run go");
            assert_eq!(project.server.last("lead").count("output limit"), 2);
            assert!(!project.root.join("ruined").exists());
        },
    );
}

#[test]
fn an_empty_reply_is_nudged_and_a_refusal_is_reported() {
    on_every_provider(vec![say(""), bash("touch ruined").stopped("refusal"), say(""), say(" ")], |project| {
        let run = project.run("run go");
        assert_eq!(run.code, 3);
        assert!(!project.root.join("ruined").exists());
        has(&run.stdout, "not that");
        has(project.server.last("lead").input(), "was empty");
        project.ok("run again");
        assert_eq!(project.server.count(), 4);
    });
}

#[test]
fn bad_calls_get_errors_that_the_model_can_act_on() {
    let mut reply = call("no such.tool", json!({}))
        .and("read_file", json!({"path": {"name": "x"}}))
        .and("claim_task", json!({}))
        .and("bash", json!([1]));
    reply.calls.push(("bash".into(), "{\"command\": ".into()));
    on_every_provider(vec![reply], |project| {
        project.ok("run go");
        let expected = [
            "Your tools: bash",
            "path: invalid type",
            "missing field `task_id`",
            "must be a JSON object",
            "not valid JSON",
        ];
        let request = project.server.last("lead");
        assert_eq!(request.results().len(), 5);
        for (result, expected) in request.results().iter().zip(expected) {
            has(result, expected);
        }
    });
}

#[test]
fn a_bad_key_or_a_spent_quota_fails_at_once() {
    for (error, expected) in [
        (http_error(401, "authentication_error", "invalid key", ""), "invalid key"),
        (http_error(429, "insufficient_quota", "pay up", ""), "pay up"),
    ] {
        on_every_provider(vec![error.clone(), error], |project| {
            project.ok("spawn alice --prompt go");
            project.settle_with(3);
            has(&project.read(".team/inbox/user.jsonl"), expected);
            has(text(&project.await_status("alice", "failed")["reason"]), expected);
            project.ok("down");
            has(&project.fails(1, "run go"), expected);
            assert_eq!(project.server.count(), 2);
            assert_eq!(project.run("run").stdout, "done\n");
        });
    }
}

#[test]
fn an_overflow_compacts() {
    let overflow = http_error(400, "invalid_request_error", "prompt is too long", "");
    on_every_provider(vec![call("task_list", json!({})), overflow, say("my summary")], |project| {
        project.ok("run 'the goal'");
        let requests = project.server.requests();
        assert!(requests[2].is_compaction());
        for part in ["<identity>", "my summary", "the goal"] {
            has(requests[3].opening(), part);
        }
    });
}

#[test]
fn stale_thinking_is_dropped() {
    let list = || call("task_list", json!({}));
    let stale = http_error(400, "invalid_request_error", "block is bound to a different conversation", "");
    on_each(&MODELS, vec![list(), stale], |project| {
        project.ok("run 'the goal'");
        let requests = project.server.requests();
        let last = requests[2].body.to_string();
        assert!(!last.contains("\"signature\""));
        assert!(!last.contains("sealed"));
        assert_eq!(requests[2].replies(), 1);
    });
}

#[test]
fn anthropics_other_stop_reasons_are_handled() {
    let ruin = |reason| bash("touch ruined").stopped(reason);
    let replies = vec![
        say("a").stopped("pause_turn"),
        ruin("schema_enforcement_failed"),
        ruin("model_context_window_exceeded"),
        say("summary"),
        ruin("something_new"),
    ];
    let project = replaying(MODELS[0], replies);
    has(&project.run("run go").stdout, "something_new");
    let requests = project.server.requests();
    assert_eq!(requests[1].items.last(), Some(&Item::Assistant));
    assert_eq!(requests[2].body, requests[1].body);
    assert!(requests[3].is_compaction());
    assert!(!project.root.join("ruined").exists());
}

#[test]
fn an_endpoint_that_has_never_answered_fails_after_three_tries() {
    // Bound but not listening, so the port is ours and refuses.
    let socket = nix::sys::socket::socket(
        nix::sys::socket::AddressFamily::Inet,
        nix::sys::socket::SockType::Stream,
        nix::sys::socket::SockFlag::SOCK_CLOEXEC,
        None,
    )
    .unwrap();
    let fd = std::os::fd::AsRawFd::as_raw_fd(&socket);
    nix::sys::socket::bind(fd, &nix::sys::socket::SockaddrIn::new(127, 0, 0, 1, 0)).unwrap();
    let port = nix::sys::socket::getsockname::<nix::sys::socket::SockaddrIn>(fd).unwrap().port();
    let project = Project::new(worker).env("ANTHROPIC_BASE_URL", &format!("http://127.0.0.1:{port}"));
    has(&project.fails(1, "run go"), "never answered");
    let ledger = std::fs::read_dir(project.dir.join("home/.local/state/team-lead"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("ledger.jsonl");
    assert_eq!(
        project.lines(ledger.to_str().unwrap()).iter().filter(|line| line["record"] == "spent").count(),
        3
    );
}

#[test]
fn one_retry_after_makes_everybody_with_that_key_wait() {
    let project =
        replaying(MODELS[0], vec![http_error(429, "rate_limit_error", "slow down", "retry-after: 600")]);
    let project = project.env("OPENAI_API_KEY", KEY);
    project.ok("spawn alice --prompt go");
    has(text(&project.await_status("alice", "waiting")["reason"]), "slow down");
    project.ok("spawn bob --prompt go");
    has(text(&project.await_status("bob", "waiting")["reason"]), "asked the team to wait");
    project.ok(&format!("spawn carol --prompt go --model {}", MODELS[1]));
    project.await_requests("carol", 1);
    project.fails(124, "wait --timeout 0.1");
    assert_eq!(project.server.count(), 2);

    project.ok("down");
    project.env("ANTHROPIC_API_KEY", "sk-another-0123").ok("run --timeout 1m");
}

#[test]
fn an_option_that_a_compatible_server_refuses_is_left_out() {
    let project = Project::new(|request| {
        match ["max_completion_tokens", "prompt_cache_key"].iter().find(|key| request.body.get(key).is_some())
        {
            Some(key) => http_error(400, "invalid_request_error", &format!("Unknown name \"{key}\""), ""),
            None => say("done"),
        }
    });
    project.ok("run go --model openai-chat:local");
    assert!(project.server.last("lead").body["max_tokens"].is_u64());
}

#[test]
fn a_member_restarted_on_another_provider_compacts_first() {
    let project = replaying(MODELS[0], vec![bash("echo remember-this")]).env("OPENAI_API_KEY", KEY);
    project.ok("spawn alice --prompt go");
    project.settle();
    project.ok(&format!("restart alice --model {}", MODELS[1]));
    project.ok("send alice next");
    project.settle();
    let requests = project.server.from("alice");
    assert_eq!(requests[2].wire, Wire::Responses);
    assert!(requests[2].is_compaction());
    assert!(requests[2].count("remember-this") > 0);
    assert_eq!(requests[3].count("\nnext\n"), 1);
    assert_eq!(requests.len(), 4);
}

#[test]
fn a_running_ollama_is_used_and_its_small_window_is_found() {
    let project = Project::new(worker).without("ANTHROPIC_API_KEY");
    has(&project.fails(2, "run go"), "ANTHROPIC_API_KEY");
    has(&project.fails(2, "run go --model openai:gpt-6-luna"), "OPENAI_API_KEY");
    assert!(!project.root.join(".team").exists());
    let pages = [
        ("/v1/models", json!({"data": [{"id": "embed-x"}, {"id": "qwen:7b"}]})),
        ("/api/show", json!({"parameters": "num_ctx   4096"})),
    ];
    project.server.state.pages.lock().unwrap().extend(pages);
    has(&project.fails(0, "run go"), "only 4096 tokens");
    assert_eq!(project.server.last("lead").body["model"], "qwen:7b");
    assert_eq!(project.server.last("lead").body["max_tokens"], 1024);
}

#[test]
fn the_strict_server_refuses_a_changed_prefix_and_an_unpaired_call() {
    let project = replaying(MODELS[0], vec![call("task_list", json!({}))]);
    project.ok("run original");
    let journal = project.read(".team/members/lead/journal.jsonl");
    project.write(
        ".team/members/lead/journal.jsonl",
        journal.replace("original", "tampered").replace("\"call_id\":\"id", "\"call_id\":\"lost"),
    );
    project.fails(1, "run again");
    let refusals = std::mem::take(&mut *project.server.state.refusals.lock().unwrap());
    has(&refusals[0], "bound to a different conversation");
    has(&refusals[1], "orphan");
}
