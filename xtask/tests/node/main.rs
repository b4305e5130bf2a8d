//! The images and the charts on a real Node, in an emulated machine. It runs by `cargo xtask test --only node`.

mod machine;
mod registry;
mod site;
mod upgrade;

use std::net::SocketAddr;

use trimtab_lab::{kinds::*, network::in_private_network, traffic::Requests, *};

use self::site::Site;

/// The first gives the others their way to the API server.
const CHARTS: [&str; 4] = [
    "apiserver-endpoints",
    "endpoints",
    "servicecidr-bootstrap",
    "machinedeployment",
];
const WITHOUT_ENDPOINT_CONTROLLERS: &str =
    "*,-endpoints-controller,-endpointslice-controller,-endpointslice-mirroring-controller";

/// One test, since each step needs the cluster that the last has left, and a Node takes long to boot.
#[test]
fn the_charts_install_upgrade_and_take_over_on_a_real_node() {
    in_private_network(|| {
        let mut site = Site::start();
        install_and_uninstall(&site);
        let web = site.serve();
        upgrade::from_the_release(&site, web);
        take_over_all_services_and_hand_them_back(&mut site, web);
        follow_a_replaced_ca(&site);
        run_as_a_static_pod(&site);
    });
}

/// With no values, but for the CRDs without which a chart's Pods stay unready.
fn least_values(chart: &str) -> Vec<&'static str> {
    match chart {
        "machinedeployment" => vec!["--set=crds.install=true"],
        _ => Vec::new(),
    }
}

fn install_and_uninstall(site: &Site) {
    for chart in CHARTS {
        site.deploy(chart, &least_values(chart));
        assert_runs_this_version(site, chart);
    }
    CHARTS.iter().for_each(|chart| site.uninstall(chart));
    for crd in site.cluster.list(CRD) {
        site.cluster.delete(CRD, name(&crd));
    }
    eventually(|| site.cluster.list(CRD).len(), 0);
}

#[track_caller]
fn assert_runs_this_version(site: &Site, chart: &str) {
    let image = format!("trimtab.dev/{chart}:{}", env!("CARGO_PKG_VERSION"));
    eventually(|| site.images(chart), [image]);
}

fn take_over_all_services_and_hand_them_back(site: &mut Site, web: SocketAddr) {
    let set_mode = |site: &Site, mode: &str| {
        let args = ["--reuse-values", &format!("--set=mode={mode}")];
        site.deploy("endpoints", &args);
        wait_until("the new Pod to lead", || {
            let status = site.plugin(&["endpoints", "status"]);
            status.contains(&format!("--services={mode}"))
        });
    };
    let requests = Requests::start(web);

    set_mode(site, "annotated");
    site.plugin(&["endpoints", "adopt", "shop/web"]);
    site.roll();
    site.plugin(&["endpoints", "release", "shop/web"]);

    set_mode(site, "all");
    site.roll();
    site.restart_kcm(WITHOUT_ENDPOINT_CONTROLLERS);
    site.roll();

    site.restart_kcm("*");
    set_mode(site, "annotated");
    site.plugin(&["endpoints", "release", "--all", "-A"]);
    site.uninstall("endpoints");
    site.roll();
    requests.assert_none_lost();
}

fn follow_a_replaced_ca(site: &Site) {
    let path = "/etc/kubernetes/ca.crt";
    let [old, new] = ["old", "new"].map(|name| pki::Authority::new(name).pem());
    let system = site.cluster.within("kube-system");
    let is_published = |pem: &str| {
        let trusted = system.get(CONFIG_MAP, "extension-apiserver-authentication");
        text(&trusted["data"]["client-ca-file"]).contains(pem.lines().nth(3).unwrap().trim())
    };
    site.machine.write(path, &old);
    let value = format!("--set=authentication.clientCAFile={path}");
    site.deploy("apiserver-endpoints", &["--reuse-values", &value]);
    wait_until("the first CA", || is_published(&old));
    site.machine.write(path, &new);
    wait_until("the CA that was renamed over it", || is_published(&new));
}

fn run_as_a_static_pod(site: &Site) {
    let cluster = &site.cluster;
    let default = cluster.within("default");
    site.uninstall("apiserver-endpoints");
    default.delete(ENDPOINTS, "kubernetes");
    default.delete(SLICE, "kubernetes");

    site.deploy("apiserver-endpoints", &["--set=rbac.user=trimtab"]);
    let kubeconfig = cluster.write_kubeconfig(
        &cluster.servers[0].url(),
        &cluster.credentials("trimtab", None),
    );
    site.machine.write(
        "/etc/kubernetes/trimtab/kubeconfig",
        &std::fs::read_to_string(kubeconfig).unwrap(),
    );
    let manifest =
        tools::examples("apiserver-endpoints.md")[0].replace("10.0.0.1", machine::ADDRESS);
    site.machine.write(
        "/etc/kubernetes/manifests/trimtab-apiserver-endpoints.yaml",
        &manifest,
    );
    eventually(|| default.published("kubernetes"), [machine::ADDRESS]);
}
