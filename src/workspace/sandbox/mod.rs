//! What goes into a command's sandbox, and the ways through it. `os::sandbox` enforces it.

mod bounds;
pub mod denial;
mod monorepo;
pub mod proxy;
mod secrets;
pub mod toolchains;

pub use bounds::{Bounds, Secrecy};
pub(super) use secrets::passes;
