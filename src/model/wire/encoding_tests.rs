//! How each wire sends text and images.

use serde_json::Value;
use serde_json::json;

use super::{chat, messages, responses};
use crate::model::dialect::Dialect;
use crate::model::{Content, ContentPart, Conversation, Image, Item, Request};

fn text(text: &str) -> Content {
    text.to_owned().into()
}

fn with_image(text: &str, format: &str) -> Content {
    vec![ContentPart::Text(text.into()), ContentPart::Image(Image::new(format, b"ABC", 100))].into()
}

/// A question, and a reply with the two calls `a` and `b`. Only the first result varies.
fn conversation(question: Content, first_result: Content) -> Conversation {
    let items = vec![
        Item::User(question),
        Item::assistant(&json!(["reply"])).unwrap(),
        Item::ToolResult { call_id: "a".into(), content: first_result, is_error: false },
        Item::ToolResult { call_id: "b".into(), content: text("no"), is_error: true },
    ];
    Conversation { system: "rules".to_owned().into(), tools: Vec::new(), items }
}

fn illustrated() -> Conversation {
    conversation(with_image("look", "png"), with_image("shot", "jpeg"))
}

fn request(conversation: &Conversation) -> Request<'_> {
    Request { conversation, max_tokens: 1, max_bytes: None, effort: None }
}

fn bytes(body: impl serde::Serialize) -> String {
    serde_json::to_string(&body).unwrap()
}

fn parsed(body: impl serde::Serialize) -> Value {
    serde_json::from_str(&bytes(body)).unwrap()
}

#[test]
fn text_alone_is_a_bare_string() {
    let conversation = conversation(text("hi"), text(""));
    let request = request(&conversation);
    assert_eq!(
        bytes(messages::content(&request, &Dialect::default())),
        concat!(
            r#"{"system":[{"type":"text","text":"rules"}],"#,
            r#""messages":[{"role":"user","content":"hi"},{"role":"assistant","content":["reply"]},"#,
            r#"{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":""},"#,
            r#"{"type":"tool_result","tool_use_id":"b","content":"no","is_error":true}]}]}"#,
        )
    );
    assert_eq!(
        bytes(responses::content(&request)),
        concat!(
            r#"{"instructions":"rules","input":[{"role":"user","content":"hi"},"reply","#,
            r#"{"type":"function_call_output","call_id":"a","output":""},"#,
            r#"{"type":"function_call_output","call_id":"b","output":"no"}]}"#,
        )
    );
    assert_eq!(
        bytes(chat::content(&request, &Dialect::default())),
        concat!(
            r#"{"messages":[{"role":"system","content":"rules"},{"role":"user","content":"hi"},["reply"],"#,
            r#"{"role":"tool","tool_call_id":"a","content":""},"#,
            r#"{"role":"tool","tool_call_id":"b","content":"no"}]}"#,
        )
    );
}

#[test]
fn messages_takes_images_as_blocks() {
    let image =
        |kind| json!({"type": "image", "source": {"type": "base64", "media_type": kind, "data": "QUJD"}});
    let sent = &parsed(messages::content(&request(&illustrated()), &Dialect::default()))["messages"];
    assert_eq!(sent[0]["content"], json!([{"type": "text", "text": "look"}, image("image/png")]));
    assert_eq!(
        sent[2]["content"][0]["content"],
        json!([{"type": "text", "text": "shot"}, image("image/jpeg")])
    );
}

#[test]
fn responses_takes_images_as_data_urls() {
    let image = |url| json!({"type": "input_image", "image_url": url, "detail": "auto"});
    let sent = &parsed(responses::content(&request(&illustrated())))["input"];
    assert_eq!(
        sent[0]["content"],
        json!([{"type": "input_text", "text": "look"}, image("data:image/png;base64,QUJD")])
    );
    assert_eq!(
        sent[2]["output"],
        json!([{"type": "input_text", "text": "shot"}, image("data:image/jpeg;base64,QUJD")])
    );
}

#[test]
fn chat_sends_the_images_of_tools_after_the_last_result() {
    let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
    let mut conversation = illustrated();
    conversation.items.push(Item::User(text("go on")));
    assert_eq!(
        parsed(chat::content(&request(&conversation), &Dialect::default()))["messages"],
        json!([
            {"role": "system", "content": "rules"},
            {"role": "user", "content": [{"type": "text", "text": "look"}, image("data:image/png;base64,QUJD")]},
            ["reply"],
            {"role": "tool", "tool_call_id": "a", "content": "shot\n[An image follows the tool results.]"},
            {"role": "tool", "tool_call_id": "b", "content": "no"},
            {"role": "user", "content": [
                {"type": "text", "text": "An image from the tool call a:"},
                image("data:image/jpeg;base64,QUJD"),
            ]},
            {"role": "user", "content": "go on"},
        ])
    );
}

#[test]
fn blank_text_beside_an_image_is_left_out() {
    let conversation = conversation(with_image("", "gif"), with_image(" \n", "webp"));
    let sent = &parsed(messages::content(&request(&conversation), &Dialect::default()))["messages"];
    assert_eq!(sent[0]["content"][0]["source"]["media_type"], "image/gif");
    assert_eq!(sent[2]["content"][0]["content"][0]["source"]["media_type"], "image/webp");
}
