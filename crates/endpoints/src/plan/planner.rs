//! Chooses the rules for one controller, and orders what they plan.

use trimtab_common::Key;

use super::{
    changes::Plan,
    endpoints, mirror,
    settings::{Controller, Settings},
    slices,
};
use crate::model::Cluster;

/// Plans `controller` for the Service `key`, which need not exist.
pub fn plan(controller: Controller, cluster: &Cluster, key: &Key, settings: Settings) -> Plan {
    let mut plan = match controller {
        Controller::Slices => slices::plan(cluster, key, settings),
        Controller::Endpoints => endpoints::plan(cluster, key, settings),
        Controller::Mirror => mirror::plan(cluster, key, settings),
    };
    plan.changes.sort_by_key(|change| change.edit.verb());
    plan
}
