//! `runner`.

use anyhow::Result;

use super::Code;
use crate::workspace::runner::server;

pub async fn run() -> Result<Code> {
    server::serve().await.map(|()| Code::Done)
}
