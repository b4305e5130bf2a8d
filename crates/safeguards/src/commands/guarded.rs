//! One deployment as a subcommand has read it, and the requests that people make of it.

use foldhash::HashSet;
use jiff::Timestamp;
use trimtab_cluster_api::{
    self as api,
    collections::{DEPLOYMENTS, SETS},
    template::Replacing,
};
use trimtab_common::{Api, ApiError, Writer};

use super::rows::Row;
use crate::{
    model::{
        Cluster, Deployment, Machine, Patch, Set, format2,
        providers::{self, GROUPS, Kinds, Template},
    },
    plan::{
        deployment::{Family, View, overview, requests},
        subject::Kind,
    },
};

/// A deployment, its sets and their Machines. Each write is conditional on these very objects.
pub struct Guarded {
    deployment: Deployment,
    sets: Vec<(Set, Vec<Machine>)>,
    cluster: Cluster,
    now: Timestamp,
}

impl Guarded {
    /// `sets` are oldest first.
    pub fn new(
        deployment: &api::MachineDeployment,
        sets: &[(api::MachineSet, Vec<api::Machine>)],
    ) -> Self {
        let family = |(set, machines): &(_, Vec<_>)| {
            (Set::from(set), machines.iter().map(Machine::from).collect())
        };
        let deployment = Deployment::from(deployment);
        Self {
            // No request depends on the Cluster's pause.
            cluster: Cluster::bare(&deployment.cluster()),
            deployment,
            sets: sets.iter().map(family).collect(),
            now: Timestamp::now(),
        }
    }

    fn view(&self) -> View<'_> {
        self.view_in(&self.cluster)
    }

    pub(super) fn view_in<'a>(&'a self, cluster: &'a Cluster) -> View<'a> {
        let sets = self.sets.iter().map(|(set, machines)| Family {
            set,
            machines: machines.iter().collect(),
        });
        View {
            deployment: &self.deployment,
            cluster: Some(cluster),
            parent: None,
            sets: sets.collect(),
            revisions: Vec::new(),
            policies: Vec::new(),
            is_readable: true,
            template_problem: None,
            now: self.now,
        }
    }

    /// Whether a policy has taken charge of it, and nobody has released it since.
    pub fn is_guarded(&self) -> bool {
        requests::is_guarded(&self.view())
    }

    /// Whether it is guarded only as a part of its Cluster.
    pub fn follows_cluster(&self) -> bool {
        requests::follows_cluster(&self.view())
    }

    /// Its row in the fleet's table; none unless a policy guards it by itself.
    pub fn row(&self) -> Option<Row> {
        let view = self.view();
        let record = view.record().filter(|_| !self.follows_cluster())?;
        let deployment = &self.deployment;
        let key = Kind::Deployment.key(&deployment.meta.key);
        Some(Row::new(
            &key,
            &deployment.annotations,
            &deployment.conditions,
            &record,
            &overview(&view),
        ))
    }

    /// The policies that guarded it, and have gone or no longer select it.
    pub fn missing_policies(&self) -> Vec<String> {
        requests::missing_policies(&self.view())
    }

    /// Whether a release would have anything to take off it.
    pub fn has_marks(&self) -> bool {
        self.is_guarded() || requests::release(&self.view()).status.is_some()
    }

    /// Whether its `spec.paused` is Trimtab's own, which the controller lifts.
    pub fn is_held_by_pause(&self) -> bool {
        format2::is_held_by_pause(&self.deployment)
    }

    /// Whether it has a change that replaces working Machines.
    pub fn has_rollout(&self) -> bool {
        requests::has_rollout(&self.view())
    }

    /// Names its present change.
    pub fn change(&self) -> String {
        self.deployment.change(self.now)
    }

    /// The templates of its outdated Machines.
    pub fn outdated_templates(&self) -> Vec<Replacing> {
        let view = self.view();
        let old = view.old().filter(|it| !it.machines.is_empty());
        old.map(|it| it.set.template.clone()).collect()
    }

    /// Approves its present change. `now` takes that past the windows and the queue.
    pub async fn approve(&self, writer: &Writer, now: bool) -> Result<(), ApiError> {
        self.save(writer, requests::approve(&self.view(), now))
            .await
    }

    /// Sets `spec.paused`.
    pub async fn pause(&self, writer: &Writer) -> Result<(), ApiError> {
        self.save(writer, requests::set_pause(&self.view(), true))
            .await
    }

    /// Lifts `spec.paused`, and lets the others go on if it has withdrawn its rollout.
    pub async fn resume(&self, writer: &Writer) -> Result<(), ApiError> {
        let view = self.view();
        // One who lifts a pause has not said that the others may try a failed change.
        if self.deployment.is_paused() {
            return self.save(writer, requests::set_pause(&view, false)).await;
        }
        for patch in requests::end_withdrawn_turn(&view) {
            writer.write(patch.into_write(&SETS)).await?;
        }
        Ok(())
    }

    /// Takes one step towards ending its guard, and says whether one is left. Read it again for that.
    pub async fn release(&self, writer: &Writer) -> Result<bool, ApiError> {
        let plan = requests::release(&self.view());
        let has_written = plan.deployment.is_some() || !plan.sets.is_empty();
        self.save(writer, plan.deployment).await?;
        for patch in plan.sets {
            writer.write(patch.into_write(&SETS)).await?;
        }
        match plan.status {
            Some(_) if has_written => Ok(!writer.is_dry_run()),
            Some(patch) => {
                let write = patch.into_write(&DEPLOYMENTS).subresource("status");
                writer.write(write).await.map(|()| false)
            }
            None => Ok(false),
        }
    }

    async fn save(&self, writer: &Writer, patch: Option<Patch>) -> Result<(), ApiError> {
        match patch {
            Some(patch) => writer.write(patch.into_write(&DEPLOYMENTS)).await,
            None => Ok(()),
        }
    }

    /// Takes the finalizer off each template in `namespace` that no guarded set uses. Empty is every namespace.
    pub async fn release_templates(writer: &Writer, namespace: &str) -> Result<(), ApiError> {
        let client: &Api = writer.api();
        let sets: Vec<api::MachineSet> = client.list(&SETS.within(namespace)).await?;
        let in_use: HashSet<_> = sets
            .iter()
            .flat_map(|it| Set::from(it).templates_to_keep())
            .collect();
        let is_wanted = |group: &str| {
            let mut references = sets
                .iter()
                .flat_map(|it| it.spec.template.spec.references());
            GROUPS.contains(&group) || references.any(|it| it.api_group == group)
        };
        let kinds = Kinds::discover(client, is_wanted).await?;
        for (kind, collection) in kinds.templates() {
            let mut removals = Vec::new();
            let collect = |key, template: Template| {
                removals.extend(
                    template
                        .keep(collection, false)
                        .filter(|_| !in_use.contains(&key)),
                );
            };
            providers::list(client, kind, collection.within(namespace), collect).await?;
            for write in removals {
                match writer.write(write).await {
                    Err(error) if !error.is_not_found() => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
