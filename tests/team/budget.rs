use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::prelude::*;

/// Goes on for ever, and uses every output token that it is allowed.
fn spendthrift(request: &Request) -> Reply {
    Reply {
        usage: Some((2000, request.body["max_tokens"].as_u64().unwrap())),
        ..call("task_list", json!({}))
    }
}

#[test]
fn eight_members_race_for_the_last_dollar_and_a_raise_resumes_them() {
    let project = Project::new(spendthrift).settings("[budget]\nusd = 1");
    for n in 0..8 {
        project.ok(&format!("spawn m{n}"));
    }
    project.ok("broadcast go");
    has(&project.settle_with(4), "team-lead budget");
    assert!((0.9..=1.0).contains(&project.spent()), "{}", project.spent());
    let requests = project.server.count();
    project.ok("down");
    project.fails(4, "run");
    assert_eq!(project.server.count(), requests, "the count survives a restart");
    project.ok("up --detach");
    project.ok("budget 2");
    project.settle_with(4);
    assert!((1.9..=2.0).contains(&project.spent()), "{}", project.spent());
    project.ok("down");
    assert_eq!(project.json("cost --reset")["usd"], 0.0);
}

#[test]
fn a_reservation_makes_others_wait_and_dies_with_its_process() {
    let project = Project::new(|request| if request.member == "alice" { stall() } else { say("done") })
        .settings("[budget]\nusd = 0.5");
    project.ok("spawn alice --prompt go");
    project.await_requests("alice", 1);
    project.ok("spawn bob --prompt go");
    project.fails(124, "wait --timeout 0.2");
    assert_eq!(project.server.count(), 1);
    project.ok("kill alice");
    project.await_requests("bob", 1);
}

#[test]
fn a_members_own_budget_and_a_token_budget_hold() {
    let project =
        Project::new(|request| if request.member == "bob" { say("done") } else { spendthrift(request) });
    let project =
        project.settings("[[members]]\nname = 'alice'\nbudget = { usd = 0.2 }\n[budget]\ntokens = 100_000");
    project.ok("spawn alice --prompt go");
    has(&project.settle_with(4), "budget of alice");
    assert!(project.spent() <= 0.2);
    project.ok("spawn bob --prompt go");
    project.await_requests("bob", 1);
    project.ok("spawn carol --prompt go --model anthropic:unheard-of");
    project.settle_with(4);
    let cost = project.json("cost");
    let warning = project.run("cost").stderr;
    assert!(
        (90_000..=100_000)
            .contains(&(cost["input_tokens"].as_u64().unwrap() + cost["output_tokens"].as_u64().unwrap())),
        "{cost}"
    );
    assert_eq!(cost["members"][2]["usd"], Value::Null);
    has(&warning, "only a token budget applies");
}

#[test]
fn cost_is_by_member_and_by_task_and_a_new_goal_starts_it_again() {
    let project = Project::new(|request| Reply { usage: Some((1_000_000, 1000)), ..worker(request) });
    let project = project.settings("model = 'anthropic:mine'\ncontext_tokens = 9_000_000\n[prices.mine]\ninput = 1\ncache_read = 0.5\noutput = 250");
    project.ok("task add one");
    project.ok("spawn alice");
    project.settle();
    let cost = project.json("cost");
    assert_eq!(
        [&cost["usd"], &cost["members"][0]["usd"], &cost["tasks"][0]["usd"], &cost["cached_tokens"]],
        [&json!(1.0), &json!(1.0), &json!(1.0), &json!(500_000)]
    );
    project.ok("run go");
    assert_eq!(project.spent(), 1.0);
}

fn thanker(request: &Request) -> Reply {
    let other = if request.member == "alice" { "bob" } else { "alice" };
    if request.news().is_empty() {
        say("done")
    } else {
        call("send_message", json!({"to": other, "content": "thanks"}))
    }
}

#[test]
fn two_members_that_thank_each_other_are_paused_and_the_user_is_told_once() {
    let project = Project::new(thanker);
    project.ok("spawn bob");
    project.ok("spawn alice --prompt go");
    has(&project.settle_with(3), "is paused");
    let thanks = || {
        ["alice", "bob"]
            .map(|name| project.mail(name).iter().filter(|mail| mail["content"] == "thanks").count())
            .iter()
            .sum::<usize>()
    };
    assert_eq!(thanks(), 20);
    assert_eq!(project.read(".team/inbox/user.jsonl").matches("is paused").count(), 1);
    project.ok("send alice 'go on'");
    project.settle_with(3);
    assert_eq!(thanks(), 40);
}

#[test]
fn a_long_exchange_that_changes_files_is_left_alone() {
    let sent = AtomicUsize::new(0);
    let project =
        Project::new(move |request| match request.news().is_empty() || sent.fetch_add(1, SeqCst) >= 45 {
            true => say("done"),
            false => bash("echo x >> progress").then(thanker(request)),
        });
    project.ok("spawn bob");
    project.ok("spawn alice --prompt go");
    project.settle();
    assert_eq!(project.read("progress").lines().count(), 45);
}

#[test]
fn a_member_that_repeats_a_failing_call_is_paused() {
    let project = Project::new(|_| bash("false"));
    project.ok("spawn alice --prompt go");
    has(&project.settle_with(3), "the same bash call failed");
    assert_eq!(project.server.count(), 10);
    assert_eq!(project.member("alice")["status"], "waiting");
}

#[test]
fn a_reply_that_is_dropped_halfway_is_paid_for() {
    let project = Project::new(|_| bash(&"x".repeat(40_000)).with(Fault::Cut)).env("OPENAI_API_KEY", KEY);
    project.fails(4, "run go --model openai-chat:gpt-6.2-sol --budget 0.2");
    assert!(project.json("cost")["output_tokens"].as_u64().unwrap() >= 10_000);
}

#[test]
fn a_lead_that_waits_for_money_is_not_flooded_with_notices() {
    let project = Project::new(worker);
    for command in ["up --detach", "run go", "budget 0", "compact lead"] {
        project.ok(command);
    }
    project.settle_with(4);
    project.append(".team/inbox/lead.jsonl", "{\"type\":\"result\",\"content\":\"x\",\"quiet\":true}\n");
    project.settle_with(4);
    assert_eq!(project.mail("lead").len(), 3);
}

/// Bills each request that it gets at Sonnet's prices, as if the reply ran to its limit.
#[test]
fn the_servers_own_bill_stays_under_the_limit_while_members_are_killed_and_interrupted() {
    let seed = fastrand::u64(..);
    eprintln!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let project = Project::new(|request| {
        let usage = Some((request.bytes as u64 / 4, request.body["max_tokens"].as_u64().unwrap()));
        // Most requests hang until a blow ends them.
        if fastrand::u8(..4) == 0 { Reply { usage, ..call("task_list", json!({})) } } else { stall() }
    });
    let project = project.settings("context_tokens = 8000\nstop_grace = '100ms'\n[budget]\nusd = 1");
    (0..8).for_each(|n| drop(project.ok(&format!("spawn m{n}"))));
    project.ok("broadcast go");
    await_that("the budget is nearly spent", || {
        let name = format!("m{}", random.u8(..8));
        match (random.u8(..3), project.member(&name)["pid"].as_i64()) {
            (0, Some(pid)) => signal(pid as i32, SIGKILL),
            (1, _) => drop(project.run(&format!("send {name} --urgent hurry"))),
            _ => drop(project.run(&format!("restart {name}"))),
        }
        project.spent() > 0.8
    });
    // The last few reservations are held by members that a random blow would take long to find.
    await_that("the budget is reached", || {
        (0..8).for_each(|n| drop(project.run(&format!("send m{n} --urgent hurry"))));
        project.spent() > 0.9 && project.run("wait --timeout 1").code == 4
    });
    // The server says that half of each prompt came from its cache.
    let price = |request: &Request| {
        (request.bytes as f64 / 8.0 * (2.0 + 0.1) + request.body["max_tokens"].as_f64().unwrap() * 10.0) / 1e6
    };
    let bill: f64 = project.server.requests().iter().map(|request| price(request)).sum();
    assert!((0.4..=1.0).contains(&bill), "the bill is {bill}");
    assert!(project.json("cost")["estimated_usd"].as_f64() > Some(0.0));
}

#[test]
fn a_request_that_is_cut_off_is_booked_once_as_an_estimate() {
    for cut in ["kill alice", "stop alice", "interrupt alice", "down"] {
        let project = Project::new(|_| stall());
        project.ok("task add job");
        project.ok("spawn alice");
        project.await_requests("alice", 1);
        project.ok(cut);
        await_that("it is booked", || project.spent() > 0.0);
        let cost = project.json("cost");
        // 32,000 tokens at ten dollars a million, and the prompt.
        assert!((0.32..0.35).contains(&project.spent()), "{cut}: {cost}");
        assert_eq!([&cost["estimated_usd"], &cost["tasks"][0]["usd"]], [&cost["usd"]; 2], "{cut}");
        has(&project.ok("cost"), "is an estimate");
    }
}

#[test]
fn an_unknown_model_counts_at_the_dearest_price_only_under_a_limit_that_was_set() {
    let script = |request: &Request| if request.replies() < 20 { spendthrift(request) } else { say("done") };
    for (settings, flag) in [("", "--budget 1"), ("budget.usd = 25", ""), ("roles.lead.budget.usd = 1", "")] {
        let project = Project::new(script).settings(settings);
        has(&project.fails(4, &format!("run go --model anthropic:unheard-of {flag}")), "dearest known price");
        assert!(project.spent() > 0.5);
        has(&project.run("cost").stderr, "dearest known price");
    }
    let project = Project::new(script);
    has(&project.fails(0, "run go --model anthropic:unheard-of"), "only a token budget applies");
}

#[test]
fn a_price_that_the_server_reports_is_used_unless_the_user_gave_one() {
    let long_reply = Reply { usage: Some((2000, 2000)), ..call("task_list", json!({})) };
    crate::providers::replaying("openrouter:unheard/of", vec![long_reply; 10]).ok("run go --budget 0.5");

    let project = crate::providers::replaying("openrouter:unheard/of", Vec::new());
    project.ok("run go --budget 5");
    assert_eq!([&project.json("cost")["usd"], &project.json("cost")["estimated_usd"]], [0.015625, 0.0]);
    project.write("team.toml", "prices.'unheard/of' = { input = 0, output = 50_000 }");
    project.ok("run again --budget 5000");
    assert_eq!(project.spent(), 1.0);
}

#[test]
fn a_new_goal_says_that_it_drops_the_limit_of_a_stopped_team() {
    let project = Project::new(worker);
    project.ok("budget 3");
    has(&project.fails(0, "run hi"), "budget of $25.00, not the $3.00");
    lacks(&project.fails(0, "run again"), "set before");
}
