//! `check`: whether Trimtab can take a management cluster over, and what stands in the way.

use std::fmt;

use anyhow::ensure;
use kube::ResourceExt;
use serde::Serialize;
use trimtab_common::{
    Api, ApiError, Key, cli::SharedArgs, connection, table::table, watch::Source,
};

use super::list::list;
use crate::{
    NAME,
    model::{
        CLUSTERS, Cluster, Crd, DEPLOYMENTS, EXTENSIONS, GroupKind, MachineDeployment, MachineSet,
        POOLS, SETS, Unsupported, names,
    },
    plan::{Problem, settings::Settings, takeover, takeover::Installation},
};

/// The management cluster, as read once.
struct Inventory {
    crds: Vec<Crd>,
    clusters: Vec<Cluster>,
    deployments: Vec<MachineDeployment>,
    sets: Vec<MachineSet>,
    pools: Vec<Unsupported>,
    extensions: Vec<Unsupported>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub can_take_over: bool,
    checked: String,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    /// `obstacle` or `warning`.
    severity: &'static str,
    object: String,
    reason: String,
    message: String,
}

pub async fn run(shared: &SharedArgs, settings: &Settings) -> anyhow::Result<Report> {
    let api = connection::connect(shared, NAME).await?;
    let inventory = Inventory::read(&api, &settings.namespace).await?;
    let has_clusters = inventory
        .crds
        .iter()
        .any(|crd| crd.id == GroupKind::of::<Cluster>());
    ensure!(
        has_clusters,
        "the CRD clusters.cluster.x-k8s.io is not installed, so this is no management cluster"
    );
    Ok(match &settings.watch_filter {
        Some(filter) => inventory.beside_manager(filter),
        None => inventory.in_place_of_manager(settings.webhooks_only),
    })
}

impl Inventory {
    async fn read(api: &Api, namespace: &str) -> Result<Self, ApiError> {
        Ok(Self {
            crds: list(api, Crd::source()).await?,
            clusters: list(
                api,
                Source::try_json(CLUSTERS.within(namespace), Cluster::from_json),
            )
            .await?,
            deployments: list(api, Source::objects(DEPLOYMENTS.within(namespace))).await?,
            sets: list(api, Source::objects(SETS.within(namespace))).await?,
            pools: list(api, Unsupported::source(POOLS.within(namespace))).await?,
            extensions: list(api, Unsupported::source(EXTENSIONS.clone())).await?,
        })
    }

    fn in_place_of_manager(&self, keeps_webhooks: bool) -> Report {
        let mut report = Report::new(format!("{} Clusters", self.clusters.len()));
        let installation = Installation {
            core_crds: self.crds.iter().filter(|crd| crd.is_core()).collect(),
            extensions: self.extensions.iter().collect(),
            keeps_webhooks,
        };
        report.add("(all Clusters)", installation.obstacles(), []);
        for cluster in &self.clusters {
            let key = Key::of(cluster);
            let groups = self
                .deployments
                .iter()
                .map(|it| (Key::of(it), &it.spec.group))
                .chain(self.sets.iter().map(|it| (Key::of(it), &it.spec)));
            let own = groups.filter(|(group, spec)| group.sibling(&spec.cluster_name) == key);
            let view = takeover::View {
                cluster,
                templates: own
                    .flat_map(|(_, spec)| spec.template.spec.references())
                    .collect(),
                pools: self
                    .pools
                    .iter()
                    .filter(|pool| pool.key.sibling(&pool.cluster_name) == key)
                    .collect(),
                find_crd: &|kind| self.crds.iter().find(|crd| crd.id == *kind),
            };
            report.add(
                &format!("Cluster {key}"),
                view.obstacles(),
                view.warnings(keeps_webhooks),
            );
        }
        for deployment in &self.deployments {
            report.add(
                &describe(deployment),
                [],
                takeover::deployment_warning(deployment),
            );
        }
        report
    }

    /// Only the deployments that are handed over matter: the manager keeps the rest.
    fn beside_manager(&self, filter: &str) -> Report {
        let is_chosen = |it: &&MachineDeployment| {
            it.labels()
                .get(names::WATCH_FILTER)
                .is_some_and(|value| value == filter)
        };
        let chosen: Vec<_> = self.deployments.iter().filter(is_chosen).collect();
        let mut report = Report::new(format!(
            "{} MachineDeployments with the watch-filter label",
            chosen.len()
        ));
        for deployment in &chosen {
            report.add(
                &describe(deployment),
                takeover::deployment_obstacle(deployment),
                takeover::deployment_warning(deployment),
            );
        }
        report
    }
}

fn describe(deployment: &MachineDeployment) -> String {
    format!("MachineDeployment {}", Key::of(deployment))
}

impl Report {
    fn new(checked: String) -> Self {
        Self {
            can_take_over: true,
            checked,
            findings: Vec::new(),
        }
    }

    fn add(
        &mut self,
        object: &str,
        obstacles: impl IntoIterator<Item = Problem>,
        warnings: impl IntoIterator<Item = Problem>,
    ) {
        let finding = |severity, problem: Problem| Finding {
            severity,
            object: object.into(),
            reason: problem.reason.to_string(),
            message: problem.message,
        };
        for problem in obstacles {
            self.can_take_over = false;
            self.findings.push(finding("obstacle", problem));
        }
        self.findings.extend(
            warnings
                .into_iter()
                .map(|problem| finding("warning", problem)),
        );
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.findings.is_empty() {
            let rows = self
                .findings
                .iter()
                .map(|it| [it.severity, &it.object, &it.reason, &it.message].map(String::from));
            writeln!(
                f,
                "{}\n",
                table(["FINDING", "OBJECT", "REASON", "MESSAGE"], rows)
            )?;
        }
        let verdict = if self.can_take_over {
            "Trimtab can take over"
        } else {
            "Trimtab cannot take over until each obstacle has gone"
        };
        write!(f, "{verdict}. Checked: {}.", self.checked)
    }
}
