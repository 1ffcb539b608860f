//! Decides the next step of a run. It does no I/O and reads no clock.
