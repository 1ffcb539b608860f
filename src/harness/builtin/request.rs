//! Getting the next reply: from a script, or from a model, with retries and a context that fits.

use super::agent::Agent;
use super::compaction::Urgency;
use super::script::{Script, Step};
use crate::clock::{self, Instant};
use crate::harness::{End, Fault, FaultKind};
use crate::llm::{Answer, Client, Message, Part, Reply, Request};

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
                Step::Reply(reply) => {
                    self.recorder.spent(reply.tokens).await;
                    return Ok(reply);
                }
                Step::Compacted => self.recorder.compacted(None, None)?,
            }
        }
    }

    /// After the final reply. A script may still have a failure to give.
    pub fn conclude(&mut self) -> Result<(), End> {
        let Source::Script(script) = &mut self.source else { return Ok(()) };
        if script.has_compaction_left() {
            self.recorder.compacted(None, None)?;
        }
        script.failure().map_or(Ok(()), |fault| Err(fault.into()))
    }

    async fn model_reply(&mut self, client: &Client) -> Result<Reply, End> {
        if self.job.auto_compact && self.is_nearly_full() {
            self.compact(client, Urgency::Early).await?;
        }
        self.may_spend().await?;
        self.tend_summary().await?;
        let session = self.transcript.session();
        let mut remedies = [Urgency::Overflowed, Urgency::LastResort].into_iter();
        loop {
            let request = Request {
                system: self.transcript.system(),
                messages: self.transcript.messages(),
                tools: self.tools,
                think: true,
                conversation: Some(&session.id),
                ..Request::default()
            };
            let fault = match self.ask(client, request).await {
                Err(End::Failed(fault)) => fault,
                settled => return settled,
            };
            let is_mended = match fault.kind {
                FaultKind::ContextFull if self.job.auto_compact => match remedies.next() {
                    Some(urgency) => self.compact(client, urgency).await?,
                    None => false,
                },
                FaultKind::InvalidRequest => self.drop_refused_images(&fault).await?,
                _ => false,
            };
            if !is_mended {
                return Err(fault.into());
            }
        }
    }

    /// One request, tried again while its fault may pass.
    pub async fn ask(&self, client: &Client, request: Request<'_>) -> Result<Reply, End> {
        let mut retries = self.retries;
        loop {
            self.may_spend().await?;
            let started = Instant::now();
            let answer = client.stream(request, self.job.idle_timeout, &self.stop.now).await;
            self.recorder.waited(started.elapsed());
            self.recorder.spent(answer.tokens()).await;
            let fault = match answer {
                Answer::Reply(reply) => return Ok(reply),
                Answer::Cancelled { .. } => return Err(End::Stopped),
                Answer::Failed { fault, .. } => fault,
            };
            let wait = retries.wait_after(&fault).filter(|_| !self.job.waits_out(&fault));
            let Some(wait) = wait else { return Err(fault.into()) };
            let (used, limit, seconds) = (retries.used, retries.limit, wait.as_secs_f64());
            let notice = format!("Request failed; retry {used}/{limit} in {seconds:.1}s: {fault}");
            self.recorder.notice(notice).await;
            self.stop.spending.run_until_cancelled(clock::sleep(wait)).await;
        }
    }

    async fn may_spend(&self) -> Result<(), End> {
        self.recorder.settle().await;
        if self.stop.spending.is_cancelled() { Err(End::Stopped) } else { Ok(()) }
    }

    /// A damaged or oversized image would otherwise fail every later request of the conversation.
    async fn drop_refused_images(&mut self, fault: &Fault) -> Result<bool, End> {
        if !fault.text.to_lowercase().contains("image") {
            return Ok(false);
        }
        let messages: Vec<_> = self.transcript.messages().iter().map(without_images).collect();
        if messages == self.transcript.messages() {
            return Ok(false);
        }
        self.recorder.notice(format!("Going on without the images read so far: {fault}")).await;
        self.settle_summary().await?;
        self.transcript.restart(messages).await?;
        Ok(true)
    }
}

fn without_images(message: &Message) -> Message {
    let mut message = message.clone();
    if let Message::Tool(result) = &mut message {
        for part in result.content.iter_mut().filter(|part| matches!(part, Part::Image(_))) {
            *part =
                Part::text("[Image removed: the provider refused an image. Try a smaller copy.]");
        }
    }
    message
}
