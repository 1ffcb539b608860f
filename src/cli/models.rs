//! `--models [FILTER]`.

use super::plan_text::{rate, table};
use crate::model::catalog::{Catalog, Listing};
use crate::support::printable::one_line;

pub fn list(catalog: &Catalog, filter: &str) -> anyhow::Result<String> {
    let models = catalog.list(filter);
    if models.is_empty() {
        let filter = one_line(filter);
        anyhow::bail!("No model matches '{filter}'. Run --models alone to list them all.");
    }
    let heading = ["Model", "Input", "Output", "Cached", "Context", "Max output", "Shortcut"];
    let rows: Vec<_> =
        [heading.map(String::from)].into_iter().chain(models.iter().map(row)).collect();
    Ok(format!("{}\n\nPrices are US dollars per million tokens.", table(&rows).join("\n")))
}

fn row(model: &Listing) -> [String; 7] {
    let [input, output, cached] = match &model.rates {
        Some(rates) => [rates.input, rates.output, rates.cache_read].map(rate),
        None => ["?"; 3].map(String::from),
    };
    let [context, reply] = [model.context_limit, model.output_limit].map(|n| n.to_string());
    let shortcut = model.shortcut.unwrap_or_default().into();
    [one_line(&model.id), input, output, cached, context, reply, shortcut]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_of_the_filter_must_match() {
        let (catalog, _) = Catalog::new(&Default::default(), None, &Default::default(), &[]);
        let shown = list(&catalog, "Anthropic/claude-haiku-4-5 (latest)").unwrap();
        let lines: Vec<_> = shown.lines().take(3).collect();
        assert_eq!(
            lines,
            [
                "Model                       Input  Output  Cached  Context  Max output  Shortcut",
                "anthropic/claude-haiku-4-5  $1     $5      $0.1    200000   64000       haiku",
                "",
            ]
        );
        assert!(
            list(&catalog, "haiku nonesuch")
                .unwrap_err()
                .to_string()
                .starts_with("No model matches")
        );
    }
}
