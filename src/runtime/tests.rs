//! A run through ports of the test's own, with no server, terminal or signal.

use std::sync::Arc;
use std::{fs, io};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::*;
use crate::engine::OnEdit;
use crate::hank::config::{Flags, Machine, SettingsFiles};
use crate::protocol::{ClientId, Event, RunState};
use crate::store::{self, Answer, Data, Dialog, Origin};
use crate::support::process::Environment;

#[derive(Clone, Default)]
struct Parent(Arc<Mutex<Vec<Value>>>);

impl Dialog for Parent {
    fn notice(&mut self, _: &str) {}
    fn warn(&mut self, _: &str) {}
    fn ask(&mut self, _: &str) -> Answer {
        Answer::Unattended
    }
    fn is_attended(&self) -> bool {
        false
    }
}

impl Frontend for Parent {
    fn stop_requests(&mut self) -> io::Result<StopRequests> {
        Ok(StopRequests(mpsc::unbounded_channel().1))
    }
    fn connect(&mut self, _: Ready<'_>) -> Clients {
        let commands = mpsc::channel(1).1;
        Clients { events: Box::new(self.clone()), commands, expects_answerer: false }
    }
}

impl EventSink for Parent {
    fn publish(&mut self, journaled: &str, _: Option<&str>) {
        self.0.lock().push(serde_json::from_str(journaled).unwrap());
    }
    fn reply(&mut self, _: &ClientId, _: &Event) {}
    fn has_clients(&self) -> bool {
        false
    }
    fn run_started(&mut self) {}
    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[test]
fn a_spec_that_came_as_json_runs_and_its_result_goes_back_as_json() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let spec = RunSpec {
        branch: None,
        goal: Goal::Run,
        hank: HankLocation { file: path("hank.json"), origin: Origin::File },
        data: Data::at(path("data")),
        execution: Some(path("execution")),
        script: Some(path("script")),
        settings: Flags { token: Some("made-up-token".into()), ..Flags::default() },
        opening: store::Flags { copy: true, ..store::Flags::default() },
        own_files: Vec::new(),
        overwrite_output: false,
        from: None,
        until: None,
        only: false,
        on_edit: OnEdit::Rerun,
        restart_codon: false,
        jobs: None,
        sample: None,
        approved: Vec::new(),
        headless: true,
    };
    assert_eq!(through_json(&spec).settings.token, None);
    let (env, parent) = (Environment::from_iter([("PATH", "/usr/bin:/bin")]), Parent::default());
    let run = || {
        let machine =
            Machine { cwd: folder.path(), env: &env, settings_files: &SettingsFiles::default() };
        let (dialog, frontend) = (&mut parent.clone(), &mut parent.clone());
        let result =
            run_execution(through_json(&spec), Ports { machine, dialog, tell: |_| {}, frontend });
        assert_eq!(through_json(&result), result);
        result
    };
    assert!(matches!(run(), Err(NotStarted::Invalid(why)) if why.contains("Hank file not found")));

    let codon = json!({
        "id": "a", "name": "A", "model": "haiku", "continuationMode": "fresh", "promptText": "Greet"
    });
    fs::write(path("hank.json"), json!({"hank": [codon]}).to_string()).unwrap();
    fs::create_dir(path("data")).unwrap();
    fs::create_dir(path("script")).unwrap();
    let content = json!([{"type": "text", "text": "Hello"}]);
    let reply = json!({"type": "assistant", "message": {"content": content}});
    fs::write(path("script/a.jsonl"), reply.to_string()).unwrap();
    assert_eq!(run().unwrap().outcome.state, RunState::Completed);
    assert!(parent.0.lock().iter().any(|event| event["type"] == "codon.completed"));
}
