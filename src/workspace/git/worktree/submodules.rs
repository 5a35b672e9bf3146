//! Submodules. Each borrows from the user's copy of it, and commits made in it go back there.

use std::path::Path;

use anyhow::{Context, Result};

use crate::workspace::Git;
use crate::workspace::git::borrowing::Borrower;
use crate::workspace::git::repo::{Repo, SetAside, Tell};

pub(super) async fn check_out_all(git: &Git, user: &Repo) -> Result<()> {
    for (path, commit) in git.submodules().await? {
        Box::pin(check_out(git, user, &path, &commit)).await?;
    }
    Ok(())
}

/// Its changes have to be saved. One that neither the user nor the member has checked out stays empty.
pub(super) async fn check_out(git: &Git, user: &Repo, path: &Path, commit: &str) -> Result<()> {
    let (git, user) = (git.in_submodule(path), user.submodule(path).await?);
    let is_there = git.dir.join(".git").exists();
    super::clear_locks(&git.dir.join(".git"));
    match &user {
        // Not in a sparse checkout that leaves it out.
        Some(user) if git.dir.is_dir() && !git.dir.is_symlink() => {
            let borrower = Borrower { git: &git, user };
            let is_made = is_there && git.attempt(&["rev-parse", "--verify", "HEAD"], b"").await?.code == 0;
            if is_made { borrower.refresh().await? } else { borrower.init().await? }
        }
        _ if is_there => {}
        _ => return Ok(()),
    }
    if git.commit_id(commit).await?.is_none() {
        let remedy = || {
            format!(
                "the submodule {} lacks the commit {commit}. Run `git submodule update` in the project",
                path.display()
            )
        };
        git.run(&["fetch", "--quiet", "origin", commit]).await.with_context(remedy)?;
    }
    git.run(&["read-tree", "--reset", "-u", commit]).await?;
    git.run(&["update-ref", "--no-deref", "HEAD", commit]).await?;
    match &user {
        Some(user) => check_out_all(&git, user).await,
        None => Ok(()),
    }
}

/// After the user's repository has moved.
pub(super) async fn borrow_again(git: &Git, user: &Repo) -> Result<()> {
    for (path, _) in git.submodules().await? {
        let git = git.in_submodule(&path);
        if let Some(user) = user.submodule(&path).await?.filter(|_| git.dir.join(".git").exists()) {
            Borrower { git: &git, user: &user }.refresh().await?;
            Box::pin(borrow_again(&git, &user)).await?;
        }
    }
    Ok(())
}

/// Puts the commits that `to` names, and `from` does not, on a branch in the user's submodules.
pub(super) async fn export(git: &Git, user: &Repo, from: &str, to: &str, tell: Tell<'_>) -> Result<()> {
    for change in git.changed_paths(from, to).await? {
        let (git, Some(commit)) = (git.in_submodule(&change.path), &change.new_gitlink) else { continue };
        let Some(user) = user.submodule(&change.path).await?.filter(|_| git.dir.join(".git").exists()) else {
            continue;
        };
        if user.git.has_ref_to(commit, &[]).await? || git.commit_id(commit).await?.is_none() {
            continue;
        }
        let mut known = None;
        if let Some(old) = &change.old_gitlink
            && user.git.commit_id(old).await?.is_some()
        {
            Box::pin(export(&git, &user, old, commit, tell)).await?;
            known = Some(old.as_str());
        }
        Borrower { git: &git, user: &user }.return_large_files().await?;
        let branch = format!("team/work/{commit:.8}");
        if !git.is_pushed(commit).await? {
            let why = "that submodule has new commits on its branches team/work/*. Push them before you push a commit that names one";
            tell(SetAside::InFolder { folder: &user.top, why })?;
        }
        let _pack = user.import(&git, commit, known.as_slice()).await?;
        user.git.run(&["update-ref", &format!("refs/heads/{branch}"), commit]).await?;
    }
    Ok(())
}

/// Why the submodules of a saved checkout would lose something if its changes since `base` landed.
pub(super) async fn objection(git: &Git, user: &Repo, base: &str) -> Result<Option<String>> {
    let declared =
        git.ask(&["config", "--file", ".gitmodules", "--get-regexp", "[.]path$"]).await?.unwrap_or_default();
    for change in git.changed_paths(base, "HEAD").await? {
        let (inner, Some(commit)) = (git.in_submodule(&change.path), &change.new_gitlink) else { continue };
        let path = change.path.display().to_string();
        if !inner.dir.join(".git").exists() {
            continue;
        }
        if !declared.lines().any(|line| line.split_once(".path ").is_some_and(|(_, value)| value == path)) {
            git.run_on_paths(&["update-index", "--force-remove"], &[&change.path]).await?;
            return Ok(Some(nested_repository(&change.path)));
        }
        // As after a conflict that was settled with `git add`, which takes one side.
        if let Some(old) = &change.old_gitlink
            && inner.commit_id(old).await?.is_some()
            && !inner.is_ancestor(old, commit).await?
            && !inner.is_pushed(old).await?
        {
            return Ok(Some(format!(
                "Your submodule {path} lacks others' work in it. Run `git merge {old}` there, and try again."
            )));
        }
        if user.submodule(&change.path).await?.is_none() && !inner.is_pushed(commit).await? {
            return Ok(Some(format!(
                "Your changes in the submodule {path} have nowhere to go, because the user has not checked it out. Undo them, or fail the task and say so."
            )));
        }
    }
    for (path, _) in git.submodules().await? {
        let dir = git.dir.join(&path);
        if !dir.join(".git").exists()
            && std::fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some())
        {
            return Ok(Some(format!(
                "{} is a submodule that is not checked out, so the files that you put there would not land. Move them.",
                path.display()
            )));
        }
    }
    Ok(None)
}

pub(super) fn nested_repository(path: &Path) -> String {
    let path = path.display();
    format!(
        "{path} is a git repository of its own, so its files would not land. Remove {path}/.git and try again."
    )
}
