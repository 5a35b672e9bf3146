//! Which server a model name means, and which key may be sent to it.

use anyhow::Result;

use crate::config::ModelId;
use crate::config::Provider;
use crate::config::Settings;
use crate::config::Wire;
use crate::config::environment::DotEnv;
use crate::config::environment::Key;
use crate::config::environment::Keys;
use crate::config::environment::variable;
use crate::config::invalid;
use crate::os::memory;

struct BuiltIn {
    name: &'static str,
    wire: Wire,
    url_variable: &'static str,
    default_url: &'static str,
    key_variables: &'static [&'static str],
    /// Whether a server at another address than the default needs a key too.
    needs_key_elsewhere: bool,
    /// Makes a base URL of what `url_variable` holds.
    base_url: fn(&str) -> String,
}

const OPENAI: BuiltIn = BuiltIn {
    name: "openai",
    wire: Wire::Responses,
    url_variable: "OPENAI_BASE_URL",
    default_url: "https://api.openai.com/v1",
    key_variables: &["OPENAI_API_KEY"],
    needs_key_elsewhere: true,
    base_url: str::to_owned,
};

const BUILT_IN: [BuiltIn; 4] = [
    BuiltIn {
        name: "anthropic",
        wire: Wire::Messages,
        url_variable: "ANTHROPIC_BASE_URL",
        default_url: "https://api.anthropic.com",
        key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        needs_key_elsewhere: true,
        base_url: str::to_owned,
    },
    OPENAI,
    BuiltIn { name: "openai-chat", wire: Wire::Chat, needs_key_elsewhere: false, ..OPENAI },
    BuiltIn {
        name: ModelId::OLLAMA,
        wire: Wire::Chat,
        url_variable: "OLLAMA_HOST",
        default_url: "127.0.0.1",
        key_variables: &[],
        needs_key_elsewhere: false,
        base_url: ollama_url,
    },
];

/// Adds the built-in providers to `settings` and finds every key. Also returns the `.env`
/// addresses that would receive a key from the user's own environment, which need trust.
pub(super) fn connect(settings: &mut Settings, dotenv: &DotEnv) -> Result<(Keys, Vec<String>)> {
    let mut keys = Keys::default();
    let mut redirects = Vec::new();
    let first = |names: &[&str], get: &dyn Fn(&str) -> Option<String>| {
        names.iter().find_map(|name| Some(Key { secret: get(name)?, variable: (*name).to_owned() }))
    };
    for (name, provider) in &settings.providers {
        let names: Vec<&str> = provider.key_env.as_deref().into_iter().collect();
        let key = first(&names, &variable).or_else(|| first(&names, &|name| dotenv.get(name)));
        if let Some(key) = key {
            keys.by_provider.insert(name.clone(), key);
        }
        keys.variables.extend(provider.key_env.clone());
    }
    for built_in in BUILT_IN {
        keys.variables.extend(built_in.key_variables.iter().map(|name| (*name).to_owned()));
        if settings.providers.contains_key(built_in.name) {
            continue;
        }
        let own_key = first(built_in.key_variables, &variable);
        let file_key = first(built_in.key_variables, &|name| dotenv.get(name));
        let (url, key) = match (variable(built_in.url_variable), dotenv.get(built_in.url_variable)) {
            (None, Some(url)) if file_key.is_some() => (Some(url), file_key),
            (None, Some(url)) => {
                if own_key.is_some() {
                    redirects.push(format!(".env: {} = {url:?}", built_in.url_variable));
                }
                (Some(url), own_key)
            }
            (url, _) => (url, own_key.or(file_key)),
        };
        let needs_key = built_in.needs_key_elsewhere || url.is_none();
        let url = url.unwrap_or_else(|| built_in.default_url.to_owned());
        let provider = Provider {
            wire: built_in.wire,
            base_url: (built_in.base_url)(&url),
            key_env: built_in.key_variables.first().filter(|_| needs_key).map(|name| (*name).to_owned()),
        };
        settings.providers.insert(built_in.name.to_owned(), provider);
        if let Some(key) = key {
            keys.by_provider.insert(built_in.name.to_owned(), key);
        }
    }
    for name in &keys.variables {
        keys.secrets.extend([variable(name), dotenv.get(name)].into_iter().flatten());
        memory::blank_variable(name);
    }
    redirects.dedup();
    Ok((keys, redirects))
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

const WHAT_TO_SET: &str = "Set ANTHROPIC_API_KEY or OPENAI_API_KEY in the environment or in .env, or start \
    Ollama (OLLAMA_HOST), or name a model with --model PROVIDER:ID. `team-lead demo` needs no key";

impl Settings {
    /// The model that `wanted` names, else the team's, else the default of the provider with a key.
    /// It fails if the model could not be called, so that nothing starts in vain.
    pub fn resolve_model(&self, wanted: Option<&str>, keys: &Keys) -> Result<ModelId> {
        let defaults = [("anthropic", "claude-sonnet-5-6"), ("openai", "gpt-6.2-sol")];
        let keyed = defaults.into_iter().find(|(provider, _)| keys.get(provider).is_some());
        let wanted = wanted.or(self.model.as_deref());
        let known = |provider: &str| provider == ModelId::SCRIPT || self.providers.contains_key(provider);
        let named = wanted.and_then(|text| text.split_once(':')).filter(|(provider, _)| known(provider));
        let (provider, id) = match (named, wanted, keyed) {
            (Some(named), _, _) => named,
            (None, Some(id), Some((provider, _))) => (provider, id),
            (None, None, Some(default)) => default,
            (None, Some(id), None) => {
                return Err(invalid(format!(
                    "the model '{id}' names no provider ({}, script). {WHAT_TO_SET}",
                    crate::text::join(self.providers.keys(), ", ")
                )));
            }
            (None, None, None) => return Err(invalid(format!("no model to call. {WHAT_TO_SET}"))),
        };
        if id.is_empty() {
            return Err(invalid(format!("the model '{provider}:' has no id; write it as PROVIDER:ID")));
        }
        if let Some(Provider { base_url, key_env, .. }) = self.providers.get(provider) {
            if let Some(name) = key_env.as_ref().filter(|_| keys.get(provider).is_none()) {
                return Err(invalid(format!(
                    "{provider}:{id} needs a key: set {name} in the environment or in .env"
                )));
            }
            if !reqwest::Url::parse(base_url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                return Err(invalid(format!(
                    "the base URL of {provider}, '{base_url}', must start with http:// or https://"
                )));
            }
        }
        Ok(ModelId { provider: provider.to_owned(), id: id.to_owned() })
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
