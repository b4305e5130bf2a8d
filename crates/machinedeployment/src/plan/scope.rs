//! Whether an object is ours to keep, and whether it is paused.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::problem::Problem;
use crate::model::{
    Cluster,
    conditions::{ConditionType, Editor, Reason},
    names,
};

/// How this process shares the cluster.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// `--watch-filter`
    pub filter: Option<String>,
    /// Cluster API's manager is there.
    pub beside_manager: bool,
}

pub fn is_topology_owned(meta: &ObjectMeta) -> bool {
    meta.labels
        .as_ref()
        .is_some_and(|labels| labels.contains_key(names::TOPOLOGY_OWNED))
}

fn pause_mark(meta: &ObjectMeta) -> Option<&str> {
    meta.annotations
        .as_ref()?
        .get(names::PAUSED)
        .map(String::as_str)
}

impl Scope {
    /// Beside the manager the label is not enough: only the pause mark stops it.
    pub fn covers(&self, meta: &ObjectMeta) -> bool {
        let Some(filter) = &self.filter else {
            return !self.beside_manager;
        };
        meta.labels
            .as_ref()
            .and_then(|labels| labels.get(names::WATCH_FILTER))
            == Some(filter)
            && (!self.beside_manager || pause_mark(meta).is_some())
    }

    /// The topology controller goes on editing what it has made, and waits for a status that the manager writes.
    pub fn check_topology(&self, meta: &ObjectMeta) -> Result<(), Problem> {
        if self.beside_manager && is_topology_owned(meta) {
            let message = "it belongs to a ClusterClass topology, so only Cluster API's manager can run it: remove the watch-filter label and the pause mark";
            return Err(Problem::new(Reason::TopologyOwned, message));
        }
        Ok(())
    }

    /// Why everything stops for the object, if it does.
    pub fn pause(&self, meta: &ObjectMeta, cluster: Option<&Cluster>) -> Option<String> {
        if pause_mark(meta)
            .is_some_and(|mark| mark != names::PAUSED_FOR_MANAGER || self.filter.is_none())
        {
            return Some(format!(
                "it has the annotation {}: nothing is done, and the counts may be stale",
                names::PAUSED
            ));
        }
        match cluster {
            Some(cluster) if cluster.spec.paused == Some(true) => {
                Some("its Cluster has spec.paused: nothing is done".to_owned())
            }
            _ => None,
        }
    }

    /// Sets `Paused`, unless that is the manager's to set: it has the mark, and the two would overwrite each other for ever.
    pub fn report_pause(&self, meta: &ObjectMeta, pause: Option<&str>, editor: &mut Editor) {
        if self.filter.is_none()
            || ![
                Some(names::PAUSED_FOR_MANAGER),
                Some(names::PAUSED_FOR_BOTH),
            ]
            .contains(&pause_mark(meta))
                && !self.beside_manager
        {
            super::summary::flag(editor, ConditionType::Paused, pause);
        }
    }

    /// Gives a new set or Machine both marks, so that the manager never acts on it.
    pub fn mark(&self, meta: &mut ObjectMeta) {
        if let Some(filter) = &self.filter {
            meta.labels
                .get_or_insert_default()
                .insert(names::WATCH_FILTER.into(), filter.clone());
            meta.annotations
                .get_or_insert_default()
                .insert(names::PAUSED.into(), names::PAUSED_FOR_MANAGER.into());
        }
    }
}
