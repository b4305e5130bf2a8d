//! The flags that every binary takes, and the way from `main` to an exit status.

mod program;
mod shared;
mod timing;
mod values;

pub(crate) use self::timing::Timing;
pub use self::{
    program::{Program, main, print},
    shared::{ListenAddress, LogFormat, SharedArgs},
    values::{duration, list_of, listed, namespace},
};
