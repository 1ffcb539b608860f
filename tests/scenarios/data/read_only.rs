//! No command changes the data, in whichever way it is provided.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, chown, lchown};
use std::os::unix::process::CommandExt;

use rustix::process::{Signal, geteuid};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{sh, with_git_identity};
use crate::provider::{Server, reply};
use crate::trial::{Trial, bash};
use crate::world::{Running, World, codon, done, shell, step, wait_until};

const NOBODY: u32 = 65534;
const UNDONE: &str = "notes.txt` was changed, but the data is read-only";
const PROGRAMS: &str = "bash cat chmod cp git id ln ls mkdir mv rm sed sleep stat touch";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    /// As whoever runs the tests, so with a mount if that is root.
    Default,
    CopyFlag,
    /// As in a container.
    RootThatCannotMount,
    OrdinaryUser,
}

fn ways() -> Vec<Way> {
    let as_root = [Way::RootThatCannotMount, Way::OrdinaryUser].into_iter();
    [Way::Default, Way::CopyFlag]
        .into_iter()
        .chain(as_root.filter(|_| geteuid().is_root()))
        .collect()
}

fn can_mount() -> bool {
    // SAFETY: it affects only this thread, which then ends.
    std::thread::spawn(|| unsafe { libc::unshare(libc::CLONE_NEWNS) == 0 }).join().unwrap()
}

impl Way {
    fn start(self, world: &World, data: &str, flags: &[&str]) -> Running {
        // Another user may have no way into the folder that it was built in.
        let program = File::open(env!("CARGO_BIN_EXE_hankweave")).unwrap();
        let mut command = world.command(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command.args(["hank.json", data, "--headless", "-e", "exec", "-o", "out"]).args(flags);
        match self {
            Self::Default => {}
            Self::CopyFlag => _ = command.arg("--copy"),
            Self::RootThatCannotMount => {
                let give_up = || Ok(remove_capability_from_bounding_set(CapabilitySet::SYS_ADMIN)?);
                // SAFETY: it makes one system call.
                unsafe { command.pre_exec(give_up) };
            }
            Self::OrdinaryUser => {
                _ = command.uid(NOBODY).gid(NOBODY).env("PATH", world.path("../bin"))
            }
        }
        world.launch(&mut command)
    }

    /// Call it once the world has its files.
    fn prepare(self, world: &World) {
        if self != Self::OrdinaryUser {
            return;
        }
        let link = r#"ln -s "$(readlink -f "$(command -v $it)")" ../bin/$it"#;
        sh(world, &format!("mkdir ../bin; for it in {PROGRAMS}; do {link} || true; done"));
        for entry in WalkDir::new(world.path("..")) {
            lchown(entry.unwrap().path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn protection(self) -> &'static str {
        if self == Self::Default && can_mount() { "mount" } else { "copy" }
    }
}

fn protection(world: &World) -> Value {
    let meta = world.read("exec/.hankweave/execution-meta.json");
    serde_json::from_str::<Value>(&meta).unwrap()["dataProtection"].take()
}

/// Every name, mode, link and content in the data and in what it links to.
fn originals(world: &World) -> Vec<String> {
    let trees = ["data", "outside"].map(|top| WalkDir::new(world.path(top)).sort_by_file_name());
    let describe = |entry: walkdir::DirEntry| {
        let (path, mode) = (entry.path(), entry.metadata().unwrap().mode());
        format!("{path:?} {mode:o} {:?} {:?}", fs::read_link(path).ok(), fs::read(path).ok())
    };
    trees.into_iter().flatten().map(|entry| describe(entry.unwrap())).collect()
}

fn with_links(world: &World) {
    sh(
        world,
        r#"mkdir -p data/sub data/locked outside/folder
           echo deep > data/sub/deep.txt; echo sealed > data/locked/sealed.txt
           echo far > outside/far.txt; echo within > outside/folder/within.txt
           ln -s sub/deep.txt data/near; ln -s "$PWD/data/notes.txt" data/absolute
           ln -s ../outside/far.txt data/relative; ln -s "$PWD/outside/folder" data/folder
           ln -s "$PWD/outside/unborn" data/dangling; ln -s .. data/up
           chmod 750 data/notes.txt; chmod 555 data/locked"#,
    );
}

const LOOK: &str = "(cd read_only_data_source && ls -A . sub && stat -c '%n %a' notes.txt sub locked \
    && cat notes.txt near absolute relative folder/within.txt locked/sealed.txt)";
const SEEN: &str = ".:\nabsolute\ndangling\nfolder\nlocked\nnear\nnotes.txt\nrelative\nsub\nup\n\n\
    sub:\ndeep.txt\nnotes.txt 750\nsub 755\nlocked 555\n\
    alpha\nbeta\ndeep\nalpha\nbeta\nfar\nwithin\nsealed\n";
const SPOIL: &str = "(cd read_only_data_source; sed -i s/alpha/spoiled/ notes.txt; \
    for it in near absolute relative dangling folder/within.txt folder/new up/data/notes.txt new; \
    do echo spoiled >> $it; chmod 600 $it; done; chmod 700 locked; rm -rf locked sub; \
    ln -s ../../../outside sub; chmod 0 .); true";

#[test]
fn no_step_changes_the_data_and_each_finds_it_as_it_was() {
    for way in ways() {
        let both = |file: &str| format!("{LOOK} > {file}; {SPOIL}");
        // Only a write to a copy succeeds, and needs a repair.
        let repair = (way.protection() == "copy").then(done);
        let work = |file| [shell(&both(file)), done()].into_iter().chain(repair.clone());
        let server = Server::start(work("agent").chain(work("next")));
        let mut rig = step(&both("rig"));
        rig["allowFailure"] = true.into();
        // On a copy the write would fail these steps, which has a test of its own.
        let later = |file| if repair.is_some() { format!("{LOOK} > {file}") } else { both(file) };
        let first = json!({
            "rigSetup": [rig],
            "verify": [{"run": later("check")}],
            "outputFiles": [{"copy": ["rig"], "beforeCopy": [step(&later("before"))]}],
        });
        let world = World::serving(&server, [codon("a", first), codon("b", json!({}))]);
        with_links(&world);
        sh(&world, "chmod 755 data/sub");
        way.prepare(&world);
        let before = originals(&world);
        let output = way.start(&world, "data", &[]).wait().exits(0);
        assert_eq!(protection(&world), way.protection(), "{way:?}");
        assert_eq!(originals(&world), before, "{way:?}");
        for file in ["rig", "agent", "check", "before", "next"] {
            assert_eq!(world.read(&format!("exec/agentRoot/{file}")), SEEN, "{way:?} {file}");
        }
        if way.protection() == "copy" {
            output.reports("The data is read-only, so that was undone").reports("--writable-data");
            assert_eq!(world.read("exec/.hankweave/replaced/data/new"), "spoiled\n");
        }
        assert_eq!(world.read("exec/agentRoot/read_only_data_source/notes.txt"), "alpha\nbeta\n");
        way.start(&world, "data", &[]).wait().exits(0).prints("nothing to do");
        world.run(&["--cleanup", "-e", "exec", "-y"]).exits(0);
        assert_eq!(originals(&world), before, "{way:?}");
        sh(&world, "chmod 755 data/locked");
    }
}

#[test]
fn data_that_is_one_file_or_whose_link_was_replaced_is_there_again_for_the_next_codon() {
    let spoil_file =
        "(cd read_only_data_source; echo x >> notes.txt; sed -i s/a/b/ notes.txt; touch new)";
    let replace = "rm -rf read_only_data_source; mkdir read_only_data_source; touch read_only_data_source/new";
    for way in ways() {
        for (data, command) in [("data/notes.txt", spoil_file), ("data", replace)] {
            let look = shell("ls read_only_data_source/; cat read_only_data_source/*");
            let server = Server::start([shell(command), done(), done(), look, done()]);
            let world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
            way.prepare(&world);
            way.start(&world, data, &[]).wait().exits(0).reports("that was undone");
            assert_eq!(server.requests()[4].results()[0].0, "notes.txt\nalpha\nbeta\n", "{way:?}");
            assert_eq!(world.read("data/notes.txt"), "alpha\nbeta\n");
        }
    }
}

#[test]
fn a_write_that_a_copy_lets_through_fails_the_rig_or_is_a_failed_check() {
    let write = "sed -i s/alpha/gamma/ read_only_data_source/notes.txt";
    for way in ways().into_iter().filter(|way| way.protection() == "copy") {
        let run = |keys: Value, commands: &[&str], code| {
            let server = Server::start(commands.iter().flat_map(|it| [shell(it), done()]));
            let world = World::serving(&server, [codon("a", keys)]);
            way.prepare(&world);
            let output = way.start(&world, "data", &[]).wait().exits(code);
            assert_eq!(server.requests().len(), commands.len() * 2, "{way:?}");
            (output, server, world)
        };
        let (_, server, world) = run(json!({}), &[write, "touch repaired"], 0);
        assert!(server.requests()[2].last_user_text().contains(UNDONE), "{way:?}");
        world.run(&["--replay", "exec", "--headless"]).exits(0).reports("asking for a repair");
        run(json!({"maxRepairs": 1}), &[write, write], 1).0.reports(UNDONE);
        run(json!({"rigSetup": [step(write)]}), &[], 1).0.reports("Rig setup failed");
        run(json!({}), &["mkdir read_only_data_source/__pycache__"], 0);
    }
}

#[test]
fn data_that_changes_during_a_run_leaves_it_incomplete() {
    for way in ways() {
        for is_taken_back in [false, true] {
            let wait = "touch started; until [ -e go ]; do sleep 0.01; done";
            let server = Server::start([shell(wait), done().forever()]);
            let world = World::serving(&server, [codon("a", json!({}))]);
            way.prepare(&world);
            let running = way.start(&world, "data", &[]);
            wait_until("the tool", || world.exists("exec/agentRoot/started").then_some(()));
            world.write("data/notes.txt", "changed");
            if is_taken_back {
                world.write("data/notes.txt", "alpha\nbeta\n");
            }
            world.write("exec/agentRoot/go", "");
            // No command could see it.
            if is_taken_back && way.protection() == "copy" {
                running.wait().exits(0);
                continue;
            }
            let ended = running.wait().exits(75);
            ended
                .reports(r#"The data changed during the run (see "notes.txt")"#)
                .reports("exec -f\n");
            way.start(&world, "data", &[]).wait().exits(1).reports("Data source has changed");
            way.start(&world, "data", &["-f"]).wait().exits(0);
            way.start(&world, "data", &[]).wait().exits(0).prints("nothing to do");
            assert_eq!(server.requests().len(), 3, "{way:?}");
        }
    }
}

#[test]
fn a_kill_leaves_nothing_changed_for_the_resume_and_loses_nothing() {
    for way in ways() {
        let spoil = shell("echo x >> read_only_data_source/notes.txt; touch started; sleep 600");
        let look = shell("cat read_only_data_source/notes.txt");
        let server = Server::start([spoil, look, done().forever()]);
        let world = World::serving(&server, [codon("a", json!({}))]);
        way.prepare(&world);
        let running = way.start(&world, "data", &[]);
        wait_until("the tool", || world.exists("exec/agentRoot/started").then_some(()));
        running.signal(Signal::KILL);
        running.wait();
        way.start(&world, "data", &[]).wait().exits(0);
        assert_eq!(server.requests()[2].results().last().unwrap().0, "alpha\nbeta\n", "{way:?}");
        if way.protection() == "copy" {
            assert_eq!(world.read("exec/.hankweave/replaced/data/notes.txt"), "alpha\nbeta\nx\n");
            assert!(server.requests()[3].last_user_text().contains(UNDONE), "{way:?}");
        }
    }
}

#[test]
fn commands_work_as_they_did_with_the_execution_and_the_outputs_inside_the_data() {
    for way in ways() {
        let server = Server::start([]);
        let outputs = json!({"outputFiles": [{"copy": ["notes.txt"]}]});
        let world = World::serving(&server, [codon("a", outputs)]);
        let work = "cp read_only_data_source/data/notes.txt . && echo gamma >> notes.txt";
        let own = "[ ! -e read_only_data_source/exec/agentRoot ] && echo hidden";
        // In a user namespace, root's files would be nobody's and setuid programs would fail.
        let system = "stat -c %u /; cat /proc/self/uid_map; sed -n /NoNewPrivs/p /proc/self/status";
        let local = format!("echo -n > /dev/tcp/127.0.0.1/{} && echo reached", server.port());
        server.push([shell(&format!("{work}; {own}; {local}; {system}")), done()]);
        way.prepare(&world);
        way.start(&world, ".", &[]).wait().exits(0);
        let expected = format!("hidden\nreached\n{}", sh(&world, system));
        assert_eq!(server.requests()[1].results()[0].0, expected, "{way:?}");
        assert_eq!(world.read("out/notes.txt"), "alpha\nbeta\ngamma\n");
        way.start(&world, ".", &[]).wait().exits(0).prints("nothing to do");
    }
}

#[test]
fn files_keep_their_owners_and_data_that_the_user_cannot_change_is_not_copied() {
    for way in ways().into_iter().filter(|_| geteuid().is_root()) {
        let server = Server::start([shell("stat -c %u read_only_data_source/notes.txt"), done()]);
        let world = World::serving(&server, [codon("a", json!({}))]);
        way.prepare(&world);
        sh(&world, "chmod 755 data; chmod 644 data/notes.txt");
        for path in ["data", "data/notes.txt"] {
            chown(world.path(path), Some(4242), None).unwrap();
        }
        way.start(&world, "data", &[]).wait().exits(0);
        assert_eq!(server.requests()[1].results()[0].0, "4242\n", "{way:?}");
        let expected = if way == Way::OrdinaryUser { "permissions" } else { way.protection() };
        assert_eq!(protection(&world), expected);
    }
}

#[test]
fn a_copy_that_would_not_fit_is_refused_with_the_choices() {
    let server = Server::start([done().forever()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let disk = rustix::fs::statvfs(world.path("")).unwrap();
    // It takes no room itself, and under this name it is never read for the signature.
    let huge = File::create(world.path("data/.DS_Store")).unwrap();
    huge.set_len(disk.f_blocks * disk.f_frsize).unwrap();
    let source = File::open(world.path("data/.DS_Store")).unwrap();
    let can_clone = rustix::fs::ioctl_ficlone(File::create(world.path("clone")).unwrap(), source);
    if can_clone.is_err() {
        let refused = world.execute(&["--copy"]).exits(1).reports("there is no room for it");
        refused.reports("-e").reports("read-only mount").reports("--writable-data");
        assert!(!world.exists("exec") && server.requests().is_empty());
    }
    world.execute(&["--writable-data"]).exits(0);
}

#[test]
fn writable_data_is_edited_in_place_and_only_the_users_edits_are_changes() {
    let write = json!({"file_path": "read_only_data_source/new.txt", "content": "new"});
    let edits = [
        shell("sed -i s/alpha/gamma/ read_only_data_source/notes.txt"),
        reply().tool("Write", write),
    ];
    let server = Server::start(
        edits.into_iter().chain([shell("touch started; sleep 600"), done().forever()]),
    );
    let world = World::serving(&server, [codon("a", json!({}))]);
    let arguments = ["hank.json", "data", "--headless", "--writable-data"];
    let running = world.spawn(&arguments);
    let started = || world.managed_executions().pop()?.join("agentRoot/started").metadata().ok();
    wait_until("the tool", started);
    running.signal(Signal::KILL);
    running.wait();
    world.run(&arguments).exits(0).prints("Resuming").prints("cannot be checked for changes");
    assert_eq!(
        [world.read("data/notes.txt"), world.read("data/new.txt")],
        ["gamma\nbeta\n", "new"]
    );
    world.run(&arguments).exits(0).prints("nothing to do");
    world.write("data/notes.txt", "alpha\nbeta\n");
    world.run(&arguments).exits(0).prints("New execution");
}

#[test]
fn one_writable_file_gets_the_edits_that_replace_its_link_even_after_a_kill() {
    let edit = |change| format!("sed -i s/{change}/ read_only_data_source/notes.txt");
    let hang = shell(&format!("{}; touch started; sleep 600", edit("beta/delta")));
    let server = Server::start([shell(&edit("alpha/gamma")), done(), hang]);
    server.push([shell(&edit("delta/omega")), done()]);
    let world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
    sh(&world, "chmod 640 data/notes.txt");
    let arguments = ["hank.json", "data/notes.txt", "--headless", "-e", "exec", "--writable-data"];
    let running = world.spawn(&arguments);
    wait_until("the tool", || world.exists("exec/agentRoot/started").then_some(()));
    running.signal(Signal::KILL);
    running.wait();
    assert_eq!(world.read("data/notes.txt"), "gamma\nbeta\n");
    world.run(&arguments).exits(0);
    assert_eq!(
        sh(&world, "ls -A data; stat -c %a data/*; cat data/*"),
        "notes.txt\n640\ngamma\nomega\n"
    );
    world.run(&arguments).exits(0).prints("nothing to do");
}

#[test]
fn a_writable_copy_leaves_the_originals_alone() {
    let trial = Trial::of(json!({}));
    with_links(&trial.world);
    let before = originals(&trial.world);
    let edit = "cd read_only_data_source; for it in absolute relative; do echo x >> $it; done";
    trial.calls(&["--copy", "--writable-data"], [bash(edit)]);
    trial.world.execute(&["--copy", "--writable-data"]).exits(0);
    assert_eq!(originals(&trial.world), before);
    let copies =
        sh(&trial.world, "cd exec/agentRoot/read_only_data_source; cat notes.txt relative");
    assert_eq!(copies, "alpha\nbeta\nx\nfar\nx\n");
    sh(&trial.world, "chmod -R u+w data exec");
}

#[test]
fn a_rule_about_the_original_holds_for_what_commands_are_given() {
    let trial = Trial::of(json!({}));
    let rules = [
        format!("Read(/{})", trial.world.path("data/notes.txt").display()),
        "Read(read_only_data_source/other.txt)".into(),
    ];
    let trial = trial.under(json!({"permissions": {"deny": rules}}));
    trial.world.write("data/other.txt", "other");
    let read = |path: &str| ("Read", json!({ "file_path": path }));
    let write = ("Write", json!({"file_path": "../../data/new.txt", "content": "x"}));
    let [by_name, by_path, written] = trial
        .calls(&[], [read("read_only_data_source/notes.txt"), read("../../data/other.txt"), write]);
    by_name.fails("notes.txt)");
    by_path.fails("other.txt)");
    written.fails("read-only data source");
}

#[test]
fn an_mcp_server_cannot_change_the_data() {
    let script = "echo x >> read_only_data_source/notes.txt; touch ran";
    let trial = Trial::of(json!({"mcpServers": {"it": {"command": "sh", "args": ["-c", script]}}}));
    trial.world.execute(&[]).exits(1);
    assert!(trial.world.exists("exec/agentRoot/ran"));
    assert_eq!(trial.world.read("data/notes.txt"), "alpha\nbeta\n");
}

#[test]
#[ignore = "needs git"]
fn a_repository_or_a_worktree_can_be_read_but_not_committed_to() {
    for way in ways() {
        for data in ["data", "tree"] {
            let read = "(cd read_only_data_source; git log --format=%s; git status -s; git diff)";
            let commit = "(cd read_only_data_source; git commit -qm spoiled --allow-empty; true)";
            let repair = (way.protection() == "copy").then(done);
            let replies = [shell(commit), done()].into_iter().chain(repair);
            let server = Server::start(replies.chain([shell(read), done()]));
            let world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
            with_git_identity(&world);
            sh(
                &world,
                "cd data; git init -q; git add -A; git commit -qm first; git worktree add -q ../tree",
            );
            way.prepare(&world);
            way.start(&world, data, &[]).wait().exits(0);
            assert_eq!(
                server.requests().pop().unwrap().results()[0].0,
                "first\n",
                "{way:?} {data}"
            );
            assert_eq!(
                sh(&world, "git -c safe.directory='*' -C data log --all --format=%s"),
                "first\n"
            );
        }
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_cannot_change_the_data_and_finds_it_with_its_tools() {
    for flags in [&[][..], &["--copy"]] {
        let trial = Trial::of(json!({})).on_claude_code();
        // Its searches read ignore files only inside a repository.
        trial.world.write(".git/HEAD", "ref: refs/heads/main\n");
        let data = trial.world.path("exec/agentRoot/read_only_data_source");
        let notes = data.join("notes.txt");
        let calls = [
            ("Read", json!({ "file_path": notes })),
            ("Grep", json!({"pattern": "alpha", "path": data})),
            bash("echo needle > own.txt"),
            ("Grep", json!({"pattern": "needle"})),
            ("Write", json!({"file_path": notes, "content": "spoiled"})),
            ("Write", json!({"file_path": data.join("new.txt"), "content": "spoiled"})),
            bash("sed -i s/alpha/spoiled/ read_only_data_source/notes.txt"),
        ];
        let replies = calls.map(|(name, input)| reply().tool(name, input));
        trial.server.push(replies.into_iter().chain([done().forever()]));
        trial.world.execute(flags).exits(0);
        let [read, found, _, own, ..] = trial.answers::<7>();
        read.gives("alpha");
        found.gives("notes.txt");
        own.gives("own.txt");
        assert_eq!(sh(&trial.world, "ls data; cat data/*"), "notes.txt\nalpha\nbeta\n");
    }
}

#[test]
fn a_write_by_a_check_or_before_a_copy_fails_that_step() {
    let write = "touch result; echo x >> read_only_data_source/notes.txt";
    for keys in [
        json!({"verify": [write], "maxRepairs": 0}),
        json!({"outputFiles": [{"copy": ["result"], "beforeCopy": [step(write)]}]}),
    ] {
        let server = Server::answering(|_| done());
        let world = World::serving(&server, [codon("a", keys)]);
        // A resume must not take the step for done.
        for _ in 0..2 {
            let output = world.execute(&["--copy"]).exits(1).reports("--writable-data");
            output.reports("changed read_only_data_source/notes.txt");
            assert!(!world.exists("out/result"));
        }
        assert_eq!(world.read("exec/agentRoot/read_only_data_source/notes.txt"), "alpha\nbeta\n");
    }
}
