//! What the name of a variable, a header or a field says of its value.

use crate::support::text::is_listed;

const SECRET_WORDS: &str = "KEY KEYS APIKEY TOKEN TOKENS SECRET SECRETS PASS CREDENTIAL CREDENTIALS \
    PAT AUTHORIZATION BEARER COOKIE";
/// As in `BASIC_AUTH`, but not `AUTH_URL`.
const SECRET_ENDINGS: &str = "AUTH SIG";
/// These count at the end of a word too, as in `PGPASSWORD`.
const PASSWORD_WORDS: [&str; 3] = ["PASSWORD", "PASSWD", "PASSPHRASE"];
const PASSWORD_ENDINGS: &str = "PASS PWD PW SECRET SSHPASS DBPASS PGPASS DBPWD";
const KEY_ENDINGS: &str = "TOKEN APIKEY PAT";
/// As in `API_KEY`, but not `SORT_KEY`.
const KINDS_OF_KEY: &str = "API SECRET ACCESS ACCOUNT PRIVATE LICENSE MASTER ENCRYPTION SIGNING";
/// These name something that is no secret, or say where one lies.
const HARMLESS_WORDS: &str = "PUBLIC PUBLISHABLE";
const HARMLESS_ENDINGS: &str = "FILE PATH DIR";
/// As in `PASSWORD_POLICY`.
const PROPERTIES: &str = "LENGTH LEN POLICY TYPE ENCRYPTION HASHER ALGORITHM ALGO METHOD COMMAND CMD \
    PROMPT FIELD NAME URL ENABLED REQUIRED TIMEOUT EXPIRY TTL AGE ROUNDS MODE STORE";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Named {
    /// Chosen by a person, so it may be short, or a word.
    Password,
    /// Made by a program.
    Key,
    /// The name mentions secrets, but the value may be none, as with `CACHE_KEY` or `TOKEN_TYPE`.
    Suspect,
}

pub fn named(name: &str) -> Option<Named> {
    let mut spaced = String::new();
    for (previous, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
        if previous.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_uppercase());
    }
    let words = spaced.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    let words: Vec<_> = words.collect();
    let has = |list: &str| words.iter().any(|word| is_listed(list, word));
    let ends_in = |list: &str| words.last().is_some_and(|word| is_listed(list, word));
    let says_password =
        words.iter().any(|word| PASSWORD_WORDS.iter().any(|ending| word.ends_with(ending)));

    if has(HARMLESS_WORDS) || ends_in(HARMLESS_ENDINGS) {
        None
    } else if says_password && !ends_in(PROPERTIES)
        || ends_in(PASSWORD_ENDINGS)
        || name == "REDISCLI_AUTH"
    {
        Some(Named::Password)
    } else if ends_in(KEY_ENDINGS) || ends_in("KEY") && has(KINDS_OF_KEY) {
        Some(Named::Key)
    } else {
        (says_password || has(SECRET_WORDS) || ends_in(SECRET_ENDINGS)).then_some(Named::Suspect)
    }
}
