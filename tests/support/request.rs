//! A request in any of the three wire formats, as one plain list.

use std::collections::HashMap;
use std::time::Instant;

use serde_json::Value;

use super::Profile;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Messages,
    Chat,
    Responses,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    User(String),
    Assistant,
    Result(String),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub profile: Profile,
    pub wire: Wire,
    pub headers: HashMap<String, String>,
    pub body: Value,
    pub bytes: usize,
    pub at: Instant,
    /// From the identity block; "helper" for a subagent.
    pub member: String,
    pub items: Vec<Item>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A message's content, which is a string or a list of parts.
pub fn text_of(content: &Value) -> String {
    list(content).iter().map(|part| text(&part["text"])).chain([text(content)]).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn without_marks(value: &Value) -> String {
    value.to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "")
}

impl Request {
    pub fn new(
        profile: Profile,
        wire: Wire,
        headers: HashMap<String, String>,
        body: &[u8],
        at: Instant,
    ) -> Self {
        let mut request = Self {
            profile,
            wire,
            headers,
            bytes: body.len(),
            body: serde_json::from_slice(body).unwrap(),
            at,
            member: String::new(),
            items: Vec::new(),
        };
        let mut items = Vec::new();
        for message in request.messages() {
            match (text(&message["role"]), &message["content"]) {
                ("system" | "developer", _) => {}
                ("user", Value::String(content)) => items.push(Item::User(content.clone())),
                ("user", blocks) => {
                    items.extend(list(blocks).iter().map(|block| match text(&block["type"]) {
                        "tool_result" => Item::Result(text_of(&block["content"])),
                        _ => Item::User(text(&block["text"]).into()),
                    }))
                }
                ("tool", content) => items.push(Item::Result(text_of(content))),
                _ if message["type"] == "function_call_output" => {
                    items.push(Item::Result(text_of(&message["output"])))
                }
                _ if wire == Wire::Responses && items.last() == Some(&Item::Assistant) => {}
                _ => items.push(Item::Assistant),
            }
        }
        request.items = items;
        let name =
            request.opening().strip_prefix("<identity>You are '").and_then(|rest| rest.split('\'').next());
        request.member = name.unwrap_or("helper").to_owned();
        request
    }

    pub fn messages(&self) -> &[Value] {
        list(&self.body[if self.wire == Wire::Responses { "input" } else { "messages" }])
    }

    pub fn key(&self) -> &str {
        let header = self.headers.get("x-api-key").or(self.headers.get("authorization"));
        header.map_or("", |value| value.trim_start_matches("Bearer "))
    }

    pub fn system(&self) -> &str {
        let system = match self.wire {
            Wire::Messages => &self.body["system"],
            Wire::Chat => &self.body["messages"][0]["content"],
            Wire::Responses => &self.body["instructions"],
        };
        system.as_str().unwrap_or(text(&system[0]["text"]))
    }

    pub fn tools(&self) -> Vec<&str> {
        list(&self.body["tools"])
            .iter()
            .map(|tool| text(tool.get("name").unwrap_or(&tool["function"]["name"])))
            .collect()
    }

    pub fn inputs(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.items
            .iter()
            .filter_map(|item| if let Item::User(text) = item { Some(text.as_str()) } else { None })
    }

    pub fn results(&self) -> Vec<&str> {
        self.items
            .iter()
            .filter_map(|item| if let Item::Result(text) = item { Some(text.as_str()) } else { None })
            .collect()
    }

    pub fn opening(&self) -> &str {
        self.inputs().next().unwrap_or_default()
    }

    /// The last thing that the model was told, other than by a tool.
    pub fn input(&self) -> &str {
        self.inputs().next_back().unwrap_or_default()
    }

    /// What it has been told since its last reply.
    pub fn news(&self) -> String {
        let unanswered = self.items.rsplit(|item| *item == Item::Assistant).next().unwrap_or_default();
        unanswered
            .iter()
            .filter_map(|item| if let Item::User(text) = item { Some(text.as_str()) } else { None })
            .collect()
    }

    pub fn result(&self) -> &str {
        self.results().pop().unwrap_or_default()
    }

    /// How often `needle` is in what the model was told.
    pub fn count(&self, needle: &str) -> usize {
        self.inputs().map(|input| input.matches(needle).count()).sum()
    }

    /// How many replies there have been since the last input.
    pub fn step(&self) -> usize {
        self.items
            .iter()
            .rev()
            .take_while(|item| !matches!(item, Item::User(_)))
            .filter(|item| **item == Item::Assistant)
            .count()
    }

    pub fn replies(&self) -> usize {
        self.items.iter().filter(|item| **item == Item::Assistant).count()
    }

    /// The task that it was last given.
    pub fn task(&self) -> Option<u64> {
        let find = |input: &str| {
            ["<auto-claimed>Task #", "You hold: Task #"]
                .iter()
                .find_map(|mark| input.rsplit_once(mark)?.1.split(':').next()?.parse().ok())
        };
        self.inputs().rev().find_map(find)
    }

    pub fn is_compaction(&self) -> bool {
        self.input().contains("<compact>")
    }

    /// Each one's media type and base64.
    pub fn images(&self) -> Vec<(&str, &str)> {
        fn inside(holder: &Value) -> &[Value] {
            list(holder.get("content").unwrap_or(&holder["output"]))
        }
        fn image(part: &Value) -> Option<(&str, &str)> {
            match text(&part["type"]) {
                "image" => Some((text(&part["source"]["media_type"]), text(&part["source"]["data"]))),
                "image_url" => text(&part["image_url"]["url"]).strip_prefix("data:")?.split_once(";base64,"),
                "input_image" => text(&part["image_url"]).strip_prefix("data:")?.split_once(";base64,"),
                _ => None,
            }
        }
        let parts = self.messages().iter().flat_map(inside);
        parts.flat_map(|part| [part].into_iter().chain(inside(part))).filter_map(image).collect()
    }

    /// Whether Claude would cache all of it.
    pub fn asks_for_caching(&self) -> bool {
        let last = self.messages().last().unwrap();
        let places = [&self.body, last].into_iter().chain(list(&last["content"]).last());
        places.into_iter().any(|place| place["cache_control"]["type"] == "ephemeral")
    }

    /// Whether it repeats `earlier` exactly, and only adds at the end. Cache marks may move.
    pub fn extends(&self, earlier: &Self) -> bool {
        let same = |a: &Value, b: &Value| without_marks(a) == without_marks(b);
        self.system() == earlier.system()
            && same(&self.body["tools"], &earlier.body["tools"])
            && self.messages().len() >= earlier.messages().len()
            && self.messages().iter().zip(earlier.messages()).all(|(a, b)| same(a, b))
    }
}
