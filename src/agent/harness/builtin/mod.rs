//! The built-in agent: our own loop over `llm` and `tools`.

mod agent;
mod compaction;
mod economy_filter;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod images;
mod messages;
mod nested;
mod prompt;
mod recorder;
mod request;
mod script;
mod stray_call;
mod summary;
#[cfg(test)]
mod tests;
mod tool_use;
mod transcript;
mod unusable;
mod web_search;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::agent::Agent;
use self::economy_filter::EconomyFilter;
use self::recorder::Recorder;
use self::request::Source;
use self::script::Script;
pub use self::script::check_script;
use self::transcript::{Remembered, Transcript};
use super::gate::Gate;
use super::instructions::Instructions;
use super::log::beside_log;
use super::{Assignment, DataAccess, Harness, Opening, Reporter, Stop};
use crate::agent::economy::Index;
use crate::agent::tools::{Scope, Toolbox};
use crate::model::llm::{Client, Document, Retries, Tool, takes_documents};
use crate::protocol::{End, Fault, FaultKind, Outcome};
use crate::support::blocking::blocking;
use crate::support::process::Supervisor;

/// The most text in one tool result, where the context window is large.
const MAX_RESULT_BYTES: u64 = 50_000;

pub struct Builtin {
    supervisor: Supervisor,
    script_folder: Option<PathBuf>,
    retries: Retries,
    index: Arc<Mutex<Index>>,
    last_conversation: Mutex<Option<Remembered>>,
    last_client: Mutex<Option<Client>>,
}

impl Builtin {
    pub fn live(supervisor: Supervisor) -> Self {
        Self {
            supervisor,
            script_folder: None,
            retries: Retries::default(),
            index: Arc::default(),
            last_conversation: Mutex::default(),
            last_client: Mutex::default(),
        }
    }

    /// Takes the model's replies from files in `folder`, and runs the tools for real.
    pub fn scripted(supervisor: Supervisor, folder: impl Into<PathBuf>) -> Self {
        Self { script_folder: Some(folder.into()), ..Self::live(supervisor) }
    }

    fn toolbox(&self, job: &Assignment) -> Toolbox {
        let mut env = job.env.clone();
        job.toolset.withheld.iter().for_each(|name| env.remove(name));
        let scope = Scope {
            layout: job.layout.clone(),
            env,
            supervisor: self.supervisor.clone(),
            sandbox: job.sandbox.clone(),
            // At about four bytes a token, no result takes over a quarter of a small window.
            max_bytes: job.model.context_limit.clamp(2_000, MAX_RESULT_BYTES) as usize,
            sees_images: job.model.attachment,
            max_document_pages: match takes_documents(&job.model) {
                true => (job.model.context_limit / 3 / Document::TOKENS_PER_PAGE) as u32,
                false => 0,
            },
            context: job.context.clone(),
            toolset: job.toolset.clone(),
            index: self.index.clone(),
        };
        Toolbox::new(scope, beside_log(&job.log, "output"))
    }

    async fn work(
        &self,
        job: &Assignment,
        recorder: &mut Recorder,
        stop: &Stop,
    ) -> Result<(), End> {
        recorder.open_log(&job.log).await?;
        let (job, remembered) = (job.clone(), self.last_conversation.lock().take());
        let (job, instructions, transcript) = blocking(move || {
            let instructions = Instructions::at_start(&job, Instructions::MAX_BYTES);
            let system_prompt = instructions.before(job.system_prompt.as_deref());
            let job = Assignment { system_prompt, ..job };
            Transcript::open(&job, remembered).map(|transcript| (job, instructions, transcript))
        })
        .await?;
        let job = &job;
        for repaired in &transcript.repaired {
            recorder.notice(repaired.to_string()).await;
        }
        recorder.started(job, transcript.session()).await?;
        if let Some(notice) = instructions.notice.filter(|_| job.turn == 0) {
            recorder.notice(notice).await;
        }

        let script_folder = self.script_folder.clone();
        let answered = transcript.turn().map_or(0, |turn| turn.replies);
        let earlier = self.last_client.lock().take();
        let source = off_thread(job, move |job| match script_folder {
            Some(folder) => Script::for_assignment(&folder, job, answered).map(Source::Script),
            None => {
                Client::new(job.model.clone(), &job.env).map(|it| Source::Model(it.after(earlier)))
            }
        })
        .await?;
        if let Source::Model(client) = &source {
            *self.last_client.lock() = Some(client.clone());
        }
        let job = &with_served_window(job, &source, recorder, stop).await;
        let toolbox = &mut self.toolbox(job);
        let connected =
            stop.now.run_until_cancelled(toolbox.connect()).await.ok_or(End::Stopped)?;
        connected.map_err(|error| Fault::new(FaultKind::Setup, format!("{error:#}")))?;
        let mut agent = Agent {
            job,
            stop,
            gate: &Gate::new(job, recorder.reporter(), stop),
            tools: &offered(toolbox),
            economy_filter: EconomyFilter::new(job, transcript.messages()),
            summariser: Default::default(),
            notices: Default::default(),
            retries: self.retries,
            recorder,
            transcript,
            source,
            toolbox,
        };
        let ended = agent.run().await;
        agent.toolbox.close().await;
        if ended.is_ok() {
            *self.last_conversation.lock() = Some(agent.transcript.remember());
        }
        ended
    }
}

impl Harness for Builtin {
    fn run(&self, job: Assignment, reporter: Reporter, stop: Stop) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let mut recorder = Recorder::new(job.model.clone(), reporter);
            let end = self.work(&job, &mut recorder, &stop).await.err().unwrap_or(End::Success);
            recorder.finish(end)
        })
    }
}

pub fn opening(job: &Assignment, data: DataAccess) -> Opening {
    let instructions = Instructions::at_start(job, Instructions::MAX_BYTES);
    let system_prompt = instructions.before(job.system_prompt.as_deref());
    let job = Assignment { system_prompt, ..job.clone() };
    let of_servers = (!job.toolset.servers.is_empty())
        .then(|| "The tools of the MCP servers are added once those have started.".to_owned());
    Opening {
        system: Some(prompt::system_prompt(&job, None, data)),
        tools: offered(&Builtin::live(Supervisor::new("opening")).toolbox(&job)),
        prompt: job.prompt,
        notes: instructions.notice.into_iter().chain(of_servers).collect(),
    }
}

fn offered(toolbox: &Toolbox) -> Vec<Tool> {
    let tools = toolbox.definitions().into_iter().map(|tool| Tool {
        name: tool.name.into(),
        description: tool.description.into(),
        parameters: tool.parameters,
    });
    tools.collect()
}

/// `job`, with the context limit lowered to the window that the server really provides. Result
/// sizes and compaction depend on that limit.
async fn with_served_window(
    job: &Assignment,
    source: &Source,
    recorder: &Recorder,
    stop: &Stop,
) -> Assignment {
    let mut job = job.clone();
    if let Source::Model(client) = source
        && let Some(Some(window)) =
            stop.now.run_until_cancelled(client.served_window(job.idle_timeout)).await
        && window < job.model.context_limit
    {
        Arc::make_mut(&mut job.model).context_limit = window;
        if job.turn == 0 {
            let model = job.model.full_id();
            recorder.notice(format!("Ollama gives {model} a window of {window} tokens")).await;
        }
    }
    job
}

/// Lets `?` end the agent's work with a failure.
impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

fn cannot_write(path: &Path, error: std::io::Error) -> Fault {
    Fault::new(FaultKind::Storage, format!("Cannot write {}: {error}", path.display()))
}

async fn off_thread<T: Send + 'static>(
    job: &Assignment,
    step: impl FnOnce(&Assignment) -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let job = job.clone();
    blocking(move || step(&job)).await
}
