//! `logs`.

use std::io::Write;

use anyhow::Result;

use crate::cli::output;
use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::os::watch::Watch;
use crate::store::Team;
use crate::store::archived::Archives;
use crate::store::events::Event;
use crate::store::feed::{Feed, History};
use crate::store::roster::Roster;
use crate::store::task::TaskId;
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
    /// Only from then on: a span such as 2h, a time such as 22:30, or a date such as "2026-12-24 18:00"
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// Only what happened to this task, and what its owners did on it
    #[arg(long, value_name = "N")]
    task: Option<TaskId>,
    #[command(flatten)]
    format: output::Format,
}

/// In local time, unless it has an offset. A time alone is the last such time.
fn parse_moment(text: &str) -> Result<Timestamp, String> {
    let (text, zone) = (text.trim(), jiff::tz::TimeZone::system());
    let local = |time: jiff::civil::DateTime| zone.to_timestamp(time).ok();
    let last_such = |time: jiff::civil::Time| {
        let now = zone.to_datetime(jiff::Timestamp::now());
        let day = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
        local(day.to_datetime(time))
    };
    if let Ok(ago) = humantime::parse_duration(text.trim_end_matches(" ago")) {
        return Ok(Timestamp(Timestamp::now().0 - ago.as_secs_f64()));
    }
    let moment = (text.parse::<jiff::Timestamp>().ok())
        .or_else(|| local(text.parse().ok()?))
        .or_else(|| last_such(text.parse().ok().filter(|_| text.contains(':'))?));
    let moment = moment
        .ok_or("give a span such as 2h, a time such as 08:30, or a date such as \"2026-12-24 18:00\"")?;
    Ok(Timestamp(moment.as_millisecond() as f64 / 1000.0))
}

/// Progress is a courtesy: the work goes on if nobody reads it.
pub fn show_progress(event: &Event, name_width: usize) {
    let look = Look::of(std::io::stderr());
    let _ = std::io::stderr()
        .write_all(look.paint_all(&render::for_log(event, "%T ", name_width, look)).as_bytes());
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
        let is_wanted = |event: &Event| {
            self.name.as_ref().is_none_or(|name| event.member == *name)
                && self.since.is_none_or(|since| event.time >= since)
                && self.task.is_none_or(|task| event.task_at_hand == Some(task))
        };
        if let Some(task) = self.task {
            let archives = Archives::of(team);
            archives.task(task)?;
            // A task outlives a reset, and its owner's removal.
            for (member, path) in archives.archived_logs() {
                feed.add(path, member, History::All);
            }
        }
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
                    output::raw(look.paint_all(&render::for_log(event, "%F %T ", width, look)).as_bytes())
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
