//! Questions to a server that cost no tokens.

use std::time::Duration;

use serde_json::{Value, json};

use super::server::{Server, read_some};
use super::{Client, Failure, FailureKind};
use crate::config::Wire;

const PATIENCE: Duration = Duration::from_secs(5);
const LOAD_PATIENCE: Duration = Duration::from_secs(120);

/// The ids that the server offers. A script offers none.
pub async fn models(client: &Client) -> Result<Vec<String>, Failure> {
    let Some(server) = client.server() else { return Ok(Vec::new()) };
    let path = if server.provider.wire == Wire::Messages { "/v1/models?limit=1000" } else { "/models" };
    let ask = async { Ok(read_some(&mut server.send(path, None).await?).await) };
    let silent =
        |_| Failure::new(FailureKind::Unreachable, format!("{} does not answer", server.provider.base_url));
    let body = tokio::time::timeout(PATIENCE, ask).await.map_err(silent)??;
    let list: Value = serde_json::from_str(&body).unwrap_or_default();
    Ok(list["data"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|model| Some(model["id"].as_str()?.trim_start_matches("models/").to_owned()))
        .collect())
}

/// The window that Ollama gives the model. It drops whatever does not fit, without a word.
pub async fn ollama_window(client: &Client) -> Option<u64> {
    let server = client.server().filter(|_| client.model.is_ollama())?;
    let id = &client.model.id;
    let loaded = async || {
        let running = ollama(server, "ps", None, PATIENCE).await?;
        let is_ours = |model: &&Value| {
            model["name"]
                .as_str()
                .is_some_and(|name| name.trim_end_matches(":latest") == id.trim_end_matches(":latest"))
        };
        running["models"].as_array()?.iter().find(is_ours)?["context_length"].as_u64()
    };
    if let Some(window) = loaded().await {
        return Some(window);
    }
    let shown = ollama(server, "show", Some(json!({"model": id})), PATIENCE).await?;
    let parameters = shown["parameters"].as_str().unwrap_or_default();
    if let Some(window) =
        parameters.lines().find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok())
    {
        return Some(window);
    }
    // The server's default shows only once the model is loaded, which a request with no prompt does.
    ollama(server, "generate", Some(json!({"model": id})), LOAD_PATIENCE).await?;
    loaded().await
}

async fn ollama(server: &Server, verb: &str, body: Option<Value>, patience: Duration) -> Option<Value> {
    let url = format!("{}/api/{verb}", server.provider.base_url.trim_end_matches("/v1"));
    let ask = async {
        let mut response = server.send_to(&url, body.map(|body| body.to_string().into())).await.ok()?;
        Some(read_some(&mut response).await)
    };
    serde_json::from_str(&tokio::time::timeout(patience, ask).await.ok()??).ok()
}
