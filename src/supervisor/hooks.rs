//! The `[hooks]` commands. Each gets its event on stdin, never in its command line.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::config::{Hook, Keys, Name, TeamName};
use crate::os::sandbox::Confinement;
use crate::os::watch::Changes;
use crate::os::{self, fs, signal};
use crate::store::events::Event;
use crate::store::feed::{Feed, History};
use crate::store::{Team, events, lines};
use crate::text;
use crate::workspace::{Capture, CommandEnd, Shell};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_WAITING: usize = 1000;

pub struct Hooks {
    team: Team,
    commands: BTreeMap<Hook, String>,
    feed: Feed,
    queue: mpsc::Sender<(String, Event)>,
    /// Runs them one at a time, in order, without holding up the supervisor.
    runner: JoinHandle<()>,
}

impl Hooks {
    /// `feed` says from which event on they run.
    pub fn start(team: &Team, commands: BTreeMap<Hook, String>, keys: Keys, feed: Feed) -> Self {
        let (queue, mut waiting) = mpsc::channel::<(String, Event)>(MAX_WAITING);
        let (shell, own_team) = (Shell::plain(keys), team.clone());
        let runner = os::spawn(async move {
            while let Some((command, event)) = waiting.recv().await {
                if let Err(error) = run(&own_team, &shell, &command, &event).await {
                    events::warn(
                        &own_team,
                        &Name::lead(),
                        format_args!("the hook `{command}` failed: {error:#}"),
                    );
                }
            }
        });
        Self { team: team.clone(), commands, feed, queue, runner }
    }

    /// The events from this moment on.
    pub fn feed(team: &Team) -> Feed {
        let mut feed = Feed::default();
        feed.add_team(team, History::None);
        feed
    }

    pub fn look(&mut self, changes: &Changes) -> Result<()> {
        if self.commands.is_empty() {
            return Ok(());
        }
        self.feed.note(changes);
        let mut dropped = 0;
        while let Some(event) = self.feed.pop()? {
            if let Some(command) = event.what.hook().and_then(|hook| self.commands.get(&hook)) {
                dropped += usize::from(self.queue.try_send((command.clone(), event)).is_err());
            }
        }
        if dropped > 0 {
            events::warn(
                &self.team,
                &Name::lead(),
                format_args!("hooks are too slow to keep up: {} skipped", text::count(dropped, "event")),
            );
        }
        Ok(())
    }

    /// Lets those that are waiting run, but only for `grace` if a signal is stopping us.
    pub async fn finish(mut self, grace: Duration) {
        let _ = self.look(&Changes::Everything);
        drop(self.queue);
        let patience = if signal::was_terminated() { grace } else { TIMEOUT };
        if tokio::time::timeout(patience, self.runner).await.is_err() {
            events::warn(&self.team, &Name::lead(), "the team stopped before its hooks had finished");
        }
    }
}

async fn run(team: &Team, shell: &Shell, script: &str, event: &Event) -> Result<()> {
    let mut command = shell.bash(script, team.root())?;
    command.stdin(fs::anonymous(&lines::encode(event)?)?).env("TEAM_MEMBER", event.member.as_str());
    command.env(TeamName::VARIABLE, team.name().to_string());
    let mut output = Capture::new(400, None, &shell.keys);
    let exit = shell
        .start_piped(command, &Confinement::FullAccess)?
        .finish(TIMEOUT, |bytes| output.push(bytes))
        .await;
    anyhow::ensure!(exit == CommandEnd::Code(0), "{exit}: {}", output.finish());
    Ok(())
}
