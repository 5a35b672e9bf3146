//! One member's checkout. It is kept between tasks, so that its build caches stay warm.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::repo::{Repo, TEAM_REF, WORK_BRANCHES, unlanded_tip};
use crate::config::Name;
use crate::os::sandbox::Confinement;
use crate::os::{crash, fs};
use crate::workspace::{Git, Shell};

/// Present while we move a clean tree from one commit to another.
const IN_FLUX: &str = "team-in-flux";
/// Present once the checkout is complete, and once its `setup` has run.
const CHECKED_OUT: &str = "team-checked-out";
const SET_UP: &str = "team-set-up";
/// Holds the branch that we last switched to.
const PLACE: &str = "team-place";
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Worktree {
    pub repo: Repo,
    top: PathBuf,
    member: Name,
}

pub fn task_branch(task: u32) -> String {
    format!("{WORK_BRANCHES}/task-{task}")
}

impl Worktree {
    pub fn new(repo: Repo, worktrees: &Path, member: &Name) -> Self {
        Self { repo, top: worktrees.join(member.as_str()), member: member.clone() }
    }

    /// Every member's checkout that is there.
    pub fn all(repo: &Repo, worktrees: &Path) -> Vec<(Name, Self)> {
        let names = Name::all_in(worktrees).into_iter();
        names.map(|name| (name.clone(), Self::new(repo.clone(), worktrees, &name))).collect()
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The project's folder in this checkout.
    pub fn dir(&self) -> PathBuf {
        self.top.join(&self.repo.prefix).components().collect()
    }

    /// The branch for what the member does outside any task.
    pub fn own_branch(&self) -> String {
        format!("{WORK_BRANCHES}/member-{}", self.member)
    }

    /// Where git keeps this checkout's index and HEAD. The pointer to it is in the member's reach,
    /// so it counts only if the folder points back.
    fn admin_dir(&self) -> Option<PathBuf> {
        let pointer = fs::read_text(&self.top.join(".git"), 4096).ok()??;
        let name = Path::new(pointer.trim_end().strip_prefix("gitdir: ")?).file_name()?;
        let dir = self.repo.git_dir.join("worktrees").join(name);
        let back = std::fs::read_to_string(dir.join("gitdir")).ok()?;
        (dir.join(back.trim_end()).canonicalize().ok()? == self.top.join(".git").canonicalize().ok()?)
            .then_some(dir)
    }

    fn marker(&self, name: &str) -> Result<PathBuf> {
        let dir = self
            .admin_dir()
            .with_context(|| format!("{} is no longer a git worktree; move it away", self.top.display()))?;
        Ok(dir.join(name))
    }

    fn has(&self, marker: &str) -> bool {
        self.marker(marker).is_ok_and(|path| path.exists())
    }

    /// What `git commit` writes, and no more: not the hooks, the settings or the team's branch.
    pub fn git_paths(&self) -> Vec<PathBuf> {
        let shared = [
            "objects".into(),
            "lfs".into(),
            format!("refs/heads/{WORK_BRANCHES}"),
            format!("logs/refs/heads/{WORK_BRANCHES}"),
        ];
        let shared = shared.map(|path: String| self.repo.git_dir.join(path));
        // git removes a folder of refs that has become empty.
        for dir in &shared[2..] {
            let _ = std::fs::create_dir_all(dir);
        }
        shared.into_iter().chain(self.admin_dir()).chain([self.top.clone()]).collect()
    }

    pub fn is_ready(&self) -> bool {
        self.has(SET_UP)
    }

    /// Makes the checkout if it is missing, also if it was deleted by hand or left half made.
    pub async fn create(&self, shell: &Shell) -> Result<()> {
        if self.has(CHECKED_OUT) {
            return Ok(());
        }
        let lock = self.repo.lock("worktrees", PATIENCE).await?;
        let git = Git::trusted(shell, &self.repo.root).holding(&lock);
        let top = self.top.to_str().context("the project's path is not UTF-8")?;
        let holds_files = || {
            std::fs::read_dir(top).into_iter().flatten().flatten().any(|entry| entry.file_name() != ".git")
        };
        if self.admin_dir().is_none() && holds_files() {
            bail!("{top} is not a git worktree but holds files; move it away");
        }
        fs::if_present(std::fs::remove_dir_all(top))?;
        git.succeeds(&["worktree", "remove", "--force", "--force", top]).await?;
        git.run(&["worktree", "add", "--force", "--force", "--detach", top, TEAM_REF]).await?;
        std::fs::create_dir_all(self.dir())?;
        Ok(std::fs::write(self.marker(CHECKED_OUT)?, "")?)
    }

    /// Copies files that git ignores, such as `.env`, from the user's checkout.
    pub fn copy_in(&self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            let files =
                ignore::WalkBuilder::new(self.repo.root.join(path)).standard_filters(false).build().flatten();
            for from in files.map(ignore::DirEntry::into_path).filter(|path| path.is_file()) {
                let to = self.dir().join(from.strip_prefix(&self.repo.root)?);
                let copied = std::fs::create_dir_all(to.parent().unwrap_or(&to))
                    .and_then(|()| std::fs::copy(&from, &to));
                copied.map_err(|error| fs::write_error(&to, error))?;
            }
        }
        Ok(())
    }

    pub fn mark_ready(&self) -> Result<()> {
        Ok(std::fs::write(self.marker(SET_UP)?, "")?)
    }

    pub fn git<'a>(&'a self, shell: &'a Shell, confinement: Confinement) -> Git<'a> {
        Git::confined(shell, &self.top, confinement)
    }

    pub fn branch(&self) -> Option<String> {
        let head = std::fs::read_to_string(self.marker("HEAD").ok()?).ok()?;
        Some(head.trim_end().strip_prefix("ref: refs/heads/")?.to_owned())
    }

    pub fn is_merging(&self) -> bool {
        self.has("MERGE_HEAD")
    }

    /// Whether a file has been written or removed since the merge stopped at its conflicts.
    pub fn was_touched_since_merge(&self, path: &Path) -> bool {
        let modified = |path: PathBuf| path.symlink_metadata().ok()?.modified().ok();
        modified(self.top.join(path))
            .is_none_or(|file| Some(file) > self.marker("MERGE_HEAD").ok().and_then(modified))
    }

    /// Deleting a ref takes a lock file in `.git/` itself, which the sandbox cannot allow. So a
    /// cherry-pick or a revert that is committed still looks unfinished to git, until this.
    pub fn forget_finished_picks(&self) -> Result<()> {
        for name in ["CHERRY_PICK_HEAD", "REVERT_HEAD"] {
            fs::if_present(std::fs::remove_file(self.marker(name)?))?;
        }
        Ok(())
    }

    /// Folders with a repository of their own, of which git keeps only a commit id.
    pub async fn nested_repositories(&self, git: &Git<'_>) -> Result<Vec<String>> {
        let index = git.run(&["ls-files", "--stage", "-z"]).await?;
        let links = index
            .split('\0')
            .filter(|entry| entry.starts_with("160000 "))
            .filter_map(|entry| Some(entry.split_once('\t')?.1));
        Ok(links.filter(|path| self.top.join(path).join(".git").exists()).map(str::to_owned).collect())
    }

    /// Clears up after a git that was killed. Only while none of this member's commands runs.
    pub async fn recover(&self, git: &Git<'_>) -> Result<()> {
        let admin = std::fs::read_dir(self.marker("")?)?.flatten().map(|entry| entry.path());
        let branch = self.branch().map(|branch| self.repo.git_dir.join(format!("refs/heads/{branch}.lock")));
        for lock in admin.filter(|path| path.extension().is_some_and(|end| end == "lock")).chain(branch) {
            fs::if_present(std::fs::remove_file(lock))?;
        }
        self.discard_half_done(git).await
    }

    /// Everything was committed before the marker was set, so what differs now is nobody's work.
    pub async fn discard_half_done(&self, git: &Git<'_>) -> Result<()> {
        if self.has(IN_FLUX) {
            git.run(&["reset", "--quiet", "--hard"]).await?;
            git.run(&["clean", "--quiet", "-fd"]).await?;
            self.mark_stable()?;
        }
        Ok(())
    }

    pub fn mark_in_flux(&self) -> Result<()> {
        Ok(std::fs::write(self.marker(IN_FLUX)?, "")?)
    }

    pub fn mark_stable(&self) -> Result<()> {
        Ok(std::fs::remove_file(self.marker(IN_FLUX)?)?)
    }

    pub async fn is_dirty(&self, git: &Git<'_>) -> Result<bool> {
        Ok(self.is_merging()
            || !git.run(&["status", "--porcelain", "--untracked-files=normal"]).await?.is_empty())
    }

    /// Whether it holds anything that is not on the team's branch.
    pub async fn has_unlanded_work(&self, git: &Git<'_>) -> Result<bool> {
        Ok(self.is_dirty(git).await? || !git.is_ancestor("HEAD", TEAM_REF).await?)
    }

    /// Commits whatever is there, finished or not, to the present branch.
    async fn save(&self, git: &Git<'_>) -> Result<()> {
        self.discard_half_done(git).await?;
        if self.branch().is_none() && self.has_unlanded_work(git).await? {
            let name = format!("{}-{}", self.own_branch(), jiff::Timestamp::now().as_second());
            git.run(&["checkout", "--quiet", "-B", &name]).await?;
        }
        if self.is_dirty(git).await? {
            git.run(&["add", "--all"]).await?;
            let message = format!("Save unfinished work of {}", self.member);
            git.clone()
                .with_identity()
                .await?
                .run(&["commit", "--quiet", "--no-verify", "--allow-empty", "-m", &message])
                .await?;
        }
        self.forget_finished_picks()
    }

    /// Keeps the member and a task's next owner from moving this checkout at the same time.
    async fn lock(&self) -> Result<std::fs::File> {
        self.repo.lock(&format!("worktree-{}", self.member), PATIENCE).await
    }

    /// Whether our last switch was to `branch`. The member may be elsewhere for now, as in a rebase.
    pub fn is_on(&self, branch: &str) -> bool {
        self.marker(PLACE).is_ok_and(|path| std::fs::read_to_string(path).is_ok_and(|place| place == branch))
    }

    /// Goes to `branch`. One that holds no work of its own starts from the team's branch.
    pub async fn switch(&self, git: &Git<'_>, branch: &str) -> Result<()> {
        let _lock = self.lock().await?;
        self.save(git).await?;
        // git looks a name up once for the files and again for the branch. After a landing between
        // the two, our next commit would delete what had landed.
        let start = match unlanded_tip(git, branch).await? {
            Some(tip) => tip,
            None => git.run(&["rev-parse", "--verify", TEAM_REF]).await?,
        };
        // Its last owner may have been killed while git held it.
        fs::if_present(std::fs::remove_file(self.repo.git_dir.join(format!("refs/heads/{branch}.lock"))))?;
        self.mark_in_flux()?;
        crash::point("worktree.switching");
        let switched = git
            .attempt(&[
                "checkout",
                "--quiet",
                "--force",
                "--no-track",
                "--ignore-other-worktrees",
                "-B",
                branch,
                &start,
            ])
            .await?;
        // A failing post-checkout hook fails the command, but only after the checkout.
        if let (Err(said), false) = (switched, self.branch().as_deref() == Some(branch)) {
            bail!("cannot check out {branch} in {}: {said}", self.top.display());
        }
        std::fs::write(self.marker(PLACE)?, branch)?;
        self.mark_stable()
    }

    /// Takes in what has landed, unless that conflicts; then it is left for the landing to report.
    pub async fn follow(&self, git: &Git<'_>) -> Result<()> {
        if self.is_merging() || git.is_ancestor(TEAM_REF, "HEAD").await? {
            return Ok(());
        }
        self.save(git).await?;
        self.mark_in_flux()?;
        let git = git.clone().with_identity().await?;
        let merged =
            git.succeeds(&["merge", "--quiet", "--ff", "--no-edit", "--no-verify", TEAM_REF]).await?;
        if merged { self.mark_stable() } else { self.discard_half_done(&git).await }
    }

    /// For somebody else's checkout: writes only to it, and to what `git commit` needs.
    pub fn git_for_another<'a>(&'a self, shell: &'a Shell) -> Git<'a> {
        self.git(shell, Confinement::writes_only_to([self.git_paths(), vec!["/dev/null".into()]].concat()))
    }

    /// If this checkout is on `branch`, commits its work there and lets go, for the task's next owner.
    pub async fn hand_over(&self, shell: &Shell, branch: &str, is_running: bool) -> Result<()> {
        let is_on_it = || self.branch().as_deref() == Some(branch);
        let lock = if is_on_it() { Some(self.lock().await?) } else { None };
        if lock.is_none() || !is_on_it() {
            return Ok(());
        }
        let git = self.git_for_another(shell);
        if !is_running {
            self.recover(&git).await?;
        }
        self.save(&git).await?;
        fs::if_present(std::fs::remove_file(self.marker(PLACE)?))?;
        git.succeeds(&["checkout", "--quiet", "--detach"]).await.map(drop)
    }

    /// Deletes the checkout of a member that is not running. Says where its unlanded work is kept.
    pub async fn remove(&self, shell: &Shell) -> Result<Vec<String>> {
        let mut kept = Vec::new();
        if self.has(CHECKED_OUT) {
            let git = self.git_for_another(shell);
            self.recover(&git).await?;
            self.save(&git).await?;
            if self.has_unlanded_work(&git).await? {
                kept.extend(self.branch().map(|branch| format!("on the branch {branch}")));
            }
            if !self.nested_repositories(&git).await?.is_empty() {
                let aside = self.top.with_extension(format!("kept-{}", jiff::Timestamp::now().as_second()));
                std::fs::rename(&self.top, &aside).map_err(|error| fs::write_error(&aside, error))?;
                kept.push(format!("in {}, which holds a repository of its own", aside.display()));
            }
        }
        let top = self.top.to_string_lossy();
        Git::trusted(shell, &self.repo.root)
            .succeeds(&["worktree", "remove", "--force", "--force", &top])
            .await?;
        Ok(kept)
    }
}
