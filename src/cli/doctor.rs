//! `doctor`.

use anyhow::Result;
use ratatui::text::Line;

use crate::cli::Code;
use crate::cli::output;
use crate::lead::checkup;
use crate::lead::checkup::Finding;
use crate::lead::checkup::Level;
use crate::lead::options::LeadOptions;
use crate::store::Team;
use crate::ui::style::BAD;
use crate::ui::style::BOLD;
use crate::ui::style::GOOD;
use crate::ui::style::NOTICE;
use crate::ui::style::PLAIN;
use crate::ui::style::span;

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    format: output::Format,
    #[command(flatten)]
    options: LeadOptions,
}

impl Doctor {
    pub async fn run(self, team: &Team, options: LeadOptions) -> Result<Code> {
        let findings = checkup::run(team, &self.options.or(options).flags).await?;
        if self.format.json {
            output::json(&findings)?;
        } else {
            output::lines(&findings.iter().map(show).collect::<Vec<_>>())?;
        }
        let has_problem = findings.iter().any(|finding| finding.level == Level::Problem);
        Ok(if has_problem { Code::Failed } else { Code::Done })
    }
}

fn show(Finding { check, level, detail }: &Finding) -> Line<'static> {
    let mark = match level {
        Level::Ok => span("ok       ", GOOD),
        Level::Warning => span("warning  ", NOTICE),
        Level::Problem => span("problem  ", BAD),
    };
    Line::from(vec![
        mark,
        span(format!("{check:<13}"), BOLD),
        span(detail.replace('\n', &format!("\n{:22}", "")), PLAIN),
    ])
}
