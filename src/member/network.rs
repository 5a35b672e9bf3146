//! A strict member's own network, and which hosts its proxy lets it reach.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;

use super::Member;
use crate::config::{Destination, Name};
use crate::os::sandbox::network::NetworkNamespace;
use crate::store::Team;
use crate::store::approvals::{self, Grant};
use crate::team::asking::{self, HostStanding};
use crate::workspace::sandbox::{proxy, toolchains};

const MAX_REFUSALS: usize = 100;
const MAX_NAMED: usize = 10;

/// Each host's last refusal.
type Refusals = Arc<Mutex<BTreeMap<Destination, (Instant, HostStanding)>>>;

fn lock(refusals: &Refusals) -> MutexGuard<'_, BTreeMap<Destination, (Instant, HostStanding)>> {
    refusals.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct OwnNetwork {
    /// Made for the first command.
    namespace: OnceCell<Arc<NetworkNamespace>>,
    refusals: Refusals,
}

pub struct RefusalsSince(Refusals, Instant);

impl OwnNetwork {
    pub fn namespace(&self) -> Option<Arc<NetworkNamespace>> {
        self.namespace.get().cloned()
    }

    pub fn refusals_from_now(&self) -> RefusalsSince {
        RefusalsSince(self.refusals.clone(), Instant::now())
    }
}

impl RefusalsSince {
    /// For the model: most tools say no more than "403".
    pub fn describe(&self) -> String {
        let refusals = lock(&self.0);
        let describe = |(host, (_, standing)): (&Destination, &(Instant, HostStanding))| {
            let next = match standing {
                HostStanding::Asked => {
                    "The user has been asked, and you get mail if they allow it; go on without it meanwhile"
                }
                HostStanding::NotAsked => {
                    "Too many hosts wait for the user's answer, so do without it, or tell them"
                }
                _ => "The user has not allowed it, so do without it",
            };
            format!("\nThe sandbox refused the host {host}. {next}.")
        };
        refusals.iter().filter(|(_, (time, _))| *time >= self.1).take(MAX_NAMED).map(describe).collect()
    }
}

impl Member {
    /// Does nothing unless the member is strict and has none yet.
    pub(super) fn open_network(&self) -> Result<()> {
        if !self.is_strict() || self.network.namespace.get().is_some() {
            return Ok(());
        }
        let (namespace, listener) = NetworkNamespace::create()?;
        let gate = self.gate();
        proxy::serve(listener, move |host| gate.admitting(host))?;
        self.network.namespace.get_or_init(|| Arc::new(namespace));
        Ok(())
    }

    pub(super) fn gate(&self) -> Gate {
        let registries =
            || toolchains::registries().filter_map(|host| host.to_owned().try_into().ok()).collect();
        Gate {
            team: self.team.clone(),
            member: self.name().clone(),
            listed: self.settings.network.clone().unwrap_or_else(registries),
            refusals: self.network.refusals.clone(),
        }
    }
}

pub(super) struct Gate {
    team: Team,
    member: Name,
    listed: Vec<Destination>,
    refusals: Refusals,
}

impl Gate {
    /// For a runner's proxy, which cannot ask.
    pub fn allowed(&self) -> Result<Vec<Destination>> {
        let queue = approvals::open(&self.team)?;
        let host = |grant: &Grant| if let Grant::Host(host) = grant { Some(host.clone()) } else { None };
        Ok(self.listed.iter().cloned().chain(queue.state().grants().iter().filter_map(host)).collect())
    }

    /// The entry that lets `host` through. If there is none, it asks the user.
    pub fn admitting(&self, host: &Destination) -> Option<Destination> {
        if let Some(listed) = host.best_of(&self.listed) {
            return Some(listed.clone());
        }
        let standing = asking::ask_for_host(&self.team, &self.member, host).unwrap_or(HostStanding::Refused);
        if standing != HostStanding::Allowed {
            let mut refusals = lock(&self.refusals);
            if refusals.len() >= MAX_REFUSALS {
                refusals.pop_first();
            }
            refusals.insert(host.clone(), (Instant::now(), standing));
        }
        (standing == HostStanding::Allowed).then(|| host.clone())
    }
}
