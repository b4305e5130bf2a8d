//! Variables and files that are nearly right. None of these needs a cluster.

use std::fs;

use super::*;

fn bare() -> Command {
    let mut command = Command::new(BINARY);
    command.env_clear().env("HOME", scratch_dir());
    command
}

#[test]
fn a_near_miss_is_refused_with_what_was_meant() {
    run(bare().env("TRIMTAB_DRYRUN", "true")).refused("did you mean TRIMTAB_DRY_RUN?");
    run(bare().arg("--resync-period=10M")).refused("write 10m for minutes");
    run(bare().env("TRIMTAB_RESYNC_PERIOD", "10M")).refused("write 10m for minutes");
}

#[test]
fn a_value_with_a_line_ending_or_in_another_case_has_its_meaning() {
    // Only `annotated` makes this list of controllers an error.
    let cause = "nothing to do under --services annotated";
    run(bare()
        .arg("--controllers=Mirroring")
        .env("TRIMTAB_SERVICES", "annotated\r\n"))
    .refused(cause);
    run(bare().args(["--controllers=mirroring", "--services", "Annotated"])).refused(cause);
}

#[test]
fn an_endless_file_is_refused_at_the_stated_size() {
    let limit = "/dev/zero: it is larger than 16 MiB";
    run(bare().args(["status", "--kubeconfig=/dev/zero"])).refused(limit);
    run(bare().arg("status").env("KUBECONFIG", "/dev/zero\r\n")).refused(limit);
    for (cluster, user) in [
        (json!({ "certificate-authority": "/dev/zero" }), json!({})),
        (json!({}), json!({ "tokenFile": "/dev/zero" })),
        (
            json!({}),
            json!({ "client-certificate": "/dev/zero", "client-key-data": "AAAA" }),
        ),
        (
            json!({}),
            json!({ "client-certificate-data": "AAAA", "client-key": "/dev/zero" }),
        ),
    ] {
        let folder = scratch_dir();
        fs::write(folder.join("ca.crt"), pki::Authority::new("any").pem()).unwrap();
        let base = json!({ "server": "https://127.0.0.1:1", "certificate-authority": "ca.crt" });
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{ "name": "c", "context": { "cluster": "c", "user": "u" } }],
            "clusters": [{ "name": "c", "cluster": merged(base, cluster) }],
            "users": [{ "name": "u", "user": user }],
        });
        fs::write(folder.join("config"), kubeconfig.to_string()).unwrap();
        command(&folder.join("config"), &["status"]).refused(limit);
    }
}
