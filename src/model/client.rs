//! One request to one model, over HTTP or from a script.

use std::cell::OnceCell;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use anyhow::Result;
use futures_util::TryStreamExt;
use reqwest::header::CONTENT_TYPE;
use reqwest::header::HeaderValue;
use serde::Serialize;
use serde_json::Map;
use serde_json::Value;

use crate::config::Key;
use crate::config::Keys;
use crate::config::ModelId;
use crate::config::Provider;
use crate::config::Settings;
use crate::config::Wire;
use crate::model::Failure;
use crate::model::Listener;
use crate::model::Reply;
use crate::model::Request;
use crate::model::Script;
use crate::model::catalog::Facts;
use crate::model::wire;
use crate::model::wire::chat;
use crate::model::wire::messages;
use crate::model::wire::responses;

/// Options that a compatible server may not know. One that is refused by name is left out from then on.
const OPTIONAL: [&str; 7] = [
    "max_completion_tokens",
    "stream_options",
    "prompt_cache_key",
    "reasoning_effort",
    "reasoning",
    "output_config",
    "cache_control",
];

pub struct Client {
    pub model: ModelId,
    pub facts: Facts,
    source: Source,
}

enum Source {
    Server(Server),
    Script(Script),
}

pub(super) struct Server {
    pub provider: Provider,
    key: Option<Key>,
    silence: Duration,
    /// Built on first use: loading the CAs takes time and memory.
    http: OnceCell<reqwest::Client>,
    refused: RefCell<BTreeSet<&'static str>>,
}

/// An HTTP client for `url`. Loopback goes through no proxy, and plain HTTP loads no CAs.
pub fn http_client(url: &str) -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far smaller than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let url = reqwest::Url::parse(url).ok();
    let host = url.as_ref().and_then(|url| url.host_str()).unwrap_or_default().trim_matches(['[', ']']);
    let is_local = |ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified();
    // A redirect would carry the key to an address that nobody chose.
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("team-lead/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5))
        .pool_idle_timeout(None);
    if host == "localhost" || host.parse().is_ok_and(is_local) {
        builder = builder.no_proxy();
    }
    if url.is_some_and(|url| url.scheme() == "http") { builder.tls_certs_only([]) } else { builder }
}

impl Client {
    /// A script's path is taken from `root`.
    pub fn new(model: ModelId, settings: &Settings, keys: &Keys, root: &Path) -> Result<Self> {
        let source = match settings.providers.get(&model.provider) {
            None => Source::Script(Script::read(&root.join(&model.id))?),
            Some(provider) => Source::Server(Server {
                provider: provider.clone(),
                key: keys.get(&model.provider).cloned(),
                silence: settings.stream_timeout.0,
                http: OnceCell::new(),
                // Ollama ignores this one without a word.
                refused: RefCell::new(
                    model.is_ollama().then_some("max_completion_tokens").into_iter().collect(),
                ),
            }),
        };
        Ok(Self { facts: Facts::of(&model, settings), model, source })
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

    /// Whose replies can be sent back to this client.
    pub fn origin(&self) -> String {
        format!("{} {:?}", self.model.provider, self.server().map(|server| server.provider.wire))
    }

    /// Makes one attempt. Dropping the future cancels the request.
    pub async fn complete(
        &self,
        request: &Request<'_>,
        listener: &mut dyn Listener,
    ) -> Result<Reply, Failure> {
        let server = match &self.source {
            Source::Script(script) => return Ok(script.reply(request.conversation, listener).await),
            Source::Server(server) => server,
        };
        let wire = server.provider.wire;
        let response = loop {
            let options = self.options(server, request);
            let offered: Vec<_> = OPTIONAL.into_iter().filter(|name| options.contains_key(*name)).collect();
            let (path, body) = match wire {
                Wire::Messages => ("/v1/messages", body(options, messages::content(request))),
                Wire::Responses => ("/responses", body(options, responses::content(request))),
                Wire::Chat => ("/chat/completions", body(options, chat::content(request))),
            };
            match server.send(path, Some(body)).await {
                Err(failure) if failure.is_bad_request() => {
                    let words = || failure.message().split(|c: char| !c.is_alphanumeric() && c != '_');
                    let Some(refused) = offered.into_iter().find(|name| words().any(|word| word == *name))
                    else {
                        return Err(self.with_hint(wire, failure));
                    };
                    server.refused.borrow_mut().insert(refused);
                }
                other => break other?,
            }
        };
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
        {
            return Err(Failure::fatal(format!(
                "{} answers with a web page. Check the base URL",
                server.provider.base_url
            )));
        }
        let bytes = response.bytes_stream().map_err(|error| cause(&error));
        wire::decode(wire, &self.model.id, bytes, request.conversation, listener).await
    }

    fn options(&self, server: &Server, request: &Request) -> Map<String, Value> {
        let own = match server.provider.wire {
            Wire::Messages => messages::options(request, &self.facts),
            Wire::Responses => responses::options(request, &self.facts),
            Wire::Chat => chat::options(request, &self.facts),
        };
        let mut options =
            Map::from_iter([("model".into(), self.model.id.as_str().into()), ("stream".into(), true.into())]);
        if let Value::Object(own) = own {
            options.extend(own);
        }
        for refused in server.refused.borrow().iter() {
            let removed = options.shift_remove(*refused);
            if *refused == "max_completion_tokens"
                && let Some(limit) = removed
            {
                options.insert("max_tokens".into(), limit);
            }
        }
        options
    }

    fn with_hint(&self, wire: Wire, mut failure: Failure) -> Failure {
        if let Failure::Fatal { message, .. } = &mut failure
            && wire == Wire::Chat
            && self.facts.id.starts_with("gpt-")
            && message.contains("reasoning")
        {
            *message += &format!(". Use openai:{}, which speaks the Responses API", self.model.id);
        }
        failure
    }
}

fn body(options: Map<String, Value>, content: impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct RequestBody<C> {
        #[serde(flatten)]
        options: Map<String, Value>,
        #[serde(flatten)]
        content: C,
    }
    let mut bytes = Vec::with_capacity(16 << 10);
    let _ = serde_json::to_writer(&mut bytes, &RequestBody { options, content });
    bytes
}

impl Server {
    /// Posts `body` to `path` under the base URL, or with no body gets it.
    pub async fn send(&self, path: &str, body: Option<Vec<u8>>) -> Result<reqwest::Response, Failure> {
        self.send_to(&format!("{}{path}", self.provider.base_url.trim_end_matches('/')), body).await
    }

    pub async fn send_to(&self, url: &str, body: Option<Vec<u8>>) -> Result<reqwest::Response, Failure> {
        let request = self.prepare(url, body).map_err(|error| Failure::fatal(format!("{error:#}")))?;
        // A server may close a kept connection just as we use it. That is no outage.
        let spare = request.try_clone();
        let sent = match (request.send().await, spare) {
            (Err(error), Some(spare)) if !error.is_connect() && !error.is_timeout() => spare.send().await,
            (sent, _) => sent,
        };
        let mut response =
            sent.map_err(|error| Failure::Unreachable(format!("cannot reach {url}: {}", cause(&error))))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let text = read_some(&mut response).await;
        Err(Failure::from_status(response.status(), response.headers(), &text))
    }

    fn prepare(&self, url: &str, body: Option<Vec<u8>>) -> Result<reqwest::RequestBuilder> {
        let http = match self.http.get() {
            Some(http) => http,
            None => {
                let built = http_client(url).read_timeout(self.silence).build();
                let built = built.context("cannot set up HTTPS; install your system's CA certificates")?;
                self.http.get_or_init(|| built)
            }
        };
        let mut request = match body {
            Some(body) => http.post(url).header(CONTENT_TYPE, "application/json").body(body),
            None => http.get(url),
        };
        let is_anthropic = self.provider.wire == Wire::Messages;
        if is_anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        let Some(Key { secret, variable }) = &self.key else { return Ok(request) };
        let value = HeaderValue::from_str(secret).ok().filter(|_| secret.is_ascii());
        let value =
            value.with_context(|| format!("{variable} holds characters that no key has; set it again"))?;
        Ok(if is_anthropic && !variable.ends_with("AUTH_TOKEN") {
            request.header("x-api-key", value)
        } else {
            request.bearer_auth(secret)
        })
    }
}

/// The start of a body that is not a stream.
pub(super) async fn read_some(response: &mut reqwest::Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < 1 << 20
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// reqwest's own message says only that the request failed.
fn cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "it fell silent".into();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
