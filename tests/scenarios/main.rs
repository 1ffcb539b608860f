//! Scenarios that run the real binary in a closed world.
