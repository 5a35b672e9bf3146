//! `snapshots`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::output::{self, Format};
use crate::store::Team;
use crate::team::vanished;
use crate::text;
use crate::ui::listing::{header, or_dash};
use crate::ui::style;
use crate::workspace::snapshots::Snapshot;

#[derive(clap::Args)]
pub struct SnapshotsArguments {
    /// Show the newest COUNT
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 50)]
    last: u64,
    #[command(flatten)]
    format: Format,
}

impl SnapshotsArguments {
    pub fn run(self, team: &Team) -> Result<()> {
        let store = vanished::snapshots(team);
        if let Some(why) = store.why_off() {
            text::warn(why);
        }
        let read =
            |number| store.read(number).inspect_err(|error| text::warn(format_args!("{error:#}"))).ok();
        let snapshots = store.newest(self.last)?.filter_map(read);
        if self.format.json {
            return output::json(&snapshots.map(|snapshot| as_json(&snapshot)).collect::<Vec<_>>());
        }
        let mut rows = vec![header(&["N", "AGE", "TAKEN", "BY", "FILES"])];
        rows.extend(snapshots.map(|snapshot| row(&snapshot).map(or_dash).into()));
        if rows.len() == 1 && store.newest(1)?.next().is_none() {
            return output::say(
                "There are no snapshots. Members take them as they work in the shared workspace.",
            );
        }
        output::lines(&style::table(&rows, None))
    }
}

fn row(snapshot: &Snapshot) -> [Option<String>; 5] {
    let authors: BTreeSet<_> = snapshot.changes.iter().map(|change| change.author.name.clone()).collect();
    let files = if snapshot.lost.is_empty() {
        text::first_few(snapshot.changes.iter().map(|change| text::one_line(&change.path, 60)), 3, ", ")
    } else {
        vanished::describe(&snapshot.lost)
    };
    [
        snapshot.number.to_string(),
        text::span(snapshot.time.elapsed()),
        text::one_line(&snapshot.occasion, 50),
        text::join(authors, ", "),
        files,
    ]
    .map(text::unless_blank)
}

fn as_json(snapshot: &Snapshot) -> Value {
    let changes = snapshot.changes.iter().map(|change| {
        let kind = match (change.old, change.new) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        };
        json!({"path": change.path, "change": kind, "by": change.author.name, "task": change.author.task})
    });
    let lost = snapshot
        .lost
        .iter()
        .map(|file| json!({"path": file.path, "by": file.owner.name, "task": file.owner.task}));
    json!({
        "number": snapshot.number,
        "time": snapshot.time,
        "occasion": snapshot.occasion,
        "changes": Value::from_iter(changes),
        "vanished": Value::from_iter(lost),
    })
}
