//! The conditions under which a row of the table applies to a model.

use crate::model::catalog::{Api, Model, Price};

pub enum Condition {
    On(&'static [Api]),
    Provider(&'static [&'static str]),
    RegionStarts(&'static str),
    Id(&'static str),
    IdStarts(&'static [&'static str]),
    IdHas(&'static [&'static str]),
    /// Claude of this version or a later one.
    Claude(u32, u32),
    /// One of OpenAI's hosted models, at any provider that keeps its id.
    OpenAis,
    Reasons,
    WindowFrom(u64),
    /// It has no price, or the user says that it is free: a sign of the user's own server.
    Unpriced,
}

impl Condition {
    pub(super) fn holds(&self, model: &Model) -> bool {
        let (id, provider) = (model.id.to_ascii_lowercase(), &model.provider);
        match *self {
            Self::On(apis) => apis.contains(&provider.api),
            Self::Provider(ids) => ids.contains(&provider.id.as_str()),
            Self::RegionStarts(start) => {
                provider.region.as_ref().is_some_and(|it| it.starts_with(start))
            }
            Self::Id(whole) => id == whole,
            Self::IdStarts(starts) => starts.iter().any(|start| id.starts_with(start)),
            Self::IdHas(parts) => parts.iter().any(|part| id.contains(part)),
            Self::Claude(major, minor) => claude_version(&id) >= Some((major, minor)),
            Self::OpenAis => {
                Self::IdStarts(&["gpt-", "o1", "o3", "o4", "chat-latest"]).holds(model)
                    && !id.starts_with("gpt-oss")
            }
            Self::Reasons => model.reasoning,
            Self::WindowFrom(tokens) => model.context_limit >= tokens,
            Self::Unpriced => match &model.price {
                Price::Unknown => true,
                Price::Declared(rates) => rates.input == 0.0,
                Price::Listed(_) | Price::Estimated(_) => false,
            },
        }
    }
}

/// A name with no number is an alias of the newest model.
fn claude_version(id: &str) -> Option<(u32, u32)> {
    let is_in_name = |letter: char| letter.is_ascii_lowercase() || letter == '-';
    let version = id.split_once("claude-")?.1.trim_start_matches(is_in_name);
    let (major, rest) =
        version.split_at(version.bytes().take(2).take_while(u8::is_ascii_digit).count());
    let Ok(major) = major.parse() else { return Some((u32::MAX, 0)) };
    // A longer number is a date.
    let ends_word = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    let word = rest.strip_prefix(['-', '.']).and_then(|rest| rest.split(ends_word).next());
    Some((major, word.filter(|it| it.len() <= 2).and_then(|it| it.parse().ok()).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::claude_version as version;

    #[test]
    fn versions_are_read_from_each_style_of_id() {
        assert_eq!(version("claude-3-7-sonnet-20250219"), Some((3, 7)));
        assert_eq!(version("claude-sonnet-4-20250514"), Some((4, 0)));
        assert_eq!(version("anthropic/claude-opus-4.6"), Some((4, 6)));
        assert_eq!(version("us.anthropic.claude-haiku-4-5-20251001-v1:0"), Some((4, 5)));
        assert_eq!(version("claude-opus-5"), Some((5, 0)));
        assert_eq!(version("claude-sonnet-latest"), Some((u32::MAX, 0)));
        assert_eq!(version("claude-opus-4-1@20250805"), Some((4, 1)));
        assert_eq!(version("MiniMax-M2"), None);
    }
}
