//! One contract that every adapter meets, over real HTTP.
