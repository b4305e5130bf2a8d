//! `trimtab-machinedeployment` with Cluster API's real providers, and with its manager as the oracle.
//!
//! These run only when named, and need the programs in the folder that `TRIMTAB_TEST_CAPI` names.

mod autoscaler;
mod fleets;
mod handover;
mod lifecycle;
mod observation;
mod safeguards;
#[path = "../shared/safeguards/mod.rs"]
mod scenarios;

use std::process::Command;

use trimtab_lab::{capi::*, kinds::*, provider::machine_spec, *};

const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-machinedeployment");
const WEBHOOKS_ONLY: &str = "--upstream-manager=webhooks-only";
/// Keeps a program of Cluster API's from reconciling anything, while it still serves its webhooks.
const PINNED: &str = "--namespace=kube-public";
const NEXT_VERSION: &str = "v1.34.3";

/// What does the work of Cluster API's core manager.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Core {
    Manager,
    Trimtab,
    WebhooksOnly,
}

/// A management cluster, and Trimtab if it runs there.
struct Site {
    trimtab: Option<Controller>,
    management: Management,
}

impl Site {
    fn start(core: Core) -> Self {
        let mut site = Self::without_infrastructure(core);
        site.management.run(Program::Development, &[]);
        site
    }

    fn without_infrastructure(core: Core) -> Self {
        let mut site = Self {
            trimtab: None,
            management: Management::start(core != Core::Trimtab),
        };
        site.hand_to(core);
        site
    }

    /// Stops the one before it starts the other, as the docs ask.
    fn hand_to(&mut self, core: Core) {
        if let Some(trimtab) = self.trimtab.take() {
            trimtab.terminate();
        }

        match core {
            Core::Manager => self.management.run(Program::Manager, &[]),
            Core::Trimtab => self.start_trimtab(&["--controllers=all"]),
            Core::WebhooksOnly => {
                self.management.run(Program::Manager, &[PINNED]);
                self.start_trimtab(&["--controllers=all", WEBHOOKS_ONLY]);
            }
        }
    }

    fn start_trimtab(&mut self, args: &[&str]) {
        self.trimtab = Some(Controller::start(
            BINARY,
            &self.management.kubeconfig("trimtab"),
            args,
        ));
    }

    fn check(&self, args: &[&str]) -> Output {
        run(Command::new(BINARY)
            .arg("check")
            .args(args)
            .arg("--kubeconfig")
            .arg(self.management.kubeconfig("person")))
    }
}

fn replicas(count: usize) -> Value {
    json!({ "spec": { "replicas": count } })
}

fn sorted_names(objects: &[Value]) -> Vec<String> {
    let mut names: Vec<_> = objects.iter().map(|it| name(it).to_owned()).collect();
    names.sort();
    names
}

#[track_caller]
fn await_gone(ns: &Client, kind: Kind, name: &str) {
    wait_long(|| match ns.get(kind, name) {
        Value::Null => Ok(()),
        object => Err(format!(
            "{} {name} to go: {:#}",
            kind.name, object["status"]["conditions"]
        )),
    });
}
