//! What the decoders of the three wire formats have in common.

use std::collections::HashSet;

use serde_json::Value;

use crate::model::Conversation;
use crate::model::Failure;
use crate::model::Item;
use crate::model::Listener;
use crate::model::Reply;

pub(in crate::model) trait Decoder {
    /// Takes one event, and says whether it was the last.
    fn event(&mut self, event: &Value, listener: &mut dyn Listener) -> Result<bool, Failure>;

    /// The events that would have streamed a reply which came in one piece.
    fn events_of(&self, whole: Value) -> Vec<Value>;

    /// Whether the event that ends a reply has come.
    fn has_ended(&self) -> bool;

    /// Whether, without that event, something has come that follows all of the content.
    fn seems_whole(&self) -> bool;

    fn finish(self: Box<Self>, ids: &mut CallIds) -> Result<Reply, Failure>;
}

/// Some servers leave out call ids, or repeat them, and then refuse their own replies.
pub(in crate::model) struct CallIds<'a> {
    pub conversation: &'a Conversation,
    pub used: HashSet<String>,
}

impl CallIds<'_> {
    pub fn unique(&mut self, given: &Value) -> String {
        let is_old = |id: &str| {
            self.conversation
                .items
                .iter()
                .any(|item| matches!(item, Item::ToolResult { call_id, .. } if call_id == id))
        };
        let is_good = |id: &&str| !id.is_empty() && !self.used.contains(*id) && !is_old(id);
        // Mistral takes nothing but nine letters or digits.
        let fresh = || std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
        let id = given.as_str().filter(is_good).map_or_else(fresh, str::to_owned);
        self.used.insert(id.clone());
        id
    }
}

/// Whether a provider takes this back as a tool's name or a call's id.
pub(super) fn is_identifier(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// A name that the model made up must not get every later request refused.
pub(super) fn replayable_name(name: &str) -> &str {
    if is_identifier(name) { name } else { "unknown_tool" }
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A count of tokens, capped so that no sum of them overflows.
pub(super) fn tokens(value: &Value) -> Option<u64> {
    value.as_u64().map(|count| count.min(u32::MAX.into()))
}

/// The price that a gateway gives. Some give 0 for one that they do not know.
pub(super) fn reported_usd(usage: &Value) -> Option<f64> {
    // With the user's own upstream key, `cost` is only the gateway's fee.
    let upstream =
        usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    Some(usage["cost"].as_f64()? + upstream.unwrap_or(0.0)).filter(|usd| *usd > 0.0 && *usd < 1e6)
}

/// Adds a streamed piece to a field of an object.
pub(super) fn append(object: &mut serde_json::Map<String, Value>, key: &str, piece: &Value) {
    match (object.get_mut(key), piece) {
        (_, Value::Null) => {}
        (Some(Value::String(text)), Value::String(more)) => text.push_str(more),
        (Some(Value::Array(items)), Value::Array(more)) => items.extend_from_slice(more),
        _ => {
            object.insert(key.to_owned(), piece.clone());
        }
    }
}
