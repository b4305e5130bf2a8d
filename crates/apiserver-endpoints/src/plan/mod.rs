//! The rules. No client, no clock.

pub mod authentication;
pub mod bridge;
pub mod conflicts;
pub mod fuzzing;
pub mod health;
pub mod members;
pub mod objects;
pub mod observed;
pub mod publish;
pub mod upstream;
