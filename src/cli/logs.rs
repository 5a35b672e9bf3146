//! `logs`.

use std::io::Write;

use anyhow::Result;

use crate::cli::output;
use crate::config::Name;
use crate::os::watch::Watch;
use crate::store::Team;
use crate::store::events::Event;
use crate::store::feed::Feed;
use crate::store::feed::History;
use crate::store::roster::Roster;
use crate::ui::render;
use crate::ui::style::Look;

#[derive(clap::Args)]
pub struct Logs {
    /// Only this member
    name: Option<Name>,
    /// Keep printing as things happen
    #[arg(short, long)]
    follow: bool,
    /// Only the last COUNT events
    #[arg(short = 'n', long, value_name = "COUNT")]
    last: Option<usize>,
    #[command(flatten)]
    format: output::Format,
}

/// Progress is a courtesy: the work goes on if nobody reads it.
pub fn show_progress(event: &Event, name_width: usize) {
    let look = Look::of(std::io::stderr());
    let _ = std::io::stderr().write_all(look.paint_all(&render::for_log(event, name_width, look)).as_bytes());
}

impl Logs {
    pub async fn run(self, team: &Team) -> Result<()> {
        if let Some(name) = &self.name {
            Roster::read(team)?.check_member(name)?;
        }
        let watch = if self.follow { Some(Watch::new([team.dir()])) } else { None };
        let mut feed = Feed::default();
        let mut last = self.last;
        let look = output::look();
        let is_wanted = |event: &Event| self.name.as_ref().is_none_or(|name| event.member == *name);
        feed.add_team(team, History::All);
        loop {
            let names: Vec<Name> = Roster::read(team)?
                .names()
                .filter(|name| self.name.as_ref().is_none_or(|only| only == name))
                .collect();
            let width = names.iter().map(|name| name.as_str().len()).max().unwrap_or(0);
            if let Some(watch) = &watch {
                for name in &names {
                    watch.add(team.member_dir(name));
                }
            }
            feed.add_journals(team, names, History::All);
            let print = |event: &Event| {
                if self.format.json {
                    output::json(event)
                } else {
                    output::raw(look.paint_all(&render::for_log(event, width, look)).as_bytes())
                }
            };
            if let Some(count) = last.take() {
                for event in &feed.last(count, is_wanted)? {
                    print(event)?;
                }
            }
            while let Some(event) = feed.pop()? {
                if is_wanted(&event) {
                    print(&event)?;
                }
            }
            let Some(watch) = &watch else { return Ok(()) };
            feed.note(&watch.changed().await);
        }
    }
}
