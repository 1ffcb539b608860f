//! The calls to Temporal. A branch is one standalone activity, whose input only says where in the store
//! its order is.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Request, Response, Status};
use temporalio_client::{Connection, ConnectionOptions, RetryOptions};
use temporalio_common::envconfig::{LoadClientConfigProfileOptions, load_client_config_profile};
use temporalio_common::protos::temporal::api::activity::v1::activity_execution_outcome::Value as Outcome;
use temporalio_common::protos::temporal::api::common::v1::{
    ActivityType, Payload, Payloads, RetryPolicy,
};
use temporalio_common::protos::temporal::api::enums::v1::{
    ActivityIdConflictPolicy, ActivityIdReusePolicy, TaskQueueKind, TaskQueueType, TimeoutType,
};
use temporalio_common::protos::temporal::api::failure::v1::failure::FailureInfo;
use temporalio_common::protos::temporal::api::failure::v1::{ApplicationFailureInfo, Failure};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1 as api;

use crate::runtime::branches::messages::VERSION;
use crate::support::clock;
use crate::support::process::Environment;
use crate::support::secrets;

const ACTIVITY_TYPE: &str = "hankweave.branch";
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The server answers a long poll shortly before this, if it has nothing.
pub const POLL_TIMEOUT: Duration = Duration::from_secs(30);
/// A run that still wants a branch starts it again, so those of a run that is gone do not pile up.
const LONGEST_IN_QUEUE: Duration = Duration::from_secs(24 * 3600);
/// Temporal needs some limit. The real ones are the hank's.
const LONGEST_ON_WORKER: Duration = Duration::from_secs(365 * 24 * 3600);
/// Then the run hears why, and may start it again.
const MOST_TRIES: i32 = 3;

#[derive(Clone)]
pub struct Temporal {
    connection: Connection,
    namespace: String,
    queue: String,
    pub address: String,
}

/// An activity's input.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub version: u32,
    /// The run's folder in the store.
    pub run: String,
    pub dispatch: String,
}

/// One try of an activity, as a worker has it.
pub struct Task {
    pub token: Vec<u8>,
    pub heartbeat_timeout: Duration,
    pub ticket: Result<Ticket>,
}

pub enum Closed {
    Completed,
    /// No worker took it in time.
    Expired,
    Failed(String),
}

impl Temporal {
    /// Follows Temporal's own variables and config file.
    pub async fn connect(queue: &str, env: &Environment) -> Result<Self> {
        let text = |it: &std::ffi::OsStr| it.to_string_lossy().into_owned();
        let variables: HashMap<_, _> =
            env.iter().map(|(name, it)| (text(name), text(it))).collect();
        let profile =
            load_client_config_profile(LoadClientConfigProfileOptions::default(), Some(&variables))
                .map_err(|error| anyhow!("Cannot read Temporal's settings: {error}"))?;
        secrets::remember(
            profile.api_key.iter().filter_map(|it| secrets::Secret::key("TEMPORAL_API_KEY", it)),
        );
        let namespace = profile.namespace.clone().unwrap_or("default".into());
        let mut options = ConnectionOptions::try_from(profile)
            .map_err(|error| anyhow!("Cannot use Temporal's settings: {error}"))?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        (options.identity, options.retry_options) =
            (format!("{}@{host}", std::process::id()), RetryOptions::no_retries());
        // It would ask a resolver of its own beside the system's.
        options.dns_load_balancing = None;
        let address = options.target.authority().to_owned();
        let connected = clock::timeout(CALL_TIMEOUT, Connection::connect(options)).await;
        let connection = (connected.map_err(|_| anyhow!("it does not answer")))
            .and_then(|connected| Ok(connected?))
            .with_context(|| {
                format!("Cannot reach Temporal at {address} (TEMPORAL_ADDRESS names it)")
            })?;
        let temporal = Self { connection, namespace, queue: queue.into(), address };
        temporal.check_namespace().await.map(|()| temporal)
    }

    /// The process and its host.
    pub fn identity(&self) -> &str {
        self.connection.identity()
    }

    async fn check_namespace(&self) -> Result<()> {
        let namespace = &self.namespace;
        let request =
            api::DescribeNamespaceRequest { namespace: namespace.clone(), ..Default::default() };
        let found =
            self.call(CALL_TIMEOUT, request, |service, it| service.describe_namespace(it)).await;
        let found = found.map_err(|it| {
            anyhow!("Cannot use Temporal's namespace {namespace}: {}", it.message())
        })?;
        ensure!(
            found
                .namespace_info
                .and_then(|it| it.capabilities)
                .is_some_and(|it| it.standalone_activities),
            "Temporal's namespace {namespace} has no standalone activities. They need a server of version 1.31 or later, with activity.enableStandalone"
        );
        Ok(())
    }

    /// Starts the activity unless it is running, and waits until it has closed.
    pub async fn run(&self, ticket: &Ticket, worker_timeout: Duration) -> Result<Closed, Status> {
        let metadata = [("encoding".into(), b"json/plain".into())].into();
        let data = serde_json::to_vec(ticket).expect("a ticket is plain data");
        let request = api::StartActivityExecutionRequest {
            namespace: self.namespace.clone(),
            identity: self.identity().into(),
            request_id: uuid::Uuid::new_v4().to_string(),
            activity_id: ticket.dispatch.clone(),
            activity_type: Some(ActivityType { name: ACTIVITY_TYPE.into() }),
            task_queue: task_queue(&self.queue),
            schedule_to_start_timeout: LONGEST_IN_QUEUE.try_into().ok(),
            start_to_close_timeout: LONGEST_ON_WORKER.try_into().ok(),
            heartbeat_timeout: worker_timeout.try_into().ok(),
            retry_policy: Some(RetryPolicy {
                initial_interval: Duration::from_millis(500).try_into().ok(),
                backoff_coefficient: 1.5,
                maximum_attempts: MOST_TRIES,
                ..Default::default()
            }),
            input: Some(Payloads {
                payloads: vec![Payload { metadata, data, ..Default::default() }],
            }),
            // A worker that is given a branch which has ended does nothing.
            id_reuse_policy: ActivityIdReusePolicy::AllowDuplicate.into(),
            id_conflict_policy: ActivityIdConflictPolicy::UseExisting.into(),
            ..Default::default()
        };
        let started =
            self.call(CALL_TIMEOUT, request, |service, it| service.start_activity_execution(it));
        let request = api::PollActivityExecutionRequest {
            namespace: self.namespace.clone(),
            activity_id: ticket.dispatch.clone(),
            run_id: started.await?.run_id,
        };
        loop {
            let poll = self.call(POLL_TIMEOUT, request.clone(), |service, it| {
                service.poll_activity_execution(it)
            });
            return Ok(match nothing_if_timed_out(poll.await)?.outcome.and_then(|it| it.value) {
                None => continue,
                Some(Outcome::Result(_)) => Closed::Completed,
                Some(Outcome::Failure(failure)) => match failure.failure_info {
                    Some(FailureInfo::TimeoutFailureInfo(it))
                        if it.timeout_type() == TimeoutType::ScheduleToStart =>
                    {
                        Closed::Expired
                    }
                    _ => Closed::Failed(failure.message),
                },
            });
        }
    }

    /// `None` if there was nothing to do for a while.
    pub async fn take_task(&self) -> Result<Option<Task>, Status> {
        let task = self.poll(&self.queue).await?;
        let input = task.input.and_then(|it| it.payloads.into_iter().next()).unwrap_or_default();
        let heartbeat_timeout = task.heartbeat_timeout.and_then(|it| it.try_into().ok());
        Ok((!task.task_token.is_empty()).then(|| Task {
            token: task.task_token,
            heartbeat_timeout: heartbeat_timeout.unwrap_or(CALL_TIMEOUT),
            ticket: Ticket::read(&input.data),
        }))
    }

    /// A worker with no free slot does not poll its queue, so each also polls one that stays empty.
    pub async fn show_presence(&self) -> Result<(), Status> {
        self.poll(&self.presence_queue()).await.map(drop)
    }

    /// The newest second, by the server's clock, at which a worker has shown its presence.
    pub async fn last_presence(&self) -> Result<Option<i64>, Status> {
        let request = api::DescribeTaskQueueRequest {
            namespace: self.namespace.clone(),
            task_queue: task_queue(&self.presence_queue()),
            task_queue_type: TaskQueueType::Activity.into(),
            ..Default::default()
        };
        let found = self.call(CALL_TIMEOUT, request, |service, it| service.describe_task_queue(it));
        Ok(found.await?.pollers.iter().filter_map(|it| Some(it.last_access_time?.seconds)).max())
    }

    pub async fn heartbeat(&self, task_token: Vec<u8>) -> Result<(), Status> {
        let (namespace, identity) = (self.namespace.clone(), self.identity().into());
        let request = api::RecordActivityTaskHeartbeatRequest {
            task_token,
            namespace,
            identity,
            ..Default::default()
        };
        let beat = self
            .call(CALL_TIMEOUT, request, |service, it| service.record_activity_task_heartbeat(it));
        beat.await.map(drop)
    }

    pub async fn complete(&self, task_token: Vec<u8>) -> Result<(), Status> {
        let (namespace, identity) = (self.namespace.clone(), self.identity().into());
        let request = api::RespondActivityTaskCompletedRequest {
            task_token,
            namespace,
            identity,
            ..Default::default()
        };
        let done = self
            .call(CALL_TIMEOUT, request, |service, it| service.respond_activity_task_completed(it));
        done.await.map(drop)
    }

    /// Temporal then gives it to a worker again.
    pub async fn give_back(&self, task_token: Vec<u8>, why: &str) -> Result<(), Status> {
        let failure = Failure {
            message: secrets::mask(&format!("Worker {}: {why}", self.identity())).into(),
            failure_info: Some(FailureInfo::ApplicationFailureInfo(
                ApplicationFailureInfo::default(),
            )),
            ..Default::default()
        };
        let request = api::RespondActivityTaskFailedRequest {
            task_token,
            namespace: self.namespace.clone(),
            identity: self.identity().into(),
            failure: Some(failure),
            ..Default::default()
        };
        let done = self
            .call(CALL_TIMEOUT, request, |service, it| service.respond_activity_task_failed(it));
        done.await.map(drop)
    }

    async fn poll(&self, queue: &str) -> Result<api::PollActivityTaskQueueResponse, Status> {
        let request = api::PollActivityTaskQueueRequest {
            namespace: self.namespace.clone(),
            task_queue: task_queue(queue),
            identity: self.identity().into(),
            ..Default::default()
        };
        let poll =
            self.call(POLL_TIMEOUT, request, |service, it| service.poll_activity_task_queue(it));
        nothing_if_timed_out(poll.await)
    }

    fn presence_queue(&self) -> String {
        format!("{}.workers", self.queue)
    }

    async fn call<Q, R>(
        &self,
        limit: Duration,
        message: Q,
        method: impl FnOnce(&mut dyn WorkflowService, Request<Q>) -> Answer<'_, R>,
    ) -> Result<R, Status> {
        let (mut service, mut request) =
            (self.connection.workflow_service(), Request::new(message));
        request.set_timeout(limit);
        // The request's own limit does not cover the wait for a connection.
        let answer = clock::timeout(limit + CALL_TIMEOUT, method(&mut *service, request)).await;
        Ok(answer.map_err(|_| Status::unavailable("it does not answer"))??.into_inner())
    }
}

type Answer<'a, R> = futures_util::future::BoxFuture<'a, Result<Response<R>, Status>>;

impl Ticket {
    fn read(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_slice(bytes).context("That is no branch")?;
        ensure!(
            version == VERSION,
            "The run speaks version {version} of the protocol, and this worker (Hankweave {}) version {VERSION}. Give both the same release",
            crate::VERSION
        );
        let ticket: Self = serde_json::from_slice(bytes)?;
        // They become names of folders.
        let is_id = |id: &str| id.len() == 32 && id.bytes().all(|it| it.is_ascii_hexdigit());
        ensure!(is_id(&ticket.run) && is_id(&ticket.dispatch), "That is no branch");
        Ok(ticket)
    }
}

/// Whether the same call would fail again.
pub fn is_refusal(status: &Status) -> bool {
    use Code::*;
    matches!(status.code(), InvalidArgument | PermissionDenied | Unauthenticated | Unimplemented)
}

fn nothing_if_timed_out<R: Default>(answer: Result<R, Status>) -> Result<R, Status> {
    answer
        .or_else(|it| if it.code() == Code::DeadlineExceeded { Ok(R::default()) } else { Err(it) })
}

fn task_queue(name: &str) -> Option<TaskQueue> {
    Some(TaskQueue { name: name.into(), kind: TaskQueueKind::Normal.into(), ..Default::default() })
}
