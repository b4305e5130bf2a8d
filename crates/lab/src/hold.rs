//! The admission policies by which the API server enforces a RolloutPolicy.

use serde_json::json;

use crate::{
    Cluster, eventually,
    kinds::{MACHINE, SET},
    merged, provider,
};

impl Cluster {
    /// Installs them as somebody without the chart would. Cluster API's CRDs must be there.
    pub fn install_hold(&self) {
        let manifest = "manifests/safeguards/";
        self.kubectl(&["apply", "--server-side", "--validate=false", "-f", manifest])
            .succeeded();
        self.wait_for_hold();
    }

    /// Waits until they refuse a guarded set's sibling. The server learns of new kinds only every 30 s, and until
    /// then refuses every set.
    pub fn wait_for_hold(&self) {
        let ns = self.within("kube-node-lease");
        let labels = json!({ "cluster.x-k8s.io/deployment-name": "hold" });
        let own = json!({
            "apiVersion": SET.api_version,
            "kind": SET.name,
            "metadata": { "labels": labels, "annotations": { "trimtab.dev/rollout-policies": "hold" } },
            "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels } } },
        });
        let set = merged(provider::deployment("hold", 0), own);
        let sibling = merged(set.clone(), json!({ "metadata": { "name": "sibling" } }));
        let dry_run = format!("{}?dryRun=All", SET.path(ns.namespace()));
        let refusal = || {
            let _ = ns.try_create(SET, set.clone());
            let message = ns.call("POST", &dry_run, &sibling).err()?.message;
            Some(if message.contains("Trimtab holds") {
                String::new()
            } else {
                message
            })
        };
        eventually(refusal, Some(String::new()));
        ns.delete(SET, "hold");
        // The same for the policies whose parameters are Clusters.
        let metadata =
            json!({ "name": "hold", "labels": { "cluster.x-k8s.io/control-plane": "" } });
        let member = json!({ "apiVersion": MACHINE.api_version, "kind": MACHINE.name, "metadata": metadata, "spec": set["spec"]["template"]["spec"] });
        let dry_run = format!("{}?dryRun=All", MACHINE.path(ns.namespace()));
        eventually(
            || {
                ns.call("POST", &dry_run, &member)
                    .err()
                    .map(|it| it.message)
            },
            None,
        );
        // Where a manager runs it has given the set a finalizer, and finds no Cluster to go on with.
        let _ = ns.try_patch(SET, "hold", json!({ "metadata": { "finalizers": null } }));
    }
}
