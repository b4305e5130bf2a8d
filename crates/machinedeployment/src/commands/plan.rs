//! `plan`: what applying a manifest would do, by the controller's own planner.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use anyhow::{Context, anyhow, ensure};
use kube::ResourceExt;
use serde::Serialize;
use trimtab_common::{
    Key, cli::SharedArgs, command::Output, connection, table::table, text::one_line,
};

use super::{input, input::Schemas, plan_topology, templates::Templates, tree::DeploymentTree};
use crate::{
    NAME,
    model::{MachineDeployment, names},
    plan::{
        deployment::{
            for_rollout,
            preview::{MOST_REPLICAS, Step, changes_in_place, steps},
            rollout,
            rollout::Mode,
        },
        template, validation,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON, with any number of documents; - for standard input. Repeatable
    #[arg(long = "filename", short, value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    deployments: Vec<Preview>,
    /// One for each Cluster and ClusterClass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    topologies: Vec<plan_topology::Preview>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Preview {
    #[serde(flatten)]
    key: Key,
    is_new: bool,
    replaced_machines: usize,
    /// The changes that replace them.
    causes: BTreeSet<String>,
    /// What differs inside the providers' templates.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    inside_templates: BTreeSet<String>,
    changed_in_place: Vec<String>,
    /// What bounds or holds the rollout.
    note: String,
    /// The RolloutPolicies that must allow it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    policies: Vec<String>,
    steps: Vec<Step>,
}

pub async fn run(args: &Args, shared: &SharedArgs, namespace: Option<&str>) -> anyhow::Result<()> {
    let mut objects = Vec::new();
    for file in &args.files {
        objects.extend(input::read(file).with_context(|| file.display().to_string())?);
    }
    ensure!(
        objects.iter().any(input::is_planned),
        "the input has no MachineDeployment, Cluster or ClusterClass"
    );
    let api = connection::connect(shared, NAME).await?;
    let schemas = Schemas::read(&api).await?;
    let default = namespace
        .filter(|name| !name.is_empty())
        .unwrap_or(api.namespace());
    let mut previews = Vec::new();
    for object in &objects {
        let Some(mut deployment) = schemas.deployment(object)? else {
            continue;
        };
        if deployment.namespace().is_none_or(|name| name.is_empty()) {
            deployment.metadata.namespace = Some(default.into());
        }
        let key = Key::of(&deployment);
        let live = DeploymentTree::find(&api, &key).await?;
        if live.is_none() {
            input::check_namespace(&api, &key.namespace, &objects)
                .await
                .with_context(|| key.to_string())?;
        }
        previews.push(preview(deployment, live.as_ref()).with_context(|| key.to_string())?);
    }
    args.output.print(&Report {
        deployments: previews,
        topologies: plan_topology::previews(&api, &schemas, &objects, default).await?,
    })
}

/// The change that a deployment has already, with what differs inside its templates.
pub(super) async fn preview_held(
    tree: &DeploymentTree,
    templates: &Templates<'_>,
) -> anyhow::Result<Preview> {
    let mut preview = preview(tree.deployment.clone(), Some(tree))?;
    // An approval stands in for these.
    let missing = tree.guarded().missing_policies();
    preview.policies.retain(|it| !missing.contains(it));
    let new = template::Replacing::of(&tree.deployment.spec.group.template.spec);
    for old in tree.guarded().outdated_templates() {
        let lines = templates
            .differences(&preview.key.namespace, &old, &new)
            .await;
        let describe = |(template, line)| format!("{template}: {line}");
        preview
            .inside_templates
            .extend(lines.into_iter().map(describe));
    }
    Ok(preview)
}

impl Preview {
    pub(super) fn without_policies(mut self) -> Self {
        self.policies.clear();
        self
    }
}

fn preview(
    mut wanted: MachineDeployment,
    live: Option<&DeploymentTree>,
) -> anyhow::Result<Preview> {
    let now = jiff::Timestamp::now();
    if let Some(tree @ DeploymentTree { deployment, .. }) = live {
        ensure!(
            deployment.spec.group.cluster_name == wanted.spec.group.cluster_name,
            "spec.clusterName cannot change"
        );
        // What a manifest does not mention, `kubectl apply` leaves.
        wanted.spec.group.replicas = wanted
            .spec
            .group
            .replicas
            .or(deployment.spec.group.replicas);
        wanted.spec.paused = wanted.spec.paused.or(deployment.spec.paused);
        // What matters is what happens once the policies allow it.
        if tree.guarded().is_held_by_pause() {
            wanted.spec.paused = None;
        }
    }
    validation::default_group(
        &mut wanted.metadata,
        &mut wanted.spec.group,
        names::DEPLOYMENT_NAME,
        None,
    );
    let (_, bounds) = validation::check_deployment(&wanted.name_any(), &wanted.spec)
        .map_err(|problem| anyhow!(problem.message))?;
    ensure!(
        bounds.replicas <= MOST_REPLICAS,
        "plan shows at most {MOST_REPLICAS} replicas"
    );
    let families = live.map_or(&[][..], |tree| &tree.sets);
    let current = template::current(families.iter().map(|(set, _)| set), &wanted, now);
    let old = || {
        families
            .iter()
            .enumerate()
            .filter(|(position, (_, machines))| Some(*position) != current && !machines.is_empty())
            .map(|(_, family)| family)
    };

    let (mode, note) = match (wanted.spec.paused == Some(true), wanted.spec.is_on_delete()) {
        (true, _) => (
            Mode::Held,
            "spec.paused holds the rollout: only scaling goes on.".into(),
        ),
        (_, true) => (
            Mode::OnDelete,
            "OnDelete: a machine is replaced only when somebody deletes it.".into(),
        ),
        _ => (
            Mode::Rolling,
            format!(
                "At most {} machines, and at least {} available.",
                bounds.most(),
                bounds.least_available()
            ),
        ),
    };
    let mut sets: Vec<_> = families
        .iter()
        .enumerate()
        .map(|(it, (set, machines))| {
            for_rollout(&(set, machines.iter().collect()), Some(it) == current)
        })
        .collect();
    if current.is_none() && mode != Mode::Held {
        sets.push(rollout::Set {
            is_current: true,
            ..rollout::Set::default()
        });
    }
    Ok(Preview {
        key: Key::of(&wanted),
        is_new: live.is_none(),
        replaced_machines: old().map(|(_, machines)| machines.len()).sum(),
        causes: old()
            .flat_map(|(set, _)| template::outdated_by(set, &wanted, now))
            .collect(),
        inside_templates: BTreeSet::new(),
        changed_in_place: live
            .map(|tree| changes_in_place(&tree.deployment, &wanted))
            .unwrap_or_default(),
        note,
        policies: live
            .iter()
            .flat_map(|tree| tree.deployment.policies())
            .map(String::from)
            .collect(),
        steps: steps(mode, bounds, sets),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deployments
            .iter()
            .try_for_each(|it| writeln!(f, "{it}"))?;
        self.topologies
            .iter()
            .try_for_each(|it| writeln!(f, "{it}"))
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "MachineDeployment {}", one_line(&self.key.to_string()))?;
        match self.replaced_machines {
            0 if self.is_new => writeln!(f, "It is new.")?,
            0 => writeln!(f, "No machine is replaced.")?,
            count => writeln!(f, "{count} machines are replaced, because of:")?,
        }
        for cause in &self.causes {
            writeln!(f, "  {}", one_line(cause))?;
        }
        if !self.inside_templates.is_empty() {
            writeln!(f, "Inside the templates:")?;
        }
        for change in &self.inside_templates {
            writeln!(f, "  {}", one_line(change))?;
        }
        if !self.changed_in_place.is_empty() {
            writeln!(f, "Changed in place:")?;
        }
        for change in &self.changed_in_place {
            writeln!(f, "  {}", one_line(change))?;
        }
        writeln!(f, "{}", self.note)?;
        if !self.policies.is_empty() && self.replaced_machines > 0 {
            writeln!(
                f,
                "It rolls only while RolloutPolicy {} allows.",
                one_line(&self.policies.join(" allows, and "))
            )?;
        }
        if self.steps.is_empty() {
            return Ok(());
        }
        let rows = self.steps.iter().zip(1..).map(|(step, number)| {
            let counts = [
                number,
                step.old,
                step.new,
                step.old + step.new,
                step.available,
            ];
            let [number, old, new, total, available] = counts.map(|it| it.to_string());
            [number, old, new, total, available, step.action.clone()]
        });
        let header = ["STEP", "OLD", "NEW", "TOTAL", "AVAILABLE", "WHAT HAPPENS"];
        writeln!(f, "{}", table(header, rows))
    }
}
