//! Pointing the real Claude Code, Codex and opencode at the scripted model.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use super::Project;

impl Project {
    /// A script has installed them in `TEAM_AGENTS_BIN`. Call it only where loopback is all there is to reach.
    pub fn with_real_agents(self) -> Self {
        self.server.state.is_strict.store(false, SeqCst);
        let url = self.server.url() + "/v1";
        let provider =
            format!("name = 'mock'\nbase_url = '{url}'\nwire_api = 'responses'\nenv_key = 'DUMMY'");
        self.write(
            "../home/.codex/config.toml",
            format!("model = 'mock'\nmodel_provider = 'mock'\n[model_providers.mock]\n{provider}"),
        );
        let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": "dummy"}, "models": {"mock": {}}});
        let programs = std::env::var("TEAM_AGENTS_BIN").expect("run this through its script in scripts/");
        let path = format!("{programs}:{}", self.env["PATH"]);
        (self.env("PATH", &path).env("DUMMY", "dummy"))
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("OPENCODE_DISABLE_MODELS_FETCH", "1")
            .env(
                "OPENCODE_CONFIG_CONTENT",
                &json!({"model": "mock/mock", "provider": {"mock": provider}}).to_string(),
            )
    }
}
