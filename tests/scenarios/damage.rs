//! Whatever has happened to an execution's files, it is mended or refused: spend never falls, no
//! finished request is made again, and nothing is cut without a copy.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::Value;
use walkdir::WalkDir;

use crate::format_1::model::{REQUESTS, answer, name_of, requests};
use crate::format_1::{REPORT, assert_paid_for, thaw};
use crate::fuzz::fuzz;
use crate::provider::{Server, silence};
use crate::world::{Output, World, of_type, wait_until};

/// The request that is in flight at the kill.
const KILLED_AT: usize = 5;
const FACTS: &str = "/facts.jsonl";
const FACTS_MIRROR: &str = "/.facts.jsonl.mirror";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Damage {
    ZeroByte,
    /// It still parses: a digit of a cost if there is one, else a word or the last digit.
    Altered,
    LineLost,
    LineDoubled,
    CutBack,
    Emptied,
    Deleted,
}
use Damage::*;

const ALL: [Damage; 7] = [ZeroByte, Altered, LineLost, LineDoubled, CutBack, Emptied, Deleted];

impl Damage {
    /// Returns what the file then holds.
    fn apply(self, path: &Path) -> Option<Vec<u8>> {
        let mut bytes = fs::read(path).unwrap();
        let mut lines: Vec<_> = bytes.split_inclusive(|it| *it == b'\n').map(Vec::from).collect();
        let find = |text: &str| bytes.windows(text.len()).rposition(|it| it == text.as_bytes());
        let marked = [r#""cost":0.000"#, "echo revised "].map(|it| Some(find(it)? + it.len()));
        let place = marked.into_iter().flatten().next();
        let place = place.or(bytes.iter().rposition(u8::is_ascii_digit)).unwrap_or(bytes.len() / 2);
        let line = bytes[..place].iter().filter(|it| **it == b'\n').count();
        let tenth = bytes.len() / 10;
        match self {
            ZeroByte => bytes[tenth] = if bytes[tenth] == 0 { 1 } else { 0 },
            Altered => bytes[place] ^= 1,
            LineLost => drop(lines.remove(line)),
            LineDoubled => lines.insert(line, lines[line].clone()),
            CutBack => lines.truncate(line),
            Emptied => bytes.clear(),
            Deleted => {
                fs::remove_file(path).unwrap();
                return None;
            }
        }
        if matches!(self, LineLost | LineDoubled | CutBack) {
            bytes = lines.concat();
        }
        fs::write(path, &bytes).unwrap();
        Some(bytes)
    }
}

fn files_under(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path())
}

/// An execution of the frozen hank, which each case finds as it was.
struct Patient {
    world: World,
    server: Server,
    /// How many replies it has paid for.
    paid: usize,
}

impl Patient {
    fn new(world: World, server: Server, paid: usize) -> Self {
        assert!(world.command("cp").args(["-a", "exec", "sound"]).status().unwrap().success());
        Self { world, server, paid }
    }

    fn of_format_1(name: &str, paid: usize) -> Self {
        let server = Server::answering(answer);
        Self::new(thaw(name, &server), server, paid)
    }

    fn project(server: &Server) -> World {
        let world = thaw("builtin-killed", server);
        ["exec", "out"].iter().for_each(|name| fs::remove_dir_all(world.path(name)).unwrap());
        world
    }

    fn finished() -> Self {
        let server = Server::answering(answer);
        let world = Self::project(&server);
        world.execute(&[]).exits(0);
        Self::new(world, server, REQUESTS.len())
    }

    fn killed(prepare: fn(World) -> World) -> Self {
        let is_held = Arc::new(AtomicBool::new(false));
        let has_come = is_held.clone();
        let server = Server::answering(move |seen| {
            let holds =
                name_of(seen) == REQUESTS[KILLED_AT] && !is_held.swap(true, Ordering::SeqCst);
            if holds { silence() } else { answer(seen) }
        });
        let world = prepare(Self::project(&server));
        let running = world.start(&[]);
        wait_until("the request", || has_come.load(Ordering::SeqCst).then_some(()));
        // Claude Code asks on before its last lines are read.
        let has_result = |path: &PathBuf| {
            path.ends_with("revise-1-claude.log")
                && fs::read_to_string(path).unwrap().contains("tool_result")
        };
        wait_until("the result", || files_under(&world.path("exec")).find(has_result));
        wait_until("the cost", || (world.cost() > 0.00099).then_some(()));
        running.signal(Signal::KILL);
        running.wait();
        wait_until("the agent to end", || world.processes().is_empty().then_some(()));
        Self::new(world, server, KILLED_AT)
    }

    fn reset(&self) {
        for name in ["exec", "out/report.md"] {
            assert!(self.world.command("rm").args(["-rf", name]).status().unwrap().success());
        }
        let mut copy = self.world.command("cp");
        assert!(copy.args(["-a", "sound", "exec"]).status().unwrap().success());
    }

    /// The file of the execution whose path has `part`, and ends as `part` does.
    fn file(&self, part: &str) -> PathBuf {
        let (folder, end) = part.split_once('*').unwrap_or(("", part));
        let is_it = |path: &PathBuf| {
            path.to_str().is_some_and(|path| path.ends_with(end) && path.contains(folder))
        };
        files_under(&self.world.path("exec/.hankweave")).find(is_it).expect(part)
    }

    /// It ends with every request made once and every reply counted once.
    #[track_caller]
    fn assert_finishes(&self) -> Output {
        let before = self.server.requests().len();
        let ended = self.world.execute(&[]).exits(0);
        assert_eq!(requests(&self.server)[before..], REQUESTS[self.paid..], "{}", ended.stderr);
        assert_paid_for(&self.world, "exec", REQUESTS.len());
        assert_eq!(self.world.read("exec/agentRoot/report.md"), REPORT);
        ended
    }

    #[track_caller]
    fn assert_kept(&self, bytes: &[u8]) {
        let is_copy = |path: &PathBuf| path.to_str().unwrap().contains(".damaged-");
        let mut copies = files_under(&self.world.path("exec")).filter(is_copy);
        assert!(copies.any(|copy| fs::read(copy).unwrap() == bytes), "no copy was kept");
    }

    fn assert_mends(&self, part: &str, damage: Damage) {
        println!("{part}: {damage:?}");
        self.reset();
        let path = self.file(part);
        let damaged = damage.apply(&path);
        assert_paid_for(&self.world, "exec", self.paid);
        self.assert_finishes().reports("is mended from");
        damaged.inspect(|bytes| self.assert_kept(bytes));
    }

    /// It is refused however often it is tried, and goes on once the files are put back.
    fn assert_refuses(&self, parts: &[&str], damage: Damage) {
        println!("{parts:?}: {damage:?}");
        self.reset();
        let paths: Vec<_> = parts.iter().map(|part| self.file(part)).collect();
        let sound: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
        let damaged: Vec<_> = paths.iter().map(|path| damage.apply(path)).collect();
        let before = self.server.requests().len();
        for _ in 0..2 {
            let refused = self.world.execute(&[]).exits(1).reports("from a backup");
            refused.reports(paths[0].to_str().unwrap());
        }
        assert_eq!(self.server.requests().len(), before);
        assert_eq!(paths.iter().map(|path| fs::read(path).ok()).collect::<Vec<_>>(), damaged);
        damaged[0].as_ref().inspect(|bytes| self.assert_kept(bytes));
        paths.iter().zip(sound).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        self.assert_finishes();
    }
}

#[test]
fn a_damaged_fact_log_is_mended_and_nothing_is_paid_again() {
    for patient in [Patient::killed(|world| world), Patient::finished()] {
        ALL.into_iter().for_each(|damage| patient.assert_mends(FACTS, damage));
    }
}

#[test]
fn a_damaged_transcript_is_mended() {
    let patient = Patient::killed(|world| world);
    ALL.into_iter().for_each(|damage| patient.assert_mends("/revise-1-transcript.jsonl", damage));
    patient.assert_mends("/draft-transcript.jsonl", Altered);
}

#[test]
fn damaged_metadata_prices_and_archive_manifests_are_mended() {
    let patient = Patient::killed(|world| world);
    for name in ["/execution-meta.json", "/prices.json", "/archive-manifest.json"] {
        for damage in [ZeroByte, Altered, Deleted] {
            patient.assert_mends(name, damage);
        }
    }
    patient.world.run(&["--rollback", "draft", "-e", "exec"]).exits(0);
    assert!(!patient.world.exists("exec/rigArchive/polish-0"), "the manifest lost no entry");
}

#[test]
fn a_damaged_journal_gets_its_transitions_back_and_serves_no_altered_event() {
    let (killed, finished) = (Patient::killed(|world| world), Patient::finished());
    for (patient, name, damages) in [
        (&killed, "/events.jsonl", &ALL[..6]),
        (&finished, "/events.jsonl.zst", &[ZeroByte, Altered, Emptied, Deleted]),
        (&finished, "/journal.meta.json", &[ZeroByte, Deleted]),
    ] {
        patient.reset();
        let sound = patient.world.events();
        let transitions = of_type(&sound, "state.transition");
        for damage in damages {
            patient.assert_mends(name, *damage);
            let events = patient.world.events();
            let ids = |all: &[&Value]| all.iter().map(|it| it["transition"].clone()).collect();
            let (now, then): (Vec<_>, Vec<_>) =
                (ids(&of_type(&events, "state.transition")), ids(&transitions));
            assert!(now.starts_with(&then));
            // A restored transition takes the time that keeps the journal in order.
            let content = |event: &Value| match event["type"] == "state.transition" {
                true => event["data"].clone(),
                false => event.clone(),
            };
            let is_altered = |event: &Value| {
                sound.iter().any(|it| it["id"] == event["id"] && content(it) != content(event))
            };
            assert!(!events.iter().any(is_altered));
        }
    }
    finished.reset();
    Emptied.apply(&finished.file("/events.jsonl.zst"));
    finished.world.run(&["--view", "-e", "exec"]).exits(1).reports("events.jsonl.zst is damaged");
}

#[test]
fn a_damaged_state_file_is_kept_and_never_believed() {
    let patient = Patient::killed(|world| world);
    for damage in [ZeroByte, Altered, Emptied, Deleted] {
        patient.reset();
        let damaged = damage.apply(&patient.file("/state.json"));
        patient.assert_finishes();
        damaged.filter(|_| damage != Altered).inspect(|bytes| patient.assert_kept(bytes));
    }
}

#[test]
fn what_a_log_and_its_mirror_both_lack_is_refused() {
    let patient = Patient::killed(|world| world);
    let transcripts = ["/revise-1-transcript.jsonl", "/.revise-1-transcript.jsonl.mirror"];
    for damage in [Altered, LineLost, CutBack, Emptied, Deleted] {
        patient.assert_refuses(&[FACTS, FACTS_MIRROR], damage);
        patient.assert_refuses(&transcripts, damage);
    }
}

#[test]
fn zeros_that_a_power_cut_leaves_after_the_last_sync_are_dropped() {
    let names = [FACTS, FACTS_MIRROR, "/revise-1-transcript.jsonl", "/events.jsonl"];
    let (old, new) = (Patient::of_format_1("builtin-killed", KILLED_AT), Patient::killed(|it| it));
    for (patient, has_mirror) in [(old, false), (new, true)] {
        for name in names.into_iter().filter(|name| has_mirror || *name != FACTS_MIRROR) {
            let path = patient.file(name);
            let mut bytes = fs::read(&path).unwrap();
            bytes.resize((bytes.len() + 2).next_multiple_of(4096), 0);
            bytes.extend(b"the end of a later record\"}}\n{\"at\":");
            fs::write(path, bytes).unwrap();
        }
        let found = fs::read(patient.file(FACTS)).unwrap();
        patient.assert_finishes().reports("Dropped a torn record");
        patient.assert_kept(&found);
    }
}

#[test]
fn damage_in_format_1_is_refused_though_it_has_no_checksums() {
    for (name, paid) in [("builtin-killed", KILLED_AT), ("builtin-finished", REQUESTS.len())] {
        let patient = Patient::of_format_1(name, paid);
        for damage in &ALL[..6] {
            patient.assert_refuses(&[FACTS], *damage);
        }
    }
    let patient = Patient::of_format_1("builtin-killed", KILLED_AT);
    patient.assert_refuses(&[FACTS], Deleted);
    for damage in [ZeroByte, LineLost, CutBack, Emptied, Deleted] {
        patient.assert_refuses(&["/revise-1-transcript.jsonl"], damage);
    }
    patient.assert_refuses(&["/prices.json"], ZeroByte);
    patient.assert_refuses(&["/archive-manifest.json"], Emptied);
}

#[test]
fn a_managed_execution_with_damaged_metadata_is_not_paid_for_again() {
    let server = Server::answering(answer);
    let world = Patient::project(&server);
    let run = ["hank.json", "data", "--headless"];
    world.run(&run).exits(0);
    let [execution] = &world.managed_executions()[..] else { panic!() };
    let meta = execution.join(".hankweave/execution-meta.json");
    for damage in [ZeroByte, Deleted] {
        damage.apply(&meta);
        world.run(&run).exits(0).prints("nothing to do");
    }
    for damage in [ZeroByte, Deleted] {
        damage.apply(&meta);
        Deleted.apply(&meta.with_file_name(".execution-meta.json.mirror"));
        world.run(&run).exits(1).reports("execution-meta.json is damaged or missing");
        let advised = [&run[..], &["-e", execution.to_str().unwrap(), "--force"]].concat();
        world.run(&advised).exits(0).prints("nothing to do");
    }
    assert_eq!((world.managed_executions().len(), server.requests().len()), (1, REQUESTS.len()));
}

#[test]
fn a_damaged_agent_log_is_not_replayed_and_stops_no_resume() {
    let patient = Patient::finished();
    for damage in ALL {
        patient.reset();
        damage.apply(&patient.file("/revise-0-claude.log"));
        let named = "revise-0-claude.log is damaged at line";
        patient.world.run(&["--replay", "exec", "--headless"]).exits(1).reports(named);
        patient.world.run(&["--report", "-e", "exec"]).exits(0).reports(named);
        patient.assert_finishes();
    }
}

#[test]
fn damaged_notes_are_refused_and_left_as_they_are() {
    let server = Server::answering(answer);
    let world = thaw("notes", &server);
    let listed = world.run(&["--notes"]).exits(0).stdout;
    let folder = listed.lines().next().unwrap().strip_prefix("Notes in ").unwrap();
    let (path, text) = (format!("{folder}/approved.md"), "- Keep the \0itle short.\n");
    world.write(&path, text);
    world.execute(&[]).exits(1).reports("approved.md holds NUL bytes");
    assert_eq!(world.read(&path), text);
    assert!(server.requests().is_empty());
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_damaged_transcript_is_mended() {
    let patient = Patient::killed(World::with_claude_code);
    for damage in [ZeroByte, Emptied, Deleted] {
        patient.assert_mends("/projects/*.jsonl", damage);
    }
    patient.assert_mends("/revise-1-claude.turn.json", Altered);

    // What it had not saved at the kill is no damage, and is not asked for again.
    for last_kept in ["Done.", "Do revise."] {
        patient.reset();
        let path = patient.file("/projects/*.jsonl");
        let text = fs::read_to_string(&path).unwrap();
        let is_row = |line: &&str| line.contains(last_kept) && line.contains("\"parentUuid\"");
        let last = text.split_inclusive('\n').rfind(is_row).unwrap();
        fs::write(&path, &text[..text.rfind(last).unwrap() + last.len()]).unwrap();
        patient.assert_finishes();
    }

    for damage in [Altered, Deleted] {
        patient.reset();
        patient.world.run(&["--rollback", "revise#0", "-e", "exec"]).exits(0);
        damage.apply(&patient.file("/revise-0-claude.session.jsonl"));
        let before = patient.server.requests().len();
        patient.world.execute(&[]).exits(0).reports("is mended from its mirror");
        assert_eq!(requests(&patient.server)[before..], REQUESTS[4..]);
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_damaged_transcript_of_format_1_is_mended_or_refused() {
    let server = Server::answering(answer);
    let patient =
        Patient::new(thaw("claude-killed", &server).with_claude_code(), server, KILLED_AT);
    for damage in [Altered, LineLost] {
        patient.assert_mends("/projects/*.jsonl", damage);
    }
    for damage in [ZeroByte, Emptied] {
        patient.assert_refuses(&["/projects/*.jsonl"], damage);
    }
}

#[test]
fn fuzz_recovery() {
    let patient = Patient::killed(|world| world);
    let names = [
        FACTS,
        FACTS_MIRROR,
        "/revise-1-transcript.jsonl",
        "/.revise-1-transcript.jsonl.mirror",
        "/draft-transcript.jsonl",
        "/revise-1-claude.log",
        "/events.jsonl",
        "/state.json",
        "/execution-meta.json",
        "/prices.json",
        "/archive-manifest.json",
    ];
    let seeds = names.map(|name| match fs::read_to_string(patient.file(name)).unwrap() {
        text if name.ends_with(".json") => text.replace('\n', ""),
        text => text,
    });
    fuzz(&seeds, names.len(), |seed, text| {
        patient.reset();
        fs::write(patient.file(names[seed]), text).unwrap();
        assert_paid_for(&patient.world, "exec", patient.paid);
        patient.assert_finishes();
    });
}

/// These have no checksums, so not every change to them can be told from what was written.
#[test]
fn fuzz_old_records() {
    let patient = Patient::of_format_1("builtin-rolled-back", 0);
    let names = [FACTS, "/state.json"];
    let [facts, state] = names.map(|name| fs::read_to_string(patient.file(name)).unwrap());
    fuzz(&[facts, state.replace('\n', "")], 6, |seed, text| {
        patient.reset();
        fs::write(patient.file(names[seed]), text).unwrap();
        if names[seed] != FACTS {
            leave_as_the_reference_would(&patient.world.path("exec"));
        }
        let world = &patient.world;
        let looked = ["--status", "--report"].map(|mode| world.run(&[mode, "-e", "exec"]));
        for ended in looked.into_iter().chain([world.execute(&[])]) {
            let is_orderly = [0, 1, 75].contains(&ended.code) && !ended.stderr.contains("panicked");
            assert!(is_orderly, "{}", ended.stderr);
        }
    });
}

#[test]
fn the_references_backup_stands_in_for_its_state_only_if_no_work_can_lie_between_them() {
    for (name, paid) in [("builtin-finished", REQUESTS.len()), ("builtin-killed", KILLED_AT)] {
        let patient = Patient::of_format_1(name, paid);
        leave_as_the_reference_would(&patient.world.path("exec"));
        let state = patient.file("/state.json");
        fs::copy(&state, state.with_extension("json.bak")).unwrap();
        let damaged = ZeroByte.apply(&state).unwrap();
        match paid {
            KILLED_AT => patient.world.execute(&[]).exits(1).reports("state.json cannot be read"),
            _ => patient.assert_finishes(),
        };
        patient.assert_kept(&damaged);
        assert!(patient.server.requests().is_empty());
    }
}

/// Removes the records that only we keep, so that `state.json` is all that says what has run.
pub fn leave_as_the_reference_would(execution: &Path) {
    for path in files_under(&execution.join(".hankweave")) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if ["facts.jsonl", "-transcript.jsonl"].iter().any(|ours| name.contains(ours)) {
            fs::remove_file(path).unwrap();
        }
    }
}

/// Changes each entry of the fact log of `exec`. It is left in format 1, which has no checksums.
pub fn rewrite_facts(world: &World, change: impl Fn(&mut Value)) {
    let path = "exec/.hankweave/facts.jsonl";
    let mut text = "{\"format\":1}\n".to_owned();
    for line in world.read(path).lines().skip(1) {
        let mut entry: Value = serde_json::from_str(line).unwrap();
        entry.as_object_mut().unwrap().retain(|key, _| key != "n" && key != "crc");
        change(&mut entry);
        text += &format!("{entry}\n");
    }
    world.write(path, text);
    fs::remove_file(world.path("exec/.hankweave/.facts.jsonl.mirror")).unwrap();
}
