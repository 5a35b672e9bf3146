//! What the text of a command suggests that it does. These are guesses: nothing is parsed as bash would.

use std::path::Path;

use globset::{Glob, GlobMatcher};

const MAX_GLOBS: usize = 32;
/// The verbs of git that throw changes away.
const DISCARDING: [&str; 6] = ["reset", "stash", "clean", "checkout", "restore", "switch"];
const REMOVING: [&str; 4] = ["rm", "mv", "clean", "stash"];

/// How closely a command points at a file, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mention {
    Folder,
    Pattern,
    Name,
    Redirection,
}

#[derive(Default)]
struct NamedPaths {
    words: std::collections::HashSet<String>,
    globs: Vec<GlobMatcher>,
}

impl NamedPaths {
    fn add(&mut self, words: &[String], root: &Path) {
        for word in words {
            let path = Path::new(word).strip_prefix(root).ok().and_then(Path::to_str).unwrap_or(word);
            let path = path.trim_start_matches("../").trim_start_matches("./").trim_end_matches('/');
            // A bare `*` names nothing in particular.
            let is_glob = path.contains(['*', '?', '{']) && path.contains(char::is_alphanumeric);
            if is_glob && self.globs.len() < MAX_GLOBS && path.len() < 200 {
                self.globs.extend(Glob::new(path).map(|glob| glob.compile_matcher()));
            }
            self.words.insert(path.to_owned());
        }
    }

    /// The file or a folder above it, from any folder that the command may have changed to.
    fn mention(&self, path: &str) -> Option<Mention> {
        let slashes = || path.match_indices('/').map(|(at, _)| at);
        let starts = || [0].into_iter().chain(slashes().map(|at| at + 1));
        let up_to = |end| starts().filter_map(move |start| path.get(start..end));
        let is_word = |part: &str| self.words.contains(part);
        let fits_glob = |part: &str| self.globs.iter().any(|glob| glob.is_match(part));
        if up_to(path.len()).any(is_word) {
            Some(Mention::Name)
        } else if up_to(path.len()).any(fits_glob) {
            Some(Mention::Pattern)
        } else {
            slashes().flat_map(up_to).any(|part| is_word(part) || fits_glob(part)).then_some(Mention::Folder)
        }
    }
}

#[derive(Default)]
pub struct CommandText {
    pub runs_git: bool,
    /// It has git throw changes away, if only for a while.
    pub discards: bool,
    /// It has git put tracked files back for good.
    pub reverts: bool,
    /// It has git delete untracked files for good.
    pub cleans: bool,
    /// It has git take in changes.
    pub stages: bool,
    named: NamedPaths,
    removed: NamedPaths,
    redirected_to: NamedPaths,
}

impl CommandText {
    pub fn new(script: &str, root: &Path) -> Self {
        let mut text = Self::default();
        let (mut is_stashed, mut is_untracked_stashed) = (false, false);
        for simple in script.split([';', '&', '|', '\n', '(', ')', '`']) {
            for rest in simple.split('>').skip(1) {
                text.redirected_to.add(&Vec::from_iter(shlex::Shlex::new(rest).next()), root);
            }
            let words = words(simple);
            let has_any = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
            if words.iter().any(|word| word == "git" || word.ends_with("/git")) {
                text.runs_git = true;
                text.discards |= has_any(&DISCARDING);
                let stashes = has_any(&["stash"]) && !has_any(&["list", "show", "drop"]);
                if stashes && has_any(&["pop", "apply"]) {
                    (is_stashed, is_untracked_stashed) = (false, false);
                } else if stashes {
                    is_stashed = true;
                    is_untracked_stashed |= has_any(&["-u", "--include-untracked", "-a", "--all"]);
                }
                let switches = has_any(&["checkout", "switch", "restore"]);
                text.reverts |=
                    has_any(&["--hard"]) || (switches && !words.iter().any(|word| keeps_files(word)));
                text.cleans |= has_any(&["clean"]);
                text.stages |= has_any(&["add", "commit"]);
            }
            if has_any(&REMOVING) {
                text.removed.add(&words, root);
            }
            if !has_any(&["cd"]) {
                text.named.add(&words, root);
            }
        }
        text.reverts |= is_stashed;
        text.cleans |= is_untracked_stashed;
        text
    }

    pub fn mention(&self, path: &str) -> Option<Mention> {
        match self.redirected_to.mention(path) {
            Some(Mention::Name) => Some(Mention::Redirection),
            _ => self.named.mention(path),
        }
    }

    /// It names the file itself, or removes a folder above it.
    pub fn aims_at(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.removes(path) || self.named.words.iter().any(|word| word.rsplit('/').next() == Some(name))
    }

    pub fn removes(&self, path: &str) -> bool {
        self.removed.mention(path).is_some()
    }

    /// `git stash -u; pytest tests` names the folder, but not in order to delete what is in it.
    pub fn asks_to_delete(&self, path: &str) -> bool {
        if self.discards { self.removes(path) } else { self.mention(path).is_some() }
    }
}

/// An option with which `checkout`, `switch` and `restore` leave edits alone. Short ones may be bundled.
fn keeps_files(word: &str) -> bool {
    let is_short = word.starts_with('-') && !word.starts_with("--");
    word == "--staged" || (is_short && word.contains(['b', 'B', 'c', 'C']) && !word.contains('f'))
}

/// Both readings: with quotes, for names with spaces, and without, for `>file` and nested scripts.
fn words(simple: &str) -> Vec<String> {
    let is_separator = |c: char| c.is_whitespace() || "<>='\",".contains(c);
    let mut words = shlex::split(simple).unwrap_or_default();
    words.extend(simple.split(is_separator).filter(|word| !word.is_empty()).map(str::to_owned));
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asks_to_delete(script: &str, path: &str) -> bool {
        CommandText::new(script, Path::new("/project")).asks_to_delete(path)
    }

    #[test]
    fn a_file_is_named_by_its_path_its_folder_or_a_pattern() {
        for script in ["rm 'src/a b.rs'", "rm -r ./src/", "cd src && rm *.rs", "rm -r /project/src"] {
            assert!(asks_to_delete(script, "src/a b.rs"), "{script}");
        }
    }

    #[test]
    fn a_sweep_names_nothing() {
        for script in
            ["rm -rf *", "git clean -fd .", "cd src; git clean -f", "git stash -u; ls src", "rm a.r"]
        {
            assert!(!asks_to_delete(script, "src/a.rs"), "{script}");
        }
    }
}
