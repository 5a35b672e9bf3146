//! Going on in the same process with another model or other permissions.

use anyhow::{Context, Result};

use super::Member;
use crate::store::steering::{Steering, Switch};
use crate::store::terms::SettingsInForce;

impl Member {
    pub fn has_to_switch(&self, switch: &Switch) -> bool {
        *switch != self.switch
    }

    /// Whether a long step should be left for the member's loop to look at what the user has changed.
    pub fn is_steered(&self) -> bool {
        Steering::read(&self.team)
            .is_ok_and(|steering| steering.is_paused || self.has_to_switch(&steering.switch))
    }

    /// As after a restart, but that its jobs and servers stay, unless they could do more than it now may.
    pub fn switched(self, switch: Switch) -> Result<Self> {
        let before = (self.base_permissions(), self.is_strict());
        let Self {
            team, entry, mut settings, switch: earlier, shell, lock, jobs, mcp, network, warned, ..
        } = self;
        switch.since(&earlier).apply(&mut settings);
        // A switch ends with its lead process, and then the next one's settings count.
        let is_model_over = earlier.model.is_some() && switch.model.is_none();
        let is_mode_over = earlier.permissions.is_some() && switch.permissions.is_none();
        if is_model_over || is_mode_over {
            let in_force = SettingsInForce::read(&team)?.context("the team's settings are gone")?.settings;
            settings.model = if is_model_over { in_force.model } else { settings.model };
            settings.permissions = if is_mode_over { in_force.permissions } else { settings.permissions };
        }
        let mut member = Self { jobs, warned, ..Self::new(team, entry, settings, switch, shell.keys, lock)? };
        let (permissions, is_strict) = (member.base_permissions(), member.is_strict());
        if (permissions, is_strict) == before {
            (member.mcp, member.network) = (mcp, network);
        } else if permissions < before.0 || (is_strict && !before.1) {
            member.jobs.cut_all_short("the user has narrowed your permissions");
        }
        Ok(member)
    }
}
