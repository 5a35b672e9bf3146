//! The providers that need no entry in `team.toml`.

use crate::config::{ModelId, Provider, Wire};

pub struct BuiltIn {
    pub name: &'static str,
    pub(super) wire: Wire,
    pub(super) default_url: &'static str,
    pub(super) url_variable: Option<&'static str>,
    /// Makes a base URL of what `url_variable` holds.
    pub(super) base_url: fn(&str) -> String,
    pub(super) key_variables: &'static [&'static str],
    pub(super) headers_variable: Option<&'static str>,
    /// Whether a server at another address than the default needs a key too.
    pub(super) needs_key_elsewhere: bool,
    pub(super) default_model: Option<&'static str>,
    /// Projects often hold such a key for their own code. So it picks the model only as a last
    /// resort, and commands keep it unless the team uses it.
    pub(super) is_secondary: bool,
    /// Options that it refuses, or ignores without a word.
    pub lacks: &'static [&'static str],
}

pub(super) const ANTHROPIC: &str = "anthropic";
pub const OPENROUTER: &str = "openrouter";

const OPENAI: BuiltIn = BuiltIn {
    name: "openai",
    wire: Wire::Responses,
    default_url: "https://api.openai.com/v1",
    url_variable: Some("OPENAI_BASE_URL"),
    base_url: str::to_owned,
    key_variables: &["OPENAI_API_KEY"],
    headers_variable: None,
    needs_key_elsewhere: true,
    default_model: Some("gpt-6.2-sol"),
    is_secondary: false,
    lacks: &[],
};

const SECONDARY: BuiltIn = BuiltIn { wire: Wire::Chat, url_variable: None, is_secondary: true, ..OPENAI };

/// In the order in which their keys pick the model.
pub(super) static BUILT_IN: [BuiltIn; 9] = [
    BuiltIn {
        name: ANTHROPIC,
        wire: Wire::Messages,
        default_url: "https://api.anthropic.com",
        url_variable: Some("ANTHROPIC_BASE_URL"),
        key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        headers_variable: Some("ANTHROPIC_CUSTOM_HEADERS"),
        default_model: Some("claude-sonnet-5-6"),
        ..OPENAI
    },
    OPENAI,
    BuiltIn {
        name: "openai-chat",
        wire: Wire::Chat,
        needs_key_elsewhere: false,
        default_model: None,
        ..OPENAI
    },
    BuiltIn {
        name: ModelId::OLLAMA,
        wire: Wire::Chat,
        default_url: "127.0.0.1",
        url_variable: Some("OLLAMA_HOST"),
        base_url: ollama_url,
        key_variables: &[],
        needs_key_elsewhere: false,
        default_model: None,
        lacks: &["max_completion_tokens"],
        ..OPENAI
    },
    BuiltIn {
        name: OPENROUTER,
        default_url: "https://openrouter.ai/api/v1",
        key_variables: &["OPENROUTER_API_KEY"],
        default_model: Some("anthropic/claude-sonnet-5.6"),
        ..SECONDARY
    },
    BuiltIn {
        name: "gemini",
        default_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        default_model: Some("gemini-flash-latest"),
        lacks: &["prompt_cache_key"],
        ..SECONDARY
    },
    BuiltIn {
        name: "deepseek",
        default_url: "https://api.deepseek.com",
        key_variables: &["DEEPSEEK_API_KEY"],
        default_model: Some("deepseek-v4-pro"),
        lacks: &["max_completion_tokens"],
        ..SECONDARY
    },
    BuiltIn {
        name: "groq",
        default_url: "https://api.groq.com/openai/v1",
        key_variables: &["GROQ_API_KEY"],
        default_model: Some("openai/gpt-oss-120b"),
        lacks: &["prompt_cache_key"],
        ..SECONDARY
    },
    BuiltIn {
        name: "mistral",
        default_url: "https://api.mistral.ai/v1",
        key_variables: &["MISTRAL_API_KEY"],
        default_model: Some("mistral-large-latest"),
        lacks: &["max_completion_tokens", "stream_options"],
        ..SECONDARY
    },
];

impl BuiltIn {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|built_in| built_in.name == name)
    }

    /// The service behind a provider, known by its address or else by its name.
    pub fn behind(name: &str, provider: &Provider) -> Option<&'static Self> {
        let host = |url: &'_ str| url.split('/').nth(2).map(str::to_owned);
        let same_host = |built_in: &&Self| {
            built_in.is_secondary && host(built_in.default_url) == host(&provider.base_url)
        };
        BUILT_IN.iter().find(same_host).or_else(|| Self::named(name))
    }

    pub(super) fn is_default_url(&self, url: &str) -> bool {
        let plain =
            |url: &str| (self.base_url)(url).trim_end_matches('/').replace("//localhost:", "//127.0.0.1:");
        plain(url) == plain(self.default_url)
    }
}

/// `OLLAMA_HOST` may leave out the scheme and the port.
fn ollama_url(host: &str) -> String {
    let host = host.trim_end_matches('/').trim_end_matches("/v1");
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    match (host.contains("://"), has_port) {
        (true, _) => format!("{host}/v1"),
        (false, true) if host.starts_with(':') => format!("http://127.0.0.1{host}/v1"),
        (false, true) => format!("http://{host}/v1"),
        (false, false) => format!("http://{host}:11434/v1"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ollama_host_is_completed() {
        assert_eq!(ollama_url("box"), "http://box:11434/v1");
        assert_eq!(ollama_url(":99"), "http://127.0.0.1:99/v1");
        assert_eq!(ollama_url("[::1]:99"), "http://[::1]:99/v1");
        assert_eq!(ollama_url("https://box/v1/"), "https://box/v1");
    }
}
