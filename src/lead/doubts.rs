//! Settings that are valid, but will not do what their author probably meant.

use std::path::PathBuf;

use crate::config::{Permissions, Settings};
use crate::os::{cgroup, fs};
use crate::store::Team;
use crate::workspace::Bounds;

pub fn about(team: &Team, settings: &Settings) -> Vec<String> {
    let roles = settings.members.iter().filter_map(|member| settings.doubt_about_role(member.role.as_ref()?));
    let mut doubts: Vec<String> = roles.collect();
    let is_missing = |path: &&PathBuf| !Bounds::expand(team.root(), path).exists();
    for path in settings.writable.iter().filter(is_missing) {
        doubts.push(format!(
            "`writable` names {}, which commands cannot write until you create it",
            path.display()
        ));
    }
    if settings.has_strict_member() {
        let missing = settings.hidden.iter().filter(is_missing);
        doubts.extend(missing.map(|path| format!("`hidden` names {}, which is not there", path.display())));
    } else if !settings.hidden.is_empty() || settings.network.is_some() {
        doubts.push(
            "`hidden` and `network` hold only with permissions = \"strict\", so nothing is hidden or refused"
                .into(),
        );
    }
    if settings.memory.is_some() && !cgroup::is_available() {
        doubts.push(
            "no cgroup is delegated to you, so `memory` limits each process and not a whole command".into(),
        );
    }
    let is_inside = fs::resolve(team.state_dir()).is_ok_and(|dir| dir.starts_with(team.root()));
    if settings.permissions != Permissions::Full && is_inside {
        doubts.push("approvals and limits are kept inside this project, where commands can change them. Set XDG_STATE_HOME to a folder outside it".into());
    }
    doubts
}
