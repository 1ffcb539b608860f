//! A fuzz target for the URLs of remote hanks.

use reqwest::Url;

use super::Address;
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_addresses, |text: &str| {
    for address in text.lines().filter_map(|line| Address::parse(line).ok()) {
        assert!(!address.repository.starts_with('-'));
        for (_, path) in address.ref_candidates() {
            assert!(path.iter().all(|part| part != ".." && !part.contains('/')));
        }
        if let Ok(shown) = Url::parse(&address.public_repository())
            && shown.scheme().starts_with("http")
        {
            assert_eq!((shown.username(), shown.password()), ("", None));
        }
    }
});
