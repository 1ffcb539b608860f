//! The codons and loops of a hank as written, each with its position and its label for messages.

use std::sync::Arc;

use crate::hank::config::hank::{self, ContinuationMode, Hank, Item, OnExceeded};
use crate::hank::config::{At, Report};

pub struct Outline<'a> {
    pub items: Vec<WrittenItem<'a>>,
}

pub enum WrittenItem<'a> {
    Codon(WrittenCodon<'a>),
    Loop(WrittenLoop<'a>),
}

pub struct WrittenCodon<'a> {
    pub spec: &'a Arc<hank::Codon>,
    pub at: At<'a>,
    pub label: String,
    /// Its place among all the codons of the hank.
    pub ordinal: usize,
    pub in_loop: bool,
}

pub struct WrittenLoop<'a> {
    pub spec: &'a hank::Loop,
    pub at: At<'a>,
    pub label: String,
    pub codons: Vec<WrittenCodon<'a>>,
}

impl<'a> Outline<'a> {
    pub fn of(hank: &'a Hank, root: &At<'a>, report: &mut Report) -> Self {
        let mut count = 0;
        let mut codon =
            |index: usize, at, spec: &'a Arc<hank::Codon>, parent: Option<&hank::Loop>| {
                let lead =
                    parent.map(|parent| format!("Loop '{}' > ", parent.id)).unwrap_or_default();
                let label = format!("{lead}Codon {} ({})", index + 1, spec.id);
                count += 1;
                WrittenCodon { spec, at, label, ordinal: count - 1, in_loop: parent.is_some() }
            };
        let mut items = Vec::new();
        for (index, at, item) in root.key("hank").entries(&hank.hank, report) {
            items.push(match item {
                Item::Codon(spec) => WrittenItem::Codon(codon(index, at, spec, None)),
                Item::Loop(spec) => {
                    let children = at.key("codons").entries(&spec.codons, report).into_iter();
                    let codons = children.map(|(n, at, child)| codon(n, at, child, Some(spec)));
                    let label = format!("Loop {} ({})", index + 1, spec.id);
                    WrittenItem::Loop(WrittenLoop { spec, at, label, codons: codons.collect() })
                }
            });
        }
        Self { items }
    }

    pub fn codons(&self) -> impl Iterator<Item = &WrittenCodon<'a>> {
        self.items.iter().flat_map(WrittenItem::codons)
    }
}

impl<'a> WrittenItem<'a> {
    pub fn id(&self) -> &'a str {
        match self {
            Self::Codon(codon) => &codon.spec.id,
            Self::Loop(repeated) => &repeated.spec.id,
        }
    }

    pub fn codons(&self) -> &[WrittenCodon<'a>] {
        match self {
            Self::Codon(codon) => std::slice::from_ref(codon),
            Self::Loop(repeated) => &repeated.codons,
        }
    }

    pub fn loop_budget(&self) -> Option<&'a hank::PoolBudget> {
        match self {
            Self::Codon(_) => None,
            Self::Loop(repeated) => repeated.spec.budget.as_ref(),
        }
    }

    /// What applies to a codon of this item that does not say.
    pub fn default_on_exceeded(&self, hank: &Hank) -> Option<OnExceeded> {
        let pools = [self.loop_budget(), hank.overrides.budget.as_ref()];
        pools.into_iter().find_map(|pool| pool?.on_exceeded)
    }
}

impl WrittenCodon<'_> {
    pub fn continues(&self) -> bool {
        self.spec.continuation_mode == ContinuationMode::ContinuePrevious
    }

    pub fn extension_prompt(&self) -> Option<&str> {
        self.spec.exhaust_with_prompt.as_deref().filter(|prompt| !prompt.is_empty())
    }

    pub fn budget(&self) -> hank::CodonBudget {
        self.spec.budget.unwrap_or_default()
    }
}
