//! What a codon's agent may work with.

#[derive(Debug, Clone, Default)]
pub struct Toolset {
    /// Variables of the agent's environment that the built-in agent's tools do not get.
    pub withheld: Vec<String>,
}
