//! One line of an inbox.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::{Boss, Name};
use crate::os::clock::Timestamp;
use crate::os::fs::MIB;
use crate::store::ids::{ActionId, RequestId};
use crate::store::images::StoredImage;
use crate::store::is_default;
use crate::store::task::TaskId;

pub const MAX_CONTENT_BYTES: usize = MIB;
/// JSON spends up to six bytes on one, and a plan is there twice.
pub const MAX_LINE_BYTES: usize = 13 * MAX_CONTENT_BYTES;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    #[default]
    Message,
    Broadcast,
    Result,
    ShutdownRequest,
    ShutdownResponse,
    PlanApprovalRequest,
    PlanApprovalResponse,
    Interrupt,
    Compact,
    #[serde(untagged)]
    Other(String),
}

/// How many messages have answered each other, and since when. The loop breaker reads it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    pub length: u32,
    pub since: Timestamp,
}

impl Chain {
    pub fn after(earlier: Option<Self>) -> Self {
        let earlier = earlier.unwrap_or(Self { length: 0, since: Timestamp::now() });
        Self { length: earlier.length.saturating_add(1), ..earlier }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    #[serde(rename = "type")]
    pub kind: MessageKind,
    /// Free text, because people write these lines too.
    pub from: String,
    pub content: String,
    pub timestamp: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub mail_id: Option<ActionId>,
    #[serde(skip_serializing_if = "is_default")]
    pub request_id: Option<RequestId>,
    #[serde(skip_serializing_if = "is_default")]
    pub approve: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub feedback: Option<String>,
    /// Read with the next turn; starts none.
    #[serde(skip_serializing_if = "is_default")]
    pub quiet: bool,
    /// Cuts the running step short.
    #[serde(skip_serializing_if = "is_default")]
    pub urgent: bool,
    /// The team's goal, which outlasts compaction.
    #[serde(skip_serializing_if = "is_default")]
    pub goal: bool,
    /// With an interrupt from the user: the reader also starts a new conversation.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh: bool,
    /// Whose work the sender was doing.
    #[serde(skip_serializing_if = "is_default")]
    pub on_behalf_of: Option<Boss>,
    #[serde(skip_serializing_if = "is_default")]
    pub chain: Option<Chain>,
    /// How far a member had read its own inbox when it wrote this.
    #[serde(skip_serializing_if = "is_default")]
    pub read_to: Option<u64>,
    /// They lie in the reader's folder.
    #[serde(rename = "stored_images", skip_serializing_if = "is_default")]
    pub images: Vec<StoredImage>,
    /// The background job whose end this reports.
    #[serde(skip_serializing_if = "is_default")]
    pub job_id: Option<u32>,
    /// The tasks that were open when the lead was told that the team is about to settle.
    #[serde(skip_serializing_if = "is_default")]
    pub open_tasks: Option<Vec<TaskId>>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Message {
    pub fn new(kind: MessageKind, from: &Name, content: impl Into<String>) -> Self {
        Self {
            kind,
            from: from.to_string(),
            content: content.into(),
            timestamp: Timestamp::now().0.into(),
            mail_id: Some(ActionId::random()),
            ..Self::default()
        }
    }

    /// Mail from the program itself.
    pub fn notice(id: ActionId, content: impl Into<String>) -> Self {
        Self::new(MessageKind::Message, &Name::system(), content).with_id(id)
    }

    pub fn with_id(self, id: ActionId) -> Self {
        Self { mail_id: Some(id), ..self }
    }

    pub fn parse(line: &str) -> Result<Self> {
        ensure!(line.trim_start().starts_with('{'), "it is not a JSON object such as {{\"content\":\"hi\"}}");
        let mut message: Self = serde_json::from_str(line)?;
        message.from = match message.from.trim() {
            "" => "user".into(),
            from => from.to_lowercase(),
        };
        if let MessageKind::Other(word) = &message.kind {
            message.kind = serde_json::from_value(word.trim().to_lowercase().into())?;
        }
        message.check()?;
        Ok(message)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.content.len() <= MAX_CONTENT_BYTES,
            "a message may hold at most 1 MiB; put the text in a file and send its path"
        );
        ensure!(
            !self.is_text() || self.plan.is_some() || !self.content.trim().is_empty(),
            "the message has no \"content\""
        );
        Ok(())
    }

    pub fn sent(&self) -> Option<Timestamp> {
        self.timestamp.as_f64().map(Timestamp)
    }

    /// Only the lead and the user may ask for a shutdown, and nobody may ask it of the lead.
    pub fn dismisses(&self, reader: &Name) -> bool {
        self.kind == MessageKind::ShutdownRequest && self.boss().is_some() && !reader.is_lead()
    }

    pub fn is_leads_answer(&self) -> bool {
        self.boss() == Some(Boss::Lead) && self.kind == MessageKind::Result
    }

    /// Whether the program itself wrote it.
    pub fn is_notice(&self) -> bool {
        self.from == Name::system().as_str()
    }

    pub fn boss(&self) -> Option<Boss> {
        Boss::named(&self.from)
    }

    /// The learn-claude-code course submits a plan as a response that has no verdict.
    pub fn is_plan_request(&self) -> bool {
        let course_style =
            self.kind == MessageKind::PlanApprovalResponse && self.plan.is_some() && self.approve.is_none();
        self.kind == MessageKind::PlanApprovalRequest || course_style
    }

    pub fn meaning(&self) -> &MessageKind {
        if self.is_plan_request() { &MessageKind::PlanApprovalRequest } else { &self.kind }
    }

    /// Whether it is there to be read, rather than to steer the process.
    pub fn is_text(&self) -> bool {
        self.is_plan_request()
            || matches!(
                self.kind,
                MessageKind::Message | MessageKind::Broadcast | MessageKind::Result | MessageKind::Other(_)
            )
    }

    /// Whether it starts a turn of `reader`. Only the lead has plans to approve.
    pub fn wakes(&self, reader: &Name) -> bool {
        self.is_text() && !self.quiet && (reader.is_lead() || !self.is_plan_request())
    }
}

impl fmt::Display for MessageKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
