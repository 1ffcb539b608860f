//! Checkpoints of the workspace in a git store. The only user of git2.
