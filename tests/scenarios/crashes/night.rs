//! The hank that is killed, the model that works through it, and what must hold at its end.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::provider::{Item, Reply, Seen, Server, reply};
use crate::world::{Running, World, codon, done, of_type, step};

pub const RUN: &[&str] = &["hank.json", "data", "--headless", "-e", "exec", "-o", "out"];
pub const ROLL_BACK: &[&str] = &["hank.json", "data", "-e", "exec", "--rollback", "draft"];
pub const UNDO: &[&str] = &["hank.json", "data", "-e", "exec", "--rollback", "undo"];

/// The scripted server's usual reply at the price of Haiku 4.5.
const REPLY_COST: f64 = 0.0002;
const EFFECTS: &str = "first\nsecond\nrepair\nrevise0\nrevise1\nreport\n";

fn hank() -> [Value; 3] {
    let draft = json!({
        "rigSetup": [
            {"type": "copy", "copy": {"from": "template", "to": "kit"}},
            step("sleep 600 >/dev/null 2>&1 &"),
        ],
        "checkpointedFiles": ["**/*"],
        "verify": [{"files": ["draft.md"]}, {"run": "test -f repaired"}],
        "outputFiles": [{"copy": ["draft.md", "kit/**"]}],
    });
    let revise = json!({
        "continuationMode": "continue-previous",
        "rigSetup": [step("mkdir -p scratch; echo $HANKWEAVE_ITERATION >> rigs.txt")],
        "outputFiles": [{
            "beforeCopy": [step("test -f scratch/$HANKWEAVE_ITERATION.txt")],
            "copy": ["scratch/*"],
        }],
        "archiveOnSuccess": ["scratch/**"],
    });
    let polish = json!({
        "type": "loop", "id": "polish", "name": "Polish", "codons": [codon("revise", revise)],
        "terminateOn": {"type": "commandSucceeds", "run": "test -f scratch/1.txt", "limit": 3},
        "archiveOnSuccess": ["repaired"],
    });
    let report = json!({"outputFiles": [{"copy": ["draft.md", "rigs.txt"]}]});
    [codon("draft", draft), polish, codon("report", report)]
}

/// One piece of work: a file to write, or a command that is safe to repeat and a mark that is not.
enum Step {
    Write(&'static str),
    Shell { work: &'static str, mark: &'static str },
}

impl Step {
    /// A careful model looks before it repeats a call that may have run.
    fn call(&self, may_have_run: bool) -> (&'static str, Value) {
        match self {
            Self::Write(text) => ("Write", json!({"file_path": "draft.md", "content": text})),
            Self::Shell { work, mark } => {
                let effects = "$HOME/../project/effects";
                let look = format!("grep -qx {mark} {effects} || ");
                let look = if may_have_run { &look } else { "" };
                let command = format!("{work} && {{ {look}echo {mark} >> {effects}; }}");
                ("Bash", json!({"command": command}))
            }
        }
    }
}

/// Answers from the conversation alone, so a lost, doubled or misreported message changes the files.
fn model(seen: &Seen) -> Reply {
    let shell = |work, mark| Step::Shell { work, mark };
    let rounds = match seen.last_user_text() {
        "Do draft." => vec![
            vec![shell("echo kept > kit/b.txt", "first"), shell("true", "second")],
            vec![Step::Write("one")],
        ],
        "Do revise." => vec![vec![shell(
            "echo revised > scratch/$HANKWEAVE_ITERATION.txt",
            "revise$HANKWEAVE_ITERATION",
        )]],
        "Do report." => vec![vec![Step::Write("two"), shell("true", "report")]],
        _ => vec![vec![shell("echo yes > repaired", "repair")]],
    };
    let turn = seen.items.rsplit(|item| matches!(item, Item::User(_))).next().unwrap();
    let results_of = |step: &Step| -> Vec<(&String, bool)> {
        let is_step = |made: &Value| [true, false].iter().any(|&look| step.call(look).1 == *made);
        let answers_step = |answered: &String| {
            turn.iter().any(|item| {
                matches!(item, Item::Call { id, arguments, .. } if id == answered && is_step(arguments))
            })
        };
        let results = turn.iter().filter_map(|item| match item {
            Item::Result { id, text, is_error } if answers_step(id) => Some((text, *is_error)),
            _ => None,
        });
        results.collect()
    };
    for round in rounds {
        let undone = round.iter().filter(|step| results_of(step).iter().all(|(_, failed)| *failed));
        let calls: Vec<_> = undone
            .map(|step| step.call(results_of(step).iter().any(|r| !r.0.starts_with("Not run"))))
            .collect();
        if !calls.is_empty() {
            return calls.into_iter().fold(reply(), |all, (name, input)| all.tool(name, input));
        }
    }
    done()
}

pub struct Night {
    pub world: World,
    server: Server,
    starts: u32,
}

impl Night {
    pub fn new() -> Self {
        let server = Server::answering(model);
        let world = World::serving(&server, hank());
        world.write("template/a.txt", "a\n");
        world.write("template/b.txt", "b\n");
        world.write_json("hankweave.json", &json!({"dietOnFinalize": true}));
        Self { world, server, starts: 0 }
    }

    /// Each start has a key of its own, which tells whose request the server sees.
    pub fn start(&mut self, arguments: &[&str], variable: Option<(&str, &str)>) -> Running {
        self.starts += 1;
        self.world.set("ANTHROPIC_API_KEY", format!("made-up-key-{}", self.starts));
        variable.inspect(|(name, value)| _ = self.world.set(name, value));
        let running = self.world.spawn(arguments);
        variable.inspect(|(name, _)| self.world.unset(name));
        running
    }

    /// Every file of the workspace, the archive and the output directory, with its text.
    pub fn files(&self) -> BTreeMap<String, String> {
        let found = ["exec/agentRoot", "exec/rigArchive", "out"]
            .into_iter()
            .flat_map(|folder| walkdir::WalkDir::new(self.world.path(folder)))
            .map(Result::unwrap)
            .filter(|entry| entry.file_type().is_file());
        let mut files = BTreeMap::new();
        for file in found {
            let path = file.path().strip_prefix(self.world.path("")).unwrap().to_str().unwrap();
            let text = fs::read_to_string(file.path()).unwrap();
            files.insert(path.into(), text);
        }
        files
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        let expected = [
            ("exec/agentRoot/draft.md", "two"),
            ("exec/agentRoot/kit/a.txt", "a\n"),
            ("exec/agentRoot/kit/b.txt", "kept\n"),
            ("exec/agentRoot/rigs.txt", "0\n1\n"),
            ("exec/rigArchive/polish-0/revise-0/scratch/0.txt", "revised\n"),
            ("exec/rigArchive/polish-1/revise-1/scratch/1.txt", "revised\n"),
            ("exec/rigArchive/polish-loop/repaired", "yes\n"),
            ("out/draft.md", "two"),
            ("out/kit/a.txt", "a\n"),
            ("out/kit/b.txt", "kept\n"),
            ("out/rigs.txt", "0\n1\n"),
            ("out/scratch/0.txt", "revised\n"),
            ("out/scratch/1.txt", "revised\n"),
        ];
        assert_eq!(self.files(), expected.map(|(path, text)| (path.into(), text.into())).into());
        assert_eq!(self.world.read("effects"), EFFECTS);
        assert_eq!(self.server.refusals(), [""; 0]);
        assert_eq!(self.world.processes(), [0; 0]);

        let requests = self.server.requests();
        let prompts = requests.iter().map(|request| request.user_texts().len()).max();
        assert_eq!(prompts, Some(4), "a prompt, a repair and two iterations");
        let repeated = self.repeated_requests() as u64;
        assert!(self.counted_replies() >= requests.len() as u64 - repeated, "spend was lost");
        assert!(self.uncounted_replies() <= repeated);

        let events = self.world.events();
        let transitions = of_type(&events, "state.transition");
        let runs = transitions.iter().filter(|it| it["transitionType"] == "RunStarted").count();
        assert_eq!(runs, self.world.state()["runs"].as_array().unwrap().len());
    }

    pub fn requests(&self) -> usize {
        self.server.requests().len()
    }

    /// Only the last request of a killed process may be made again.
    pub fn repeated_requests(&self) -> usize {
        let requests = self.server.requests();
        let sender = |request: &Seen| request.header("x-api-key").unwrap().to_owned();
        let mut repeated = 0;
        for (place, request) in requests.iter().enumerate() {
            let later = &requests[place + 1..];
            if later.iter().any(|again| again.items == request.items) {
                let was_last = later.iter().all(|next| sender(next) != sender(request));
                assert!(was_last, "a finished request was made again: {:?}", request.items);
                repeated += 1;
            }
        }
        repeated
    }

    fn counted_replies(&self) -> u64 {
        let replies = self.world.cost() / REPLY_COST;
        assert!((replies - replies.round()).abs() < 1e-6, "{replies}");
        replies.round() as u64
    }

    /// Replies that the server gave and the execution's cost lacks.
    pub fn uncounted_replies(&self) -> u64 {
        let given = (self.server.ledger().cost(1.0, 5.0, 0.1, 1.25) / REPLY_COST).round() as u64;
        given.checked_sub(self.counted_replies()).expect("no reply is counted twice")
    }
}
