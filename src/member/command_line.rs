//! Reading a shell command well enough to say that it needs no asking. Whatever is in doubt, asks.

/// Programs that only look, each with the options that would have it run or write something.
const READ_ONLY_PROGRAMS: &[(&str, &[&str])] = &[
    ("cat", &[]),
    ("cd", &[]),
    ("diff", &[]),
    ("du", &[]),
    ("find", &["-exec", "-ok", "-delete", "-fprint", "-fls"]),
    ("git blame", GIT_WRITES),
    ("git diff", GIT_WRITES),
    ("git log", GIT_WRITES),
    ("git ls-files", &[]),
    ("git rev-parse", &[]),
    ("git show", GIT_WRITES),
    ("git status", &[]),
    ("grep", &[]),
    ("head", &[]),
    ("ls", &[]),
    ("nl", &[]),
    ("pwd", &[]),
    ("rg", &["--pre", "--hostname-bin"]),
    ("stat", &[]),
    ("tail", &[]),
    ("wc", &[]),
    ("which", &[]),
];
const GIT_WRITES: &[&str] = &["--ou", "--ext"];
/// They run whatever follows.
const WRAPPERS: [&str; 12] =
    ["command", "doas", "env", "eval", "exec", "nice", "nohup", "setsid", "sudo", "time", "timeout", "xargs"];
const HARMLESS_REDIRECTS: [&str; 4] = ["2>&1", "2>/dev/null", ">/dev/null", "&>/dev/null"];

/// One program and its arguments.
pub struct SimpleCommand {
    words: Vec<String>,
    /// A pattern in it could match a file that is named like an option.
    may_gain_options: bool,
}

/// The commands that `&&`, `||`, `;` and `|` join. `None` if the shell would do anything else with it.
pub fn split(script: &str) -> Option<Vec<SimpleCommand>> {
    let (mut parts, mut part, mut quote) = (Vec::new(), String::new(), None);
    let (mut rest, mut may_gain_options) = (script.trim(), false);
    while let Some(c) = rest.chars().next() {
        let redirect = HARMLESS_REDIRECTS.iter().find_map(|redirect| rest.strip_prefix(redirect));
        let redirect = redirect
            .filter(|after| part.ends_with(' ') && after.chars().next().is_none_or(|c| " ;|&".contains(c)));
        let joint = ["&&", "||", ";", "|"].iter().find_map(|joint| rest.strip_prefix(joint));
        match (quote, c) {
            (None, _) if redirect.or(joint).is_some() => {
                if redirect.is_none() {
                    parts.push(std::mem::take(&mut part));
                }
                rest = redirect.or(joint)?;
                continue;
            }
            _ if c.is_control() => return None,
            (None, '\'' | '"') => quote = Some(c),
            (None, '*' | '?') => {
                let start = part.rsplit(' ').next().unwrap_or_default().trim_start_matches(['\'', '"']);
                may_gain_options |= start.is_empty() || start.starts_with('-');
            }
            (None, _) if c.is_alphanumeric() || " _-./:=,+@%~^".contains(c) => {}
            (None, _) | (Some('"'), '$' | '`') => return None,
            // Before any of these, a backslash would change where the quotes end.
            (Some('"'), '\\') if rest[1..].starts_with(['"', '\\']) => return None,
            (Some(open), _) if open == c => quote = None,
            (Some(_), _) => {}
        }
        part.push(c);
        rest = &rest[c.len_utf8()..];
    }
    parts.push(part);
    parts
        .iter()
        .map(|part| {
            shlex::split(part)
                .filter(|words| !words.is_empty())
                .map(|words| SimpleCommand { words, may_gain_options })
        })
        .collect()
}

impl SimpleCommand {
    /// Whole words only.
    pub fn starts_with(&self, prefix: &str) -> bool {
        shlex::split(prefix).is_some_and(|words| !words.is_empty() && self.words.starts_with(&words))
    }

    pub fn only_looks(&self) -> bool {
        let has =
            |option: &&str| self.may_gain_options || self.words.iter().any(|word| word.starts_with(option));
        READ_ONLY_PROGRAMS.iter().any(|(prefix, others)| self.starts_with(prefix) && !others.iter().any(has))
    }

    /// The program and its subcommand. `None` if no start of it says what it does.
    pub fn prefix(&self) -> Option<String> {
        let word = |index: usize| self.words.get(index).map(String::as_str);
        let length = if matches!(word(1)?, "run" | "exec" | "-m") { 3 } else { 2 };
        let is_wrapped = word(0).is_some_and(|program| program.contains('=') || WRAPPERS.contains(&program));
        (!is_wrapped && !word(length - 1)?.starts_with('-')).then(|| self.words(length))
    }

    /// The first so many, quoted.
    pub fn words(&self, count: usize) -> String {
        shlex::try_join(self.words.iter().take(count).map(String::as_str)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_surely_just_looks_counts_as_looking() {
        let looks = |script| split(script).is_some_and(|parts| parts.iter().all(SimpleCommand::only_looks));
        for script in [
            "git  status --short src/",
            "cd src && ls -la *.rs 2>/dev/null | head -5",
            r#"grep -rn "fn \w+; | (x)" . 2>&1"#,
            "git diff HEAD~1; find . -name '$x'",
        ] {
            assert!(looks(script), "{script}");
        }
        for script in [
            "",
            "git",
            "git statusx",
            "git -c core.pager=x log",
            "git diff --output=x",
            "git status; rm x",
            "git status\nrm x",
            "git status $(x)",
            "git status > x",
            "git status `x`",
            "ls >/dev/nullx",
            "ls & rm x",
            "ls \"$(rm x)\"",
            r#"ls "\"" ; rm x ; ls "\"""#,
            "ls 'open",
            "ls <(rm x)",
            "PATH=. ls",
            "./ls",
            "find . -e'xec' rm x ';'",
            "find . -{delete,print}",
            "rg --pre=sh x",
            "find . -d*e",
        ] {
            assert!(!looks(script), "{script}");
        }
    }

    #[test]
    fn always_covers_a_subcommand_and_never_a_whole_interpreter() {
        for (script, prefix) in [
            ("cargo test --all", "cargo test"),
            ("npm run lint -- --fix", "npm run lint"),
            ("python3 -m pytest -q", "python3 -m pytest"),
            ("bash -c 'a b'", ""),
            ("rm -rf build", ""),
            ("uv run --with x y", ""),
            ("timeout 60 make", ""),
            ("python3", ""),
        ] {
            assert_eq!(split(script).unwrap()[0].prefix().unwrap_or_default(), prefix);
        }
    }
}
