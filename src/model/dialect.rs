//! How one server departs from its wire format: what is known of it, and what its refusals teach.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::catalog::Facts;
use crate::config::{BuiltIn, ModelId, OPENROUTER, Provider, Wire};

/// Options that a server may not know, each before the one that holds it.
const OPTIONAL: [&str; 9] = [
    "max_completion_tokens",
    "stream_options",
    "prompt_cache_key",
    "reasoning_effort",
    "include",
    "summary",
    "reasoning",
    "output_config",
    "thinking",
];
const MISTRAL_FAMILIES: [&str; 5] = ["mistral", "ministral", "magistral", "codestral", "devstral"];

#[derive(Clone, Default)]
pub(super) struct Dialect {
    left_out: HashSet<&'static str>,
    /// It takes tools only with `reasoning_effort: "none"`.
    forbids_reasoning: bool,
    /// The ways that it has not refused yet, the best first.
    cachings: &'static [Caching],
    pub refuses_user_after_tool: bool,
    /// It wants the field in every reply, even one without reasoning.
    pub needs_reasoning_content: bool,
}

/// Where `cache_control` goes. Unlike other models, Claude is cached only on request, whatever carries it.
#[derive(Clone, Copy, PartialEq)]
enum Caching {
    TopLevel,
    /// On the last message.
    Marks,
    /// For a gateway that may drop either without a word.
    Both,
}

/// A request is worth sending again.
pub(super) struct Lesson {
    /// What the user loses by it.
    pub loss: Option<&'static str>,
}

impl Dialect {
    pub fn of(model: &ModelId, provider: &Provider, facts: &Facts) -> Self {
        let service = BuiltIn::behind(&model.provider, provider);
        let is = |name| service.is_some_and(|service| service.name == name);
        let is_deepseek = is("deepseek") || (facts.id.contains("deepseek") && !is("groq") && !is("mistral"));

        let mut left_out =
            HashSet::from_iter(service.map_or(&[][..], |service| service.lacks).iter().copied());
        left_out.extend(is_deepseek.then_some("max_completion_tokens"));
        let is_in_a_cloud = model.id.contains("anthropic.") || model.id.contains('@');
        let cachings: &[Caching] = match provider.wire {
            Wire::Chat | Wire::Responses if !facts.is_claude() => &[],
            Wire::Responses => &[Caching::TopLevel],
            _ if is_in_a_cloud => &[Caching::Marks, Caching::TopLevel],
            Wire::Chat if !is(OPENROUTER) => &[Caching::Both, Caching::Marks, Caching::TopLevel],
            Wire::Chat | Wire::Messages => &[Caching::TopLevel, Caching::Marks],
        };
        let is_mistral = is("mistral") || MISTRAL_FAMILIES.iter().any(|family| facts.id.contains(family));
        Self {
            left_out,
            forbids_reasoning: false,
            cachings,
            refuses_user_after_tool: is_mistral,
            needs_reasoning_content: is_deepseek,
        }
    }

    pub fn takes_cache_control(&self) -> bool {
        !self.cachings.is_empty()
    }

    pub fn marks_last_message(&self) -> bool {
        matches!(self.cachings.first(), Some(Caching::Marks | Caching::Both))
    }

    pub fn adjust(&self, options: &mut Map<String, Value>) {
        if matches!(self.cachings.first(), Some(Caching::TopLevel | Caching::Both)) {
            options.insert("cache_control".into(), json!(super::wire::CacheMark::Ephemeral));
        }
        for name in &self.left_out {
            let removed = match (*name, options.get_mut("reasoning")) {
                ("summary", Some(Value::Object(reasoning))) => reasoning.shift_remove("summary"),
                _ => options.shift_remove(*name),
            };
            if let ("max_completion_tokens", Some(limit)) = (*name, removed) {
                options.insert("max_tokens".into(), limit);
            }
        }
        options.retain(|_, value| value.as_object().is_none_or(|fields| !fields.is_empty()));
        if self.forbids_reasoning {
            options.insert("reasoning_effort".into(), "none".into());
        }
    }

    /// Each lesson is learnt once, so sending again after one comes to an end.
    pub fn learn(&mut self, wire: Wire, sent: &Map<String, Value>, refusal: &str) -> Option<Lesson> {
        let refusal = refusal.to_lowercase().replace("encrypted content", "include");
        let names = |name: &str| {
            let mut words = refusal.split(|c: char| !c.is_alphanumeric() && c != '_');
            words.any(|word| word == name || (name, word) == ("summary", "summaries"))
        };
        let first_time = |known: &mut bool| !std::mem::replace(known, true);

        if wire == Wire::Chat && names("reasoning_effort") && names("tools") {
            let loss = Some(
                "takes tools here only with reasoning turned off. Over the Responses API it would reason",
            );
            return first_time(&mut self.forbids_reasoning).then_some(Lesson { loss });
        }
        if wire == Wire::Chat && refusal.contains("role 'user' after role 'tool'") {
            return first_time(&mut self.refuses_user_after_tool).then_some(Lesson { loss: None });
        }
        if let [_, others @ ..] = self.cachings
            && names("cache_control")
        {
            self.cachings = others;
            let loss = "refuses `cache_control`, so each request may pay in full for the whole conversation";
            return Some(Lesson { loss: others.is_empty().then_some(loss) });
        }

        let is_about_a_value =
            ["too large", "less than", "at most", "range"].iter().any(|words| refusal.contains(words));
        let was_sent = |name: &str| match name {
            "summary" => sent.get("reasoning").is_some_and(|reasoning| reasoning.get(name).is_some()),
            "max_completion_tokens" if is_about_a_value => false,
            "reasoning_effort" if self.forbids_reasoning => false,
            _ => sent.contains_key(name),
        };
        let refused = OPTIONAL.into_iter().find(|name| was_sent(name) && names(name))?;
        self.left_out.insert(refused);

        let has_effort = refused == "reasoning_effort"
            || sent.get(refused).is_some_and(|held| held.get("effort").is_some());
        Some(Lesson {
            loss: has_effort.then_some("refuses the `effort` that is set, so it works at its default"),
        })
    }
}
