//! `kube-system/extension-apiserver-authentication`.

use std::fs;

use super::*;

const MAP: &str = "extension-apiserver-authentication";

#[test]
fn the_config_map_is_merged_restored_and_never_duelled_over() {
    in_private_network(|| {
        let [proxy_ca, added, expired] = [("proxy", 2100), ("added", 2100), ("expired", 2001)]
            .map(|(name, year)| pki::Authority::expiring(name, year).pem());
        let proxy_file = scratch_dir().join("proxy.crt");
        let client_file = scratch_dir().join("client.crt");
        fs::write(&proxy_file, &proxy_ca).unwrap();
        let proxy_flag = format!("--requestheader-client-ca-file={}", proxy_file.display());
        let flags = [
            &*proxy_flag,
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-allowed-names=a,b",
        ];
        let site = Site::start(1, &flags);
        fs::write(&client_file, site.cluster.authority.pem()).unwrap();
        let system = site.cluster.within("kube-system");
        let data = || system.get(CONFIG_MAP, MAP)["data"].take();
        let upstreams = wait_for("the server's own", || {
            Some(data()).filter(|data| !data.is_null())
        });
        let written = || {
            site.cluster
                .writes("trimtab")
                .iter()
                .filter(|write| write.resource == "configmaps")
                .count()
        };

        let without_flags = site.beside(1, &[]);
        await_hosts(&site.via(1), &[1]);
        site.cluster
            .assert_no_request("trimtab", |it| it.resource == "configmaps");
        drop(without_flags);

        let trimtab = site.beside(
            1,
            &[
                &flags[..],
                &["--client-ca-file", client_file.to_str().unwrap()],
            ]
            .concat(),
        );
        await_checks(&trimtab, 3);
        assert_eq!(written(), 0, "the same flags give the same content");

        // A CA is added to the file, beside an expired one and a broken one.
        let broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        fs::write(
            &client_file,
            [&*expired, broken, &added.replace('\n', "\r\n")].concat(),
        )
        .unwrap();
        let both = merged(
            upstreams.clone(),
            json!({ "client-ca-file": format!("{}{added}", text(&upstreams["client-ca-file"])) }),
        );
        eventually(data, both.clone());
        trimtab.wait_for_log("skipping 1 malformed certificates");

        // The API server restores it too, and may be first.
        let created = || {
            site.cluster
                .writes("trimtab")
                .iter()
                .any(|write| write.resource == "configmaps" && write.code == 201)
        };
        wait_until("Trimtab to restore it", || {
            system.delete(CONFIG_MAP, MAP);
            wait_until("it to be back", || !data().is_null());
            await_checks(&trimtab, 3);
            created()
        });

        // kubernetes#128986: an update is not answered at once, and an unknown key never.
        let before = written();
        let watch = system.watch(CONFIG_MAP);
        system.patch(
            CONFIG_MAP,
            MAP,
            json!({ "data": { "from-the-future": "x", "client-ca-file": upstreams["client-ca-file"] } }),
        );
        await_checks(&trimtab, 5);
        assert_eq!(written(), before);
        // The API server drops the key at its own resync, so compare with the state just before our write.
        let mut previous = watch
            .until(|seen| seen.object["data"]["from-the-future"] == "x")
            .object;
        let ours = watch.until(|seen| {
            let is_ours = seen.object["data"]["client-ca-file"] == both["client-ca-file"];
            if !is_ours {
                previous.clone_from(&seen.object);
            }
            is_ours
        });
        assert_eq!(
            ours.object["data"]["from-the-future"],
            previous["data"]["from-the-future"]
        );
    });
}
