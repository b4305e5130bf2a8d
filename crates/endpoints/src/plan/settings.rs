//! The flags that the rules depend on.

use clap::ValueEnum;

/// One of the three controllers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Controller {
    /// EndpointSlices from Pods
    #[value(name = "endpointslice")]
    Slices,
    /// Endpoints from Pods
    Endpoints,
    /// EndpointSlices from hand-made Endpoints
    #[value(name = "mirroring")]
    Mirror,
}

impl Controller {
    /// Slices first: they are what traffic follows.
    pub const ALL: [Self; 3] = [Self::Slices, Self::Endpoints, Self::Mirror];
}

/// Which Services are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scope {
    /// Every Service, in place of kube-controller-manager
    All,
    /// Only those with the annotation trimtab.dev/selector or an EndpointPolicy, beside kube-controller-manager
    Annotated,
}

/// The flags that the rules depend on.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Which Services are kept.
    pub scope: Scope,
    /// The most endpoints in a slice from Pods. At least 1.
    pub slice_size: usize,
    /// The most addresses mirrored from a subset.
    pub mirror_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scope: Scope::All,
            slice_size: 100,
            mirror_size: 1000,
        }
    }
}
