//! Calling models: one conversation type, three wire formats, what can be retried, and prices.

mod catalog;
mod client;
mod content;
mod conversation;
mod failure;
pub mod probe;
mod script;
mod wire;

pub use client::{Client, http_client};
pub use content::*;
pub use conversation::*;
pub use failure::{Failure, backoff};
pub use script::Script;
