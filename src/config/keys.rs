//! What each provider is sent to let us in, and keeping it from everybody else.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use reqwest::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::os::memory;

/// Provider keys. They have no `Debug`, and are never written to a file.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Keys {
    pub(super) by_provider: BTreeMap<String, Key>,
    headers: HashMap<String, Vec<Header>>,
    /// Why a provider must not be called. That is an error only for those who ask for it.
    pub(super) obstacles: BTreeMap<String, String>,
    /// Every variable that may hold a key.
    variables: Vec<String>,
    /// Every key that was seen, also one that lost to another.
    secrets: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Key {
    pub secret: String,
    /// The variable that it came from.
    pub variable: String,
    #[serde(default)]
    pub is_from_dotenv: bool,
    /// What a template such as `.env.example` leaves to be filled in.
    #[serde(default)]
    pub(super) is_placeholder: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    /// In lower case.
    pub name: String,
    pub value: String,
}

impl Keys {
    /// How a lead hands its keys to a teammate, which blanks the variable as it starts.
    pub const VARIABLE: &str = "TEAM_KEYS";

    pub fn from_lead() -> Result<Self> {
        let json = std::env::var(Self::VARIABLE).context("--supervised is only for a lead's own use")?;
        memory::blank_variable(Self::VARIABLE);
        Ok(serde_json::from_str(&json)?)
    }

    /// Says only which providers can be called, and so can be written down.
    pub fn without_secrets(&self) -> Self {
        let mut by_provider = self.by_provider.clone();
        by_provider.values_mut().for_each(|key| key.secret = String::new());
        Self { by_provider, obstacles: self.obstacles.clone(), ..Self::default() }
    }

    pub fn get(&self, provider: &str) -> Option<&Key> {
        self.by_provider.get(provider)
    }

    /// A variable as it was at launch, though it may have been blanked since, or come from `.env`.
    pub fn value_of(&self, variable: &str) -> Option<String> {
        let key = self.by_provider.values().find(|key| key.variable == variable);
        key.map(|key| key.secret.clone()).or_else(|| super::variable(variable))
    }

    pub fn headers(&self, provider: &str) -> &[Header] {
        self.headers.get(provider).map_or(&[], Vec::as_slice)
    }

    pub(super) fn set_headers(&mut self, provider: &str, headers: Result<Vec<Header>>) {
        match headers {
            Ok(headers) if headers.is_empty() => {}
            Ok(headers) => {
                let credentials = headers.iter().filter(|header| header.is_credential());
                self.keep_secret(
                    credentials.filter_map(|header| Some(header.value.rsplit(' ').next()?.into())),
                );
                self.headers.insert(provider.into(), headers);
            }
            Err(error) => drop(self.obstacles.insert(provider.into(), format!("{error:#}"))),
        }
    }

    /// Keeps a variable from commands, and from `ps`.
    pub(super) fn withhold(&mut self, variable: &str) {
        if !self.variables.iter().any(|known| known == variable) {
            self.variables.push(variable.into());
        }
        memory::blank_variable(variable);
    }

    /// For a provider that the team uses.
    pub fn withhold_key_of(&mut self, provider: &str) {
        if let Some(variable) = self.get(provider).map(|key| key.variable.clone()) {
            self.withhold(&variable);
        }
    }

    /// The variables that no command may inherit.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(String::as_str).chain([Self::VARIABLE])
    }

    /// "ollama" or "your-key-here" is no secret, and hiding it would garble ordinary text.
    pub(super) fn keep_secret(&mut self, values: impl Iterator<Item = String>) {
        self.secrets.extend(values.filter(|value| value.len() >= 8 && !is_from_template(value)));
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(String::as_str)
    }

    pub fn redact(&self, text: &str) -> String {
        self.secrets().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}

impl Key {
    pub(super) fn from_environment(variable: &str, secret: String) -> Self {
        Self { secret, variable: variable.into(), is_from_dotenv: false, is_placeholder: false }
    }

    /// A local server may take a word such as "dummy", which no hosted one would.
    pub(super) fn from_dotenv(variable: &str, secret: String, has_own_server: bool) -> Self {
        let is_word = secret.len() < 20 && !secret.contains(|c: char| c.is_ascii_digit());
        let is_placeholder = is_from_template(&secret) || (is_word && !has_own_server);
        Self { secret, variable: variable.into(), is_from_dotenv: true, is_placeholder }
    }

    pub fn source(&self) -> String {
        format!("the key in {}{}", self.variable, if self.is_from_dotenv { " (from .env)" } else { "" })
    }
}

fn is_from_template(text: &str) -> bool {
    const WORDS: [&str; 11] = [
        "your",
        "here",
        "changeme",
        "change",
        "replace",
        "replaceme",
        "placeholder",
        "example",
        "todo",
        "insert",
        "paste",
    ];
    let is_filler = |word: &str| {
        let lower = word.to_lowercase();
        WORDS.contains(&&*lower) || (word.len() >= 3 && lower.trim_matches('x').is_empty())
    };
    // A real key has a long run of random letters, which may spell anything around it.
    let is_random = |word: &str| word.len() >= 20 && !is_filler(word);
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric());
    let is_marked = ["...", "…", "<", "*"].iter().any(|mark| text.contains(mark)) || text.ends_with('-');
    !words().any(is_random) && (is_marked || words().any(is_filler))
}

impl Header {
    /// The value may be a key, and is never quoted.
    pub(super) fn new(name: &str, value: &str) -> Result<Self> {
        let (name, value) = (name.trim().to_lowercase(), value.trim());
        ensure!(
            HeaderName::try_from(&name).is_ok(),
            "a header's name holds a space or a character that HTTP forbids"
        );
        ensure!(
            HeaderValue::from_str(value).is_ok(),
            "the value of {name} holds a line break or a control character"
        );
        Ok(Self { name, value: value.into() })
    }

    pub(super) fn is_credential(&self) -> bool {
        ["auth", "key", "token", "secret", "cookie"].iter().any(|word| self.name.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_templates_leave_is_told_from_keys() {
        for text in [
            "put_your_key_here",
            "sk-ant-...",
            "<API KEY>",
            "sk-ant-api03-XXXXXXXXXXXXXXXXXXXXXXXX",
            "CHANGEME",
            "sk-ant-",
        ] {
            assert!(is_from_template(text), "{text}");
        }
        for text in ["sk-test-0123456789", "sk-ant-api03-Zq81-xxx-7GhT0pLmA4vB9cD2eF5gH8jK1nQ", "gsk_4f9a"] {
            assert!(!is_from_template(text), "{text}");
        }
    }
}
