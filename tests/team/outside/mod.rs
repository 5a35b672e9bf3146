//! Agents that are not ours, as members and as the lead.

mod client;
mod faults;
mod members;
mod real_agents;

use crate::prelude::*;

impl Project {
    /// Adds `acp:small`, which is `support/acp_agent.rs`. `more` goes into its table.
    pub fn with_agent(self, more: &str) -> Self {
        let program =
            std::path::Path::new(env!("CARGO_BIN_EXE_team-lead")).with_file_name("examples/acp-agent");
        assert!(program.exists(), "`cargo test` builds {program:?}, and so does `cargo build --examples`");
        let table = format!("\n[agents.small]\ncommand = [{program:?}]\nwritable = ['~/agent']\n{more}\n");
        self.append("team.toml", &table);
        let (home, model) = (self.dir.join("home/agent"), format!("127.0.0.1:{}", self.server.port));
        self.env("AGENT_HOME", home.to_str().unwrap()).env("AGENT_MODEL", &model)
    }

    /// What the agent was sent, and what it has noted.
    fn agent_log(&self) -> Vec<Value> {
        let log = self.lines("../home/agent/log");
        assert_eq!(log.iter().find(|entry| !entry["fault"].is_null()), None);
        log
    }

    fn methods(&self) -> String {
        Vec::from_iter(self.agent_log().iter().filter_map(|entry| entry["method"].as_str()))
            .join(" ")
            .replace("session/", "")
    }

    fn prompts(&self) -> Vec<String> {
        self.agent_log()
            .iter()
            .filter_map(|entry| Some(entry["params"]["prompt"][0]["text"].as_str()?.into()))
            .collect()
    }

    fn agents(&self) -> Vec<i32> {
        let is_agent = |pid: &i32| {
            std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe.ends_with("acp-agent"))
        };
        self.processes().into_iter().filter(is_agent).collect()
    }

    #[track_caller]
    fn await_no_agent(&self) {
        await_that("the agent has ended", || self.agents().is_empty());
    }
}

/// alice is an outside agent, and the lead is ours.
fn team(
    workspace: &str,
    settings: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Project {
    let settings = format!("{settings}\n[[members]]\nname = 'alice'\nmodel = 'acp:small'");
    Project::new(script).in_workspace(workspace, &settings).with_agent("asks = true").in_git()
}

/// Unlike [`alice`], it goes on where it was when the conversation starts afresh.
fn in_turn(replies: impl Into<Vec<Reply>>) -> impl Fn(&Request) -> Reply + Send + Sync {
    let replies = std::sync::Mutex::new(replies.into().into_iter());
    move |request| {
        (request.member == "alice")
            .then(|| replies.lock().unwrap().next())
            .flatten()
            .unwrap_or_else(|| say("done"))
    }
}

fn misbehave(how: Value) -> Reply {
    call("acp", how)
}
