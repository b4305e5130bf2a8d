//! A topology gives each change of a template a new name, a revert too. So the set whose Machines have that very
//! content would be replaced. It is pointed at the new names instead.

use serde_json::json;
use trimtab_cluster_api::{json::difference, template::Replacing};

use super::view::View;
use crate::model::{Patch, TemplateKey};

/// A set that would do for its deployment, if each of these pairs of templates has one content.
pub struct Candidate {
    pub pairs: Vec<[TemplateKey; 2]>,
    pub patch: Patch,
}

/// Only a topology's sets: anybody else may rename a template to get new Machines.
pub fn candidates(view: &View) -> Vec<Candidate> {
    let deployment = view.deployment;
    if !deployment.is_topology_owned() || view.current().is_some() || view.may_be_stale() {
        return Vec::new();
    }
    let wanted = &deployment.template;
    let sets = view.live_sets().map(|it| it.set);
    let alike =
        sets.filter(|it| it.template != *wanted && unnamed(&it.template) == unnamed(wanted));
    alike
        .map(|set| {
            let pairs = set.template.references().zip(wanted.references());
            let pairs = pairs.filter(|(old, new)| old != new);
            let key = |reference| TemplateKey::new(&set.meta.key, reference);
            let mut patch = Patch::new(&set.meta);
            let change = difference(&set.template.to_json(), &wanted.to_json());
            patch.change["spec"]["template"]["spec"] = change.unwrap_or(json!({}));
            patch.because("its deployment's templates differ from its own only in their names");
            Candidate {
                pairs: pairs.map(|(old, new)| [key(old), key(new)]).collect(),
                patch,
            }
        })
        .collect()
}

fn unnamed(template: &Replacing) -> Replacing {
    let mut template = template.clone();
    template.infrastructure_ref.name.clear();
    if let Some(config) = &mut template.bootstrap.config_ref {
        config.name.clear();
    }
    template
}
