//! `--help`, with the verbs grouped by what people come to do. clap has headings only for flags.

use clap::Command;

use crate::text;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Get started", &["demo", "init", "trust", "doctor", "completions"]),
    ("Give the team work", &["run", "task", "send", "broadcast", "wait", "up", "down"]),
    ("Watch it", &["status", "top", "attach", "logs", "inbox", "cost", "teams"]),
    (
        "Answer and steer it",
        &[
            "approvals",
            "approve",
            "deny",
            "answer",
            "interrupt",
            "pause",
            "resume",
            "model",
            "permissions",
            "budget",
        ],
    ),
    (
        "Review and ship its work",
        &[
            "report",
            "history",
            "diff",
            "review",
            "why",
            "undo",
            "redo",
            "snapshots",
            "restore",
            "merge",
            "pr",
        ],
    ),
    ("Manage members", &["spawn", "stop", "kill", "restart", "remove", "compact"]),
    ("Connect and tidy up", &["mcp", "runner", "gc", "reset"]),
];

pub fn grouped(command: Command) -> Command {
    let (heading, name) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let line = |verb: &&str| {
        let about = command.find_subcommand(verb).and_then(Command::get_about);
        format!("  {name}{verb:<12}{name:#} {}\n", text::join(about, ""))
    };
    let groups = GROUPS.map(|(title, verbs)| {
        format!("{heading}{title}:{heading:#}\n{}", text::join(verbs.iter().map(line), ""))
    });
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{}\n{heading}Options:{heading:#}\n{{options}}{{after-help}}",
        groups.join("\n")
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_verb_is_listed_once_and_fits_80_columns() {
        let command = crate::cli::Arguments::command();
        let mut verbs = Vec::from_iter(command.get_subcommands().map(|verb| verb.get_name().to_owned()));
        let mut listed = GROUPS.map(|(_, verbs)| verbs).concat();
        verbs.sort();
        listed.sort();
        assert_eq!(listed, verbs);
        let help = grouped(command).render_help().to_string();
        let too_long = help.lines().take_while(|line| *line != "Options:").filter(|line| line.len() > 80);
        assert_eq!(Vec::from_iter(too_long), [""; 0]);
    }
}
