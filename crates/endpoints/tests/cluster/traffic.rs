//! The manual's procedures, judged by requests through the real kube-proxy.

use std::fs;

use trimtab_lab::{
    network::{host, in_private_network},
    traffic::{Deployment, KubeProxy, Requests, SERVICE_RANGE},
};

use super::*;

/// A cluster with kube-proxy, and the namespace `shop`.
pub struct Site {
    pub cluster: Cluster,
    pub proxy: KubeProxy,
    pub shop: Client,
}

impl Site {
    pub fn start() -> Self {
        let cluster = Cluster::start_with(Options {
            addresses: vec![host(1)],
            service_range: SERVICE_RANGE.into(),
            ..Options::default()
        });
        Self {
            proxy: KubeProxy::start(&cluster, &cluster.kubeconfig("kube-proxy")),
            shop: cluster.new_namespace("shop"),
            cluster,
        }
    }

    pub fn kcm(&self) -> Child {
        self.cluster.controller_manager(ENDPOINT_CONTROLLERS, &[])
    }

    pub fn trimtab(&self, args: &[&str]) -> Controller {
        Controller::start(BINARY, &self.cluster.kubeconfig("trimtab"), args)
    }

    pub fn command(&self, args: &[&str]) -> Output {
        command(&self.cluster.kubeconfig("person"), args)
    }

    /// Starts the Pods of the Service `web`, and sends it requests.
    fn serve(&self) -> (Deployment<'_>, Requests) {
        let web = Deployment::start(&self.shop, &self.proxy);
        let requests = Requests::start(web.address());
        (web, requests)
    }

    pub fn send_manifest(&self, verb: &[&str], manifest: &str) {
        let path = scratch_dir().join("manifest.yaml");
        fs::write(&path, manifest).unwrap();
        let args = [verb, &["-f", path.to_str().unwrap()]].concat();
        self.cluster.kubectl(&args).succeeded();
    }
}

/// Makes `mistake` on an adopted Service, and checks that no request is lost through it and through `release`.
fn survive(mistake: impl FnOnce(&Site), complaint: &str) {
    let site = Site::start();
    let _kcm = site.kcm();
    let trimtab = site.trimtab(&["--services=annotated"]);
    site.shop.create(SERVICE, service("web"));
    let (mut web, requests) = site.serve();
    site.command(&["adopt", "shop/web"]).succeeded();

    mistake(&site);
    web.roll();
    assert!(trimtab.terminate().success());
    let trimtab = site.trimtab(&["--services=annotated"]);
    web.roll();

    eventually(
        || trimtab.count("trimtab_endpoints_selector_faults", &[]),
        1,
    );
    let diff = site.command(&["diff"]);
    assert!(
        diff.code == 1 && diff.stdout.contains(complaint),
        "{diff:?}"
    );
    assert!(site.command(&["status"]).succeeded().contains(complaint));

    site.command(&["release", "shop/web"]).succeeded();
    web.roll();
    requests.assert_none_lost();
}

#[test]
fn moving_all_services_to_trimtab_and_back_loses_no_request() {
    in_private_network(|| {
        let site = Site::start();
        let kcm = site.kcm();
        let trimtab = site.trimtab(&["--leader-elect=false"]);
        // Trimtab learns of upstream from a write that it did not get to first.
        trimtab.signal(Signal::STOP);
        site.shop.create(SERVICE, service("web"));
        let (mut web, requests) = site.serve();
        trimtab.signal(Signal::CONT);
        trimtab.wait_for_log("Add -endpointslice-controller");
        web.roll();

        kcm.kill();
        web.roll();

        let _kcm = site.kcm();
        web.roll();
        // The manual has KCM up before Trimtab stops.
        trimtab.signal(Signal::STOP);
        pass_barrier(&site.shop, "upstream-is-up");
        trimtab.kill();
        web.roll();
        requests.assert_none_lost();
    });
}

#[test]
fn a_misspelt_selector_loses_no_request_even_across_a_restart() {
    in_private_network(|| {
        survive(
            |site| select(&site.shop, Some("app in (web")),
            "the last good selector stays in force: app=web",
        );
    });
}

#[test]
fn a_replace_that_drops_the_annotation_loses_no_request() {
    in_private_network(|| {
        let bare = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "namespace": "shop" }, "spec": { "selector": null } });
        let bare = merged(service("web"), bare).to_string();
        survive(
            |site| site.send_manifest(&["replace"], &bare),
            "annotation trimtab.dev/selector is gone",
        );
    });
}

#[test]
fn release_clears_up_after_a_trimtab_that_has_gone() {
    in_private_network(|| {
        let site = Site::start();
        let _kcm = site.kcm();
        let trimtab = site.trimtab(&["--services=annotated"]);
        site.shop.create(SERVICE, service("web"));
        let (mut web, requests) = site.serve();
        site.command(&["adopt", "shop/web"]).succeeded();
        trimtab.kill();

        let selector = json!({ "spec": { "selector": { "app": "web" } } });
        site.shop.patch(SERVICE, "web", selector);
        site.command(&["release", "--all", "-A"]).succeeded();
        web.roll();
        requests.assert_none_lost();
        assert_eq!(managers(&site.shop, "web"), [UPSTREAMS]);
    });
}

#[test]
fn the_commits_for_gitops_lose_no_request_whether_applied_or_replaced() {
    in_private_network(|| {
        let [plain, both, adopted] = &tools::examples("gitops.md")[..3] else {
            unreachable!("three were taken");
        };
        let site = Site::start();
        let _kcm = site.kcm();
        let _trimtab = site.trimtab(&["--services=annotated"]);
        let apply = ["apply", "--server-side", "--field-manager=gitops"];
        site.send_manifest(&apply, plain);
        let (mut web, requests) = site.serve();
        for verb in [&apply[..], &["replace"]] {
            for (manifest, keepers) in [
                (both, &[OURS, UPSTREAMS][..]),
                (adopted, &[OURS]),
                (plain, &[UPSTREAMS]),
            ] {
                // A second sync of the same commit must undo nothing.
                for _ in 0..2 {
                    site.send_manifest(verb, manifest);
                    eventually(|| managers(&site.shop, "web"), keepers);
                }
                web.roll();
            }
        }
        requests.assert_none_lost();
    });
}
