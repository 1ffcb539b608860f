//! The workspace's images (snapshots of all its files), the point of the run that each belongs to,
//! and the services that were running then. Like the rest of the history, this is built from the
//! facts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::attempt::Attempt;
use super::fact::{
    AttemptId, AttemptStart, AttemptStep, Cursor, Destination, Fact, ImageCause, Service,
    WorkspaceFact,
};
use crate::protocol::{CheckpointType, Occupancy, Rewind, Sha};

/// What is needed to return the workspace to an image.
#[derive(Debug, Clone)]
pub struct RewindPlan {
    pub files: Rewind,
    /// The image's index among the execution's images.
    pub number: usize,
    pub services: Vec<Service>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Images {
    /// Oldest first.
    taken: Vec<Image>,
    /// The images that hold a person's edits: each differs from the idle image just before it.
    edited: Vec<usize>,
    /// The newest image of each point.
    points: HashMap<Point, usize>,
    recoveries: HashMap<Sha, usize>,
    /// One for each attempt.
    origins: Vec<Origin>,
    rigs: HashMap<AttemptId, String>,
    /// Where the newest attempt began, until an image is taken.
    pub(super) unimaged: Option<Cursor>,
    /// The newest attempt starts its codon anew, and the files are still those of the try before.
    pub(super) is_dirty: bool,
    pub(super) services: Arc<[Service]>,
    pub(super) listening: HashSet<Service>,
    pub occupancy: Option<Occupancy>,
    pub pending_restore: Option<Sha>,
    pub is_lost: bool,
}

#[derive(Debug, Clone, PartialEq)]
struct Image {
    id: Sha,
    while_idle: bool,
    services: Arc<[Service]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Point {
    After(Option<AttemptId>),
    Rigged(AttemptId),
}

/// Where the first try of an attempt's codon began.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Origin {
    pub before_rig: Cursor,
    pub before_agent: Cursor,
}

impl Images {
    pub(super) fn apply(&mut self, fact: &WorkspaceFact) {
        match fact {
            WorkspaceFact::Imaged(id, cause) => self.add(id, cause),
            WorkspaceFact::Occupancy(occupancy) => self.occupancy = Some(*occupancy),
            WorkspaceFact::RestorePending(image) => self.pending_restore = Some(image.clone()),
            WorkspaceFact::RestoreDone => self.pending_restore = None,
            WorkspaceFact::Lost => self.is_lost = true,
            WorkspaceFact::Rewound(services) => {
                (self.services, self.is_dirty) = (services.as_slice().into(), false)
            }
            WorkspaceFact::ServiceStarted(new) => {
                let others = self.services.iter().filter(|old| *old != new);
                self.services = others.chain([new]).cloned().collect();
            }
            WorkspaceFact::ServiceListens(service) => drop(self.listening.insert(service.clone())),
            WorkspaceFact::ServiceEnded(ended) => {
                self.services = self.services.iter().filter(|it| *it != ended).cloned().collect()
            }
        }
    }

    /// Tracks a fact about the run. `cursor` and `attempts` are as they were before it.
    pub(super) fn follow(&mut self, fact: &Fact, cursor: Cursor, attempts: &[Attempt]) {
        match fact {
            Fact::AttemptStarted(start) => self.open(start, cursor, attempts),
            Fact::Attempt { attempt, step } => match step {
                AttemptStep::Checkpointed { kind: CheckpointType::RigSetup, .. } => {
                    self.rigged(*attempt)
                }
                // A step with no agent is launched before its job, which is what resets the files.
                AttemptStep::SessionOpened(_)
                | AttemptStep::Answered(_)
                | AttemptStep::Ended(_) => self.is_dirty = false,
                // In one fact, so that a kill cannot leave the files gathered and the step not.
                AttemptStep::Branches(fact) if fact.is_gathering() => self.pending_restore = None,
                _ => {}
            },
            Fact::RollbackBegan { recovery, .. } => {
                self.recoveries
                    .extend(self.count().checked_sub(1).map(|it| (recovery.clone(), it)));
                self.is_lost = false;
            }
            _ => {}
        }
    }

    pub fn count(&self) -> usize {
        self.taken.len()
    }

    /// The newest image, if no step has run since.
    pub fn idle_image(&self) -> Option<&Sha> {
        self.taken.last().filter(|image| image.while_idle).map(|image| &image.id)
    }

    pub(super) fn origin(&self, attempt: AttemptId) -> Origin {
        self.origins[attempt.0]
    }

    /// The attempt that ran the rig whose files `attempt` has, and that rig's fingerprint.
    pub(super) fn rig_of(&self, attempt: AttemptId) -> Option<(AttemptId, &str)> {
        let Cursor::Prepared(ran) = self.origin(attempt).before_agent else { return None };
        Some((ran, self.rigs.get(&ran)?))
    }

    fn number_of(&self, destination: &Destination) -> Option<usize> {
        match destination {
            Destination::Checkpoint(cursor) => self.points.get(&self.point(*cursor)).copied(),
            Destination::Recovery(sha) => self.recoveries.get(sha).copied(),
        }
    }

    pub(super) fn image_of(&self, destination: &Destination) -> Option<&Sha> {
        Some(&self.taken[self.number_of(destination)?].id)
    }

    /// `None` if the point has no image, as in an execution of format 1.
    pub(super) fn rewind_plan(&self, destination: &Destination) -> Option<RewindPlan> {
        let number = self.number_of(destination)?;
        let id = |number: usize| self.taken[number].id.clone();
        let since = self.edited.iter().filter(|&&edited| edited > number);
        let edits = since.map(|&edited| (id(edited - 1), id(edited))).collect();
        let files = Rewind { image: id(number), edits, rested: self.idle_image().cloned() };
        Some(RewindPlan { files, number, services: self.taken[number].services.to_vec() })
    }

    fn point(&self, cursor: Cursor) -> Point {
        let Cursor::Prepared(id) = cursor else { return Point::After(cursor.attempt()) };
        match self.origins.get(id.0).map(|origin| origin.before_agent) {
            Some(Cursor::Prepared(ran)) => Point::Rigged(ran),
            _ => Point::Rigged(id),
        }
    }

    fn add(&mut self, id: &Sha, ImageCause { at, rig, while_idle }: &ImageCause) {
        let number = self.count();
        self.edited.extend(self.idle_image().filter(|rested| *rested != id).map(|_| number));
        if let Some((attempt, rig)) = at.and_then(Cursor::attempt).zip(rig.clone()) {
            self.rigs.insert(attempt, rig);
            self.rigged(attempt);
        }
        self.points.extend(at.map(|cursor| (self.point(cursor), number)));
        self.taken.push(Image {
            id: id.clone(),
            while_idle: *while_idle,
            services: self.services.clone(),
        });
        self.unimaged = None;
    }

    fn rigged(&mut self, attempt: AttemptId) {
        if let Some(origin) = self.origins.get_mut(attempt.0) {
            origin.before_agent = Cursor::Prepared(attempt);
        }
    }

    fn open(&mut self, start: &AttemptStart, cursor: Cursor, attempts: &[Attempt]) {
        let earlier_try = (cursor.attempt().and_then(|id| attempts.get(id.0)))
            .filter(|earlier| earlier.slot().is(&start.slot));
        let inherited = earlier_try.and_then(|earlier| self.origins.get(earlier.id.0)).copied();
        self.origins.push(inherited.unwrap_or(Origin { before_rig: cursor, before_agent: cursor }));
        self.unimaged = Some(cursor);
        self.is_dirty = inherited.is_some()
            && start.resumes.is_none()
            && !matches!(cursor, Cursor::Prepared(_));
    }
}
