//! The flags that every binary takes, and the way from `main` to an exit status.

mod parsing;
mod program;
mod shared;
mod timing;
mod values;
mod variables;

pub use self::{
    parsing::parse,
    program::{Program, main, print, run},
    shared::{ListenAddress, LogFormat, SharedArgs},
    values::{duration, list_of, listed, namespace},
};
pub(crate) use self::{timing::Timing, values::trimmed};
