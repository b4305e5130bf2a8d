//! The three objects: their shape, and their repair.

use super::*;

/// The three objects, less what the server sets anew each time.
fn shapes(client: &Client) -> [Value; 3] {
    let volatile = json!({ "uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null });
    [SERVICE, ENDPOINTS, SLICE].map(|kind| {
        merged(
            client.get(kind, "kubernetes"),
            json!({ "metadata": volatile }),
        )
    })
}

/// Lets the API server write the objects, deletes them, and has Trimtab write them.
fn matches_upstream(address: IpAddr, service_range: &str, other_family: &str) {
    let flags = vec!["--endpoint-reconciler-type=lease".into()];
    let mut cluster = Cluster::start_with(Options {
        addresses: vec![address],
        service_range: service_range.into(),
        flags,
        ..Options::default()
    });
    eventually(
        || cluster.within("default").published("kubernetes"),
        [address.to_string()],
    );
    let upstreams = shapes(&cluster.within("default"));
    cluster.restart_server(0, &["--endpoint-reconciler-type=none"]);
    let client = cluster.within("default");
    let kubeconfig = cluster.kubeconfig("trimtab");

    let refused = Controller::spawn(BINARY, &kubeconfig, &["--advertise-address", other_family]);
    assert_eq!(refused.wait().code(), Some(1));
    assert!(refused.log().contains(&format!(
        "--advertise-address {other_family} is not of the IP family"
    )));

    let _trimtab = Controller::start(
        BINARY,
        &kubeconfig,
        &["--advertise-address", &address.to_string()],
    );
    // The API server also recreates the Service, every 10 s, and may be first.
    wait_until("Trimtab to create the Service", || {
        client.delete(SLICE, "kubernetes");
        client.delete(SERVICE, "kubernetes");
        eventually(|| shapes(&client), upstreams.clone());
        client.get(SERVICE, "kubernetes")["metadata"]["managedFields"][0]["manager"]
            == "trimtab-apiserver-endpoints"
    });
}

#[test]
fn ipv4_objects_are_exactly_upstreams() {
    in_private_network(|| matches_upstream(host(1), "10.96.0.0/16,fd00:96::/108", "fd00:18::1"));
}

#[test]
fn ipv6_objects_are_exactly_upstreams() {
    in_private_network(|| {
        network::configure("ip address add fd00:18::1/128 dev lo nodad");
        matches_upstream(
            "fd00:18::1".parse().unwrap(),
            "fd00:96::/108,10.96.0.0/16",
            "198.18.0.1",
        );
    });
}

#[test]
fn edits_are_undone_and_a_steady_cluster_sees_no_write() {
    in_private_network(|| {
        let site = Site::start(1, &[]);
        let client = site.via(1);
        let _alias = alias(&site, host(10), 1);
        let _other = alias(&site, host(2), 1);
        let instances = [1, 2, 10].map(|number| site.beside(number, &[]));
        await_hosts(&client, &[1, 10, 2]);
        let right = shapes(&client);
        let port = |change: Value| {
            json!([merged(
                json!({ "name": "https", "port": 6443, "protocol": "TCP" }),
                change
            )])
        };
        let addresses = &right[1]["subsets"][0]["addresses"];
        for (kind, edit) in [
            // kubernetes#104252
            (
                ENDPOINTS,
                json!({ "subsets": [{ "addresses": addresses, "ports": port(json!({ "port": 443 })) }] }),
            ),
            (
                ENDPOINTS,
                json!({ "subsets": [{ "addresses": addresses, "ports": port(json!({ "name": "http" })) }] }),
            ),
            (
                SLICE,
                json!({ "ports": port(json!({ "protocol": "UDP" })) }),
            ),
            (ENDPOINTS, subsets(&[2, 10, 1], 6443)),
            (ENDPOINTS, subsets(&[1, 77], 6443)),
            (ENDPOINTS, json!({ "subsets": null })),
            (
                ENDPOINTS,
                json!({ "subsets": [{ "notReadyAddresses": addresses, "ports": port(json!({})) }, { "addresses": [{ "ip": "fd00::1" }] }] }),
            ),
            (
                ENDPOINTS,
                json!({ "metadata": { "labels": { "endpointslice.kubernetes.io/skip-mirror": null, "a": "b" } } }),
            ),
            (
                SLICE,
                json!({ "endpoints": [{ "addresses": ["198.18.0.1"], "conditions": { "ready": false } }] }),
            ),
            (SLICE, json!({ "metadata": { "labels": null } })),
        ] {
            client.patch(kind, "kubernetes", edit);
            eventually(|| shapes(&client), right.clone());
        }
        // kubernetes#84419
        for kind in [SLICE, ENDPOINTS] {
            client.delete(kind, "kubernetes");
            eventually(|| shapes(&client), right.clone());
        }
        for instance in &instances {
            instance.signal(Signal::STOP);
        }
        client.delete(SLICE, "kubernetes");
        client.create(
            SLICE,
            json!({ "metadata": { "name": "kubernetes" }, "addressType": "IPv6", "endpoints": [] }),
        );
        for instance in &instances {
            instance.signal(Signal::CONT);
        }
        eventually(|| shapes(&client), right.clone());

        let edited = client.patch(
            SERVICE,
            "kubernetes",
            json!({ "spec": { "type": "NodePort" } }),
        );
        await_checks(&instances[0], 5);
        site.assert_still(&instances[0], 25);
        assert_eq!(client.get(SERVICE, "kubernetes"), edited);
    });
}
