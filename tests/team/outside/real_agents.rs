//! The real Claude Code, Codex and opencode, with a dummy key and nothing but loopback to reach.
//! `scripts/outside-agents` installs them in `TEAM_AGENTS_BIN`, and runs these.

use super::*;

/// `None` in the first process, once the test has passed in one that has no network.
fn offline(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Option<Project> {
    if std::env::var_os("TEAM_IS_OFFLINE").is_none() {
        run_again_in_namespace("--net", "export TEAM_IS_OFFLINE=1; PATH=$PATH:/usr/sbin ip link set lo up");
        return None;
    }
    Some(Project::new(script).with_real_agents())
}

/// Each agent has its own names for the tools.
fn team_tool(request: &Request, tool: &str, arguments: Value) -> Reply {
    let prefix = match request.wire {
        _ if request.tools().contains(&tool) && request.member != "helper" => "",
        Wire::Messages => "mcp__team__",
        Wire::Responses => "mcp__team/",
        Wire::Chat => "team_",
    };
    call(&format!("{prefix}{tool}"), arguments)
}

fn shell(request: &Request, command: &str) -> Reply {
    match request.wire {
        _ if request.member != "helper" => bash(command),
        Wire::Messages => call("Bash", json!({"command": command})),
        Wire::Responses => call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
        Wire::Chat => call("bash", json!({"command": command, "description": "work"})),
    }
}

/// Writes a file for its task, in a command that never ends until the test has said go.
fn member(request: &Request) -> Reply {
    let all = json!(request.messages()).to_string();
    let Some(task) = request.task().filter(|_| !request.tools().is_empty()) else { return say("a title") };
    if all.contains(&format!("Completed task #{task}.")) {
        say("done")
    } else if all.contains(&format!("written-{task}")) {
        team_tool(request, "complete_task", json!({"task_id": task, "result": "made"}))
    } else {
        let hold = format!(r#"test -e "$OUTSIDE/go" || {{ echo > "$OUTSIDE/held-{task}"; sleep 600; }}"#);
        shell(request, &format!("{hold}; echo $TEAM_MEMBER > file{task} && printf written-%s {task}"))
    }
}

#[test]
#[ignore = "scripts/outside-agents runs it"]
fn one_of_each_and_one_of_ours_land_four_tasks_through_a_kill() {
    const MEMBERS: [&str; 4] = ["claude", "codex", "opencode", "ours"];
    let Some(project) = offline(member) else { return };
    let settings = "agents.claude.env.ANTHROPIC_API_KEY = 'dummy'\ncheck = 'ls file*'";
    let project = project.in_workspace("worktree", settings).without("XDG_CONFIG_HOME").in_git();
    for (task, name) in (1..).zip(MEMBERS) {
        project.ok(&format!("task add 'work of {name}' --for {name}"));
        project.ok(&if name == "ours" {
            "spawn ours".into()
        } else {
            format!("spawn {name} --model acp:{name}")
        });
        project.await_file(&format!("../outside/held-{task}"));
    }
    project.end_hold();
    MEMBERS.iter().for_each(|name| signal(project.pid(name), SIGKILL));
    project.settle();
    for (task, name) in (1..).zip(MEMBERS) {
        assert_eq!(project.git(&format!("show team/main:file{task}")), name);
    }
    assert_eq!(project.git("diff --name-only main team/main"), "file1\nfile2\nfile3\nfile4");
    lacks(&project.ok("logs"), "starts afresh");
    for request in project.server.requests().iter().filter(|request| request.member == "helper") {
        assert_eq!(request.key(), "dummy");
        let is_subagent =
            |tool: &&str| ["Agent", "Task", "task", "spawn_agent", "multi_agent_v1"].contains(tool);
        assert_eq!(request.tools().into_iter().find(is_subagent), None);
    }
    project.ok("down");
    assert_eq!(project.processes(), [0; 0]);
}

/// Gives a task, starts a teammate of ours, and waits for it.
fn client(request: &Request) -> Reply {
    let all = json!(request.messages()).to_string();
    match request.member.as_str() {
        "bob" => member(request),
        _ if request.tools().is_empty() => say("a title"),
        _ if all.contains("no work is left") => say("the team has finished"),
        _ if all.contains("Spawned bob") => team_tool(request, "wait", json!({})),
        _ if all.contains("Created task #1") => team_tool(request, "spawn_teammate", json!({"name": "bob"})),
        _ if request.replies() > 3 => say(format!("stuck at: {}", request.result())),
        _ => team_tool(request, "task_create", json!({"subject": "make a file"})),
    }
}

/// `setup` is the line from the docs.
fn leads(setup: &str, prompt: &str) {
    let Some(project) = offline(client) else { return };
    let ours = std::path::Path::new(env!("CARGO_BIN_EXE_team-lead")).parent().unwrap();
    let path = format!("{}:{}", ours.display(), project.env["PATH"]);
    let project = project.in_workspace("worktree", "").env("PATH", &path).in_git();
    // Codex gives a server little of its environment, so the team is started as a person would start it.
    project.ok("trust");
    project.ok("up --detach");
    project.end_hold();
    has(include_str!("../../../docs/outside-agents.md"), setup);
    let output = finish(project.program("sh", "-c").arg(format!("{setup} && {prompt}")).spawn().unwrap());
    assert!(output.stdout.contains("the team has finished"), "{output:#?}");
    assert_eq!(project.git("show team/main:file1"), "bob");
    assert_eq!(project.server.from("lead").len(), 0);
    assert!(is_alive(project.pid("lead")));
}

#[test]
#[ignore = "scripts/outside-agents runs it"]
fn claude_leads() {
    leads("claude mcp add team -- team-lead mcp", "claude -p 'lead the team' --allowedTools mcp__team");
}

#[test]
#[ignore = "scripts/outside-agents runs it"]
fn codex_leads() {
    let approve = r#"-c 'mcp_servers.team.default_tools_approval_mode="approve"'"#;
    leads("codex mcp add team -- team-lead mcp", &format!("codex exec {approve} 'lead the team'"));
}
