//! Telling the model, and the user, when it was the sandbox that made a command fail.

use std::path::PathBuf;

use anyhow::Result;

use super::Member;
use super::network::RefusalsSince;
use crate::config::{Memory, Permissions};
use crate::os::sandbox::{Confinement, Rules};
use crate::text;
use crate::workspace::CommandEnd;
use crate::workspace::sandbox::denial::{self, Denial};

/// Taken before a command starts, since a job ends when its member is at something else.
pub struct Hints {
    rules: Option<Rules>,
    dir: PathBuf,
    permissions: Permissions,
    /// Why it may only read, if that is for want of a plan.
    needs_plan: Option<String>,
    memory: Option<Memory>,
    refusals: RefusalsSince,
}

#[derive(Default)]
pub struct Hint {
    /// Empty, or lines that each start with a newline.
    pub for_model: String,
    for_user: Option<String>,
}

impl Member {
    pub fn hints(&self, confinement: &Confinement) -> Result<Hints> {
        Ok(Hints {
            rules: confinement.rules().cloned(),
            dir: self.bounds().workspace,
            permissions: self.base_permissions(),
            needs_plan: self.check_plan_approved().err().map(|refusal| refusal.to_string()),
            memory: self.settings.memory,
            refusals: self.network.refusals_from_now(),
        })
    }

    /// Returns what the model is to hear.
    pub fn explain(&self, hints: &Hints, output: &str, end: CommandEnd) -> String {
        let hint = hints.after(output, end);
        if let Some(warning) = hint.for_user {
            self.warn(warning);
        }
        hint.for_model
    }
}

impl Hints {
    pub fn after(&self, output: &str, end: CommandEnd) -> Hint {
        let has_failed = end != CommandEnd::Code(0);
        let refusals = self.refusals.describe();
        let found = self.rules.as_ref().and_then(|rules| denial::find(output, has_failed, rules, &self.dir));
        let found = found.filter(|(_, denial)| *denial != Denial::Network || refusals.is_empty());
        let mut hint = found.map(|(line, denial)| self.of_denial(line, denial)).unwrap_or_default();
        hint.for_model += &refusals;
        // With a cgroup the keeper says so. Without one, an allocation just fails.
        if let Some(memory) = self.memory.filter(|_| has_failed && denial::is_out_of_memory(output)) {
            hint.for_model += &format!(
                "\nIf it ran out: a command may use {} MiB of memory. Do less at once; only the user can raise `memory`.",
                memory.mebibytes
            );
        }
        hint
    }

    fn of_denial(&self, line: &str, denial: Denial) -> Hint {
        let final_word = |text: String| Hint { for_model: format!("\n{text}."), for_user: None };
        let (rule, remedy) = match (denial, &self.needs_plan) {
            (Denial::Hidden(path), _) => {
                return final_word(format!(
                    "The sandbox hides {}, which may hold secrets. Do without it, or ask the user",
                    path.display()
                ));
            }
            (Denial::Network, _) => {
                return final_word(
                    "If the sandbox denied this: your network has only your own servers. The user's services and sockets \
                     are out of reach, and other hosts are reached only through $HTTPS_PROXY"
                        .into(),
                );
            }
            (_, Some(refusal)) => return final_word(format!("If the sandbox denied this: {refusal}")),
            _ if self.permissions == Permissions::ReadOnly => (
                "your permissions are read-only, so commands write only to $TMPDIR".to_owned(),
                "permissions = \"sandbox\"",
            ),
            (Denial::Guarded(path), _) => {
                return final_word(format!(
                    "The sandbox guards {}, which is the team's or the user's. Leave it be, and if git now shows it as changed, do not commit it",
                    path.display()
                ));
            }
            (Denial::Write(place), _) => (
                format!(
                    "commands write only to your workspace, $TMPDIR and package caches, {}",
                    place.map_or("and signal only their own processes".into(), |place| format!(
                        "and so not to {}",
                        place.display()
                    ))
                ),
                "writable = [\"PATH\"]",
            ),
        };
        Hint {
            for_model: format!(
                "\nIf the sandbox denied this: {rule}. Only the user can lift that, with `{remedy}` in team.toml."
            ),
            for_user: Some(format!(
                "the sandbox may have denied this: {}. `{remedy}` in team.toml lifts it",
                text::one_line(line, 200)
            )),
        }
    }
}
