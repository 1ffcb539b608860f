//! Wire types: commands, events and `state.json`. Clients depend on every name here.

mod command;
mod event;
mod ids;
mod shapes;
mod state;
mod time;

pub use command::*;
pub use event::*;
pub use ids::*;
pub use shapes::*;
pub use state::*;
pub use time::Time;
