//! `AGENTS.md`, `CLAUDE.md` and their relatives: those that hold from the start, and those that come
//! with a folder or a file.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::front_matter::Document;
use super::{Inventory, MAX_FILES, Owner, Places, imports, markdown_files, vendors};
use crate::config::variable;
use crate::os::fs;
use crate::text::Digest;

const KIND: &str = "instructions";
const MAX_FILE_BYTES: usize = 64 << 10;
const MAX_TOTAL_BYTES: usize = 192 << 10;
const MAX_IMPORT_DEPTH: usize = 5;

pub struct Instruction {
    /// As [`Places::show`] names it.
    pub file: String,
    pub text: String,
}

/// Reads each file once, also if it has two names or a copy.
struct InstructionReader<'a> {
    places: &'a Places,
    inventory: &'a mut Inventory,
    found: Vec<Instruction>,
    read: HashSet<PathBuf>,
    /// Of the folder that is being read. A copy elsewhere may import other files.
    texts: HashSet<Digest>,
    room_bytes: usize,
}

/// A file in `.claude/rules/`.
struct Rule {
    path: PathBuf,
    owner: Owner,
    /// What its patterns are relative to.
    base: PathBuf,
    /// With none it always holds.
    patterns: Vec<String>,
}

fn rules_in(claude_dir: &Path, base: &Path, owner: Owner) -> Vec<Rule> {
    let rule = |path: PathBuf| {
        let patterns =
            Document::read(&path).ok().and_then(|mut file| file.take_paths("paths")).unwrap_or_default();
        Rule { path, owner, base: base.to_owned(), patterns }
    };
    markdown_files(&claude_dir.join("rules")).into_iter().map(rule).collect()
}

impl Rule {
    fn matcher(&self) -> Result<Gitignore> {
        let mut builder = GitignoreBuilder::new(&self.base);
        for pattern in &self.patterns {
            builder.add_line(None, pattern.trim_start_matches("./"))?;
        }
        Ok(builder.build()?)
    }

    fn is_for(&self, path: &Path) -> bool {
        let is_match =
            |matcher: Gitignore| matcher.matched_path_or_any_parents(path, path.is_dir()).is_ignore();
        path.starts_with(&self.base) && self.matcher().is_ok_and(is_match)
    }
}

impl<'a> InstructionReader<'a> {
    fn new(places: &'a Places, inventory: &'a mut Inventory) -> Self {
        Self {
            places,
            inventory,
            found: Vec::new(),
            read: HashSet::new(),
            texts: HashSet::new(),
            room_bytes: MAX_TOTAL_BYTES,
        }
    }

    /// The user's own first, and the nearest last. Returns the rules that wait for a file.
    fn read_standing(&mut self) -> Vec<Rule> {
        let places = self.places;
        let codex =
            variable("CODEX_HOME").map(PathBuf::from).or_else(|| Some(places.home.as_ref()?.join(".codex")));
        let mut waiting = Vec::new();
        if let Some(dir) = codex {
            self.add(&agents_file(&dir), Owner::User, &[]);
        }
        if let Some(dir) = places.users_claude() {
            self.add(&dir.join("CLAUDE.md"), Owner::User, &[]);
            waiting = self.add_rules(rules_in(&dir, &places.top, Owner::User));
        }
        for dir in places.folders() {
            waiting.extend(self.read_folder(dir));
        }
        waiting
    }

    fn read_folder(&mut self, dir: &Path) -> Vec<Rule> {
        self.texts.clear();
        for path in [agents_file(dir), dir.join("CLAUDE.md"), dir.join(".claude/CLAUDE.md")] {
            self.add(&path, Owner::Project, &[]);
        }
        let waiting = self.add_rules(rules_in(&dir.join(".claude"), dir, Owner::Project));
        self.add(&dir.join("CLAUDE.local.md"), Owner::Project, &[]);
        waiting
    }

    fn add_rules(&mut self, mut rules: Vec<Rule>) -> Vec<Rule> {
        rules
            .extract_if(.., |rule| rule.patterns.is_empty())
            .for_each(|rule| self.add(&rule.path, rule.owner, &[]));
        rules
    }

    /// `importers` are the files that led to it.
    fn add(&mut self, path: &Path, owner: Owner, importers: &[&Path]) {
        if path.symlink_metadata().is_err() {
            return;
        }
        if let Err(error) = self.try_to_add(path, owner, importers) {
            self.inventory.left_out(KIND, self.places.show(path), error);
        }
    }

    fn try_to_add(&mut self, path: &Path, owner: Owner, importers: &[&Path]) -> Result<()> {
        let places = self.places;
        let real = path.canonicalize().context("it is a link that leads nowhere")?;
        if let Some(last) = importers.last().filter(|_| importers.contains(&&*real)) {
            bail!("{} imports it in a loop, which is cut there", places.show(last));
        }
        ensure!(importers.len() <= MAX_IMPORT_DEPTH, "it is more than {MAX_IMPORT_DEPTH} imports deep");
        if !self.read.insert(real.clone()) {
            return Ok(());
        }
        places.admit(&real, owner, self.inventory)?;
        ensure!(
            self.room_bytes > 0 && self.read.len() < MAX_FILES,
            "the files before it fill the {} KiB that instructions may take",
            MAX_TOTAL_BYTES >> 10
        );
        let file = places.show(if importers.is_empty() { path } else { &real });
        let mut text = self.read_start(&real, &file)?;
        if !self.texts.insert(Digest::of(text.trim())) && importers.is_empty() {
            return Ok(());
        }
        if !path.ends_with("AGENTS.md") && path.extension().is_some_and(|end| end == "md") {
            text = imports::without_comments(&text);
        }
        if path.iter().any(|part| part == "rules")
            && let Ok(document) = Document::parse(&text)
        {
            text = document.body;
        }
        let text = text.trim().to_owned();
        if !text.is_empty() && self.found.iter().all(|earlier| earlier.text != text) {
            self.room_bytes = self.room_bytes.saturating_sub(text.len());
            self.found.push(Instruction { file: file.clone(), text: text.clone() });
        }
        if importers.is_empty()
            || real
                .extension()
                .is_none_or(|end| ["md", "mdc", "mdx", "txt"].iter().any(|known| end == *known))
        {
            self.add_imports(&text, &file, owner, &[importers, &[&real]].concat());
        }
        Ok(())
    }

    fn read_start(&mut self, path: &Path, file: &str) -> Result<String> {
        let (most, mut bytes) = (MAX_FILE_BYTES.min(self.room_bytes), Vec::new());
        fs::open_regular(path)?.take(most as u64 + 1).read_to_end(&mut bytes)?;
        let is_cut = bytes.len() > most;
        bytes.truncate(most);
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!text.contains('\0'), "it is not text");
        let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
        if is_cut {
            self.inventory.left_out(KIND, file, format_args!("only its first {} KiB are used", most >> 10));
            text += &format!("\n[It is cut here. The rest is in {}.]", path.display());
        } else if is_malformed {
            self.inventory.left_out(KIND, file, "it is not UTF-8, so some of its characters are lost");
        }
        Ok(text)
    }

    fn add_imports(&mut self, text: &str, file: &str, owner: Owner, importers: &[&Path]) {
        let dir = importers.last().and_then(|path| path.parent()).unwrap_or(&self.places.root);
        for written in imports::find(text) {
            let in_home =
                written.strip_prefix("~/").zip(self.places.home.as_ref()).map(|(rest, home)| home.join(rest));
            let path = in_home.unwrap_or_else(|| dir.join(&written));
            // Otherwise it is a person, a package or a decorator.
            let is_meant = [".md", ".mdc", ".txt", ".json", ".toml", ".yaml", ".yml"]
                .iter()
                .any(|end| written.ends_with(end))
                || path.is_dir()
                || ["./", "../", "~/"].iter().any(|start| written.starts_with(start));
            if path.is_file() {
                self.add(&path, owner, importers);
            } else if is_meant {
                let why = if path.is_dir() {
                    "is a folder".into()
                } else {
                    format!("is not at {}", self.places.show(&path))
                };
                self.inventory.left_out(KIND, file, format_args!("its import @{written} {why}"));
            }
        }
    }

    /// With `is_thorough`, those in every folder of the project too, each time with all of the room.
    fn read_everything(&mut self, is_thorough: bool) {
        let mut waiting = self.read_standing();
        self.list("");
        let mut walk = ignore::WalkBuilder::new(&self.places.root);
        walk.hidden(false).filter_entry(|entry| !is_foreign(entry.file_name()));
        let entries =
            is_thorough.then(|| walk.sort_by_file_name(Ord::cmp).build()).into_iter().flatten().flatten();
        for dir in entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_dir())) {
            if !self.places.here.starts_with(dir.path()) {
                waiting.extend(self.read_folder(dir.path()));
                self.list(", with its folder");
                vendors::list_below(self.places, dir.path(), self.inventory);
            }
        }
        for rule in waiting {
            match rule.matcher() {
                Ok(_) => self.add(&rule.path, rule.owner, &[]),
                Err(error) => self.inventory.left_out(KIND, self.places.show(&rule.path), error),
            }
            self.list(&format!(", with {}", rule.patterns.join(" ")));
        }
    }

    fn list(&mut self, when: &str) {
        self.found
            .drain(..)
            .for_each(|found| self.inventory.used(KIND, format_args!("{}{when}", found.file)));
        self.room_bytes = MAX_TOTAL_BYTES;
    }
}

/// Whether a folder of this name holds what the project's people did not write.
pub fn is_foreign(name: &std::ffi::OsStr) -> bool {
    ["node_modules", "site-packages", ".git", ".team"].iter().any(|foreign| name == *foreign)
}

/// Codex lets a second file stand in for it.
fn agents_file(dir: &Path) -> PathBuf {
    Some(dir.join("AGENTS.override.md")).filter(|path| path.exists()).unwrap_or_else(|| dir.join("AGENTS.md"))
}

/// Those that hold from the start of a conversation.
pub fn standing(places: &Places) -> Vec<Instruction> {
    let mut inventory = Inventory::default();
    let mut reader = InstructionReader::new(places, &mut inventory);
    reader.read_standing();
    reader.found
}

/// The further ones that hold for these files and folders of the project.
pub fn nested(places: &Places, touched: &[PathBuf], inventory: &mut Inventory) -> Vec<Instruction> {
    let mut rules: Vec<Rule> =
        places.users_claude().iter().flat_map(|dir| rules_in(dir, &places.top, Owner::User)).collect();
    rules.extend(
        places.folders().into_iter().flat_map(|dir| rules_in(&dir.join(".claude"), dir, Owner::Project)),
    );
    let is_nested =
        |dir: &&Path| dir.starts_with(&places.top) && !places.here.starts_with(dir) && dir.is_dir();
    let dirs: BTreeSet<PathBuf> =
        touched.iter().flat_map(|path| path.ancestors()).filter(is_nested).map(Into::into).collect();
    let mut reader = InstructionReader::new(places, inventory);
    for dir in &dirs {
        rules.extend(reader.read_folder(dir));
    }
    for rule in
        rules.iter().filter(|rule| !rule.patterns.is_empty() && touched.iter().any(|path| rule.is_for(path)))
    {
        reader.add(&rule.path, rule.owner, &[]);
    }
    reader.found
}

pub(super) fn list(places: &Places, is_thorough: bool, inventory: &mut Inventory) {
    InstructionReader::new(places, inventory).read_everything(is_thorough);
}
