//! `why`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::input;
use crate::cli::output;
use crate::cli::output::Format;
use crate::config::invalid;
use crate::store::Team;
use crate::team::origin::{FileHistory, Origin};
use crate::text;
use crate::text::unless_blank;

const MAX_CHANGES_SHOWN: usize = 10;
const MAX_CHANGES_IN_JSON: usize = 100;

#[derive(clap::Args)]
pub struct Why {
    /// With no line, the latest changes to the file
    #[arg(value_name = "FILE[:LINE]")]
    place: String,
    #[command(flatten)]
    format: Format,
}

impl Why {
    pub async fn run(self, team: &Team) -> Result<()> {
        let (file, number) = split_place(&self.place);
        let path = input::path_from_root(team, Path::new(file))?;
        let history = FileHistory::read(team, &path).await?;
        let (content, branch) = history.present().await?;
        if content.is_none() && (number.is_some() || history.changes.is_empty()) {
            return Err(invalid(format!("there is no file {path} in {}", team.root().display())));
        }
        let (content, mut line) = (content.unwrap_or_default(), None);
        let most = if self.format.json { MAX_CHANGES_IN_JSON } else { MAX_CHANGES_SHOWN };
        let mut left_out = 0;
        let origins = match number {
            None => {
                left_out = history.changes.len().saturating_sub(most);
                history
                    .changes
                    .iter()
                    .take(most)
                    .map(|change| history.describe(change, None))
                    .collect::<Result<_>>()?
            }
            Some(number) => {
                let text = String::from_utf8_lossy(&content);
                line = number.checked_sub(1).and_then(|index| text.lines().nth(index)).map(str::to_owned);
                if line.is_none() {
                    let place = branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
                    return Err(invalid(format!(
                        "{path}{place} has {}, and no line {number}",
                        text::count(text.lines().count(), "line")
                    )));
                }
                Vec::from_iter(
                    history.origin_of(content, number - 1, line.as_deref().unwrap_or_default()).await?,
                )
            }
        };
        if self.format.json {
            return output::json(
                &json!({"file": path, "line": number, "text": line, "branch": branch, "changes": origins}),
            );
        }
        if let (Some(number), Some(line)) = (number, &line) {
            let place = branch.map(|branch| format!(" (as on {branch})")).unwrap_or_default();
            output::say(format_args!("{path}:{number}{place}: {}", text::one_line(line, 200)))?;
        }
        if origins.is_empty() {
            return output::say(format_args!(
                "No member's change to this {} is on record.",
                if line.is_some() { "line" } else { "file" }
            ));
        }
        let mut parts: Vec<String> = origins.iter().map(|origin| describe(team, origin)).collect();
        parts.extend((left_out > 0).then(|| format!("… and {} before", text::count(left_out, "change"))));
        output::say(parts.join("\n\n"))
    }
}

/// Also takes `FILE:LINE:COLUMN` and `FILE:LINE:`, as compilers and grep print them.
fn split_place(place: &str) -> (&str, Option<usize>) {
    fn split(text: &str) -> Option<(&str, usize)> {
        text.rsplit_once(':').and_then(|(file, number)| Some((file, number.parse().ok()?)))
    }
    match split(place.trim_end_matches(':')).filter(|_| !Path::new(place).exists()) {
        Some((file, last)) => split(file)
            .filter(|_| !Path::new(file).exists())
            .map_or((file, Some(last)), |(file, line)| (file, Some(line))),
        None => (place, None),
    }
}

fn describe(team: &Team, origin: &Origin) -> String {
    let goal = origin.goal.map(|id| {
        format!(
            "{id}{}",
            origin
                .goal_text
                .as_ref()
                .map(|text| format!(", {}", text::one_line(text, 200)))
                .unwrap_or_default()
        )
    });
    let subject = text::one_line(origin.subject.as_deref().unwrap_or_default(), 200);
    let task = match (origin.task, origin.status) {
        (Some(id), Some(status)) => format!("{id} {subject} ({status})"),
        (Some(id), None) if origin.goal.is_some() => format!("{id} {subject} (its record is deleted)"),
        (Some(id), None) => format!("{id} {subject} (of a team that is not here)"),
        (None, _) => "none".into(),
    };
    let checks = text::join(origin.checks.iter().map(|check| format!("passed `{check}`")), "\n");
    let guess = origin
        .guessed_from
        .as_ref()
        .map(|command| format!("it changed while `{command}` ran, so it may be your own edit"));
    output::fields([
        (
            "Team",
            Some(origin.team.clone()).filter(|name| *name != team.name().to_string()).unwrap_or_default(),
        ),
        ("Goal", goal.unwrap_or_default()),
        ("Task", task),
        ("Member", format!("{}, {}", origin.member, origin.time.local("%F %H:%M"))),
        ("Doubt", guess.unwrap_or_default()),
        ("Commit", origin.commit.as_ref().map(|commit| format!("{commit:.12}")).unwrap_or_default()),
        ("Check", unless_blank(checks).unwrap_or_else(|| "none is on record".into())),
        ("Accepted by", text::join(&origin.accepted_by, "")),
        ("Said", text::clip(origin.said.as_deref().unwrap_or_default(), 1500).into_owned()),
        ("Result", text::clip(origin.result.as_deref().unwrap_or_default(), 1500).into_owned()),
    ])
}
