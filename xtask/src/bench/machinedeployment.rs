//! `trimtab-machinedeployment` rolling many Machines, beside the API server's own time for as many writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use trimtab_lab::{kinds::*, provider::*, *};

use crate::{cargo, report::*};

const PER_DEPLOYMENT: usize = 10;
const KINDS: [Kind; 6] = [DEPLOYMENT, SET, MACHINE, HOST, CONFIG, NODE];
const IDLE: Duration = Duration::from_secs(10);

/// How many writes there were, by resource and verb.
type Writes = BTreeMap<(&'static str, &'static str), usize>;

pub fn run(sizes: &[usize], runs: u32) {
    let mut table = Runs::default();
    for &machines in sizes {
        for _ in 0..runs {
            measure(&mut table, machines);
        }
    }
    table.print(&format!(
        "MachineDeployment: every deployment of {PER_DEPLOYMENT} Machines rolls at once"
    ));
}

fn measure(table: &mut Runs, machines: usize) {
    eprintln!("Rolling {machines} Machines...");
    let cluster = Cluster::start_with(Options {
        realistic: true,
        ..Options::default()
    });
    install(&cluster, "crds/cluster-api");
    let fleet = cluster.new_namespace("fleet");
    let provider = Provider::start(&cluster, &fleet);
    let watch = fleet.watch(DEPLOYMENT);
    let trimtab = Controller::start(
        cargo::binary("trimtab-machinedeployment"),
        &cluster.kubeconfig("trimtab"),
        &[],
    );
    let for_all = |act: &dyn Fn(&str) -> Value| {
        let written: BTreeMap<_, _> = (0..machines / PER_DEPLOYMENT)
            .map(|it| act(&format!("pool-{it}")))
            .map(|it| (name(&it).to_owned(), it["metadata"]["generation"].as_i64()))
            .collect();
        let mut waiting: BTreeSet<_> = written.keys().cloned().collect();
        while !waiting.is_empty() {
            let seen = watch.until(|_| true).object;
            if is_rolled_out(&seen)
                && seen["metadata"]["generation"].as_i64() >= written[name(&seen)]
            {
                waiting.remove(name(&seen));
            }
        }
        wait_until("the old sets to go", || {
            fleet.list(SET).len() == written.len()
        });
        trimtab.wait_idle();
    };
    for_all(&|name| fleet.create(DEPLOYMENT, deployment(name, PER_DEPLOYMENT)));
    let before = count_writes(&cluster);
    let cpu = trimtab.cpu_time();
    let started = Instant::now();
    for_all(&|name| {
        fleet.patch(
            DEPLOYMENT,
            name,
            machine_spec(&json!({ "version": "v1.34.3" })),
        )
    });
    let rollout = started.elapsed();
    let cpu = trimtab.cpu_time().saturating_sub(cpu);
    let writes: Writes = count_writes(&cluster)
        .into_iter()
        .map(|(key, count)| (key, count - before[&key]))
        .collect();
    // A set's last status is held back for a moment.
    std::thread::sleep(IDLE);
    let written = trimtab.count("trimtab_writes_total", &[]);
    std::thread::sleep(IDLE);
    let idle = trimtab.count("trimtab_writes_total", &[]) - written;
    let memory = trimtab.peak_memory();
    drop((trimtab, provider, watch));

    let bare = replay(&cluster, &fleet, &writes);
    let each = |total: f64| total / machines as f64;
    let mut add = |row: &str, value| table.add(row, &format!("{machines} Machines"), value);
    add("Peak memory, MiB", mebibytes(memory));
    add("CPU per Machine, ms", each(millis(cpu)));
    add(
        "Writes per Machine",
        each(writes.values().sum::<usize>() as f64),
    );
    add("Writes while idle", idle as f64);
    add("Rollout, s", rollout.as_secs_f64());
    add("Bare writes, s", bare.as_secs_f64());
    add("Rollout / bare writes", rollout.div_duration_f64(bare));
}

/// The provider's writes count too: the rollout waits for them.
fn count_writes(cluster: &Cluster) -> Writes {
    let page =
        String::from_utf8(cluster.read("/metrics", "text/plain").expect("metrics")).expect("text");
    let count = |(kind, verb): (Kind, &'static str)| {
        let labels = [
            "apiserver_request_total{code=\"20".to_owned(),
            format!(",resource=\"{}\"", kind.plural),
            format!("verb=\"{verb}\""),
        ];
        let series = page
            .lines()
            .filter(|line| labels.iter().all(|label| line.contains(label)));
        (
            (kind.plural, verb),
            series
                .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok())
                .sum(),
        )
    };
    KINDS
        .into_iter()
        .flat_map(|kind| ["POST", "PATCH", "DELETE"].map(|verb| (kind, verb)))
        .map(count)
        .collect()
}

/// Sends as many creates, patches and deletes of each kind, 32 at a time, with nothing watching.
fn replay(cluster: &Cluster, fleet: &Client, writes: &Writes) -> Duration {
    let mut total = Duration::ZERO;
    for kind in KINDS {
        let client = if kind == NODE {
            cluster.within("")
        } else {
            fleet.clone()
        };
        let existing = client.list(kind);
        let blank = json!({ "uid": null, "resourceVersion": null, "finalizers": null, "managedFields": null });
        let sample = merged(
            existing[0].clone(),
            json!({ "metadata": blank, "status": null }),
        );
        let started = Instant::now();
        for verb in ["POST", "PATCH", "DELETE"] {
            let next = AtomicUsize::new(0);
            let count = writes[&(kind.plural, verb)];
            let send = |number: usize| match verb {
                "POST" => drop(client.create(
                    kind,
                    merged(
                        sample.clone(),
                        json!({ "metadata": { "name": format!("bare-{number}") } }),
                    ),
                )),
                "PATCH" => drop(client.patch(
                    kind,
                    name(&existing[number % existing.len()]),
                    json!({ "metadata": { "annotations": { "n": number.to_string() } } }),
                )),
                _ => client.delete(kind, &format!("bare-{number}")),
            };
            let work = || {
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|number| *number < count)
                    .for_each(send);
            };
            std::thread::scope(|scope| (0..32).for_each(|_| drop(scope.spawn(work))));
        }
        total += started.elapsed();
    }
    total
}
