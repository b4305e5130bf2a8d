//! Hands input to this crate's decoders, for `fuzz/`. None of them may panic.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use trimtab_cluster_api::{bounds, progress::ProgressRecord};

use super::validation;
use crate::model::{Crd, GroupSpec};

/// An object, without its envelope.
pub fn protobuf(message: &[u8]) {
    Crd::source().fuzz(message);
}

/// A manifest, or the text of a field or an annotation.
pub fn text(text: &str) {
    ProgressRecord::parse(text);
    validation::version(text);
    let _ = bounds::amount("maxSurge", &IntOrString::String(text.into()), 1000, true);
    let mut spec = GroupSpec::default();
    spec.machine_naming.template = Some(text.into());
    let _ = validation::machine_name(&spec, "set", "bcdfg");
}
