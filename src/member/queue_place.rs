//! A member's place in the landing queue. It is given up when this is dropped, or the process dies.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Member;
use crate::config::TEAM_LEAD;
use crate::os::process::Process;
use crate::os::watch::Watch;
use crate::store::landing_queue::{self, LandingQueue, LandingStage, QueueEntry, Stack};
use crate::store::task::TaskId;
use crate::store::{Team, events};
use crate::team::stacking::{self, Outlook};
use crate::text;

/// Neither a freeze nor a death changes a file, so those behind somebody look this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const FROZEN_PATIENCE: Duration = Duration::from_secs(3);

pub struct QueuePlace<'a> {
    team: &'a Team,
    entry: QueueEntry,
    slots: usize,
    /// For a queue in which nothing changes.
    patience: Duration,
    watch: Watch,
    frozen_since: Cell<Option<(Process, Instant)>>,
}

impl Member {
    /// How long others' checks may hold it up.
    pub(super) fn queue_patience(&self) -> Duration {
        let starts = self.settings.runners.iter().map(|runner| runner.start_timeout.0);
        self.settings.check_timeout.0 * 32 + starts.sum::<Duration>() * 6
    }
}

impl<'a> QueuePlace<'a> {
    pub fn join(owner: &'a Member, task: Option<TaskId>) -> Result<Self> {
        let (team, member) = (&owner.team, owner.name());
        let process = Process::current()?;
        let entry =
            QueueEntry { member: member.clone(), process, task, stage: LandingStage::Waiting, stack: None };
        // One of ours may be left from a full disk.
        LandingQueue::update(team, |queue| {
            queue.entries.retain(|other| other.member != *member);
            queue.entries.push(entry.clone());
        })?;
        let watch = Watch::new([LandingQueue::path(team)]);
        Ok(Self {
            team,
            entry,
            // A job would see work that may never land, and what it wrote then could not be taken out.
            slots: if owner.jobs.is_any_running() { 1 } else { owner.settings.check_slots },
            patience: owner.queue_patience(),
            watch,
            frozen_since: Cell::default(),
        })
    }

    pub fn say(&self, stage: LandingStage, stack: Option<Stack>) -> Result<()> {
        LandingQueue::update(self.team, |queue| {
            for entry in queue.entries.iter_mut().filter(|entry| entry.member == self.entry.member) {
                (entry.stage, entry.stack) = (stage, stack.clone());
            }
        })
    }

    /// Waits for a slot. A candidate that could not be stacked on `avoided` is not tried there again.
    pub async fn until_slot(&self, avoided: Option<&str>) -> Result<Outlook> {
        self.until(self.slots, |outlook| match outlook {
            Outlook::StackOn { commit, .. } => Some(commit.as_str()) != avoided,
            other => *other == Outlook::Front,
        })
        .await
    }

    /// Returns true once nobody is ahead, and false once `onto` is no longer going to land.
    pub async fn until_front(&self, onto: &str) -> Result<bool> {
        let has_changed =
            |outlook: &Outlook| !matches!(outlook, Outlook::StackOn { commit, .. } if commit == onto);
        Ok(self.until(usize::MAX, has_changed).await? == Outlook::Front)
    }

    /// For the one at the front, whom a freeze can cost its place.
    pub async fn until_passed_over(&self) -> Result<()> {
        self.until(usize::MAX, |outlook| *outlook != Outlook::Front).await.map(drop)
    }

    async fn until(&self, slots: usize, is_wanted: impl Fn(&Outlook) -> bool) -> Result<Outlook> {
        let mut last_change = Instant::now();
        loop {
            let outlook = self.look(slots)?;
            if is_wanted(&outlook) {
                return Ok(outlook);
            }
            if outlook == Outlook::Front {
                self.watch.changed().await;
            } else if tokio::time::timeout(LOOK_INTERVAL, self.watch.changed()).await.is_ok() {
                last_change = Instant::now();
            } else {
                ensure!(
                    last_change.elapsed() < self.patience,
                    "the landing queue has not moved for {}. `{TEAM_LEAD} status` shows who is first in it",
                    text::span(self.patience)
                );
            }
        }
    }

    fn look(&self, slots: usize) -> Result<Outlook> {
        let is_ours = |entry: &QueueEntry| entry.member == self.entry.member;
        let entries = LandingQueue::read(self.team).entries;
        let Some(position) = entries.iter().position(is_ours) else {
            // We were frozen, and passed over.
            LandingQueue::update(self.team, |queue| queue.entries.push(self.entry.clone()))?;
            return Ok(Outlook::Wait);
        };
        self.pass_over_frozen(&entries[..position])?;
        Ok(stacking::outlook(&entries[..position], slots))
    }

    fn pass_over_frozen(&self, ahead: &[QueueEntry]) -> Result<()> {
        let (frozen, before) =
            (ahead.iter().find(|entry| entry.process.is_frozen()), self.frozen_since.take());
        let Some(QueueEntry { member, process, .. }) = frozen else { return Ok(()) };
        let since = before.filter(|(same, _)| same == process).map_or_else(Instant::now, |(_, since)| since);
        self.frozen_since.set(Some((*process, since)));
        if since.elapsed() < FROZEN_PATIENCE {
            return Ok(());
        }
        LandingQueue::update(self.team, |queue| {
            if queue.entries.extract_if(.., |entry| entry.process == *process).count() > 0 {
                events::warn(
                    self.team,
                    &self.entry.member,
                    format_args!("{member} is frozen, and has lost its place in the landing queue"),
                );
            }
        })
    }
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        let member = &self.entry.member;
        let _ = std::fs::remove_file(landing_queue::pack_path(self.team, member));
        let leave = |queue: &mut LandingQueue| queue.entries.retain(|entry| entry.member != *member);
        if LandingQueue::update(self.team, leave).is_err() {
            // This works on a full disk, and the others join again.
            let _ = std::fs::remove_file(LandingQueue::path(self.team));
        }
    }
}
