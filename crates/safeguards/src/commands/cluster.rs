//! One Cluster as a subcommand has read it, and the requests that people make of it.

use foldhash::HashMap;
use jiff::Timestamp;
use trimtab_cluster_api::{
    self as api, GroupKind, Reference,
    collections::{CLUSTERS, MACHINES},
    names,
};
use trimtab_common::{
    Api, ApiError, Collection, Key, Writer,
    watch::{Event, Source},
};

use super::{guarded::Guarded, rows::Row};
use crate::{
    model::{Cluster, ControlPlane, Machine, Patch, providers::Kinds},
    plan::{
        cluster::{View, requests},
        subject::Kind,
    },
};

/// A guarded Cluster with all that is below it. Each write is conditional on these very objects.
pub struct GuardedCluster {
    cluster: Cluster,
    control_plane: Option<(Collection, ControlPlane)>,
    control_plane_machines: Vec<Machine>,
    deployments: Vec<Guarded>,
    now: Timestamp,
}

async fn list<T: serde::de::DeserializeOwned + 'static>(
    api: &Api,
    kind: Collection,
) -> Result<Vec<T>, ApiError> {
    let mut all = Vec::new();
    let keep = |event| {
        if let Event::InitApply(object) = event {
            all.push(object);
        }
    };
    Source::json(kind, |it| it)
        .optional()
        .list(api, keep)
        .await?;
    Ok(all)
}

impl GuardedCluster {
    /// Those of `selection` that have the safeguards' marks, without their deployments. `namespace` is the selection's.
    pub async fn list(
        api: &Api,
        selection: Collection,
        namespace: &str,
    ) -> Result<Vec<Self>, ApiError> {
        let mut clusters: Vec<Cluster> = list(api, selection).await?;
        clusters.retain(Cluster::has_marks);
        if clusters.is_empty() {
            return Ok(Vec::new());
        }
        let mut control_planes = read_control_planes(api, &clusters, namespace).await?;
        let members = MACHINES.within(namespace).labelled(names::CONTROL_PLANE);
        let mut machines: HashMap<Key, Vec<Machine>> = HashMap::default();
        for machine in list::<api::Machine>(api, members)
            .await?
            .iter()
            .map(Machine::from)
        {
            let cluster = machine.meta.key.sibling(&machine.cluster_name);
            machines.entry(cluster).or_default().push(machine);
        }
        let gather = |cluster: Cluster| {
            let key = &cluster.meta.key;
            let reference = cluster.control_plane.as_ref();
            Self {
                control_plane: reference.and_then(|it| {
                    control_planes.remove(&(it.group_kind(), key.sibling(&it.name)))
                }),
                control_plane_machines: machines.remove(key).unwrap_or_default(),
                deployments: Vec::new(),
                cluster,
                now: Timestamp::now(),
            }
        };
        Ok(clusters.into_iter().map(gather).collect())
    }

    /// Gives it one of its deployments.
    pub fn add(&mut self, deployment: Guarded) {
        self.deployments.push(deployment);
    }

    fn view(&self) -> View<'_> {
        let control_plane = self.control_plane.as_ref().map(|(_, it)| it);
        let deployments = self.deployments.iter().map(|it| it.view_in(&self.cluster));
        View {
            cluster: &self.cluster,
            control_plane: match (&self.cluster.control_plane, control_plane) {
                (Some(reference), None) => Err(format!("{reference} does not exist")),
                _ => Ok(control_plane),
            },
            control_plane_machines: self.control_plane_machines.iter().collect(),
            deployments: deployments
                .filter(|it| !it.deployment.meta.is_deleting)
                .collect(),
            class: self
                .cluster
                .record
                .as_ref()
                .and_then(|it| it.class.as_deref()),
            pools: Vec::new(),
            policies: Vec::new(),
            target_refusal: None,
            now: self.now,
        }
    }

    /// Its namespace and name.
    pub fn key(&self) -> &Key {
        &self.cluster.meta.key
    }

    /// Whether a policy has taken charge of it, and nobody has released it since.
    pub fn is_guarded(&self) -> bool {
        self.cluster.record.is_some()
    }

    /// Whether a policy that guarded it has gone, or no longer selects it.
    pub fn lacks_policy(&self) -> bool {
        self.cluster
            .record
            .as_ref()
            .is_some_and(|it| it.record.lacks_policy())
    }

    /// Names its present change; none if it has nothing to roll out.
    pub fn change(&self) -> Option<String> {
        requests::change(&self.view())
    }

    /// The version that Trimtab has yet to write to its topology.
    pub fn unwritten_version(&self) -> Option<String> {
        self.view().target()
    }

    /// How many Machines its change replaces.
    pub fn outdated_machines(&self) -> usize {
        requests::outdated_machines(&self.view())
    }

    /// What its control plane's provider says is outdated.
    pub fn control_plane_causes(&self) -> Vec<String> {
        requests::control_plane_causes(&self.view())
    }

    /// The provider's machine of an outdated control-plane Machine, and the template that would replace that.
    pub fn outdated_infrastructure(&self) -> Option<(&Reference, &Reference)> {
        let mut members = self
            .control_plane_machines
            .iter()
            .filter_map(|it| it.control_plane.as_ref());
        let outdated = members.find(|it| it.is_up_to_date == Some(false))?;
        let (_, control_plane) = self.control_plane.as_ref()?;
        Some((
            &outdated.infrastructure,
            control_plane.machine_template.as_ref()?,
        ))
    }

    /// Its row in the fleet's table; none if it is not guarded.
    pub fn row(&self) -> Option<Row> {
        let cluster = &self.cluster;
        let record = &cluster.record.as_ref()?.record;
        let overview = requests::overview(&self.view());
        let key = Kind::Cluster.key(self.key());
        Some(Row::new(
            &key,
            &cluster.annotations,
            &cluster.conditions,
            record,
            &overview,
        ))
    }

    /// Approves its present change. `now` takes that past the windows and the queue.
    pub async fn approve(&self, writer: &Writer, now: bool) -> Result<(), ApiError> {
        save(writer, requests::approve(&self.view(), now)).await
    }

    /// Lets the others go on, if it has gone back on its change.
    pub async fn resume(&self, writer: &Writer) -> Result<(), ApiError> {
        save(writer, requests::end_withdrawn_turn(&self.view())).await
    }

    /// Takes one step towards ending the guard of the Cluster itself, and says whether one is left. Read it again for that.
    pub async fn release(&self, writer: &Writer) -> Result<bool, ApiError> {
        let plan = requests::release(&self.view());
        if plan.cluster.is_some() {
            save(writer, plan.cluster).await?;
            return Ok(!writer.is_dry_run());
        }
        if let Some(patch) = plan.status {
            writer
                .write(patch.into_write(&CLUSTERS).subresource("status"))
                .await?;
        }
        if let Some((patch, (kind, _))) = plan.control_plane.zip(self.control_plane.as_ref()) {
            writer.write(patch.into_write(kind)).await?;
        }
        Ok(false)
    }
}

async fn save(writer: &Writer, patch: Option<Patch>) -> Result<(), ApiError> {
    match patch {
        Some(patch) => writer.write(patch.into_write(&CLUSTERS)).await,
        None => Ok(()),
    }
}

async fn read_control_planes(
    api: &Api,
    clusters: &[Cluster],
    namespace: &str,
) -> Result<HashMap<(GroupKind, Key), (Collection, ControlPlane)>, ApiError> {
    let references = || clusters.iter().filter_map(|it| it.control_plane.as_ref());
    let kinds = Kinds::discover(api, |group| references().any(|it| it.api_group == group)).await?;
    let mut found = HashMap::default();
    for (kind, collection) in kinds.0 {
        if references().any(|it| it.group_kind() == kind) {
            for object in list::<ControlPlane>(api, collection.within(namespace)).await? {
                found.insert(
                    (kind.clone(), object.meta.key.clone()),
                    (collection.clone(), object),
                );
            }
        }
    }
    Ok(found)
}
