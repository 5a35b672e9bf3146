//! An outside agent is a member like any other.

use super::*;

#[test]
fn it_claims_a_task_fails_and_passes_its_check_and_lands() {
    for workspace in WORKSPACES {
        let script = alice([write("draft", "1"), complete(1), bash("mv draft made"), complete(1)]);
        let project = team(workspace, "check = 'ls made'", script);
        project.begin("make it");
        project.settle();
        has(project.server.last("alice").results()[1], "`ls made` failed");
        let task = project.task(1);
        assert_eq!(
            (&task["status"], &task["result"], &task["files"]),
            (&json!("completed"), &json!("result of 1"), &json!(["made"]))
        );
        has(&project.ok("diff 1"), "+1");
        has(&project.ok("logs alice"), "mv draft made");
        assert_eq!(project.member("alice")["model"], "acp:small");
        assert_eq!(project.methods(), "initialize new prompt");
        has(&project.prompts()[0], "<auto-claimed>Task #1: make it");
    }
}

#[test]
fn it_gets_the_tools_for_mail_and_tasks_and_no_others() {
    let mail = call("send_message", json!({"to": "user", "content": "hello from outside"}));
    let project = team("shared", "", alice([mail, call("read_file", json!({"path": "README"}))]));
    let results = project.results();
    has(&results[1], "you have no tool");
    has(&json!(project.mail("user")).to_string(), "hello from outside");
    let tools =
        project.agent_log().iter().find_map(|entry| entry.get("tools").map(Value::to_string)).unwrap();
    ["send_message", "task_list", "complete_task"].iter().for_each(|tool| has(&tools, tool));
    ["bash", "\"task\"", "permission", "spawn_teammate", "compact"]
        .iter()
        .for_each(|tool| lacks(&tools, tool));
}

#[test]
fn it_is_confined_and_gets_no_key_unless_its_settings_say_so() {
    let look = || alice([bash("env | grep sk-test; touch ~/escaped")]);
    let project = team("shared", "", look()).env("COPY_OF_KEY", KEY);
    lacks(&project.results()[0], KEY);
    assert!(!project.dir.join("home/escaped").exists());

    let project = team("shared", "", look());
    project.append("team.toml", "env.ITS_KEY = '${ANTHROPIC_API_KEY}'");
    has(&project.results()[0], &format!("ITS_KEY={KEY}"));
    lacks(&project.read(".team/members/alice/journal.jsonl"), KEY);
}

#[test]
fn it_ends_with_all_that_it_started_however_its_member_ends() {
    for blow in ["kill alice", "stop alice", "down", "SIGTERM", "SIGKILL"] {
        let project =
            team("shared", "stop_grace = '200ms'", in_turn([bash(&format!("setsid sleep 600 & {HOLD}"))]));
        project.ok("spawn alice --prompt go");
        project.await_hold();
        let is_its = |pid: &i32| {
            ["sleep\x00600", "--relay"]
                .iter()
                .any(|mark| project.read(&format!("/proc/{pid}/cmdline")).contains(mark))
        };
        await_that("its children run", || project.processes().into_iter().filter(is_its).count() == 2);
        let started = [project.agents(), project.processes().into_iter().filter(is_its).collect()].concat();
        match blow.parse() {
            Ok(which) => signal(project.pid("alice"), which),
            Err(_) => drop(project.ok(blow)),
        }
        await_that(&format!("{blow} has ended them"), || !started.iter().any(|pid| is_alive(*pid)));
    }
}

#[test]
fn it_ends_when_the_member_idles_out_and_mail_brings_its_conversation_back() {
    for (way, methods) in [("load", "load"), ("resume", "resume"), ("nothing", "new")] {
        let project =
            team("shared", "idle_timeout = '100ms'", |_| say("noted")).env("AGENT_RESTORES_BY", way);
        project.ok("spawn alice --prompt 'the word is plum'");
        project.await_status("alice", "shutdown");
        project.await_no_agent();
        project.ok("send alice 'which word?'");
        project.settle();
        assert_eq!(project.methods(), format!("initialize new prompt initialize {methods} prompt"));
        let request = project.server.last("alice");
        assert_eq!(
            (request.count("the word is plum") > 0, request.count("which word?") > 0),
            (true, true),
            "{way}"
        );
        lacks(&project.ok("logs alice"), "replayed history");
    }
}

#[test]
fn mail_waits_for_the_end_of_its_prompt_and_urgent_mail_cancels_it() {
    let project = team("shared", "", in_turn([bash(HOLD), say("first"), stall()]));
    project.ok("spawn alice --prompt go");
    project.await_hold();
    project.ok("send alice plain");
    project.end_hold();
    project.await_requests("alice", 3);
    project.ok("send alice pressing --urgent");
    project.settle();
    assert_eq!(project.methods(), "initialize new prompt prompt cancel prompt");
    has(&project.prompts()[1], "plain");
    has(&project.prompts()[2], "pressing");
    has(&project.prompts()[2], "may be a repeat");
}

#[test]
fn what_it_runs_for_a_cancelled_task_is_ended_and_nothing_lands() {
    let project = team("worktree", "", in_turn([bash(&format!("touch early; {HOLD}; touch late"))]));
    project.begin("one");
    project.await_hold();
    let agent = project.agents()[0];
    project.ok("task cancel 1");
    project.settle();
    await_that("it has ended", || !is_alive(agent));
    assert_eq!(project.git("diff --name-only main team/main"), "");
}

#[test]
fn what_it_runs_is_ended_by_an_interrupt_and_when_it_gives_its_task_up() {
    let project = team("shared", "", in_turn([bash(HOLD)]));
    project.ok("spawn alice --prompt go");
    project.await_hold();
    project.ok("interrupt alice");
    project.await_no_agent();

    let give_up = call("task_update", json!({"task_id": 1, "status": "failed", "note": "no way"}));
    let project = team("shared", "", in_turn([bash(HOLD), give_up]));
    project.begin("one");
    project.await_hold();
    let agent = project.agents()[0];
    project.end_hold();
    await_that("it has ended", || !is_alive(agent));
}

#[test]
fn in_ask_its_commands_and_edits_wait_for_the_user_and_our_tools_do_not() {
    let script = |request: &Request| match request.news() {
        _ if request.member != "alice" => say("done"),
        news if news.contains("Try it again") || news.contains("begin") => {
            call("task_list", json!({})).then(bash("touch ran"))
        }
        news if news.contains("edit now") => write("edited", ""),
        _ => say("done"),
    };
    let project = team("shared", "permissions = 'ask'", script);
    project.ok("spawn alice --prompt begin");
    has(&project.await_approval().to_string(), "touch ran");
    assert!(!project.root.join("ran").exists());
    project.ok(&format!("approve {}", project.await_approval()["id"]));
    project.settle();
    assert!(project.root.join("ran").exists());

    project.ok("send alice 'edit now'");
    project.ok(&format!("deny {} 'not that file'", project.await_approval()["id"]));
    project.settle();
    assert!(!project.root.join("edited").exists());
    has(project.prompts().last().unwrap(), "not that file");
    lacks(&json!(project.agent_log()).to_string(), "is allow_always");
}

#[test]
fn it_changes_nothing_while_read_only_or_before_its_plan_is_approved() {
    let script = alice([write("one", ""), bash("touch two"), call("merge_pull_request", json!({}))]);
    let project = team("shared", "permissions = 'read-only'", script);
    let results = project.results();
    assert_eq!([&results[0], &results[2]], ["not allowed"; 2]);
    assert_eq!(project.git("status --short"), "");

    let script = in_turn([
        bash("touch early"),
        call("plan_approval", json!({"plan": "touch"})),
        say(""),
        bash("touch late"),
    ]);
    let project = team("shared", "", script);
    project.ok("spawn alice --prompt go --require-plan");
    let id = project.await_approval()["id"].clone();
    project.await_requests("alice", 3);
    project.ok(&format!("approve {id}"));
    project.settle();
    assert_eq!(project.git("status --short"), "?? late");
}

#[test]
fn a_mode_that_cannot_be_enforced_or_an_agent_that_is_not_there_is_refused() {
    let project = Project::new(worker).with_agent("");
    has(&project.fails(2, "spawn bob --model acp:small --permissions ask"), "cannot run in `ask`");
    has(&project.fails(2, "spawn bob --model acp:codex --permissions ask"), "cannot run in `ask`");
    has(&project.fails(2, "spawn bob --model acp:small --permissions strict"), "strict");
    has(&project.fails(2, "spawn bob --model acp:claud"), "claude");
    let project = project.env("PATH", "/usr/bin:/bin");
    has(&project.run("spawn bob --model acp:gemini").stderr, "npm install --global @google/gemini-cli");
}

#[test]
fn a_repository_needs_trust_to_choose_an_agent_or_to_give_it_settings() {
    let project = team("shared", "", worker).without("TEAM_TRUST");
    has(&project.fails(2, "spawn alice"), "agents.small");
    project.ok("trust");
    for content in ["{}", r#"{"hooks": {}}"#] {
        project.write(".claude/settings.json", content);
        has(&project.fails(2, "spawn alice"), ".claude/settings.json");
        project.ok("trust");
    }
    project.begin("one");
    project.settle();
}

#[test]
fn a_model_may_start_only_the_agents_that_the_user_has_declared() {
    let spawn = |model| call("spawn_teammate", json!({"name": "bob", "model": model}));
    let project = scripted([spawn("acp:claude"), spawn("acp:small")]).with_agent("");
    project.ok("run go");
    let request = project.server.last("lead");
    has(request.results()[0], "only the user can choose");
    has(request.results()[1], "Spawned bob");
}

#[test]
fn it_can_be_the_lead() {
    let script = |request: &Request| match request.member.as_str() {
        "lead" if request.replies() == 0 => {
            call("task_create", json!({"subject": "one"})).and("spawn_teammate", json!({"name": "bob"}))
        }
        "lead" => say("all is done"),
        _ => worker(request),
    };
    let project =
        Project::new(script).with_agent("").without("ANTHROPIC_API_KEY").without("ANTHROPIC_BASE_URL");
    has(&project.ok("run go --model acp:small"), "all is done");
    assert_eq!(project.task(1)["status"], "completed");
    assert_eq!(project.agents(), [0; 0]);
}
