//! What real outside agents do when things go wrong.

use super::*;

fn cost(usd: f64) -> Reply {
    misbehave(
        json!({"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": usd, "currency": "USD"}}}),
    )
}

fn refuse(code: i64, data: Value) -> Reply {
    misbehave(json!({"error": {"code": code, "message": "Internal error", "data": data}}))
}

#[track_caller]
fn completes(project: &Project) {
    project.begin("one");
    project.settle();
    assert_eq!(project.task(1)["status"], "completed");
}

#[test]
fn after_a_kill_in_a_command_it_goes_on_with_its_conversation_and_its_files() {
    for victim in ["member", "agent"] {
        let project = team("worktree", "", in_turn([write("kept", ""), bash(HOLD), complete(1)]));
        project.begin("one");
        project.await_hold();
        signal(if victim == "member" { project.pid("alice") } else { project.agents()[0] }, SIGKILL);
        project.settle();
        assert_eq!(project.methods(), "initialize new prompt initialize load prompt");
        has(&project.prompts()[1], "You were interrupted");
        assert_eq!(project.git("diff --name-only main team/main"), "kept");
    }
}

#[test]
fn a_prompt_that_may_have_been_lost_is_sent_again_and_marked() {
    // The first is in a session that was never prompted, and so cannot be loaded.
    for earlier in [false, true] {
        let project = team("shared", "", |_| say("noted"));
        if earlier {
            project.results();
        }
        project.write("../home/agent/die-at-next-prompt", "");
        project.ok("spawn alice --prompt 'the word is plum'");
        project.settle();
        let request = project.server.last("alice");
        assert_eq!(request.count("the word is plum"), 1);
        has(request.input(), "may be a repeat");
    }
}

#[test]
fn a_conversation_that_it_has_lost_starts_afresh_from_the_journal() {
    let project = team("shared", "", in_turn([bash("echo a finding"), bash(HOLD), complete(1)]));
    project.begin("the subject");
    project.await_hold();
    let session =
        project.agent_log().iter().find_map(|entry| entry["params"]["sessionId"].as_str().map(str::to_owned));
    std::fs::remove_file(project.dir.join("home/agent").join(session.unwrap())).unwrap();
    project.ok("restart alice");
    project.settle();
    assert_eq!(project.methods().replace(" cancel", ""), "initialize new prompt initialize load new prompt");
    ["<identity>You are 'alice'", "the subject", "a finding"]
        .iter()
        .for_each(|fact| has(&project.prompts()[1], fact));
}

#[test]
fn a_call_of_ours_that_a_kill_cuts_off_happens_once_and_it_hears_the_result() {
    let project = team("worktree", "", in_turn([write("made", ""), complete(1)]));
    project.crash_at("land.advanced");
    completes(&project);
    assert!(project.has_crashed());
    assert_eq!(project.git("rev-list --count main..team/main"), "1");
    project.ok("send alice next");
    project.settle();
    has(&project.prompts()[1..].concat(), "Completed task #1");
}

#[test]
fn a_result_that_a_kill_kept_from_it_is_sent_with_the_next_prompt() {
    let project = team("shared", "", in_turn([bash(HOLD), call("read_inbox", json!({}))]));
    project.crash_at("result.journalled");
    project.ok("spawn alice --prompt go");
    project.await_hold();
    project.ok("send alice 'the word is plum'");
    project.end_hold();
    project.settle();
    assert!(project.has_crashed());
    ["may be a repeat", "the word is plum"].iter().for_each(|part| has(&project.prompts()[1], part));
}

#[test]
fn a_kill_as_its_own_command_is_written_down_does_not_report_that_as_failed() {
    let project = team("shared", "", in_turn([bash("true").then(bash(HOLD))]));
    project.crash_at("outside.noted");
    project.begin("one");
    await_that("it is prompted again", || project.prompts().len() > 1);
    assert!(project.has_crashed());
    lacks(&project.prompts()[1], "agent_execute");
}

#[test]
fn an_answer_that_speaks_of_limits_is_an_answer() {
    let answer = say("Our rate limit is 5 a second.")
        .then(misbehave(json!({"result": {"stopReason": "end_turn", "usage": null}})));
    let project = team("shared", "", in_turn([answer]));
    project.results();
    has(&json!(project.mail("user")).to_string(), "Our rate limit");
}

#[test]
fn deaths_with_completed_tasks_between_them_are_not_in_a_row() {
    let replies = (1..=5).flat_map(|task| [misbehave(json!({"exit": "gone"})), complete(task), say("")]);
    let project = team("shared", "", in_turn(Vec::from_iter(replies)));
    (1..5).for_each(|_| drop(project.ok("task add job --for alice")));
    completes(&project);
    assert_eq!(project.task(5)["status"], "completed");
    lacks(&project.ok("logs"), "in a row");
}

#[test]
fn not_being_logged_in_fails_at_once_with_the_remedy() {
    for method in ["session/new", "session/prompt"] {
        let project = team("shared", "", worker).env("AGENT_WANTS_LOGIN_AT", method);
        project.ok("task add one --for alice");
        project.run("spawn alice");
        has(&project.settle_with(3), "not logged in (Authentication required). Log in");
        assert_eq!(project.methods().matches("initialize").count(), 1);
        assert_ne!(project.task(1)["status"], "failed");
    }
}

#[test]
fn a_usage_limit_is_a_wait_with_a_reason() {
    let gives_up = say("exceeded retry limit, last status: 429 Too Many Requests")
        .then(misbehave(json!({"result": {"stopReason": "end_turn", "usage": null}})));
    let limits = [
        refuse(-32603, json!({"errorKind": "rate_limit"})),
        refuse(-32603, json!({"codexErrorInfo": "usageLimitExceeded"})),
        refuse(429, Value::Null),
        gives_up,
    ];
    std::thread::scope(|scope| {
        for limit in limits {
            scope.spawn(|| {
                let project = team("shared", "", in_turn([limit, complete(1)]));
                completes(&project);
                has(
                    &project.read(".team/members/alice/journal.jsonl"),
                    r#""reason":"acp:small is at a usage limit"#,
                );
                assert!(project.task(1)["releases"].as_u64().is_none_or(|count| count == 0));
            });
        }
    });
}

#[test]
fn silence_is_noticed_and_so_is_a_prompt_that_never_ends() {
    let project = team(
        "shared",
        "stream_timeout = '1s'",
        in_turn([stall(), bash("sleep 1.5; touch slow"), complete(1)]),
    );
    completes(&project);
    has(&project.ok("logs"), "it was silent for 1s");
    assert!(project.root.join("slow").exists(), "a tool may be silent");

    let project = team("shared", "", in_turn([bash("sleep 600"), complete(1)]));
    project.append("team.toml", "prompt_timeout = '1s'");
    completes(&project);
    has(&project.ok("logs"), "`prompt_timeout` raises that");
}

#[test]
fn one_that_keeps_dying_is_given_up_with_its_last_words() {
    let project = team("shared", "", |request| match request.member.as_str() {
        "alice" => misbehave(json!({"exit": "out of \u{1b}[31mmemory"})),
        _ => say("done"),
    });
    project.begin("one");
    let reasons = project.settle_with(3);
    has(&reasons, "failed 5 times in a row: it ended (out of");
    lacks(&reasons, "\u{1b}");
}

#[test]
fn nonsense_and_requests_that_we_do_not_offer_do_no_harm() {
    let lines = [
        "[]",
        "{}",
        r#"{"id": 999, "result": 1}"#,
        r#"{"method": "session/update", "params": {"update": {"sessionUpdate": "tool_call"}}}"#,
    ];
    let nonsense = lines.iter().fold(say(""), |reply, line| reply.then(misbehave(json!({"print": line}))));
    let script = alice([nonsense, misbehave(json!({"request": "fs/read_text_file"})), complete(1)]);
    let project = team("shared", "", script);
    completes(&project);
    has(project.server.last("alice").results()[4], "-32601");
    assert_eq!(project.methods(), "initialize new prompt");
}

#[test]
fn what_it_calls_after_its_turn_is_not_run() {
    let late = json!({"tool": "task_create", "arguments": {"subject": "unasked"}});
    let project = team("shared", "", in_turn([misbehave(json!({"afterthought": late}))]));
    project.results();
    project.write("../home/agent/think", "");
    await_that("it has asked leave", || project.agent_log().iter().any(|entry| !entry["leave"].is_null()));
    has(&json!(project.agent_log()).to_string(), "your turn is over");
    assert_eq!(project.methods(), "initialize new prompt cancel");
    assert_eq!(project.task(1), Value::Null);
}

#[test]
fn a_prompt_that_ends_at_a_limit_goes_on_and_a_refusal_does_not() {
    let ends = |reason| misbehave(json!({"result": {"stopReason": reason}}));
    completes(&team("shared", "", in_turn([ends("max_tokens"), ends("max_turn_requests"), complete(1)])));
    let project = team("shared", "", in_turn([ends("refusal")]));
    project.ok("spawn alice --prompt go");
    project.run("wait --timeout 3m");
    has(&json!(project.mail("user")).to_string(), "acp:small refused to go on");
    assert_eq!(project.prompts().len(), 1);
}

#[test]
fn its_running_cost_is_booked_across_a_kill_and_the_budget_stops_it() {
    let script = in_turn([
        cost(0.25),
        cost(0.5).then(bash(HOLD)),
        cost(0.125),
        cost(0.625).then(bash("sleep 600")),
        complete(1),
    ]);
    let project = team("shared", "budget.usd = 1", script);
    project.begin("one");
    project.await_hold();
    await_that("it is booked", || project.json("cost")["usd"] == 0.5);
    signal(project.pid("alice"), SIGKILL);
    has(&project.settle_with(4), "budget");
    assert_eq!(project.json("cost")["usd"], 1.125);
    project.await_no_agent();
    project.ok("budget 2");
    project.settle();
}

#[test]
fn one_that_reports_no_cost_is_bounded_by_its_rounds() {
    let project =
        team(
            "shared",
            "max_rounds = 5",
            |request| if request.member == "alice" { bash("true") } else { say("done") },
        );
    project.ok("spawn alice --prompt go");
    project.run("wait --timeout 3m");
    has(&json!(project.mail("user")).to_string(), "max_rounds");
    assert!(project.server.from("alice").len() < 30);
}

#[test]
fn mail_that_waits_after_a_kill_does_not_make_it_forget_its_work() {
    let project = team("shared", "", in_turn([write("kept", ""), bash(HOLD), complete(1)]));
    project.begin("one");
    project.await_hold();
    project.ok("down");
    project.ok("send alice 'by the way'");
    project.ok("run");
    ["then go on with whatever is still yours", "by the way"]
        .iter()
        .for_each(|part| has(&project.prompts()[1], part));
}

#[test]
fn a_prompt_that_the_user_stopped_is_marked_so_when_it_is_sent_again() {
    let project = team("shared", "", in_turn([bash(HOLD)]));
    project.ok("spawn alice --prompt 'drop the table'");
    project.await_hold();
    project.ok("interrupt alice");
    project.await_no_agent();
    project.ok("send alice 'say hello'");
    project.settle();
    let prompt = project.prompts().pop().unwrap();
    let at = |part| prompt.find(part).expect(&prompt);
    assert!(
        at("drop the table") < at("The user stopped you here")
            && at("The user stopped you here") < at("say hello")
    );
    lacks(&prompt, "then go on");
}

#[test]
fn an_answer_that_a_limit_cuts_off_is_not_taken_for_the_answer() {
    for reason in ["max_tokens", "max_turn_requests", "cancelled"] {
        let cut = say("half an ans").then(misbehave(json!({"result": {"stopReason": reason}})));
        let project = team("shared", "", in_turn([cut, say("the whole answer")]));
        project.results();
        assert_eq!(project.mail("user").last().unwrap()["content"], "the whole answer");
    }
}

#[test]
fn a_budget_that_runs_out_during_a_retry_wait_needs_the_user() {
    let project = team("shared", "", |_| refuse(429, Value::Null));
    project.begin("one");
    await_that("alice waits", || project.read(".team/members/alice/journal.jsonl").contains("usage limit"));
    project.ok("budget 0");
    project.settle_with(4);
    assert!(project.events("needs_user").iter().any(|event| event["member"] == "alice"));
}
