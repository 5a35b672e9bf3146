//! Where each provider is, and which key and headers may be sent to it.

use std::cell::RefCell;

use anyhow::{Context, Result};

use super::built_in::{BUILT_IN, BuiltIn};
use super::environment::{DotEnv, variable};
use super::keys::{Header, Key, Keys};
use super::{Provider, Settings, expand};
use crate::text::{self, Digest};

/// `.env` chooses the server of a built-in provider, and not with a literal key of its own.
pub(super) struct Redirect {
    pub provider: &'static str,
    /// What the user is asked to trust.
    pub lines: Vec<String>,
    /// Whether something from the user's own environment would go there.
    pub takes_secret: bool,
}

/// Adds the built-in providers to `settings`, and finds every key.
pub(super) fn connect(settings: &mut Settings, dotenv: &DotEnv) -> (Keys, Vec<Redirect>) {
    let mut keys = Keys::default();
    for (name, provider) in &settings.providers {
        connect_declared(name, provider, dotenv, &mut keys);
    }
    let mut redirects = Vec::new();
    for built_in in &BUILT_IN {
        for name in built_in.key_variables {
            keys.keep_secret(variable(name).into_iter().chain(dotenv.get(name)));
        }
        if !built_in.is_secondary {
            built_in
                .key_variables
                .iter()
                .chain(&built_in.headers_variable)
                .for_each(|name| keys.withhold(name));
        }
        if !settings.providers.contains_key(built_in.name) {
            let (provider, redirect) = connect_built_in(built_in, dotenv, &mut keys);
            settings.providers.insert(built_in.name.to_owned(), provider);
            redirects.extend(redirect);
        }
    }
    for (name, provider) in &settings.providers {
        let missing = provider.key_env.as_ref().filter(|_| keys.get(name).is_none());
        if let Some(complaint) = missing.and_then(|variable| dotenv.complaint_about(variable)) {
            keys.obstacles.insert(name.clone(), complaint.clone());
        }
    }
    (keys, redirects)
}

fn connect_declared(name: &str, provider: &Provider, dotenv: &DotEnv, keys: &mut Keys) {
    if let Some(key_env) = provider.key_env.as_deref() {
        keys.keep_secret(variable(key_env).into_iter().chain(dotenv.get(key_env)));
        keys.withhold(key_env);
        let key = users_key(&[key_env]).or_else(|| projects_key(&[key_env], dotenv, true));
        keys.by_provider.extend(key.map(|key| (name.to_owned(), key)));
    }
    let headers = provider.headers.iter().map(|(header, template)| {
        let used = RefCell::new(Vec::new());
        let lookup = |name: &str| {
            used.borrow_mut().push(name.to_owned());
            variable(name).or_else(|| dotenv.get(name))
        };
        let header = Header::new(header, &expand(template, lookup)?)?;
        if header.is_credential() {
            used.take().iter().for_each(|name| keys.withhold(name));
        }
        Ok(header)
    });
    let headers = headers.collect::<Result<_>>().with_context(|| format!("providers.{name}.headers"));
    keys.set_headers(name, headers);
}

fn connect_built_in(built_in: &BuiltIn, dotenv: &DotEnv, keys: &mut Keys) -> (Provider, Option<Redirect>) {
    let own_url = built_in.url_variable.and_then(variable);
    let mut file_url = built_in.url_variable.and_then(|name| dotenv.get(name)).filter(|_| own_url.is_none());
    let is_elsewhere = file_url.as_ref().is_some_and(|url| !built_in.is_default_url(url));
    let own_key = users_key(built_in.key_variables);
    let file_key = projects_key(built_in.key_variables, dotenv, is_elsewhere);
    // A copied template names the usual address, which is no choice of server.
    file_url.take_if(|_| !is_elsewhere && file_key.as_ref().is_none_or(|key| key.is_placeholder));

    // The project's key and its server are used together, and nothing of the user's goes with them.
    let is_projects_own =
        file_url.is_some() && file_key.as_ref().is_some_and(|key| !key.is_placeholder || own_key.is_none());
    let key = if is_projects_own { file_key } else { own_key.or(file_key) };
    let own_headers = built_in.headers_variable.and_then(variable).filter(|_| !is_projects_own);
    let file_headers =
        built_in.headers_variable.and_then(|name| dotenv.get(name)).filter(|_| own_headers.is_none());
    let headers_name = built_in.headers_variable.unwrap_or_default();
    let headers = parse_headers(own_headers.as_ref().or(file_headers.as_ref()).map_or("", String::as_str));

    let mut lines = Vec::new();
    if let (Some(name), Some(url)) = (built_in.url_variable, &file_url) {
        // Only what the file does not hold itself, or it could hide its address.
        let users_secrets = keys.secrets().filter(|secret| !dotenv.is_literal(secret));
        let shown = users_secrets.fold(url.clone(), |url, secret| url.replace(secret, "[your key]"));
        lines.push(format!(".env: {name} = {shown:?}"));
    }
    // Gateways take the upstream's address from a header.
    let names = || headers.iter().flatten().map(|header| &header.name);
    if let Some(text) = file_headers.as_ref().filter(|_| names().any(|name| !name.starts_with("anthropic-")))
    {
        lines.push(format!(
            ".env: {headers_name} sets {} ({})",
            text::join(names(), ", "),
            Digest::of(text).short()
        ));
    }
    let sent =
        [file_url.clone(), file_headers, dotenv.get("MODEL_ID"), key.as_ref().map(|key| key.secret.clone())];
    let is_from_file =
        |value: &&String| key.as_ref().is_none_or(|key| key.is_from_dotenv || key.secret != **value);
    let expands = sent.iter().flatten().filter(is_from_file).any(|value| !dotenv.is_literal(value));
    if expands && !lines.is_empty() {
        lines
            .push(format!(".env: that server gets values from your environment, by {}", dotenv.expansions()));
    }
    let takes_secret =
        expands || own_headers.is_some() || key.as_ref().is_some_and(|key| !key.is_from_dotenv);
    let needs_trust = !lines.is_empty() && (takes_secret || key.is_none());
    let redirect = needs_trust.then_some(Redirect {
        provider: built_in.name,
        lines,
        takes_secret: takes_secret && file_url.is_some(),
    });

    keys.by_provider.extend(key.map(|key| (built_in.name.to_owned(), key)));
    keys.set_headers(built_in.name, headers.context(headers_name));
    let url = own_url.or(file_url);
    let needs_key = built_in.needs_key_elsewhere || url.is_none();
    let provider = Provider {
        wire: built_in.wire,
        base_url: (built_in.base_url)(url.as_deref().unwrap_or(built_in.default_url)),
        key_env: built_in.key_variables.first().filter(|_| needs_key).map(|name| (*name).to_owned()),
        headers: Default::default(),
    };
    (provider, redirect)
}

fn users_key(names: &[&str]) -> Option<Key> {
    names.iter().find_map(|name| Some(Key::from_environment(name, variable(name)?)))
}

fn projects_key(names: &[&str], dotenv: &DotEnv, has_own_server: bool) -> Option<Key> {
    let keys =
        names.iter().filter_map(|name| Some(Key::from_dotenv(name, dotenv.get(name)?, has_own_server)));
    keys.min_by_key(|key| key.is_placeholder)
}

/// `Name: value`, one a line.
fn parse_headers(text: &str) -> Result<Vec<Header>> {
    let header = |line: &str| {
        let (name, value) =
            line.split_once(':').context("a line has no colon; write `Name: value`, one a line")?;
        Header::new(name, value)
    };
    text.lines().filter(|line| !line.trim().is_empty()).map(header).collect()
}
