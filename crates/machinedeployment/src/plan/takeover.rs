//! Whether Trimtab can run a Cluster in place of Cluster API's manager. `check` and the controllers share this.

use kube::ResourceExt;

use super::{problem::Problem, scope};
use crate::model::{
    Cluster, Crd, GroupKind, MachineDeployment, Reference, Unsupported, VERSION,
    conditions::Reason, names,
};

/// What a management cluster has installed.
pub struct Installation<'a> {
    /// The CRDs of Cluster API's own kinds, by name.
    pub core_crds: Vec<&'a Crd>,
    /// By name.
    pub extensions: Vec<&'a Unsupported>,
    /// Cluster API's manager stays to serve its webhooks.
    pub keeps_webhooks: bool,
}

pub struct View<'a> {
    pub cluster: &'a Cluster,
    /// The templates of its deployments and sets.
    pub templates: Vec<&'a Reference>,
    pub pools: Vec<&'a Unsupported>,
    pub find_crd: &'a dyn Fn(&GroupKind) -> Option<&'a Crd>,
}

impl Installation<'_> {
    pub fn obstacles(&self) -> Vec<Problem> {
        let mut found = Vec::new();
        for crd in &self.core_crds {
            // A release that stores a later version has fields that Trimtab has never heard of.
            if !crd.serves(VERSION) || ![VERSION, "v1beta1"].contains(&&*crd.storage) {
                let message = format!(
                    "the CRD {} serves {} and stores {}, and Trimtab knows {VERSION}",
                    crd.name,
                    crd.served.join(", "),
                    crd.storage
                );
                found.push(Problem::new(Reason::UnknownVersion, message));
            }
        }
        if let Some(crd) = self.core_crds.iter().find(|crd| crd.converts_by_webhook)
            && !self.keeps_webhooks
        {
            let message = format!(
                "the CRD {} converts through Cluster API's manager: keep that for its webhooks with --upstream-manager=webhooks-only, or turn conversion off",
                crd.name
            );
            found.push(Problem::new(Reason::ConversionUnserved, message));
        }
        for extension in &self.extensions {
            let message = format!(
                "the ExtensionConfig {} registers a Runtime Extension, which Trimtab would never call",
                extension.key
            );
            found.push(Problem::new(Reason::RuntimeExtension, message));
        }
        found
    }
}

impl View<'_> {
    /// The kinds that it refers to, each once.
    fn kinds(&self) -> Vec<GroupKind> {
        let mut kinds = Vec::new();
        for kind in self
            .cluster
            .spec
            .references()
            .chain(self.templates.iter().copied())
            .map(Reference::group_kind)
        {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        kinds
    }

    /// What stands in the way of this Cluster alone.
    pub fn obstacles(&self) -> Vec<Problem> {
        let mut found = Vec::new();
        if self.cluster.spec.topology.is_some() {
            found.push(Problem::new(
                Reason::ClusterClassTopology,
                "it has spec.topology, and Trimtab does not run ClusterClasses",
            ));
        }
        for pool in &self.pools {
            found.push(Problem::new(
                Reason::MachinePool,
                format!(
                    "it has the MachinePool {}, and Trimtab does not run those",
                    pool.key.name
                ),
            ));
        }
        for crd in self
            .kinds()
            .iter()
            .filter_map(self.find_crd)
            .filter(|crd| crd.contract.is_none())
        {
            found.push(Problem::new(
                Reason::UnknownContract,
                format!(
                    "the CRD {} claims neither the contract v1beta2 nor v1beta1",
                    crd.name
                ),
            ));
        }
        found
    }

    /// Why the Cluster is left alone, if it is. What is installed matters only where Trimtab stands in for the whole
    /// manager, and not where it joins workers to a control plane that exists already.
    pub fn verdict(&self, installation: &Installation) -> Option<Problem> {
        let mut found = self.obstacles();
        if self.cluster.spec.control_plane_ref.is_some() {
            found.extend(installation.obstacles());
        }
        found.into_iter().next()
    }

    /// What does not stop a take-over, but may need attention.
    pub fn warnings(&self, keeps_webhooks: bool) -> Vec<Problem> {
        let warning = |kind: &GroupKind| match (self.find_crd)(kind) {
            None => Some(Problem::new(
                Reason::ProviderNotFound,
                format!("no CRD defines {}.{}", kind.kind, kind.group),
            )),
            Some(Crd {
                contract: Some((crate::model::Contract::V1Beta1, _)),
                name,
                ..
            }) if !keeps_webhooks => Some(Problem::new(
                Reason::OlderContract,
                format!(
                    "the provider of {name} probably reads Cluster API's kinds as v1beta1, which takes the manager's conversion webhook"
                ),
            )),
            Some(_) => None,
        };
        self.kinds().iter().filter_map(warning).collect()
    }
}

/// What stands in the way of handing a deployment over beside the manager.
pub fn deployment_obstacle(deployment: &MachineDeployment) -> Option<Problem> {
    if !scope::is_topology_owned(&deployment.metadata) {
        return None;
    }
    Some(Problem::new(
        Reason::TopologyOwned,
        "it belongs to a ClusterClass topology",
    ))
}

pub fn deployment_warning(deployment: &MachineDeployment) -> Option<Problem> {
    let is_autoscaled = [names::AUTOSCALER_MIN, names::AUTOSCALER_MAX]
        .iter()
        .any(|key| deployment.annotations().contains_key(*key));
    let message = "cluster-autoscaler scales it, and passes over a deployment with the pause mark that a hand-over beside the manager needs";
    if is_autoscaled {
        Some(Problem::new(Reason::Autoscaled, message))
    } else {
        None
    }
}
