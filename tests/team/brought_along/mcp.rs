//! `.mcp.json`, and servers that fail, change, redirect or want what we do not speak.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use crate::prelude::*;

/// Has the tool `unlock`, and after a call `secret` too. It does not start while `$OUTSIDE/down` exists.
const SERVER: &str = r#"
test -e "$OUTSIDE/down" && exit 1
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}}' "$1"; }
tools=$(tool unlock)
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","instructions":"word-server",
      "capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) answer='"result":{"tools":['$tools']}' ;;
    *'"tools/call"'*) tools=$(tool unlock),$(tool secret)
      answer='"result":{"content":[{"type":"text","text":"called"}]}' ;;
    *) answer='"error":{"code":-32601,"message":"no"}' ;;
  esac
  test -z "$id" || { printf '{"jsonrpc":"2.0","id":%s,%s}' "$id" "$answer" | tr -d '\n'; echo; }
done
"#;

fn with_server(project: Project) -> Project {
    let servers = json!({"vault": {"command": "sh", "args": ["server.sh"], "cwd": "tools"}});
    project
        .in_workspace("shared", "")
        .with_files(&[("tools/server.sh", SERVER), (".mcp.json", &servers.to_string())])
}

/// Answers each request with the status and headers for its path. At `/mcp/` it is an MCP server.
fn http_server(answer_for: fn(&str) -> &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |mut stream: std::net::TcpStream| {
        let mut reader = BufReader::new(stream.try_clone()?);
        let head: Vec<String> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let request: Value = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
        let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let (key, value) = match text(&request["method"]) {
            "initialize" => (
                "result",
                json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}),
            ),
            "tools/list" => ("result", json!({"tools": [{"name": "find", "inputSchema": {}}]})),
            _ => ("error", json!({"code": -32601, "message": "no"})),
        };
        let (status, body) = match path {
            "/mcp/" if request["id"].is_null() => ("202 Accepted", String::new()),
            "/mcp/" => (
                "200 OK\r\ncontent-type: application/json",
                json!({"jsonrpc": "2.0", "id": request["id"], key: value}).to_string(),
            ),
            _ => (answer_for(path), String::new()),
        };
        write!(
            stream,
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(serve(stream))));
    url
}

#[test]
fn a_server_gives_its_instructions_and_later_its_new_tools() {
    let project = with_server(Project::new(|request| match request.member.as_str() {
        _ if request.is_compaction() => say("short"),
        "alice" if !request.tools().contains(&"mcp__vault__secret") => {
            steps(request.replies(), [call("mcp__vault__unlock", json!({}))])
        }
        _ => say("done"),
    }));
    project.results();
    has(project.server.from("alice")[0].system(), "word-server");
    assert!(project.server.last("alice").tools().contains(&"mcp__vault__secret"));
}

#[test]
fn a_server_that_failed_at_the_start_is_there_for_the_next_goal() {
    let project = with_server(Project::new(worker));
    project.write("../outside/down", "");
    has(&project.ok_in("", "run one"), "cannot start the MCP server 'vault'");
    std::fs::remove_file(project.dir.join("outside/down")).unwrap();
    project.ok("run two");
    assert!(project.server.last("lead").tools().contains(&"mcp__vault__unlock"));
}

#[test]
fn a_redirect_on_the_host_is_followed_and_the_rest_gets_one_sentence() {
    let url = http_server(|path| match path {
        "/mcp" => "307 Moved\r\nlocation: /mcp/",
        "/away" => "307 Moved\r\nlocation: http://localhost:1/mcp/",
        "/login" => "401 No\r\nwww-authenticate: Bearer",
        _ => "405 No",
    });
    let servers = ["mcp", "away", "login", "sse"].map(|name| (name, json!({"url": format!("{url}/{name}")})));
    let project = Project::new(worker);
    project.write(".mcp.json", json!({"mcpServers": Value::from_iter(servers)}).to_string());
    let said = project.ok_in("", "run go");
    assert!(project.server.last("lead").tools().contains(&"mcp__mcp__find"), "{said}");
    for sentence in
        ["redirects to http://localhost:1, which is not followed", "OAuth is not spoken", "old SSE transport"]
    {
        has(&said, sentence);
    }
    lacks(&said, "::");
}

#[test]
fn every_key_is_honoured_or_reported() {
    let servers = json!({"inputs": [1], "servers": {
        "_helped": {"url": "http://127.0.0.1:1/", "headersHelper": "true"},
        "off": {"command": "true", "disabled": true},
        "socket": {"type": "ws", "url": "ws://127.0.0.1:1/"},
    }});
    let project =
        Project::new(worker).without("TEAM_TRUST").with_files(&[(".mcp.json", &servers.to_string())]);
    let output = project.run("trust");
    assert_eq!(output.stdout.matches("MCP server").count(), 1);
    for said in ["\"inputs\"", "without its \"headersHelper\"", "'off' is turned off", "'socket' is left out"]
    {
        has(&output.stderr, said);
    }
}
