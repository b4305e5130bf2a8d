//! All four controllers under churn and faults, in a private network, judged from etcd's own history.

mod churn;
mod faults;
mod losses;
mod objects;
mod observer;
mod promise;
mod site;
mod soak;

use std::{
    collections::BTreeMap,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::ensure;
use trimtab_common::cli::duration;
use trimtab_lab::{network, wait_until};

use self::{churn::Churn, observer::Observer, site::Site};
use crate::{cargo, fetch};

/// Longer than any timer by which a controller could still have a write in hand, such as a range's grace period.
const SILENCE: Duration = Duration::from_secs(12);

const SHORT_LEASE: &[&str] = &[
    "--leader-elect-lease-duration=2s",
    "--leader-elect-renew-deadline=1500ms",
    "--leader-elect-retry-period=300ms",
];

#[derive(clap::Args)]
pub struct Args {
    /// Decides the faults and the churn, though not their timing. Default: a new one
    #[arg(long)]
    seed: Option<u64>,
    /// How long to go on
    #[arg(long, default_value = "5m", value_parser = duration)]
    duration: Duration,
    /// How soon after the last hand-over `diff` must be empty and writes must stop
    #[arg(long, default_value = "10s", value_parser = duration)]
    settle_within: Duration,
    /// Run the controllers with a Lease of 2 s, so that leaders change often
    #[arg(long)]
    short_lease: bool,
    /// Inject no faults, and check instead that memory stays flat
    #[arg(long)]
    soak: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if !network::is_private() {
        fetch::ensure_and_announce(&[
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kubectl",
            "helm",
        ])?;
        let mut in_private_network = network::private_self();
        cargo::build(false)?;
        return cargo::finish(in_private_network.args(std::env::args_os().skip(1)));
    }
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("Seed {seed}. Starting three API servers and the controllers...");
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut site = Site::start(if args.short_lease { SHORT_LEASE } else { &[] });
    let snapshot = site.cluster.snapshot_etcd();
    // A machine that is given longer to settle is given longer here too.
    let bound = promise::BOUND.max(args.settle_within);
    let observer = Observer::start(&site.cluster.etcd_url());
    let (churn, _provider) = Churn::start(&site, rng.fork());
    let outcome = if args.soak {
        soak::run(&site, &observer, args.duration)
    } else {
        inject(&mut site, &observer, &mut rng, args.duration, bound)
    };
    drop(churn);
    let outcome = outcome.and_then(|()| settle(&mut site, &observer, args.settle_within));
    // Last, since the observer's rules do not hold across a history that is rewritten.
    let outcome = outcome.and_then(|()| restore(&mut site, &snapshot, bound));
    if outcome.is_err() {
        eprintln!(
            "The controllers' logs are in {}",
            site.save_logs()?.display()
        );
    }
    outcome
}

fn inject(
    site: &mut Site,
    observer: &Observer,
    rng: &mut fastrand::Rng,
    duration: Duration,
    bound: Duration,
) -> anyhow::Result<()> {
    losses::prepare(&site.cluster);
    let started = Instant::now();
    let mut tally = BTreeMap::<_, usize>::new();
    while started.elapsed() < duration {
        let round = faults::Round::choose(rng);
        println!("{:>4} s  {round}", started.elapsed().as_secs());
        round
            .names()
            .for_each(|name| *tally.entry(name).or_default() += 1);
        if let Some(taken) = round.play(site, observer, rng, bound)? {
            println!("        each controller was right or unready by {taken:.1?}");
        }
        observer.verdict()?;
    }
    println!("{} faults: {tally:?}", tally.values().sum::<usize>());
    println!(
        "Watches of the running replicas that met 410 Gone: {}",
        site.expired_watches()
    );
    Ok(())
}

/// Restores etcd to before the run, and has every controller answer a canary.
fn restore(site: &mut Site, snapshot: &std::path::Path, bound: Duration) -> anyhow::Result<()> {
    let url = site.cluster.etcd_url();
    site.cluster.restore_etcd(snapshot);
    // The snapshot's ServiceAccounts may be older than the tokens in use.
    site.replicas
        .iter()
        .for_each(|it| it.credentials.renew(&site.cluster, site::LONG_LIVED));
    let observer = Observer::start(&url);
    let began = Instant::now();
    let trial = promise::Trial::begin(site);
    trial.await_verdict(site, &observer, false, bound)?;
    trial.end(site, &observer);
    let taken = began.elapsed();
    site.await_recovery();
    println!("After etcd was restored, every controller was right by {taken:.1?}.");
    ensure!(taken <= bound, "that is later than {bound:?}");
    Ok(())
}

/// Hands each controller over to a new leader, and times how long they go on writing.
fn settle(site: &mut Site, observer: &Observer, limit: Duration) -> anyhow::Result<()> {
    site.replace_leaders();
    let began = Instant::now();
    let mut diff = Command::new(cargo::binary("trimtab-endpoints"));
    diff.args(["diff", site::SLICE_SIZE, "--kubeconfig"])
        .arg(site.cluster.kubeconfig("observer"));
    let agreed = trimtab_lab::wait_for("`diff` to be empty", || {
        let asked = began.elapsed();
        (trimtab_lab::run(&mut diff).code == 0).then_some(asked)
    });
    wait_until("writes to stop", || {
        observer.last_change().elapsed() > SILENCE
    });
    let stopped = observer.last_change().saturating_duration_since(began);
    println!(
        "After the new leaders began, `diff` was empty at {agreed:.1?}, and the last write came at {stopped:.1?}."
    );
    println!("{}", observer.conclude()?);
    ensure!(agreed.max(stopped) <= limit, "that is later than {limit:?}");
    Ok(())
}
