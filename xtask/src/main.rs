//! Trimtab's own tasks: `cargo xtask --help`.

mod bench;
mod cargo;
mod crds;
mod demo;
mod fetch;
mod generated;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", about = "Trimtab's demo, tests and benchmarks")]
enum Task {
    /// Watch the controllers work on a real control plane
    Demo(demo::Args),
    /// Run every test
    Test {
        /// For the test harness: names to filter by, --nocapture, ...
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Measure the controllers beside their upstream peers
    Bench(bench::Args),
    /// Generate crds/ from the Rust types
    Crds(generated::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Test { args } => test(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Crds(args) => args.emit("crds", &crds::files()?),
    }
}

fn test(args: &[String]) -> anyhow::Result<()> {
    fetch::ensure(&["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"])?;
    let mut command = cargo::command(&["test", "--workspace", "--locked", "--no-fail-fast", "--"]);
    // Tests mostly wait, so two cores carry four; and each may start a control plane, so many cores no more.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", "4");
    }
    cargo::finish(command.args(args))
}
