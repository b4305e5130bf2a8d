//! `check`: whether Trimtab can take a management cluster over, and what stands in the way.

use std::process::ExitCode;

use anyhow::ensure;
use kube::ResourceExt;
use trimtab_common::{
    Api, ApiError, Key, cli,
    cli::SharedArgs,
    connection,
    table::table,
    watch::{Event, Source},
};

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

#[derive(Default)]
struct Report {
    rows: Vec<[String; 4]>,
    obstacles: usize,
}

pub async fn run(shared: &SharedArgs, settings: &Settings) -> anyhow::Result<ExitCode> {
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
    let (report, subject) = match &settings.watch_filter {
        Some(filter) => inventory.beside_manager(filter),
        None => inventory.in_place_of_manager(settings.webhooks_only),
    };
    if !report.rows.is_empty() {
        cli::print(format_args!(
            "{}\n",
            table(["FINDING", "OBJECT", "REASON", "MESSAGE"], report.rows)
        ));
    }
    if report.obstacles == 0 {
        cli::print(format_args!("Trimtab can take over. Checked: {subject}."));
        Ok(ExitCode::SUCCESS)
    } else {
        cli::print(format_args!(
            "Trimtab cannot take over until each obstacle has gone. Checked: {subject}."
        ));
        Ok(ExitCode::FAILURE)
    }
}

/// A kind that is not served has no objects. Where that matters, its CRD shows it.
async fn list<T: 'static>(api: &Api, source: Source<T>) -> Result<Vec<T>, ApiError> {
    let mut all = Vec::new();
    let keep = |event| {
        if let Event::InitApply(object) = event {
            all.push(object);
        }
    };
    match source.list(api, keep).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(all),
    }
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

    fn in_place_of_manager(&self, keeps_webhooks: bool) -> (Report, String) {
        let mut report = Report::default();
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
        (report, format!("{} Clusters", self.clusters.len()))
    }

    /// Only the deployments that are handed over matter: the manager keeps the rest.
    fn beside_manager(&self, filter: &str) -> (Report, String) {
        let mut report = Report::default();
        let is_chosen = |it: &&MachineDeployment| {
            it.labels()
                .get(names::WATCH_FILTER)
                .is_some_and(|value| value == filter)
        };
        let chosen: Vec<_> = self.deployments.iter().filter(is_chosen).collect();
        for deployment in &chosen {
            report.add(
                &describe(deployment),
                takeover::deployment_obstacle(deployment),
                takeover::deployment_warning(deployment),
            );
        }
        (
            report,
            format!(
                "{} MachineDeployments with the watch-filter label",
                chosen.len()
            ),
        )
    }
}

fn describe(deployment: &MachineDeployment) -> String {
    format!("MachineDeployment {}", Key::of(deployment))
}

impl Report {
    fn add(
        &mut self,
        object: &str,
        obstacles: impl IntoIterator<Item = Problem>,
        warnings: impl IntoIterator<Item = Problem>,
    ) {
        let row = |finding: &str, problem: Problem| {
            [
                finding.into(),
                object.into(),
                problem.reason.to_string(),
                problem.message,
            ]
        };
        for problem in obstacles {
            self.obstacles += 1;
            self.rows.push(row("obstacle", problem));
        }
        self.rows
            .extend(warnings.into_iter().map(|problem| row("warning", problem)));
    }
}
