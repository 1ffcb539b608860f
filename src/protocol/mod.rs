//! Wire types: commands, events and `state.json`. Clients depend on every name here.

mod command;
mod event;
mod ids;
mod outcome;
mod permission;
mod purpose;
mod sentinel;
mod shapes;
mod state;
mod status;
mod time;

pub use command::*;
pub use event::*;
pub use ids::*;
pub use outcome::*;
pub use permission::*;
pub use purpose::Purpose;
pub use sentinel::*;
pub use shapes::*;
pub use state::*;
pub use status::*;
pub use time::Time;
