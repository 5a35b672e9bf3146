//! Skills: folders with a `SKILL.md`, of which a model sees only the description until it asks.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::front_matter::Document;
use super::{Inventory, MAX_FILES, Places};
use crate::os::fs;
use crate::text;
use crate::text::unless_blank;

const KIND: &str = "skills";
const MAX_LISTING_BYTES: usize = 8 << 10;
const MAX_DESCRIPTION_BYTES: usize = 1024;
const SHORTEST_DESCRIPTION_BYTES: usize = 60;
const MAX_FILES_NAMED: usize = 40;

pub struct Skill {
    pub name: String,
    pub dir: PathBuf,
    description: String,
    pub(super) body: String,
    /// The names of its arguments, when it is a command.
    pub(super) arguments: Vec<String>,
    pub is_for_models: bool,
    pub(super) is_command: bool,
    pub(super) remark: Option<String>,
}

impl Skill {
    fn new(dir: &Path, mut file: Document) -> Result<Self> {
        let folder = || dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let described = [file.take_text("description")?, file.take_text("when_to_use")?];
        let first_paragraph =
            || file.body.split("\n\n").find(|part| !part.starts_with('#')).unwrap_or(&file.body).to_owned();
        let description =
            unless_blank(text::join(described.into_iter().flatten(), " ")).unwrap_or_else(first_paragraph);
        ensure!(!file.body.is_empty() || !description.is_empty(), "it is empty");
        Ok(Self {
            name: text::one_line(&file.take_text("name")?.unwrap_or_else(folder), 64),
            dir: dir.to_owned(),
            description,
            arguments: file.take_list("arguments").unwrap_or_default(),
            is_for_models: file.take_flag("disable-model-invocation") != Some(true),
            is_command: file.take_flag("user-invocable") != Some(false),
            remark: file.other_keys(),
            body: file.body.replace("${CLAUDE_SKILL_DIR}", &dir.to_string_lossy()),
        })
    }

    /// Names it, its folder and the files there.
    pub(super) fn introduction(&self) -> String {
        let mut walk = ignore::WalkBuilder::new(&self.dir);
        let entries =
            walk.standard_filters(false).hidden(true).max_depth(Some(4)).sort_by_file_name(Ord::cmp).build();
        let files = entries
            .take(MAX_FILES)
            .flatten()
            .filter(|entry| entry.path().is_file() && !entry.file_name().eq_ignore_ascii_case("SKILL.md"));
        let files: Vec<String> = files
            .filter_map(|file| Some(file.path().strip_prefix(&self.dir).ok()?.display().to_string()))
            .collect();
        let more = if files.len() > MAX_FILES_NAMED { ", and more" } else { "" };
        let listed = text::join(files.iter().take(MAX_FILES_NAMED), ", ");
        let holds = if files.is_empty() { String::new() } else { format!(", which holds {listed}{more}") };
        format!("The skill '{}'. Its paths are from {}{holds}.", self.name, self.dir.display())
    }

    /// With where its files are.
    pub fn whole(&self) -> String {
        format!("{}\n\n{}", self.introduction(), super::commands::defer_shell(&self.body))
    }
}

pub fn find<'a>(skills: &'a [Skill], name: &str) -> Option<&'a Skill> {
    let name = name.trim().trim_start_matches('/');
    let by_folder = || skills.iter().find(|skill| skill.dir.ends_with(name));
    skills.iter().find(|skill| skill.name.eq_ignore_ascii_case(name)).or_else(by_folder)
}

/// Of two with one name, the nearer counts.
pub fn read(places: &Places, inventory: &mut Inventory) -> Vec<Skill> {
    let projects =
        places.folders().into_iter().rev().flat_map(|dir| [dir.join(".agents"), dir.join(".claude")]);
    let mut skills: BTreeMap<String, Skill> = BTreeMap::new();
    let mut seen = HashSet::new();
    for dir in
        projects.chain(places.users_dirs()).flat_map(|dir| folders_in(&dir.join("skills"), 3, &mut seen))
    {
        let Some(file) = skill_file(&dir) else {
            inventory.left_out(KIND, places.show(&dir), "a skill is a folder with a SKILL.md");
            continue;
        };
        let skill = places.read_document(&file, inventory).and_then(|document| Skill::new(&dir, document));
        match skill.map(|skill| (skills.get(&skill.name), skill)) {
            Ok((Some(first), skill)) if first.description == skill.description => {}
            Ok((Some(first), _)) => inventory.left_out(
                KIND,
                places.show(&dir),
                format_args!("{} has the same name, and is used", places.show(&first.dir)),
            ),
            Ok((None, skill)) => {
                inventory.used(KIND, format_args!("{} ({})", skill.name, places.show(&dir)));
                skill.remark.iter().for_each(|remark| inventory.left_out(KIND, places.show(&file), remark));
                skills.insert(skill.name.clone(), skill);
            }
            Err(error) => inventory.left_out(KIND, places.show(&file), error),
        }
    }
    skills.into_values().collect()
}

fn skill_file(dir: &Path) -> Option<PathBuf> {
    ["SKILL.md", "skill.md", "Skill.md"].into_iter().map(|name| dir.join(name)).find(|file| file.exists())
}

/// The skills' folders, also where they are sorted into groups, and what was probably meant to be a skill.
fn folders_in(dir: &Path, depth: u32, seen: &mut HashSet<PathBuf>) -> Vec<PathBuf> {
    if !dir.is_dir() || !dir.canonicalize().is_ok_and(|real| seen.insert(real)) {
        return Vec::new();
    }
    let mut paths: Vec<PathBuf> = fs::entries(dir).take(MAX_FILES).collect();
    paths.sort();
    let look_into = |path: PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.starts_with(['.', '_']) || name == "readme.md" || (path.is_file() && !name.ends_with(".md")) {
            return Vec::new();
        }
        let mut inner = if skill_file(&path).is_none() && depth > 1 {
            folders_in(&path, depth - 1, seen)
        } else {
            Vec::new()
        };
        inner.retain(|dir| skill_file(dir).is_some());
        if inner.is_empty() { vec![path] } else { inner }
    };
    paths.into_iter().flat_map(look_into).collect()
}

/// For the prompt. The longest descriptions are shortened until it fits, and then the last skills go.
pub fn listing(skills: &[Skill], inventory: &mut Inventory) -> Option<String> {
    let skills: Vec<&Skill> = skills.iter().filter(|skill| skill.is_for_models).collect();
    let lines = |most: usize| -> Vec<String> {
        let line = |skill: &&Skill| {
            let description = text::one_line(&skill.description, most);
            format!("- {}: {}", skill.name, &description[..description.floor_char_boundary(most + 3)])
        };
        skills.iter().map(line).collect()
    };
    let bytes = |lines: &[String]| lines.iter().map(|line| line.len() + 1).sum::<usize>();
    let mut lengths = std::iter::successors(Some(MAX_DESCRIPTION_BYTES), |most| Some(most * 4 / 5))
        .take_while(|most| *most > SHORTEST_DESCRIPTION_BYTES);
    let most =
        lengths.find(|most| bytes(&lines(*most)) <= MAX_LISTING_BYTES).unwrap_or(SHORTEST_DESCRIPTION_BYTES);
    let mut lines = lines(most);
    let (mut fitting, mut total_bytes) = (0, 0);
    for line in &lines {
        total_bytes += line.len() + 1;
        if total_bytes > MAX_LISTING_BYTES {
            break;
        }
        fitting += 1;
    }
    if most < MAX_DESCRIPTION_BYTES {
        let dropped =
            if fitting < lines.len() { format!(", and only {fitting} are listed") } else { String::new() };
        let why = format!(
            "the prompt has {} KiB for them, so descriptions are cut at {most} bytes{dropped}",
            MAX_LISTING_BYTES >> 10
        );
        inventory.left_out(KIND, text::count(lines.len(), "skill"), why);
    }
    if fitting < lines.len() {
        lines.truncate(fitting);
        lines.push("There are more, which load_skill lists if you give it an empty name.".into());
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
