//! Cases that are hard on an endpoints controller, all in a cluster whose Pods share one namespace.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use trimtab_lab::{kinds::*, *};

use super::{
    Args,
    population::{Population, ZONES, ip, selecting},
    stage::*,
};
use crate::report::*;

/// The first Pods are behind one Service, and the next few behind many.
const ROLLING: usize = 5000;
const SHARED: usize = 10;
const SHARING_SERVICES: usize = 1000;
const ORDINARY: usize = ROLLING + SHARED;
/// How many of the large Service's Pods each contender sees replaced, and how fast.
const REPLACED: usize = 300;
const REPLACED_PER_SECOND: u32 = 10;
const NEW_POD: &str = "A new Pod of a rolling 5,000-Pod Service, median";

pub fn run(args: &Args) -> anyhow::Result<()> {
    let contenders = &[Contender::Trimtab, Contender::Lifted][..if args.alone { 1 } else { 2 }];
    let mut table = Runs::default();
    for &pods in &args.pods {
        anyhow::ensure!(pods >= 6000, "the hard cases need --pods 6000 or more");
        let column = format!("{pods} Pods");
        for _ in 0..args.runs {
            // The cases use Pods and zones up, so each run has a cluster of its own.
            let mut stage = Stage::new(Population {
                pods: pods as usize,
                per_namespace: pods as usize,
                large: vec![ROLLING, SHARED],
                has_owners: true,
            })?;
            let untouched = stage.pick_from(2 * REPLACED..ROLLING, REPLACED);
            let floor = millis(median(&stage.floor(untouched)));
            for (turn, &contender) in contenders.iter().enumerate() {
                for (case, time) in stage.endure(contender, turn) {
                    table.add(
                        &format!("{case}: {}", contender.name()),
                        &column,
                        millis(time),
                    );
                    if case == NEW_POD && contender == Contender::Trimtab {
                        table.add(
                            &format!("{case}: Trimtab / floor"),
                            &column,
                            millis(time) / floor,
                        );
                    }
                }
            }
        }
    }
    table.print("Hard cases: every Pod in one namespace, ms");
    Ok(())
}

impl Stage {
    /// Puts a contender through every case. Each `turn` has its own Pods to replace and its own zone to lose.
    fn endure(&mut self, contender: Contender, turn: usize) -> Vec<(&'static str, Duration)> {
        let (leader, first_sweep) = self.new_service_in_first_sweep(contender, turn);
        let mut figures = Vec::new();
        let mut record = |stage: &Self, leader: &Child, name, time| {
            eprintln!("{}: {name}: {time:.1?}", contender.name());
            figures.push((name, time));
            stage.wait_quiet(leader);
        };
        record(
            self,
            &leader,
            "A new Service during the first sweep",
            first_sweep,
        );

        let pods = self.pick_from(ORDINARY..self.population.pods, 300);
        let delays = self.churn(pods, CHANGES_PER_SECOND, Self::flip);
        record(
            self,
            &leader,
            "A change in the one namespace, median",
            median(&delays),
        );
        record(
            self,
            &leader,
            "A change in the one namespace, 99th percentile",
            percentile(&delays, 0.99),
        );

        let delays = self.churn(
            (turn * REPLACED..).take(REPLACED).collect(),
            REPLACED_PER_SECOND,
            Self::replace,
        );
        record(self, &leader, NEW_POD, median(&delays));
        record(
            self,
            &leader,
            "A new Pod of a rolling 5,000-Pod Service, 99th percentile",
            percentile(&delays, 0.99),
        );

        let time = self.lose_zone(turn);
        record(
            self,
            &leader,
            "A zone lost, the slowest Pod to be withdrawn",
            time,
        );

        let standby = contender.spawn(&self.cluster, true);
        standby.wait_for_log(if contender == Contender::Trimtab {
            "standing by"
        } else {
            "acquire leader lease"
        });
        self.wait_quiet(&standby);
        let watch = self.watch_slices();
        let mut pending = Pending::new();
        leader.terminate();
        self.pick_from(ORDINARY..self.population.pods, 5)
            .into_iter()
            .for_each(|it| self.flip(it, &mut pending));
        let leader = standby;
        record(
            self,
            &leader,
            "A change as the leader stops",
            median(&arrivals(&watch, pending)),
        );

        let time = self.change_shared_pods(&leader);
        record(
            self,
            &leader,
            "A Pod of 1,000 Services, until the last shows it",
            time,
        );
        figures
    }

    fn team(&self) -> Client {
        self.cluster.within(&self.population.namespace(0))
    }

    /// The sweep has every slice to write, and the Service comes as the first one shows.
    fn new_service_in_first_sweep(&self, contender: Contender, turn: usize) -> (Child, Duration) {
        self.team()
            .list(SLICE)
            .iter()
            .for_each(|slice| self.team().delete(SLICE, name(slice)));
        let watch = self.watch_slices();
        let name = format!("newcomer-{turn}");
        let controller = contender.spawn(&self.cluster, true);
        watch.next(PATIENCE).expect("the sweep's first slice");
        self.team().create(SERVICE, selecting(&name, "small-0"));
        let began = Instant::now();
        let time = until_all(&watch, [name].into(), |slice| {
            items(&slice["endpoints"]).count() > 0
        }) - began;
        (controller, time)
    }

    /// Starts a Pod's successor, and then has the Pod terminate and go.
    fn replace(&mut self, pod: usize, pending: &mut Pending) {
        let old = self.population.pod_name(pod);
        let address = ip(self.population.pods + pod);
        let successor = json!({
            "metadata": { "name": format!("{old}-next"), "uid": null, "managedFields": null },
            "status": { "podIP": address, "podIPs": [{ "ip": address }] },
        });
        let created = self
            .team()
            .create(POD, merged(self.population.pod(pod), successor));
        pending.insert(name(&created).to_owned(), (true, Instant::now()));
        self.team().delete_with_grace(POD, &old, 30);
        self.team().delete(POD, &old);
    }

    fn lose_zone(&mut self, zone: usize) -> Duration {
        let remaining =
            (2 * REPLACED..self.population.pods).filter(|pod| !(ROLLING..ORDINARY).contains(pod));
        let pods: Vec<_> = remaining
            .filter(|&pod| self.population.node(pod) % ZONES == zone && self.unready.insert(pod))
            .collect();
        let watch = self.watch_slices();
        let written = self.population.lose(&self.cluster, zone, &pods).into_iter();
        let pending = written
            .map(|(pod, at)| (self.population.pod_name(pod), (false, at)))
            .collect();
        percentile(&arrivals(&watch, pending), 1.0)
    }

    /// The Services exist only for this case, which is the last, so that they weigh on no other.
    fn change_shared_pods(&mut self, controller: &Child) -> Duration {
        let services: HashSet<_> = (0..SHARING_SERVICES)
            .map(|number| format!("sharing-{number}"))
            .collect();
        for service in &services {
            self.team().create(
                SERVICE,
                selecting(service, &self.population.service(ROLLING)),
            );
        }
        let mut times = Vec::new();
        for pod in ROLLING..ROLLING + 3 {
            self.wait_quiet(controller);
            let watch = self.watch_slices();
            let mut pending = Pending::new();
            self.flip(pod, &mut pending);
            let name = self.population.pod_name(pod);
            let (ready, began) = pending[&name];
            let shows =
                |it: &Value| it["targetRef"]["name"] == name && it["conditions"]["ready"] == ready;
            times.push(
                until_all(&watch, services.clone(), |slice| {
                    items(&slice["endpoints"]).any(shows)
                }) - began,
            );
        }
        services
            .iter()
            .for_each(|service| self.team().delete(SERVICE, service));
        // No garbage collector runs.
        for slice in self
            .team()
            .list(SLICE)
            .iter()
            .filter(|slice| name(slice).starts_with("sharing-"))
        {
            self.team().delete(SLICE, name(slice));
        }
        median(&times)
    }
}

/// When the last of `services` got a slice that is `wanted`.
fn until_all(
    watch: &Watch,
    mut services: HashSet<String>,
    wanted: impl Fn(&Value) -> bool,
) -> Instant {
    loop {
        let seen = watch.next(PATIENCE).expect("a slice to change");
        let service = text(&seen.object["metadata"]["labels"]["kubernetes.io/service-name"]);
        if wanted(&seen.object) && services.remove(service) && services.is_empty() {
            return seen.at;
        }
    }
}
