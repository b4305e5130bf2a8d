//! `trimtab-endpoints` beside kube-controller-manager, in steady work.

use std::{
    collections::HashMap,
    process::Command,
    time::{Duration, Instant},
};

use trimtab_common::proto;
use trimtab_endpoints::model::Slice;
use trimtab_lab::{kinds::*, *};

use super::{Args, population::Population, stage::*};
use crate::report::*;

/// Where one pending change falls in a sweep is luck, so each start has several.
const PENDING_PER_START: usize = 5;

/// For the figures that settle sooner than a 99th percentile does.
const FEW_CHANGES: u32 = 450;

struct Figures {
    memory: u64,
    start: Duration,
    delays: Vec<Duration>,
    /// Over all the changes: the controller's CPU, the API server's, and the controller's requests and bytes.
    cost: Usage,
}

type Reading = fn(&Figures) -> f64;

const READINGS: [(&str, Reading); 8] = [
    ("Median delay, ms", |it| millis(median(&it.delays))),
    ("99th percentile, ms", |it| {
        millis(percentile(&it.delays, 0.99))
    }),
    ("Peak memory, MiB", |it| mebibytes(it.memory)),
    ("CPU per change, ms", |it| {
        it.per_change(millis(it.cost.cpu))
    }),
    ("API server CPU per change, ms", |it| {
        it.per_change(millis(it.cost.server_cpu))
    }),
    ("Start, ms", |it| millis(it.start)),
    ("Requests per change", |it| it.per_change(it.cost.requests)),
    ("KiB per change", |it| it.per_change(it.cost.bytes / 1024.0)),
];

impl Figures {
    fn per_change(&self, total: f64) -> f64 {
        total / self.delays.len() as f64
    }
}

#[derive(Clone, Copy)]
struct Usage {
    cpu: Duration,
    server_cpu: Duration,
    requests: f64,
    bytes: f64,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut table = Runs::default();
    for &pods in &args.pods {
        let mut stage = Stage::new(Population::typical(pods as usize))?;
        for _ in 0..args.runs {
            run_once(&mut stage, args, &format!("{pods} Pods"), &mut table);
        }
    }
    table.print(&format!(
        "Endpoints: {} readiness changes at {CHANGES_PER_SECOND} a second",
        args.changes
    ));
    Ok(())
}

/// The contenders take turns within a run, so that each ratio is of figures from the same minutes.
fn run_once(stage: &mut Stage, args: &Args, column: &str, table: &mut Runs) {
    let few = args.changes.min(FEW_CHANGES);
    let ours = stage.measure(Contender::Trimtab, args.changes);
    let pods = stage.pick(few as usize / 2);
    let floor = millis(median(&stage.floor(pods)));
    let slices_only = stage.measure(Contender::SlicesOnly, few);
    // Those two have left Endpoints behind, which the next contender must not have to catch up on.
    drop(stage.start(Contender::Trimtab));
    let peers = if args.alone {
        None
    } else {
        Some((
            stage.measure(Contender::Lifted, args.changes),
            stage.measure(Contender::Stock, args.changes),
        ))
    };
    for (name, read) in READINGS {
        let mut add = |who: &str, value| table.add(&format!("{name}: {who}"), column, value);
        add(Contender::Trimtab.name(), read(&ours));
        if name.contains("CPU") {
            add(Contender::SlicesOnly.name(), read(&slices_only));
        }
        if let Some((lifted, stock)) = &peers {
            add(Contender::Stock.name(), read(stock));
            add(Contender::Lifted.name(), read(lifted));
            add("Trimtab / lifted", read(&ours) / read(lifted));
        }
    }
    table.add("The floor, median, ms", column, floor);
    table.add(
        "Trimtab / floor",
        column,
        millis(median(&ours.delays)) / floor,
    );
}

impl Stage {
    fn measure(&mut self, contender: Contender, changes: u32) -> Figures {
        eprintln!("Measuring {}...", contender.name());
        let watch = self.watch_slices();
        let mut pending = Pending::new();
        self.pick(PENDING_PER_START)
            .into_iter()
            .for_each(|pod| self.flip(pod, &mut pending));
        let controller = contender.spawn(&self.cluster, false);
        for (_, since) in pending.values_mut() {
            *since = Instant::now();
        }
        let starts = arrivals(&watch, pending);
        drop(watch);
        self.wait_quiet(&controller);
        let before = self.usage(&controller);
        let pods = self.pick(changes as usize);
        let delays = self.churn(pods, CHANGES_PER_SECOND, Self::flip);
        self.wait_quiet(&controller);
        let after = self.usage(&controller);
        let cost = Usage {
            cpu: after.cpu.saturating_sub(before.cpu),
            server_cpu: after.server_cpu.saturating_sub(before.server_cpu),
            requests: after.requests - before.requests,
            bytes: after.bytes - before.bytes,
        };
        Figures {
            memory: controller.peak_memory(),
            start: median(&starts),
            delays,
            cost,
        }
    }

    /// The delay if a controller took no time at all: each Pod's write is followed by that of its slice,
    /// prepared beforehand.
    pub fn floor(&mut self, pods: Vec<usize>) -> Vec<Duration> {
        eprintln!("Measuring a bare write...");
        let list = self
            .cluster
            .read(&SLICE.path(""), proto::MEDIA_TYPE)
            .expect("the slices");
        let fields = proto::fields(proto::unwrap_envelope(&list).expect("a list"))
            .flatten()
            .filter(|field| field.number == 2);
        let mut slices: Vec<_> = fields
            .filter_map(|field| Slice::decode(field.bytes().ok()?).ok())
            .collect();
        let mut places = HashMap::new();
        for (position, slice) in slices.iter().enumerate() {
            let names = slice.endpoints.iter().map(|it| {
                it.target
                    .as_ref()
                    .and_then(|pod| pod.name.clone())
                    .unwrap_or_default()
            });
            places.extend(
                names
                    .enumerate()
                    .map(|(index, name)| (name.to_string(), (position, index))),
            );
        }
        self.churn(pods, CHANGES_PER_SECOND, |stage, pod, pending| {
            let (position, index) = places[&stage.population.pod_name(pod)];
            let slice = &mut slices[position];
            let conditions = &mut slice.endpoints[index].conditions;
            conditions.ready = Some(stage.unready.contains(&pod));
            conditions.serving = conditions.ready;
            let path = stage
                .cluster
                .within(&slice.meta.key.namespace)
                .path(SLICE, &slice.meta.key.name);
            let body = slice.encode();
            stage.flip(pod, pending);
            let answer = stage
                .cluster
                .send_bytes("PUT", &path, proto::MEDIA_TYPE, body)
                .expect("a slice");
            *slice = proto::unwrap_envelope(&answer)
                .and_then(Slice::decode)
                .expect("a slice");
        })
    }

    fn usage(&self, controller: &Child) -> Usage {
        let page = String::from_utf8(
            self.cluster
                .read("/metrics", "text/plain")
                .expect("metrics"),
        )
        .expect("text");
        let is_the_controllers = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && ["\"endpoints\"", "\"endpointslices\"", "\"events\""]
                    .iter()
                    .any(|resource| line.contains(resource))
                && !["\"LIST\"", "\"WATCH\""]
                    .iter()
                    .any(|verb| line.contains(verb))
        };
        let requests = page
            .lines()
            .filter(is_the_controllers)
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum();
        let sockets = trimtab_lab::run(Command::new("ss").args([
            "--tcp",
            "--info",
            "--processes",
            "--numeric",
            "--oneline",
        ]))
        .succeeded();
        let words = sockets
            .lines()
            .filter(|line| line.contains(&format!("pid={},", controller.id())))
            .flat_map(str::split_whitespace);
        let counts = words.filter_map(|word| {
            word.strip_prefix("bytes_acked:")
                .or(word.strip_prefix("bytes_received:"))
        });
        let bytes = counts.filter_map(|count| count.parse::<f64>().ok()).sum();
        Usage {
            cpu: controller.cpu_time(),
            server_cpu: self.cluster.servers[0].process.cpu_time(),
            requests,
            bytes,
        }
    }
}
