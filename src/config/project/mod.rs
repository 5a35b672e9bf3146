//! The files that people keep for other agents: instructions, skills, commands, agents and MCP servers.
//!
//! Each is used as its own tool would use it. What cannot be is noted in an [`Inventory`], which the
//! user is told once and `doctor` lists.

pub mod agents;
pub mod commands;
mod front_matter;
mod imports;
pub mod instructions;
pub mod mcp;
pub mod skills;
mod vendors;

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{HiddenPlaces, Keys, trust, variable};
use crate::os::fs;
use front_matter::Document;

/// In one folder of agents, rules, commands or skills.
const MAX_FILES: usize = 2000;

/// Who wrote a file, which decides where it may lead.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    User,
    Project,
}

/// Where such files are looked for.
#[derive(Clone)]
pub struct Places {
    /// Of the git repository, or else the project's root.
    pub top: PathBuf,
    pub root: PathBuf,
    /// The folder that the user stood in. It is the root, or below it.
    pub here: PathBuf,
    home: Option<PathBuf>,
    /// From the member for whom they are read.
    pub hidden: HiddenPlaces,
}

impl Places {
    pub fn new(root: &Path, here: Option<PathBuf>) -> Self {
        let home = std::env::home_dir();
        // A repository of dotfiles does not make all of the home a part of each project in it.
        let is_private = |dir: &Path| home.as_ref().is_some_and(|home| home.starts_with(dir));
        let top = fs::repository_top(root);
        let top = top.filter(|top| !is_private(top)).unwrap_or(root);
        let here = here.filter(|here| here.starts_with(root)).unwrap_or_else(|| root.to_owned());
        Self { top: top.to_owned(), root: root.to_owned(), here, home, hidden: HiddenPlaces::default() }
    }

    pub fn of_this_process(root: &Path) -> Self {
        Self::new(root, std::env::current_dir().ok())
    }

    /// From the top down to the user's folder.
    fn folders(&self) -> Vec<&Path> {
        let mut folders: Vec<&Path> =
            self.here.ancestors().take_while(|dir| dir.starts_with(&self.top)).collect();
        folders.reverse();
        folders
    }

    /// `~/.claude`, unless its variable says otherwise.
    fn users_claude(&self) -> Option<PathBuf> {
        variable("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(|| Some(self.home.as_ref()?.join(".claude")))
    }

    /// Every `.claude/NAME`, the nearest first and the user's last.
    fn claude_dirs(&self, name: &str) -> Vec<PathBuf> {
        let projects = self.folders().into_iter().rev().map(|dir| dir.join(".claude"));
        let mut dirs: Vec<PathBuf> = projects.chain(self.users_claude()).map(|dir| dir.join(name)).collect();
        dirs.dedup();
        dirs
    }

    /// `~/.agents` and `~/.claude`.
    fn users_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.home.iter().map(|home| home.join(".agents")).chain(self.users_claude())
    }

    fn owner(&self, path: &Path) -> Owner {
        if self.users_dirs().any(|dir| path.starts_with(dir)) { Owner::User } else { Owner::Project }
    }

    /// Fails if a repository's file leads to something private that the user has not trusted it with.
    fn admit(&self, path: &Path, owner: Owner, inventory: &mut Inventory) -> Result<()> {
        let real = path.canonicalize().context("it is a link that leads nowhere")?;
        ensure!(self.hidden.covering(&real).is_none(), "`strict` hides it");
        let is_secret = |part: &OsStr| {
            let part = part.to_string_lossy();
            let is_sample = [".example", ".sample", ".template"].iter().any(|end| part.ends_with(end));
            [".git", ".team"].contains(&&*part) || (part.starts_with(".env") && !is_sample)
        };
        let why = match real.strip_prefix(&self.top) {
            _ if owner == Owner::User => return Ok(()),
            Ok(inside) if inside.iter().any(is_secret) => "it may hold secrets",
            Ok(_) => return Ok(()),
            Err(_) => "it lies outside the repository",
        };
        let line = [format!("instructions from {}", real.display())];
        inventory.outside.extend(line.clone());
        let is_trusted = trust::missing(&self.root, &line)?.is_empty();
        ensure!(is_trusted, "{why}. To have it sent to the model, run `team-lead trust`");
        Ok(())
    }

    /// A skill, a command or an agent.
    fn read_document(&self, path: &Path, inventory: &mut Inventory) -> Result<Document> {
        self.admit(path, self.owner(path), inventory)?;
        Document::read(path)
    }

    /// As the user would name it from the project's root.
    pub fn show(&self, path: &Path) -> String {
        let above = || {
            let levels = self.root.strip_prefix(&self.top).ok()?.iter().count();
            Some(Path::new(&"../".repeat(levels)).join(path.strip_prefix(&self.top).ok()?))
        };
        let in_home = || Some(Path::new("~").join(path.strip_prefix(self.home.as_ref()?).ok()?));
        let short = path.strip_prefix(&self.root).ok().map(Path::to_owned).or_else(above).or_else(in_home);
        short.as_deref().unwrap_or(path).display().to_string()
    }
}

/// The Markdown files in and below a folder, in the order of their names.
fn markdown_files(dir: &Path) -> Vec<PathBuf> {
    if !dir.is_dir() {
        return Vec::new();
    }
    let mut walk = ignore::WalkBuilder::new(dir);
    let entries = walk
        .standard_filters(false)
        .follow_links(true)
        .max_depth(Some(6))
        .sort_by_file_name(Ord::cmp)
        .build();
    let paths = entries.take(10 * MAX_FILES).flatten().map(ignore::DirEntry::into_path);
    paths
        .filter(|path| path.extension().is_some_and(|end| end == "md") && !path.is_dir())
        .take(MAX_FILES)
        .collect()
}

#[derive(Default)]
pub struct Inventory {
    pub items: Vec<InventoryItem>,
    /// The lines for `trust`, whether they have it or not.
    outside: Vec<String>,
}

/// A line for `trust` for each file outside the repository that the project's files lead to.
pub fn outside(places: &Places) -> Vec<String> {
    Inventory::take(places, &Keys::default(), true).outside
}

#[derive(PartialEq)]
pub struct InventoryItem {
    /// Such as "skills".
    pub kind: &'static str,
    pub is_used: bool,
    pub text: String,
}

impl Inventory {
    /// It searches the whole project for nested instructions if `is_thorough`, which takes time.
    pub fn take(places: &Places, keys: &Keys, is_thorough: bool) -> Self {
        let mut inventory = Self::default();
        instructions::list(places, is_thorough, &mut inventory);
        let skills = skills::read(places, &mut inventory);
        skills::listing(&skills, &mut inventory);
        commands::list(places, is_thorough, &mut inventory);
        agents::read(places, keys, &mut inventory);
        // A file that is not JSON keeps the settings from loading, and is reported there.
        let _ = mcp::read(places, &mut inventory);
        vendors::list(places, is_thorough, &mut inventory);
        inventory
    }

    fn used(&mut self, kind: &'static str, text: impl fmt::Display) {
        self.items.push(InventoryItem { kind, is_used: true, text: text.to_string() });
    }

    fn left_out(&mut self, kind: &'static str, file: impl fmt::Display, why: impl fmt::Display) {
        self.items.push(InventoryItem { kind, is_used: false, text: format!("{file}: {why:#}") });
    }

    pub fn omissions(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter(|item| !item.is_used).map(|item| item.text.as_str())
    }
}
