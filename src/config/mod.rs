//! What the user wrote: `hank.json`, the five layers of settings, and their diagnostics.
