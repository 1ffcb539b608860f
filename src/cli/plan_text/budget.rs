//! The Budget block: the limits that each codon would get if nothing had been spent.

use super::layout::{aligned, columns, cut, rule};
use crate::hank::config::{Ceiling, Layer};
use crate::hank::plan::{Caps, Codon, Item, Loaded, Loop, OnExceeded, Pool};
use crate::protocol::{Allocation, ItemId};
use crate::support::printable::one_line;
use crate::support::text;

const SHARED_POOL: &str = "
  Shared pool: codons run in order. Each uses what it needs;
  the remainder passes to the next.";

/// A limit of `None` is not set.
#[derive(Default)]
struct Row {
    id: String,
    model: String,
    dollars: Option<String>,
    time: Option<String>,
    tokens: Option<String>,
    on_exceeded: &'static str,
}

pub fn block(loaded: &Loaded) -> Option<String> {
    let (dollars, seconds) = (loaded.settings.max_dollars, loaded.settings.max_seconds);
    let has_ceiling = dollars.is_some() || seconds.is_some();
    if !has_ceiling && !loaded.summary.has_budget {
        return None;
    }
    let (items, pool) = (&loaded.plan.items, &loaded.plan.budget);
    let mut lines = vec!["Budget".into(), rule(65)];
    lines.extend(
        dollars.map(|c| format!("  Global ceiling:  {}", ceiling(c, "--max-cost", text::dollars))),
    );
    lines.extend(seconds.map(|c| format!("  Time limit:      {}", ceiling(c, "--max-time", time))));
    lines.push(match pool.allocation {
        _ if !has_ceiling && loaded.plan.loops().any(|it| it.budget.is_some()) => {
            "  No global budget. Loop and codon limits only.".into()
        }
        _ if !has_ceiling => "  No global budget. Per-codon limits only.".into(),
        Allocation::Shared => "  Allocation:      shared sequentially".into(),
        Allocation::Proportional => {
            "  Allocation:      proportional (unspent flows to later codons)".into()
        }
        Allocation::ProportionalStrict => {
            "  Allocation:      proportional-strict (unspent evaporates)".into()
        }
    });
    lines.push(String::new());
    lines.extend(table(&rows(items, &Offers::new(pool, pool.dollars, items), None)));
    let is_shared = dollars.is_some() && pool.allocation == Allocation::Shared;
    lines.extend(is_shared.then(|| SHARED_POOL.into()));
    Some(lines.join("\n"))
}

fn ceiling(ceiling: Ceiling, flag: &str, show: fn(f64) -> String) -> String {
    let source = match (ceiling.layer, ceiling.hank_value.map(show)) {
        (Layer::Hank, _) => "hank".into(),
        (_, None) => "runtime/cli".into(),
        (Layer::Flag, Some(wanted)) => format!("{flag}, hank wanted {wanted}"),
        (Layer::Environment, Some(wanted)) => format!("environment, hank wanted {wanted}"),
        (Layer::File, Some(wanted)) => format!("hankweave.json, hank wanted {wanted}"),
    };
    format!("{} ({source})", show(ceiling.value))
}

fn time(seconds: f64) -> String {
    format!("{seconds}s")
}

/// How a pool's dollars are divided among its codons and loops.
struct PoolOffer<'a> {
    pool: &'a Pool,
    total: Option<f64>,
    /// How many have neither a share nor a cap, and so split what the shares leave.
    unshared: usize,
}

impl<'a> PoolOffer<'a> {
    fn new<'b>(
        pool: &'a Pool,
        total: Option<f64>,
        takers: impl Iterator<Item = &'b ItemId>,
    ) -> Self {
        let unshared = takers.filter(|id| !pool.shares.contains_key(*id)).count();
        Self { pool, total, unshared }
    }

    /// The dollars for `id` and how they are shown, before any cap of its own.
    fn to(&self, id: &ItemId) -> Option<(f64, String)> {
        let total = self.total?;
        if self.pool.allocation == Allocation::Shared {
            return Some((total, format!("≤ {} (shared pool)", text::dollars(total))));
        }
        let (amount, basis) = match self.pool.shares.get(id) {
            Some(share) => (
                share * total,
                format!("{}% of {}", (share * 1e3).round() / 10.0, text::dollars(total)),
            ),
            None => {
                // Rounded, or shares that sum to 1 could leave a tiny remainder.
                let left = ((1.0 - self.pool.shares.values().sum::<f64>()) * 1e9).round() / 1e9;
                (left.abs() * total / self.unshared.max(1) as f64, "uniform".into())
            }
        };
        Some((amount, format!("{} ({basis})", text::dollars(amount))))
    }

    fn to_codon(&self, codon: &Codon) -> Option<String> {
        let offered = self.to(&codon.id);
        let Some(cap) = codon.caps.dollars else { return offered.map(|(_, shown)| shown) };
        Some(match (offered, self.total) {
            (Some((share, shown)), _) if self.pool.shares.contains_key(&codon.id) => {
                let capped = format!(
                    "{} (codon cap, share was {})",
                    text::dollars(cap),
                    text::dollars(share)
                );
                if cap < share { capped } else { shown }
            }
            (_, Some(total)) if total < cap => format!("≤ {} (shared pool)", text::dollars(total)),
            _ => format!("{} (codon cap)", text::dollars(cap)),
        })
    }

    fn to_loop(&self, repeated: &Loop) -> Option<(f64, String)> {
        match (self.to(&repeated.id), repeated.budget.as_ref().and_then(|pool| pool.dollars)) {
            (Some((granted, _)), Some(own)) if granted < own => {
                Some((granted, format!("{} (loop, capped by hank)", text::dollars(granted))))
            }
            (_, Some(own)) => Some((own, format!("{} (loop budget)", text::dollars(own)))),
            (granted, None) => granted,
        }
    }
}

/// What a pool offers to a codon and to a loop. For a codon, a loop that is no pool counts as its
/// codons; for a loop, every item counts once.
struct Offers<'a> {
    to_codons: PoolOffer<'a>,
    to_loops: PoolOffer<'a>,
}

impl<'a> Offers<'a> {
    fn new(pool: &'a Pool, total: Option<f64>, items: &[Item]) -> Self {
        let is_uncapped = |item: &&Item| !matches!(item, Item::Codon(codon) if is_capped(codon));
        Self {
            to_codons: PoolOffer::new(pool, total, takers(pool, items).into_iter()),
            to_loops: PoolOffer::new(pool, total, items.iter().filter(is_uncapped).map(Item::id)),
        }
    }
}

fn is_capped(codon: &Codon) -> bool {
    codon.caps.dollars.is_some() || !codon.spends()
}

fn takers<'a>(pool: &Pool, items: &'a [Item]) -> Vec<&'a ItemId> {
    let of_item = |item: &'a Item| match item {
        Item::Codon(codon) if is_capped(codon) => Vec::new(),
        Item::Loop(repeated) if !repeated.is_pool_in(pool) => takers(pool, &repeated.items),
        _ => vec![item.id()],
    };
    items.iter().flat_map(of_item).collect()
}

/// `margin` is `None` outside any loop.
fn rows(items: &[Item], offers: &Offers<'_>, margin: Option<&str>) -> Vec<Row> {
    let (mut all, plain) = (Vec::new(), Pool::default());
    for (index, item) in items.iter().enumerate() {
        let corner = if index + 1 == items.len() { "└─" } else { "├─" };
        let mark = margin.map(|margin| format!("{margin}{corner} ")).unwrap_or_default();
        let repeated = match item {
            Item::Codon(codon) => {
                all.push(codon_row(&mark, codon, &offers.to_codons));
                continue;
            }
            Item::Loop(repeated) => repeated,
        };
        let own = repeated.budget.as_ref().unwrap_or(&plain);
        let is_pool = repeated.is_pool_in(offers.to_loops.pool);
        let (total, dollars) = offers.to_loops.to_loop(repeated).filter(|_| is_pool).unzip();
        let time = own.time.map(|limit| format!("{} (loop)", time(limit.as_secs_f64())));
        all.push(Row {
            id: format!("{mark}{}", short_id(&repeated.id)),
            dollars,
            time,
            ..Row::default()
        });

        let inner = Offers::new(own, total, &repeated.items);
        let margin = format!("{}  ", margin.unwrap_or_default());
        for row in rows(&repeated.items, if is_pool { &inner } else { offers }, Some(&margin)) {
            all.push(Row { time: row.time.or(own.time.map(|_| "≤ loop time".into())), ..row });
        }
    }
    all
}

fn short_id(id: &ItemId) -> String {
    cut(&one_line(id), 24, "…")
}

fn codon_row(mark: &str, codon: &Codon, offer: &PoolOffer) -> Row {
    let Caps { time: time_cap, output_tokens, context_tokens, on_exceeded, .. } = codon.caps;
    Row {
        id: format!("{mark}{}", short_id(&codon.id)),
        model: cut(&one_line(codon.agent().map_or("", |it| &it.model.name)), 10, "…"),
        dollars: offer.to_codon(codon).filter(|_| codon.spends()),
        time: time_cap.map(|limit| format!("{} (cap)", time(limit.as_secs_f64()))),
        tokens: match (output_tokens, context_tokens) {
            (Some(output), Some(context)) => Some(format!("out:{output} ctx:{context}")),
            (Some(output), None) => Some(format!("{output} (output cap)")),
            (None, Some(context)) => Some(format!("{context} (ctx cap)")),
            (None, None) => None,
        },
        on_exceeded: match on_exceeded {
            Some(OnExceeded::Pause) => "pauses run",
            Some(OnExceeded::Complete) => "completes",
            Some(OnExceeded::Fail) => "⚠ fails run",
            None => "incomplete",
        },
    }
}

struct Column<'a> {
    heading: &'static str,
    width: usize,
    cells: Vec<&'a str>,
}

/// `None` if no row has a value for it.
fn column<'a>(
    rows: &'a [Row],
    heading: &'static str,
    least_width: usize,
    unset: &'static str,
    value: fn(&Row) -> Option<&str>,
) -> Option<Column<'a>> {
    let widest = rows.iter().filter_map(value).map(columns).max()?;
    // A loop with no pool of its own sets no limit, but its codons may well have one.
    let unset = |row: &Row| if row.model.is_empty() { "—" } else { unset };
    let cells = rows.iter().map(|row| value(row).unwrap_or(unset(row))).collect();
    Some(Column { heading, width: least_width.max(widest + 2), cells })
}

fn table(rows: &[Row]) -> Vec<String> {
    let shown: Vec<_> = [
        column(rows, "Codon", 18, "", |row| Some(&row.id)),
        column(rows, "Model", 12, "", |row| Some(&row.model)),
        column(rows, "Max Dollars", 34, "(no limit)", |row| row.dollars.as_deref()),
        column(rows, "Max Time", 18, "—", |row| row.time.as_deref()),
        column(rows, "Max Tokens", 20, "—", |row| row.tokens.as_deref()),
        column(rows, "On exceeded", 0, "", |row| Some(row.on_exceeded)),
    ]
    .into_iter()
    .flatten()
    .collect();
    let rules: Vec<_> = shown.iter().map(|column| rule(column.heading.len())).collect();
    let head = [
        aligned(shown.iter().map(|column| (column.heading, column.width))),
        aligned(shown.iter().zip(&rules).map(|(column, rule)| (rule.as_str(), column.width))),
    ];
    let body = (0..rows.len()).map(|n| aligned(shown.iter().map(|c| (c.cells[n], c.width))));
    head.into_iter().chain(body).map(|line| format!("  {line}")).collect()
}
