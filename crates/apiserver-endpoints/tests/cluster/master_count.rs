//! `--reconciler master-count`.

use super::*;

#[test]
fn r22609_a_killed_server_leaves_and_a_malformed_list_is_rebuilt() {
    in_private_network(|| {
        let site = Site::start(2, &[]);
        site.via(1).create(
            ENDPOINTS,
            merged(
                json!({ "metadata": { "name": "kubernetes" } }),
                subsets(&[8, 9], 6443),
            ),
        );
        let _instances = [1, 2].map(|number| {
            site.beside(
                number,
                &["--reconciler=master-count", "--apiserver-count=2"],
            )
        });
        await_hosts(&site.via(1), &[1, 2]);
        let two_subsets =
            json!({ "subsets": [subsets(&[7], 1)["subsets"][0], subsets(&[1], 2)["subsets"][0]] });
        site.via(1).patch(ENDPOINTS, "kubernetes", two_subsets);
        await_hosts(&site.via(1), &[1, 2]);
        site.server(2).kill();
        await_hosts(&site.via(1), &[1]);
    });
}

#[test]
fn r19989_with_too_low_a_count_the_list_holds_still_and_warns() {
    in_private_network(|| {
        let site = Site::start(3, &[]);
        let start = |number| {
            site.beside(
                number,
                &["--reconciler=master-count", "--apiserver-count=1"],
            )
        };
        let _first = start(1);
        await_hosts(&site.via(2), &[1]);
        let others = [2, 3].map(start);
        assert!(
            site.via(2)
                .wait_for_event("kubernetes", "TooManyAPIServers")
                .contains("--apiserver-count")
        );
        eventually(|| gauge(&others[1], "too_many_servers"), 1);
        site.assert_still(&others[0], 20);
        site.server(1).kill();
        wait_until(
            "a successor",
            || matches!(&site.via(2).listed("kubernetes")[..], [only] if *only != host(1).to_string()),
        );
    });
}
