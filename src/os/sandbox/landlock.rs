//! Landlock: a command may write only where it is told, and signal only its own.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};

use super::Rules;

/// Linux 6.2: the first that can deny truncation.
const FILE_ABI: ABI = ABI::V3;

pub fn is_available() -> bool {
    !super::is_taken_away("TEAM_NO_LANDLOCK")
        && required().handle_access(AccessFs::from_write(FILE_ABI)).and_then(Ruleset::create).is_ok()
}

/// True from Linux 6.12.
pub fn can_confine_signals() -> bool {
    is_available() && required().scope(Scope::Signal).and_then(Ruleset::create).is_ok()
}

fn required() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Only for the keeper, which has a single thread.
pub fn confine(command: &mut Command, rules: &Rules) -> Result<()> {
    let mut access = AccessFs::from_write(FILE_ABI);
    let mut ruleset = required().handle_access(access)?.set_compatibility(CompatLevel::BestEffort);
    if rules.isolation.is_some() {
        // From Linux 7.1. It also covers the sockets that appear after the mounts were made.
        ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?;
        access |= AccessFs::ResolveUnix;
    }
    let ruleset = ruleset.scope(Scope::Signal)?.create()?;
    let mut ruleset = Some(ruleset.add_rules(path_beneath_rules(&rules.writable, access))?);
    let restrict = move || match ruleset.take().map(|ruleset| ruleset.restrict_self()) {
        Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced => Ok(()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    };
    // SAFETY: with one thread, the forked child cannot find a lock held by another.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}
