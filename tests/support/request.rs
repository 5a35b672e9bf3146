//! A request in any of the three wire formats, as one plain list.

use std::collections::HashMap;
use std::time::Instant;

use serde_json::Value;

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

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Request {
    pub fn new(wire: Wire, headers: HashMap<String, String>, body: &[u8], at: Instant) -> Self {
        let mut request = Self {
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
                ("system", _) => {}
                ("user", Value::String(content)) => items.push(Item::User(content.clone())),
                ("user", blocks) => {
                    items.extend(list(blocks).iter().map(|block| match text(&block["type"]) {
                        "tool_result" => Item::Result(text(&block["content"]).into()),
                        _ => Item::User(text(&block["text"]).into()),
                    }))
                }
                ("tool", content) => items.push(Item::Result(text(content).into())),
                _ if message["type"] == "function_call_output" => {
                    items.push(Item::Result(text(&message["output"]).into()))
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

    pub fn system(&self) -> &str {
        text(match self.wire {
            Wire::Messages => &self.body["system"][0]["text"],
            Wire::Chat => &self.body["messages"][0]["content"],
            Wire::Responses => &self.body["instructions"],
        })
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

    /// Whether it repeats `earlier` exactly, and only adds at the end.
    pub fn extends(&self, earlier: &Self) -> bool {
        let same = |a: &Value, b: &Value| serde_json::to_vec(a).unwrap() == serde_json::to_vec(b).unwrap();
        self.system() == earlier.system()
            && same(&self.body["tools"], &earlier.body["tools"])
            && self.messages().len() >= earlier.messages().len()
            && self.messages().iter().zip(earlier.messages()).all(|(a, b)| same(a, b))
    }
}
