//! What policies and the Node outage guard need of a Pod or a Node, beyond the records that every Service needs.

use trimtab_common::{
    Text,
    proto::{self, Malformed},
};

use super::{Node, Pod, Shared};

/// What the kubelet has last reported. The Node controller changes none of it when it marks a Pod unready.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodHealth {
    /// Each container and init container that has a status, and whether it is ready.
    pub containers: Vec<(Text, bool)>,
    /// The kubelet finds all the containers ready that count for the Pod.
    pub containers_ready: bool,
    /// A readiness gate that is not `True`.
    pub closed_gate: Option<Text>,
}

/// A Node whose condition `Ready` is not true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeFault {
    /// Its kubelet says so.
    NotReady,
    /// Its kubelet has been silent, since that Unix second if the condition gives one.
    Unknown(Option<i64>),
}

#[derive(Debug, Default)]
pub struct ReportedPod {
    pub pod: Pod,
    pub health: Shared<PodHealth>,
}

#[derive(Debug, Default)]
pub struct ReportedNode {
    pub node: Node,
    pub fault: Option<NodeFault>,
}

impl PodHealth {
    /// Whether the kubelet would call the Pod ready. If it is not, the Node controller has marked it.
    pub fn passes(&self) -> bool {
        self.containers_ready && self.closed_gate.is_none()
    }

    fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut health = Self::default();
        let mut true_conditions = Vec::new();
        let mut summary = None;
        let mut all_ready = None;
        for field in proto::fields(proto::message_at(message, 3)?) {
            let field = field?;
            match field.number {
                2 => {
                    let (kind, status) = field.pair()?;
                    if kind == "ContainersReady" {
                        summary = Some(status == "True");
                    }
                    if status == "True" {
                        true_conditions.push(kind);
                    }
                }
                number @ (8 | 10) => {
                    let ready =
                        proto::find(field.bytes()?, 4)?.map_or(Ok(false), |it| it.bool())?;
                    health
                        .containers
                        .push((proto::string_at(field.bytes()?, 1)?.into(), ready));
                    // The summary covers sidecars, which are among the init containers.
                    if number == 8 {
                        all_ready = Some(ready && all_ready.unwrap_or(true));
                    }
                }
                _ => {}
            }
        }
        health.containers_ready = summary.or(all_ready) == Some(true) && all_ready != Some(false);
        for field in proto::fields(proto::message_at(message, 2)?) {
            let field = field?;
            if field.number == 28 {
                let gate = proto::string_at(field.bytes()?, 1)?;
                if !true_conditions.contains(&gate) {
                    health.closed_gate.get_or_insert_with(|| gate.into());
                }
            }
        }
        Ok(health)
    }
}

impl ReportedPod {
    /// Reads a `core/v1` Pod.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        Ok(Self {
            pod: Pod::decode(message)?,
            health: Shared::new(PodHealth::decode(message)?),
        })
    }
}

impl ReportedNode {
    /// Reads a `core/v1` Node.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut fault = None;
        for field in proto::fields(proto::message_at(message, 3)?) {
            let field = field?;
            if field.number != 4 {
                continue;
            }
            match field.pair()? {
                ("Ready", "False") => fault = Some(NodeFault::NotReady),
                ("Ready", "Unknown") => {
                    let since =
                        proto::find(field.bytes()?, 4)?.map_or(Ok(None), |time| time.seconds())?;
                    fault = Some(NodeFault::Unknown(since));
                }
                _ => {}
            }
        }
        Ok(Self {
            node: Node::decode(message)?,
            fault,
        })
    }
}
