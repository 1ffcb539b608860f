//! Runs an agent that speaks JSON-RPC on its standard input and output, one process per prompt.
//! All that Hankweave promises of a harness is kept here; a [`Launcher`] and its [`Dialect`] only
//! translate.

mod call;
mod connection;
mod conversation;
mod dialect;
mod recorder;
mod state_folder;

use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;

use self::call::Call;
pub use self::connection::{Connection, Incoming, RequestId, RpcError};
use self::conversation::Conversation;
pub use self::dialect::{
    Action, Dialect, GatewayAccess, Launch, Launcher, Setup, ToolCall, Update,
};
pub use self::state_folder::CONVERSATION_FILE;
use super::gate::Gate;
use super::instructions::Instructions;
use super::outside::outage::{CallResult, OutsideProgram, run_with_retries};
use super::outside::{gateway_address, storage};
use super::{Assignment, Harness, Opening, Report, Reporter, Stop};
use crate::hank::harnesses::{HarnessKind, Program};
use crate::model::gateway::Gateway;
use crate::protocol::{Fault, FaultKind, Outcome};
use crate::store::resolve;
use crate::support::blocking::blocking;
use crate::support::process::{Child, Command, Environment, Supervisor};
use crate::workspace::sandbox::AgentAccess;

pub struct RpcHarness<L> {
    kind: HarnessKind,
    program: Program,
    launcher: L,
    supervisor: Supervisor,
}

impl<L: Launcher> RpcHarness<L> {
    pub fn new(kind: HarnessKind, program: Program, launcher: L, supervisor: Supervisor) -> Self {
        Self { kind, program, launcher, supervisor }
    }

    async fn start(
        &self,
        job: &Assignment,
        conversation: &Conversation,
        gateway: Option<&Gateway>,
    ) -> Result<(Child, Box<dyn Dialect>), Fault> {
        let mut env = job.env.clone();
        job.toolset.withheld.iter().for_each(|name| env.remove(name));
        let access = gateway.map(|gateway| GatewayAccess {
            url: gateway_address::url(gateway, job),
            key: gateway.stand_in().into(),
        });
        access.iter().for_each(|access| gateway_address::bypass_proxy(&access.url, &mut env));

        let (launcher, program) = (self.launcher.clone(), self.program.clone());
        let (job, conversation) = (job.clone(), conversation.clone());
        let gateway_port = gateway.map(Gateway::port);
        let prepared = blocking(move || {
            let (folder, scratch) =
                (conversation.folder.path(), conversation.folder.open_to_agent()?);
            let Launch { args, env, dialect } = launcher.launch(Setup {
                job: &job,
                program: &program,
                env,
                gateway: access,
                folder,
                scratch: &scratch,
                continues: conversation.record.agent_id.as_deref(),
                reported_cost: conversation.record.reported_cost,
                instructions: conversation.instructions.as_deref(),
            })?;
            let folders = vec![folder.into()];
            let mut needs = AgentAccess { folders, gateway_port, ..AgentAccess::default() };
            let mut path = program.path;
            if job.sandbox.policy().is_some() {
                // A link to the program may lie in a folder that the sandbox hides.
                path = resolve(&path);
                needs.programs = installation(&path, &env);
            }
            let command = Command::new(path, job.layout.workspace(), &env).args(args);
            io::Result::Ok((job.sandbox.confine_agent(command.with_open_stdin(), &needs)?, dialect))
        });
        let started =
            prepared.await.and_then(|(command, it)| Ok((self.supervisor.spawn(command)?, it)));
        started.map_err(|error| {
            let text = format!("cannot start {}: {error}", self.program.path.display());
            Fault::new(FaultKind::Setup, text)
        })
    }
}

impl<L: Launcher> OutsideProgram for RpcHarness<L> {
    /// Not every agent tries a refused request again.
    const QUICK_RETRIES: u32 = 2;

    async fn try_run(
        &self,
        job: &Assignment,
        reporter: &Reporter,
        stop: &Stop,
    ) -> Result<CallResult, Fault> {
        let mut gateway = match job.model.is_on_login {
            true => None,
            false => Some(Gateway::open(&job.model.provider, &job.env, job.idle_timeout).await?),
        };
        let is_in_folder =
            self.launcher.keeps_conversation_in_folder(&self.program, gateway.is_some());
        let (owned, kind) = (job.clone(), self.kind);
        let conversation = blocking(move || Conversation::open(&owned, kind, is_in_folder));
        let conversation = conversation.await.map_err(storage)?;
        if let Some(notice) = conversation.notice.clone().filter(|_| job.turn == 0) {
            reporter.send(Report::Notice(notice)).await;
        }

        let gate = Gate::new(job, reporter.clone(), stop);
        let counts_itself = self.launcher.reports_each_reply();
        let mut call = Call::new(job, reporter, stop, &gate, conversation, counts_itself)
            .await
            .map_err(storage)?;
        loop {
            match self.start(job, call.conversation(), gateway.as_ref()).await {
                Ok((child, dialect)) => call.follow(child, dialect, gateway.as_mut()).await,
                Err(fault) => call.fail(fault),
            }
            if !call.must_restart() {
                return Ok(call.finish(gateway).await);
            }
        }
    }
}

impl<L: Launcher> Harness for RpcHarness<L> {
    fn run(&self, job: Assignment, reporter: Reporter, stop: Stop) -> BoxFuture<'_, Outcome> {
        Box::pin(async move { run_with_retries(self, job, &reporter, &stop).await })
    }
}

pub fn opening(kind: HarnessKind, job: &Assignment) -> Opening {
    let own = format!(
        "{} adds its own system prompt and its own tools, which Hankweave cannot show.",
        kind.title()
    );
    let instructions = Instructions::at_start(job, Instructions::MAX_BYTES);
    Opening {
        system: instructions.before(job.system_prompt.as_deref()),
        prompt: job.prompt.clone(),
        tools: Vec::new(),
        notes: [own].into_iter().chain(instructions.notice).collect(),
    }
}

/// What a sandbox must let it read to start: a program from npm is a script among its packages, which
/// `node` runs.
fn installation(program: &Path, env: &Environment) -> Vec<PathBuf> {
    let Some(packages) = program.ancestors().filter(|it| it.ends_with("node_modules")).last()
    else {
        return vec![program.into()];
    };
    [packages.into()].into_iter().chain(env.find_program("node").as_deref().map(resolve)).collect()
}
