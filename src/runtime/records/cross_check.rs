//! Checks a fact log that has no checksums, as in format 1, against the journal. Each fact reaches
//! the log before its event reaches the journal.

use std::collections::{HashMap, HashSet};

use crate::protocol::{Change, EventId, StateTransition, Time};
use crate::store::{self, Damaged, JournalTransition, Layout};

pub struct CrossCheck<'a> {
    layout: &'a Layout,
    announced: Vec<JournalTransition>,
    places: HashMap<EventId, usize>,
    logged: HashSet<EventId>,
    /// The time of the first fact that has an event. Earlier facts were imported.
    since: Option<Time>,
    has_facts: bool,
}

impl<'a> CrossCheck<'a> {
    /// Call it before reading the log. A live run may be appending, and the log must not seem to
    /// lag behind the journal.
    pub fn of(layout: &'a Layout) -> Self {
        let announced = store::journal_transitions(layout);
        let places = announced.iter().enumerate().map(|(n, it)| (it.id.clone(), n)).collect();
        Self { layout, announced, places, logged: HashSet::new(), since: None, has_facts: false }
    }

    pub fn check_fact(
        &mut self,
        line: usize,
        at: Time,
        event: Option<(EventId, StateTransition)>,
    ) -> Result<(), Damaged> {
        self.has_facts = true;
        let Some((id, announcement)) = event else { return Ok(()) };
        self.since.get_or_insert(at);
        let cost = match announcement.transition.data.change {
            Change::CostsIncremented { cost_delta: cost, .. }
            | Change::CodonFinalCostSet { final_cost: cost, .. } => Some(cost),
            _ => None,
        };
        if self.places.get(&id).is_some_and(|place| self.announced[*place].cost != cost) {
            return Err(self.conflict(&format!("has another cost at line {line}")));
        }
        match self.logged.insert(id) {
            true => Ok(()),
            false => Err(Damaged::at_line(&self.layout.facts(), line)),
        }
    }

    /// A power cut may take the log's last facts and spare their events, which does no harm unless
    /// they cost money or began a run.
    pub fn finish(&self) -> Result<(), Damaged> {
        let is_ours = |it: &&JournalTransition| match self.since {
            Some(since) => it.at >= Some(since),
            None => !self.has_facts,
        };
        let is_logged = |it: &JournalTransition| self.logged.contains(&it.id);
        let mut from_first_lost =
            self.announced.iter().filter(is_ours).skip_while(|it| is_logged(it));
        match from_first_lost.any(|it| is_logged(it) || it.starts_run || it.cost.is_some()) {
            true => Err(self.conflict("lacks records")),
            false => Ok(()),
        }
    }

    fn conflict(&self, fault: &str) -> Damaged {
        let journal = self.layout.events();
        Damaged::new(
            &self.layout.facts(),
            format!("{fault} (unless the damage is to the journal in {})", journal.display()),
        )
    }
}
