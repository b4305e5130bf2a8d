//! A short tour of each controller on real etcd and kube-apiserver processes.

mod endpoints;

use std::time::{Duration, Instant};

use trimtab_lab::{Cluster, Controller, tools};

use crate::{cargo, fetch};

#[derive(clap::Args)]
pub struct Args {
    /// Stay up afterwards, and print a kubeconfig and a kubectl to use
    #[arg(long)]
    keep: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    fetch::ensure(&["etcd", "kube-apiserver", "kubectl"])?;
    cargo::build(false)?;
    println!("Starting etcd and kube-apiserver on loopback...");
    let started = Instant::now();
    let cluster = Cluster::start();
    println!("Ready after {:.1?}.", started.elapsed());

    let _endpoints = endpoints::show(&cluster);

    if !args.keep {
        println!("\nDone. `cargo xtask demo --keep` leaves the cluster up to play with.");
        return Ok(());
    }
    println!("\nThe cluster and the controllers stay up until Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG='{}'", cluster.kubeconfig("you").display());
    println!("  alias kubectl=\"'{}'\"", tools::find("kubectl").display());
    println!("  kubectl get endpointslices -n shop");
    println!("  '{}' explain shop/web", cargo::binary("trimtab-endpoints").display());
    loop {
        std::thread::park();
    }
}

/// Announces a controller and starts it.
fn start(cluster: &Cluster, name: &str, purpose: &str, args: &[&str]) -> Controller {
    println!("\n== {name}: {purpose}\n");
    let controller = Controller::start(cargo::binary(name), &cluster.kubeconfig(name), args);
    controller.wait_until("lead", || controller.leads());
    controller
}

/// Prints one line of a scene: what was done, how long the controller took, and what came of it.
fn say(action: &str, delay: Duration, result: &str) {
    let delay = if delay.as_secs() == 0 {
        format!("{:.1} ms", delay.as_secs_f64() * 1e3)
    } else {
        format!("{delay:.1?}")
    };
    println!("  {action:34} {delay:>9}   {result}");
}
