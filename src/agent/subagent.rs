//! The `subagent` tool's helper: one job in a conversation of its own, which lives only in memory.

use anyhow::Result;
use anyhow::bail;

use crate::agent::Agent;
use crate::agent::calling::Attempted;
use crate::agent::calling::Streaming;
use crate::agent::prompts;
use crate::model::Conversation;
use crate::model::Item;
use crate::model::StopReason;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::journal::Effect;
use crate::store::journal::Record;
use crate::text;
use crate::text::inert;
use crate::tools::Invocation;

impl Agent {
    pub(super) async fn run_subagent(&self, prompt: String, id: &ActionId) -> Result<String> {
        let member = &self.member;
        let system = text::join(
            [prompts::SUBAGENT.to_owned()].into_iter().chain(prompts::project_instructions(member)),
            "\n\n",
        );
        let opening =
            format!("<identity>You are a helper of '{}'.</identity>\n\n{}", member.name(), inert(&prompt));
        let mut conversation =
            Conversation { system, tools: member.own_tools(true), items: vec![Item::User(opening.into())] };
        // What the helper reads, the member has not seen, and the other way round.
        let _seen = SetAside { agent: self, seen: member.seen.take() };
        let (mut round, mut is_last) = (0, false);
        loop {
            let reply = match self.member.unless_stopped(self.ask(&conversation, Streaming::Hidden)).await?? {
                Attempted::TryAgain => continue,
                Attempted::Failed(failure) => bail!("the helper failed: {}", failure.message()),
                Attempted::Reply(reply, _) => reply,
            };
            match &reply.stop {
                StopReason::Refused(reason) => bail!("the helper stopped: {reason}"),
                _ if is_last && !reply.calls.is_empty() => {
                    bail!("the helper ran out of rounds or room. It last said: {}", reply.text)
                }
                StopReason::Done if reply.calls.is_empty() => return Ok(reply.text),
                _ if is_last => return Ok(reply.text),
                _ => round += 1,
            }
            conversation.items.extend(Item::assistant(&reply.native));
            if reply.stop == StopReason::MaxTokens {
                conversation.items.push(Item::User(
                    prompts::reminder("Your reply hit the output limit. Go on, in smaller steps.").into(),
                ));
            }
            for (index, call) in reply.calls.into_iter().enumerate() {
                let invocation = Invocation::new(member, id.part(round).part(index), Attempt::First, None);
                let result = invocation.run(&call.name, &call.arguments).await;
                let (content, mut effects) = invocation.finish(&result);
                effects.retain(|effect| matches!(effect, Effect::Change { .. }));
                if !effects.is_empty() {
                    member.record(&Record::note(effects)).await?;
                }
                conversation.items.push(Item::ToolResult {
                    call_id: call.id,
                    content: content.into(),
                    is_error: result.is_err(),
                });
            }
            is_last = round + 1 >= member.settings.max_rounds
                || conversation.bytes() / 3 > member.window.get() * 3 / 4;
            if is_last {
                conversation.items.push(Item::User(
                    prompts::reminder("You are out of room. Call no more tools; give your summary now.")
                        .into(),
                ));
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
        self.agent.member.seen.replace(std::mem::take(&mut self.seen));
    }
}
