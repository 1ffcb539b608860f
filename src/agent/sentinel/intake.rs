//! The task that turns offered events into waiting calls, for all of a codon's sentinels.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::batch::{Batcher, EventJson};
use super::instance::Instance;
use super::trigger::Matcher;
use crate::hank::javascript::ScriptError;
use crate::hank::plan::sentinel::Destination;
use crate::protocol::{Event, EventBody, FatalErrorType, FileUpdate};
use crate::support::blocking::blocking;
use crate::support::clock::{Instant, sleep_until};

/// A larger file's event has no `content`.
const MAX_CONTENT_BYTES: u64 = 16 << 20;

pub enum Input {
    Event(Box<Event>),
    /// Makes a call of every partial batch, then answers.
    Flush(oneshot::Sender<()>),
}

struct Subscription {
    instance: Arc<Instance>,
    matcher: Matcher,
    batcher: Batcher,
    /// A failed match is reported only once, because the report is an event that might fail to
    /// match too.
    has_warned: bool,
}

pub async fn run(instances: Vec<Arc<Instance>>, mut inbox: mpsc::Receiver<Input>) {
    let start = Instant::now();
    let subscription = |instance: Arc<Instance>| Subscription {
        matcher: Matcher::new(instance.watch.trigger.clone()),
        batcher: Batcher::new(instance.watch.execution),
        has_warned: false,
        instance,
    };
    let mut subscriptions: Vec<_> = instances.into_iter().map(subscription).collect();
    loop {
        subscriptions.retain(|subscription| !subscription.instance.stop.is_cancelled());
        for subscription in &mut subscriptions {
            subscription.instance.queue(subscription.batcher.take_due(start.elapsed())).await;
        }
        let due = subscriptions.iter().filter_map(|subscription| subscription.batcher.due()).min();
        let input = tokio::select! {
            input = inbox.recv() => input,
            () = sleep_until(start + due.unwrap_or_default()), if due.is_some() => continue,
        };
        match input {
            None => return,
            Some(Input::Flush(done)) => {
                for subscription in &mut subscriptions {
                    subscription.instance.queue(subscription.batcher.take()).await;
                }
                // Nobody listens if the drain was cancelled.
                let _ = done.send(());
            }
            Some(Input::Event(event)) => {
                let matches;
                (matches, subscriptions) =
                    blocking(move || (match_all(&event, &mut subscriptions), subscriptions)).await;
                for (subscription, matched) in subscriptions.iter_mut().zip(matches) {
                    match matched {
                        Ok(events) => {
                            subscription
                                .instance
                                .queue(subscription.batcher.add(events, start.elapsed()))
                                .await
                        }
                        Err(error) => subscription.test_failed(&error).await,
                    }
                }
            }
        }
    }
}

impl Subscription {
    async fn test_failed(&mut self, error: &ScriptError) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let warning =
                format!("could not test an event: {error}. Simplify its `matches` value.");
            self.instance.warn(&warning).await;
        }
        self.instance.fatal(FatalErrorType::Resource).await;
    }
}

/// For each subscription, the match that `event` completes. Empty if none listens for the event.
fn match_all(
    event: &Event,
    subscriptions: &mut [Subscription],
) -> Vec<Result<Vec<EventJson>, ScriptError>> {
    if let EventBody::FileUpdated(FileUpdate { path, .. }) = &event.body {
        // Ignore the sentinels' own output files, or each answer would trigger another call.
        let file = Some(Destination::Workspace(path.into()));
        if subscriptions.iter().any(|Subscription { instance, .. }| {
            instance.watch.log == file || instance.watch.last_value == file
        }) {
            return Vec::new();
        }
    }
    let mut value = serde_json::to_value(event).unwrap_or_default();
    let event_type = value["type"].as_str().unwrap_or_default().to_owned();
    let Some(listener) =
        subscriptions.iter().find(|subscription| subscription.matcher.sees(&event_type))
    else {
        return Vec::new();
    };
    if let EventBody::FileUpdated(FileUpdate { path, .. }) = &event.body
        && let Some(content) = content(&listener.instance.context.layout.workspace().join(path))
    {
        value["data"]["content"] = content;
    }
    let json = value.to_string().into();
    let push = |Subscription { matcher, .. }: &mut Subscription| match matcher.sees(&event_type) {
        true => matcher.push(&value, &json),
        false => Ok(Vec::new()),
    };
    subscriptions.iter_mut().map(push).collect()
}

fn content(file: &Path) -> Option<Value> {
    fs::symlink_metadata(file).ok().filter(|it| it.is_file() && it.len() <= MAX_CONTENT_BYTES)?;
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).into())
}
