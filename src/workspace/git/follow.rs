//! Starting the team's branch from one of the user's, and following that one as it changes.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::repo::{Repo, Tell};
use crate::config::{TEAM_LEAD, invalid};
use crate::os::fs::{Durability, MIB, write_error};
use crate::os::{crash, fs};
use crate::text;
use crate::text::unless_blank;
use crate::workspace::Git;

/// The user's commit that the team's branch last took in.
const BASE: &str = "base";
/// See [`Tip::history`].
const HISTORY: &str = "history";
/// Holds the new tip and the new base while the two refs are being moved.
const MOVE_FILE: &str = "moving";
const DETACHED: &str = "HEAD";

/// The team's branch at one moment.
#[derive(Clone, PartialEq)]
pub struct Tip {
    pub commit: String,
    /// A commit with the same files, and with every earlier tip among its ancestors. It is the tip
    /// itself until the user rewrites their history. Merged into older work, it takes out what the
    /// user dropped, and it keeps what members have borrowed from `git gc`.
    pub history: String,
}

pub struct CaughtUp {
    pub tip: Tip,
    /// Why the team's branch still lacks the user's commits.
    pub problem: Option<String>,
}

/// Our refs and the followed branch, read at one moment.
struct Positions {
    users: Option<String>,
    base: Option<String>,
    tip: Option<String>,
    history: Option<String>,
    history_has_tip: bool,
}

impl Repo {
    /// The branch that the team follows, or "HEAD" if it started from no branch.
    pub fn followed_branch(&self) -> Option<String> {
        unless_blank(std::fs::read_to_string(self.own_file("follows").ok()?).ok()?)
    }

    /// In the same words as [`followed_branch`](Self::followed_branch).
    pub async fn users_branch(&self) -> Result<String> {
        Ok(self.git.branch().await?.unwrap_or_else(|| DETACHED.into()))
    }

    /// As work is given. The team takes up the branch that the user is on if it follows none that
    /// still exists, or if it `is_free` and all of its work is merged.
    pub async fn choose_branch(&self, is_free: impl FnOnce() -> Result<bool>) -> Result<()> {
        let Some(head) = self.git.commit_id("HEAD").await? else {
            return Err(invalid(
                "worktrees need a commit to start from. Run `git add -A && git commit -m start`",
            ));
        };
        let (branch, followed) = (self.users_branch().await?, self.followed_branch());
        let is_on_ours = branch.starts_with("team/");
        if followed.as_ref() == Some(&branch) && branch != DETACHED {
            return Ok(());
        }
        if self.git.commit_id("refs/heads/team").await?.is_some() {
            return Err(invalid(format!(
                "git cannot have {} beside your branch `team`. Rename that: `git branch -m team NAME`",
                self.branches.main
            )));
        }

        let repo = self.lock_refs().await?;
        let now = repo.positions().await?;
        let starts_anew = !is_on_ours && is_free()? && repo.is_all_merged(&now).await?;
        let is_gone = now.users.is_none() && followed.as_deref() != Some(DETACHED) && !is_on_ours;
        if let Some(tip) = now.tip.as_ref().filter(|_| starts_anew) {
            repo.keep_in_history(tip, &now).await?;
            repo.move_with_base(&head, tip, &head).await?;
        }
        // Last: if we die before this, the same choice is made again.
        if starts_anew || is_gone {
            repo.follow(&branch)?;
        }
        Ok(())
    }

    /// Moves the team's branch to `new`, which has taken in the user's commit `base`. git moves one ref
    /// at a time, and beside an old base the user's commits would pass for the team's. So the move is
    /// written down first, and whoever locks our refs next finishes it.
    async fn move_with_base(&self, new: &str, old: &str, base: &str) -> Result<()> {
        fs::replace(&self.own_file(MOVE_FILE)?, format!("{new} {base}").as_bytes(), Durability::Synced)?;
        self.move_ref(&self.branches.main_ref, new, old).await?;
        crash::point("follow.moved");
        self.finish_move().await
    }

    pub(super) async fn finish_move(&self) -> Result<()> {
        let path = self.own_file(MOVE_FILE)?;
        let Some(planned) = fs::read_text(&path, MIB)? else { return Ok(()) };
        if let Some((tip, base)) = planned.split_once(' ')
            && self.git.commit_id(&self.branches.main_ref).await?.as_deref() == Some(tip)
        {
            self.clear_stale_lock(&self.branches.hidden(BASE)).await?;
            self.git.run(&["update-ref", &self.branches.hidden(BASE), base]).await?;
        }
        std::fs::remove_file(&path).map_err(|error| write_error(&path, error))
    }

    fn follow(&self, branch: &str) -> Result<()> {
        fs::replace(&self.own_file("follows")?, format!("{branch}\n").as_bytes(), Durability::Synced)
    }

    async fn is_all_merged(&self, now: &Positions) -> Result<bool> {
        let Some(tip) = &now.tip else { return Ok(true) };
        if let Some(base) = &now.base
            && !self.git.has_work(tip, base).await?
        {
            return Ok(true);
        }
        let holders =
            self.git.run(&["for-each-ref", "--format=%(refname)", "--contains", tip, "refs/heads"]).await?;
        Ok(holders.lines().any(|branch| !branch.starts_with("refs/heads/team/")))
    }

    /// Without bringing anything in.
    pub async fn present_tip(&self) -> Result<Tip> {
        let repo = self.lock_refs().await?;
        repo.keep_in_history(&repo.team_tip().await?, &repo.positions().await?).await
    }

    /// Makes the team's branch, or brings the followed branch's commits into it. It waits for no landing.
    pub async fn catch_up(&self, tell: Tell<'_>) -> Result<CaughtUp> {
        let mut now = self.positions().await?;
        let mut problem = None;
        if let (Some(followed), None, Some(base)) = (self.followed_branch(), &now.users, &now.base)
            && followed != DETACHED
        {
            // It was renamed, or merged into the one that the user is on.
            let present = self.git.branch().await?.filter(|branch| !branch.starts_with("team/"));
            if let Some(branch) = present
                && self.git.commit_id("HEAD").await?.is_some()
                && self.git.is_ancestor(base, "HEAD").await?
            {
                self.follow(&branch)?;
                now = self.positions().await?;
            } else {
                problem = Some(format!(
                    "the team follows {followed}, which is gone, and so sees none of your commits. `{TEAM_LEAD} run` takes up the branch that you are on"
                ));
            }
        }
        if let (Some(commit), Some(history), true) = (now.tip, now.history, now.history_has_tip)
            && now.users.is_none_or(|users| Some(users) == now.base)
            && !self.own_file(MOVE_FILE)?.exists()
        {
            return Ok(CaughtUp { tip: Tip { commit, history }, problem });
        }

        let repo = self.lock_refs().await?;
        let now = repo.positions().await?;
        let base = now.base.clone().unwrap_or_default();
        let Some(users) = now.users.clone().or(now.base.clone()).or(now.tip.clone()) else {
            return Err(invalid("the team has no branch of yours to start from. Run `git switch BRANCH`"));
        };
        match &now.tip {
            None => repo.move_with_base(&users, "", &users).await?,
            Some(_) if users == base => {}
            Some(tip) => {
                repo.keep_in_history(tip, &now).await?;
                problem = repo.take_in(&users, tip, now.base.as_deref(), tell).await?.err();
            }
        }
        let tip = repo.keep_in_history(&repo.team_tip().await?, &repo.positions().await?).await?;
        Ok(CaughtUp { tip, problem })
    }

    async fn positions(&self) -> Result<Positions> {
        let followed = self.followed_branch().unwrap_or_else(|| DETACHED.into());
        let followed_ref = format!("refs/heads/{followed}");
        let format = "--format=%(refname) %(objectname) %(parent)";
        let (base, tip, history) =
            (self.branches.hidden(BASE), &self.branches.main_ref, self.branches.hidden(HISTORY));
        let listed = self.git.run(&["for-each-ref", format, &followed_ref, &base, tip, &history]).await?;
        // The commit, and then its parents.
        let commits = |name: &str| -> Vec<String> {
            let line = listed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            line.unwrap_or_default().split_whitespace().map(str::to_owned).collect()
        };
        let commit = |name: &str| commits(name).into_iter().next();
        let (base, tip, history) = (commit(&base), commit(tip), commits(&history));
        let mut users = commit(&followed_ref);
        if followed == DETACHED && self.followed_branch().is_some() && self.git.branch().await?.is_none() {
            users = Some(self.git.head().await?);
            // With no branch, a commit that does not build on ours is only being looked at.
            if let (Some(base), Some(head)) = (&base, &users)
                && !self.git.is_ancestor(base, head).await?
            {
                users = None;
            }
        }
        let history_has_tip =
            tip.is_some() && (history.first() == tip.as_ref() || history.get(2) == tip.as_ref());
        Ok(Positions { users, base, tip, history: history.into_iter().next(), history_has_tip })
    }

    /// Under the lock on our refs, before a member gets to build on `tip`.
    async fn keep_in_history(&self, tip: &str, now: &Positions) -> Result<Tip> {
        let history = match &now.history {
            Some(history) if now.history_has_tip => history.clone(),
            Some(history) if !self.git.is_ancestor(history, tip).await? => {
                let scratch = self.scratch().await?;
                let joined = scratch
                    .commit_tree(
                        tip,
                        &[history, tip],
                        &format!("Keep the earlier history of {}", self.branches.main),
                    )
                    .await?;
                let _pack = self.import(&scratch, &joined, &[history, tip]).await?;
                self.move_ref(&self.branches.hidden(HISTORY), &joined, history).await?;
                joined
            }
            history => {
                self.move_ref(&self.branches.hidden(HISTORY), tip, history.as_deref().unwrap_or_default())
                    .await?;
                tip.to_owned()
            }
        };
        Ok(Tip { commit: tip.to_owned(), history })
    }

    /// Once no checkout is left that could be built on it.
    pub async fn forget_history(&self) -> Result<()> {
        self.git.run(&["update-ref", "-d", &self.branches.hidden(HISTORY)]).await.map(drop)
    }

    /// A git that writes its objects into a folder of ours. Only under the lock on our refs.
    pub(super) async fn scratch(&self) -> Result<Git> {
        let dir = self.own_file("objects")?;
        fs::remove_tree(&dir)?;
        fs::create_private_dir(&dir.join("info"))?;
        let lender = [self.git_dir.join("objects").as_os_str().as_encoded_bytes(), b"\n"].concat();
        fs::replace(&dir.join("info/alternates"), &lender, Durability::Cached)?;
        self.with_identity(self.git.clone().with("GIT_OBJECT_DIRECTORY", dir)).await
    }

    /// The inner error says what is in the way.
    async fn take_in(
        &self,
        users: &str,
        tip: &str,
        base: Option<&str>,
        tell: Tell<'_>,
    ) -> Result<Result<(), String>> {
        let git = &self.git;
        let base = match base {
            Some(base) => Some(self.latest_shared(tip, base).await?),
            None => None,
        };
        let base = base.as_deref();
        let was_rewritten = match base {
            Some(base) => !git.is_ancestor(base, users).await?,
            None => false,
        };
        if !was_rewritten && git.is_ancestor(users, tip).await? {
            return self.move_with_base(tip, tip, users).await.map(Ok);
        }
        if let Some(problem) = self.team_branch_in_use().await? {
            return Ok(Err(problem));
        }
        if !was_rewritten && git.is_ancestor(tip, users).await? {
            return self.move_with_base(users, tip, users).await.map(Ok);
        }

        let scratch = self.scratch().await?;
        let combined = match base.filter(|_| was_rewritten) {
            Some(base) => replay(&scratch, tip, base, users).await?,
            None => merge(&scratch, tip, users).await?,
        };
        let new = match combined {
            // The user has all of the work, as after a squash. A merge would bring them its commits after all.
            Ok(new) if !was_rewritten && scratch.changed_paths(users, &new).await?.is_empty() => {
                self.keep_squashed(tip).await?;
                users.to_owned()
            }
            Ok(new) => new,
            Err(conflicts) => {
                let files =
                    text::one_line(&text::join(conflicts.iter().map(|path| path.display()), ", "), 300);
                let main = &self.branches.main;
                let caution =
                    if was_rewritten { ", which also brings back the commits that you rewrote" } else { "" };
                return Ok(Err(format!(
                    "your commits conflict with the team's unmerged work in {files}, so {main} lacks them. Take that work with `{TEAM_LEAD} merge`{caution}, or set it aside with `git branch -m {main} NAME`"
                )));
            }
        };
        if let Some(base) = base.filter(|_| was_rewritten) {
            self.keep_undone_work(base, users, tell).await?;
        }
        let _pack = if new == users { None } else { Some(self.import(&scratch, &new, &[tip, users]).await?) };
        self.move_with_base(&new, tip, users).await.map(Ok)
    }

    /// The newest of the team's commits that the user's branch has had. While nobody looked, they
    /// may have merged with plain git and then amended.
    async fn latest_shared(&self, tip: &str, base: &str) -> Result<String> {
        let Some(branch) = self.followed_branch().filter(|branch| branch != DETACHED) else {
            return Ok(base.into());
        };
        let reflog = self
            .git
            .run(&["log", "--walk-reflogs", "-n200", "--format=%H", &format!("refs/heads/{branch}"), "--"])
            .await?;
        let mut arguments = vec!["merge-base", tip, base];
        arguments.extend(reflog.lines().take_while(|commit| *commit != base));
        match self.git.ask(&arguments).await? {
            Some(shared) if self.git.is_ancestor(base, &shared).await? => Ok(shared),
            _ => Ok(base.into()),
        }
    }

    /// Gives a branch to landed work that the user had merged and has dropped since. An amend or a
    /// rebase keeps a commit's date and trailers, and drops nothing.
    async fn keep_undone_work(&self, base: &str, users: &str, tell: Tell<'_>) -> Result<()> {
        let landings = async |range: String| {
            let format = "--format=%at %(trailers:key=Task,key=Member,separator=%x20)";
            self.git.run(&["log", "--grep=^Member: ", format, &range, "--"]).await
        };
        let (dropped, new) =
            (landings(format!("{users}..{base}")).await?, landings(format!("{base}..{users}")).await?);
        let new: HashSet<&str> = new.lines().collect();
        if dropped.lines().all(|landing| new.contains(landing)) {
            return Ok(());
        }
        self.set_aside("undone", base, "you had merged it, and have taken it off your branch since", tell)
            .await
    }
}

/// New commits of the user's come in by a merge, so that what has passed its checks stays as it is.
async fn merge(git: &Git, tip: &str, users: &str) -> Result<Result<String, BTreeSet<PathBuf>>> {
    let merged = git.merge_tree(tip, users).await?;
    if !merged.is_clean {
        return Ok(Err(merged.conflicts()));
    }
    git.commit_tree(&merged.tree, &[tip, users], "Bring in the user's commits").await.map(Ok)
}

/// Puts the team's unmerged commits on the user's new history. A merge would bring the old one back.
async fn replay(git: &Git, tip: &str, base: &str, users: &str) -> Result<Result<String, BTreeSet<PathBuf>>> {
    let listing = ["rev-list", "--first-parent", "--reverse", "--parents", tip, "--not", base, users];
    let mut new_tip = users.to_owned();
    for line in git.run(&listing).await?.lines() {
        let (commit, parent) = match line.split(' ').collect::<Vec<_>>()[..] {
            [_, _, brought_in] if git.is_ancestor(brought_in, base).await? => continue,
            [commit, parent, ..] => (commit, parent),
            _ => continue,
        };
        // Stands for `--merge-base`, which needs git 2.40.
        let on_parent = git.commit_tree(&new_tip, &[parent], "Stand in for the new tip").await?;
        let merged = git.merge_tree(&on_parent, commit).await?;
        if !merged.is_clean {
            return Ok(Err(merged.conflicts()));
        }
        if git.changed_paths(&new_tip, &merged.tree).await?.is_empty() {
            continue;
        }
        let original = git.run(&["log", "-1", "--format=%an%n%ae%n%aI%n%B", commit]).await?;
        let [name, email, date, message] = original.splitn(4, '\n').collect::<Vec<_>>()[..] else {
            bail!("cannot read the commit {commit}");
        };
        let author = git
            .clone()
            .with("GIT_AUTHOR_NAME", name)
            .with("GIT_AUTHOR_EMAIL", email)
            .with("GIT_AUTHOR_DATE", date);
        new_tip = author.commit_tree(&merged.tree, &[&new_tip], message).await?;
    }
    Ok(Ok(new_tip))
}
