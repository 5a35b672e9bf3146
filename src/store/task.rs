//! One task file, read as leniently as people write it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::config::{Boss, Name, invalid};
use crate::os::clock::Timestamp;
use crate::os::fs;
use crate::os::fs::MIB;
use crate::store::ids::ActionId;
use crate::store::{Team, is_default};

pub const MAX_FILE_BYTES: usize = MIB;
const MAX_NOTES: usize = 20;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(try_from = "Value")]
#[schemars(with = "u32")]
pub struct TaskId(pub u32);

impl FromStr for TaskId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().trim_start_matches('#').trim_end_matches(".0");
        number
            .parse()
            .map(Self)
            .map_err(|_| format!("'{}' is not a task id such as 3", crate::text::one_line(text, 40)))
    }
}

impl TryFrom<Value> for TaskId {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_u64().map(u32::try_from) {
            Some(Ok(number)) => Ok(Self(number)),
            _ => value.as_str().map_or_else(|| value.to_string().parse(), str::parse),
        }
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

impl TaskId {
    pub fn file_name(self) -> String {
        format!("task_{}.json", self.0)
    }

    pub fn path(self, team: &Team) -> PathBuf {
        team.tasks_dir().join(self.file_name())
    }

    pub fn from_file_name(name: &std::ffi::OsStr) -> Option<Self> {
        let id = Self(name.to_str()?.strip_prefix("task_")?.strip_suffix(".json")?.parse().ok()?);
        (name == id.file_name().as_str()).then_some(id)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub enum TaskStatus {
    #[default]
    Pending,
    InProgress,
    Completed,
    Failed,
    Cancelled,
}

impl FromStr for TaskStatus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.to_lowercase().replace([' ', '-', '_'], "").as_str() {
            "pending" | "todo" | "" => Self::Pending,
            "inprogress" => Self::InProgress,
            "completed" | "done" => Self::Completed,
            "failed" => Self::Failed,
            "cancelled" | "canceled" => Self::Cancelled,
            _ => {
                return Err(format!(
                    "the status '{}' is not pending, in_progress, completed, failed or cancelled",
                    crate::text::one_line(text, 40)
                ));
            }
        })
    }
}

impl TryFrom<String> for TaskStatus {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl TaskStatus {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::InProgress)
    }

    pub fn mark(self) -> &'static str {
        match self {
            Self::Pending => "[ ]",
            Self::InProgress => "[>]",
            Self::Completed => "[x]",
            Self::Failed => "[!]",
            Self::Cancelled => "[-]",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub id: TaskId,
    pub subject: String,
    #[serde(deserialize_with = "null_as_default")]
    pub description: String,
    #[serde(deserialize_with = "null_as_default")]
    pub status: TaskStatus,
    #[serde(deserialize_with = "blank_as_none", serialize_with = "none_as_blank")]
    pub owner: Option<Name>,
    #[serde(rename = "blockedBy", alias = "blocked_by", deserialize_with = "null_as_default")]
    pub blocked_by: Vec<TaskId>,
    /// The name or role that may take it.
    #[serde(deserialize_with = "blank_as_none", skip_serializing_if = "is_default")]
    pub assignee: Option<String>,
    #[serde(deserialize_with = "blank_as_none", skip_serializing_if = "is_default")]
    pub check: Option<String>,
    #[serde(deserialize_with = "blank_as_none", skip_serializing_if = "is_default")]
    pub creator: Option<Name>,
    /// Who hears its result.
    #[serde(skip_serializing_if = "is_default")]
    pub on_behalf_of: Boss,
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<PathBuf>,
    /// What happened to it so far, for its next owner.
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// Those with which it landed: more than one if it was sent back.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub commits: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub claimed_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub completed_at: Option<Timestamp>,
    /// Who has said yes to it as it was completed.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted_by: Option<Name>,
    /// How often its reviewer has said no.
    #[serde(skip_serializing_if = "is_default")]
    pub rejections: u32,
    /// Set while its change is undone: the status that it had.
    #[serde(skip_serializing_if = "is_default")]
    pub undone_from: Option<TaskStatus>,
    #[serde(skip_serializing_if = "is_default")]
    pub check_failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub owner_failures: u32,
    /// How often a teammate has given it back.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub releases: u32,
    /// Those who gave it back although it was ready. It is not handed to them again.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub released_by: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub create_id: Option<ActionId>,
    /// Given at its first claim. It tells its work from that of an earlier task with the same id.
    #[serde(skip_serializing_if = "is_default")]
    pub work_id: Option<ActionId>,
    /// Each member's last change, which a replay must find whatever others have done since.
    #[serde(skip_serializing_if = "is_default")]
    pub change_ids: BTreeMap<Name, ActionId>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Task {
    /// `None` if there is no such file.
    pub fn find(team: &Team, id: TaskId) -> Result<Option<Self>> {
        Self::find_at(&id.path(team), id)
    }

    pub(super) fn find_at(path: &Path, id: TaskId) -> Result<Option<Self>> {
        let Some(text) = fs::read_text(path, MAX_FILE_BYTES)? else { return Ok(None) };
        let task: Self = serde_json::from_str(&text).map_err(|error| {
            anyhow!("{}:{}: not a task: {error}. Correct the file or remove it", path.display(), error.line())
        })?;
        ensure!(
            task.id == id || task.id == TaskId(0),
            "{}: its \"id\" is {}; make the name and the id agree",
            path.display(),
            task.id.0
        );
        ensure!(
            !task.subject.trim().is_empty(),
            "{}: the task has no \"subject\"; add one or remove the file",
            path.display()
        );
        Ok(Some(Self { id, ..task }))
    }

    pub fn read(team: &Team, id: TaskId) -> Result<Self> {
        Self::find(team, id)?.ok_or_else(|| {
            invalid(format!("there is no task {id}; `task list` shows those that are not archived"))
        })
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        if self.subject.trim().is_empty() {
            return Err(invalid("a task needs a subject"));
        }
        let bytes = [serde_json::to_vec_pretty(self)?.as_slice(), b"\n"].concat();
        if bytes.len() > MAX_FILE_BYTES {
            return Err(invalid("a task may hold at most 1 MiB; put the details in a file and name it"));
        }
        Ok(bytes)
    }

    /// What snapshots know its work by. Empty before its first claim.
    pub fn work(&self) -> &str {
        self.work_id.as_ref().map_or("", |id| &id.0)
    }

    /// From its first claim to its completion.
    pub fn duration(&self) -> Option<Duration> {
        Some(self.completed_at?.since(self.claimed_at?))
    }

    pub fn is_held_by(&self, name: &Name) -> bool {
        self.status == TaskStatus::InProgress && self.owner.as_ref() == Some(name)
    }

    /// Who alone may take it. The learn-claude-code course reserves a pending task by setting its owner.
    pub fn reserved_for(&self) -> Option<&str> {
        self.owner.as_ref().map(Name::as_str).or(self.assignee.as_deref())
    }

    pub fn add_note(&mut self, note: &str) {
        self.notes.drain(..(self.notes.len() + 1).saturating_sub(MAX_NOTES));
        self.notes.push(crate::text::clip(note, 2000).into_owned());
    }

    /// Puts it back on the board, for anybody it is meant for.
    pub fn release(&mut self, note: &str) {
        if !self.status.is_open() {
            self.check_failures = 0;
            self.owner_failures = 0;
            self.rejections = 0;
            self.result = None;
            self.accepted_by = None;
            self.completed_at = None;
        }
        // It starts over, and a later undo must not take the old change out twice.
        if self.undone_from.take().is_some() {
            self.commits.clear();
            self.files.clear();
            self.work_id = None;
        }
        self.status = TaskStatus::Pending;
        self.owner = None;
        self.add_note(note);
    }

    /// The user's release, after which everybody may try again and the count starts anew.
    pub fn reopen(&mut self, note: &str) {
        self.releases = 0;
        self.released_by.clear();
        self.release(note);
    }

    /// Whether a release by the lead or the user would change anything.
    pub fn can_be_reopened(&self) -> bool {
        self.status != TaskStatus::Pending || self.owner.is_some() || self.releases > 0
    }

    pub fn fail(&mut self, reason: &str) {
        self.status = TaskStatus::Failed;
        self.add_note(reason);
    }
}

fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

fn blank_as_none<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let text: String = null_as_default(input)?;
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .map(str::parse)
        .transpose()
        .map_err(serde::de::Error::custom)
}

fn none_as_blank<S: Serializer>(name: &Option<Name>, output: S) -> Result<S::Ok, S::Error> {
    output.serialize_str(name.as_ref().map_or("", Name::as_str))
}

fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(input)? {
        Value::String(one) => Ok(vec![one]),
        many => null_as_default(many).map_err(serde::de::Error::custom),
    }
}
