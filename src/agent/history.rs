//! The conversation: read back from the journal, and only ever extended.

use std::cell::Cell;
use std::cell::OnceCell;
use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;

use crate::agent::Agent;
use crate::agent::prompts;
use crate::model::Conversation;
use crate::model::Item;
use crate::os::memory;
use crate::store::journal::CallOutcome;
use crate::store::journal::Effect;
use crate::store::journal::Record;
use crate::store::journal::Setup;

/// An idle member keeps a conversation up to this size, so as to wake faster.
const KEEP_IDLE_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct LoadedConversation {
    conversation: RefCell<Option<Rc<Conversation>>>,
    setup: OnceCell<Setup>,
    /// How long the journal was when memory was last given back.
    trimmed_at: Cell<Option<u64>>,
}

fn extend(conversation: &mut Conversation, record: &Record) {
    let user = |text: &String| (!text.is_empty()).then(|| Item::User(text.clone().into()));
    let items = &mut conversation.items;
    if record.effects().iter().any(|effect| matches!(effect, Effect::ForgetThinking)) {
        *items = std::mem::take(items).into_iter().filter_map(Item::without_thinking).collect();
    }
    match record {
        Record::Context { system, tools, opening, .. } => {
            let tools =
                tools.iter().filter_map(|tool| serde_json::from_str(&tool.to_string()).ok()).collect();
            *conversation =
                Conversation { system: system.clone(), tools, items: user(opening).into_iter().collect() };
        }
        Record::Input { text, .. } => items.extend(user(text)),
        Record::Reply(reply) => items.extend(
            Item::assistant(&reply.native).into_iter().chain(reply.follow_up.as_ref().and_then(user)),
        ),
        Record::Result { call_id, content, outcome, .. } => {
            items.push(Item::ToolResult {
                call_id: call_id.clone(),
                content: content.clone().into(),
                is_error: *outcome != CallOutcome::Ok,
            });
        }
        _ => {}
    }
}

impl Agent {
    pub(super) fn conversation(&self) -> Result<Rc<Conversation>> {
        if let Some(conversation) = &*self.history.conversation.borrow() {
            return Ok(conversation.clone());
        }
        let mut conversation = Conversation::default();
        for record in self.records()? {
            let record = record?;
            extend(&mut conversation, &record);
            for effect in record.effects() {
                if let Effect::See { path, hash } = effect {
                    self.member.seen.borrow_mut().insert(path.clone(), *hash);
                }
            }
        }
        Ok(self.history.conversation.borrow_mut().insert(Rc::new(conversation)).clone())
    }

    /// The journal since the present conversation began.
    pub(super) fn records(&self) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        let journal = self.member.journal.borrow();
        let start =
            journal.state().conversation.head.as_ref().map_or(journal.offset(), |context| context.start_at);
        Ok(journal.entries_from(start)?.map(|entry| Ok(entry?.0.event)))
    }

    pub(super) async fn record(&self, record: Record) -> Result<()> {
        self.member.record(&record).await?;
        let mut conversation = self.history.conversation.borrow_mut();
        if matches!(record, Record::Context { .. }) {
            *conversation = Some(Rc::default());
        }
        conversation.iter_mut().for_each(|conversation| extend(Rc::make_mut(conversation), &record));
        Ok(())
    }

    /// Adds text to the conversation, which is begun if there is none.
    pub(super) async fn tell(&self, mut text: String, effects: impl Into<Vec<Effect>>) -> Result<()> {
        if !text.is_empty() {
            if self.member.state().conversation.head.is_none() {
                self.begin_conversation(String::new()).await?;
            }
            if self.member.state().conversation.head.as_ref().is_some_and(|context| context.is_empty) {
                text = format!("{}\n\n{text}", prompts::identity(&self.member)?);
            }
        }
        self.record(Record::input(text, effects)).await
    }

    /// The only place where the system prompt and the tools are read, so they hold until the next.
    pub(super) async fn begin_conversation(&self, opening: String) -> Result<()> {
        let remote = self.member.unless_stopped(Box::pin(self.member.mcp_tools())).await?;
        let tools = self
            .member
            .own_tools(false)
            .into_iter()
            .chain(remote)
            .map(serde_json::to_value)
            .collect::<Result<_, _>>()?;
        self.record(Record::Context {
            setup: self.setup().clone(),
            system: prompts::system(&self.member),
            tools,
            opening,
        })
        .await
    }

    pub(super) fn setup(&self) -> &Setup {
        self.history.setup.get_or_init(|| Setup {
            provider: self.caller.client.origin(),
            tools: self.member.tools_digest(),
        })
    }

    /// Before a wait: lets go of a long conversation, and of the heap that the work has left free.
    pub(super) fn shrink(&self) {
        let journal = self.member.journal.borrow();
        let start = journal.state().conversation.head.as_ref().map_or(0, |context| context.start_at);
        let is_long = journal.offset() - start > KEEP_IDLE_BYTES;
        let dropped = self.history.conversation.borrow_mut().take_if(|_| is_long).is_some();
        if dropped
            || self.history.trimmed_at.get().is_none_or(|at| journal.offset().saturating_sub(at) > 4096)
        {
            self.history.trimmed_at.set(Some(journal.offset()));
            memory::trim();
        }
    }
}
