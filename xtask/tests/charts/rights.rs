//! Compares what a release grants with what its ServiceAccount has asked for.

use super::{release::Release, *};

/// One verb on one resource. An empty namespace or name stands for all.
#[derive(Clone, Debug, PartialEq)]
struct Grant {
    namespace: String,
    group: String,
    resource: String,
    name: String,
    verb: String,
}

impl Grant {
    fn all_in(role: &Value) -> Vec<Self> {
        let mut grants = Vec::new();
        for rule in items(&role["rules"]) {
            let list = |field: &str| match &rule[field] {
                Value::Null => vec![String::new()],
                list => items(list).map(|item| text(item).to_owned()).collect(),
            };
            let namespace = text(&role["metadata"]["namespace"]);
            for (group, resource) in pairs(&list("apiGroups"), &list("resources")) {
                for (name, verb) in pairs(&list("resourceNames"), &list("verbs")) {
                    let namespace = namespace.into();
                    let group = group.clone();
                    let resource = resource.clone();
                    grants.push(Self {
                        namespace,
                        group,
                        resource,
                        name,
                        verb,
                    });
                }
            }
        }
        grants
    }

    fn allows(&self, request: &Request) -> bool {
        (&self.verb, &self.group) == (&request.verb, &request.group)
            && ["*", &request.resource].contains(&&*self.resource)
            && ["", &request.namespace].contains(&&*self.namespace)
            && ["", &request.name].contains(&&*self.name)
    }

    fn as_rule(&self) -> Value {
        let names = Vec::from_iter((!self.name.is_empty()).then_some(&self.name));
        json!({ "apiGroups": [self.group], "resources": [self.resource], "resourceNames": names, "verbs": [self.verb] })
    }

    fn label(&self) -> String {
        format!(
            "{} {}",
            self.verb,
            if self.resource == "*" {
                &self.group
            } else {
                &self.resource
            }
        )
    }
}

fn pairs(left: &[String], right: &[String]) -> Vec<(String, String)> {
    left.iter()
        .flat_map(|a| right.iter().map(move |b| (a.clone(), b.clone())))
        .collect()
}

/// The requests of a release from now on.
pub struct Audit<'a> {
    release: &'a Release<'a>,
    earlier: usize,
}

impl<'a> Audit<'a> {
    pub fn begin(release: &'a Release<'a>) -> Self {
        let audit = Self {
            release,
            earlier: release.cluster.requests(&release.user()).len(),
        };
        for grant in audit.grants() {
            let is_providers = ["infrastructure", "bootstrap", "controlplane"]
                .iter()
                .any(|it| grant.group == format!("{it}.cluster.x-k8s.io"));
            assert!(
                grant.verb != "*" && grant.group != "*" && (grant.resource != "*" || is_providers),
                "{grant:?}"
            );
            audit.await_decision(&grant, true);
        }
        audit
    }

    /// Checks that nothing was forbidden, and that the log shows every grant but `unseen`.
    #[track_caller]
    pub fn expect(&self, unseen: &[&str]) {
        let unused = || {
            let requests = self.requests();
            let unused = self
                .grants()
                .into_iter()
                .filter(|grant| !requests.iter().any(|it| grant.allows(it)));
            let mut labels: Vec<_> = unused.map(|grant| grant.label()).collect();
            labels.sort();
            labels
        };
        eventually(unused, unseen);
        assert_eq!(self.forbidden(), []);
    }

    /// Checks that the release can only read.
    #[track_caller]
    pub fn expect_read_only(&self) {
        assert!(!self.grants().is_empty() && !self.requests().is_empty());
        let writes = self
            .grants()
            .into_iter()
            .filter(|it| !["get", "list", "watch"].contains(&&*it.verb));
        assert_eq!(
            (writes.collect::<Vec<_>>(), self.forbidden()),
            (vec![], vec![])
        );
    }

    /// Takes each of `labels` away in turn, and sees the work that `begin` starts refused, and `finish` after.
    pub fn expect_needed(&self, labels: &[&str], begin: impl Fn(&str), finish: impl Fn(&str)) {
        for (round, label) in labels.iter().enumerate() {
            let has_it = |role: &Value| {
                Grant::all_in(role)
                    .iter()
                    .any(|grant| grant.label() == *label)
            };
            let role = self.roles().into_iter().find(has_it).unwrap();
            let (taken, kept): (Vec<_>, Vec<_>) = Grant::all_in(&role)
                .into_iter()
                .partition(|it| it.label() == *label);
            let set_rules = |rules: Value, allowed| {
                let kind = if taken[0].namespace.is_empty() {
                    CLUSTER_ROLE
                } else {
                    ROLE
                };
                // In Helm's name, or its next upgrade would stop at a field that somebody else owns.
                let path = format!(
                    "{}/{}?fieldManager=helm&force=true",
                    kind.path(&taken[0].namespace),
                    name(&role)
                );
                let object = json!({ "apiVersion": kind.api_version, "kind": kind.name, "metadata": { "labels": role["metadata"]["labels"], "annotations": role["metadata"]["annotations"] }, "rules": rules });
                self.release
                    .cluster
                    .send_bytes(
                        "PATCH",
                        &path,
                        "application/apply-patch+yaml",
                        object.to_string().into(),
                    )
                    .unwrap();
                self.await_decision(&taken[0], allowed);
            };
            set_rules(kept.iter().map(Grant::as_rule).collect(), false);
            let before = self.forbidden().len();
            let work = format!("round-{round}");
            begin(&work);
            wait_until(&format!("a refusal for want of {label}"), || {
                self.forbidden().len() > before
            });
            set_rules(role["rules"].clone(), true);
            finish(&work);
        }
    }

    fn await_decision(&self, grant: &Grant, allowed: bool) {
        let (resource, subresource) = grant
            .resource
            .split_once('/')
            .unwrap_or((&grant.resource, ""));
        let attributes = json!({ "namespace": grant.namespace, "group": grant.group, "resource": resource, "subresource": subresource, "name": grant.name, "verb": grant.verb });
        let review =
            json!({ "spec": { "user": self.release.user(), "resourceAttributes": attributes } });
        let ask = || {
            self.release.cluster.call(
                "POST",
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                &review,
            )
        };
        eventually(|| ask().unwrap()["status"]["allowed"].take(), allowed);
    }

    fn roles(&self) -> Vec<Value> {
        let mut roles = [
            self.release.objects(CLUSTER_ROLE),
            self.release.objects(ROLE),
        ]
        .concat();
        // Those that add to the built-in roles are for users.
        roles.retain(|role| {
            !role["metadata"]["labels"]
                .to_string()
                .contains("aggregate-to-")
        });
        roles
    }

    fn grants(&self) -> Vec<Grant> {
        self.roles().iter().flat_map(Grant::all_in).collect()
    }

    fn requests(&self) -> Vec<Request> {
        self.release
            .cluster
            .requests(&self.release.user())
            .split_off(self.earlier)
    }

    fn forbidden(&self) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(|request| request.code == 403)
            .collect()
    }
}
