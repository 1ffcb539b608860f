//! What the parsers of rules and of their paths share.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Polarity {
    Allows,
    Restricts,
}

/// What is wrong with a rule, and its cure.
pub type Fault = (&'static str, &'static str);
