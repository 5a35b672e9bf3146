//! `up`.

use anyhow::Result;

use super::background;
use super::lead::{self, Appointed};
use super::options::Options;
use super::{Code, logs, output};
use crate::config::Name;
use crate::os::signal::Stop;
use crate::store::feed::{Feed, History};
use crate::store::watch::Watch;
use crate::store::{Team, presence};

#[derive(clap::Args)]
pub struct Up {
    /// Run in the background, and return once the lead is ready
    #[arg(long, short)]
    detach: bool,
    /// Print no events
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    options: Options,
}

impl Up {
    pub async fn run(self, team: &Team, options: Options) -> Result<()> {
        let options = self.options.or(options);
        if self.detach {
            let verb = if background::ensure_lead(team, &options).await? {
                "Started the lead"
            } else {
                "The lead is already running"
            };
            let pid = presence::holder(team, &Name::lead())
                .map(|lead| format!(" (pid {})", lead.pid))
                .unwrap_or_default();
            return output::say(format_args!("{verb}{pid}. `team-lead down` stops it."));
        }
        if let Some(holder) = presence::holder(team, &Name::lead()) {
            return Err(presence::Taken(Name::lead(), holder).into());
        }
        let options = options.resuming(team)?;
        let loaded = lead::prepare(team, &options.flags).await?;
        let mut feed = Feed::default();
        if !self.quiet {
            feed.add_team(team, History::None);
        }
        let lead = Appointed::new(team, &options, loaded, Code::Done, &[])?.start()?;
        let (stop, watch) = (Stop::listen()?, Watch::new((!self.quiet).then(|| team.events())));
        loop {
            while let Ok(Some(event)) = feed.pop() {
                logs::show_progress(&event, 8);
            }
            tokio::select! {
                () = stop.requested() => return lead.stop(),
                changes = watch.changed() => feed.note(&changes),
            }
        }
    }
}
