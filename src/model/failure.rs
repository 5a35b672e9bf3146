//! Why a request failed, sorted by what can be done about it.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::text;

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// Nothing answered.
    Unreachable(String),
    /// Worth another try, after `wait` if the provider named one.
    Transient { message: String, wait: Option<Duration>, status: Option<StatusCode> },
    /// The conversation does not fit the model's window.
    Overflow(String),
    /// The provider no longer accepts the thinking that was sent back.
    StaleThinking(String),
    /// Another try would fail too. `status` is there if this was the status of an HTTP answer.
    Fatal { message: String, status: Option<StatusCode> },
}

const OVERFLOW: [&str; 8] = [
    "prompt is too long",
    "context_length_exceeded",
    "maximum context length",
    "exceed context limit",
    "exceeds the available context size",
    "exceeds the maximum number of tokens allowed",
    "exceeds the context window",
    "request_too_large",
];
const SPENT: [&str; 5] = [
    "insufficient_quota",
    "billing_not_active",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "enforced_spend_limit_reached",
];
const STALE_THINKING: [&str; 3] =
    ["bound to a different conversation", "invalid `signature`", "invalid_encrypted_content"];
/// Errors inside a stream have no status, only a type.
const PERMANENT: [&str; 6] = [
    "invalid_request_error",
    "authentication_error",
    "permission_error",
    "billing_error",
    "not_found_error",
    "invalid_prompt",
];
const MAX_TOKENS_NAMES: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

impl Failure {
    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self::Transient { message: message.into(), wait: None, status: None }
    }

    pub fn fatal(message: impl Into<String>) -> Self {
        Self::Fatal { message: message.into(), status: None }
    }

    pub(super) fn from_status(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let code = status.as_u16();
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let retry = match header("x-should-retry") {
            Some("true") => true,
            Some("false") => false,
            _ => matches!(code, 408 | 409 | 429 | 500..),
        };
        let seconds = |text: &str, per_second| {
            Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? / per_second).ok()
        };
        let until = |text| Duration::try_from(http_date(text)?.duration_since(Timestamp::now())).ok();
        let wait = header("retry-after-ms").and_then(|text| seconds(text, 1000.0));
        let wait = wait
            .or_else(|| header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text))));
        let hint = match code {
            401 | 403 => ". Check the provider's key",
            404 => ". Check the model's id and the base URL",
            300..=399 => ". Use the address that it redirects to as the base URL",
            _ => "",
        };
        let message = format!("HTTP {code}: {}{hint}", provider_message(body));
        match Self::classify(body, message, retry) {
            Self::Transient { message, .. } => Self::Transient {
                message,
                wait: wait.map(|wait| wait.min(LONGEST_WAIT)),
                status: Some(status),
            },
            Self::Fatal { message, .. } if status == StatusCode::PAYLOAD_TOO_LARGE => Self::Overflow(message),
            Self::Fatal { message, .. } => Self::Fatal { message, status: Some(status) },
            other => other,
        }
    }

    /// An error that arrived after HTTP 200.
    pub(super) fn from_event(error: &Value) -> Self {
        let body = error.to_string();
        let refused = matches!(error["code"].as_u64(), Some(400..=407));
        let permanent =
            refused || PERMANENT.iter().any(|kind| error["type"] == *kind || error["code"] == *kind);
        Self::classify(&body, provider_message(&body), !permanent)
    }

    fn classify(body: &str, message: String, retry: bool) -> Self {
        let body = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        if says(&SPENT) {
            Self::fatal(format!("{message}. The account's quota or credit is spent"))
        } else if says(&OVERFLOW) {
            Self::Overflow(message)
        } else if says(&STALE_THINKING) {
            Self::StaleThinking(message)
        } else if retry && !says(&["--jinja"]) {
            Self::transient(message)
        } else {
            Self::fatal(message)
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Unreachable(message)
            | Self::Transient { message, .. }
            | Self::Overflow(message)
            | Self::StaleThinking(message)
            | Self::Fatal { message, .. } => message,
        }
    }

    pub fn refuses_key(&self) -> bool {
        let (Self::Fatal { status, .. } | Self::Transient { status, .. }) = self else { return false };
        matches!(*status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }

    /// Whether a lower limit on the reply's tokens may be accepted. No provider has a code for that.
    pub fn refuses_max_tokens(&self) -> bool {
        matches!(self, Self::Fatal { message, .. } if MAX_TOKENS_NAMES.iter().any(|name| message.contains(name)))
    }

    /// Whether the server objects to something in the request's body.
    pub(super) fn is_bad_request(&self) -> bool {
        let Self::Fatal { status, .. } = self else { return false };
        matches!(*status, Some(StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY))
    }
}

/// A date in any of the three forms that HTTP allows.
fn http_date(text: &str) -> Option<Timestamp> {
    const FORMS: [&str; 3] =
        ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"];
    let parsed = FORMS.iter().find_map(|form| jiff::fmt::strtime::parse(form, text.trim()).ok())?;
    Offset::UTC.to_timestamp(parsed.to_datetime().ok()?).ok()
}

fn provider_message(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let places = ["/error/message", "/0/error/message", "/message", "/error"];
    let message = places.iter().find_map(|place| json.pointer(place)?.as_str());
    text::one_line(message.unwrap_or(body), 600).trim_end_matches('.').to_owned()
}

/// How long to wait after this many failures in a row. The jitter keeps members apart.
pub fn backoff(failures: u32) -> Duration {
    let seconds = (0.25 * 2f64.powi(failures.min(10) as i32)).min(30.0);
    Duration::from_secs_f64(seconds * (0.75 + 0.25 * fastrand::f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: StatusCode, body: &str) -> Failure {
        Failure::from_status(status, &HeaderMap::new(), body)
    }

    #[test]
    fn the_status_decides_and_not_the_wording() {
        assert!(answer(StatusCode::FORBIDDEN, "no").refuses_key());
        assert!(answer(StatusCode::UNPROCESSABLE_ENTITY, "no").is_bad_request());
        assert!(!answer(StatusCode::NOT_FOUND, "no").is_bad_request());
        assert!(!Failure::fatal("HTTP 401: no").refuses_key());
    }

    #[test]
    fn only_a_lasting_failure_refuses_max_tokens() {
        assert!(answer(StatusCode::BAD_REQUEST, "max_tokens is too large").refuses_max_tokens());
        assert!(!answer(StatusCode::TOO_MANY_REQUESTS, "lower max_tokens").refuses_max_tokens());
    }

    #[test]
    fn every_form_of_http_date_is_read() {
        for text in
            ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"]
        {
            assert_eq!(http_date(text).map(Timestamp::as_second), Some(784_111_777), "{text}");
        }
    }
}
