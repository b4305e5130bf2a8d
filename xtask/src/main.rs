//! Trimtab's own tasks: `cargo xtask --help`.

mod bench;
mod cargo;
mod chaos;
mod crds;
mod demo;
mod fetch;
mod generated;
mod images;
mod lint;
mod node;
mod reference;
mod release;
mod report;
mod suites;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(
    name = "cargo xtask",
    about = "Trimtab's demo, tests, benchmarks, images and generated files"
)]
enum Task {
    /// Watch the controllers work on a real control plane
    Demo(demo::Args),
    /// Run the tests
    Test(test::Args),
    /// Check the crates' shape, the charts, the workflows and the dependencies
    Lint(lint::Args),
    /// Measure the controllers beside their upstream peers
    Bench(bench::Args),
    /// Run all four controllers under churn and faults
    Chaos(chaos::Args),
    /// Build each controller's image, for this machine alone, into target/images
    Images(images::Args),
    /// Build all that a tag publishes into target/dist, for amd64 and arm64
    Release(release::Args),
    /// Generate crds/ from the Rust types
    Crds(generated::Args),
    /// Generate docs/reference/, and each chart's values.yaml and schema
    Docs(generated::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Test(args) => test::run(&args),
        Task::Lint(args) => lint::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Chaos(args) => chaos::run(&args),
        Task::Images(args) => images::run(&args),
        Task::Release(args) => release::run(&args),
        Task::Crds(args) => args.emit("crds", &crds::files()?),
        Task::Docs(args) => reference::run(&args),
    }
}
