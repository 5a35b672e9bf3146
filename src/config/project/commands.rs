//! `/name arguments`: the files in `.claude/commands/`, and skills.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::Result;

use super::front_matter::Document;
use super::{Inventory, Places, imports, markdown_files, skills};
use crate::config::invalid;
use crate::text;

const KIND: &str = "commands";

/// What a command comes to.
pub struct Expansion {
    /// The line as it was typed, and then the file's text with the arguments in it.
    pub goal: String,
    /// What is not done as the file's own tool would.
    pub remarks: Vec<String>,
}

/// The nearest first. One in a folder is called `folder:name`.
fn files(places: &Places) -> Vec<(String, PathBuf)> {
    let named = |dir: PathBuf| {
        markdown_files(&dir).into_iter().filter_map(move |path| {
            Some((path.strip_prefix(&dir).ok()?.with_extension("").to_str()?.replace('/', ":"), path))
        })
    };
    places
        .claude_dirs("commands")
        .into_iter()
        .flat_map(named)
        .filter(|(name, _)| !name.eq_ignore_ascii_case("readme"))
        .collect()
}

pub fn names(places: &Places) -> BTreeSet<String> {
    let skills = skills::read(places, &mut Inventory::default()).into_iter().filter(|skill| skill.is_command);
    files(places).into_iter().map(|(name, _)| name).chain(skills.map(|skill| skill.name)).collect()
}

/// Keys that are not used are said with each use, so here only if `is_thorough`.
pub(super) fn list(places: &Places, is_thorough: bool, inventory: &mut Inventory) {
    let mut sources = HashMap::new();
    for (name, path) in files(places) {
        let file = places.show(&path);
        match (places.read_document(&path, inventory), sources.get(&name)) {
            (_, Some(first)) => {
                inventory.left_out(KIND, file, format_args!("{first} has the same name, and is used"))
            }
            (Err(error), None) => inventory.left_out(KIND, file, error),
            (Ok(mut document), None) => {
                inventory.used(KIND, format_args!("/{name} ({file})"));
                if is_thorough && let (_, Some(remark)) = take_keys(&mut document) {
                    inventory.left_out(KIND, &file, remark);
                }
                sources.insert(name, file);
            }
        }
    }
}

/// The names of its arguments, and a remark on the other keys.
fn take_keys(file: &mut Document) -> (Vec<String>, Option<String>) {
    // No model runs a command here.
    file.take("disable-model-invocation");
    (file.take_list("arguments").unwrap_or_default(), file.other_keys())
}

/// One in a folder also answers to its file's name alone.
fn find<'a>(files: &'a [(String, PathBuf)], name: &str) -> Result<Option<&'a PathBuf>> {
    if let Some((_, path)) = files.iter().find(|(full, _)| full == name) {
        return Ok(Some(path));
    }
    let alike: Vec<_> = files.iter().filter(|(full, _)| full.rsplit(':').next() == Some(name)).collect();
    match alike.iter().find(|(full, _)| *full != alike[0].0) {
        Some((other, _)) => Err(invalid(format!("/{name} may be /{} or /{other}. Name one", alike[0].0))),
        None => Ok(alike.first().map(|(_, path)| path)),
    }
}

/// `None` unless the line's first word is a command.
pub fn expand(places: &Places, line: &str) -> Result<Option<Expansion>> {
    let Some(rest) = line.trim().strip_prefix('/') else { return Ok(None) };
    let (word, arguments) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let (name, files) = (word.trim_start_matches("project:").trim_start_matches("user:"), files(places));
    let (body, names, mut remarks) = match find(&files, name)? {
        Some(path) => {
            let mut file = places
                .read_document(path, &mut Inventory::default())
                .map_err(|error| invalid(format!("cannot use {}: {error:#}", places.show(path))))?;
            let (names, remark) = take_keys(&mut file);
            (file.body, names, Vec::from_iter(remark))
        }
        None => {
            let skills = skills::read(places, &mut Inventory::default());
            let Some(skill) = skills::find(&skills, name)
                .filter(|skill| skill.is_command && !name.contains('/') && !name.is_empty())
            else {
                return Ok(None);
            };
            (
                format!("{}\n\n{}", skill.introduction(), skill.body),
                skill.arguments.clone(),
                Vec::from_iter(skill.remark.clone()),
            )
        }
    };
    let deferred = defer_shell(&body);
    if deferred != body {
        remarks.push("its !`commands` are left for the lead to run, under the team's permissions".into());
    }
    let mut text = fill_in(&deferred.replace("${CLAUDE_PROJECT_DIR}", "."), arguments.trim(), &names);
    let mut named = imports::find(&text);
    named.retain(|path| places.here.join(path).is_file() || places.root.join(path).is_file());
    if !named.is_empty() {
        text += &format!("\n\nRead these first: {}", named.join(", "));
    }
    let remarks = remarks.into_iter().map(|remark| format!("/{word}: {remark}")).collect();
    Ok(Some(Expansion { goal: format!("{}\n\n{text}", line.trim()), remarks }))
}

/// Claude Code runs these and pastes in their output. Here nothing that a repository wrote runs outside the sandbox.
pub(super) fn defer_shell(body: &str) -> String {
    let (mut text, mut rest) = (String::new(), body);
    while let Some((before, after)) = rest.split_once("!`") {
        text += before;
        let starts_word = text.is_empty() || text.ends_with(char::is_whitespace);
        let is_closed = after.lines().next().is_some_and(|line| line.find('`').is_some_and(|end| end > 0));
        text += if starts_word && is_closed { "run this first, and use its output here: `" } else { "!`" };
        rest = after;
    }
    (text + rest).replace("\n```!\n", "\nRun this first, and use its output here:\n```\n")
}

/// As a shell would if there are quotes that match, but that `#` starts no comment.
fn split_words(arguments: &str) -> Vec<String> {
    if arguments.contains(['"', '\''])
        && let Some(words) = text::split_quoted(arguments, &['#'])
    {
        return words;
    }
    arguments.split_whitespace().map(str::to_owned).collect()
}

/// In one pass, so that an argument is never taken for a placeholder.
fn fill_in(body: &str, arguments: &str, names: &[String]) -> String {
    let words = split_words(arguments);
    // Claude Code counts from $0 and used to count from $1. A file with no $0 was written for that.
    let counts_from_zero = body.match_indices("$0").any(|(at, _)| !body[at + 2..].starts_with('.'));
    let mut parts = body.split('$');
    let (mut text, mut is_placed) = (parts.next().unwrap_or_default().to_owned(), false);
    for part in parts {
        let (word, rest) =
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        let indexed = rest
            .strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
            .and_then(|(index, rest)| Some((index.parse::<usize>().ok()?, rest)));
        let nth = |index: usize| words.get(index).map(String::as_str);
        let filled = match (word, indexed, word.parse::<usize>()) {
            ("ARGUMENTS", Some((index, rest)), _) => Some((nth(index).unwrap_or_default(), rest)),
            ("ARGUMENTS", None, _) => Some((arguments, rest)),
            // One past the arguments stays: it may be a price, or part of a script.
            (_, _, Ok(number)) => {
                number.checked_sub(usize::from(!counts_from_zero)).and_then(nth).map(|word| (word, rest))
            }
            _ => {
                names.iter().position(|name| name == word).map(|index| (nth(index).unwrap_or_default(), rest))
            }
        };
        is_placed |= filled.is_some();
        text.extend(filled.map_or(["$", part], Into::into));
    }
    if is_placed || arguments.is_empty() { text } else { format!("{text}\n\nARGUMENTS: {arguments}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_where_the_file_wants_them() {
        let names = ["issue".to_owned()];
        for (body, arguments, expected) in [
            ("fix $ARGUMENTS now", "#12 it's $1", "fix #12 it's $1 now"),
            ("$1 then $2, for $30", "'a b' #c", "a b then #c, for $30"),
            ("$1 and $2", "'fix #12' \"#13\"", "fix #12 and #13"),
            ("$0 then $1", "a\\b c", "a\\b then c"),
            ("$ARGUMENTS[1]$ARGUMENTS[7] $issue $HOME $", "a b", "b a $HOME $"),
            ("tidy up", "src", "tidy up\n\nARGUMENTS: src"),
            ("tidy up", "", "tidy up"),
        ] {
            assert_eq!(fill_in(body, arguments, &names), expected);
        }
    }

    #[test]
    fn only_a_bang_that_starts_a_word_is_a_command() {
        assert_eq!(
            defer_shell("State: !`git status`"),
            "State: run this first, and use its output here: `git status`"
        );
        assert_eq!(defer_shell("use `println!` and `vec!`"), "use `println!` and `vec!`");
    }
}
