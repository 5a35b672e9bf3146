//! The user's repository. We add objects and refs of our own to it, and only read the rest.

use std::collections::BTreeSet;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::config::{Name, TEAM_LEAD, invalid};
use crate::os::fs::{Durability, FileId, write_error};
use crate::os::{fs, lock};
use crate::text::unless_blank;
use crate::workspace::git::branches::Branches;
use crate::workspace::{Git, Shell};

/// Holders of the lock on our refs run no check and no hook.
const REFS_PATIENCE: Duration = Duration::from_secs(120);
/// git holds a ref's lock file for milliseconds.
const STALE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Repo {
    pub(super) git: Git,
    /// The top of the user's checkout.
    pub top: PathBuf,
    pub(super) git_dir: PathBuf,
    /// Where the project lies inside the repository.
    pub(super) prefix: PathBuf,
    pub(super) object_format: String,
    pub branches: Branches,
}

/// Whose work a branch under `team/work/` holds. Task ids come again in a new team, and so do names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BranchOwner {
    pub work: String,
    /// The member in whose checkout the latest of that work is.
    pub holder: Option<Name>,
}

/// Objects that are in the repository, and safe from `git gc` until a ref has them and this is dropped.
pub struct KeptPack(Option<PathBuf>);

impl Drop for KeptPack {
    fn drop(&mut self) {
        if let Some(keep) = &self.0 {
            let _ = std::fs::remove_file(keep);
        }
    }
}

/// Work that is kept, but will not land from where it is.
pub enum SetAside<'a> {
    OnBranch { branch: &'a str, why: &'a str },
    InFolder { folder: &'a Path, why: &'a str },
}

/// Hears of it before it is done, so that nothing is ever set aside unsaid.
pub type Tell<'a> = &'a dyn Fn(SetAside) -> Result<()>;

impl Repo {
    pub async fn find(shell: &Shell, root: &Path, branches: Branches) -> Result<Self> {
        let facts = [
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-common-dir",
            "--show-object-format",
            "--show-prefix",
        ];
        let output = Git::trusted(shell, root).attempt(&facts, b"").await?;
        let lines: Vec<&[u8]> = output.stdout.split(|byte| *byte == b'\n').collect();
        let (0, [top, git_dir, object_format, prefix, ..]) = (output.code, &lines[..]) else {
            let remedy = if output.said.contains("unknown repository extension") {
                "It takes a newer git"
            } else {
                "Run `git init` and commit, or use workspace = \"shared\" and no named team"
            };
            return Err(invalid(format!(
                "worktrees need a git repository at {}. {remedy}. git said: {}",
                root.display(),
                output.said
            )));
        };
        let top = super::path_of(top);
        Ok(Self {
            git: Git::trusted(shell, &top),
            top,
            git_dir: super::path_of(git_dir),
            prefix: super::path_of(prefix),
            object_format: String::from_utf8_lossy(object_format).into_owned(),
            branches,
        })
    }

    /// `None` unless the user has checked it out.
    pub(super) async fn submodule(&self, path: &Path) -> Result<Option<Self>> {
        let dir = self.top.join(path);
        if dir.join(".git").exists() {
            Self::find(&self.git.shell, &dir, self.branches.clone()).await.map(Some)
        } else {
            Ok(None)
        }
    }

    /// A file of ours among git's.
    pub(super) fn own_file(&self, name: &str) -> Result<PathBuf> {
        let mut dir = self.git_dir.clone();
        // One by one, so that a repository that was deleted stays deleted.
        for folder in Path::new(&self.branches.own_folder()) {
            dir.push(folder);
            fs::if_exists_already(std::fs::create_dir(&dir)).map_err(|error| write_error(&dir, error))?;
        }
        Ok(dir.join(name))
    }

    /// The repository with the lock on our refs, which lasts as long as any git that it starts.
    pub(super) async fn lock_refs(&self) -> Result<Self> {
        let lock = lock::hold_when_free(&self.own_file("refs.lock")?, REFS_PATIENCE).await?;
        let locked = Self { git: Git::trusted(&self.git.shell.holding(lock), &self.top), ..self.clone() };
        locked.finish_move().await?;
        Ok(locked)
    }

    /// Only under the lock on our refs. `old` is empty for a ref that is new.
    pub(super) async fn move_ref(&self, name: &str, new: &str, old: &str) -> Result<()> {
        self.clear_stale_lock(name).await?;
        self.git.run(&["update-ref", name, new, old]).await.map(drop)
    }

    /// Every git of ours that moves a ref shares our lock, so a lock file that stays is from one that was killed.
    pub(super) async fn clear_stale_lock(&self, name: &str) -> Result<()> {
        let path = self.git_dir.join(format!("{name}.lock"));
        let Some(before) = FileId::of(&path) else { return Ok(()) };
        tokio::time::sleep(STALE_AFTER).await;
        if FileId::of(&path) == Some(before) {
            fs::if_present(std::fs::remove_file(&path)).map_err(|error| write_error(&path, error))?;
        }
        Ok(())
    }

    /// Gives `commit` a new branch. Only under the lock on our refs.
    pub(super) async fn set_aside(&self, label: &str, commit: &str, why: &str, tell: Tell<'_>) -> Result<()> {
        let label = label.trim_start_matches(&self.branches.work_prefix());
        let branch = &format!("{}{label}-{commit:.8}", self.branches.aside_prefix());
        tell(SetAside::OnBranch { branch, why })?;
        let name = format!("refs/heads/{branch}");
        if self.git.commit_id(&name).await?.is_none() {
            self.move_ref(&name, commit, "").await?;
        }
        Ok(())
    }

    /// Copies `commit` from another repository, without what `known` has. As one pack, because a
    /// `git gc --prune=now` that is running would take loose objects even after a ref has them.
    pub(super) async fn import(&self, from: &Git, commit: &str, known: &[&str]) -> Result<KeptPack> {
        let dir = self.own_file("")?;
        let mut pack = tempfile::tempfile_in(&dir).map_err(|error| write_error(&dir, error))?;
        from.pack(commit, known, &pack).await?;
        pack.rewind()?;

        let mut printed = fs::anonymous(b"")?;
        self.git.run_between_files(&["index-pack", "--stdin", "--keep=team-lead"], pack, &printed).await?;
        printed.rewind()?;
        let printed = std::io::read_to_string(printed)?;
        let name = printed.trim_end().strip_prefix("keep\t");
        let kept = KeptPack(name.map(|name| self.git_dir.join(format!("objects/pack/pack-{name}.keep"))));
        // git syncs the files, but not their names.
        fs::sync(&self.git_dir.join("objects/pack"))?;
        Ok(kept)
    }

    pub async fn team_tip(&self) -> Result<String> {
        let tip = self.git.commit_id(&self.branches.main_ref).await?;
        tip.with_context(|| {
            format!("there is no branch {}; `{TEAM_LEAD} run --worktrees` makes it", self.branches.main)
        })
    }

    /// Moving a branch that somebody has checked out would change what their `git status` says.
    pub(super) async fn checked_out_in(&self, branch: &str) -> Result<Option<String>> {
        let place = self
            .git
            .run(&["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{branch}")])
            .await?;
        Ok(unless_blank(place))
    }

    /// Why the team's branch cannot be moved, if it cannot.
    pub async fn team_branch_in_use(&self) -> Result<Option<String>> {
        let place = self.checked_out_in(&self.branches.main).await?;
        Ok(place.map(|place| {
            format!(
                "{} is checked out in {place}, and the team has to move it. Run `git switch --detach` there",
                self.branches.main
            )
        }))
    }

    pub async fn team_branches(&self) -> Result<BTreeSet<String>> {
        let branches =
            self.git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/team/"]).await?;
        Ok(branches.lines().map(str::to_owned).collect())
    }

    pub fn owner_of(&self, branch: &str) -> Option<BranchOwner> {
        serde_json::from_slice(&std::fs::read(self.owner_file(branch).ok()?).ok()?).ok()
    }

    /// Only under the lock on our refs, or while no member runs.
    pub fn set_owner(&self, branch: &str, owner: &BranchOwner) -> Result<()> {
        fs::replace(&self.owner_file(branch)?, &serde_json::to_vec(owner)?, Durability::Synced)
    }

    fn owner_file(&self, branch: &str) -> Result<PathBuf> {
        self.own_file(&format!(
            "{}.json",
            branch.trim_start_matches(&self.branches.work_prefix()).replace('/', "-")
        ))
    }

    pub async fn has_unlanded_work(&self, branch: &str) -> Result<bool> {
        let Some(commit) = self.git.commit_id(&format!("refs/heads/{branch}")).await? else {
            return Ok(false);
        };
        self.git.has_work(&commit, &self.present_tip().await?.history).await
    }

    /// Since it left the team's branch. Empty if there is no such branch.
    pub async fn patch_of_branch(&self, branch: &str) -> Result<Vec<u8>> {
        let Some(commit) = self.git.commit_id(&format!("refs/heads/{branch}")).await? else {
            return Ok(Vec::new());
        };
        self.git.patch_of_work(&commit, &self.branches.main_ref).await
    }

    /// The user's edits and new files, from the repository's root.
    pub async fn uncommitted_files(&self) -> Result<Vec<String>> {
        let git = self.git.clone().with("GIT_OPTIONAL_LOCKS", "0");
        let entries =
            git.paths(&["status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal"]).await?;
        Ok(entries.iter().filter_map(|entry| Some(entry.to_string_lossy().get(3..)?.to_owned())).collect())
    }

    /// The files that merging the team's branch would change for the user. A rename is two of them.
    pub async fn unmerged_files(&self) -> Result<Vec<PathBuf>> {
        let changed = async |range: String| {
            self.git.paths(&["diff", "--name-only", "--no-renames", "-z", &range]).await
        };
        let mut files = changed(format!("HEAD...{}", self.branches.main_ref)).await?;
        if !files.is_empty() {
            // The user may have the same change by another commit, as after a squash.
            let different = BTreeSet::from_iter(changed(format!("HEAD..{}", self.branches.main_ref)).await?);
            files.retain(|path| different.contains(path));
        }
        Ok(files)
    }

    /// The submodules among them that the user has checked out.
    pub async fn unmerged_submodules(&self) -> Result<Vec<PathBuf>> {
        let mut paths = self.unmerged_files().await?;
        paths.retain(|path| self.top.join(path).join(".git").exists());
        Ok(paths)
    }

    pub async fn recurses_into_submodules(&self) -> Result<bool> {
        Ok(self.users_setting("submodule.recurse", "--type=bool").await?.as_deref() == Some("true"))
    }

    /// For a key that we also set, on git's command line.
    pub(super) async fn users_setting(&self, key: &str, of_type: &str) -> Result<Option<String>> {
        let values = self.git.run(&["config", of_type, "--show-scope", "--get-all", key]).await?;
        let mut values = values.lines().filter_map(|line| line.split_once('\t'));
        Ok(values.rfind(|(scope, _)| *scope != "command").map(|(_, value)| value.to_owned()))
    }

    /// Deletes the work branches that have landed and are not in use. Returns those that hold other work.
    pub async fn prune_branches(&self) -> Result<Vec<String>> {
        let mut kept = Vec::new();
        let (work, aside) = (self.branches.work_prefix(), self.branches.aside_prefix());
        let is_ours = |branch: &String| branch.starts_with(&work) || branch.starts_with(&aside);
        for branch in self.team_branches().await?.into_iter().filter(is_ours) {
            if branch.starts_with(&aside) || self.has_unlanded_work(&branch).await? {
                kept.push(branch);
            } else if self.checked_out_in(&branch).await?.is_none() {
                self.git.run(&["update-ref", "-d", &format!("refs/heads/{branch}")]).await?;
            }
        }
        Ok(kept)
    }

    /// Whether git knows a name and an address for the user.
    pub async fn has_identity(&self) -> Result<bool> {
        Ok(self.git.attempt(&["var", "GIT_COMMITTER_IDENT"], b"").await?.code == 0)
    }

    /// Has `git` commit as the user, whatever its repository says, or as the member if the user has no name.
    pub(super) async fn with_identity(&self, mut git: Git) -> Result<Git> {
        let roles = [
            ("GIT_AUTHOR_IDENT", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"),
            ("GIT_COMMITTER_IDENT", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
        ];
        let member = &git.shell.member.clone();
        for (role, name_variable, email_variable) in roles {
            let ident =
                String::from_utf8_lossy(&self.git.attempt(&["var", role], b"").await?.stdout).into_owned();
            let fallback = format!("{member}@team-lead.invalid");
            let users = ident.split_once(" <").and_then(|(name, rest)| Some((name, rest.split_once('>')?.0)));
            let (name, email) = users.unwrap_or((member.as_str(), &fallback));
            git = git.with(name_variable, name).with(email_variable, email);
        }
        Ok(git)
    }
}
