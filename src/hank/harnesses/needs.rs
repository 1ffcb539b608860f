//! What a codon may need that not every harness can give.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Every tool call comes before the gate.
    Gate,
    /// The same for the tools of MCP servers.
    GatedServers,
    /// A `tools` list has no `Bash`.
    ReadingWithoutCommands,
    Subagents,
    WebFetch,
    WebSearch,
    /// The context economy changes tool results, or adds to them.
    Economy,
    /// The codon runs until its context is full.
    ContextEnd,
    /// The codon says whether its context is compacted.
    CompactionSwitch,
    /// A limit on dollars or tokens stops the agent within its turn.
    SpendLimit,
    Sandbox,
    /// The sandbox lets nothing listen on its loopback.
    NoLocalBinding,
    /// The model's name has a suffix such as `-high`.
    Effort,
}

impl Need {
    /// Completes "it cannot …".
    pub fn what(self) -> &'static str {
        match self {
            Self::Gate => "be held to permission rules or a tools list, as it may not ask",
            Self::GatedServers => "apply permission rules or a list of single tools to MCP servers",
            Self::ReadingWithoutCommands => "read files without Bash, which its tools list lacks",
            Self::Subagents => "offer the tool Agent",
            Self::WebFetch => "offer the tool WebFetch",
            Self::WebSearch => "offer the tool WebSearch",
            Self::Economy => "shorten tool results or add to them, as the context setting asks",
            Self::ContextEnd => "tell when its context is full",
            Self::CompactionSwitch => "be told whether to compact its context",
            Self::SpendLimit => "be held to a limit on dollars or tokens on its own login",
            Self::Sandbox => "use its own login in the sandbox, since a login must be writable",
            Self::NoLocalBinding => "start in a sandbox where it may not listen on loopback",
            Self::Effort => "be told how hard to think",
        }
    }

    /// A way out that keeps the harness.
    pub fn cure(self) -> &'static str {
        match self {
            Self::Gate => "set asksPermission in its entry of agents if it does ask",
            Self::GatedServers => "keep the servers from this codon with a tools list",
            Self::ReadingWithoutCommands => "add Bash to tools",
            Self::Subagents | Self::WebFetch | Self::WebSearch => "take it out of tools",
            Self::Economy => "give this codon \"context\": {\"enabled\": false}",
            Self::ContextEnd => "end the work on another condition",
            Self::CompactionSwitch => "leave autoCompact out",
            Self::SpendLimit => "set an API key or a time limit in its place",
            Self::Sandbox => "set an API key, and name the model by its provider",
            Self::NoLocalBinding => "set sandbox.network.allowLocalBinding",
            Self::Effort => "take the suffix off the model's name",
        }
    }
}
