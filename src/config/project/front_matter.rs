//! A Markdown file with keys at its top. People write those as Claude Code takes them, which is
//! often not YAML, so each key is read by itself.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::os::fs::{self, MIB};

/// Their values are prose, in which `: `, `#` and `[` mean nothing.
const PROSE: [&str; 3] = ["description", "argumenthint", "whentouse"];
/// The examples inside a description start lines with these.
const SPEAKERS: [&str; 5] = ["user", "assistant", "commentary", "example", "examples"];

#[derive(Default)]
pub struct Document {
    /// As they are written, each with its value.
    keys: Vec<(String, Value)>,
    pub has_front_matter: bool,
    pub body: String,
}

/// `allowed-tools`, `allowed_tools` and `allowedTools` are one key.
fn folded(key: &str) -> String {
    key.replace(['-', '_'], "").to_lowercase()
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&fs::read_text(path, MIB)?.context("it is a link that leads nowhere")?)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let is_fence =
            |line: &&str| line.starts_with("---") && line.trim_end().bytes().all(|byte| byte == b'-');
        let lines: Vec<&str> = text.trim_start().lines().collect();
        if !lines.first().is_some_and(|first| is_fence(&first.trim())) {
            return Ok(Self { body: text.trim().to_owned(), ..Self::default() });
        }
        let end = 1 + lines[1..]
            .iter()
            .position(is_fence)
            .or_else(|| lines[1..].iter().position(|line| line.trim() == "---"))
            .context("its front matter has no closing `---` line")?;
        let margin = lines[1..end]
            .iter()
            .find(|line| !line.trim().is_empty())
            .map_or("", |line| &line[..line.len() - line.trim_start().len()]);
        let mut entries: Vec<(&str, String)> = Vec::new();
        for line in lines[1..end].iter().map(|line| line.strip_prefix(margin).unwrap_or(line)) {
            let is_in_prose = entries.last().is_some_and(|(key, _)| PROSE.contains(&&*folded(key)));
            let is_key = |(key, _): &(&str, &str)| {
                let is_word = key.starts_with(char::is_alphabetic)
                    && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
                let is_known = ["name", "tools", "model"].contains(&&*folded(key));
                is_word
                    && (is_known
                        || !is_in_prose
                        || !(key.starts_with(char::is_uppercase) || SPEAKERS.contains(key)))
            };
            match (
                line.split_once(':').map(|(key, value)| (key.trim_end(), value)).filter(is_key),
                entries.last_mut(),
            ) {
                (Some((key, value)), _) => entries.push((key, value.to_owned())),
                (None, Some((_, value))) => *value += &format!("\n{line}"),
                (None, None) => {}
            }
        }
        let keys = entries.into_iter().map(|(key, text)| (key.to_owned(), value(key, &text))).collect();
        Ok(Self { keys, has_front_matter: true, body: lines[end + 1..].join("\n").trim().to_owned() })
    }

    /// It no longer counts among the [`other_keys`](Self::other_keys).
    pub fn take(&mut self, key: &str) -> Option<Value> {
        let found = self.keys.extract_if(.., |(written, _)| folded(written) == folded(key)).last()?.1;
        Some(found).filter(|value| !value.is_null())
    }

    pub fn take_text(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key)
            .filter(|value| value != "")
            .map(|value| scalar(&value).with_context(|| format!("its `{key}` is not plain text")))
            .transpose()
    }

    pub fn take_flag(&mut self, key: &str) -> Option<bool> {
        Some(matches!(scalar(&self.take(key)?)?.to_lowercase().as_str(), "true" | "yes" | "on" | "1"))
    }

    /// A YAML list, or items with commas or spaces between them. Inside brackets those do not count.
    pub fn take_list(&mut self, key: &str) -> Option<Vec<String>> {
        self.take_items(key, |c| c == ',' || c.is_whitespace())
    }

    /// A path may have a space in it.
    pub fn take_paths(&mut self, key: &str) -> Option<Vec<String>> {
        self.take_items(key, |c| c == ',' || c == '\n')
    }

    fn take_items(&mut self, key: &str, separates: fn(char) -> bool) -> Option<Vec<String>> {
        let texts = match self.take(key)? {
            Value::Array(items) => {
                items.iter().map(|item| scalar(item).unwrap_or_else(|| item.to_string())).collect()
            }
            Value::Object(items) => {
                items.into_iter().filter(|(_, is_on)| *is_on != false).map(|(name, _)| name).collect()
            }
            one => vec![scalar(&one)?],
        };
        let mut items = Vec::new();
        for text in texts {
            let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(&text);
            let mut depth = 0u32;
            let parts = text.split(|c: char| {
                depth = (depth + u32::from("({".contains(c))).saturating_sub(u32::from(")}".contains(c)));
                depth == 0 && separates(c)
            });
            let parts = parts
                .map(|part| part.trim().trim_start_matches("- ").trim_matches(['"', '\'']))
                .filter(|part| !["", "-"].contains(part));
            items.extend(parts.map(str::to_owned));
        }
        Some(items)
    }

    /// A remark on the keys that nobody has taken, but for those that only describe the file.
    pub fn other_keys(&self) -> Option<String> {
        const DESCRIPTIVE: &str = "color name description argumenthint version author license category tags metadata compatibility examples emoji icon title created updated source";
        let others = self.keys.iter().filter(|(key, value)| {
            !value.is_null() && !DESCRIPTIVE.split(' ').any(|known| known == folded(key))
        });
        let others: Vec<String> = others.map(|(key, _)| format!("`{key}`")).collect();
        (!others.is_empty())
            .then(|| format!("nothing here stands for {}, so it is used without", others.join(", ")))
    }
}

fn value(key: &str, text: &str) -> Value {
    let is_bare_prose =
        PROSE.contains(&&*folded(key)) && !text.trim_start().starts_with(['"', '\'', '|', '>']);
    if !is_bare_prose
        && let Ok(mut yaml) = serde_norway::from_str::<Value>(&format!("value: {text}\n"))
        && let Some(value) = yaml.get_mut("value")
    {
        return value.take();
    }
    text.trim().into()
}

pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
