//! The conversation: read back from the journal, and only ever extended.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;

use super::ModelLoop;
use crate::member::Member;
use crate::model::{Content, ContentPart, Conversation, Image, Item, ToolSpec};
use crate::os::memory;
use crate::prompt::{Prompt, guidance, system};
use crate::store::images::StoredImage;
use crate::store::journal::{CallOutcome, Effect, Journal, Record, Setup};
use crate::text::Digest;

/// An idle member keeps a conversation up to this size, so as to wake faster.
const KEEP_IDLE_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct LoadedConversation {
    conversation: RefCell<Option<Rc<Conversation>>>,
    setup: OnceCell<Setup>,
    /// How long the journal was when memory was last given back.
    trimmed_at: Cell<Option<u64>>,
}

/// Also notes which files the model has seen in it.
pub(super) fn load(
    member: &Member,
    journal: &Journal,
    seen: &mut HashMap<PathBuf, Digest>,
) -> Result<Conversation> {
    let mut conversation = Conversation::default();
    for record in journal.present_records()? {
        let record = record?;
        extend(member, &mut conversation, &record);
        for effect in record.effects() {
            if let Effect::See { path, hash } = effect {
                seen.insert(path.clone(), *hash);
            }
        }
    }
    Ok(conversation)
}

/// Those that came after the last reply.
pub(super) fn unanswered_images(journal: &Journal) -> Result<Vec<StoredImage>> {
    let mut unanswered = Vec::new();
    for record in journal.present_records()? {
        match record? {
            Record::Reply(_) => unanswered.clear(),
            record if forgets_images(&record) => unanswered.clear(),
            record => unanswered.extend(images(&record)),
        }
    }
    Ok(unanswered)
}

fn forgets_images(record: &Record) -> bool {
    record.effects().iter().any(|effect| matches!(effect, Effect::ForgetImages))
}

fn images(record: &Record) -> impl Iterator<Item = StoredImage> {
    record
        .effects()
        .iter()
        .filter_map(|effect| if let Effect::Show(image) = effect { Some(*image) } else { None })
}

fn content(member: &Member, text: &str, record: &Record) -> Content {
    let part = |image: StoredImage| match image.read(&member.team, member.name()) {
        Some(bytes) => ContentPart::Image(Image::new(image.format.name(), &bytes, image.tokens())),
        None => ContentPart::Text("[The image's file is gone.]".into()),
    };
    Vec::from_iter([ContentPart::Text(text.into())].into_iter().chain(images(record).map(part))).into()
}

pub(super) fn extend(member: &Member, conversation: &mut Conversation, record: &Record) {
    let user = |text: &String| (!text.is_empty()).then(|| Item::User(text.clone().into()));
    let items = &mut conversation.items;
    if record.effects().iter().any(|effect| matches!(effect, Effect::ForgetThinking)) {
        *items = std::mem::take(items).into_iter().filter_map(Item::without_thinking).collect();
    }
    if forgets_images(record) {
        items.iter_mut().for_each(Item::remove_images);
    }
    match record {
        Record::Context { system, tools, opening, .. } => {
            let tools =
                tools.iter().filter_map(|tool| serde_json::from_str(&tool.to_string()).ok()).collect();
            *conversation = Conversation {
                system: system.clone().into(),
                tools,
                items: user(opening).into_iter().collect(),
            };
        }
        Record::Input { text, .. } if text.is_empty() && images(record).next().is_none() => {}
        Record::Input { text, .. } if text.is_empty() => {
            items.push(Item::User(content(member, "[The images from above.]", record)))
        }
        Record::Input { text, .. } => items.push(Item::User(content(member, text, record))),
        Record::Reply(reply) => {
            items.extend(Item::assistant(&reply.native));
            items.extend(reply.follow_up.as_ref().and_then(user));
        }
        Record::Result { call_id, content: text, outcome, .. } => items.push(Item::ToolResult {
            call_id: call_id.clone(),
            content: content(member, text, record),
            is_error: *outcome != CallOutcome::Ok,
        }),
        _ => {}
    }
}

impl ModelLoop<'_> {
    pub(super) fn conversation(&self) -> Result<Rc<Conversation>> {
        let mut loaded = self.history.conversation.borrow_mut();
        if let Some(conversation) = &*loaded {
            return Ok(conversation.clone());
        }
        let conversation =
            load(self.member, &self.member.journal.borrow(), &mut self.member.seen.borrow_mut())?;
        Ok(loaded.insert(Rc::new(conversation)).clone())
    }

    pub(super) async fn record(&self, record: Record) -> Result<()> {
        self.member.record(&record).await?;
        self.take_in(&record);
        Ok(())
    }

    /// For a record that is in the journal.
    pub(super) fn take_in(&self, record: &Record) {
        let mut loaded = self.history.conversation.borrow_mut();
        if matches!(record, Record::Context { .. }) {
            *loaded = Some(Rc::default());
        }
        if let Some(conversation) = &mut *loaded {
            extend(self.member, Rc::make_mut(conversation), record);
        }
    }

    /// The only place where the system prompt and the tools are read, so they hold until the next.
    pub(super) async fn begin_conversation(&self, opening: Prompt) -> Result<()> {
        let member = self.member;
        let mut tools = member.own_tools(false);
        let setup = self.history.setup.get_or_init(|| self.setup_with(&tools)).clone();
        for tool in member.unless_stopped(Box::pin(member.mcp_tools())).await? {
            let description = Prompt::text(tool.description.as_str()).into_string().into();
            tools.push(ToolSpec { description, ..tool });
        }
        let guidance = guidance::news(member, &BTreeMap::new());
        let context = Record::Context {
            setup,
            system: system::for_member(member, guidance.text).into_string(),
            tools: tools.into_iter().map(serde_json::to_value).collect::<Result<_, _>>()?,
            opening: opening.into_string(),
            guidance: guidance.effects,
        };
        self.record(context).await
    }

    pub(super) fn setup(&self) -> &Setup {
        self.history.setup.get_or_init(|| self.setup_with(&self.member.own_tools(false)))
    }

    fn setup_with(&self, own_tools: &[ToolSpec]) -> Setup {
        Setup { provider: self.caller.client.origin(), tools: self.member.tools_digest(own_tools) }
    }

    /// Lets go of a long conversation, and of the heap that the work has left free.
    pub(super) fn shrink(&self) {
        let journal = self.member.journal.borrow();
        let start = journal.state().conversation.head.as_ref().map_or(0, |head| head.start_at);
        let is_long = journal.offset().saturating_sub(start) > KEEP_IDLE_BYTES;
        let has_dropped =
            self.history.conversation.borrow_mut().take_if(|loaded| is_long || loaded.has_images()).is_some();
        let has_worked =
            self.history.trimmed_at.get().is_none_or(|at| journal.offset().saturating_sub(at) > 4096);
        if has_dropped || has_worked {
            self.history.trimmed_at.set(Some(journal.offset()));
            memory::trim();
        }
    }
}
