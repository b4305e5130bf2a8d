//! The reasons of Events. Those that upstream has keep its names.
#![expect(missing_docs, reason = "each is its own name")]

use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(const_into_str)]
pub enum Reason {
    ActivePodChanged,
    BackendChanged,
    BackendFault,
    EndpointsNotOurs,
    FailedToCreateEndpoint,
    FailedToUpdateEndpoint,
    FailedToUpdateEndpointSlices,
    InvalidIPAddress,
    InvalidSelector,
    NodeAnswers,
    NodeSilent,
    PolicyMissing,
    PolicyUnguarded,
    RivalPod,
    SelectorMissing,
    StaleEndpointSlices,
    TooManyAddressesToMirror,
    TopologyAwareHintsDisabled,
    TopologyAwareHintsEnabled,
    UpstreamControllerRunning,
}

impl Reason {
    pub const fn as_str(self) -> &'static str {
        self.into_str()
    }
}
