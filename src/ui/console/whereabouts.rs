//! Where the team's work is, and what of the user's it cannot see.

use std::pin::Pin;

use ratatui::text::Line;

use crate::config::WorkspaceMode;
use crate::os::maybe;
use crate::store::Team;
use crate::store::terms::SettingsInForce;
use crate::team::changes::Unmerged;
use crate::team::worktrees::Worktrees;
use crate::text::first_few;
use crate::ui::style::{DIM, NOTICE, span};

type Sentences = Vec<Line<'static>>;

/// It asks git, so it looks only when work begins or ends, and never holds up a key.
#[derive(Default)]
pub struct Whereabouts {
    was_busy: Option<bool>,
    looking: Option<Pin<Box<dyn Future<Output = Sentences>>>>,
    said: Sentences,
}

impl Whereabouts {
    pub fn keep_up(&mut self, team: &Team, is_busy: bool) {
        // Also during a look, which work may begin and end behind.
        self.was_busy.take_if(|was_busy| *was_busy != is_busy);
        if self.looking.is_none() && self.was_busy.replace(is_busy).is_none() {
            self.looking = Some(Box::pin(look(team.clone())));
        }
    }

    /// After something that may have merged or committed.
    pub fn forget_look(&mut self) {
        self.was_busy = None;
    }

    /// What is not as it was last said.
    pub async fn news(&mut self) -> Sentences {
        let now = maybe(self.looking.as_mut()).await;
        self.looking = None;
        let before = std::mem::replace(&mut self.said, now.clone());
        now.into_iter().filter(|line| !before.contains(line)).collect()
    }
}

async fn look(team: Team) -> Sentences {
    let mode = SettingsInForce::read(&team).ok().flatten().map(|in_force| in_force.settings.workspace);
    let mut said = Vec::new();
    if mode == Some(WorkspaceMode::Shared) {
        said.push(span("The team edits your own checkout. /diff shows its changes.", DIM));
    }
    if let Some(worktrees) = Worktrees::if_used(&team).await {
        if mode == Some(WorkspaceMode::Worktree) {
            let branch = &worktrees.repo.branches.main;
            said.push(span(
                format!("The team works in its own checkouts, and lands on the branch {branch}."),
                DIM,
            ));
            let files = worktrees.repo.uncommitted_files().await.unwrap_or_default();
            if !files.is_empty() {
                let files = first_few(files.into_iter(), 3, ", ");
                said.push(span(format!("Its checkouts cannot see your uncommitted edits: {files}."), NOTICE));
            }
        }
        if let Some(Unmerged { branch, files }) = Unmerged::of(&worktrees).await
            && !files.is_empty()
        {
            let files = first_few(files.iter().map(|path| path.display().to_string()), 3, ", ");
            said.push(span(
                format!("Unmerged on {branch}: {files}. /diff shows it; /merge brings it in."),
                NOTICE,
            ));
        }
    }
    said.into_iter().map(Line::from).collect()
}
