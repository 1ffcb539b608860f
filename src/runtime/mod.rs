//! The dispatcher: feeds the engine and carries out its effects.
