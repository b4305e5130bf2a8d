//! `cargo xtask release`: all that a tag publishes, in `target/dist`. The workflow only signs and uploads it.

mod charts;
mod dist;
mod plugin;
mod toolchain;

pub use self::dist::{Args, ensure, run};
