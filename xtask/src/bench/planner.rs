//! The endpoints cache and planner with no API server: each plan takes effect at once, by way of the wire format.

use std::time::Instant;

use trimtab_common::{Key, proto, watch::Event::Apply};
use trimtab_endpoints::{
    model::*,
    plan::{Controller, Edit, Settings, plan},
};
use trimtab_lab::{own_heap, seed};

use super::population::{Population, ZONES, ip, labels, uid};
use crate::report::*;

const CHANGES: usize = 20_000;

pub fn run(sizes: &[usize], runs: u32) -> anyhow::Result<()> {
    let mut table = Runs::default();
    // Smallest first: each then reuses what the last has freed, so one baseline serves all.
    let mut sizes = sizes.to_vec();
    let baseline = own_heap();
    sizes.sort_unstable();
    for pods in sizes {
        for _ in 0..runs {
            measure(&mut table, pods, baseline)?;
        }
    }
    table.print("The endpoints cache and planner alone");
    Ok(())
}

fn measure(table: &mut Runs, pods: usize, baseline: u64) -> anyhow::Result<()> {
    let population = Population::typical(pods);
    let mut add = |row: &str, value| table.add(row, &format!("{pods} Pods"), value);
    let micros = |began: Instant, count: usize| millis(began.elapsed()) * 1e3 / count as f64;

    let began = Instant::now();
    let mut cluster = load(&population)?;
    add("Load per Pod, µs", micros(began, pods));

    let began = Instant::now();
    for service in cluster.keys() {
        settle(&mut cluster, &service)?;
    }
    add("First sweep per Pod, µs", micros(began, pods));
    let memory = own_heap().saturating_sub(baseline);
    add("Memory, MiB", mebibytes(memory));
    add("Bytes per Pod", memory as f64 / pods as f64);

    let began = Instant::now();
    let mut rng = fastrand::Rng::with_seed(seed());
    for _ in 0..CHANGES {
        let mut pod = pod(&population, rng.usize(..pods));
        pod.ready = cluster.pod(&pod.key).is_some_and(|cached| !cached.ready);
        let services: Vec<_> = cluster
            .services_of(&pod)
            .map(|service| service.key.clone())
            .collect();
        cluster.apply_pod(Apply(pod));
        let writes: usize = services
            .iter()
            .map(|it| settle(&mut cluster, it))
            .sum::<Result<_, _>>()?;
        anyhow::ensure!(
            writes == 2,
            "a change took {writes} writes, not one slice and one Endpoints"
        );
    }
    add("One change, µs", micros(began, CHANGES));
    Ok(())
}

fn load(population: &Population) -> anyhow::Result<Cluster> {
    let mut cluster = Cluster::default();
    for number in 0..population.nodes() {
        let name = format!("node-{number}").into();
        let zone = Some(format!("zone-{}", number % ZONES).into());
        cluster.apply_node(Apply(Node {
            name,
            zone,
            millicores: 4000,
            counted: true,
            ..Node::default()
        }));
    }
    for first in population.firsts() {
        let name = population.service(first);
        let http = "http".into();
        let protocol = "TCP".into();
        let port = ServicePort {
            name: "http".into(),
            protocol,
            app_protocol: None,
            target: TargetPort::Name(http),
        };
        cluster.apply_service(Apply(Service {
            key: Key::new(&population.namespace(first), &name),
            uid: uid(4, first).into(),
            source: PodSource::Spec(Selector::parse(&format!(
                "app={name},app.kubernetes.io/instance=shop"
            ))?),
            families: vec![Family::V4],
            ports: vec![port],
            ..Service::default()
        }));
    }
    for number in 0..population.pods {
        cluster.apply_pod(Apply(pod(population, number)));
    }
    Ok(cluster)
}

fn pod(population: &Population, number: usize) -> Pod {
    let key = Key::new(&population.namespace(number), &population.pod_name(number));
    let mut pod = Pod {
        target: Target::pod(&key, &uid(1, number)),
        key,
        labels: labels(&population.service(number)).into_iter().collect(),
        node: Some(format!("node-{}", population.node(number)).into()),
        ports: Shared::new(vec![NamedPort {
            name: "http".into(),
            protocol: "TCP".into(),
            number: 8080,
        }]),
        ready: true,
        ..Pod::default()
    };
    pod.add_ip(&ip(number));
    pod
}

/// Plans a Service's objects, puts them in the cache, and returns how many there were.
fn settle(cluster: &mut Cluster, service: &Key) -> Result<usize, proto::Malformed> {
    let controllers = [Controller::Slices, Controller::Endpoints];
    let changes = controllers
        .map(|controller| plan(controller, cluster, service, Settings::default()).changes);
    for change in changes.iter().flatten() {
        match &change.edit {
            Edit::Slice(step) => {
                if let Some(new) = step.after() {
                    let cached = |key: &Key| cluster.slice(key).cloned();
                    let seen =
                        Slice::decode_beside(proto::unwrap_envelope(&new.encode())?, cached)?;
                    cluster.apply_slice(Apply(seen));
                }
            }
            Edit::Endpoints(step) => {
                if let Some(new) = step.after() {
                    let cached = |key: &Key| cluster.endpoints(key).cloned();
                    let seen = Endpoints::decode_beside(
                        proto::unwrap_envelope(&new.encode(order::Order::default()))?,
                        cached,
                    )?;
                    cluster.apply_endpoints(Apply(seen));
                }
            }
        }
    }
    Ok(changes.iter().map(Vec::len).sum())
}
