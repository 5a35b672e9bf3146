//! Landlock: a command may read anything, write only where it is told, and signal only its own.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};
use serde::{Deserialize, Serialize};

/// Linux 6.2: the first that can deny truncation.
const FILE_ABI: ABI = ABI::V3;

/// What holds a command back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Confinement {
    /// Nothing, as the user wants.
    FullAccess,
    WritesOnlyTo(Vec<PathBuf>),
    /// Nothing, although something should: this kernel has no Landlock.
    Unavailable,
}

impl Confinement {
    /// As far as this kernel can.
    pub fn writes_only_to(paths: Vec<PathBuf>) -> Self {
        if is_available() { Self::WritesOnlyTo(paths) } else { Self::Unavailable }
    }

    pub fn is_enforced(&self) -> bool {
        matches!(self, Self::WritesOnlyTo(_))
    }
}

pub fn is_available() -> bool {
    // Tests pretend that it is missing. That can only make a member ask more.
    if cfg!(debug_assertions) && std::env::var_os("TEAM_NO_LANDLOCK").is_some() {
        return false;
    }
    strict().handle_access(AccessFs::from_write(FILE_ABI)).and_then(Ruleset::create).is_ok()
}

/// True from Linux 6.12.
pub fn can_confine_signals() -> bool {
    strict().scope(Scope::Signal).and_then(Ruleset::create).is_ok()
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Only for the keeper, which has a single thread.
pub(super) fn confine(command: &mut Command, writable: &[PathBuf]) -> Result<()> {
    let writes = AccessFs::from_write(FILE_ABI);
    let ruleset = strict().handle_access(writes)?.set_compatibility(CompatLevel::BestEffort);
    let ruleset = ruleset.scope(Scope::Signal)?.create()?.add_rules(path_beneath_rules(writable, writes))?;
    let mut ruleset = Some(ruleset);
    let restrict = move || match ruleset.take().map(|ruleset| ruleset.restrict_self()) {
        Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced => Ok(()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    };
    // SAFETY: with one thread, the forked child cannot find a lock held by another.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}
