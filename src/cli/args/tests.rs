use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::*;
use crate::protocol::CheckpointChoice;

fn parse(line: &str) -> Result<Args, UsageError> {
    Args::parse_from(["hankweave"].into_iter().chain(line.split_whitespace()))
}

fn mode(line: &str) -> Mode {
    parse(line).unwrap().mode(tempfile::tempdir().unwrap().path())
}

#[test]
fn positionals_are_the_hank_then_the_data() {
    for (line, hank, data) in [
        ("a.json", Some("a.json"), None),
        ("a.hank", Some("a.hank"), None),
        ("git@host:a/b", Some("git@host:a/b"), None),
        ("notes", None, Some("notes")),
        ("-", None, Some("-")),
        ("--data -", None, Some("-")),
        ("folder d.json", Some("folder"), Some("d.json")),
        ("--config c --data d a.json", Some("a.json"), Some("d")),
        ("--config c --data d notes", Some("c"), Some("notes")),
    ] {
        let args = parse(line).unwrap();
        assert_eq!((args.hank, args.data), (hank.map(Into::into), data.map(Into::into)), "{line}");
    }
}

#[test]
fn mistakes_are_named() {
    for (line, start) in [
        ("--nope", "Unknown argument '--nope'. Run with --help for available options."),
        ("-nf", "Unknown argument '-nf'."),
        ("-- a", "Unknown argument '--'."),
        ("--valid", "Unknown argument '--valid'."),
        ("-e", "Flag '-e' requires a value."),
        ("--model --headless", "Flag '--model' requires a value."),
        ("--input --headless", "Flag '--input' requires a value."),
        ("--data=", "Flag '--data' requires a value."),
        ("--copy=yes", "Flag '--copy' does not take a value."),
        ("a b c", "Too many positional arguments."),
        ("-p abc", "Invalid --port value: \"abc\" (must be a whole number from 0 to 65535)"),
        ("--max-cost 5x", "Invalid --max-cost value: \"5x\" (must be a positive number)"),
        ("--max-time inf", "Invalid --max-time value"),
        ("--max-cost 0", "Invalid --max-cost value"),
        ("--shim-idle-timeout 1801", "Invalid --shim-idle-timeout value"),
        ("--idle-timeout +5", "Invalid --idle-timeout value"),
        (
            "--harness pi",
            "Invalid --harness value: \"pi\" (must be auto, builtin, claude, codex or acp:NAME)",
        ),
        ("--anthropic-base-url localhost:1", "Invalid --anthropic-base-url value"),
        ("--replay a -e b", "--replay and --execution cannot be used together."),
        ("--cleanup -v", "--validate and --cleanup cannot be used together."),
        ("--cleanup --param x=1 -y", "--cleanup does not choose by"),
        ("--cleanup --params p.json", "--cleanup does not choose by"),
        ("--cleanup --branch fix", "--cleanup does not choose by"),
        ("--rollback undo", "--rollback needs the execution directory."),
        (
            "--json",
            "--json goes with a run, --list, --status, --report, --show-prompt or --validate.",
        ),
    ] {
        let error = parse(line).unwrap_err().to_string();
        assert!(error.starts_with(&format!("Error: {start}")), "{line}: {error}");
    }
}

#[test]
fn flags_become_settings() {
    let line =
        "-m a --model b --port=9 --proxy --without-proxy --no-autostart --max-cost 0.5 --new";
    let args = parse(line).unwrap();
    let flags = args.flags();
    assert_eq!((flags.model.as_deref(), flags.port), (Some("a"), Some(9)));
    assert_eq!((flags.without_proxy, flags.autostart), (Some(true), Some(false)));
    assert_eq!((flags.max_cost, flags.ignore_rig_failures), (Some(0.5), None));
    assert!(args.start_new);
    assert_eq!(args.warnings.len(), 2);
    assert_eq!(parse("--proxy").unwrap().flags().without_proxy, Some(false));
    assert_eq!(parse("").unwrap().flags().without_proxy, None);
}

#[test]
fn values_arrive_unchanged() {
    let path = OsString::from_vec(b"caf\xe9=1".to_vec());
    let words = ["hankweave", "-i", "- a=b\n- c", "-o"].map(OsString::from);
    let args = Args::parse_from(words.into_iter().chain([path.clone()])).unwrap();
    assert_eq!(args.input.as_deref(), Some("- a=b\n- c"));
    assert_eq!(args.output, Some(path.into()));
}

#[test]
fn modes_follow_the_flags() {
    assert_eq!(mode("--help --version --init -v"), Mode::Version);
    assert_eq!(mode("-h --rollback x"), Mode::Help);
    assert_eq!(mode("--models"), Mode::Models(String::new()));
    assert_eq!(mode("--models haiku -y"), Mode::Models("haiku".into()));
    assert_eq!(mode("--diet-journal d"), Mode::DietJournal("d".into()));
    assert_eq!(mode("--headless"), Mode::Run);
    for (target, expected) in [
        ("last-success", RollbackTarget::LastSuccess),
        ("undo", RollbackTarget::Undo),
        ("a:b#1:rig-setup", RollbackTarget::Codon("a:b#1".into(), CheckpointChoice::RigSetup)),
        ("a:b", RollbackTarget::Name("a:b".into())),
    ] {
        let line = format!("-e d --rollback {target}");
        assert_eq!((mode(&line), parse(&line).unwrap().rollback), (Mode::Rollback, Some(expected)));
    }
}

#[test]
fn a_hank_in_the_current_directory_is_offered_instead_of_the_welcome() {
    let folder = tempfile::tempdir().unwrap();
    let args = parse("-n").unwrap();
    assert_eq!(args.mode(folder.path()), Mode::Welcome);
    std::fs::write(folder.path().join("hank.json"), "{}").unwrap();
    assert_eq!(args.mode(folder.path()), Mode::OfferToRun);
}

#[test]
fn the_help_and_the_manual_name_every_flag() {
    let (help, manual) = (Args::help(), include_str!("../../../docs/reference/command-line.md"));
    for flag in Args::command().get_arguments() {
        let long = format!("--{}", flag.get_long().unwrap());
        assert!(flag.is_hide_set() || help.contains(&long), "{long}");
        assert!(manual.contains(&long), "{long}");
    }
}
