//! `--node-check`, on Nodes in network namespaces. No Node controller runs, so only the check can withdraw a Pod.

use trimtab_lab::{network::in_private_network, traffic::Node};

use super::{stand_in::LONG_LEASE, traffic::Site, *};

struct Fleet {
    site: Site,
    nodes: Vec<Node>,
}

impl Fleet {
    /// Five Nodes with a Pod each, beside kube-proxy's own.
    fn start() -> Self {
        let site = Site::start();
        site.cluster.install_crds(POLICY_CRD);
        site.shop.create(SERVICE, service("web"));
        let nodes = (1..=5).map(|it| Node::start(&site.shop, it)).collect();
        Self { site, nodes }
    }

    fn trimtab(&self, flags: &[&str], answering: u64) -> Controller {
        let trimtab = self.site.trimtab(&[flags, &["--node-check"]].concat());
        eventually(|| count(&trimtab, "answering"), answering);
        trimtab
    }

    #[track_caller]
    fn serves(&self, service: &str, numbers: &[usize]) {
        let shop = &self.site.shop;
        let expected: Vec<_> = numbers
            .iter()
            .map(|it| self.nodes[it - 1].pod_ip.to_string())
            .collect();
        let ready = |mut lines: Vec<String>| {
            lines.retain(|it| !it.ends_with("unready"));
            lines.sort();
            lines
        };
        eventually(
            || [shop.published(service), shop.listed(service)].map(ready),
            [expected.clone(), expected],
        );
    }
}

fn count(trimtab: &Controller, state: &str) -> u64 {
    trimtab.count("trimtab_endpoints_checked_nodes", &[state])
}

#[test]
fn a_silent_node_is_withdrawn_across_a_restart_until_it_renews_its_lease() {
    in_private_network(|| {
        let mut fleet = Fleet::start();
        let trimtab = fleet.trimtab(&[], 6);
        // A kubelet that restarts refuses connections.
        fleet.nodes[4].kubelet = None;
        let Site { cluster, shop, .. } = &fleet.site;
        shop.create(SERVICE, bare_service("db"));
        let rules = json!({ "selector": { "matchLabels": { "app": "web" } }, "maxActive": 1 });
        shop.create(ENDPOINT_POLICY, pod_policy("db", rules));
        shop.create(SERVICE, service("lone"));
        shop.create(
            POD,
            pod("lone", "lone", "node-1", &fleet.nodes[0].pod_ip.to_string()),
        );
        fleet.serves("db", &[1]);

        fleet.nodes[0].cut_off();
        fleet.serves("web", &[2, 3, 4, 5]);
        fleet.serves("db", &[2]);
        fleet.serves("lone", &[1]);
        cluster
            .within("default")
            .wait_for_event("node-1", "NodeSilent");
        assert_eq!(fleet.site.command(&["diff"]).code, 0);
        for (args, expected) in [
            (
                &["explain", "shop/web"][..],
                "its Node does not answer the Node check\n",
            ),
            (
                &["explain", "shop/lone"],
                "Node check, but the Service needs it",
            ),
            (&["status"], "these Nodes\n           node-1\n"),
        ] {
            let output = fleet.site.command(args).succeeded();
            assert!(output.contains(expected), "{output}");
        }

        assert!(trimtab.terminate().success());
        let restarted = Controller::start(BINARY, &cluster.kubeconfig("second"), &["--node-check"]);
        eventually(|| count(&restarted, "answering"), 5);
        restarted.wait_idle();
        assert_eq!(cluster.writes("second"), []);

        wait_until("the renewal to count", || {
            fleet.nodes[0].renew();
            count(&restarted, "unjudged") == 1
        });
        fleet.serves("web", &[1, 2, 3, 4, 5]);
        fleet.serves("db", &[2]);
        wait_until("status to name the Node that is not judged", || {
            let status = fleet.site.command(&["status"]).succeeded();
            status.contains("their Pods alone\n           node-1\n")
        });
        cluster.assert_no_request("trimtab", |it| {
            it.is_write() && ["pods", "nodes"].contains(&&*it.resource)
        });
    });
}

#[test]
fn a_standby_withdraws_the_leaders_node_and_suspects_itself_when_many_are_silent() {
    in_private_network(|| {
        let fleet = Fleet::start();
        let leader = fleet.trimtab(&LONG_LEASE, 6);
        leader.wait_idle();
        let standby = fleet.trimtab(&LONG_LEASE, 6);
        fleet.serves("web", &[1, 2, 3, 4, 5]);

        leader.signal(Signal::STOP);
        fleet.nodes[0].cut_off();
        fleet.serves("web", &[2, 3, 4, 5]);

        // One rule, so that they fall silent together on a busy machine too.
        network::configure(
            "nft 'add table ip lab; add chain ip lab out { type filter hook output priority 0; }; add rule ip lab out ip daddr 198.18.2.0/23 drop'",
        );
        eventually(
            || standby.count("trimtab_endpoints_node_check_suspended", &[]),
            1,
        );
        assert_eq!(count(&standby, "withdrawn"), 1);

        network::configure("nft delete table ip lab");
        fleet.nodes[0].reconnect();
        fleet.serves("web", &[1, 2, 3, 4, 5]);
        eventually(|| count(&standby, "answering"), 6);
        assert!(!standby.leads());
    });
}
