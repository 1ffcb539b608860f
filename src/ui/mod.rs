//! The server, its web page and the terminal: events out, commands in. It knows neither the engine
//! nor the runtime.

pub mod say;
pub mod server;
mod socket;
pub mod tui;
