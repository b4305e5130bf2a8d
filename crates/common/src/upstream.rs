//! How a controller holds back while the upstream program that it replaces is still at work.
//!
//! Two writers of one object undo each other. Each controller's `plan/upstream.rs` says what is evidence of the
//! other writer, and when that evidence lapses. [`UpstreamGuard`] holds it in between.

/// An upstream program whose work a controller takes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// kube-apiserver
    ApiServer,
    /// kube-controller-manager
    ControllerManager,
    /// Cluster API's core manager
    ClusterApiManager,
}

impl Program {
    /// Whether it writes under this field manager. A field manager is named after its binary, and distributions
    /// such as k3s run the whole control plane from one.
    pub fn writes_as(self, field_manager: &str) -> bool {
        let is_distribution = ["k3s", "kubelite", "microshift"].contains(&field_manager);
        match self {
            Self::ApiServer => is_distribution || field_manager == "kube-apiserver",
            Self::ControllerManager => {
                is_distribution || field_manager == "kube-controller-manager"
            }
            Self::ClusterApiManager => field_manager == "manager",
        }
    }
}

/// The evidence, of type `E`, that upstream is at work.
#[derive(Debug)]
pub struct UpstreamGuard<E> {
    evidence: Option<E>,
    is_announced: bool,
}

/// What an update has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// Upstream was not known to be at work, and now is.
    Appeared,
    /// The evidence has lapsed, so the controller resumes.
    Left,
    /// Neither.
    Unchanged,
}

impl<E> Default for UpstreamGuard<E> {
    fn default() -> Self {
        Self {
            evidence: None,
            is_announced: false,
        }
    }
}

impl<E> UpstreamGuard<E> {
    /// Replaces the evidence.
    pub fn update(&mut self, evidence: Option<E>) -> Transition {
        let transition = match (&self.evidence, &evidence) {
            (None, Some(_)) => Transition::Appeared,
            (Some(_), None) => Transition::Left,
            _ => Transition::Unchanged,
        };
        self.is_announced &= evidence.is_some();
        self.evidence = evidence;
        transition
    }

    /// The latest evidence, while upstream counts as being at work.
    pub fn evidence(&self) -> Option<&E> {
        self.evidence.as_ref()
    }

    /// Whether the controller must hold back.
    pub fn is_running(&self) -> bool {
        self.evidence.is_some()
    }

    /// True once each time that upstream appears, so that users are told once and not at every reconcile.
    pub fn take_announcement(&mut self) -> bool {
        self.is_running() && !std::mem::replace(&mut self.is_announced, true)
    }
}

#[cfg(test)]
mod tests {
    use super::{Transition::*, *};

    #[test]
    fn only_the_first_evidence_and_its_end_are_transitions() {
        let mut guard = UpstreamGuard::default();
        let transitions = [None, Some(1), Some(2), None, None].map(|it| guard.update(it));
        assert_eq!(
            transitions,
            [Unchanged, Appeared, Unchanged, Left, Unchanged]
        );
    }

    #[test]
    fn each_appearance_is_announced_once() {
        let mut guard = UpstreamGuard::default();
        let announcements = [None, Some(1), Some(2), None, Some(3)].map(|evidence| {
            guard.update(evidence);
            guard.take_announcement()
        });
        assert_eq!(announcements, [false, true, false, false, true]);
    }

    #[test]
    fn a_distribution_stands_for_kubernetes_and_not_for_cluster_api() {
        assert!(Program::ControllerManager.writes_as("k3s"));
        assert!(!Program::ClusterApiManager.writes_as("k3s"));
    }
}
