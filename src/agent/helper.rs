//! The `subagent` tool's helper: one job in a conversation of its own, which lives only in memory.

use anyhow::{Result, bail};

use super::calling::{Answer, Live};
use super::{Agent, prompts};
use crate::model::{Conversation, Item, Stop};
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::journal::{Effect, Record};
use crate::text::{self, inert};
use crate::tools::Invocation;

impl Agent {
    pub(super) async fn run_helper(&self, prompt: String, id: &ActionId) -> Result<String> {
        let desk = &self.desk;
        let system = text::join(
            [prompts::HELPER.to_owned()].into_iter().chain(prompts::project_instructions(desk)),
            "\n\n",
        );
        let opening =
            format!("<identity>You are a helper of '{}'.</identity>\n\n{}", desk.name(), inert(&prompt));
        let mut conversation =
            Conversation { system, tools: desk.own_tools(true), items: vec![Item::User(opening)] };
        // What the helper reads, the member has not seen, and the other way round.
        let _seen = SetAside { agent: self, seen: desk.seen.take() };
        let (mut round, mut is_last) = (0, false);
        loop {
            let reply = match self.unless_stopped(self.ask(&conversation, Live::Hidden)).await?? {
                Answer::TryAgain => continue,
                Answer::Failed(failure) => bail!("the helper failed: {}", failure.message()),
                Answer::Reply(reply, _) => reply,
            };
            match &reply.stop {
                Stop::Refused(reason) => bail!("the helper stopped: {reason}"),
                _ if is_last && !reply.calls.is_empty() => {
                    bail!("the helper ran out of rounds or room. It last said: {}", reply.text)
                }
                Stop::Done if reply.calls.is_empty() => return Ok(reply.text),
                _ if is_last => return Ok(reply.text),
                _ => round += 1,
            }
            conversation.items.extend(Item::assistant(&reply.native));
            if reply.stop == Stop::MaxTokens {
                conversation.items.push(Item::User(prompts::reminder(
                    "Your reply hit the output limit. Go on, in smaller steps.",
                )));
            }
            for (index, call) in reply.calls.into_iter().enumerate() {
                let invocation = Invocation::new(desk, id.part(round).part(index), Attempt::First, None);
                let result = invocation.run(&call.name, &call.arguments).await;
                let (content, mut effects) = invocation.finish(&result);
                effects.retain(|effect| matches!(effect, Effect::Change { .. }));
                if !effects.is_empty() {
                    desk.record(&Record::note(effects)).await?;
                }
                conversation.items.push(Item::ToolResult {
                    call_id: call.id,
                    content,
                    is_error: result.is_err(),
                });
            }
            is_last =
                round + 1 >= desk.settings.max_rounds || conversation.bytes() / 3 > desk.window.get() * 3 / 4;
            if is_last {
                conversation.items.push(Item::User(prompts::reminder(
                    "You are out of room. Call no more tools; give your summary now.",
                )));
            }
        }
    }
}

/// Puts the member's own knowledge of files back, however the helper ends.
struct SetAside<'a> {
    agent: &'a Agent,
    seen: std::collections::HashMap<std::path::PathBuf, text::Digest>,
}

impl Drop for SetAside<'_> {
    fn drop(&mut self) {
        self.agent.desk.seen.replace(std::mem::take(&mut self.seen));
    }
}
