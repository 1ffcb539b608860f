//! Any agent that speaks version 1 of the Agent Client Protocol. `docs/reference/other-agents.md`
//! lists the behaviours of Gemini CLI and opencode that this module handles.

mod cut_reply;
mod gemini;
mod opencode;
mod session;
mod tool_calls;
mod usage;

use std::io;

use self::session::AcpSession;
use self::tool_calls::CallReport;
use super::rpc::{Launch, Launcher, Setup, ToolCall};
use crate::hank::harnesses::{AgentName, GEMINI, OPENCODE, Placeholder, Program};
use crate::model::catalog::Api;
use crate::support::process::Environment;

#[derive(Clone, Copy)]
pub enum AcpAgent {
    Gemini,
    Opencode,
    /// Its entry in `agents` is all that is known of it.
    Other,
}

/// What an agent is started with, beside its entry in `agents`.
struct Start {
    args: Vec<String>,
    env: Environment,
    /// The names that the codon's model may have among those that the agent offers. Empty if its
    /// arguments alone choose the model.
    model_names: Vec<String>,
}

impl AcpAgent {
    pub fn named(name: AgentName) -> Self {
        match name.as_str() {
            GEMINI => Self::Gemini,
            OPENCODE => Self::Opencode,
            _ => Self::Other,
        }
    }

    fn describe(self, report: &CallReport) -> ToolCall {
        match self {
            Self::Gemini => gemini::describe(report),
            Self::Opencode => opencode::describe(report),
            Self::Other => report.call(),
        }
    }
}

impl Launcher for AcpAgent {
    fn launch(&self, setup: Setup<'_>) -> io::Result<Launch> {
        let Start { args, env, model_names } = match self {
            Self::Gemini => gemini::start(&setup)?,
            Self::Opencode => opencode::start(&setup),
            Self::Other => start_other(&setup),
        };
        let Program { args: own_args, env: own_env, .. } = setup.program;
        let args = own_args.iter().map(|arg| fill_in(arg, &setup)).chain(args).collect();
        let env = env.with(own_env.iter().map(|(name, value)| (name, fill_in(value, &setup))));
        let dialect = Box::new(AcpSession::new(*self, &setup, model_names));
        Ok(Launch { args, env, dialect })
    }

    fn keeps_conversation_in_folder(&self, program: &Program, has_gateway: bool) -> bool {
        match self {
            Self::Gemini => has_gateway,
            Self::Opencode => true,
            Self::Other => program.uses(Placeholder::StateDir),
        }
    }

    fn reports_each_reply(&self) -> bool {
        false
    }
}

/// The variables of the API's own SDK lead to the gateway, which is enough for many agents.
fn start_other(Setup { job, program, env, gateway, .. }: &Setup<'_>) -> Start {
    let (url, key) = match job.model.provider.api {
        Api::Gemini => ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
        Api::OpenaiChat | Api::OpenaiResponses => ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
        Api::Anthropic | Api::Bedrock => ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    };
    let to_gateway = gateway.iter().flat_map(|it| [(url, &it.url), (key, &it.key)]);
    let model_names = match program.uses(Placeholder::Model) {
        true => Vec::new(),
        false => vec![job.model.full_id(), job.model.id.clone()],
    };
    Start { args: Vec::new(), env: env.clone().with(to_gateway), model_names }
}

fn fill_in(text: &str, Setup { job, gateway, folder, .. }: &Setup<'_>) -> String {
    let (provider, folder) = (&job.model.provider, folder.to_string_lossy());
    Placeholder::ALL.into_iter().fold(text.to_owned(), |text, placeholder| {
        let value = match placeholder {
            Placeholder::Model => &*job.model.id,
            Placeholder::Provider => &provider.id,
            Placeholder::BaseUrl => gateway.as_ref().map_or(&provider.base_url, |it| &it.url),
            Placeholder::ApiKey => gateway.as_ref().map_or("", |it| &it.key),
            Placeholder::StateDir => &folder,
        };
        text.replace(&placeholder.written(), value)
    })
}
