//! The `load_skill` tool.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::project::{Inventory, skills};
use crate::text;
use crate::text::unless_blank;

/// Get the instructions of a listed skill, and where its files are.
#[derive(Deserialize, JsonSchema)]
pub struct LoadSkill {
    name: String,
}

impl Tool for LoadSkill {
    const NAME: &str = "load_skill";
    const REACH: Reach = Reach::Reads;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let mut all = skills::read(&call.member.places(), &mut Inventory::default());
        all.retain(|skill| skill.is_for_models);
        let Some(skill) = skills::find(&all, &self.name).filter(|_| !self.name.trim().is_empty()) else {
            let names = unless_blank(text::join(all.iter().map(|skill| &skill.name), ", "));
            bail!(
                "there is no skill '{}'. The skills: {}",
                text::one_line(&self.name, 64),
                names.unwrap_or("none".into())
            );
        };
        let (whole, most) = (skill.whole(), call.member.max_output_bytes() - 300);
        if whole.len() <= most {
            return Ok(whole);
        }
        Ok(format!(
            "{}\n[It is cut here. Read the rest in its SKILL.md.]",
            &whole[..whole.floor_char_boundary(most)]
        ))
    }
}
