//! A neutral transcript, and one adapter per model API.
