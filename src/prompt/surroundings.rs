//! Where a member is: what a person would know from a look at their terminal.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::config::Permissions;
use crate::member::Member;
use crate::os::sandbox;
use crate::text::{self, Digest};

const GIT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Surroundings(OnceCell<Lasting>);

/// What holds for as long as the process lives.
struct Lasting {
    text: String,
    /// Git's `HEAD`, in a shared workspace.
    head: Option<PathBuf>,
}

impl Surroundings {
    /// Differs when there is something new to say. It runs no program.
    pub async fn digest(&self, member: &Member) -> Result<Digest> {
        let Lasting { text, head } = self.lasting(member).await?;
        let branch = head
            .as_ref()
            .and_then(|head| std::fs::read_to_string(head).ok())
            .filter(|head| head.starts_with("ref:"));
        Ok(Digest::of(format!("{text}{}", branch.unwrap_or_default())))
    }

    pub async fn describe(&self, member: &Member) -> Result<String> {
        let Lasting { text, head } = self.lasting(member).await?;
        if head.is_none() {
            return Ok(text.clone());
        }
        let git = member.git_reader(member.team.root());
        let status =
            tokio::time::timeout(GIT_PATIENCE, git.status()).await.ok().flatten().unwrap_or_default();
        let Some((branch, changes)) = status.split_once('\n') else {
            return Ok(format!("{text}\n`git status` fails or is slow here."));
        };
        let changes: Vec<&str> = changes.lines().map(str::trim).collect();
        let state = match changes.len() {
            0 => "nothing uncommitted".into(),
            count => format!("uncommitted ({count}): {}", text::one_line(&changes.join(", "), 300)),
        };
        Ok(format!("{text}\nGit branch: {}; {state}.", text::one_line(branch.trim_start_matches("## "), 120)))
    }

    async fn lasting(&self, member: &Member) -> Result<&Lasting> {
        if let Some(lasting) = self.0.get() {
            return Ok(lasting);
        }
        let own = member.worktree().await?;
        let bounds = member.bounds();
        let head = bounds.git.first().map(|dir| dir.join("HEAD")).filter(|_| own.is_none());
        let folder = bounds.workspace.display();
        let mut lines = vec![match own {
            Some((worktrees, _)) => format!(
                "Folder: {folder}, your own git worktree; commands start there. Task N has the branch {work}task-N, which starts clean \
                 from {main}: the user's {} with all work that has landed. Completing a task, or ending a turn without \
                 one, commits your changes and lands them on {main}. Do not switch branches.",
                worktrees.repo.followed_branch().unwrap_or_else(|| "branch".into()),
                work = worktrees.repo.branches.work_prefix(),
                main = worktrees.repo.branches.main,
            ),
            None => format!(
                "Folder: {folder}; commands start there. It is shared with the user and the whole team, so {}.",
                if head.is_some() {
                    "never stash, reset or switch, and commit only if asked"
                } else {
                    "mind their files. It is not under git"
                }
            ),
        }];
        lines.push(format!("System: {} on {}, with bash.", system_name(), std::env::consts::ARCH));
        lines.push(format!("Sandbox: {}", sandbox_rule(member)));
        let check = member.team_check();
        lines.extend(
            check.map(|check| format!("Every task must pass this check, which complete_task runs: {check}")),
        );
        lines.extend(member.settings.review.clone().map(|reviewer| {
            format!(
                "Review: complete_task also gets a yes from the {}, and waits for that at no cost; nobody has to arrange it. \
                 So change files only in a task that you hold.",
                String::from(reviewer)
            )
        }));
        Ok(self.0.get_or_init(|| Lasting { text: lines.join("\n"), head }))
    }
}

fn system_name() -> String {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.map_or("Linux".into(), |name| format!("Linux, {}", name.trim_matches('"')))
}

fn sandbox_rule(member: &Member) -> String {
    let extra: String = member.settings.writable.iter().map(|path| format!(", {}", path.display())).collect();
    let reach = match member.is_strict() {
        true => {
            "you read anything but secrets, such as .env and ~/.ssh. Your network is your own, and its only way out is a \
                 proxy for the hosts that the user allows. A command sees no process but its own, so end a job with stop_background. You write only to"
        }
        false => "you read anything and use the network, and write only to",
    };
    let usual = format!("{reach} that folder, $TMPDIR, package caches{extra}.");
    match member.base_permissions() {
        Permissions::Full => "none; you have the user's full access.".into(),
        _ if !sandbox::is_available() => {
            "none on this machine, so the user is asked before each command.".into()
        }
        Permissions::ReadOnly => format!("{reach} $TMPDIR."),
        Permissions::Ask => format!(
            "{usual} The user is asked before each write and command, but for plain ones that only look, such as ls, cat, grep and git diff."
        ),
        Permissions::Strict | Permissions::Sandbox => usual,
    }
}

pub fn new_surroundings(surroundings: &str) -> super::Prompt {
    super::Prompt::reminder(format!(
        "Your surroundings have changed. This replaces what you were told:\n{surroundings}"
    ))
}
