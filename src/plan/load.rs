//! From the files to the plan.

use super::{Inputs, Loaded};
use crate::config::Problems;

/// Reads and checks a hank. It changes no file and calls no model.
pub fn load(_inputs: Inputs<'_>) -> Result<Loaded, Problems> {
    Err(Problems)
}
