//! Earlier names of public items, so that programs written against a release keep compiling.

/// The earlier name of [`Writer`](crate::Writer).
#[deprecated(note = "renamed to `Writer`")]
pub type Pass = crate::Writer;

/// The earlier name of [`WorkerOptions`](crate::reconciler::WorkerOptions).
#[deprecated(note = "renamed to `WorkerOptions`")]
pub type Pace = crate::reconciler::WorkerOptions;
