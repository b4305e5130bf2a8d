//! Which spec is in force for a Service, and which is on trial.
//!
//! A spec, new or edited, is on trial until it is Ready, and changes nothing meanwhile.

use std::sync::Arc;

use crate::model::{Cluster, Service, policy::Rules};

#[derive(Default)]
pub struct Versions {
    pub in_force: Option<Arc<Rules>>,
    pub on_trial: Option<Arc<Rules>>,
}

impl Versions {
    pub fn of(cluster: &Cluster, service: &Service) -> Self {
        if !service.can_have_policy() {
            return Self::default();
        }
        let policies = &cluster.policies;
        let key = &service.key;
        let declared = policies.declared(key).and_then(|it| it.valid_rules());
        let recorded = policies.last(key).and_then(|it| it.rules.as_ref());
        // With its record lost, a policy that has been in force is still better than what the Service had before.
        let in_force = recorded.or(declared.filter(|_| policies.binds(key)));
        let is_new = |rules: &&Arc<Rules>| in_force.is_none_or(|it| it.text != rules.text);
        Self {
            in_force: in_force.cloned(),
            on_trial: declared.filter(is_new).cloned(),
        }
    }

    pub fn both(&self) -> impl Iterator<Item = &Arc<Rules>> {
        self.in_force.iter().chain(&self.on_trial)
    }
}
