//! How opencode is started, and the names of its tools.

use serde_json::{Map, Value, json};

use super::Start;
use super::tool_calls::CallReport;
use crate::agent::harness::Assignment;
use crate::agent::harness::rpc::{GatewayAccess, Setup, ToolCall};
use crate::model::catalog::Api;

const PROVIDER: &str = "hankweave";
/// It asks for no more in one reply, whatever the model allows, but for a budget for thinking.
pub const MAX_OUTPUT_TOKENS: u64 = 32_000;

/// Otherwise it would fetch things, or read settings and instructions that an agent can write.
const SWITCHES: &str = "DISABLE_AUTOUPDATE DISABLE_LSP_DOWNLOAD DISABLE_PROJECT_CONFIG \
    DISABLE_CLAUDE_CODE DISABLE_EXTERNAL_SKILLS";
/// A login may need its list of models and its plugins.
const SWITCHES_WITH_A_KEY: &str = "DISABLE_MODELS_FETCH DISABLE_DEFAULT_PLUGINS PURE";
const THINKING_LEVELS: &str = "none minimal low medium high xhigh max";

pub fn start(setup: &Setup<'_>) -> Start {
    let Setup { job, gateway, folder, scratch, .. } = setup;
    let provider = if gateway.is_some() { PROVIDER } else { &job.model.provider.id };
    let model = format!("{provider}/{}", job.model.id);
    let permission = permissions(job);
    let mut config = json!({
        "model": model,
        "permission": permission,
        "default_agent": "build",
        // A title costs a request.
        "agent": {"title": {"disable": true}, "build": {"permission": permission}},
        "compaction": {"auto": job.auto_compact},
        "share": "disabled",
        "snapshot": false,
        // These run programs unasked.
        "formatter": false,
        "lsp": false,
        "experimental": {"continue_loop_on_deny": true},
    });
    let mut env = setup.env.clone();
    let mut switches: Vec<_> = SWITCHES.split(' ').collect();
    if let Some(gateway) = gateway {
        config["enabled_providers"] = json!([PROVIDER]);
        config["provider"] = json!({PROVIDER: provider_behind(gateway, job)});
        switches.extend(SWITCHES_WITH_A_KEY.split(' '));
    }
    switches.iter().for_each(|name| env.set(format!("OPENCODE_{name}"), "1"));
    env.set("OPENCODE_CONFIG_CONTENT", config.to_string());
    // It also serves HTTP on loopback, where any user of the machine could have it run a command.
    env.set("OPENCODE_SERVER_PASSWORD", uuid::Uuid::new_v4().simple().to_string());
    env.set("OPENCODE_DB", folder.join("opencode.db"));
    // Its commands inherit these, so they are moved only where the usual folders cannot be written.
    if job.sandbox.policy().is_some() {
        for kind in ["DATA", "STATE", "CACHE", "CONFIG"] {
            env.set(format!("XDG_{kind}_HOME"), scratch.join(kind.to_lowercase()));
        }
    }
    Start { args: vec!["acp".into()], env, model_names: vec![model] }
}

/// Of two rules that match, the later holds.
fn permissions(job: &Assignment) -> Value {
    let fetch = if job.toolset.picks("WebFetch") { "ask" } else { "deny" };
    let asked = ["*", "bash", "read", "edit", "grep", "glob"].map(|tool| (tool, "ask"));
    // A subagent's questions never reach the client, so it would wait for ever.
    let hidden = ["task", "question", "skill", "websearch"].map(|tool| (tool, "deny"));
    // The call is asked about anyway, and the loop guard is ours.
    let spared = ["external_directory", "doom_loop", "todowrite"].map(|rule| (rule, "allow"));
    let all = asked.into_iter().chain(hidden).chain(spared).chain([("webfetch", fetch)]);
    all.map(|(name, action)| (name.into(), action.into())).collect::<Map<_, _>>().into()
}

fn provider_behind(GatewayAccess { url, key }: &GatewayAccess, job: &Assignment) -> Value {
    let model = &job.model;
    let (package, path) = match model.provider.api {
        Api::Anthropic | Api::Bedrock => ("anthropic", "/v1"),
        Api::Gemini => ("google", "/v1beta"),
        Api::OpenaiResponses => ("openai", ""),
        Api::OpenaiChat => ("openai-compatible", ""),
    };
    let inputs: &[_] = if model.attachment { &["text", "image"] } else { &["text"] };
    // It would start on the lowest level, which for some models is no thinking at all.
    let levels = THINKING_LEVELS.split(' ').map(|level| (level, json!({"disabled": true})));
    let entry = json!({
        "variants": levels.collect::<Value>(),
        "limit": {"context": model.context_limit, "output": model.output_limit},
        "reasoning": model.reasoning,
        "modalities": {"input": inputs, "output": ["text"]},
    });
    json!({
        "npm": format!("@ai-sdk/{package}"),
        "options": {"baseURL": format!("{url}{path}"), "apiKey": key},
        "models": {&model.id: entry},
    })
}

/// A call's first title is its tool's name.
pub fn describe(report: &CallReport) -> ToolCall {
    let mut call = report.call();
    match &*report.first_title {
        "todowrite" => call = ToolCall::of(&report.id, "TodoWrite", report.input.clone().into()),
        "glob" => call.actions[0].tool = "Glob".into(),
        _ => {}
    }
    call
}
