mod choosing;
mod data;
mod owning;

use serde_json::Value;
use std::fs;
use tempfile::TempDir;

use super::*;

/// A home with `data/notes.txt`, and a user who gives one answer to every question.
struct World {
    _home: TempDir,
    root: PathBuf,
    request: ExecutionRequest,
    user: User,
}

struct User {
    answer: Answer,
    heard: String,
}

impl Dialog for User {
    fn notice(&mut self, text: &str) {
        self.heard += &format!("{text}\n");
    }

    fn warn(&mut self, text: &str) {
        self.notice(text);
    }

    fn ask(&mut self, question: &str) -> Answer {
        self.notice(question);
        self.answer
    }
}

impl User {
    fn absent() -> Self {
        Self { answer: Answer::Unattended, heard: String::new() }
    }
}

impl World {
    fn managed() -> Self {
        let home = TempDir::with_prefix("Zoë's home ").unwrap();
        let root = home.path().canonicalize().unwrap();
        write(root.join("data/notes.txt"), "notes");
        let request = ExecutionRequest {
            origin: super::Origin::File,
            directory: None,
            managed_root: root.join(".hankweave-executions"),
            data: Data::at(root.join("data")),
            hank_path: root.join("hank.json"),
            hank_hash: "a".repeat(64),
            hank_files: Vec::new(),
            rig_sources: Vec::new(),
            output_directory: None,
            settings_record: Vec::new(),
            params: Default::default(),
            scripted: false,
            flags: Flags::default(),
            repository: None,
        };
        Self { _home: home, root, request, user: User::absent() }
    }

    fn named(directory: &str) -> Self {
        let mut world = Self::managed();
        world.request.directory = Some(world.at(directory));
        world
    }

    fn at(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    fn try_open(&mut self) -> Result<Execution> {
        self.user.heard.clear();
        Execution::open(&self.request, &mut self.user)
    }

    fn open(&mut self) -> Execution {
        self.try_open().unwrap()
    }

    #[track_caller]
    fn creates(&mut self) -> Layout {
        let execution = self.open();
        assert!(execution.is_new(), "{}", self.user.heard);
        execution.layout().clone()
    }

    #[track_caller]
    fn resumes(&mut self) -> Layout {
        let execution = self.open();
        assert!(!execution.is_new(), "{}", self.user.heard);
        execution.layout().clone()
    }

    #[track_caller]
    fn refuses(&mut self, expected: &str) {
        let error = format!("{:#}", self.try_open().err().expect("a refusal"));
        assert!(error.contains(expected), "{error}");
    }

    #[track_caller]
    fn heard(&self, expected: &str) {
        assert!(self.user.heard.contains(expected), "{}", self.user.heard);
    }

    fn signature(&self) -> String {
        self.request.signature().unwrap()
    }
}

fn write(path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn json_in(path: impl AsRef<Path>) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
