//! The rules. No client, no clock.

pub mod authentication;
pub mod health;
pub mod members;
pub mod objects;
pub mod rivals;
