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

const STARTS: usize = 3;
/// Where one pending change falls in a sweep is luck, so each start has several.
const PENDING_PER_START: usize = 5;

struct Figures {
    memory: u64,
    start: Duration,
    delays: Vec<Duration>,
    /// Over all the changes: the controller's CPU, the API server's, and the controller's requests and bytes.
    cost: Usage,
}

#[derive(Clone, Copy)]
struct Usage {
    cpu: Duration,
    server_cpu: Duration,
    requests: f64,
    bytes: f64,
}

pub fn run(pods: usize, args: &Args) -> anyhow::Result<()> {
    let mut stage = Stage::new(Population::typical(pods))?;
    let contenders = [Contender::Trimtab, Contender::Lifted, Contender::Stock];
    let contenders = &contenders[..if args.alone { 1 } else { 3 }];
    let figures: Vec<_> = contenders
        .iter()
        .map(|&contender| stage.measure(contender, args.changes))
        .collect();
    let floor = stage.floor(args.changes);

    let changes = f64::from(args.changes);
    let row = |name: &str, value: &dyn Fn(&Figures) -> f64| {
        let ratio = figures.get(1).map_or(String::new(), |lifted| {
            figure(value(&figures[0]) / value(lifted))
        });
        [name.to_owned()]
            .into_iter()
            .chain(figures.iter().map(|it| figure(value(it))))
            .chain([ratio])
            .collect::<Vec<_>>()
    };
    let rows = [
        [""].into_iter()
            .chain(contenders.iter().map(|it| it.name()))
            .chain(["Trimtab / lifted"])
            .map(String::from)
            .collect(),
        row("Peak memory, MiB", &|it| mebibytes(it.memory)),
        row("CPU per readiness change, ms", &|it| {
            millis(it.cost.cpu) / changes
        }),
        row("Start to a pending change published, ms", &|it| {
            millis(it.start)
        }),
        row("Pod change to slice, median, ms", &|it| {
            millis(median(&it.delays))
        }),
        row("Pod change to slice, 99th percentile, ms", &|it| {
            millis(percentile(&it.delays, 0.99))
        }),
        row("Requests per change", &|it| it.cost.requests / changes),
        row("KiB to and from the API server per change", &|it| {
            it.cost.bytes / 1024.0 / changes
        }),
        row("API server CPU per change, ms", &|it| {
            millis(it.cost.server_cpu) / changes
        }),
    ];
    table(
        &format!(
            "Endpoints: {pods} Pods, {changes} readiness changes at {CHANGES_PER_SECOND} a second"
        ),
        &rows,
    );
    let floor = millis(median(&floor));
    let ours = millis(median(&figures[0].delays));
    println!(
        "A bare write of the same slices, seen on a watch: median {} ms. Trimtab takes {} times that.",
        figure(floor),
        figure(ours / floor)
    );
    Ok(())
}

impl Stage {
    fn measure(&mut self, contender: Contender, changes: u32) -> Figures {
        eprintln!("Measuring {}...", contender.name());
        let mut starts = Vec::new();
        let controller = loop {
            let watch = self.watch_slices();
            let mut pending = Pending::new();
            self.pick(PENDING_PER_START)
                .into_iter()
                .for_each(|pod| self.flip(pod, &mut pending));
            let controller = contender.spawn(&self.cluster, false);
            for (_, since) in pending.values_mut() {
                *since = Instant::now();
            }
            starts.extend(arrivals(&watch, pending));
            self.wait_quiet(&controller);
            if starts.len() == STARTS * PENDING_PER_START {
                break controller;
            }
        };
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
    fn floor(&mut self, changes: u32) -> Vec<Duration> {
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
        let pods = self.pick(changes as usize);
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
