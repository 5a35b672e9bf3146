//! Which provider and which id a model's name means.

use anyhow::Result;

use super::built_in::{ANTHROPIC, BUILT_IN, BuiltIn, OPENROUTER};
use super::{Keys, ModelId, Provider, Settings, invalid};

const WHAT_TO_SET: &str = "Set ANTHROPIC_API_KEY or OPENAI_API_KEY in the environment or in .env, or start \
    Ollama (OLLAMA_HOST), or name a model with --model PROVIDER:ID. `team-lead demo` needs no key";

/// The short name, Anthropic's id and OpenRouter's.
const ALIASES: [(&str, &str, &str); 4] = [
    ("haiku", "claude-haiku-5-5", "anthropic/claude-haiku-5.5"),
    ("sonnet", "claude-sonnet-5-6", "anthropic/claude-sonnet-5.6"),
    ("opus", "claude-opus-5-6", "anthropic/claude-opus-5.6"),
    ("fable", "claude-fable-5-2", "anthropic/claude-fable-5.2"),
];

fn alias(name: &str) -> Option<(&'static str, &'static str, &'static str)> {
    ALIASES.into_iter().find(|(short, ..)| short.eq_ignore_ascii_case(name))
}

/// Anthropic's id for "sonnet" and its like.
pub fn claude_named(name: &str) -> Option<&'static str> {
    alias(name).map(|(_, id, _)| id)
}

impl Keys {
    /// The provider that a model goes to if it names none.
    fn default_provider(&self) -> Option<&'static BuiltIn> {
        let keyed = BUILT_IN.iter().filter_map(|built_in| Some((built_in, self.get(built_in.name)?)));
        let usable = keyed.filter(|(built_in, key)| {
            built_in.default_model.is_some() && !(built_in.is_secondary && key.is_placeholder)
        });
        usable.min_by_key(|(_, key)| key.is_placeholder).map(|(built_in, _)| built_in)
    }

    /// Who serves "sonnet" and its like.
    pub(super) fn provider_of_claude(&self) -> Option<&'static str> {
        [ANTHROPIC, OPENROUTER]
            .into_iter()
            .find(|provider| self.get(provider).is_some_and(|key| !key.is_placeholder))
    }

    /// Whether a running Ollama may be asked for a model, when none is named.
    pub fn leave_choice_to_ollama(&self) -> bool {
        self.default_provider().is_none_or(|built_in| built_in.is_secondary)
            && !self.obstacles.contains_key(ModelId::OLLAMA)
    }
}

impl Settings {
    /// The model that `wanted` names, else the team's, else the default of the provider with a key.
    /// It fails if the model could not be called, so that nothing starts in vain.
    pub fn resolve_model(&self, wanted: Option<&str>, keys: &Keys) -> Result<ModelId> {
        let model = self.name_model(wanted, keys)?;
        let provider = &model.provider;
        if model.id.is_empty() {
            return Err(invalid(format!("the model '{provider}:' has no id; write it as PROVIDER:ID")));
        }
        if let Some(obstacle) = keys.obstacles.get(provider) {
            return Err(invalid(obstacle));
        }
        if model.is_outside_agent() {
            self.agent(&model.id)?;
        }
        if let Some(Provider { base_url, key_env, .. }) = self.providers.get(provider) {
            if let Some(name) = key_env.as_ref().filter(|_| keys.get(provider).is_none()) {
                return Err(invalid(format!(
                    "{model} needs a key: set {name} in the environment or in .env"
                )));
            }
            if !reqwest::Url::parse(base_url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                return Err(invalid(format!(
                    "the base URL of {provider}, '{base_url}', must start with http:// or https://"
                )));
            }
        }
        Ok(model)
    }

    /// The providers of the team's model, and of every role's and member's.
    pub fn providers_in_use(&self, keys: &Keys) -> Vec<String> {
        let own = self.roles.values().chain(&self.members).filter_map(|role| role.model.as_deref());
        let teams = match self.name_model(None, keys) {
            Err(_) if self.model.is_none() => Some(ModelId::OLLAMA.into()),
            named => named.ok().map(|model| model.provider),
        };
        own.filter_map(|model| Some(self.name_model(Some(model), keys).ok()?.provider)).chain(teams).collect()
    }

    fn name_model(&self, wanted: Option<&str>, keys: &Keys) -> Result<ModelId> {
        let wanted = wanted.or(self.model.as_deref());
        let default = keys.default_provider();
        let is_gateway = default.is_some_and(|built_in| !self.is_at_its_usual_address(built_in));
        let is_provider = |name: &str| match BuiltIn::named(name) {
            // To a local server, `mistral:7b` is an id.
            Some(built_in) if built_in.is_secondary && self.is_at_its_usual_address(built_in) => {
                keys.get(name).is_some() || !is_gateway
            }
            _ => [ModelId::SCRIPT, ModelId::ACP].contains(&name) || self.providers.contains_key(name),
        };
        let named =
            wanted.and_then(|text| text.split_once(':')).filter(|(provider, _)| is_provider(provider));
        let (provider, id) = match (named, wanted, default) {
            (Some(named), _, _) => named,
            (None, Some(id), _) if alias(id).is_some() && !is_gateway => {
                (keys.provider_of_claude().unwrap_or(ANTHROPIC), id)
            }
            // Even with a placeholder, which its error then names.
            (None, Some(id), _)
                if id.starts_with("claude") && keys.get(ANTHROPIC).is_some() && !is_gateway =>
            {
                (ANTHROPIC, id)
            }
            (None, Some(id), Some(built_in)) => (built_in.name, id),
            (None, None, Some(built_in)) => (built_in.name, built_in.default_model.unwrap_or_default()),
            (None, Some(id), None) => {
                return Err(invalid(format!(
                    "the model '{id}' names no provider ({}, acp, script). {WHAT_TO_SET}",
                    crate::text::join(self.providers.keys(), ", ")
                )));
            }
            (None, None, None) => return Err(invalid(format!("no model to call. {WHAT_TO_SET}"))),
        };
        // Any other server may have a model of its own by that name.
        let id = match (provider, alias(id)) {
            (ANTHROPIC, Some((_, id, _))) | (OPENROUTER, Some((_, _, id))) => id,
            _ => id,
        };
        Ok(ModelId { provider: provider.to_owned(), id: id.to_owned() })
    }

    fn is_at_its_usual_address(&self, built_in: &BuiltIn) -> bool {
        self.providers.get(built_in.name).is_some_and(|provider| built_in.is_default_url(&provider.base_url))
    }
}
