//! Why a declaration is left out of the catalog, and why a provider cannot be used.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadDeclaration {
    #[error("'{0}' must be written provider/model, with no spaces.")]
    ModelId(String),
    /// The message lists the known providers.
    #[error("{0}")]
    UnknownProvider(String),
    #[error("basedOn '{base}' is not a known model.{suggestion}")]
    UnknownBase { base: String, suggestion: String },
    #[error("'{model}' is not in the catalog, so it needs \"basedOn\" or \"limit\".{suggestion}")]
    NoLimits { model: String, suggestion: String },
    #[error("The name of '{0}' cannot be empty.")]
    EmptyName(String),
    #[error("The cost of '{0}' cannot be negative.")]
    NegativeCost(String),
    #[error("'{0}' cannot name a provider. Use letters, digits, '-', '_' and '.', and not 'pi'.")]
    ProviderId(String),
    #[error("The new provider '{0}' needs both \"api\" and \"baseUrl\".")]
    Incomplete(String),
    #[error("The baseUrl of provider '{0}' must be a URL that starts with http:// or https://.")]
    BaseUrl(String),
    /// The value is not echoed: the usual mistake is to paste the key itself.
    #[error(
        "The apiKeyEnv of provider '{0}' must be the name of an environment variable, not the key."
    )]
    KeyVariable(String),
    #[error("Header '{name}' of provider '{provider}' is not valid in HTTP.")]
    Header { name: String, provider: String },
}

/// Each message completes "Provider 'x' cannot be used: ".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnusableProvider {
    #[error("its api '{0}' in Pi's models.json is not supported")]
    UnsupportedApi(String),
    #[error("Pi's models.json gives it no \"{0}\"")]
    MissingInPi(&'static str),
    #[error(
        "Pi's files give it a \"!command\" value, and those are not run. Put the value in a variable and write \"$NAME\""
    )]
    CommandValue,
    #[error("Pi's files use {0}, which is not set")]
    UnsetVariable(String),
    #[error("{0:?} is not the name of a project or a location")]
    GoogleName(String),
    #[error("set {0}")]
    NeedsVariable(&'static str),
    #[error("its base URL{} must be a URL that starts with http:// or https://", .variable.map(|it| format!(" ({it})")).unwrap_or_default())]
    BaseUrl { variable: Option<&'static str> },
}
