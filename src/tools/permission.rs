//! An outside agent's request for permission. It is run as a call, so that it waits for the user as ours do.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invocation, Reach, Tool};

pub const PERMISSION: &str = "permission";

/// Not offered to any model.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AskPermission {
    pub command: Option<String>,
    pub detail: String,
    pub is_edit: bool,
}

impl Tool for AskPermission {
    const NAME: &str = PERMISSION;
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        match self.command {
            Some(command) => call.member.permit_command(&call.id, &command).await.map(drop)?,
            None => call.member.permit_outside(&call.id, self.detail, self.is_edit).await?,
        }
        Ok("Allowed.".into())
    }
}
