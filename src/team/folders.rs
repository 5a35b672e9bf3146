//! Noticing that a folder of a running team has moved or gone. To go on would mean an empty board
//! taken for finished work, or a member without its terms.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use crate::config::{Name, TEAM_LEAD, WorkspaceMode};
use crate::os::fs::FileId;
use crate::store::{Team, events, member_lock};

pub struct Folders {
    team: Team,
    known: Vec<(PathBuf, FileId)>,
    /// Open, so that it can be found again after a move.
    team_dir: Option<File>,
}

impl Folders {
    /// Those that are there now.
    pub fn record(team: &Team, workspace: WorkspaceMode) -> Self {
        let mut paths = vec![
            team.dir(),
            team.inbox_dir(),
            team.ready_dir(),
            team.tasks_dir(),
            team.state_dir().to_owned(),
        ];
        if workspace == WorkspaceMode::Worktree {
            paths.push(team.worktrees_dir());
        }
        let known = paths.into_iter().filter_map(|path| FileId::of(&path).map(|id| (path, id))).collect();
        Self { team: team.clone(), known, team_dir: File::open(team.dir()).ok() }
    }

    /// The folders in which a move of ours would show. A move further up is found at the next check.
    pub fn parents(&self) -> impl Iterator<Item = PathBuf> {
        self.known.iter().filter_map(|(path, _)| path.parent().map(Path::to_owned))
    }

    pub fn check(&self) -> Result<()> {
        let Some((lost, _)) = self.known.iter().find(|(path, id)| FileId::of(path) != Some(*id)) else {
            return Ok(());
        };
        if let Some(home) = self.new_home() {
            bail!(
                "{} was moved to {} under the running team, so it has stopped. `{TEAM_LEAD} run` there goes on with the work",
                self.team.root().display(),
                self.team.at(&home).root().display()
            );
        }
        Err(gone(&self.team, lost))
    }

    /// Puts the reason for a stop among the team's events, wherever those are now. That is the
    /// lead's job, if there is one.
    pub fn report(&self, member: &Name, error: &anyhow::Error) {
        let team = self.new_home().map_or_else(|| self.team.clone(), |home| self.team.at(&home));
        if member.is_lead() || member_lock::holder(&team, &Name::lead()).is_none() {
            events::warn(&team, member, error);
        }
    }

    fn new_home(&self) -> Option<PathBuf> {
        let now =
            std::fs::read_link(format!("/proc/self/fd/{}", self.team_dir.as_ref()?.as_raw_fd())).ok()?;
        let has_moved = now.ends_with(".team") && now != self.team.dir();
        now.parent().filter(|_| has_moved).map(Path::to_owned)
    }
}

/// For something inside the team's folder too, which `rm -r` takes before the folder itself.
pub fn gone(team: &Team, path: &Path) -> anyhow::Error {
    let what = match path.strip_prefix(team.dir()) {
        Ok(inner) if inner != Path::new("") => {
            format!("some of {} was deleted or moved ({})", team.dir().display(), path.display())
        }
        _ => format!("{} was deleted or moved", path.display()),
    };
    anyhow!(
        "{what} under the running team, so it has stopped. Put it back before the next start, or that goes on without it"
    )
}
