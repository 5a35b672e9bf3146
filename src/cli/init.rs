//! `init`.

use std::io::Write;

use anyhow::Result;

use crate::cli::output;
use crate::os::fs::write_error;
use crate::os::sandbox::bubblewrap;
use crate::store::Team;

/// A file that marks a kind of project, and how such a project is tested.
const TEST_COMMANDS: [(&str, &str); 10] = [
    ("Cargo.toml", "cargo test"),
    ("go.mod", "go test ./..."),
    ("pnpm-lock.yaml", "pnpm test"),
    ("yarn.lock", "yarn test"),
    ("package.json", "npm test"),
    ("pyproject.toml", "python3 -m pytest"),
    ("setup.py", "python3 -m pytest"),
    ("pom.xml", "mvn test"),
    ("gradlew", "./gradlew test"),
    ("Makefile", "make test"),
];

pub fn run(team: &Team) -> Result<()> {
    let path = team.root().join("team.toml");
    anyhow::ensure!(!path.exists(), "{} is there already; edit it, or remove it first", path.display());
    let check = TEST_COMMANDS
        .iter()
        .find(|(marker, _)| team.root().join(marker).exists())
        .map(|(_, command)| *command);
    let text = include_str!("init.toml").replace("{check}", check.unwrap_or("./run-tests"));
    std::fs::File::create_new(&path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| write_error(&path, error))?;
    output::say(format_args!("Wrote {}.", path.display()))?;
    if let Some(check) = check {
        output::say(format_args!(
            "To have every task pass `{check}`, uncomment `check` there and run `team-lead trust`."
        ))?;
    }
    let needs =
        bubblewrap::check_isolation().map_or(" It needs bubblewrap; `team-lead doctor` says more.", |()| "");
    output::say(format_args!(
        "To keep your secrets from the agents, uncomment `permissions = \"strict\"`.{needs}"
    ))
}
