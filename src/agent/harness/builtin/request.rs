//! Getting the next reply: from a script, or from a model, with retries and a context that fits.

use super::agent::Agent;
use super::compaction::CompactionReason;
use super::images::may_be_image_error;
use super::script::{Script, ScriptedStep};
use crate::model::llm::{Answer, Client, Message, Reply, Request};
use crate::protocol::{End, Fault, FaultKind};
use crate::support::clock::{self, Instant};

pub enum Source {
    Model(Client),
    Script(Script),
}

impl Agent<'_> {
    pub async fn next_reply(&mut self) -> Result<Reply, End> {
        loop {
            self.may_spend().await?;
            let script = match &mut self.source {
                Source::Script(script) => script,
                Source::Model(client) => {
                    let client = client.clone();
                    return self.model_reply(&client).await;
                }
            };
            match script.next()? {
                ScriptedStep::Reply(reply) => {
                    self.recorder.spent(reply.tokens, 0.0).await;
                    return Ok(reply);
                }
                ScriptedStep::Compacted => self.recorder.compacted(None, None)?,
            }
        }
    }

    /// Called after the final reply, because a script may end with a compaction or a failure.
    pub fn conclude(&mut self) -> Result<(), End> {
        let Source::Script(script) = &mut self.source else { return Ok(()) };
        if script.has_compaction_left() {
            self.recorder.compacted(None, None)?;
        }
        script.failure().map_or(Ok(()), |fault| Err(fault.into()))
    }

    async fn model_reply(&mut self, client: &Client) -> Result<Reply, End> {
        if self.job.auto_compact && self.is_nearly_full() {
            self.compact(client, CompactionReason::Early).await?;
        }
        self.may_spend().await?;
        self.update_summary().await?;
        let mut compactions =
            [CompactionReason::Overflowed, CompactionReason::LastResort].into_iter();
        let mut suspects_images = true;
        loop {
            // One such error is usually chance. After a second, suspect the images instead of
            // waiting as for an outage.
            let mut crashes = 0;
            let blames_images = |fault: &Fault| {
                crashes += u32::from(may_be_image_error(fault));
                suspects_images && crashes == 2 && self.with_fewer_images(fault).is_some()
            };
            let fault = match self
                .ask_with_conversation(client, self.transcript.messages(), blames_images)
                .await
            {
                Err(End::Failed(fault)) => fault,
                result => return result,
            };
            let can_retry = match (self.with_fewer_images(&fault), fault.kind) {
                // The images are removed only if the request succeeds without them and then fails
                // with them once more. Otherwise an outage may simply have ended.
                (Some(messages), FaultKind::Server) => {
                    match self.ask_with_conversation(client, &messages, |_| true).await {
                        Ok(reply) => {
                            let whole = self.transcript.messages();
                            return match self.ask_with_conversation(client, whole, |_| true).await {
                                Err(End::Failed(_)) => self
                                    .continue_without_images(messages, &fault)
                                    .await
                                    .map(|()| reply),
                                result => result,
                            };
                        }
                        Err(End::Failed(_)) => std::mem::take(&mut suspects_images),
                        Err(end) => return Err(end),
                    }
                }
                (Some(messages), _) => {
                    self.continue_without_images(messages, &fault).await.map(|()| true)?
                }
                (None, FaultKind::ContextFull) if self.job.auto_compact => match compactions.next()
                {
                    Some(urgency) => self.compact(client, urgency).await?,
                    None => false,
                },
                (None, _) => false,
            };
            if !can_retry {
                return Err(fault.into());
            }
        }
    }

    async fn ask_with_conversation(
        &self,
        client: &Client,
        messages: &[Message],
        gives_up: impl FnMut(&Fault) -> bool,
    ) -> Result<Reply, End> {
        let session = self.transcript.session();
        let request = Request {
            system: self.transcript.system(),
            messages,
            tools: self.tools,
            think: true,
            conversation: Some(&session.id),
            ..Request::default()
        };
        self.ask(client, request, gives_up).await
    }

    /// Sends one request and retries transient faults, unless `gives_up` returns true for one.
    pub async fn ask(
        &self,
        client: &Client,
        request: Request<'_>,
        mut gives_up: impl FnMut(&Fault) -> bool,
    ) -> Result<Reply, End> {
        let mut retries = self.retries.with(self.job.patience);
        loop {
            self.may_spend().await?;
            let started = Instant::now();
            let answer = client.stream(request, self.job.idle_timeout, &self.stop.now).await;
            self.recorder.waited(started.elapsed());
            self.recorder.spent(answer.tokens(), answer.search_fee(&self.job.model)).await;
            let fault = match answer {
                Answer::Reply(reply) => return Ok(reply),
                Answer::Cancelled { .. } => return Err(End::Stopped),
                Answer::Failed { fault, .. } if gives_up(&fault) => return Err(fault.into()),
                Answer::Failed { fault, .. } => fault,
            };
            let wait = retries.wait_after(&fault).filter(|_| !self.job.waits_out(&fault));
            let Some(wait) = wait else { return Err(fault.into()) };
            self.recorder.notice(retries.notice(wait, &fault)).await;
            if fault.kind == FaultKind::RateLimit {
                self.recorder.rate_limited(wait).await;
            }
            self.stop.spending.run_until_cancelled(clock::sleep(wait)).await;
        }
    }

    async fn may_spend(&self) -> Result<(), End> {
        self.recorder.flush().await;
        if self.stop.spending.is_cancelled() { Err(End::Stopped) } else { Ok(()) }
    }
}
