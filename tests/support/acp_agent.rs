//! A small outside agent. It speaks ACP, asks the tests' scripted model what to do, runs `bash` and
//! `write_file` itself, and passes other calls to the MCP server of its session. A call of `acp` makes it misbehave.
//!
//! It keeps its conversations, and a log of all that it was sent, in `$AGENT_HOME`.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::{Value, json};

enum Event {
    FromClient(Value),
    /// What the work with this number has come to.
    Done(u64, Value),
}

/// How a prompt ends early: the fields of its response.
type Early<T> = Result<T, Value>;

struct Agent {
    events: Receiver<Event>,
    done: Sender<Event>,
    last_id: u64,
    session: String,
    messages: Vec<Value>,
    server: Option<(Child, BufReader<ChildStdout>)>,
    /// A tool that it calls by itself once its turn is over.
    afterthought: Option<Value>,
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn home(file: &str) -> PathBuf {
    PathBuf::from(setting("AGENT_HOME")).join(file)
}

fn log(entry: &Value) {
    let mut file = std::fs::File::options().append(true).create(true).open(home("log")).unwrap();
    file.write_all(format!("{entry}\n").as_bytes()).unwrap();
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    println!("{message}");
}

fn error(code: i64, message: &str) -> Value {
    json!({"error": {"code": code, "message": message}})
}

fn ask_model(messages: &Value) -> Value {
    let (mut stream, body) =
        (TcpStream::connect(setting("AGENT_MODEL")).unwrap(), json!({"messages": messages}).to_string());
    stream
        .write_all(format!("POST /agent HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .unwrap();
    serde_json::from_reader(BufReader::new(stream)).unwrap()
}

fn run_bash(command: &str) -> Value {
    let mut output = tempfile::tempfile().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", command])
        .stdin(Stdio::null())
        .stdout(output.try_clone().unwrap())
        .stderr(output.try_clone().unwrap());
    let (status, mut said) = (bash.status().unwrap(), String::new());
    output.rewind().and_then(|()| output.read_to_string(&mut said)).unwrap();
    json!(format!("{said}[{status}]"))
}

impl Agent {
    fn serve(&mut self) {
        while let Ok(event) = self.events.recv() {
            let Event::FromClient(message) = event else { continue };
            if message["id"].is_null() || message["method"].is_null() {
                continue;
            }
            let result = self.answer(text(&message["method"]), &message["params"]);
            let mut response = result.map_or_else(|early| early, |result| json!({"result": result}));
            response["id"] = message["id"].clone();
            send(response);
            if let Some(call) = self.afterthought.take() {
                while !home("think").exists() {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
                log(&json!({"afterthought": self.call_server(text(&call["tool"]), &call["arguments"])}));
                log(&json!({"leave": self.ask_leave("unasked")}));
            }
        }
    }

    fn answer(&mut self, method: &str, parameters: &Value) -> Early<Value> {
        if method == setting("AGENT_WANTS_LOGIN_AT") {
            return Err(error(-32000, "Authentication required"));
        }
        match method {
            "initialize" => {
                let way = setting("AGENT_RESTORES_BY");
                let sessions = if way == "resume" { json!({"resume": {}}) } else { json!({}) };
                Ok(
                    json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": way != "nothing", "sessionCapabilities": sessions}}),
                )
            }
            "session/new" => {
                self.session = format!("session-{}", fastrand::u64(..));
                self.start_server(&parameters["mcpServers"][0]);
                Ok(json!({"sessionId": self.session}))
            }
            "session/load" | "session/resume" => {
                self.session = text(&parameters["sessionId"]).into();
                let saved =
                    std::fs::read(home(&self.session)).map_err(|_| error(-32603, "no such session"))?;
                self.messages = serde_json::from_slice(&saved).unwrap();
                if method == "session/load" {
                    self.say("replayed history");
                }
                self.start_server(&parameters["mcpServers"][0]);
                Ok(json!({}))
            }
            "session/set_mode" => Ok(json!({})),
            "session/prompt" => self.take_turn(text(&parameters["prompt"][0]["text"])),
            _ => Err(error(-32601, "Method not found")),
        }
    }

    fn take_turn(&mut self, prompt: &str) -> Early<Value> {
        if std::fs::remove_file(home("die-at-next-prompt")).is_ok() {
            std::process::exit(1);
        }
        self.remember("user", prompt);
        loop {
            let messages = json!(self.messages);
            let reply = self.in_background(move || ask_model(&messages))?;
            self.remember("assistant", text(&reply["text"]));
            self.say(text(&reply["text"]));
            let calls = reply["calls"].as_array().unwrap();
            for call in calls {
                let result = self.call(text(&call[0]), serde_json::from_str(text(&call[1])).unwrap())?;
                self.remember("tool", &result);
            }
            if calls.is_empty() {
                return Ok(
                    json!({"stopReason": "end_turn", "usage": {"inputTokens": 100, "outputTokens": 10}}),
                );
            }
        }
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Early<String> {
        let (kind, title) = match tool {
            "acp" => return self.misbehave(&arguments),
            "bash" => ("execute", text(&arguments["command"]).to_owned()),
            "write_file" => ("edit", format!("Write {}", text(&arguments["path"]))),
            _ => ("other", format!("mcp__team__{tool}")),
        };
        let id = format!("call-{}", fastrand::u64(..));
        self.update(json!({"sessionUpdate": "tool_call", "toolCallId": id, "kind": kind, "title": title, "rawInput": arguments}));
        let result = match tool {
            _ if !self.ask_leave(&id)? => json!("not allowed"),
            "bash" => self.in_background(move || run_bash(&title))?,
            "write_file" => {
                json!(format!("{:?}", std::fs::write(text(&arguments["path"]), text(&arguments["content"]))))
            }
            _ => self.call_server(tool, &arguments),
        };
        let content = json!([{"type": "content", "content": {"type": "text", "text": result}}]);
        self.update(json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "completed", "content": content}));
        Ok(text(&result).into())
    }

    fn misbehave(&mut self, how: &Value) -> Early<String> {
        match how.as_object().unwrap().iter().next().map(|(key, value)| (key.as_str(), value)).unwrap() {
            ("update", update) => self.update(update.clone()),
            ("print", line) => println!("{}", text(line)),
            ("afterthought", call) => self.afterthought = Some(call.clone()),
            ("request", method) => return Ok(self.request(text(method), json!({}))?["error"].to_string()),
            ("exit", words) => {
                eprintln!("{}", text(words));
                std::process::exit(1);
            }
            _ => return Err(how.clone()),
        }
        Ok("ok".into())
    }

    /// With nothing but the call's id, as Codex does, and the option that must never be taken first.
    fn ask_leave(&mut self, id: &str) -> Early<bool> {
        let options = ["allow_always", "reject_once", "allow_once"]
            .map(|kind| json!({"kind": kind, "optionId": format!("is {kind}")}));
        let answer = self.request(
            "session/request_permission",
            json!({"toolCall": {"toolCallId": id}, "options": options}),
        )?;
        Ok(answer["result"]["outcome"]["optionId"] == "is allow_once")
    }

    fn request(&mut self, method: &str, parameters: Value) -> Early<Value> {
        self.last_id += 1;
        send(json!({"id": self.last_id, "method": method, "params": parameters}));
        self.await_last()
    }

    /// A cancel leaves it running, as Codex does.
    fn in_background(&mut self, work: impl FnOnce() -> Value + Send + 'static) -> Early<Value> {
        self.last_id += 1;
        let (id, done) = (self.last_id, self.done.clone());
        std::thread::spawn(move || done.send(Event::Done(id, work())));
        self.await_last()
    }

    fn await_last(&mut self) -> Early<Value> {
        loop {
            match self.events.recv().unwrap() {
                Event::Done(id, value) if id == self.last_id => return Ok(value),
                Event::Done(..) => {}
                Event::FromClient(message) => match text(&message["method"]) {
                    "" if message["id"] == self.last_id => return Ok(message),
                    "session/cancel" => return Err(json!({"result": {"stopReason": "cancelled"}})),
                    "session/prompt" => log(&json!({"fault": "a second prompt in the middle of a turn"})),
                    _ => {}
                },
            }
        }
    }

    fn remember(&mut self, role: &str, content: &str) {
        self.messages.push(json!({"role": role, "content": content}));
        let new = home(&format!("{}.new", self.session));
        std::fs::write(&new, json!(self.messages).to_string()).unwrap();
        std::fs::rename(new, home(&self.session)).unwrap();
    }

    fn say(&self, text: &str) {
        self.update(
            json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}),
        );
    }

    fn update(&self, update: Value) {
        send(json!({"method": "session/update", "params": {"sessionId": self.session, "update": update}}));
    }

    fn start_server(&mut self, server: &Value) {
        let arguments = server["args"].as_array().unwrap().iter().map(text);
        let mut command = Command::new(text(&server["command"]));
        let mut child = command
            .args(arguments)
            .env_clear()
            .env("HOME", setting("HOME"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        self.server = Some((child, output));
        let client = json!({"name": "acp-agent", "version": "1"});
        self.ask_server(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        self.tell_server(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        let tools = self.ask_server("tools/list", json!({}));
        log(
            &json!({"tools": Vec::from_iter(tools["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]))}),
        );
    }

    fn call_server(&mut self, tool: &str, arguments: &Value) -> Value {
        self.ask_server("tools/call", json!({"name": tool, "arguments": arguments}))["content"][0]["text"]
            .take()
    }

    fn tell_server(&mut self, message: Value) {
        let input = self.server.as_mut().unwrap().0.stdin.as_mut().unwrap();
        input.write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn ask_server(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        self.tell_server(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": parameters}),
        );
        let mut line = String::new();
        self.server.as_mut().unwrap().1.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    }
}

fn main() {
    println!("A banner, which is no JSON");
    let (done, events) = channel();
    let heard = done.clone();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            let message = serde_json::from_str(&line).unwrap();
            log(&message);
            heard.send(Event::FromClient(message)).unwrap();
        }
    });
    // It does not end with its input, so that only the keeper can end it.
    Agent {
        events,
        done,
        last_id: 0,
        session: String::new(),
        messages: Vec::new(),
        server: None,
        afterthought: None,
    }
    .serve();
}
