//! Mail as a model is shown it.

use super::{Prompt, Tag};
use crate::member::Member;
use crate::store::ids::ActionId;
use crate::store::inbox::message::Message;
use crate::workspace::Capture;

/// Empty if there are no messages. The whole of one that is longer than `max_bytes` goes into a file.
pub fn inbox(member: &Member, messages: &[Message], max_bytes: usize) -> Prompt {
    if messages.is_empty() {
        return Prompt::default();
    }
    let messages = messages.iter().map(|message| show(member, message, max_bytes));
    Prompt::join(messages, "\n").on_own_lines().tagged(Tag::Inbox, &[])
}

/// For a client of `team-lead mcp`. `team-lead inbox --all` has the whole of a long one.
pub fn mail_for_client(message: &Message, max_bytes: usize) -> String {
    framed(message, &crate::text::clip(body(message), max_bytes), false).into_string()
}

fn show(member: &Member, message: &Message, max_bytes: usize) -> Prompt {
    let content = body(message);
    let spill = (content.len() > max_bytes).then(|| member.spill_path(&ActionId(content.to_owned())));
    let mut capture = Capture::new(max_bytes, spill, &member.shell.keys);
    capture.push(content.as_bytes());
    framed(message, &capture.finish(), member.has_crossed(message))
}

fn body(message: &Message) -> &str {
    message.plan.as_ref().filter(|_| message.is_plan_request()).unwrap_or(&message.content)
}

fn framed(message: &Message, text: &str, has_crossed: bool) -> Prompt {
    let kind = message.meaning().to_string();
    let mut attributes = vec![("from", message.from.as_str()), ("type", &kind)];
    if let Some(id) = &message.request_id {
        attributes.push(("request_id", &id.0));
    }
    if let Some(approve) = message.approve {
        attributes.push(("approve", if approve { "true" } else { "false" }));
    }
    if has_crossed {
        attributes.push(("note", "written before its sender had read your last message"));
    }
    Prompt::text(text).on_own_lines().tagged(Tag::Message, &attributes)
}
