//! Providers, and the names of their models.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wire {
    #[serde(alias = "anthropic")]
    Messages,
    #[serde(alias = "openai", alias = "openai-responses")]
    Responses,
    #[serde(alias = "openai-chat", alias = "chat-completions", alias = "chat_completions")]
    Chat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Provider {
    pub wire: Wire,
    pub base_url: String,
    /// The variable that holds its key. None for a server that needs no key.
    pub key_env: Option<String>,
    /// Sent with every request, once `${NAME}` is expanded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelId {
    pub provider: String,
    pub id: String,
}

impl ModelId {
    /// The provider whose replies come from a file.
    pub const SCRIPT: &str = "script";
    pub const OLLAMA: &str = "ollama";
    /// The provider whose ids are outside agents.
    pub const ACP: &str = "acp";

    /// Whether it names a script or an outside agent, which only the user may choose.
    pub fn is_users_to_choose(model: &str) -> bool {
        model.split_once(':').is_some_and(|(provider, _)| [Self::SCRIPT, Self::ACP].contains(&provider))
    }

    pub fn is_outside_agent(&self) -> bool {
        self.provider == Self::ACP
    }

    pub fn is_script(&self) -> bool {
        self.provider == Self::SCRIPT
    }

    pub fn is_ollama(&self) -> bool {
        self.provider == Self::OLLAMA
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.provider, self.id)
    }
}
