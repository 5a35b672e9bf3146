//! The names of one team's branches and refs in the user's repository.

use crate::config::{Name, TeamName};

#[derive(Clone)]
pub struct Branches {
    /// Where finished work lands.
    pub main: String,
    pub(super) main_ref: String,
    /// Empty for the default team, and else "NAME/".
    part: String,
}

impl Branches {
    pub fn of(team: &TeamName) -> Self {
        let part = team.own().map(|name| format!("{name}/")).unwrap_or_default();
        Self { main: format!("team/{part}main"), main_ref: format!("refs/heads/team/{part}main"), part }
    }

    pub fn task(&self, task: u32) -> String {
        format!("{}task-{task}", self.work_prefix())
    }

    pub fn task_of(&self, branch: &str) -> Option<u32> {
        branch.strip_prefix(&self.work_prefix())?.strip_prefix("task-")?.parse().ok()
    }

    /// For what a member does outside any task.
    pub fn own(&self, member: &Name) -> String {
        format!("{}member-{member}", self.work_prefix())
    }

    pub fn work_prefix(&self) -> String {
        format!("team/{}work/", self.part)
    }

    pub(super) fn aside_prefix(&self) -> String {
        format!("team/{}aside/", self.part)
    }

    /// A ref of ours that is no branch.
    pub(super) fn hidden(&self, name: &str) -> String {
        format!("refs/{}{name}", self.own_folder())
    }

    /// In `.git`, and in `.git/refs`.
    pub(super) fn own_folder(&self) -> String {
        if self.part.is_empty() { "team-lead/".into() } else { format!("team-lead/teams/{}", self.part) }
    }
}
