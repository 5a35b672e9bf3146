//! Settings that are valid, but will not do what their author probably meant.

use std::path::PathBuf;

use crate::config::{Keys, Permissions, Settings, WorkspaceMode};
use crate::os::{cgroup, fs};
use crate::store::Team;
use crate::workspace::{Bounds, Git, Shell};

pub fn about_roles(settings: &Settings) -> impl Iterator<Item = String> {
    settings.members.iter().filter_map(|member| settings.doubt_about_role(member.role.as_ref()?))
}

pub fn about_limits(team: &Team, settings: &Settings) -> Vec<String> {
    let mut doubts = Vec::new();
    let is_missing = |path: &&PathBuf| !Bounds::expand(team.root(), path).exists();
    for path in settings.writable.iter().filter(is_missing) {
        doubts.push(format!(
            "`writable` names {}, which commands cannot write until you create it",
            path.display()
        ));
    }
    if settings.has_strict_member() {
        let shell = Shell::plain(Keys::default());
        let is_committed =
            |path: &&PathBuf| Git::is_committed_as_it_is(&shell, &Bounds::expand(team.root(), path));
        doubts.extend(settings.hidden.iter().filter(is_committed).map(|path| {
            format!("`hidden` names {}, which is committed: git can still show it, and members' `git diff` and `git add -A` fail on it", path.display())
        }));
        let missing = settings.hidden.iter().filter(is_missing);
        doubts.extend(missing.map(|path| format!("`hidden` names {}, which is not there", path.display())));
    } else if !settings.hidden.is_empty() || settings.network.is_some() {
        doubts.push(
            "`hidden` and `network` hold only with permissions = \"strict\", so nothing is hidden or refused"
                .into(),
        );
    }
    if settings.check_slots > 1 && settings.workspace == WorkspaceMode::Shared {
        doubts.push("`check_slots` is for workspace = \"worktree\". In a shared workspace, checks never wait for each other".into());
    }
    if !settings.runners.is_empty() && !settings.worktree.copy.is_empty() {
        doubts.push("what `worktree.copy` names does not go to the runners. Have `worktree.setup` make what checks need".into());
    }
    if settings.memory.is_some() && !cgroup::is_available() {
        doubts.push(
            "no cgroup is delegated to you, so `memory` limits each process and not a whole command. `systemd-run --user --scope -p Delegate=yes team-lead` gives you one".into(),
        );
    }
    let is_inside = fs::resolve(team.state_dir()).is_ok_and(|dir| dir.starts_with(team.root()));
    if settings.permissions != Permissions::Full && is_inside {
        doubts.push("approvals and limits are kept inside this project, where commands can change them. Set XDG_STATE_HOME to a folder outside it".into());
    }
    doubts
}
