//! The objects and the servers, and how each is read.

pub mod address;
pub mod collections;
pub mod member;
pub mod mode;
pub mod probe;
pub mod published;
pub mod warning;
