//! Blocking work on what an agent wrote or fetched, where a parser's panic must not end the run.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::blocking::blocking;

/// As [`blocking`], with an error in place of a panic.
pub async fn contained<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let done = blocking(move || catch_unwind(AssertUnwindSafe(work)).ok()).await;
    done.ok_or_else(|| io::Error::other("it ran into a bug in Hankweave"))
}

#[cfg(test)]
mod tests {
    use super::contained;

    #[tokio::test]
    async fn a_panic_is_an_error() {
        assert_eq!(contained(|| 1).await.unwrap(), 1);
        assert!(contained::<()>(|| panic!("on purpose")).await.is_err());
    }
}
