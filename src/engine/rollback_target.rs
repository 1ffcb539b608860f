//! Which checkpoint the target of a rollback means.

use std::collections::HashSet;

use super::Engine;
use super::attempt::Attempt;
use super::commands::Refusal;
use super::fact::{Cursor, Destination};
use crate::protocol::{CheckpointChoice, CheckpointType, ErrorCode, RollbackTarget, Sha};

/// As in git. A shorter name is more likely a step's number, or a codon that has not run.
const SHORTEST_BARE_PREFIX: usize = 4;

impl Engine {
    pub(super) fn destination_of(&self, target: &RollbackTarget) -> Result<Destination, Refusal> {
        let not_found = |message: String| Refusal::new(ErrorCode::CheckpointNotFound, message);
        match target {
            RollbackTarget::Checkpoint(prefix) => self.destination_by_prefix(prefix),
            RollbackTarget::Name(name)
                if self.history.line().any(|attempt| *attempt.codon_id() == **name) =>
            {
                self.destination_of(&RollbackTarget::Codon(
                    name.as_str().into(),
                    CheckpointChoice::End,
                ))
            }
            RollbackTarget::Name(name) => {
                let may_be_commit =
                    name.len() >= SHORTEST_BARE_PREFIX && self.route.named(name).is_none();
                self.destination_by_prefix(if may_be_commit { name } else { "" }).map_err(
                    |refusal| match refusal.code {
                        ErrorCode::CheckpointNotFound => {
                            not_found(format!("{name} is no codon or checkpoint of this execution"))
                        }
                        _ => refusal,
                    },
                )
            }
            RollbackTarget::Codon(id, choice) => {
                let attempt = (self.history.line().find(|attempt| attempt.codon_id() == *id))
                    .ok_or_else(|| {
                        not_found(format!("Codon {id} not found in execution history"))
                    })?;
                let mut kinds = attempt.checkpoints().map(|(kind, _)| kind);
                let kind = match choice {
                    CheckpointChoice::Start => kinds.next(),
                    CheckpointChoice::End => kinds.next_back(),
                    CheckpointChoice::RigSetup => {
                        kinds.find(|&kind| kind == CheckpointType::RigSetup)
                    }
                    CheckpointChoice::Completed => {
                        kinds.find(|&kind| kind == CheckpointType::Completed)
                    }
                    CheckpointChoice::Error => kinds.find(|&kind| kind == CheckpointType::Error),
                    CheckpointChoice::Skipped => {
                        kinds.find(|&kind| kind == CheckpointType::Skipped)
                    }
                };
                kind.map(|kind| destination(attempt, kind)).ok_or_else(|| {
                    not_found(format!("No {choice} checkpoint found for codon {id}"))
                })
            }
            RollbackTarget::LastSuccess if self.history.head().is_none() => {
                Err(not_found("There is nothing to roll back, since no codon has run".into()))
            }
            RollbackTarget::LastSuccess => {
                Ok(Destination::Checkpoint(self.point_after_last(Attempt::succeeded)))
            }
            RollbackTarget::Undo => {
                (self.history.recoveries.last().map(|(sha, _)| Destination::Recovery(sha.clone())))
                    .ok_or_else(|| not_found("There is no rollback to undo".into()))
            }
        }
    }

    fn destination_by_prefix(&self, prefix: &str) -> Result<Destination, Refusal> {
        let requested = prefix.to_ascii_lowercase();
        let matches = |sha: &Sha| !requested.is_empty() && sha.starts_with(&requested);
        let among = |attempts: &mut dyn Iterator<Item = &Attempt>| {
            let mut found = Vec::new();
            for attempt in attempts {
                for (kind, sha) in attempt.checkpoints().filter(|(_, sha)| matches(sha)) {
                    found.push((
                        sha.clone(),
                        format!("{} ({kind})", attempt.codon_id()),
                        destination(attempt, kind),
                    ));
                }
            }
            found
        };
        let mut found = among(&mut self.history.line());
        if found.is_empty() {
            found = among(&mut self.history.attempts.iter().rev());
            let recoveries =
                self.history.recoveries.iter().map(|(sha, _)| sha).filter(|sha| matches(sha));
            found.extend(recoveries.map(|sha| {
                (sha.clone(), "recovery snapshot".into(), Destination::Recovery(sha.clone()))
            }));
        }
        // Retries share their rig checkpoint.
        let mut seen = HashSet::new();
        found.retain(|(sha, ..)| seen.insert(sha.clone()));
        if found.len() > 1 {
            let lines: Vec<_> =
                found.iter().map(|(sha, label, _)| format!("  {sha} {label}")).collect();
            let message =
                format!("Ambiguous checkpoint SHA '{prefix}'. It matches:\n{}", lines.join("\n"));
            return Err(Refusal::new(ErrorCode::AmbiguousCheckpoint, message));
        }
        found.pop().map(|(.., destination)| destination).ok_or_else(|| {
            let message =
                format!("Checkpoint {prefix} not found in any run (current or historical)");
            Refusal::new(ErrorCode::CheckpointNotFound, message)
        })
    }
}

fn destination(attempt: &Attempt, kind: CheckpointType) -> Destination {
    Destination::Checkpoint(match kind {
        CheckpointType::RigSetup => Cursor::Prepared(attempt.id),
        _ => Cursor::Accepted(attempt.id),
    })
}
