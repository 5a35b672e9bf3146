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

use std::fmt;
use std::path::{Path, PathBuf};

use super::{Keys, variable};

/// In one folder of agents, rules, commands or skills.
const MAX_FILES: usize = 2000;

/// Where such files are looked for.
#[derive(Clone)]
pub struct Places {
    /// Of the git repository, or else the project's root.
    pub top: PathBuf,
    pub root: PathBuf,
    /// The folder that the user stood in. It is the root, or below it.
    pub here: PathBuf,
    home: Option<PathBuf>,
}

impl Places {
    pub fn new(root: &Path, here: Option<PathBuf>) -> Self {
        let top = root.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(root);
        let here = here.filter(|here| here.starts_with(root)).unwrap_or_else(|| root.to_owned());
        Self { top: top.to_owned(), root: root.to_owned(), here, home: std::env::home_dir() }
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
pub struct Inventory(pub Vec<InventoryItem>);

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
        commands::list(places, &mut inventory);
        agents::read(places, keys, &mut inventory);
        // A file that is not JSON keeps the settings from loading, and is reported there.
        let _ = mcp::read(places, &mut inventory);
        vendors::list(places, is_thorough, &mut inventory);
        inventory
    }

    fn used(&mut self, kind: &'static str, text: impl fmt::Display) {
        self.0.push(InventoryItem { kind, is_used: true, text: text.to_string() });
    }

    fn left_out(&mut self, kind: &'static str, file: impl fmt::Display, why: impl fmt::Display) {
        self.0.push(InventoryItem { kind, is_used: false, text: format!("{file}: {why:#}") });
    }

    pub fn omissions(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|item| !item.is_used).map(|item| item.text.as_str())
    }
}
