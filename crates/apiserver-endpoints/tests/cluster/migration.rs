//! From upstream's reconciler to Trimtab and back, a server at a time, as the manual describes it.

use super::*;

fn roll(site: &mut Site, number: usize, reconciler: &str) {
    site.server(number).terminate();
    site.cluster.restart_server(
        number - 1,
        &[&format!("--endpoint-reconciler-type={reconciler}")],
    );
}

#[test]
fn a_live_cluster_moves_to_trimtab_and_back() {
    in_private_network(|| {
        let mut site = Site::start(
            3,
            &[
                "--endpoint-reconciler-type=lease",
                "--shutdown-delay-duration=1s",
            ],
        );
        await_hosts(&site.via(1), &[1, 2, 3]);
        let instances = [1, 2, 3].map(|number| site.beside(number, &[]));
        instances[0].wait_for_log("--endpoint-reconciler-type=none");
        site.assert_still(&instances[0], 10);

        roll(&mut site, 1, "none");
        roll(&mut site, 2, "none");
        // While upstream runs, its list stands, though it leaves out servers that answer.
        await_hosts(&site.via(1), &[3]);
        eventually(
            || instances.each_ref().map(|it| gauge(it, "upstream_running")),
            [1; 3],
        );
        site.assert_still(&instances[0], 40);
        assert!(
            site.via(1)
                .wait_for_event("kubernetes", "UpstreamReconcilerRunning")
                .contains("--endpoint-reconciler-type=none")
        );

        // The last server empties the list as it stops.
        site.server(3).terminate();
        await_hosts(&site.via(1), &[1, 2]);
        roll(&mut site, 3, "none");
        await_hosts(&site.via(1), &[1, 2, 3]);
        eventually(
            || instances.each_ref().map(|it| gauge(it, "upstream_running")),
            [0; 3],
        );

        let watch = site.via(3).watch(ENDPOINTS);
        roll(&mut site, 1, "lease");
        await_hosts(&site.via(3), &[1]);
        eventually(
            || instances.each_ref().map(|it| gauge(it, "upstream_running")),
            [1; 3],
        );
        let ours = |site: &Site| site.writes();
        let before = ours(&site);
        roll(&mut site, 2, "lease");
        assert!(
            watch
                .drain()
                .all(|seen| !addresses(&seen.object).is_empty())
        );
        roll(&mut site, 3, "lease");
        await_hosts(&site.via(1), &[1, 2, 3]);
        assert!(
            instances
                .iter()
                .all(|instance| instance.terminate().success())
        );
        assert_eq!((ours(&site), site.via(1).list(LEASE).len()), (before, 0));
    });
}
