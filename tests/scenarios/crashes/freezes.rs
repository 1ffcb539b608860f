//! A run that is frozen at a named point keeps its execution, and goes on as if nothing had been.

use std::time::Duration;

use rustix::process::Signal;

use super::Rehearsal;
use super::night::{Night, RUN};

/// Long enough for the run to notice.
const FREEZE: Duration = Duration::from_millis(1200);

#[test]
fn a_freeze_at_a_named_point_keeps_others_out_and_repeats_nothing() {
    let mut frozen = 0;
    for moment in Rehearsal::new().moments_of_the_run(3) {
        println!("freezing at {moment}");
        let (mut night, target) = (Night::new(), format!("{moment}:stop"));
        let running = night.start(RUN, Some(("HANKWEAVE_FAULT_POINT", &target)));
        // How often a record is written can depend on timing.
        if running.wait_until_stopped_or_ended() {
            frozen += 1;
            night.start(RUN, None).wait().exits(1).reports("is in use");
            std::thread::sleep(FREEZE);
            running.signal(Signal::CONT);
        }
        running.wait().exits(0);
        night.assert_sound();
        assert_eq!(night.repeated_requests(), 0);
    }
    println!("{frozen} freezes");
    assert!(frozen > 0);
}
