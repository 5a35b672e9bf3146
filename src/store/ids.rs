//! Ids that outlive a process, by which its successor recognises what was done.

use std::fmt;

use serde::Deserialize;
use serde::Serialize;

use crate::text::Digest;

/// Names one action, so that doing it again after a crash can be recognised.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionId(pub String);

impl ActionId {
    pub fn random() -> Self {
        Self(format!("{:016x}", fastrand::u64(..)))
    }

    pub fn part(&self, part: impl fmt::Display) -> Self {
        Self(format!("{}.{part}", self.0))
    }
}

/// Pairs a shutdown or an approval with its answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RequestId(pub String);

impl From<&ActionId> for RequestId {
    fn from(action: &ActionId) -> Self {
        Self(Digest::of(&action.0).short())
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
