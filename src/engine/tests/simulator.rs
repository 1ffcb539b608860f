//! A runtime with no I/O: it keeps the facts and events, and answers jobs as a test tells it to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::*;
use crate::hank::harnesses::{HarnessKind, Session};
use crate::hank::plan::{Codon, Globs, Item, Loop, Plan, Pool, Termination};
use crate::protocol::{
    ClientId, CodonId, CodonState, Command, End, EventBody, Fault, FaultKind, Outcome, Request,
    RigFault, RunState, Sha, Spend, Time, Tokens,
};

pub struct Simulator {
    pub plan: Arc<Plan>,
    pub options: Options,
    pub engine: Engine,
    pub now: Time,
    /// As the log would hold them.
    pub facts: Vec<(Time, String)>,
    pub events: Vec<EventBody>,
    pub replies: Vec<EventBody>,
    pub job: Option<Job>,
    pub stop_asked: bool,
    pub spending_stopped: bool,
    pub leases: BTreeMap<BranchNumber, Lease>,
    pub exit: Option<Exit>,
    /// The codon of every call of a harness, follow-ups and resumptions aside.
    pub launches: Vec<CodonId>,
    pub rigs: Vec<CodonId>,
    pub deliveries: Vec<CodonId>,
    commits: usize,
}

pub fn plan(items: Vec<Item>, budget: Pool) -> Plan {
    Plan {
        hank_dir: "/hank".into(),
        items,
        budget,
        variables: Default::default(),
        params: Default::default(),
        global_model: None,
    }
}

pub fn item(id: &str, vary: impl FnOnce(&mut Codon)) -> Item {
    let mut codon = Codon::sample(id);
    vary(&mut codon);
    Item::Codon(Arc::new(codon))
}

pub fn repeated(id: &str, until: Termination, budget: Option<Pool>, codons: Vec<Item>) -> Item {
    Item::Loop(Loop {
        id: id.into(),
        name: id.into(),
        until,
        conditions: Default::default(),
        items: codons,
        budget,
        archive: Globs::default(),
    })
}

pub fn fault(kind: FaultKind) -> End {
    End::Failed(Fault::new(kind, "it broke"))
}

impl Simulator {
    pub fn headless(plan: Plan) -> Self {
        Self::start(plan, true)
    }

    pub fn start(plan: Plan, autostart: bool) -> Self {
        let plan = Arc::new(plan);
        let options =
            Options { autostart, headless: true, has_output_directory: true, ..Options::default() };
        let mut simulator = Self {
            engine: Engine::new(plan.clone(), History::default(), options.clone(), Time::default()),
            plan,
            options,
            now: Time::default(),
            facts: Vec::new(),
            events: Vec::new(),
            replies: Vec::new(),
            job: None,
            stop_asked: false,
            spending_stopped: false,
            leases: BTreeMap::new(),
            exit: None,
            launches: Vec::new(),
            rigs: Vec::new(),
            deliveries: Vec::new(),
            commits: 0,
        };
        simulator.feed(Input::Start);
        simulator
    }

    pub fn reloaded_history(&self) -> History {
        let mut history = History::default();
        for (at, fact) in &self.facts {
            history.apply(*at, &serde_json::from_str(fact).unwrap()).unwrap();
        }
        history
    }

    /// A new process an hour later. If the old one had not exited, it was killed.
    pub fn restart(&mut self) {
        self.now = self.now + Duration::from_secs(3600);
        self.engine =
            Engine::new(self.plan.clone(), self.reloaded_history(), self.options.clone(), self.now);
        (self.job, self.exit) = (None, None);
        self.feed(Input::Start);
    }

    pub fn feed(&mut self, input: Input) {
        for effect in self.engine.handle(input, self.now) {
            assert_eq!(self.exit, None, "{effect:?} follows the exit");
            match effect {
                Effect::Record(fact, transition) => {
                    self.facts.push((self.now, serde_json::to_string(&fact).unwrap()));
                    self.events.extend(transition.map(EventBody::StateTransition));
                }
                Effect::Emit(event) => self.events.push(event),
                Effect::EmitSnapshot { recent, .. } => {
                    self.events.push(EventBody::StateSnapshot(recent))
                }
                Effect::Reply(_, event) => self.replies.push(event),
                Effect::Start(job) => {
                    assert!(self.job.is_none(), "{job:?} started beside {:?}", self.job);
                    if let Some((number, cause)) = self.engine.preparation(&job).image {
                        let imaged = WorkspaceFact::Imaged(number.to_string().into(), cause);
                        self.feed(Input::Workspace(imaged));
                    }
                    (self.job, self.stop_asked) = (Some(job), false);
                    (self.spending_stopped, self.leases) = Default::default();
                }
                Effect::StopJob => self.stop_asked = true,
                Effect::StopSpending => self.spending_stopped = true,
                Effect::Lease(branch, lease) => _ = self.leases.insert(branch, lease),
                Effect::Exit(exit) => self.exit = Some(exit),
                _ => {}
            }
        }
    }

    pub fn command(&mut self, command: Command) {
        self.feed(Input::Request(Request {
            client: ClientId::from("client"),
            id: "1".into(),
            command,
            if_codon: None,
        }));
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        self.feed(Input::Tick);
    }

    /// Finishes jobs and waits out timers until an agent is to run, the engine waits for a command,
    /// or it has exited.
    pub fn run_to_agent(&mut self) {
        while self.exit.is_none() && !matches!(self.job, Some(Job::Agent(_))) {
            match self.engine.next_wake() {
                _ if self.job.is_some() => self.finish_job(true),
                Some(wake) if !self.engine.is_idle() => self.pass(wake.since(self.now)),
                _ => break,
            }
        }
    }

    /// Runs the next agent, and then on to the one after.
    pub fn agent(&mut self, cost: f64, end: End) {
        self.run_to_agent();
        self.open_session();
        self.spend(cost);
        self.end_agent(end);
        self.run_to_agent();
    }

    pub fn open_session(&mut self) {
        let job = self.agent_job();
        let fresh = || format!("session-of-{}", job.task.id).into();
        let id = job.continues.as_ref().map_or_else(fresh, |session| session.id.clone());
        let session = Session::new(id, HarnessKind::Builtin, job.task.log.clone());
        let launched = (job.turn == 0 && !job.resumes).then(|| job.task.id.clone());
        self.launches.extend(launched);
        self.feed(Input::Agent(AgentEvent::Launching(None)));
        self.feed(Input::Agent(AgentEvent::Started(session)));
    }

    pub fn agent_job(&self) -> &AgentJob {
        let Some(Job::Agent(job)) = &self.job else {
            panic!("no agent is to run, but {:?}", self.job)
        };
        job
    }

    pub fn spend(&mut self, cost: f64) {
        let tokens = Tokens { input_tokens: 10, output_tokens: 10, ..Tokens::default() };
        self.feed(Input::Agent(AgentEvent::Spent(Spend {
            model: "model".into(),
            tokens,
            cost,
            context_tokens: 20,
        })));
        self.feed(Input::Agent(AgentEvent::Replied));
    }

    pub fn end_agent(&mut self, end: End) {
        self.job = None;
        let end = if self.stop_asked { End::Stopped } else { end };
        self.feed(Input::Done(Done::Agent(Ok(Outcome {
            end,
            totals: None,
            compacted: false,
            exit_code: 1,
        }))));
    }

    /// Any job but an agent's.
    pub fn finish_job(&mut self, succeeds: bool) {
        self.commits += 1;
        let sha = Sha::from(format!("{:04}{}", self.commits, "a".repeat(36)));
        let result = if succeeds { Ok(()) } else { Err("the disk is full".to_owned()) };
        let job_error = |cause: String| anyhow::anyhow!(cause).into();
        let done = match self.job.take().expect("a job is running") {
            Job::Checkpoint(_) => Done::Checkpoint(result.map(|()| sha).map_err(job_error)),
            Job::Rig(_) if self.stop_asked => Done::Rig(Err(Halt::Stopped)),
            Job::Rig(task) => {
                self.rigs.push(task.id);
                Done::Rig(
                    result.map_err(|cause| Halt::Failed(RigFault { operation: "command", cause })),
                )
            }
            Job::Deliver(_) if self.stop_asked => Done::Deliver(Err(Halt::Stopped)),
            Job::Deliver(job) => {
                let new =
                    job.attempts.into_iter().filter(|outputs| succeeds && !outputs.was_delivered);
                self.deliveries.extend(new.map(|outputs| outputs.task.id));
                let undelivered = |message| Undelivered {
                    codon: None,
                    message,
                    obstacle: crate::protocol::Obstacle::Failure,
                };
                Done::Deliver(result.map_err(undelivered).map_err(Halt::Failed))
            }
            Job::Decide(..) if self.stop_asked => Done::Decision(Err(Halt::Stopped)),
            Job::Decide(..) => Done::Decision(Ok(self
                .commits
                .is_multiple_of(2)
                .then(|| "it is not needed".into()))),
            Job::Command(..) if self.stop_asked => Done::Command(Err(Halt::Stopped)),
            Job::Command(..) => Done::Command(
                result.map(|()| "done".into()).map_err(|it| Halt::Failed(job_error(it))),
            ),
            Job::Archive(_) => Done::Archive(Ok(())),
            Job::Commit(_) => Done::Commit(Ok(())),
            Job::Branch => Done::Branch(Ok(None)),
            Job::Approve(_) => Done::Approval(crate::protocol::Resolution::Allowed),
            Job::Wait(until) => {
                self.now = if self.stop_asked { self.now } else { self.now.max(until) };
                Done::Wait
            }
            Job::Verify(_) | Job::CheckLoop(..) if self.stop_asked => {
                Done::Checks(Err(Halt::Stopped))
            }
            Job::Verify(_) | Job::CheckLoop(..) => {
                Done::Checks(Ok(result.err().into_iter().collect()))
            }
            Job::SaveRecovery { .. } => {
                let recovery =
                    Recovery { branch: "recovery/x".into(), sha, initial: "0".repeat(40).into() };
                Done::SaveRecovery(result.map(|()| recovery).map_err(job_error))
            }
            Job::Restore(_) => Done::Restore(result.map_err(job_error)),
            job => panic!("{job:?} needs an answer from the test"),
        };
        self.feed(Input::Done(done));
    }

    /// The state and the exit code.
    pub fn outcome(&self) -> (RunState, u8) {
        let outcome = self.engine.outcome().expect("the run has ended");
        assert_eq!(self.reloaded_history().outcome().as_ref(), Some(outcome));
        (outcome.state, outcome.exit_code)
    }

    pub fn launched(&self) -> Vec<&str> {
        self.launches.iter().map(|id| &**id).collect()
    }

    pub fn states(&self) -> Vec<(String, CodonState)> {
        self.engine
            .codon_results()
            .into_iter()
            .map(|row| (row.codon.to_string(), row.state))
            .collect()
    }

    pub fn said(&self, text: &str) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, EventBody::Info { message, .. } if message.contains(text)))
    }
}
