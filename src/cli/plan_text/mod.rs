//! What `--validate` and a start show. Each function returns text without colour and without a
//! final line break, for a terminal `width` columns wide.

mod budget;
mod destinations;
mod layout;
mod models;
#[cfg(test)]
mod tests;
mod tree;

use std::env::consts::{ARCH, OS};
use std::path::Path;

pub use layout::{count, table};
pub use models::rate;

use self::layout::{boxed, columns};
use crate::hank::plan::{Access, Codon, Loaded, Parameter, Variable};
use crate::support::printable::one_line;
use crate::support::text::{shell_word, start_of};

pub const WELCOME: &str = "\
Hankweave runs long, unattended agent workflows. There is no hank.json here.

  hankweave --init            Write a starter hank into an empty directory
  hankweave HANK.json DATA    Run a hank
  hankweave --help            List every option";

pub const NOT_STARTED: &str = "\
Nothing was run. There is a hank.json here:

  hankweave --validate          Check it and show its plan
  hankweave hank.json [DATA]    Run it, on DATA or else on the current directory
  hankweave --help              List every option";

/// Has a blank line above and below.
pub fn banner(width: usize) -> String {
    let rows = [format!("Hankweave v{}", env!("CARGO_PKG_VERSION")), format!("{OS} {ARCH} • Rust")];
    format!("\n{}\n", boxed("", &rows, width.saturating_sub(2).min(70)))
}

/// The head of `--validate`, shown whether or not the hank is valid.
pub fn validating(hank: &Path, data: &Path, execution: &Path) -> String {
    let [hank, data, execution] = [hank, data, execution].map(|p| one_line(&p.to_string_lossy()));
    format!(
        "> Validating configuration: {hank}\n\n  Data source:    {data}\n  Execution path: {execution}\n"
    )
}

/// The rest of `--validate`. `hank` is what runs it, and `cwd` is absolute.
pub fn valid(loaded: &Loaded, access: Access, hank: &Path, cwd: &Path, width: usize) -> String {
    let hank = hank.strip_prefix(cwd).unwrap_or(hank);
    let hank = one_line(&shell_word(hank));
    paragraphs([
        "✓ Configuration is valid!".into(),
        plan(loaded, access, width),
        totals(loaded, width),
        format!("Run it:  hankweave {hank} <data_path>"),
        variables(loaded),
        list("Warnings:", &loaded.warnings),
    ])
}

/// What a start shows between the execution's paths and the server's address.
pub fn startup(loaded: &Loaded, access: Access, width: usize) -> String {
    let model = loaded.settings.model.iter().map(|model| {
        format!("> Using global model override: {} (applies to all codons)", one_line(model))
    });
    let stripped =
        loaded.stripped.iter().map(|name| one_line(name)).map(|name| {
            format!("> Stripped {name} from process environment (HANKWEAVE_{name}=unset)")
        });
    paragraphs([
        model.chain(stripped).collect::<Vec<_>>().join("\n"),
        plan(loaded, access, width),
        list("!  Configuration warnings:", &loaded.warnings),
    ])
}

fn plan(loaded: &Loaded, access: Access, width: usize) -> String {
    let budget = budget::block(loaded).map(|block| format!("\n{block}"));
    paragraphs([
        tree::title(loaded, width),
        tree::items(loaded, width),
        params(loaded),
        models::block(loaded),
        destinations::block(loaded, access),
        guardrails(loaded),
        budget.unwrap_or_default(),
    ])
}

fn codons(loaded: &Loaded) -> impl Iterator<Item = &Codon> {
    loaded.plan.codons().map(|codon| &**codon)
}

fn params(loaded: &Loaded) -> String {
    let row = |(name, declared): (&String, &Parameter)| {
        let value = loaded.plan.params.text(name);
        let value = value.map_or("(required)".into(), |it| format!("= {}", start_of(&it, 60)));
        let [kind, about] =
            [&declared.kind, &declared.description].map(|it| it.as_deref().unwrap_or(""));
        [name, kind, &value, about].map(one_line)
    };
    let rows: Vec<_> = loaded.summary.params.iter().map(row).collect();
    under("Parameters", layout::table(&rows).iter().map(|line| format!("\n  {line}")).collect())
}

/// Each guardrail in use, with the codons that it holds for.
fn guardrails(loaded: &Loaded) -> String {
    let row = |label: &str, holds: fn(&Codon) -> bool| {
        let ids: Vec<_> = codons(loaded).filter(|codon| holds(codon)).map(|it| &*it.id).collect();
        let named =
            if ids.len() == codons(loaded).count() { "every codon".into() } else { ids.join(", ") };
        (!ids.is_empty()).then(|| format!("\n  {label}: {}", one_line(&named)))
    };
    let rows = [
        row("sandbox", |codon| codon.sandbox.is_some()),
        row("permission rules", |codon| codon.toolset.permissions.restrict()),
        row("autoMode", |codon| {
            codon.toolset.operators_judge.is_some() || codon.toolset.hanks_judge.is_some()
        }),
        row("approval", |codon| codon.keys.require_approval),
    ];
    under("Guardrails", rows.into_iter().flatten().collect())
}

fn totals(loaded: &Loaded, width: usize) -> String {
    let summaries = || codons(loaded).map(|codon| &codon.summary);
    let text = format!(
        "{} codons • {} prompts • {} system prompts • {} rigs • {} checkpoints",
        codons(loaded).count(),
        summaries().map(|codon| codon.prompt_files).sum::<usize>(),
        summaries().map(|codon| codon.system_prompt_files).sum::<usize>(),
        codons(loaded).map(|codon| codon.rig.len()).sum::<usize>(),
        codons(loaded).filter(|codon| !codon.checkpointed.is_empty()).count(),
    );
    let width = (columns(&text) + 6).max(50).min(width.saturating_sub(2));
    boxed("─ GOOD TO RUN! ", &[text], width)
}

fn variables(loaded: &Loaded) -> String {
    let rows = |indent: &str, variables: &[Variable]| -> String {
        let row =
            |v: &Variable| format!("\n{indent}- {}: {}", one_line(&v.name), one_line(&v.shown));
        variables.iter().map(row).collect()
    };
    let of_codon = |codon: &Codon| {
        let summary = Some(&codon.summary).filter(|it| !it.env.is_empty())?;
        let (name, id) = (one_line(&codon.name), one_line(&codon.id));
        Some(format!("\n    Codon \"{name}\" ({id}):{}", rows("      ", &summary.env)))
    };
    let sections = paragraphs([
        under("  From System (HANKWEAVE_ prefixed):", rows("    ", &loaded.summary.overlay)),
        under("  From Codon Configurations:", codons(loaded).filter_map(of_codon).collect()),
    ]);
    under("Environment Variables:\n\n", sections)
}

fn list(heading: &str, items: &[String]) -> String {
    under(heading, items.iter().map(|item| format!("\n  - {}", one_line(item))).collect())
}

/// Nothing, if the body is empty.
fn under(heading: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("{heading}{body}") }
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
