//! Lists the keys of every provider, whether or not a hank uses it.

use super::providers::KNOWN;
use super::{Catalog, pi};

const OTHER_VARIABLES: [&str; 2] = ["ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"];

/// Whether a header of this name is taken to carry a key.
pub fn holds_key(header: &str) -> bool {
    let header = header.to_lowercase();
    ["auth", "key", "token"].iter().any(|word| header.contains(word))
}

impl Catalog {
    pub fn key_variables(&self) -> Vec<String> {
        let known = KNOWN.iter().filter_map(|provider| provider.key_variable);
        let declared = self.providers.values().filter_map(|it| it.api_key_env.as_deref());
        let of_pi = self.pi.keys().filter_map(|(_, key)| pi::variable(key, &self.environment));
        let mut names: Vec<String> = known.chain(OTHER_VARIABLES).map(String::from).collect();
        names.extend(declared.map(String::from).chain(of_pi.map(String::from)));
        names
    }

    /// The keys that stand in settings files, each with its provider's id.
    pub fn written_keys(&self) -> Vec<(String, String)> {
        let mut keys = Vec::new();
        for (id, provider) in &self.providers {
            let headers = provider.headers.iter().filter(|(name, _)| holds_key(name));
            keys.extend(headers.filter_map(|(_, value)| Some((id.clone(), value.clone()?))));
        }
        let pi_headers = self.pi.providers.iter().flat_map(|(id, provider)| {
            let headers = provider.headers.iter().filter(|(name, _)| holds_key(name));
            headers.map(move |(_, value)| (id.as_str(), value.as_str()))
        });
        for (id, written) in self.pi.keys().chain(pi_headers) {
            if pi::variable(written, &self.environment).is_none() {
                keys.extend(pi::expand(written, &self.environment).map(|key| (id.into(), key)));
            }
        }
        keys
    }
}
