//! What is known of a Machine's Node.

use std::time::Duration;

use crate::{
    model::{Machine, Node, owners},
    plan::problem::Problem,
};

/// What is known of the Machine's Node.
#[derive(Clone, Debug)]
pub enum NodeLookup {
    Found(std::sync::Arc<Node>),
    Missing,
    Ambiguous,
    /// This process has yet to hear from the workload cluster, so what is stored stands.
    Connecting,
    /// The workload cluster cannot be asked, and has not been for that long.
    Unknown(Problem, Duration),
}

impl NodeLookup {
    /// The Node of `machine`, of the `candidates` that have its provider ID.
    pub fn among(candidates: &[std::sync::Arc<Node>], machine: &Machine) -> Self {
        // A twin must neither keep the Machine from going, nor be drained and deleted in its Node's place.
        if owners::is_deleting(machine)
            && let Some(name) = machine.node_name()
        {
            let recorded = candidates.iter().find(|node| node.metadata.name == name);
            return recorded.cloned().map_or(Self::Missing, Self::Found);
        }
        match candidates {
            [] => Self::Missing,
            [node] => Self::Found(node.clone()),
            _ => Self::Ambiguous,
        }
    }
}
