//! `--until` and `--only`: pausing after a named codon, and the results that `--only` leaves out of
//! date.

use super::fact::Slot;
use super::names::Named;
use super::{Engine, Fact, History, Pause};
use crate::protocol::{CodonId, CodonState};

impl Engine {
    /// The pause that comes before `slot`, if that lies past `--until`.
    pub(super) fn asked_pause_before(&self, slot: &Slot) -> Option<Pause> {
        let (name, until) = self.until()?;
        self.route.is_past(&until, slot).then(|| {
            let planned = self.route.slots(&self.history).into_iter().map(|slot| slot.id());
            let newest = self.history.newest_attempts();
            let is_outdated = |id: &CodonId| {
                !newest.contains_key(id)
                    && self.history.state_before_start(id) != CodonState::Pending
            };
            Pause::Asked {
                after: name.into(),
                next: slot.id(),
                out_of_date: planned.filter(is_outdated).collect(),
            }
        })
    }

    /// Call it before the rollback of `--only`, which takes these results off the line.
    pub(super) fn mark_followers_out_of_date(&mut self) {
        let Some((_, only)) = self.until().filter(|_| self.options.only) else { return };
        let attempts = self.history.newest_attempts_in_order().into_iter();
        let followers = attempts.filter(|it| it.is_done() && self.route.is_past(&only, it.slot()));
        let ids: Vec<_> = followers.map(|attempt| attempt.codon_id()).collect();
        if !ids.is_empty() {
            self.record(Fact::OutOfDate(ids));
        }
    }

    /// The runtime has checked the name before the execution was opened.
    fn until(&self) -> Option<(&str, Named)> {
        let name = self.options.until.as_deref()?;
        Some((name, self.route.resolve(name).ok()?))
    }
}

impl History {
    /// The state of a codon that has no attempt on the current line.
    pub fn state_before_start(&self, codon: &CodonId) -> CodonState {
        if self.out_of_date.contains(codon) { CodonState::OutOfDate } else { CodonState::Pending }
    }
}
