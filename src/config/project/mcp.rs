//! `.mcp.json`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::front_matter::scalar;
use super::{Inventory, Places};
use crate::os::fs;
use crate::os::fs::MIB;

/// A program to start, or with `url` a server to call. Variables are expanded when it is used,
/// so that no token is copied into a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct McpServer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// For starting it, and for each call.
    #[serde(skip_serializing_if = "Option::is_none", rename = "timeout")]
    pub timeout_ms: Option<u32>,
    /// From the member's workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Its file says that it speaks the old transport. Some that say so speak the new one too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_sse: bool,
}

const KIND: &str = "mcp";
const WRAPPERS: [&str; 4] = ["mcpServers", "servers", "mcp_servers", "mcp"];

pub fn read(places: &Places, inventory: &mut Inventory) -> Result<BTreeMap<String, McpServer>> {
    for path in
        places.folders().into_iter().filter(|dir| *dir != places.root).map(|dir| dir.join(".mcp.json"))
    {
        if path.exists() {
            inventory.left_out(
                KIND,
                places.show(&path),
                format_args!("only the one in {} is read", places.root.display()),
            );
        }
    }
    let path = places.root.join(".mcp.json");
    let Some(text) = fs::read_text(&path, MIB)?.filter(|text| !text.trim().is_empty()) else {
        return Ok(BTreeMap::new());
    };
    let mut file: Map<String, Value> = serde_json::from_str(&text)
        .map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line()))?;
    file.retain(|key, value| !is_comment_entry(key, value));
    let mut entries = Map::new();
    for wrapper in WRAPPERS {
        let is_wrapper = file.get(wrapper).is_some_and(|inside| {
            inside.as_object().is_some_and(|inside| inside.values().all(Value::is_object))
        });
        if (is_wrapper || wrapper == WRAPPERS[0])
            && let Some(Value::Object(inside)) = file.get(wrapper).cloned()
        {
            file.shift_remove(wrapper);
            entries.extend(inside);
        }
    }
    if entries.is_empty() {
        entries = std::mem::take(&mut file);
    }
    file.keys().for_each(|key| {
        inventory.left_out(
            KIND,
            ".mcp.json",
            format_args!("\"{key}\" stands outside \"mcpServers\", and is not used"),
        )
    });
    let (disabled, mut servers) = (super::vendors::disabled_servers(places), BTreeMap::new());
    for (name, entry) in entries.into_iter().filter(|(name, entry)| !is_comment_entry(name, entry)) {
        let mut remarks = Vec::new();
        match parse_server(entry, &mut remarks) {
            Ok(Some(server)) if !disabled.contains(&name) => drop(servers.insert(name.clone(), server)),
            Ok(_) => remarks = vec!["is turned off".into()],
            Err(error) => remarks = vec![format!("is left out: {error:#}")],
        }
        remarks.iter().for_each(|remark| {
            inventory.left_out(KIND, ".mcp.json", format_args!("the server '{name}' {remark}"))
        });
    }
    Ok(servers)
}

fn is_comment(key: &str) -> bool {
    key.starts_with(['_', '$', '/']) || ["comment", "description"].contains(&key)
}

/// A server may have any name.
fn is_comment_entry(name: &str, entry: &Value) -> bool {
    is_comment(name) && entry["command"].is_null() && entry["url"].is_null()
}

/// `None` for one that is turned off.
fn parse_server(entry: Value, remarks: &mut Vec<String>) -> Result<Option<McpServer>> {
    let Value::Object(keys) = entry else { bail!("it is not an object") };
    let (mut server, mut others) = (McpServer::default(), Vec::new());
    for (key, value) in keys.iter().filter(|(key, value)| !is_comment(key) && !value.is_null()) {
        let text = |value: &Value| {
            value
                .as_str()
                .map(str::to_owned)
                .or_else(|| scalar(value))
                .with_context(|| format!("its \"{key}\" is not text"))
        };
        let list = || {
            value
                .as_array()
                .with_context(|| format!("its \"{key}\" is not a list"))?
                .iter()
                .map(text)
                .collect::<Result<Vec<_>>>()
        };
        let table = || {
            let table = value.as_object().with_context(|| format!("its \"{key}\" is not an object"))?;
            table.iter().map(|(name, value)| Ok((name.clone(), text(value)?))).collect::<Result<_>>()
        };
        match key.as_str() {
            "command" if value.is_array() => {
                let mut words = list()?.into_iter();
                server.command = words.next();
                server.args.splice(..0, words);
            }
            "command" => server.command = Some(text(value)?),
            "args" => server.args.extend(list()?),
            "env" | "environment" => server.env = table()?,
            "cwd" => server.cwd = Some(text(value)?),
            "url" | "httpUrl" | "serverUrl" => server.url = Some(text(value)?),
            "headers" => server.headers = table()?,
            "timeout" => {
                server.timeout_ms =
                    Some(text(value)?.parse().context("its \"timeout\" is not a number of milliseconds")?)
            }
            "disabled" | "enabled" => {
                match scalar(value).and_then(|word| word.to_lowercase().parse::<bool>().ok()) {
                    Some(is_set) if is_set == (key == "disabled") => return Ok(None),
                    Some(_) => {}
                    None => remarks.push(format!("is on, since its \"{key}\" is neither true nor false")),
                }
            }
            "name" => {}
            "type" | "transport" => match text(value)?.to_lowercase().replace(['-', '_'], "").as_str() {
                "sse" => server.is_sse = true,
                "stdio" | "local" | "http" | "streamablehttp" | "remote" | "url" => {}
                _ => bail!("only the types stdio and http are spoken here, and its is {value}"),
            },
            _ if value.as_array().is_some_and(Vec::is_empty) => {}
            _ => others.push(format!("\"{key}\"")),
        }
    }
    ensure!(server.command.is_some() != server.url.is_some(), "it needs either \"command\" or \"url\"");
    if server.url.is_some() && !server.env.is_empty() {
        others.push("\"env\"".into());
    }
    if server.command.is_some() && !server.headers.is_empty() {
        others.push("\"headers\"".into());
    }
    if !others.is_empty() {
        remarks.push(format!("is used without its {}, which nothing here stands for", others.join(", ")));
    }
    if let Some(ms @ ..1000) = server.timeout_ms {
        remarks.push(format!("has {ms} ms to answer, since \"timeout\" is in milliseconds"));
    }
    Ok(Some(server))
}

/// Expands `${NAME}` and `${NAME:-default}`.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut out = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let (inside, after) = after.split_once('}').context("a `${` is never closed")?;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        // VS Code's and Cursor's spellings. A server starts in the member's workspace.
        let name = name.trim_start_matches("env:");
        let own = ["workspaceFolder", "CLAUDE_PROJECT_DIR"].contains(&name).then(|| ".".to_owned());
        let value = own.or_else(|| lookup(name)).or(default.map(str::to_owned));
        out += before;
        out += &value.with_context(|| format!("${{{name}}} is not set; export it before the lead starts"))?;
        rest = after;
    }
    Ok(out + rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_and_defaults_expand() {
        let lookup = |name: &str| (name == "A").then(|| "${B}".to_owned());
        assert_eq!(super::expand("x${A}y${B:-z}$C", lookup).unwrap(), "x${B}yz$C");
        assert!(super::expand("${B}", lookup).unwrap_err().to_string().contains("${B}"));
    }

    #[test]
    fn a_switch_in_quotes_counts_and_any_other_is_remarked_on() {
        let read = |key: &str, value: &str| {
            let mut remarks = Vec::new();
            let server = super::parse_server(serde_json::json!({"command": "x", key: value}), &mut remarks);
            (server.unwrap().is_some(), remarks.len())
        };
        assert_eq!(read("disabled", "true"), (false, 0));
        assert_eq!(read("enabled", "false"), (false, 0));
        assert_eq!(read("disabled", "false"), (true, 0));
        assert_eq!(read("disabled", "soon"), (true, 1));
    }
}
