//! Calling models: one conversation type, three wire formats, what can be retried, and prices.

mod catalog;
mod client;
mod content;
mod conversation;
mod dialect;
mod failure;
pub mod probe;
mod script;
mod server;
mod wire;

pub use catalog::{Facts, Rates};
pub use client::Client;
pub use content::*;
pub use conversation::*;
pub use failure::{Failure, FailureKind, backoff};
pub use script::Script;
pub use server::{CONNECT_TIMEOUT, http_client};
