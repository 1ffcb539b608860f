//! The files that agents work on: selection, rigs, watching, outputs and the archive.
