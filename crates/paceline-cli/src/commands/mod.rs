//! One module for each command, with its `Args` and its `run`.

pub mod explain;
pub mod stub;
