//! A workload cluster's kubeconfig may have any certificate that kubectl takes.
//! `trimtab-endpoints` has the comparison with kubectl, for the client that both use.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

#[test]
fn a_workload_cluster_is_reached_with_a_plain_openssl_certificate_on_p521() {
    let folder = scratch_dir();
    fs::write(folder.join("ca.crt"), SHARED.authority.pem()).unwrap();
    fs::write(folder.join("ca.key"), SHARED.authority.key_pem()).unwrap();
    for args in [
        "ecparam -genkey -name secp521r1 -out key",
        "req -new -key key -subj /O=system:masters/CN=workload -out request",
        "x509 -req -in request -CA ca.crt -CAkey ca.key -out certificate",
    ] {
        run(Command::new("openssl")
            .current_dir(&folder)
            .args(args.split(' ')))
        .succeeded();
    }
    let data = |name| BASE64_STANDARD.encode(fs::read(folder.join(name)).unwrap());
    let user =
        json!({ "client-certificate-data": data("certificate"), "client-key-data": data("key") });
    let kubeconfig = SHARED.write_kubeconfig(&SHARED.servers[0].url(), &user);

    let lab = Lab::new("openssl");
    lab.trimtab.kill();
    lab.patch(
        SECRET,
        "c-kubeconfig",
        kubeconfig_secret(&fs::read(kubeconfig).unwrap()),
    );
    let _trimtab = spawn(&SHARED, "openssl", &[]);
    // A Machine is available only once its Node has been seen.
    lab.deploy(1, json!({}));
    assert_eq!(lab.list(MACHINE)[0]["status"]["phase"], "Running");
}
