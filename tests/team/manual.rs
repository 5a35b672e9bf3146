//! The manual is true: its commands print what it shows, and its links lead somewhere.

use std::path::Path;

use crate::prelude::*;

const README: &str = include_str!("../../README.md");
const WALKTHROUGH: &str = include_str!("../../docs/walkthrough.md");
const SEPARATOR: &str = "\u{1}\n";

/// Each command of the page's `console` blocks, with the lines below it.
fn transcript(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut commands: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in page.split("```console\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines())
    {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command, Vec::new())),
            None => commands.last_mut().unwrap().1.push(line),
        }
    }
    commands
}

/// Without what differs from run to run: times, dates and commit ids.
fn steady(line: &str) -> String {
    let is_time =
        |word: &str| word.len() >= 5 && word.chars().all(|c| c.is_ascii_digit() || ":-".contains(c));
    let is_commit = |word: &str| word.len() == 12 && word.chars().all(|c| c.is_ascii_hexdigit());
    let words =
        line.trim_end().split(' ').map(|word| if is_time(word) || is_commit(word) { "_" } else { word });
    Vec::from_iter(words).join(" ")
}

fn fits(printed: &[&str], shown: &[&str]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((&"…", rest)) => (0..=printed.len()).any(|skipped| fits(&printed[skipped..], rest)),
        Some((line, rest)) => {
            printed.first().is_some_and(|first| steady(first) == steady(line)) && fits(&printed[1..], rest)
        }
    }
}

fn follow(commands: &[(&str, Vec<&str>)]) {
    let project = Project::new(worker).without("ANTHROPIC_API_KEY");
    project.write("walkthrough.toml", include_str!("../../docs/walkthrough.toml"));
    project.write("../home/.gitconfig", "[user]\nname = User\nemail = user@example.org\n");
    // Only these, so that no gh of this machine's is called.
    let tools = project.folder_with_programs(&["bash", "cat", "git", "grep", "sh"]);
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_team-lead"), tools.join("team-lead")).unwrap();
    let script: String =
        commands.iter().map(|(command, _)| format!("{command} || exit\nprintf '{SEPARATOR}'\n")).collect();
    project.write("../script", format!("exec 2>&1\n{script}"));
    let output =
        finish(project.program(tools.join("bash"), "../script").env("PATH", &tools).spawn().unwrap());
    assert_eq!(output.code, 0, "{}", output.stdout);
    for ((command, shown), printed) in commands.iter().zip(output.stdout.split(SEPARATOR)) {
        assert!(fits(&Vec::from_iter(printed.lines()), shown), "`{command}` now prints:\n{printed}");
    }
}

#[test]
fn the_walkthrough_prints_what_it_shows() {
    let commands = transcript(WALKTHROUGH);
    has(commands.iter().rev().nth(1).unwrap().0, "team-lead pr");
    follow(&commands);
}

#[test]
fn so_does_the_readmes_run() {
    let set_up =
        transcript(WALKTHROUGH).into_iter().take_while(|(command, _)| !command.contains("team-lead"));
    let run = transcript(README);
    has(run[0].0, "team-lead run");
    follow(&Vec::from_iter(set_up.chain(run)));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in docs.filter(|path| path.extension().unwrap() == "md").chain([root.join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let content = std::fs::read(&target).unwrap_or_else(|_| panic!("{}: no {link}", page.display()));
            let is_anchor = |line: &str| {
                let heading = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                line.starts_with('#')
                    && heading.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
            };
            let is_there = anchor.is_empty() || String::from_utf8_lossy(&content).lines().any(is_anchor);
            assert!(is_there, "{}: no {link}", page.display());
        }
    }
}
