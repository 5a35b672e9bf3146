//! Against programs that we did not write. They need npm and Python, so `.ci/run` runs them and
//! plain `cargo test` does not. `TEAM_NODE_BIN` is the folder that npm installed them in.

use crate::prelude::*;
use crate::tools::assert_results;

fn installed(program: &str) -> String {
    format!("{}/{program}", std::env::var("TEAM_NODE_BIN").expect("run this through .ci/run"))
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn await_port(port: u16) {
    await_that("the server listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
}

fn echo(message: &str) -> Reply {
    call("mcp__all__echo", json!({"message": message}))
}

fn servers(project: &Project) -> Vec<i32> {
    let is_server = |pid: &i32| project.read(&format!("/proc/{pid}/cmdline")).starts_with("node");
    project.processes().into_iter().filter(is_server).collect()
}

#[test]
#[ignore = "needs npm"]
fn an_mcp_server_over_stdio_starts_on_need_survives_a_crash_and_dies_with_its_member() {
    let project =
        Project::new(|request| steps(request.step(), (request.member == "alice").then(|| echo("hello"))));
    let project = project
        .settings("[roles.plain]\nmcp = []")
        .env("SERVER", &installed("mcp-server-everything"))
        .without("TEAM_TRUST");
    project.write(
        ".mcp.json",
        json!({"mcpServers": {"all": {"command": "${SERVER}", "args": ["${MODE:-stdio}"]}}}).to_string(),
    );
    has(&project.fails(2, "spawn bob"), "MCP server all");
    project.ok("trust");
    project.ok("spawn bob --role plain --prompt go");
    project.settle();
    assert!(servers(&project).is_empty());
    assert!(!project.server.last("bob").tools().contains(&"mcp__all__echo"));
    assert_results(&project.results(), &["Echo: hello"]);
    for pid in servers(&project) {
        signal(pid, SIGKILL);
    }
    project.results();
    has(project.results().last().unwrap(), "Echo: hello");
    project.ok("kill alice");
    assert_eq!(servers(&project), [0; 0]);
}

#[test]
#[ignore = "needs npm"]
fn an_mcp_server_over_http_works_and_one_that_hangs_gives_an_error() {
    let slow = call("mcp__all__trigger-long-running-operation", json!({"duration": 600, "steps": 1}));
    let project = scripted([echo("one"), slow, echo("two"), call("mcp__all__get-tiny-image", json!({}))]);
    let port = free_port();
    let mut server = project
        .program(installed("mcp-server-everything"), "streamableHttp")
        .env("PORT", port.to_string())
        .spawn()
        .unwrap();
    await_port(port);
    project.write(".mcp.json", json!({"mcpServers": {"all": {"type": "http", "url": format!("http://127.0.0.1:{port}/mcp"), "timeout": 5000}}}).to_string());
    assert_results(&project.results(), &["Echo: one", "timed out", "Echo: two", "Here is a PNG image"]);
    assert_eq!(project.server.last("alice").images().len(), 1);
    server.kill().and_then(|()| server.wait()).unwrap();
}

#[test]
fn an_mcp_server_that_cannot_start_is_only_a_warning() {
    let project = scripted([call("mcp__dead__x", json!({}))]);
    project.write(".mcp.json", json!({"mcpServers": {"dead": {"command": "false"}, "mute": {"command": "sleep", "args": ["600"], "timeout": 100}}}).to_string());
    assert_results(&project.results(), &["cannot start the MCP server 'dead'"]);
    has(&project.ok("logs"), "'mute'");
}

#[test]
#[ignore = "needs npm"]
fn a_goal_is_completed_through_aimock_on_every_wire() {
    let calls = |calls: Value| json!({"toolCalls": list(&calls).iter().map(|call| json!({"name": call[0], "arguments": call[1].to_string()})).collect::<Vec<_>>()});
    let plan = calls(
        json!([["task_create", {"subject": "greet"}], ["spawn_teammate", {"name": "alice", "role": "writer"}]]),
    );
    let work = calls(
        json!([["write_file", {"path": "hello.txt", "content": "hello"}], ["complete_task", {"task_id": 1}]]),
    );
    let fixtures = json!({"fixtures": [
        // First, because a claimed task comes with the goal.
        {"match": {"userMessage": "<auto-claimed>", "hasToolResult": false}, "response": work},
        {"match": {"userMessage": "the goal", "hasToolResult": false}, "response": plan},
        {"match": {}, "response": {"content": "all done"}},
    ]});
    for model in crate::providers::MODELS {
        let port = free_port();
        let project = Project::new(worker);
        let url = format!("http://127.0.0.1:{port}");
        let project = project
            .env("ANTHROPIC_BASE_URL", &url)
            .env("OPENAI_BASE_URL", &format!("{url}/v1"))
            .env("OPENAI_API_KEY", KEY);
        project.write("../fixtures.json", fixtures.to_string());
        let mut server = project
            .program(
                installed("llmock"),
                &format!("--host 127.0.0.1 --port {port} --fixtures ../fixtures.json"),
            )
            .spawn()
            .unwrap();
        await_port(port);
        assert_eq!(project.ok(&format!("run 'the goal' --model {model}")), "all done\n");
        assert_eq!(project.read("hello.txt"), "hello");
        assert_eq!(project.task(1)["owner"], "alice");
        server.kill().and_then(|()| server.wait()).unwrap();
    }
}

/// LiteLLM is given each of our wires, and speaks another to the strict server.
#[test]
#[ignore = "needs LiteLLM"]
fn a_goal_is_completed_through_litellm_in_both_directions() {
    let model = |request: &Request| match (request.member.as_str(), request.replies()) {
        ("lead", 0) => call("task_create", json!({"subject": "greet"}))
            .and("spawn_teammate", json!({"name": "alice", "role": "writer"})),
        ("alice", 0) => write("hello.txt", "hello"),
        ("alice", 1) => bash("cat hello.txt").then(complete(1)),
        _ => say("all done"),
    };
    let (gateway, port) = (Project::new(model), free_port());
    let (url, upstream) = (format!("http://127.0.0.1:{port}"), gateway.server.url());
    let route = |name, model, base: &str| json!({"model_name": name, "litellm_params": {"model": model, "api_base": base, "api_key": KEY}});
    let mut routes = [
        route("claude-sonnet-5-5", "anthropic/claude-sonnet-5-5", &upstream),
        route("gpt-6-sol", "openai/gpt-6-sol", &format!("{upstream}/v1")),
        route("plain", "hosted_vllm/plain", &format!("{upstream}/v1")),
    ];
    routes[1]["litellm_params"]["extra_body"] = json!({"store": false});
    // That picks the profile which wants no reasoning back.
    routes[2]["litellm_params"]["extra_headers"] = json!({"host": "api.openai.com"});
    gateway.write(
        "config.yaml",
        json!({"model_list": routes, "general_settings": {"master_key": KEY}}).to_string(),
    );
    let program = std::env::var("TEAM_LITELLM").expect("run this through .ci/run");
    let mut proxy = gateway.program(program, &format!("--host 127.0.0.1 --port {port} --config config.yaml"));
    let log = std::fs::File::create(gateway.root.join("log")).unwrap();
    // Or it would fetch its tables from the internet.
    proxy.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True");
    let mut proxy = proxy.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    await_port(port);

    let ways = [
        ("openai-chat:claude-sonnet-5-5", Wire::Messages),
        ("openai:claude-sonnet-5-5", Wire::Messages),
        ("anthropic:claude-sonnet-5-5", Wire::Messages),
        ("anthropic:gpt-6-sol", Wire::Responses),
        ("anthropic:plain", Wire::Chat),
    ];
    for (model, upstream_wire) in ways {
        let project =
            Project::new(worker).env("ANTHROPIC_BASE_URL", &url).env("OPENAI_BASE_URL", &format!("{url}/v1"));
        let (project, before) = (project.env("OPENAI_API_KEY", KEY), gateway.server.count());
        let run = project.run(&format!("run 'the goal' --timeout 1m --model {model}"));
        let requests = &gateway.server.requests()[before..];
        assert_eq!((run.code, &*run.stdout), (0, "all done\n"), "{model}: {}", run.stderr);
        assert_eq!(project.read("hello.txt"), "hello", "{model}");
        assert!(requests.iter().all(|request| request.wire == upstream_wire), "{model}");
        if upstream_wire == Wire::Messages {
            assert!(requests.iter().all(|request| request.asks_for_caching()), "{model}");
        }
        // The strict server has checked each signature that came back.
        if upstream_wire == Wire::Messages && !model.starts_with("openai:") {
            has(&requests.last().unwrap().body.to_string(), "\"signature\"");
        }
        assert!(project.json("cost")["cached_tokens"].as_u64() > Some(0), "{model}");
    }
    proxy.kill().and_then(|()| proxy.wait()).unwrap();
}

#[test]
#[ignore = "needs npm and Python"]
fn npm_install_and_a_python_venv_work_in_the_sandbox() {
    let npm = "mkdir dep && echo '{\"name\":\"dep\",\"version\":\"1.0.0\"}' > dep/package.json && npm pack -s ./dep && npm install -s --offline --no-audit ./dep-1.0.0.tgz && ls node_modules";
    let project = scripted([bash(npm).then(bash("python3 -m venv venv && venv/bin/pip --version"))]);
    assert_results(&project.results(), &["dep\n[exit code 0]", "[exit code 0]"]);
}
