//! What is known of a model: its limits, whether it reasons, and its price.

use crate::config::{ModelId, Price, Settings, Usd, claude_named};
use crate::model::Usage;

const TABLE: &str = include_str!("models.tsv");

#[derive(Clone, Default)]
pub struct Facts {
    /// Without what a gateway adds to it, and with dashes for dots.
    pub(super) id: String,
    pub window: Option<u64>,
    pub longest_reply: Option<u64>,
    /// `None` for a model that the table lacks.
    traits: Option<&'static str>,
    pub rates: Option<Rates>,
    /// The user's own price, which beats one that the server reports.
    pub is_priced_by_user: bool,
    pub is_priced_below_list: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Rates {
    price: Price,
    long: Option<Surcharge>,
}

#[derive(Clone, Copy)]
struct Surcharge {
    tokens: u64,
    input: f64,
    output: f64,
}

#[derive(Clone, Copy)]
pub enum Trait {
    Reasons,
    AdaptiveThinking,
    /// Anthropic's `output_config.effort`.
    Effort,
    Images,
    Retired,
}

impl Facts {
    pub fn of(model: &ModelId, settings: &Settings) -> Self {
        let spellings = spellings(&model.id);
        let hosted = dashed(&format!("{}/{}", model.provider, model.id));
        let row = |id: &String| rows().find(|row| dashed(row.split('\t').next().unwrap_or_default()) == *id);
        let is_local = model.is_ollama() || model.is_script();
        let known = [hosted, dashed(&model.id)].iter().chain(&spellings).filter(|_| !is_local).find_map(row);
        let known = known.and_then(Self::parse).unwrap_or_default();

        let users = settings.prices.get(&model.to_string()).or(settings.prices.get(&model.id));
        let by_short_name = settings
            .prices
            .iter()
            .find(|(name, _)| claude_named(name) == spellings.first().map(String::as_str));
        let users = users.or(by_short_name.map(|(_, price)| price));
        let is_free = is_local || model.id.ends_with(":free");
        let rates = match users {
            Some(price) => Some(Rates { price: *price, long: None }),
            None if is_free => Some(Rates::default()),
            None => known.rates,
        };
        let id = spellings.into_iter().next().unwrap_or_default();
        let is_below =
            |(own, list): (&Price, Rates)| own.input < list.price.input || own.output < list.price.output;
        let is_priced_below_list = users.zip(known.rates).is_some_and(is_below);
        Self { id, rates, is_priced_by_user: users.is_some(), is_priced_below_list, ..known }
    }

    fn parse(row: &'static str) -> Option<Self> {
        let fields: Vec<&str> = row.split('\t').collect();
        let tokens = |at: usize| fields.get(at)?.parse::<u64>().ok();
        let number = |at: usize| fields.get(at)?.parse::<f64>().ok();
        let usd = |at| number(at).map(Usd);
        let price = Price { input: usd(4)?, output: usd(5)?, cache_read: usd(6), cache_write: usd(7) };
        let long = || Some(Surcharge { tokens: tokens(8)?, input: number(9)?, output: number(10)? });
        Some(Self {
            window: tokens(1),
            longest_reply: tokens(2),
            traits: fields.get(3).copied(),
            rates: Some(Rates { price, long: long() }),
            ..Self::default()
        })
    }

    pub fn has(&self, which: Trait) -> bool {
        let name = match which {
            Trait::Reasons => "reasons",
            Trait::AdaptiveThinking => "adaptive",
            Trait::Effort => "effort",
            Trait::Images => "images",
            Trait::Retired => "retired",
        };
        self.traits.is_some_and(|traits| traits.split(',').any(|one| one == name))
    }

    /// An unknown model gets the benefit of the doubt.
    pub fn may_have(&self, which: Trait) -> bool {
        self.traits.is_none() || self.has(which)
    }

    /// `None` if it takes no images. Providers limit the base64, which is a third longer.
    pub fn max_image_bytes(&self) -> Option<usize> {
        let takes_large_ones = ["gpt-", "gemini-"].iter().any(|family| self.id.starts_with(family));
        let encoded_mib = if takes_large_ones { 20 } else { 5 };
        self.may_have(Trait::Images).then_some((encoded_mib << 20) / 4 * 3)
    }

    pub(super) fn is_claude(&self) -> bool {
        self.id.contains("claude") || self.id.split('-').any(|word| claude_named(word).is_some())
    }
}

fn rows() -> impl Iterator<Item = &'static str> {
    TABLE.lines().filter(|line| !line.starts_with('#'))
}

fn dashed(id: &str) -> String {
    id.to_lowercase().replace('.', "-")
}

/// The ids that the table may have a model under, the most exact first. Gateways write
/// `anthropic/claude-opus-5.6:nitro`, `us.anthropic.claude-opus-5-6-20261221-v1:0` and `claude-opus-5-6@default`.
fn spellings(id: &str) -> Vec<String> {
    let id = id.rsplit('/').next().unwrap_or_default().to_lowercase();
    let id = id.split([':', '@', '[']).next().unwrap_or_default();
    let after_maker = |maker| Some(id.split_once(maker)?.1.trim_end_matches("-v1").trim_end_matches("-v2"));
    let id = ["anthropic.", "openai."].into_iter().find_map(after_maker).unwrap_or(id);
    let exact = dashed(claude_named(id).unwrap_or(id));

    let is_date = |rest: &str| rest.len() >= 6 && rest.chars().all(|c| c.is_ascii_digit() || c == '-');
    let undated =
        exact.match_indices("-20").find(|(at, _)| is_date(&exact[at + 3..])).map(|(at, _)| &exact[..at]);
    let edition = ["-latest", "-law", "-healthcare"].into_iter().find_map(|end| exact.strip_suffix(end));
    [Some(&*exact), undated, edition].into_iter().flatten().map(str::to_owned).collect()
}

impl Rates {
    /// Of the models that are still served.
    pub fn dearest() -> Self {
        let served = rows().filter_map(Facts::parse).filter(|facts| !facts.has(Trait::Retired));
        let rates = served.filter_map(|facts| facts.rates);
        rates.max_by(|a, b| a.price.output.0.total_cmp(&b.price.output.0)).unwrap_or_default()
    }

    /// Lowers them to what a reported price allows: neither the prompt nor the reply cost more than all of it.
    pub fn bounded_by(self, usage: Usage, usd: f64) -> Self {
        /// For writes to the cache, and for another upstream's price.
        const MARGIN: f64 = 2.0;
        let bound = |known: Usd, tokens: u64| Usd(known.0.min(MARGIN * usd * 1e6 / tokens as f64));
        let input = bound(self.price.input, usage.input.saturating_sub(usage.cache_read));
        let price = Price { input, output: bound(self.price.output, usage.output), ..Price::default() };
        Self { price, ..self }
    }

    pub fn price(&self) -> Price {
        self.price
    }

    pub fn usd(&self, usage: Usage) -> f64 {
        let price = self.price;
        let long = self.long.filter(|long| usage.input > long.tokens);
        let (input_factor, output_factor) = long.map_or((1.0, 1.0), |long| (long.input, long.output));
        let input = [
            (usage.input.saturating_sub(usage.cache_read + usage.cache_write), price.input),
            (usage.cache_read, price.cache_read.unwrap_or(price.input)),
            (usage.cache_write, price.cache_write.unwrap_or(price.input)),
        ];
        let input: f64 = input.iter().map(|(tokens, price)| *tokens as f64 * price.0).sum();
        (input * input_factor + usage.output as f64 * price.output.0 * output_factor) / 1e6
    }

    /// The most that a request of this size can cost.
    pub fn worst_usd(&self, input: u64, output: u64) -> f64 {
        let uncached = Usage { input, output, ..Usage::default() };
        self.usd(uncached).max(self.usd(Usage { cache_write: input, ..uncached }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLIONS: Usage = Usage {
        input: 3_000_000,
        cache_read: 1_000_000,
        cache_write: 1_000_000,
        output: 1_000_000,
        usd: None,
    };

    fn usd(provider: &str, id: &str) -> Option<f64> {
        let facts = Facts::of(&ModelId { provider: provider.into(), id: id.into() }, &Settings::default());
        facts.rates.map(|rates| rates.usd(MILLIONS))
    }

    #[test]
    fn caches_and_long_prompts_are_priced() {
        assert_eq!(usd("anthropic", "claude-sonnet-5-6"), Some(2.0 + 0.1 + 2.5 + 10.0));
        assert_eq!(usd("gateway", "openai/gpt-6.2-sol"), Some(2.0 * (2.0 + 0.1 + 2.5) + 15.0));
        assert_eq!(usd("ollama", "deepseek-v4-pro"), Some(0.0));
        assert_eq!(usd("anthropic", "claude-sonnet-5-7"), None);
    }

    #[test]
    fn a_model_is_known_however_a_gateway_spells_it() {
        let spellings = [
            "claude-sonnet-5-6-20261101",
            "claude-sonnet-5-6-latest",
            "anthropic/claude-sonnet-5.6:nitro",
            "us.anthropic.claude-sonnet-5-6-20261101-v1:0",
            "bedrock/global.anthropic.claude-sonnet-5-6",
            "vertex_ai/claude-sonnet-5-6@default",
            "Claude-Sonnet-5-6[1m]",
            "sonnet",
        ];
        for id in spellings {
            assert_eq!(usd("gateway", id), usd("anthropic", "claude-sonnet-5-6"), "{id}");
        }
        assert_eq!(usd("openai", "gpt-5.4-mini-2026-03-17"), usd("openai", "gpt-5.4-mini"));
        assert!(usd("openai", "gpt-4o-2024-05-13") > usd("openai", "gpt-4o"));
    }

    #[test]
    fn an_open_model_has_the_price_of_its_host() {
        assert!(usd("groq", "openai/gpt-oss-120b") > Some(0.0));
        assert_eq!(usd("openai-chat", "openai/gpt-oss-120b"), None);
    }

    #[test]
    fn every_row_parses_and_none_that_is_served_costs_more_than_the_dearest() {
        let dearest = Rates::dearest();
        for row in rows() {
            let facts = Facts::parse(row).unwrap_or_else(|| panic!("{row}"));
            let is_covered = |(input, output)| {
                facts.rates.unwrap().worst_usd(input, output) <= dearest.worst_usd(input, output)
            };
            assert!(
                facts.has(Trait::Retired) || [(1000, 0), (0, 1000), (900_000, 0)].into_iter().all(is_covered),
                "{row}"
            );
        }
    }
}
