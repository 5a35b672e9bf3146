//! Giving the team's work a branch of the user's, and finding where that is pushed to.

use anyhow::{Result, bail, ensure};

use crate::config::invalid;
use crate::text::Digest;
use crate::workspace::git::repo::Repo;

impl Repo {
    pub async fn has_branch(&self, name: &str) -> bool {
        self.git.commit_id(&format!("refs/heads/{name}")).await.is_ok_and(|commit| commit.is_some())
    }

    /// Whether the team's branch changes anything in the user's branch that it was built on.
    pub async fn has_work_to_ship(&self) -> Result<bool> {
        self.git.has_work(&self.branches.main_ref, &self.shipping_base().await?).await
    }

    async fn shipping_base(&self) -> Result<String> {
        let followed =
            self.followed_branch().map(|branch| format!("refs/heads/{branch}")).unwrap_or_default();
        Ok(self.git.commit_id(&followed).await?.unwrap_or_else(|| "HEAD".into()))
    }

    /// With a message, the work is one commit. A branch that is there already is only ever moved forward.
    pub async fn make_branch(&self, name: &str, squash_message: Option<&str>) -> Result<()> {
        let branch = format!("refs/heads/{name}");
        let is_valid = self.git.ask(&["check-ref-format", &branch]).await?.is_some();
        if !is_valid || name.starts_with('-') || name == "HEAD" || name.split('/').next() == Some("team") {
            return Err(invalid(format!(
                "'{name}' cannot be the branch's name: git must accept it, and team/ is the team's"
            )));
        }
        if let Some(place) = self.checked_out_in(name).await? {
            bail!("{name} is checked out in {place}. Choose another name, or merge there");
        }
        let repo = self.lock_refs().await?;
        let (tip, old) = (repo.team_tip().await?, repo.git.commit_id(&branch).await?);
        let made = repo.branches.hidden(&format!("shipped/{}", Digest::of(name)));
        let (mut new, mut _pack) = (tip.clone(), None);
        if let Some(message) = squash_message {
            let base = repo.git.run(&["merge-base", &repo.shipping_base().await?, &tip]).await?;
            let is_ours = old.is_some() && old == repo.git.commit_id(&made).await?;
            // One that we made gets a further commit, since it may have been pushed.
            let mut parents = Vec::from_iter(old.as_deref().filter(|_| is_ours));
            if parents.is_empty() || !repo.git.is_ancestor(&base, parents[0]).await? {
                parents.push(&base);
            } else if repo.git.changed_paths(parents[0], &tip).await?.is_empty() {
                return Ok(());
            }
            let scratch = repo.scratch().await?;
            new = scratch.commit_tree(&tip, &parents, message).await?;
            _pack = Some(repo.import(&scratch, &new, &[&tip]).await?);
        }
        if let Some(old) = &old {
            ensure!(
                repo.git.is_ancestor(old, &new).await?,
                "the branch {name} has commits that the team's work lacks. Choose another name"
            );
        }
        if squash_message.is_some() {
            repo.keep_squashed(&tip).await?;
            repo.git.run(&["update-ref", &made, &new]).await?;
        }
        repo.move_ref(&branch, &new, old.as_deref().unwrap_or_default()).await
    }

    /// `why` and `undo` need the single commits after the team's branch has left them.
    pub(super) async fn keep_squashed(&self, tip: &str) -> Result<()> {
        self.git
            .run(&["update-ref", &self.branches.hidden(&format!("squashed/{tip:.12}")), tip])
            .await
            .map(drop)
    }

    /// Whether a branch that `make_branch` has squashed may hold the commit, and is not merged.
    pub async fn is_on_squashed_branch(&self, commit: &str) -> Result<bool> {
        let unmerged = self
            .git
            .run(&["for-each-ref", "--count=1", "--no-merged=HEAD", &self.branches.hidden("shipped")])
            .await?;
        Ok(!unmerged.is_empty() && self.git.has_ref_to(commit, &[&self.branches.hidden("squashed")]).await?)
    }

    /// Where git would push the followed branch.
    pub async fn push_remote(&self) -> Result<Option<String>> {
        let followed = self.followed_branch().unwrap_or_default();
        let remotes = self.git.run(&["remote"]).await?;
        let remotes: Vec<&str> = remotes.lines().collect();
        for key in [
            format!("branch.{followed}.pushRemote"),
            "remote.pushDefault".into(),
            format!("branch.{followed}.remote"),
        ] {
            if let Some(remote) =
                self.git.ask(&["config", &key]).await?.filter(|remote| remotes.contains(&&**remote))
            {
                return Ok(Some(remote));
            }
        }
        Ok(remotes
            .iter()
            .find(|remote| **remote == "origin" || remotes.len() == 1)
            .map(|remote| remote.to_string()))
    }

    /// The user's own commits that the team's work is built on, and that no remote has.
    pub async fn unpushed_commits(&self) -> Result<usize> {
        let base =
            self.git.run(&["merge-base", &self.shipping_base().await?, &self.branches.main_ref]).await?;
        Ok(self.git.run(&["rev-list", "--count", &base, "--not", "--remotes"]).await?.parse()?)
    }

    pub async fn has_staged_changes(&self) -> Result<bool> {
        Ok(self.git.ask(&["diff", "--cached", "--quiet", "--no-ext-diff"]).await?.is_none())
    }
}
