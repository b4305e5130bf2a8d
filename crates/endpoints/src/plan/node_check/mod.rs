//! `--node-check`: which Nodes' Pods are withdrawn before the Node controller has given up on them.

mod rules;
#[cfg(test)]
mod simulation;
pub mod timing;

pub use self::rules::{NodeCheck, Reach, Sight, Summary};
