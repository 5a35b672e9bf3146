//! One provider's HTTP server: reaching it with our key, and telling how that failed.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::{Failure, FailureKind};
use crate::config::{Header, Key, Keys, Provider, Wire};
use crate::text::Digest;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that fails sooner than this was dead before we used it.
const STALE_CONNECTION: Duration = Duration::from_secs(1);

pub(super) struct Server {
    pub provider: Provider,
    pub silence: Duration,
    key: Option<Key>,
    headers: Vec<Header>,
    /// Built on first use: loading the CAs takes time and memory.
    http: OnceCell<reqwest::Client>,
    /// Parsed once, since nearly every request goes where the last one went.
    last_url: Cell<Option<reqwest::Url>>,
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
        // It would copy every request for a retry that only HTTP/2 can need.
        .retry(reqwest::retry::never().max_retries_per_request(0))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(None);
    if host == "localhost" || host.parse().is_ok_and(is_local) {
        builder = builder.no_proxy();
    }
    if url.is_some_and(|url| url.scheme() == "http") { builder.tls_certs_only([]) } else { builder }
}

impl Server {
    pub fn new(name: &str, provider: &Provider, keys: &Keys, silence: Duration) -> Self {
        let (key, headers) = (keys.get(name).cloned(), keys.headers(name).to_vec());
        Self {
            provider: provider.clone(),
            silence,
            key,
            headers,
            http: OnceCell::new(),
            last_url: Cell::default(),
        }
    }

    /// The same for all who share a rate limit.
    pub fn account(&self) -> Digest {
        let headers = self.headers.iter().map(|header| &header.value);
        let parts = [&self.provider.base_url].into_iter().chain(self.key.as_ref().map(|key| &key.secret));
        Digest::of(crate::text::join(parts.chain(headers), "\n"))
    }

    /// Posts `body` to `path` under the base URL, or with no body gets it.
    pub async fn send(&self, path: &str, body: Option<Vec<u8>>) -> Result<reqwest::Response, Failure> {
        let url = &self.provider.base_url;
        let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        self.send_to(&format!("{}{path}{query}", base.trim_end_matches('/')), body).await
    }

    pub async fn send_to(&self, url: &str, body: Option<Vec<u8>>) -> Result<reqwest::Response, Failure> {
        let request = self
            .prepare(url, body)
            .map_err(|error| Failure::new(FailureKind::Fatal, format!("{error:#}")))?;
        // A server may close a kept connection just as we use it. That is no outage.
        let (spare, began) = (request.try_clone(), Instant::now());
        let was_stale = |error: &reqwest::Error| {
            !error.is_connect() && !error.is_timeout() && began.elapsed() < STALE_CONNECTION
        };
        let sent = match (request.send().await, spare) {
            (Err(error), Some(spare)) if was_stale(&error) => spare.send().await,
            (sent, _) => sent,
        };
        let mut response = sent.map_err(|error| broken(&format!("cannot reach {url}"), &error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let text = read_some(&mut response).await;
        Err(Failure::from_status(response.status(), response.headers(), &text))
    }

    pub fn remedy_for_key(&self) -> String {
        match &self.key {
            Some(key) => format!("Check {}", key.source()),
            None => "No key was sent; give the provider one".into(),
        }
    }

    fn prepare(&self, url: &str, body: Option<Vec<u8>>) -> Result<reqwest::RequestBuilder> {
        let http = match self.http.get() {
            Some(http) => http,
            None => {
                let built =
                    http_client(url).default_headers(self.headers()?).read_timeout(self.silence).build();
                let built = built.context(
                    "cannot set up HTTPS; install your system's CA certificates, or set SSL_CERT_FILE",
                )?;
                self.http.get_or_init(|| built)
            }
        };
        let url = match self.last_url.take().filter(|last| last.as_str() == url) {
            Some(last) => last,
            None => url.parse().with_context(|| format!("cannot reach {url}; check the base URL"))?,
        };
        self.last_url.set(Some(url.clone()));
        Ok(match body {
            Some(body) => http.post(url).header(CONTENT_TYPE, "application/json").body(body),
            None => http.get(url),
        })
    }

    /// The user's own replace ours.
    fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        let is_anthropic = self.provider.wire == Wire::Messages;
        if is_anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(Key { secret, variable, .. }) = &self.key {
            let (name, value) = if is_anthropic && !variable.ends_with("AUTH_TOKEN") {
                ("x-api-key", secret.clone())
            } else {
                ("authorization", format!("Bearer {secret}"))
            };
            let value = HeaderValue::try_from(value).ok().filter(|_| secret.is_ascii());
            headers.insert(
                name,
                value
                    .with_context(|| format!("{variable} holds characters that no key has; set it again"))?,
            );
        }
        for Header { name, value } in &self.headers {
            headers.insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
        }
        Ok(headers)
    }
}

/// The start of a body that is not a stream.
pub(super) async fn read_some(response: &mut reqwest::Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < 4 << 20
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// reqwest's own message says only that the request failed.
pub(super) fn broken(what: &str, error: &reqwest::Error) -> Failure {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    if cause.contains("certificate") {
        let remedy =
            "If a proxy or a private CA signs it, set SSL_CERT_FILE to a file with that CA's certificate";
        Failure::new(FailureKind::Unreachable, format!("{what}: {cause}. {remedy}"))
    } else if error.is_connect() {
        Failure::new(FailureKind::Unreachable, format!("{what}: {cause}"))
    } else if error.is_timeout() {
        Failure::new(FailureKind::Silent, format!("{what}: it fell silent"))
    } else {
        Failure::new(FailureKind::Dropped, format!("{what}: {cause}"))
    }
}
