//! What `strict` keeps from commands: the usual homes of credentials, and most of the environment.

use std::path::PathBuf;

use super::toolchains;
use crate::config::variable;

/// In the home folder.
const HIDDEN: &str = "
    .ssh .gnupg .aws .azure .kube .docker .oci .terraform.d .vault-token .pgpass .my.cnf .s3cfg .boto .git-credentials
    .password-store .pki .mozilla .thunderbird .gem/credentials .composer/auth.json .Xauthority
    .claude.json .claude/.credentials.json .claude/settings.json .claude/projects .codex/auth.json .codex/config.toml
    .codex/sessions .gemini/oauth_creds.json .cache/huggingface/token .cache/huggingface/stored_tokens
    .bash_history .zsh_history .python_history .psql_history .mysql_history .env .envrc snap .var/app";
const HIDDEN_IN_CONFIG: &str = "
    gh hub glab-cli gcloud doctl op rclone sops containers/auth.json git/credentials github-copilot pypoetry/auth.toml
    composer/auth.json google-chrome chromium BraveSoftware microsoft-edge mozilla team-lead/config.toml";
const HIDDEN_IN_DATA: &str = "keyrings kwalletd python_keyring opencode/auth.json fish/fish_history atuin";
/// Programs stop if they cannot read these, so they read as empty. People export keys in a shell's files.
const BLANK: &str = "
    .netrc .npmrc .yarnrc .yarnrc.yml .pypirc .bunfig.toml .bashrc .bash_profile .profile .zshrc .zshenv .zprofile";

/// With a `*` at one end, a pattern.
const PASSED_VARIABLES: &str = "
    HOME USER LOGNAME SHELL LANG LANGUAGE TZ TERM CI CC CXX AR LD CONDA_PREFIX VIRTUAL_ENV NODE_ENV NODE_OPTIONS
    NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO PIP_CERT RUST_BACKTRACE RUSTC_WRAPPER GOROOT GOTOOLCHAIN GOPROXY GONOSUMDB GOPRIVATE
    CGO_ENABLED GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM LC_* SSL_CERT_* GIT_AUTHOR_* GIT_COMMITTER_*
    TEAM_NO_* *PATH *_HOME *_ROOT *_DIR *_DIRS *FLAGS *_VERSION *_TOOLCHAIN *_CA_BUNDLE *_INDEX *_INDEX_URL *_REGISTRY";
const SECRET_WORDS: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "WEBHOOK", "COOKIE"];

fn under(dir: Option<PathBuf>, names: &'static str) -> impl Iterator<Item = PathBuf> {
    names.split_whitespace().filter_map(move |name| Some(dir.as_ref()?.join(name)))
}

pub fn hidden_places() -> impl Iterator<Item = PathBuf> {
    let home = std::env::home_dir();
    // Not every program obeys the variables, so the usual folders count as well.
    let in_both = |name, usual, names| {
        under(variable(name).map(PathBuf::from), names)
            .chain(under(home.as_ref().map(|home| home.join(usual)), names))
    };
    let named = ["KUBECONFIG", "GNUPGHOME", "GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE"];
    in_both("XDG_CONFIG_HOME", ".config", HIDDEN_IN_CONFIG)
        .chain(in_both("XDG_DATA_HOME", ".local/share", HIDDEN_IN_DATA))
        .chain(under(home.clone(), HIDDEN))
        .chain(named.into_iter().filter_map(variable).map(PathBuf::from))
}

/// Each with what is read in its place.
pub fn blank_files() -> impl Iterator<Item = (PathBuf, &'static str)> {
    under(std::env::home_dir(), BLANK).map(|path| (path, "")).chain(toolchains::credentials())
}

/// A secret can have any name, so only what is known to be none is passed on, and what the user lists.
pub fn passes(name: &str, value: &str, listed: &[String]) -> bool {
    let matches = |pattern: &str, name: &str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == pattern,
    };
    let upper = name.to_uppercase();
    let is_known = toolchains::is_home_variable(name)
        || PASSED_VARIABLES.split_whitespace().any(|pattern| matches(pattern, &upper));
    let has_login =
        value.split("://").skip(1).any(|rest| rest.split('/').next().is_some_and(|host| host.contains('@')));
    listed.iter().any(|pattern| matches(pattern, name))
        || (is_known && !has_login && !SECRET_WORDS.iter().any(|word| upper.contains(word)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_variables_that_are_known_or_listed_pass() {
        let passes = |name, value| super::passes(name, value, &["APP_*".into()]);
        for name in
            ["PATH", "JAVA_HOME", "LC_ALL", "RUSTFLAGS", "GOCACHE", "npm_config_registry", "APP_TOKEN"]
        {
            assert!(passes(name, "https://example.org/@scope"), "{name}");
        }
        for name in
            ["GITHUB_TOKEN", "STRIPE_SK", "DATABASE_URL", "SSH_AUTH_SOCK", "SSH_KEY_PATH", "HTTPS_PROXY"]
        {
            assert!(!passes(name, "x"), "{name}");
        }
        assert!(!passes("PIP_INDEX_URL", "https://me:word@example.org/simple"));
    }
}
