//! Chat Completions, as OpenAI and the many servers that imitate it speak it.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::CacheMark;
use crate::model::dialect::Dialect;
use crate::model::{Conversation, EncodedContent, FixedText, Image, Item, Request};
use crate::text::Digest;

/// Stands between a tool's result and mail, for a server that wants the model to speak there.
const FILLER: &str = "(I have read the result.)";

pub fn options(request: &Request) -> Value {
    let mut options = json!({
        "max_completion_tokens": request.max_tokens,
        "stream_options": {"include_usage": true},
        "prompt_cache_key": Digest::of(request.conversation.system.as_str()),
    });
    if let Some(effort) = request.effort {
        options["reasoning_effort"] = json!(effort);
    }
    options
}

pub fn content<'a>(request: &Request<'a>, dialect: &Dialect) -> impl Serialize + use<'a> {
    #[derive(Serialize)]
    struct ChatBody<'a> {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tools: Vec<ChatTool<'a>>,
        messages: Vec<ChatMessage<'a>>,
    }
    #[derive(Serialize)]
    #[serde(tag = "type", content = "function", rename_all = "lowercase")]
    enum ChatTool<'a> {
        Function { name: &'a str, description: &'a FixedText, parameters: &'a RawValue },
    }

    let conversation = request.conversation;
    let tools = conversation.tools.iter();
    ChatBody {
        tools: tools
            .map(|tool| ChatTool::Function {
                name: &tool.name,
                description: &tool.description,
                parameters: &tool.schema,
            })
            .collect(),
        messages: messages(conversation, dialect),
    }
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum ChatMessage<'a> {
    System {
        content: EncodedContent<'a, ChatPart<'a>>,
    },
    User {
        content: EncodedContent<'a, ChatPart<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: Cow<'a, str>,
        /// On a part it would end up inside the result, where Claude refuses it.
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheMark>,
    },
    #[serde(rename = "assistant")]
    Filler {
        content: &'static str,
    },
    #[serde(untagged)]
    Assistant(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ChatPart<'a> {
    Text {
        text: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheMark>,
    },
    ImageUrl {
        image_url: ImageUrl,
    },
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

impl<'a> ChatPart<'a> {
    fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text { text: text.into(), cache_control: None }
    }
    fn image(image: &Image) -> Self {
        Self::ImageUrl { image_url: ImageUrl { url: image.data_url() } }
    }
}

/// A tool message takes no image, and nothing may come between the results of one reply. So their
/// images follow the last of them, in a user message.
fn messages<'a>(conversation: &'a Conversation, dialect: &Dialect) -> Vec<ChatMessage<'a>> {
    let mut messages =
        vec![ChatMessage::System { content: EncodedContent::Text(conversation.system.as_str().into()) }];
    let mut held_back = Vec::new();
    let mut items = conversation.items.iter().peekable();
    while let Some(item) = items.next() {
        messages.push(match item {
            Item::User(content) => {
                ChatMessage::User { content: content.encode(ChatPart::text, ChatPart::image) }
            }
            Item::Assistant(native) => ChatMessage::Assistant(native),
            Item::ToolResult { call_id, content, .. } => {
                let mut text = content.text();
                for image in content.images() {
                    held_back.push(ChatPart::text(format!("An image from the tool call {call_id}:")));
                    held_back.push(ChatPart::image(image));
                    text.to_mut().push_str("\n[An image follows the tool results.]");
                }
                ChatMessage::Tool { tool_call_id: call_id, content: text, cache_control: None }
            }
        });
        let more_results = matches!(items.peek(), Some(Item::ToolResult { .. }));
        let user_follows =
            matches!(items.peek(), Some(Item::User(_))) || (!more_results && !held_back.is_empty());
        if dialect.refuses_user_after_tool && user_follows && matches!(item, Item::ToolResult { .. }) {
            messages.push(ChatMessage::Filler { content: FILLER });
        }
        if !more_results && !held_back.is_empty() {
            messages
                .push(ChatMessage::User { content: EncodedContent::Parts(std::mem::take(&mut held_back)) });
        }
    }
    if dialect.marks_last_message() {
        mark_for_cache(&mut messages);
    }
    messages
}

/// Marks the system prompt and the last message. Every message that may have had a mark is given
/// parts, so that nothing but the mark moves.
fn mark_for_cache(messages: &mut [ChatMessage]) {
    let last = messages.len() - 1;
    for (at, message) in messages.iter_mut().enumerate() {
        let place = match message {
            ChatMessage::System { content } | ChatMessage::User { content } => {
                content.as_parts(ChatPart::text).iter_mut().rev().find_map(|part| match part {
                    ChatPart::Text { cache_control, .. } => Some(cache_control),
                    ChatPart::ImageUrl { .. } => None,
                })
            }
            ChatMessage::Tool { cache_control, .. } => Some(cache_control),
            ChatMessage::Filler { .. } | ChatMessage::Assistant(_) => None,
        };
        if let Some(mark) = place.filter(|_| at == 0 || at == last) {
            *mark = Some(CacheMark::Ephemeral);
        }
    }
}
