//! Wire types: commands, events and `state.json`. Clients depend on every name here.

mod command;
mod event;
mod ids;
mod sentinel;
mod shapes;
mod state;
mod time;

pub use command::*;
pub use event::*;
pub use ids::*;
pub use sentinel::*;
pub use shapes::*;
pub use state::*;
pub use time::Time;
