//! One module for each command, with its `Args` and its `run`.

pub mod check;
pub mod demo;
pub mod explain;
pub mod generate;
pub mod jobs;
pub mod presets;
pub mod reset;
pub mod run;
pub mod send;
pub mod serve;
pub mod simulate;
pub mod status;
pub mod stub;
pub mod usage;
