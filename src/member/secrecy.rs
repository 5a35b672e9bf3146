//! What is kept from a strict member, and which `.env` files are the user's alone.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Member;
use crate::config::project::Places;
use crate::store::users_folder;
use crate::workspace::Git;
use crate::workspace::sandbox::Secrecy;

const DOTENVS: [&str; 10] = [
    ".env",
    ".envrc",
    ".env.local",
    ".env.development",
    ".env.development.local",
    ".env.staging",
    ".env.prod",
    ".env.production",
    ".env.production.local",
    ".env.test.local",
];

/// When each was last written, and whether it is committed as it is.
#[derive(Default)]
pub struct KnownDotEnvs(RefCell<HashMap<PathBuf, (SystemTime, bool)>>);

impl Member {
    pub fn is_strict(&self) -> bool {
        self.settings.is_strict_for(self.base_permissions())
    }

    pub(super) fn secrecy(&self) -> Option<Secrecy> {
        self.is_strict().then(|| {
            let dotenvs = self.team.root().ancestors().flat_map(|dir| DOTENVS.map(|name| dir.join(name)));
            let own = dotenvs.filter(|path| self.is_users_alone(path));
            Secrecy {
                listed: self.settings.hidden.iter().cloned().chain(own).collect(),
                // Any team's snapshots and settings may hold secrets.
                states: self
                    .team
                    .state_dir()
                    .parent()
                    .map(|states| (states.to_owned(), self.team.checkouts_dir())),
                network: self.network.namespace(),
            }
        })
    }

    /// Whether it is a file that git does not have. One that it has is no secret, and git must be free to replace it.
    pub(super) fn is_users_alone(&self, dotenv: &Path) -> bool {
        // Some people call their Python virtual environment that.
        let Some(written) =
            dotenv.metadata().ok().filter(|meta| meta.is_file()).and_then(|meta| meta.modified().ok())
        else {
            return false;
        };
        let mut known = self.dotenvs.0.borrow_mut();
        let is_committed = match known.get(dotenv).filter(|(time, _)| *time == written) {
            Some((_, is_committed)) => *is_committed,
            None => Git::is_committed_as_it_is(&self.shell, dotenv),
        };
        known.insert(dotenv.to_owned(), (written, is_committed));
        !is_committed
    }

    /// Where its instructions and skills are looked for.
    pub fn places(&self) -> Places {
        let mut places = users_folder::places(&self.team);
        places.hidden = self.bounds().hidden();
        places
    }
}
