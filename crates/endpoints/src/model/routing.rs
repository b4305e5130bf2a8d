//! What a policy has chosen for its Service to publish.

use std::{net::IpAddr, sync::Arc};

use trimtab_common::Text;

use super::{Family, Pod, Ports};

/// The active backend's endpoints. Standbys and other backends are left out, so that a switch replaces the
/// contents of one slice, which is one write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routing {
    /// The text of the rules that made it. None if they have been lost.
    pub spec: Option<Text>,
    pub backend: Text,
    pub pods: Vec<RoutedPod>,
    pub hosts: Vec<RoutedHost>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RoutedPod {
    pub pod: Arc<Pod>,
    /// In the place of the Pod's own condition.
    pub ready: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RoutedHost {
    pub ip: IpAddr,
    pub ports: Ports,
    pub ready: bool,
}

impl RoutedPod {
    pub fn takes_traffic(&self) -> bool {
        self.ready && !self.pod.terminating
    }
}

impl Routing {
    pub fn count_ready(&self) -> usize {
        let pods = self.pods.iter().filter(|it| it.takes_traffic());
        pods.count() + self.hosts.iter().filter(|it| it.ready).count()
    }

    /// The Pod that takes the traffic, if it is the only one.
    pub fn only_pod(&self) -> Option<&Pod> {
        let first = self.pods.iter().find(|it| it.takes_traffic())?;
        Some(&*first.pod).filter(|_| self.count_ready() == 1)
    }

    pub fn has_ready_in(&self, family: Family) -> bool {
        let mut pods = self.pods.iter().filter(|it| it.takes_traffic());
        let mut hosts = self.hosts.iter().filter(|it| it.ready);
        pods.any(|it| it.pod.ip(family).is_some()) || hosts.any(|it| Family::of(it.ip) == family)
    }
}
