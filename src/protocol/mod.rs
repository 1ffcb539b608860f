//! Wire types: commands, events and `state.json`, whose serialised names clients depend on. `agent`,
//! `fault` and `workspace` hold the results that the engine shares with the parts that do its jobs.

mod agent;
mod branch;
mod command;
mod comparison;
mod event;
mod fault;
mod ids;
mod message;
mod outcome;
mod params;
mod permission;
mod purpose;
mod sentinel;
mod shapes;
mod state;
mod status;
mod time;
mod view;
mod workspace;

pub use agent::*;
pub use branch::*;
pub use command::*;
pub use comparison::*;
pub use event::*;
pub use fault::*;
pub use ids::*;
pub use message::*;
pub use outcome::*;
pub use params::Params;
pub use permission::*;
pub use purpose::Purpose;
pub use sentinel::*;
pub use shapes::*;
pub use state::*;
pub use status::*;
pub use time::Time;
pub use view::*;
pub use workspace::*;
