//! `report`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cli::output;
use crate::cli::output::Format;
use crate::config;
use crate::config::TEAM_LEAD;
use crate::os::fs;
use crate::store::Team;
use crate::team::goals;
use crate::team::report::Report;
use crate::team::view::TeamView;
use crate::ui::report;
use crate::ui::report::Length;

#[derive(clap::Args)]
pub struct ReportArguments {
    /// Its number in `history`. The latest by default
    goal: Option<u32>,
    /// Write one page with the timeline, the task graph, and each task's diff, checks and conversation
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl ReportArguments {
    pub async fn run(self, team: &Team) -> Result<()> {
        let view = TeamView::read(team)?;
        let goal = match self.goal {
            Some(id) => goals::find(team, id)?,
            None => goals::latest(team)?.with_context(|| {
                format!("there is nothing to report yet. `{TEAM_LEAD} run GOAL` gives the team a goal")
            })?,
        };
        let report = Report::of(&view, goal).await?;
        if let Some(path) = self.html {
            // A diff may hold what a member has found, such as a key.
            let page = config::known_keys(team.root()).redact(&report::page::render(team, &report).await?);
            if path == Path::new("-") {
                return output::raw(page.as_bytes());
            }
            std::fs::write(&path, page).map_err(|error| fs::write_error(&path, error))?;
            return output::say(format_args!("Wrote {}.", path.display()));
        }
        if self.format.json {
            return output::json(&report::json(&report));
        }
        output::lines(&report::lines(&report, output::look().width(), Length::Screen))?;
        if report.goal.until.is_none() {
            report::mark_seen(team);
        }
        Ok(())
    }
}
