//! A free request that shows whether a provider can be reached and takes its key.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;

use crate::hank::config::SentinelSettings;
use crate::hank::plan::sentinel::Watch;
use crate::model::llm::Client;
use crate::protocol::{Fault, FaultKind};
use crate::support::clock::{sleep, timeout};
use crate::support::digest::sha256;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const PAUSE_BEFORE_SECOND_TRY: Duration = Duration::from_millis(250);

/// The accounts that have passed in this process. One that failed is checked again for the next
/// codon.
static PASSED: Mutex<BTreeSet<Account>> = Mutex::new(BTreeSet::new());

/// A hash of a provider's address and key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account(String);

impl Account {
    pub fn of(watch: &Watch) -> Self {
        let provider = &watch.model.provider;
        let key = provider.key_variable.as_ref().and_then(|name| watch.key_env.get(name));
        Self(sha256(format!("{} {}", provider.base_url, key.unwrap_or_default())))
    }
}

/// Fails only on evidence that calls would fail too. A slow check continues in the background and
/// counts as passed.
pub async fn check(
    account: Account,
    client: Client,
    settings: SentinelSettings,
) -> Result<(), Fault> {
    let passed = || PASSED.lock();
    if passed().contains(&account) {
        return Ok(());
    }
    let check = tokio::spawn(timeout(TIME_LIMIT, async move {
        let mut outcome = client.check_access().await;
        if outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::Transport) {
            sleep(PAUSE_BEFORE_SECOND_TRY).await;
            outcome = client.check_access().await;
        }
        if outcome.is_ok() {
            passed().insert(account);
        }
        outcome
    }));
    let max_wait = match settings.wait_for_all_health_checks {
        true => TIME_LIMIT,
        false => settings.health_check_grace_period,
    };
    match timeout(max_wait, check).await {
        Ok(Ok(Ok(Err(fault)))) if fault.kind != FaultKind::Timeout => Err(fault),
        _ => Ok(()),
    }
}
