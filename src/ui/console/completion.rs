//! Tab: a command, a name, a request or a path.

use std::collections::BTreeSet;
use std::path::Path;

use clap::ValueEnum;

use super::Console;
use crate::config::{Boss, Permissions, project};
use crate::workspace::{self, Bounds};

/// So that Tab is quick in a project of any size.
const MAX_FILES: usize = 20_000;

impl Console<'_> {
    pub(super) fn complete(&mut self) {
        let before = self.editor.before_cursor();
        let in_quotes = before.rfind("@\"").filter(|at| !before[at + 2..].contains('"'));
        let word = in_quotes
            .map_or(before.rsplit(char::is_whitespace).next().unwrap_or_default(), |at| &before[at..]);
        let (is_first, root) = (word.len() == before.len(), self.view.team.root());
        let names = self.view.members().map(|member| member.name().to_string());
        let starting = |start: &str, words: BTreeSet<String>| {
            Vec::from_iter(words.into_iter().filter(|word| word.starts_with(start)))
        };
        let (sign, start, choices) = match word.split_at_checked(1) {
            Some(("/", start)) if is_first => {
                let mut commands = project::commands::names(&self.places());
                commands.extend(self.commands().map(str::to_owned));
                ("/", start, starting(start, commands))
            }
            Some(("@", start)) => {
                let start = start.trim_start_matches('"');
                let members = starting(start, names.filter(|_| is_first).collect());
                let is_for_member = !members.is_empty() && !start.is_empty();
                ("@", start, if is_for_member { members } else { [members, paths(root, start)].concat() })
            }
            _ if before.starts_with("/permissions ") => {
                let modes = Permissions::value_variants().iter().map(Permissions::to_string);
                ("", word, starting(word, modes.collect()))
            }
            _ if before.starts_with('/') => {
                let requests = self.view.approvals.state().open_for(Boss::User);
                (
                    "",
                    word,
                    starting(word, names.chain(requests.map(|request| request.id.to_string())).collect()),
                )
            }
            _ if before.starts_with('!') => ("", word, entries(root, word)),
            _ => ("", word, starting(word, names.collect())),
        };
        let common = common_start(&choices);
        let is_whole = choices.len() == 1 && !common.ends_with('/');
        if choices.len() == 1 || common.starts_with(start) && !choices.is_empty() {
            let quote = if sign == "@" && common.contains(char::is_whitespace) { "\"" } else { "" };
            let end = if is_whole { format!("{quote} ") } else { String::new() };
            self.editor.replace_before_cursor(word.chars().count(), &format!("{sign}{quote}{common}{end}"));
        }
        if choices.len() > 1 {
            self.choices = choices;
        }
    }
}

/// Those that begin so, or else the project's files that have it in their path.
fn paths(root: &Path, start: &str) -> Vec<String> {
    let entries = entries(root, start);
    if !entries.is_empty() {
        return entries;
    }
    let (files, wanted) = (workspace::walk(root).take(MAX_FILES), start.to_lowercase());
    let files = files.filter_map(|file| Some(file.path().strip_prefix(root).ok()?.to_str()?.to_owned()));
    files.filter(|path| path.to_lowercase().contains(&wanted) && !path.contains(char::is_control)).collect()
}

fn entries(root: &Path, start: &str) -> Vec<String> {
    let (folder, start) = start.split_at(start.rfind('/').map_or(0, |slash| slash + 1));
    let mut found = BTreeSet::new();
    for entry in std::fs::read_dir(Bounds::expand(root, folder.as_ref()))
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_FILES)
    {
        let Ok(name) = entry.file_name().into_string() else { continue };
        let is_hidden = name.starts_with('.') && start.is_empty();
        if name.starts_with(start) && !is_hidden && !name.contains(char::is_control) {
            found.insert(format!("{folder}{name}{}", if entry.path().is_dir() { "/" } else { "" }));
        }
    }
    Vec::from_iter(found)
}

fn common_start(choices: &[String]) -> &str {
    let mut common = choices.first().map_or("", String::as_str);
    for choice in choices {
        while !choice.starts_with(common) {
            common = &common[..common.floor_char_boundary(common.len() - 1)];
        }
    }
    common
}
