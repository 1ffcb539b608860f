//! `--report`: where an execution's tokens went.

use crate::cli::{Invocation, plan_text, print};
use crate::runtime::audit::{Counted, Estimates, Row, audit};
use crate::runtime::read_history;
use crate::support::printable::one_line;
use crate::support::tokens;

impl Invocation {
    pub(in crate::cli) fn audit(&self) -> anyhow::Result<()> {
        let layout = self.observed()?.layout;
        let history = read_history(&layout)?;
        for (_, log) in history.logs() {
            if let Err(damaged) = crate::agent::harness::log::check(&layout.root().join(log)) {
                print::err(format!("The estimates leave out damaged lines. {damaged}"));
            }
        }
        let audit = audit(&layout, &history);
        if self.args.json {
            return print::document(audit);
        }
        print::out([counts(&audit.counted), estimates(&audit.estimated)].concat().join("\n\n"));
        Ok(())
    }
}

fn counts(counted: &Counted) -> Vec<String> {
    let spend = |heading: &str, rows: &[Row]| {
        let heading =
            [heading, "Cost", "Input", "Cache write", "Cache read", "Output", "Cache hits"];
        table(heading, rows.iter().map(cells))
    };
    let tables = [
        spend("Execution", std::slice::from_ref(&counted.total)),
        spend("Codon", &counted.by_codon),
        spend("Beside the codons", &counted.beside_codons),
        spend("Model", &counted.by_model),
    ];
    let title = "Counted by the providers".to_owned();
    [title].into_iter().chain(tables.into_iter().flatten()).collect()
}

fn cells(Row { name, cost, tokens, cache_hit_rate }: &Row) -> [String; 7] {
    [
        name.clone(),
        format!("${cost:.4}"),
        tokens.input_tokens.to_string(),
        tokens.cache_creation_tokens.to_string(),
        tokens.cache_read_tokens.to_string(),
        tokens.output_tokens.to_string(),
        cache_hit_rate.map_or("-".into(), |rate| format!("{:.0}%", rate * 100.0)),
    ]
}

fn estimates(
    Estimates { by_tool, largest_outputs, repeated_reads, economy }: &Estimates,
) -> Vec<String> {
    let tools = by_tool.iter().map(|it| {
        [it.name.clone(), it.calls.to_string(), it.tokens.to_string(), it.tokens_sent.to_string()]
    });
    let largest = largest_outputs.iter().map(|it| {
        let subject: String = it.subject.chars().take(60).collect();
        [format!("{}: {} {subject}", it.codon, it.tool), it.tokens.to_string()]
    });
    let repeated = repeated_reads.iter().map(|it| {
        [format!("{}: {}", it.codon, it.path), it.reads.to_string(), it.tokens.to_string()]
    });
    let saved = match economy.shortened_results {
        0 => "The context economy shortened nothing.".to_owned(),
        count => format!(
            "The context economy shortened {count} result(s) and saved {} tokens, or {} over all requests.",
            economy.tokens_saved, economy.tokens_not_sent
        ),
    };
    let parts = [
        Some(format!("Estimated from the agent logs, at {} bytes a token", tokens::CODE)),
        table(["Tool", "Calls", "Result tokens", "Over all requests"], tools),
        table(["Largest outputs", "Tokens"], largest),
        table(["Repeated reads", "Reads", "Tokens after the first"], repeated),
        Some(format!("  {saved}")),
    ];
    parts.into_iter().flatten().collect()
}

/// `None` with no rows.
fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let rows = [heading.map(String::from)].into_iter().chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| one_line(&cell))).collect();
    (rows.len() > 1).then(|| format!("  {}", plan_text::table(&rows).join("\n  ")))
}
