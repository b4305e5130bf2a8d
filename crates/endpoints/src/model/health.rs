//! What policies and the Node outage guard need of a Pod or a Node, beyond what every Service needs.

use smallvec::SmallVec;
use trimtab_common::{
    Text,
    proto::{self, Malformed},
};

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

/// Gathers a [`PodHealth`] while a Pod is decoded.
#[derive(Default)]
pub(super) struct HealthReader<'a> {
    containers: Vec<(Text, bool)>,
    /// In step with `containers`.
    pub running_since: SmallVec<[u32; 4]>,
    gates: Vec<&'a str>,
    true_conditions: Vec<&'a str>,
    /// The condition `ContainersReady`. It covers sidecars, which are among the init containers.
    summary: Option<bool>,
    /// Whether every container is ready, init containers aside.
    all_ready: Option<bool>,
}

impl PodHealth {
    /// Whether the kubelet would call the Pod ready. If it is not, the Node controller has marked it.
    pub fn passes(&self) -> bool {
        self.containers_ready && self.closed_gate.is_none()
    }
}

impl<'a> HealthReader<'a> {
    pub fn add_gate(&mut self, condition: &'a str) {
        self.gates.push(condition);
    }

    pub fn add_condition(&mut self, kind: &'a str, is_true: bool) {
        if kind == "ContainersReady" {
            self.summary = Some(is_true);
        }
        if is_true {
            self.true_conditions.push(kind);
        }
    }

    /// Takes in an entry of `status.containerStatuses`.
    pub fn add_container(&mut self, status: &[u8]) -> Result<(), Malformed> {
        let (name, ready) = name_and_readiness(status)?;
        self.containers.push((name, ready));
        self.running_since.push(running_since(status)?);
        self.all_ready = Some(ready && self.all_ready.unwrap_or(true));
        Ok(())
    }

    /// Takes in an entry of `status.initContainerStatuses`.
    pub fn add_init_container(&mut self, status: &[u8]) -> Result<(), Malformed> {
        self.containers.push(name_and_readiness(status)?);
        self.running_since.push(running_since(status)?);
        Ok(())
    }

    pub fn finish(self) -> PodHealth {
        let mut gates = self.gates.into_iter();
        let closed_gate = gates.find(|gate| !self.true_conditions.contains(gate));
        PodHealth {
            containers: self.containers,
            containers_ready: self.summary.or(self.all_ready) == Some(true)
                && self.all_ready != Some(false),
            closed_gate: closed_gate.map(Text::from),
        }
    }
}

fn name_and_readiness(status: &[u8]) -> Result<(Text, bool), Malformed> {
    let ready = proto::find(status, 4)?.map_or(Ok(false), |it| it.bool())?;
    Ok((proto::string_at(status, 1)?.into(), ready))
}

/// `state.running.startedAt`, or 0.
fn running_since(status: &[u8]) -> Result<u32, Malformed> {
    let running = proto::message_at(proto::message_at(status, 2)?, 2)?;
    let seconds = proto::find(running, 1)?.map_or(Ok(None), |time| time.seconds())?;
    Ok(seconds.and_then(|it| it.try_into().ok()).unwrap_or(0))
}
