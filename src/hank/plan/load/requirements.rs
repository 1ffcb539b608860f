//! The hank's `requirements`.

use super::environments::Environments;
use super::outline::Outline;
use crate::hank::config::hank::Requirements;
use crate::hank::config::{At, Report, Stage, dotted};

pub fn check(
    requirements: &Requirements,
    root: &At<'_>,
    outline: &Outline<'_>,
    environments: &mut Environments,
    report: &mut Report,
) {
    let at = root.key("requirements").key("env");
    let in_a_codon = |name: &str| {
        outline
            .all_codons()
            .any(|codon| codon.spec.env.get(name).is_some_and(|value| !value.is_empty()))
    };
    let mut missing = names(&requirements.env, &at, |_| true, report);
    missing.retain(|(_, name)| !environments.require(name) && !in_a_codon(name));
    let help = "set each in the environment, as NAME or HANKWEAVE_NAME";
    refuse(&missing, "Missing required environment variables", help, report);

    let at = root.key("requirements").key("tools");
    let is_bare = |name: &str| !name.contains(|c: char| c.is_whitespace() || c == '/' || c == '\\');
    let mut missing = names(&requirements.tools, &at, is_bare, report);
    missing.retain(|(_, name)| environments.runtime.find_program(name).is_none());
    let help = "install each, or add its directory to PATH";
    refuse(&missing, "Missing required tools on PATH", help, report);
}

/// The well-formed names, trimmed.
fn names<'a>(
    written: &'a [String],
    list: &At<'a>,
    is_valid: impl Fn(&str) -> bool,
    report: &mut Report,
) -> Vec<(At<'a>, &'a str)> {
    let mut names = Vec::new();
    for (index, name) in written.iter().map(|name| name.trim()).enumerate() {
        let at = list.index(index);
        if name.is_empty() || !is_valid(name) {
            let message = format!("{}: \"{name}\" is not a name", dotted(&at));
            report
                .error(Stage::Shape, &at, message)
                .help("give a bare name, with no path or spaces");
        } else {
            names.push((at, name));
        }
    }
    names
}

fn refuse(missing: &[(At<'_>, &str)], lead: &str, help: &str, report: &mut Report) {
    if let Some((first, _)) = missing.first() {
        let names: Vec<_> = missing.iter().map(|(_, name)| *name).collect();
        report
            .error(Stage::Requirements, first, format!("{lead}: {}", names.join(", ")))
            .help(help);
    }
}
