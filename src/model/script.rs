//! `script:FILE`: a stand-in for a model, for the demo and for rehearsing a set-up with no key.
//!
//! It keeps no state. Its place in the script follows from the conversation, so it survives a
//! restart as a real model would.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Context;
use anyhow::Result;
use serde::Deserialize;
use serde_json::Map;
use serde_json::Value;
use serde_json::json;

use crate::config::Span;
use crate::config::invalid;
use crate::model::Call;
use crate::model::Conversation;
use crate::model::Item;
use crate::model::Listener;
use crate::model::Reply;
use crate::model::StopReason;
use crate::os::fs;
use crate::os::fs::MIB;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    #[serde(default)]
    rule: Vec<ScriptRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptRule {
    member: Option<String>,
    #[serde(default)]
    when: String,
    reply: Vec<ScriptStep>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ScriptStep {
    delay: Option<Span>,
    say: String,
    calls: Vec<ScriptedCall>,
}

#[derive(Deserialize)]
struct ScriptedCall {
    tool: String,
    #[serde(flatten)]
    arguments: Map<String, Value>,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            Ok::<_, anyhow::Error>(toml::from_str(
                &fs::read_text(path, 16 * MIB)?.context("there is no such file")?,
            )?)
        };
        read().map_err(|error| invalid(format!("cannot use the script {}: {error:#}", path.display())))
    }

    pub(super) async fn reply(&self, conversation: &Conversation, listener: &mut dyn Listener) -> Reply {
        let fallback =
            ScriptStep { say: "My script has nothing more for this.".into(), ..ScriptStep::default() };
        let step = self.step(&conversation.items).unwrap_or(&fallback);
        if let Some(delay) = step.delay {
            tokio::time::sleep(delay.0).await;
        }
        let task = user_texts(&conversation.items).rev().find_map(|(_, text)| {
            text.split_once("<auto-claimed>Task #")?.1.split(':').next().map(str::to_owned)
        });
        let fill = |text: &str| text.replace("{task}", task.as_deref().unwrap_or("0"));
        let call = |(index, call): (usize, &ScriptedCall)| Call {
            id: format!("call_{}_{index}", conversation.items.len()),
            name: call.tool.clone(),
            arguments: fill(&Value::from(call.arguments.clone()).to_string()),
        };
        let text = fill(&step.say);
        listener.text(&text);
        Reply {
            native: json!({}),
            text,
            calls: step.calls.iter().enumerate().map(call).collect(),
            stop: StopReason::Done,
        }
    }

    pub(super) fn has_reply(&self, conversation: &Conversation) -> bool {
        self.step(&conversation.items).is_some()
    }

    /// The latest message that a rule matches picks the rule; the replies since then pick the step.
    fn step(&self, items: &[Item]) -> Option<&ScriptStep> {
        let (_, opening) = user_texts(items).next()?;
        let is_for_me = |rule: &&ScriptRule| {
            rule.member
                .as_ref()
                .is_none_or(|name| opening.starts_with(&format!("<identity>You are '{name}'")))
        };
        let matching = |(at, text): (usize, Cow<str>)| {
            Some((at, self.rule.iter().filter(is_for_me).find(|rule| text.contains(&rule.when))?))
        };
        let (at, rule) = user_texts(items).rev().find_map(matching)?;
        rule.reply.get(items[at..].iter().filter(|item| matches!(item, Item::Assistant(_))).count())
    }
}

fn user_texts(items: &[Item]) -> impl DoubleEndedIterator<Item = (usize, Cow<'_, str>)> {
    items.iter().enumerate().filter_map(|(at, item)| match item {
        Item::User(content) => Some((at, content.text())),
        _ => None,
    })
}
