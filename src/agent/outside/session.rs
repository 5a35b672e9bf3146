//! Keeping an outside agent's conversation and our journal in step, whichever of the two was killed.

use std::time::Duration;

use anyhow::{Context, Result};

use super::OutsideAgent;
use super::connection::AcpConnection;
use super::flight::OWN_TOOL_PREFIX;
use crate::agent::facts::Recap;
use crate::prompt::{self, Prompt, Tag, system};
use crate::store::journal::{CallOutcome, Effect, Record, Setup};
use crate::text;
use crate::tools::permission::PERMISSION;

/// The slowest takes eleven seconds of CPU, and a team starts several at once.
const START_PATIENCE: Duration = Duration::from_secs(180);
const MAX_TRANSCRIPT_BYTES: usize = 30_000;
const POSSIBLE_REPEAT: &str =
    "What follows may be a repeat: it was sent to you just before you were interrupted. Do nothing twice.";
const GO_ON: &str =
    "You were interrupted, and whatever you were running has ended. Check how far it got, and go on.";
const GO_ON_AFTER_NEWS: &str = "You were interrupted, and whatever you were running has ended. Read what follows, then go on with whatever is still yours to do.";
const STOPPED_BY_USER: &str =
    "The user stopped you here. Go on with what came before only if later mail asks for it.";
const RESULT_IN_DOUBT: &str = "What follows may be a repeat.";

/// For an agent that no longer waits for it.
pub(super) fn late_result(tool: &str, content: &str, outcome: CallOutcome) -> Prompt {
    let heading = match tool {
        PERMISSION if outcome == CallOutcome::Ok => {
            "What you asked leave for is allowed, but has not run. Try it again.".into()
        }
        PERMISSION => "What you asked leave for has not run.".into(),
        _ => format!("Your call of {tool} has ended."),
    };
    Prompt::reminder(format!("{heading} Its result:\n{content}"))
}

impl OutsideAgent<'_> {
    fn setup(&self) -> Setup {
        Setup { provider: self.model.to_string(), tools: text::Digest::of("") }
    }

    /// Starts the agent, with its conversation or with what our journal has of it.
    pub(super) async fn connect(&self) -> Result<AcpConnection> {
        let member = self.member;
        let mut connection = AcpConnection::start(member, &self.agent, &member.workspace().await?)?;
        let conversation = member.state().conversation.clone();
        let is_own = conversation.head.as_ref().is_some_and(|head| head.setup == self.setup());
        let earlier = conversation.outside.session.as_deref().filter(|_| is_own);
        let opened =
            tokio::time::timeout(START_PATIENCE, connection.open(earlier, self.agent.known.mode)).await;
        let is_taken_up = opened
            .ok()
            .with_context(|| format!("it has not started in {}", text::span(START_PATIENCE)))??;

        if is_own && let Some(result) = self.result_in_doubt()? {
            let text = Prompt::join([Prompt::reminder(format!("{GO_ON} {RESULT_IN_DOUBT}")), result], "\n");
            member.record(&Record::input(text.into_string(), [])).await?;
        }
        let has_nothing_to_recap = is_own && conversation.head.is_some_and(|head| head.replies == 0);
        if !is_taken_up && !has_nothing_to_recap {
            if earlier.is_some() {
                member.warn(format_args!(
                    "{} has not taken up its conversation, and starts afresh from the journal",
                    self.model
                ));
            }
            let unheard = self.unheard()?;
            let (recap, unheard) =
                (Recap(member), system::split_identity(&unheard).map_or(&*unheard, |(_, rest)| rest));
            let summary = format!(
                "Your conversation starts afresh. The record of it so far:\n\n{}\n\n{}",
                recap.transcript(MAX_TRANSCRIPT_BYTES)?,
                recap.facts(unheard).await?
            );
            let summary = Prompt::text(summary).on_own_lines().tagged(Tag::Summary, &[]);
            self.begin_conversation([summary, Prompt::from_journal(unheard.trim().to_owned())]).await?;
        }
        let starts_from_nothing = !is_taken_up || self.agent.known.counts_cost_by_process;
        let mut effects = vec![Effect::Session(connection.session.clone())];
        if starts_from_nothing {
            effects.push(Effect::Charge(0.0));
        }
        member.record(&Record::note(effects)).await?;
        Ok(connection)
    }

    /// Its duties go into its first prompt, since not every agent takes a system prompt.
    pub(super) async fn begin_conversation(&self, parts: impl IntoIterator<Item = Prompt>) -> Result<()> {
        let member = self.member;
        let identity = system::identity(member, &Box::pin(self.surroundings.describe(member)).await?);
        let opening = Prompt::join(
            [identity, prompt::duties_of_outside_agent(member)].into_iter().chain(parts),
            "\n\n",
        );
        let (system, opening) = (String::new(), opening.into_string());
        member
            .record(&Record::Context {
                setup: self.setup(),
                system,
                tools: Vec::new(),
                opening,
                guidance: Vec::new(),
            })
            .await?;
        member.record(&Record::note([Effect::Situate(self.surroundings.digest(member).await?)])).await
    }

    /// The last result of a team tool, which may hold mail, if nothing shows that it arrived.
    fn result_in_doubt(&self) -> Result<Option<Prompt>> {
        let journal = self.member.journal.borrow();
        let mut last = None;
        for entry in journal.entries_from(journal.state().conversation.outside.heard_to)? {
            match entry?.0.event {
                Record::Result { tool, content, outcome, .. }
                    if tool != PERMISSION && !tool.starts_with(OWN_TOOL_PREFIX) =>
                {
                    last = Some(late_result(&tool, &content, outcome));
                }
                Record::Input { text, .. } => drop(last.take_if(|result| text.contains(result.as_str()))),
                Record::Reply(_) | Record::Idle => last = None,
                _ => {}
            }
        }
        Ok(last)
    }

    /// The input that is not known to have arrived.
    fn unheard(&self) -> Result<String> {
        let journal = self.member.journal.borrow();
        let conversation = &journal.state().conversation;
        let start =
            conversation.outside.heard_to.max(conversation.head.as_ref().map_or(0, |head| head.start_at));
        let mut texts = Vec::new();
        for entry in journal.entries_from(start)? {
            if let Record::Context { opening: text, .. } | Record::Input { text, .. } = entry?.0.event {
                texts.extend(text::unless_blank(text));
            }
        }
        Ok(texts.join("\n\n"))
    }

    /// What was sent and not answered goes out again with the next mail, and must not read as a wish that still holds.
    pub(super) fn after_interrupt(&self, news: Prompt) -> Prompt {
        match self.member.state().conversation.outside.prompted_at {
            Some(_) => Prompt::join([Prompt::reminder(STOPPED_BY_USER), news], "\n"),
            None => news,
        }
    }

    /// From here on the journal says that it may have arrived. `is_new` is for an agent that has just started.
    pub(super) async fn next_prompt(&self, is_new: bool) -> Result<String> {
        let member = self.member;
        let now = self.surroundings.digest(member).await?;
        if member.state().conversation.surroundings != Some(now) {
            let text = prompt::new_surroundings(&Box::pin(self.surroundings.describe(member)).await?);
            member.record(&Record::input(text.into_string(), [Effect::Situate(now)])).await?;
        }
        let unheard = self.unheard()?;
        let was_sent = member.state().conversation.outside.prompted_at.is_some();
        // Who it is comes first all the same.
        let (identity, rest) = system::split_identity(&unheard).unwrap_or(("", &unheard));
        let has_begun = member.state().conversation.turn.as_ref().is_some_and(|turn| turn.rounds > 0);
        let was_cut_off = is_new
            && (was_sent || has_begun)
            && ![GO_ON, STOPPED_BY_USER].iter().any(|said| rest.contains(said));
        let notes = [(was_cut_off, GO_ON_AFTER_NEWS), (was_sent, POSSIBLE_REPEAT)];
        let notes = text::join(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note), " ");
        let text = match text::unless_blank(notes) {
            _ if unheard.is_empty() => Prompt::reminder(GO_ON).into_string(),
            Some(notes) => {
                format!("{identity}\n{}\n{rest}", Prompt::reminder(notes).as_str()).trim().to_owned()
            }
            None => unheard,
        };
        member.record(&Record::note([Effect::Prompt, Effect::Resume])).await?;
        // It acts on its own from here, so what led to that has to outlast a power cut.
        member.sync()?;
        Ok(text)
    }
}
