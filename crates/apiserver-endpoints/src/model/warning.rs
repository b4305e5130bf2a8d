//! What users are warned of.

use strum::IntoStaticStr;

/// The reason of a warning Event on the Endpoints.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
pub enum Warning {
    AllChecksFailing,
    TooManyAPIServers,
    UpstreamReconcilerRunning,
}

impl Warning {
    pub fn message(self) -> &'static str {
        match self {
            Self::AllChecksFailing => "no API server passes its check, so the last good list stays",
            Self::TooManyAPIServers => {
                "more API servers answer than --apiserver-count, so the list holds still"
            }
            Self::UpstreamReconcilerRunning => {
                "an API server still runs its own endpoint reconciler, so Trimtab only refills an empty list. \
                 Give every kube-apiserver --endpoint-reconciler-type=none"
            }
        }
    }
}
