//! What is known of a model: its window, whether it reasons, and its price.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::config::ModelId;
use crate::config::Price;
use crate::config::Settings;
use crate::model::Usage;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Facts {
    #[serde(skip)]
    pub id: String,
    pub window: Option<u64>,
    pub reasons: bool,
    price: Option<Price>,
    long: Option<Surcharge>,
}

#[derive(Clone, Copy, Deserialize)]
struct Surcharge {
    tokens: u64,
    input: f64,
    output: f64,
}

impl Facts {
    pub fn of(model: &ModelId, settings: &Settings) -> Self {
        let mut catalog: BTreeMap<String, Self> =
            toml::from_str(include_str!("models.toml")).unwrap_or_default();
        // Gateways put the maker in front of an id, and snapshots put a date after it.
        let bare = model.id.rsplit('/').next().unwrap_or_default();
        let undated = bare.split_once("-20").map_or(bare, |(name, _)| name);
        let known = catalog.remove(undated).unwrap_or_default();
        let is_local = model.is_ollama() || model.is_script();
        let id = bare.to_owned();
        match settings.prices.get(&model.to_string()).or(settings.prices.get(&model.id)) {
            Some(price) => Self { id, price: Some(*price), long: None, ..known },
            None => Self { id, price: known.price.or(is_local.then(Price::default)), ..known },
        }
    }

    /// An unknown model gets the benefit of the doubt, since the user asked for an effort.
    pub(super) fn takes_effort(&self) -> bool {
        self.reasons || self.window.is_none()
    }

    /// `None` if the price is unknown.
    pub fn usd(&self, usage: Usage) -> Option<f64> {
        let price = self.price?;
        let long = self.long.filter(|long| usage.input > long.tokens);
        let (input_factor, output_factor) = long.map_or((1.0, 1.0), |long| (long.input, long.output));
        let input = [
            (usage.input.saturating_sub(usage.cache_read + usage.cache_write), price.input),
            (usage.cache_read, price.cache_read.unwrap_or(price.input)),
            (usage.cache_write, price.cache_write.unwrap_or(price.input)),
        ];
        let input: f64 = input.iter().map(|(tokens, price)| *tokens as f64 * price.0).sum();
        Some((input * input_factor + usage.output as f64 * price.output.0 * output_factor) / 1e6)
    }

    /// The most that a request of this size can cost.
    pub fn worst_usd(&self, input: u64, output: u64) -> Option<f64> {
        let uncached = Usage { input, output, ..Usage::default() };
        Some(self.usd(uncached)?.max(self.usd(Usage { cache_write: input, ..uncached })?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(provider: &str, id: &str, usage: Usage) -> Option<f64> {
        Facts::of(&ModelId { provider: provider.into(), id: id.into() }, &Settings::default()).usd(usage)
    }

    #[test]
    fn caches_and_long_prompts_are_priced() {
        let usage =
            Usage { input: 3_000_000, cache_read: 1_000_000, cache_write: 1_000_000, output: 1_000_000 };
        assert_eq!(usd("anthropic", "claude-sonnet-5-6-20261101", usage), Some(2.0 + 0.1 + 2.5 + 10.0));
        assert_eq!(usd("gateway", "openai/gpt-6.2-sol", usage), Some(2.0 * (2.0 + 0.1 + 2.5) + 15.0));
        assert_eq!(usd("ollama", "smol", usage), Some(0.0));
        assert_eq!(usd("anthropic", "claude-next", usage), None);
    }
}
