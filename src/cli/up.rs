//! `up`.

use anyhow::Result;

use crate::cli::{Code, logs, output};
use crate::config::{Name, TEAM_LEAD};
use crate::lead;
use crate::lead::options::LeadOptions;
use crate::lead::{PreparedLead, background};
use crate::os::signal::StopSignal;
use crate::os::watch::Watch;
use crate::store::feed::{Feed, History};
use crate::store::{Team, member_lock};

#[derive(clap::Args)]
pub struct Up {
    /// Run in the background, and return once the lead is ready
    #[arg(long, short)]
    detach: bool,
    /// Print no events
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    options: LeadOptions,
}

impl Up {
    pub async fn run(self, team: &Team, options: LeadOptions) -> Result<()> {
        let options = self.options.or(options);
        if self.detach {
            let verb = if background::ensure_lead(team, &options).await? {
                "Started the lead"
            } else {
                "The lead is already running"
            };
            let pid = member_lock::holder(team, &Name::lead())
                .map(|lead| format!(" (pid {})", lead.pid))
                .unwrap_or_default();
            return output::say(format_args!("{verb}{pid}. `{TEAM_LEAD} down` stops it."));
        }
        if let Some(holder) = member_lock::holder(team, &Name::lead()) {
            return Err(member_lock::AlreadyRunning(Name::lead(), holder).into());
        }
        let options = options.resuming(team)?;
        let loaded = lead::prepare(team, &options.flags, false).await?;
        let mut feed = Feed::default();
        if !self.quiet {
            feed.add_team(team, History::None);
        }
        let lead = PreparedLead::new(team, &options, loaded, Code::Done as i32, &[])?.start()?;
        let (stop, watch) = (StopSignal::listen()?, Watch::new((!self.quiet).then(|| team.events())));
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
