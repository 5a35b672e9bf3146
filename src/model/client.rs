//! One request to one model, over HTTP or from a script.

use std::cell::{Cell, RefCell};
use std::path::Path;

use anyhow::Result;
use futures_util::TryStreamExt;
use reqwest::header::CONTENT_TYPE;
use serde::Serialize;
use serde_json::{Map, Value};

use super::catalog::Facts;
use super::dialect::Dialect;
use super::server::{self, Server};
use super::wire::{self, Decoded, chat, messages, responses};
use super::{Conversation, Failure, FailureKind, Listener, Reply, Request, Script};
use crate::config::{Keys, ModelId, Settings, Wire};
use crate::text::Digest;

pub struct Client {
    pub model: ModelId,
    pub facts: Facts,
    source: Source,
    dialect: RefCell<Dialect>,
    /// What was wrong with the last reply, which was whole all the same.
    last_flaw: Cell<Option<&'static str>>,
}

enum Source {
    Server(Box<Server>),
    Script(Script),
}

impl Client {
    /// A script's path is taken from `root`.
    pub fn new(model: ModelId, settings: &Settings, keys: &Keys, root: &Path) -> Result<Self> {
        let facts = Facts::of(&model, settings);
        let (source, dialect) = match settings.providers.get(&model.provider) {
            None => (Source::Script(Script::read(&root.join(&model.id))?), Dialect::default()),
            Some(provider) => (
                Source::Server(Box::new(Server::new(
                    &model.provider,
                    provider,
                    keys,
                    settings.stream_timeout.0,
                ))),
                Dialect::of(&model, provider, &facts),
            ),
        };
        Ok(Self { model, facts, source, dialect: RefCell::new(dialect), last_flaw: Cell::default() })
    }

    pub(super) fn server(&self) -> Option<&Server> {
        match &self.source {
            Source::Server(server) => Some(server),
            Source::Script(_) => None,
        }
    }

    pub fn base_url(&self) -> &str {
        self.server().map_or(ModelId::SCRIPT, |server| &server.provider.base_url)
    }

    /// Stands for the address and the key, which is what a rate limit applies to.
    pub fn account(&self) -> Digest {
        self.server().map(Server::account).unwrap_or_default()
    }

    /// Whose replies can be sent back to this client.
    pub fn origin(&self) -> String {
        format!("{} {:?}", self.model.provider, self.server().map(|server| server.provider.wire))
    }

    /// Whether a script has another reply for when the last one's calls are done.
    pub fn has_scripted_reply(&self, conversation: &Conversation) -> bool {
        matches!(&self.source, Source::Script(script) if script.has_reply(conversation))
    }

    /// Makes one attempt that may be billed. Dropping the future cancels the request.
    pub async fn complete(
        &self,
        request: &Request<'_>,
        listener: &mut dyn Listener,
    ) -> Result<Reply, Failure> {
        let server = match &self.source {
            Source::Script(script) => return Ok(script.reply(request.conversation, listener).await),
            Source::Server(server) => server,
        };
        let response = self
            .send(server, request, listener)
            .await
            .map_err(|failure| self.with_remedy(server, failure))?;
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
        {
            let message = format!("{} answers with a web page. Check the base URL", server.provider.base_url);
            return Err(Failure::new(FailureKind::Fatal, message));
        }
        listener.accepted();

        let decoder = wire::decoder(server.provider.wire, &self.dialect.borrow());
        let bytes = response.bytes_stream().map_err(|error| server::broken("the reply broke off", &error));
        let Decoded { reply, flaw } = wire::decode(decoder, bytes, request, server.silence, listener).await?;
        // Once, it may have been cut short in a way that does not show. Twice, it is this server's way.
        match (flaw, self.last_flaw.replace(flaw)) {
            (Some(flaw), last) if last != Some(flaw) => Err(Failure::new(FailureKind::Malformed, flaw)),
            _ => Ok(reply),
        }
    }

    /// Goes on for as long as refusals, which cost nothing, teach us the server's dialect.
    async fn send(
        &self,
        server: &Server,
        request: &Request<'_>,
        listener: &mut dyn Listener,
    ) -> Result<reqwest::Response, Failure> {
        let wire = server.provider.wire;
        let (mut dialect, mut losses) = (self.dialect.borrow().clone(), Vec::new());
        loop {
            let options = self.options(wire, request, &dialect);
            let (path, body) = match wire {
                Wire::Messages => ("/v1/messages", body(&options, messages::content(request, &dialect))),
                Wire::Responses => ("/responses", body(&options, responses::content(request))),
                Wire::Chat => ("/chat/completions", body(&options, chat::content(request, &dialect))),
            };
            match server.send(path, Some(body)).await {
                Err(failure) if failure.kind == FailureKind::Refused => {
                    losses.extend(dialect.learn(wire, &options, &failure.message).ok_or(failure)?.loss);
                }
                Err(failure) => return Err(failure),
                // Only now is it sure that the refusals meant what they seemed to.
                Ok(response) => {
                    self.dialect.replace(dialect);
                    losses.iter().for_each(|loss| listener.warn(&format!("{} {loss}", self.model)));
                    return Ok(response);
                }
            }
        }
    }

    fn options(&self, wire: Wire, request: &Request, dialect: &Dialect) -> Map<String, Value> {
        let own = match wire {
            Wire::Messages => messages::options(request, &self.facts),
            Wire::Responses => responses::options(request, &self.facts),
            Wire::Chat => chat::options(request),
        };
        let mut options =
            Map::from_iter([("model".into(), self.model.id.as_str().into()), ("stream".into(), true.into())]);
        if let Value::Object(own) = own {
            options.extend(own);
        }

        dialect.adjust(&mut options);
        options
    }

    fn with_remedy(&self, server: &Server, failure: Failure) -> Failure {
        let needs_responses = failure.kind == FailureKind::Refused
            && server.provider.wire == Wire::Chat
            && self.facts.id.starts_with("gpt-")
            && failure.message.contains("reasoning");
        let remedy = if failure.refuses_key() && !matches!(failure.kind, FailureKind::Outage { .. }) {
            server.remedy_for_key()
        } else if needs_responses {
            format!("Use openai:{}, which speaks the Responses API", self.model.id)
        } else {
            return failure;
        };
        Failure { kind: FailureKind::Fatal, message: format!("{}. {remedy}", failure.message), ..failure }
    }
}

fn body(options: &Map<String, Value>, content: impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct RequestBody<'a, C> {
        #[serde(flatten)]
        options: &'a Map<String, Value>,
        #[serde(flatten)]
        content: C,
    }
    let mut bytes = Vec::with_capacity(16 << 10);
    let _ = serde_json::to_writer(&mut bytes, &RequestBody { options, content });
    bytes
}
