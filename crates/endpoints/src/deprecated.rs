//! Earlier names of public items, so that programs written against a release keep compiling.

/// The earlier name of [`Controller`](crate::plan::Controller).
// Not a type alias, through which `use Part::*` would not compile.
#[deprecated(note = "renamed to `Controller`")]
pub use crate::plan::Controller as Part;

/// The earlier place of two types of [`model`](crate::model).
pub mod cluster {
    /// Moved to [`model::Cluster`](crate::model::Cluster).
    #[deprecated(note = "moved to `model::Cluster`")]
    pub type Cluster = crate::model::Cluster;

    /// Moved to [`model::Capacity`](crate::model::Capacity).
    #[deprecated(note = "moved to `model::Capacity`")]
    pub type Capacity = crate::model::Capacity;
}
