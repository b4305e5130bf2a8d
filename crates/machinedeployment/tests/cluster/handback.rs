//! Objects that Cluster API's manager made, handed to Trimtab and back. The tests play the manager's applies.

use super::*;

const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup";

/// Each kind below a deployment, and the field manager under which the manager passes things down to it.
const APPLIERS: [(Kind, &str); 4] = [
    (SET, "capi-machinedeployment"),
    (MACHINE, "capi-machineset"),
    (HOST, "capi-machineset-metadata"),
    (CONFIG, "capi-machineset-metadata"),
];

/// One server-side apply of the manager's.
struct Apply {
    kind: Kind,
    manager: &'static str,
    intent: Value,
}

impl Apply {
    /// The apply that asks for `object` as it is.
    fn of(kind: Kind, manager: &'static str, object: &Value) -> Self {
        let metadata = json!({ "name": name(object), "labels": object["metadata"]["labels"] });
        let mut intent =
            json!({ "apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata });
        if [SET, MACHINE].contains(&kind) {
            intent["spec"] = object["spec"].clone();
        }
        Self {
            kind,
            manager,
            intent,
        }
    }

    fn send(&self, ns: &Client) -> Value {
        let path = ns.path(self.kind, name(&self.intent));
        let request =
            http::Request::patch(format!("{path}?fieldManager={}&force=true", self.manager))
                .header("content-type", "application/apply-patch+yaml")
                .body(self.intent.to_string().into_bytes());
        serde_json::from_slice(&ns.send(request.unwrap(), DEADLINE).unwrap()).unwrap()
    }
}

/// Leaves every object as if the manager had made it, and returns the applies that it would repeat.
fn disown(lab: &Lab) -> Vec<Apply> {
    let mut applies = Vec::new();
    for (kind, manager) in APPLIERS {
        for object in lab.list(kind) {
            let apply = Apply::of(kind, manager, &object);
            let stored = apply.send(lab);
            let entries: Vec<_> = items(&stored["metadata"]["managedFields"])
                .filter(|entry| entry["manager"] == manager)
                .collect();
            let patch = json!({ "metadata": { "managedFields": entries } });
            lab.patch(kind, name(&object), patch);
            applies.push(apply);
        }
    }
    applies
}

fn extras() -> Value {
    let metadata = json!({ "labels": { "team": "a" }, "annotations": { HOOK: "" } });
    let spec = json!({ "deletion": { "nodeDrainTimeoutSeconds": 77 } });
    json!({ "spec": { "template": { "metadata": metadata, "spec": spec } } })
}

/// Which of the extras are on the object, or in its template.
fn extras_on(object: &Value) -> Vec<String> {
    let hook = format!("/metadata/annotations/{}", HOOK.replace('/', "~1"));
    let fields = [
        "/metadata/labels/team",
        &hook,
        "/spec/deletion/nodeDrainTimeoutSeconds",
    ];
    let paths = fields
        .into_iter()
        .flat_map(|it| [it.to_owned(), format!("/spec/template{it}")]);
    paths
        .filter(|path| object.pointer(path).is_some())
        .collect()
}

#[test]
fn the_manager_can_remove_what_trimtab_added_however_soon_it_is_handed_back() {
    let mut lab = Lab::new("handed-back");
    lab.deploy(2, json!({}));
    lab.trimtab.terminate();
    let applies = disown(&lab);

    lab.trimtab = spawn(&SHARED, lab.namespace(), &[]);
    lab.edit(extras());
    // Nothing is passed on from a provider's object, so only its managed fields show that Trimtab is done with it.
    let has_arrived = |object: Value| {
        let is_handed_over = items(&object["metadata"]["managedFields"])
            .filter(|entry| entry["manager"] == "capi-machineset-metadata")
            .all(|entry| entry["fieldsV1"].to_string().contains(HOOK));
        !extras_on(&object).is_empty() && is_handed_over
    };
    wait_until("the extras to be passed down", || {
        let mut all = APPLIERS.iter().flat_map(|(kind, _)| lab.list(*kind));
        all.all(has_arrived)
    });
    lab.trimtab.terminate();
    for apply in applies {
        let object = apply.send(&lab);
        assert_eq!(extras_on(&object), [""; 0], "{object:#}");
    }
}
