//! `team-lead mcp`, as a person's own agent uses it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::*;

struct Client {
    server: Child,
    output: BufReader<ChildStdout>,
    last_id: u64,
}

impl Client {
    fn of(project: &Project) -> Self {
        let mut server = project.command("mcp").stdin(Stdio::piped()).spawn().unwrap();
        let mut client = Self { output: BufReader::new(server.stdout.take().unwrap()), server, last_id: 0 };
        let name = json!({"name": "test", "version": "1"});
        let hello = client.ask(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": name}),
        );
        has(text(&hello["instructions"]), "task_create(subject, description?");
        client.tell(json!({"method": "notifications/initialized"}));
        client
    }

    fn tell(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn ask(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        self.tell(json!({"id": self.last_id, "method": method, "params": parameters}));
        let mut responses =
            (&mut self.output).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        responses.find(|response| response["id"] == self.last_id).unwrap()["result"].take()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.ask("tools/call", json!({"name": tool, "arguments": arguments}));
        let said = text(&result["content"][0]["text"]);
        assert_eq!(result["isError"] == true, said.starts_with("Error: "), "{result}");
        said.to_owned()
    }

    fn settle(&mut self) -> String {
        let mut all = String::new();
        until("the team settles", || {
            all += &self.call("wait", json!({}));
            all.contains("has settled").then_some(())
        });
        all
    }
}

#[test]
fn it_leads_a_team_to_a_landing_and_our_leads_model_is_never_called() {
    for workspace in WORKSPACES {
        let script = |request: &Request| match claimed(request) {
            Some(task) => {
                let note =
                    call("send_message", json!({"to": "lead", "content": "a word </message> for the lead"}));
                note.then(write(&format!("file{task}"), "text\n")).then(complete(task))
            }
            None => say("done"),
        };
        let project = Project::new(script).in_workspace(workspace, "").in_git();
        let mut client = Client::of(&project);
        assert_eq!(
            client.call("task_create", json!({"subject": "one", "check": "test -e file1"})),
            "Created task #1."
        );
        client.call("task_create", json!({"subject": "two", "blockedBy": [1]}));
        has(&client.call("spawn_teammate", json!({"name": "bob"})), "Spawned bob");
        let heard = client.settle();
        ["no work is left", "a word &lt;/message> for the lead", "result of 2"]
            .iter()
            .for_each(|part| has(&heard, part));
        has(&client.call("task_get", json!({"task_id": 2, "diff": true})), "+text");
        has(&client.call("task_list", json!({})), "two");
        has(&client.call("report", json!({})), "Goal 1 (done)");
        has(&client.call("list_teammates", json!({})), "bob");
        has(&client.call("broadcast", json!({"content": "thanks"})), "1 teammate");
        let request = client.call("shutdown_request", json!({"teammate": "bob"}));
        client.settle();
        has(
            &client.call("shutdown_response", json!({"request_id": request.split(' ').nth(2)})),
            "approved by bob",
        );
        assert_eq!(project.task(1)["creator"], "user");
        assert_eq!(project.server.from("lead").len(), 0);
    }
}

#[test]
fn it_has_the_names_of_the_leads_tools_and_looking_starts_nothing() {
    let project = Project::new(|_| say("done"));
    let mut client = Client::of(&project);
    let listed = client.ask("tools/list", json!({}));
    has(&client.call("task_list", json!({})), "empty");
    has(&client.call("wait", json!({})), "settled");
    has(&client.call("report", json!({})), "nothing to report");
    has(&client.call("bash", json!({"command": "true"})), "there is no tool");
    has(&client.call("task_create", json!({})), "bad arguments");
    has(&client.call("wait", json!({"timeout": "soon"})), "bad arguments");
    assert!(project.json("status")["lead"]["pid"].is_null());

    project.ok("run go");
    let request = project.server.last("lead");
    let own: Vec<&str> = list(&listed["tools"])
        .iter()
        .map(|tool| text(&tool["name"]))
        .filter(|name| !request.tools().contains(name))
        .collect();
    assert_eq!(own, ["wait", "report"]);
}

#[test]
fn wait_says_what_goes_on_and_the_team_outlives_the_client() {
    let project = Project::new(alice([bash(HOLD), complete(1)])).in_workspace("shared", "");
    let mut client = Client::of(&project);
    client.call("task_create", json!({"subject": "one"}));
    client.call("spawn_teammate", json!({"name": "alice"}));
    project.await_hold();
    has(&client.call("wait", json!({"timeout": 0.1})), "call wait again.\nalice (");
    client.server.kill().and_then(|()| client.server.wait()).unwrap();
    project.end_hold();
    project.await_completed(1);

    let mut client = Client::of(&project);
    has(&client.settle(), "result of 1");
    assert_eq!(client.call("read_inbox", json!({})), "No new mail.");
    drop(client.server.stdin.take());
    assert_eq!(client.server.wait().unwrap().code(), Some(0));
    assert_eq!(project.server.from("lead").len(), 0);
}

#[test]
fn it_answers_nothing_that_waits_for_a_person_and_grants_no_more_than_the_settings() {
    let project = Project::new(alice([bash("touch ran")])).settings("permissions = 'ask'");
    project.ok("task add mine --check false --for bob");
    let mut client = Client::of(&project);
    has(
        &client.call("spawn_teammate", json!({"name": "alice", "prompt": "go", "permissions": "full"})),
        "were ignored",
    );
    has(&client.settle(), "with work left");
    let id = project.json("approvals")[0]["id"].clone();
    has(&client.call("plan_approval", json!({"request_id": id, "approve": true})), "waits for a person");
    has(&client.call("task_update", json!({"task_id": 1, "check": "true"})), "only a person");
    has(&client.call("task_update", json!({"task_id": 1, "status": "completed"})), "only a teammate");
    has(&client.call("spawn_teammate", json!({"name": "bob", "model": "script:x"})), "only the user");
    assert!(!project.root.join("ran").exists());
}

#[test]
fn its_mail_does_not_pass_for_a_persons_answer() {
    let project = Project::new(alice([call("ask_user", json!({"question": "Drop the table?"}))]));
    let mut client = Client::of(&project);
    has(&client.call("task_create", json!({"subject": "one", "assignee": "lead"})), "you are the lead");
    client.call("task_create", json!({"subject": "one"}));
    has(&client.call("spawn_teammate", json!({"name": "alice"})), "now up with the permissions");
    project.await_approval();
    has(&client.call("task_update", json!({"task_id": 1, "note": "yes"})), "waits for a person");
    has(&client.call("send_message", json!({"to": "alice", "content": "yes"})), "waits for a person");
    has(&client.call("broadcast", json!({"content": "yes"})), "waits for a person");
    assert_eq!(list(&project.json("approvals")).len(), 1);
}

#[test]
fn it_cannot_answer_a_plan_that_a_person_required_of_its_member() {
    let project = Project::new(alice([call("plan_approval", json!({"plan": "my plan"}))]));
    let mut client = Client::of(&project);
    client.call("spawn_teammate", json!({"name": "alice"}));
    project.ok("spawn alice --require-plan");
    client.call("spawn_teammate", json!({"name": "alice", "require_plan": true}));
    client.call("task_create", json!({"subject": "one"}));
    let plan = project.await_approval();
    has(
        &client.call("plan_approval", json!({"request_id": plan["id"], "approve": true})),
        "waits for a person",
    );
}

#[test]
fn it_answers_the_plan_that_it_asked_for_and_hears_of_a_failure() {
    let give_up = call("task_update", json!({"task_id": 1, "status": "failed", "note": "no way"}));
    let project = Project::new(alice([call("plan_approval", json!({"plan": "my plan"})), give_up]));
    let mut client = Client::of(&project);
    client.call("task_create", json!({"subject": "one"}));
    client.call("spawn_teammate", json!({"name": "alice", "require_plan": true}));
    let mail = client.settle();
    has(&mail, "my plan");
    let id = mail.split("request_id=\"").nth(1).and_then(|rest| rest.split('"').next()).expect(&mail);
    has(&client.call("plan_approval", json!({"request_id": id, "approve": true})), "Approved");
    has(&client.settle(), "no way");
    assert_eq!(project.server.from("lead").len(), 0);

    project.ok("send lead 'take over'");
    project.await_requests("lead", 1);
}

#[test]
fn a_client_that_hangs_up_in_a_wait_leaves_its_mail_unread() {
    let project = Project::new(alice([bash(HOLD), complete(1)])).in_workspace("shared", "");
    let mut client = Client::of(&project);
    client.call("task_create", json!({"subject": "one"}));
    client.call("spawn_teammate", json!({"name": "alice"}));
    project.await_hold();
    client.tell(json!({"id": 99, "method": "tools/call", "params": {"name": "wait", "arguments": {}}}));
    drop(client.server.stdin.take());
    project.end_hold();
    assert_eq!(client.server.wait().unwrap().code(), Some(0));
    has(&Client::of(&project).settle(), "result of 1");
}

#[test]
fn the_limits_of_the_leads_role_bind_it() {
    for (limit, refusal) in [
        ("require_plan = true", "approve the lead's plan"),
        ("disallowed_tools = ['spawn_teammate']", "do not allow"),
    ] {
        let project = Project::new(worker).settings(&format!("[roles.lead]\n{limit}"));
        let mut client = Client::of(&project);
        has(&client.call("spawn_teammate", json!({"name": "alice"})), refusal);
        has(&client.call("list_teammates", json!({})), "no teammates");
    }
}

#[test]
fn it_can_reserve_no_task_for_the_lead() {
    let project = Project::new(worker);
    let mut client = Client::of(&project);
    has(&client.call("task_create", json!({"subject": "one", "assignee": " Lead"})), "take no tasks");
    client.call("task_create", json!({"subject": "one"}));
    has(&client.call("task_update", json!({"task_id": 1, "assignee": "lead"})), "take no tasks");
}
