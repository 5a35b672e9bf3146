//! `.mcp.json`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use anyhow::Result;
use anyhow::anyhow;
use anyhow::bail;
use serde::Deserialize;
use serde::Serialize;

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
    #[serde(skip_serializing)]
    disabled: bool,
}

pub(super) fn read(root: &Path) -> Result<BTreeMap<String, McpServer>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default, rename = "mcpServers")]
        servers: BTreeMap<String, McpServer>,
    }
    let path = root.join(".mcp.json");
    let Some(text) = fs::read_text(&path, MIB)? else { return Ok(BTreeMap::new()) };
    let mut file: File = serde_json::from_str(&text)
        .map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line()))?;
    file.servers.retain(|_, server| !server.disabled);
    if let Some((name, _)) =
        file.servers.iter().find(|(_, server)| server.command.is_some() == server.url.is_some())
    {
        bail!("{}: the server '{name}' needs either \"command\" or \"url\"", path.display());
    }
    Ok(file.servers)
}

/// Expands `${NAME}` and `${NAME:-default}`.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut out = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let (inside, after) = after.split_once('}').context("a `${` is never closed")?;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let value = lookup(name).or(default.map(str::to_owned));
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
}
