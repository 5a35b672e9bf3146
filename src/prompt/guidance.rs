//! What a model is told of the user's instructions and skills: at the start, with a folder that it
//! touches, and when they have changed. Whatever comes later is appended, so the cache stays valid.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::project::instructions::Instruction;
use crate::config::project::{Inventory, instructions, skills};
use crate::member::Member;
use crate::os::fs;
use crate::prompt::{Prompt, Tag};
use crate::store::journal::{CallRecord, Effect, ToldVersion};
use crate::store::users_folder;
use crate::team::omissions;
use crate::text;
use crate::text::{Digest, unless_blank};

const SKILLS: &str = "Skills. Before work that one is for, call load_skill";
const FOLDER: &str = "The user's folder";
const MAX_WORDS_LOOKED_AT: usize = 100;

type Told = BTreeMap<String, ToldVersion>;

/// Text for the model, and the effects that say that it has it.
#[derive(Default)]
pub struct Guidance {
    pub text: Prompt,
    pub effects: Vec<Effect>,
}

impl Guidance {
    pub fn append_to(self, result: &mut String, effects: &mut Vec<Effect>) {
        if !self.text.is_empty() {
            *result += &format!("\n{}", self.text.as_str());
        }
        effects.extend(self.effects);
    }

    fn add(
        &mut self,
        member: &Member,
        Instruction { file, text }: Instruction,
        is_nested: bool,
        is_change: bool,
    ) {
        let heading = match (file.as_str(), is_change) {
            (SKILLS | FOLDER, _) => format!("{file}:\n"),
            (_, true) => format!("{file} has changed. This replaces what it said:\n\n"),
            _ if file.starts_with(['~', '/']) => format!("The user's instructions, from {file}:\n\n"),
            _ => format!("The project's instructions, from {file}:\n\n"),
        };
        let room = if is_nested {
            member.max_output_bytes().saturating_sub(self.text.as_str().len())
        } else {
            usize::MAX
        };
        let cut = if text.len() > room { "\n[It is cut here. Read the rest in its file.]" } else { "" };
        let whole = member.shell.keys.redact(&text);
        let part =
            Prompt::instructions(format!("{heading}{}{cut}", &whole[..whole.floor_char_boundary(room)]));
        self.text = Prompt::join([std::mem::take(&mut self.text), part], "\n\n");
        self.effects.push(Effect::Instruct {
            file,
            version: Some(ToldVersion { text: Digest::of(text), is_nested }),
        });
    }
}

fn standing(member: &Member) -> Vec<Instruction> {
    let (places, unsaid) = (member.places(), &mut Inventory::default());
    let mut all = instructions::standing(&places);
    let skills =
        member.profile.allows("load_skill").then(|| skills::listing(&skills::read(&places, unsaid), unsaid));
    all.extend(skills.flatten().map(|text| Instruction { file: SKILLS.into(), text }));
    let mut folder = Vec::new();
    if let Some(inside) = places.root.strip_prefix(&places.top).ok().filter(|_| places.root != places.top) {
        folder.push(format!("Your folder is {}/ in a larger git repository.", inside.display()));
    }
    if places.here != places.root {
        folder.push(format!(
            "The user is in {}/ below your folder, so \"here\" and their paths mean that.",
            places.show(&places.here)
        ));
    }
    all.extend(unless_blank(folder.join(" ")).map(|text| Instruction { file: FOLDER.into(), text }));
    all
}

/// What the conversation lacks of those that hold everywhere. For a new one, all of them.
pub fn news(member: &Member, told: &Told) -> Guidance {
    let mut news = Guidance::default();
    // First: an edit while we read then counts as after it.
    news.effects.extend(users_folder::stamp(&member.team).map(Effect::CatchUp));
    let now = standing(member);
    let places = member.places();
    let is_deleted = |file: &str| !file.starts_with('~') && !places.root.join(file).exists();
    let is_gone = |(file, version): &(&String, &ToldVersion)| {
        (!version.is_nested || is_deleted(file)) && now.iter().all(|instruction| instruction.file != **file)
    };
    let gone: Vec<&String> = told.iter().filter(is_gone).map(|(file, _)| file).collect();
    if !gone.is_empty() {
        news.text = Prompt::text(format!(
            "What you were told under these no longer holds: {}.",
            text::join(&gone, "; ")
        ));
        news.effects
            .extend(gone.into_iter().map(|file| Effect::Instruct { file: file.clone(), version: None }));
    }
    for instruction in now {
        let old = told.get(&instruction.file);
        if old.is_none_or(|old| old.text != Digest::of(&instruction.text)) {
            news.add(member, instruction, false, old.is_some());
        }
    }
    let nested = told.iter().filter(|(_, version)| version.is_nested);
    let nested: Vec<PathBuf> = nested.map(|(file, _)| places.root.join(file)).collect();
    let again =
        (!nested.is_empty()).then(|| instructions::nested(&places, &nested, &mut Inventory::default()));
    for instruction in again.into_iter().flatten() {
        if told
            .get(&instruction.file)
            .is_some_and(|old| old.is_nested && old.text != Digest::of(&instruction.text))
        {
            news.add(member, instruction, true, true);
        }
    }
    news
}

/// Those that come with the files and folders that a call names.
pub fn for_call(member: &Member, told: &Told, call: &CallRecord) -> Guidance {
    let mut guidance = Guidance::default();
    let touched = touched_by(member, call);
    if touched.is_empty() {
        return guidance;
    }
    let mut inventory = Inventory::default();
    for instruction in instructions::nested(&member.places(), &touched, &mut inventory) {
        let (old, digest) = (told.get(&instruction.file), Digest::of(&instruction.text));
        let is_known =
            old.is_some_and(|old| !old.is_nested) || told.values().any(|known| known.text == digest);
        if !is_known {
            guidance.add(member, instruction, true, old.is_some());
        }
    }
    if let Err(error) = omissions::tell(&member.team, member.name(), &inventory) {
        member.warn(error);
    }
    if !guidance.text.is_empty() {
        let opening = Prompt::text("These hold for work in the files that this call touched.");
        guidance.text = Prompt::join([opening, guidance.text], "\n").tagged(Tag::Reminder, &[]);
        guidance.effects.push(Effect::Warn);
    }
    guidance
}

/// As they are in the user's checkout, whose instructions count also for a member that has its own.
fn touched_by(member: &Member, call: &CallRecord) -> Vec<PathBuf> {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let (workspace, root) = (member.bounds().workspace, member.team.root());
    let place = |dir: &Path, word: &str| fs::resolve(&dir.join(word.split(['*', '?', '{']).next()?)).ok();
    let named = [&arguments["path"], &arguments[if call.tool == "glob" { "pattern" } else { "file_path" }]];
    let mut touched: Vec<PathBuf> =
        named.into_iter().filter_map(|word| place(&workspace, word.as_str()?)).collect();
    let command = arguments["command"].as_str().unwrap_or_default();
    let words = command
        .split(|c: char| c.is_whitespace() || ";&|<>()='\"".contains(c))
        .filter(|word| !word.is_empty());
    let (mut dir, mut before) = (workspace.clone(), "");
    for word in words.take(MAX_WORDS_LOOKED_AT) {
        let is_cd = std::mem::replace(&mut before, word) == "cd";
        // In `npm test`, the second word is not the folder of that name.
        let Some(path) = place(&dir, word).filter(|path| {
            path.is_file() || (path.is_dir() && (is_cd || word.contains('/') || command.starts_with("ls ")))
        }) else {
            continue;
        };
        if is_cd {
            dir.clone_from(&path);
        }
        touched.push(path);
    }
    let in_project =
        |path: PathBuf| path.strip_prefix(&workspace).map_or(path.clone(), |inside| root.join(inside));

    touched
        .into_iter()
        .map(in_project)
        .filter(|path| {
            !path.strip_prefix(root).is_ok_and(|inside| inside.iter().any(instructions::is_foreign))
        })
        .collect()
}
