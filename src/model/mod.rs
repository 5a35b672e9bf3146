//! Calling models: one conversation type, three wire formats, what can be retried, and prices.

mod catalog;
mod chat;
mod client;
mod conversation;
mod decoder;
mod failure;
mod messages;
pub mod probe;
mod responses;
mod script;
mod stream;

pub use client::{Client, http_client};
pub use conversation::*;
pub use failure::{Failure, backoff};
pub use script::Script;
