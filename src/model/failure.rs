//! Why a request failed, sorted by what can be done about it.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::text;

#[derive(Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// If this was the status of an HTTP answer.
    pub(super) status: Option<StatusCode>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The request never arrived.
    Unreachable,
    /// The connection ended before the reply did.
    Dropped,
    /// We hung up, because nothing came.
    Silent,
    /// We hung up, because the reply went past its limit.
    Overrun,
    /// The reply makes no sense, or ends in an error that we do not know.
    Malformed,
    /// The provider cannot serve it now, and may say for how long.
    Outage { wait: Option<Duration> },
    /// The conversation does not fit the model's window.
    Overflow,
    /// The provider no longer accepts the thinking that was sent back.
    StaleThinking,
    /// It objects to the request, for a reason that may be its length.
    Refused,
    /// Another try would fail too.
    Fatal,
}

const OVERFLOW: [&str; 15] = [
    "prompt is too long",
    "input is too long",
    "context_length_exceeded",
    "maximum context length",
    "maximum prompt length",
    "context length is only",
    "than the context length",
    "than the model's context length",
    "exceed context limit",
    "exceeds the available context size",
    "exceeds the maximum number of tokens allowed",
    "exceeds the context window",
    "context window exceeds limit",
    "exceeded model token limit",
    "request_too_large",
];
const SPENT: [&str; 13] = [
    "credits are depleted",
    "spending cap",
    "insufficient_quota",
    "billing_not_active",
    "billing_error",
    "credit_balance_exhausted",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
    "spend_limit_exceeded",
    "enforced_spend_limit_reached",
    "specified api usage limits",
    "budget_exceeded",
];
const BLOCKED: [&str; 8] = [
    "was flagged",
    "policy_violation",
    "cyber_policy",
    "bio_policy",
    "data_residency_mismatch",
    "content_filter",
    "content filtering policy",
    "invalid_prompt",
];
/// One request is larger than what the account may send in a minute, or it may send nothing.
const NEVER_FITS: [&str; 2] = ["request too large for", "limit: 0,"];
const STALE_THINKING: [&str; 4] = [
    "bound to a different conversation",
    "invalid `signature`",
    "invalid_encrypted_content",
    "for 'role:assistant' the following must be satisfied",
];
/// Errors inside a stream have no status, only words.
const PASSING: [&str; 7] =
    ["overloaded", "server_error", "api_error", "rate_limit", "timeout", "unavailable", "slow_down"];
const PERMANENT: [&str; 3] = ["authentication_error", "permission_error", "not_found_error"];
const MAX_TOKENS_NAMES: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), status: None }
    }

    pub(super) fn end_of_window() -> Self {
        Self::new(FailureKind::Overflow, "the reply reached the end of the window")
    }

    pub(super) fn from_status(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let code = status.as_u16();
        let outage = FailureKind::Outage { wait: retry_after(headers) };
        let kind = match (header(headers, "x-should-retry"), kind_of_status(code)) {
            (Some("true"), _) | (None, FailureKind::Outage { .. }) => outage,
            (Some(_), FailureKind::Outage { .. }) => FailureKind::Fatal,
            (_, kind) => kind,
        };
        let hint = match code {
            404 => ". Check the model's id and the base URL",
            300..=399 => ". Use the address that it redirects to as the base URL",
            _ => "",
        };
        let message = format!("HTTP {code}: {}{hint}", provider_message(body));
        Self { kind, message, status: Some(status) }.with_words_of(body)
    }

    /// An error that arrived after HTTP 200.
    pub(super) fn from_event(error: &Value) -> Self {
        let body = error.to_string();
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.to_lowercase().contains(phrase));
        let kind = match code {
            Some(code @ 400..600) => kind_of_status(code as u16),
            _ if says(&PERMANENT) => FailureKind::Fatal,
            _ if says(&["invalid_request_error"]) => FailureKind::Refused,
            _ if says(&PASSING) => FailureKind::Outage { wait: None },
            _ => FailureKind::Malformed,
        };
        Self::new(kind, provider_message(&body)).with_words_of(&body)
    }

    /// Gateways change the status, so what the body says counts for more.
    fn with_words_of(self, body: &str) -> Self {
        let body = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        let (kind, remedy) = if says(&SPENT) || self.status == Some(StatusCode::PAYMENT_REQUIRED) {
            (FailureKind::Fatal, ". The account's quota or credit is spent")
        } else if says(&OVERFLOW) {
            (FailureKind::Overflow, "")
        } else if says(&BLOCKED) {
            (
                FailureKind::Fatal,
                ". The provider's policy blocks this conversation; `restart --fresh` starts another",
            )
        } else if says(&NEVER_FITS) {
            (
                FailureKind::Fatal,
                ". It can never fit this account's rate limit. Lower context_tokens, or use another model",
            )
        } else if says(&STALE_THINKING) {
            (FailureKind::StaleThinking, "")
        } else if says(&["anthropic-workspace-id"]) {
            (
                FailureKind::Fatal,
                ". Set ANTHROPIC_CUSTOM_HEADERS='anthropic-workspace-id: ID', or the provider's `headers`, or use a key of one workspace",
            )
        } else if says(&["tool_use_failed"]) {
            (FailureKind::Malformed, "")
        } else if says(&["--jinja"]) {
            (FailureKind::Fatal, "")
        } else {
            return self;
        };
        Self::new(kind, self.message + remedy)
    }

    pub fn refuses_key(&self) -> bool {
        // Gemini says so with a 400.
        matches!(self.status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
            || (self.kind == FailureKind::Refused && self.message.contains("API key"))
    }

    /// A lower limit on the reply's tokens that may be accepted. No provider has a code for that.
    pub fn lower_max_tokens(&self, sent: u64) -> Option<u64> {
        let number_after = |word: &str| {
            self.message.split_once(word)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        let names_it = sent > 4096 && MAX_TOKENS_NAMES.iter().any(|name| self.message.contains(name));
        match self.kind {
            FailureKind::Refused | FailureKind::Fatal if names_it => Some(sent / 2),
            FailureKind::Overflow if names_it && self.message.contains("too large") => Some(sent / 2),
            // A rate limit may count the reply before it is written.
            FailureKind::Fatal => {
                let prompt = number_after("Requested ")?.checked_sub(sent)?;
                Some(number_after("Limit ")?.checked_sub(prompt)? / 2)
                    .filter(|lower| (1000..sent).contains(lower))
            }
            _ => None,
        }
    }

    pub fn is_about_images(&self) -> bool {
        let message = self.message.to_lowercase();
        self.kind == FailureKind::Refused
            && ["image", "multimodal", "vision", "content must be a string"]
                .iter()
                .any(|word| message.contains(word))
    }

    pub fn is_of_connection(&self) -> bool {
        matches!(self.kind, FailureKind::Unreachable | FailureKind::Dropped | FailureKind::Silent)
    }

    /// Whether something in between gave up on the model, which may have been at work.
    pub fn is_from_gateway(&self) -> bool {
        self.status.is_some_and(|status| matches!(status.as_u16(), 408 | 502 | 504 | 524))
    }
}

fn kind_of_status(code: u16) -> FailureKind {
    match code {
        400 | 413 | 422 => FailureKind::Refused,
        408 | 409 | 429 | 500.. => FailureKind::Outage { wait: None },
        _ => FailureKind::Fatal,
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str, per_second| {
        Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? / per_second).ok()
    };
    // By the server's clock, since ours may be wrong.
    let now = || header(headers, "date").and_then(http_date).unwrap_or_else(Timestamp::now);
    let until = |text| Duration::try_from(http_date(text)?.duration_since(now())).ok();
    let precise = header(headers, "retry-after-ms").and_then(|text| seconds(text, 1000.0));
    let plain = || header(headers, "retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)));
    precise.or_else(plain).filter(|wait| !wait.is_zero()).map(|wait| wait.min(LONGEST_WAIT))
}

/// A date in any of the three forms that HTTP allows.
fn http_date(text: &str) -> Option<Timestamp> {
    const FORMS: [&str; 3] =
        ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"];
    let parsed = FORMS.iter().find_map(|form| jiff::fmt::strtime::parse(form, text.trim()).ok())?;
    Offset::UTC.to_timestamp(parsed.to_datetime().ok()?).ok()
}

/// With the parameter that it names, and the error of the provider behind a gateway.
fn provider_message(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let outer = json.get(0).unwrap_or(&json);
    let error = outer.get("error").unwrap_or(outer);
    let said = error["message"].as_str().or(error.as_str()).unwrap_or(body);
    let mut message = text::one_line(said, 600).trim_end_matches('.').to_owned();
    if let Some(parameter) = error["param"].as_str().filter(|name| *name != "None" && !message.contains(name))
    {
        message += &format!(" ({})", text::one_line(parameter, 80));
    }
    let upstream = match &error["metadata"]["raw"] {
        Value::Null => return message,
        Value::String(raw) => provider_message(raw),
        raw => provider_message(&raw.to_string()),
    };
    let name = error["metadata"]["provider_name"].as_str().unwrap_or("the provider");
    text::one_line(&format!("{message}; {name} said: {upstream}"), 1200)
}

/// How long to wait after this many failures in a row. The jitter keeps members apart.
pub fn backoff(failures: u32) -> Duration {
    let seconds = (0.25 * 2f64.powi(failures.min(10) as i32)).min(30.0);
    Duration::from_secs_f64(seconds * (0.75 + 0.25 * fastrand::f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(code: u16, body: &str) -> Failure {
        Failure::from_status(StatusCode::from_u16(code).unwrap(), &HeaderMap::new(), body)
    }

    #[test]
    fn the_status_decides_what_no_words_do() {
        assert!(answer(403, "no").refuses_key());
        assert_eq!(answer(422, "no").kind, FailureKind::Refused);
        assert_eq!(answer(404, "no").kind, FailureKind::Fatal);
        assert!(!Failure::new(FailureKind::Fatal, "HTTP 401: no").refuses_key());
    }

    #[test]
    fn only_a_lasting_failure_refuses_max_tokens() {
        let lower = |code, body| answer(code, body).lower_max_tokens(32_000);
        assert_eq!(lower(400, "max_tokens is too large"), Some(16_000));
        assert_eq!(
            lower(400, "'max_tokens' is too large. The maximum context length is 16384"),
            Some(16_000)
        );
        assert_eq!(lower(413, "Request too large for model m: Limit 8000, Requested 34400"), Some(2800));
        assert_eq!(lower(413, "Request too large for model m: Limit 8000, Requested 44400"), None);
        assert_eq!(lower(429, "lower max_tokens"), None);
    }

    #[test]
    fn every_form_of_http_date_is_read() {
        for text in
            ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"]
        {
            assert_eq!(http_date(text).map(Timestamp::as_second), Some(784_111_777), "{text}");
        }
    }

    #[test]
    fn a_date_to_wait_for_is_by_the_servers_clock() {
        let dates =
            [("date", "Sun, 06 Nov 1994 08:49:37 GMT"), ("retry-after", "Sun, 06 Nov 1994 08:49:47 GMT")];
        let headers = dates.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        assert_eq!(retry_after(&HeaderMap::from_iter(headers)), Some(Duration::from_secs(10)));
    }
}
