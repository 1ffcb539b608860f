//! The steps of a hank as written, each with its position and its label for messages.

use std::sync::Arc;

use crate::hank::config::hank::{self, ContinuationMode, Hank, Item, OnExceeded, Work};
use crate::hank::config::{At, List, Report, Stage};
use crate::hank::plan::MAX_NESTING;

pub struct Outline<'a> {
    pub items: Vec<WrittenItem<'a>>,
}

pub enum WrittenItem<'a> {
    Codon(WrittenCodon<'a>),
    Loop(WrittenLoop<'a>),
}

/// Any step but a loop.
pub struct WrittenCodon<'a> {
    pub spec: &'a Arc<hank::Codon>,
    pub work: &'a Work,
    pub at: At<'a>,
    pub label: String,
    /// Its place among all the codons of the hank.
    pub ordinal: usize,
    /// The loops around it, outermost first, each with its position.
    pub loops: Vec<(&'a hank::Loop, At<'a>)>,
    /// Whether `--queue` sends the branch that it is in, or one around that, to a worker.
    pub can_go_to_workers: bool,
    /// Whether a step or loop outside the branch that it is in has a limit on dollars.
    is_in_limited_branch: bool,
    /// The steps of its branches.
    pub bodies: Vec<WrittenBody<'a>>,
    pub on_conflict: Option<WrittenBody<'a>>,
}

/// Steps that run as an execution of their own, so their ids and conversations are theirs alone.
pub struct WrittenBody<'a> {
    pub name: &'a str,
    pub at: At<'a>,
    pub outline: Outline<'a>,
}

pub struct WrittenLoop<'a> {
    pub spec: &'a hank::Loop,
    pub at: At<'a>,
    pub label: String,
    pub items: Vec<WrittenItem<'a>>,
}

/// What a list of steps stands in.
#[derive(Clone, Default)]
struct Surroundings<'a> {
    /// The start of each step's label.
    lead: String,
    loops: Vec<(&'a hank::Loop, At<'a>)>,
    depth: usize,
    can_go_to_workers: bool,
    is_in_limited_branch: bool,
}

struct Reader<'r> {
    report: &'r mut Report,
    codons: usize,
}

impl Reader<'_> {
    fn items<'a>(
        &mut self,
        list: &'a List<Item>,
        at: &At<'a>,
        around: &Surroundings<'a>,
    ) -> Vec<WrittenItem<'a>> {
        if around.depth > MAX_NESTING {
            let message = format!("{}Steps nest more than {MAX_NESTING} deep", around.lead);
            self.report.error(Stage::Rules, at, message).help("move the inner steps outward");
            return Vec::new();
        }
        let entries = at.entries(list, self.report).into_iter();
        entries.map(|(index, at, item)| self.item(item, at, index + 1, around)).collect()
    }

    fn add_bodies<'a>(&mut self, step: &mut WrittenCodon<'a>, around: &Surroundings<'a>) {
        let is_in_limited_branch = step.limits_dollars_of_branches();
        // A hank step stays with its caller, and so does its `onConflict`.
        let can_go_to_workers = around.can_go_to_workers || !matches!(step.work, Work::Hank(_));
        let inside = |name: &str| Surroundings {
            lead: format!("{}Step '{}' > {name}", around.lead, step.spec.id),
            loops: Vec::new(),
            depth: around.depth + 1,
            can_go_to_workers,
            is_in_limited_branch,
        };
        let (lists, branching) = match step.work {
            Work::Agent | Work::Command(_) => return,
            Work::ForEach(keys) => {
                (vec![("", step.at.key("codons"), &keys.codons)], &keys.branching)
            }
            Work::Parallel(keys) => {
                let at = step.at.key("branches");
                // In the order written, which is the order of the merge.
                let names =
                    at.value().and_then(|it| it.as_object()).into_iter().flat_map(|it| it.keys());
                let lists = names
                    .filter_map(|name| Some((&**name, at.key(name), keys.branches.get(name)?)));
                (lists.collect(), &keys.branching)
            }
            Work::Hank(keys) => (Vec::new(), &keys.branching),
        };
        for (name, at, list) in lists {
            let lead = if name.is_empty() { String::new() } else { format!("Branch '{name}' > ") };
            let outline = Outline { items: self.items(list, &at, &inside(&lead)) };
            step.bodies.push(WrittenBody { name, at, outline });
        }
        step.on_conflict =
            branching.on_conflict.as_ref().filter(|_| around.depth < MAX_NESTING).map(|item| {
                let at = step.at.key("onConflict");
                let items = vec![self.item(item, at.clone(), 1, &inside("onConflict > "))];
                WrittenBody { name: "", at, outline: Outline { items } }
            });
    }

    fn item<'a>(
        &mut self,
        item: &'a Item,
        at: At<'a>,
        number: usize,
        around: &Surroundings<'a>,
    ) -> WrittenItem<'a> {
        let label = |kind: &str, id: &str| format!("{}{kind} {number} ({id})", around.lead);
        match item {
            Item::Step(hank::Step { keys: spec, work }) => {
                let kind = if matches!(work, Work::Agent) { "Codon" } else { "Step" };
                let (label, ordinal) = (label(kind, &spec.id), self.codons);
                self.codons += 1;
                let loops = around.loops.clone();
                let mut codon = WrittenCodon {
                    spec,
                    work,
                    at,
                    label,
                    ordinal,
                    loops,
                    can_go_to_workers: around.can_go_to_workers,
                    is_in_limited_branch: around.is_in_limited_branch,
                    bodies: Vec::new(),
                    on_conflict: None,
                };
                self.add_bodies(&mut codon, around);
                WrittenItem::Codon(codon)
            }
            Item::Loop(spec) => {
                let mut inside = around.clone();
                inside.lead += &format!("Loop '{}' > ", spec.id);
                inside.loops.push((spec, at.clone()));
                inside.depth += 1;
                let items = self.items(&spec.codons, &at.key("codons"), &inside);
                WrittenItem::Loop(WrittenLoop { spec, label: label("Loop", &spec.id), at, items })
            }
        }
    }
}

impl<'a> Outline<'a> {
    pub fn of(hank: &'a Hank, root: &At<'a>, report: &mut Report) -> Self {
        let mut reader = Reader { report, codons: 0 };
        Self { items: reader.items(&hank.hank, &root.key("hank"), &Surroundings::default()) }
    }

    /// This outline, and that of every branch in it at any depth.
    pub fn with_branches(&self) -> Vec<&Self> {
        let bodies = self.codons().flat_map(|codon| codon.bodies.iter().chain(&codon.on_conflict));
        [self].into_iter().chain(bodies.flat_map(|body| body.outline.with_branches())).collect()
    }

    /// Those of branches too.
    pub fn all_codons(&self) -> impl Iterator<Item = &WrittenCodon<'a>> {
        self.with_branches().into_iter().flat_map(Self::codons)
    }

    pub fn codons(&self) -> impl Iterator<Item = &WrittenCodon<'a>> {
        self.items.iter().flat_map(WrittenItem::codons)
    }

    pub fn loops(&self) -> impl Iterator<Item = &WrittenLoop<'a>> {
        self.items.iter().flat_map(WrittenItem::all).filter_map(|item| match item {
            WrittenItem::Loop(repeated) => Some(repeated),
            WrittenItem::Codon(_) => None,
        })
    }

    /// Each codon that runs an agent, after the one whose conversation it would continue.
    pub fn agents_in_turn(&self) -> Vec<(Option<&WrittenCodon<'a>>, &WrittenCodon<'a>)> {
        let mut previous = None;
        let agents = self.codons().filter(|codon| codon.has_agent());
        agents.map(|codon| (previous.replace(codon), codon)).collect()
    }
}

impl<'a> WrittenItem<'a> {
    pub fn id(&self) -> &'a str {
        match self {
            Self::Codon(codon) => &codon.spec.id,
            Self::Loop(repeated) => &repeated.spec.id,
        }
    }

    /// This item and all that is in it, in order.
    pub fn all(&self) -> Vec<&Self> {
        let inside = match self {
            Self::Codon(_) => &[][..],
            Self::Loop(repeated) => &repeated.items,
        };
        [self].into_iter().chain(inside.iter().flat_map(Self::all)).collect()
    }

    pub fn codons(&self) -> impl Iterator<Item = &WrittenCodon<'a>> {
        self.all().into_iter().filter_map(|item| match item {
            Self::Codon(codon) => Some(codon),
            Self::Loop(_) => None,
        })
    }
}

impl<'a> WrittenLoop<'a> {
    /// The codons in it that run an agent.
    pub fn agents(&self) -> Vec<&WrittenCodon<'a>> {
        self.items.iter().flat_map(WrittenItem::codons).filter(|it| it.has_agent()).collect()
    }
}

impl<'a> WrittenCodon<'a> {
    pub fn has_agent(&self) -> bool {
        matches!(self.work, Work::Agent)
    }

    pub fn spends(&self) -> bool {
        !matches!(self.work, Work::Command(_))
    }

    pub fn in_loop(&self) -> bool {
        !self.loops.is_empty()
    }

    /// The loops around this codon that `other` is not in.
    pub fn loops_without(&self, other: &Self) -> impl Iterator<Item = &'a hank::Loop> {
        let is_shared = |it: &&hank::Loop| other.loops.iter().any(|(theirs, _)| theirs.id == it.id);
        self.loops.iter().map(|(repeated, _)| *repeated).filter(move |it| !is_shared(it))
    }

    /// The budgets of the loops around it, innermost first, each with its loop's id.
    pub fn loop_budgets(&self) -> impl Iterator<Item = (&'a str, &'a hank::PoolBudget)> {
        self.loops.iter().rev().filter_map(|(it, _)| Some((it.id.as_str(), it.budget.as_ref()?)))
    }

    /// Whether it has a limit on dollars, or any step or loop around it.
    pub fn has_dollar_limit(&self) -> bool {
        self.is_in_limited_branch
            || self.budget().max_dollars.is_some()
            || self.loop_budgets().any(|(_, pool)| pool.max_dollars.is_some())
    }

    pub fn limits_dollars_of_branches(&self) -> bool {
        let branching = match self.work {
            Work::Agent | Work::Command(_) => return false,
            Work::ForEach(keys) => &keys.branching,
            Work::Parallel(keys) => &keys.branching,
            Work::Hank(keys) => &keys.branching,
        };
        self.has_dollar_limit() || branching.branch_budget.max_dollars.is_some()
    }

    /// Its own value, else that of the nearest budget around it that has one.
    pub fn on_exceeded(&self, hank: &Hank) -> Option<OnExceeded> {
        let mut pools = self.loop_budgets().map(|(_, pool)| pool).chain(&hank.overrides.budget);
        self.budget().on_exceeded.or(pools.find_map(|pool| pool.on_exceeded))
    }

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
