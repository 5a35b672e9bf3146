//! Taking a call's arguments as the model meant them.

use serde_json::{Map, Value};

/// What other agents' tools call them, and what ours do.
const OTHER_NAMES: [(&str, &str); 17] = [
    ("file_path", "path"),
    ("file", "path"),
    ("cmd", "command"),
    ("old_string", "old_text"),
    ("old_str", "old_text"),
    ("new_string", "new_text"),
    ("new_str", "new_text"),
    ("include", "glob"),
    ("-i", "ignore_case"),
    ("case_insensitive", "ignore_case"),
    ("-C", "context"),
    ("message", "content"),
    ("id", "task_id"),
    ("taskId", "task_id"),
    ("blocked_by", "blockedBy"),
    ("add_blocked_by", "addBlockedBy"),
    ("owner", "assignee"),
];

/// Gives each argument the name and the type that `properties` asks for. Returns the names that it lacks.
pub(super) fn conform(arguments: &mut Map<String, Value>, properties: &Value) -> Vec<String> {
    arguments.retain(|_, value| !value.is_null());
    for (other, ours) in OTHER_NAMES {
        let is_free = properties.get(other).is_none()
            && properties.get(ours).is_some()
            && !arguments.contains_key(ours);
        if is_free && let Some(value) = arguments.shift_remove(other) {
            arguments.insert(ours.into(), value);
        }
    }
    for (name, value) in arguments.iter_mut() {
        convert(value, &properties[name]);
    }
    let is_unknown = |name: &&String| match name.as_str() {
        // A label that some models give every command.
        "description" => false,
        // `task_update` takes it, though it is not worth its bytes in the schema.
        "addBlockedBy" | "add_blocked_by" => properties.get("status").is_none(),
        name => properties.get(name).is_none(),
    };
    arguments.keys().filter(is_unknown).cloned().collect()
}

/// What cannot be converted stays, and gets its error from the tool.
fn convert(value: &mut Value, schema: &Value) {
    let wanted = schema["type"].as_str().unwrap_or_default();
    if let (Value::String(text), "integer" | "number" | "boolean" | "array") = (&*value, wanted) {
        let text = if wanted == "boolean" { text.to_lowercase() } else { text.clone() };
        let as_list = || serde_json::from_str(&format!("[{text}]")).ok().filter(|_| wanted == "array");
        if let Some(parsed) = serde_json::from_str(&text).ok().or_else(as_list) {
            *value = parsed;
        }
    }
    match (wanted, &mut *value) {
        ("array", Value::Array(items)) => items.iter_mut().for_each(|item| convert(item, &schema["items"])),
        ("array", single) => *single = Value::Array(vec![single.take()]),
        ("string", Value::Number(number)) => *value = number.to_string().into(),
        ("integer", Value::Number(number)) => {
            if let Some(whole) = number.as_f64().filter(|float| number.is_f64() && float.fract() == 0.0) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_models_really_send_is_understood() {
        let ids = json!({"type": "array", "items": {"type": "integer"}});
        let properties = json!({
            "path": {"type": "string"}, "limit": {"type": "integer"}, "offset": {"type": "integer"},
            "all": {"type": "boolean"}, "timeout": {"type": "number"}, "a": ids, "b": ids, "c": ids,
        });
        let mut sent = json!({
            "file_path": "3", "limit": " 3", "offset": 2.0, "all": "True", "timeout": "5m",
            "a": "[\"1\", 2]", "b": "1, 2", "c": 1, "colour": "red", "nothing": null,
        });
        assert_eq!(conform(sent.as_object_mut().unwrap(), &properties), ["colour"]);
        let meant = json!({
            "path": "3", "limit": 3, "offset": 2, "all": true, "timeout": "5m",
            "a": [1, 2], "b": [1, 2], "c": [1], "colour": "red",
        });
        assert_eq!(sent, meant);
    }
}
