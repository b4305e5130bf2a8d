//! What is refused at start.

use super::*;

#[test]
fn flags_that_cannot_work_are_refused_by_name() {
    let own = "--advertise-address=10.0.0.1";
    let fixed = "--reconciler=static";
    for (args, cause) in [
        (&[][..], "--advertise-address is required"),
        (&["--advertise-address=127.0.0.1"], "loopback"),
        (&["--advertise-address=::ffff:127.0.0.1"], "loopback"),
        (&["--advertise-address=fe80::1"], "link-local"),
        (&["--advertise-address=169.254.0.1"], "link-local"),
        (&["--advertise-address=api.example"], "--advertise-address"),
        (&[own, "--secure-port=0"], "--secure-port"),
        (
            &[own, "--reconciler=master-count", "--apiserver-count=0"],
            "--apiserver-count",
        ),
        (
            &[own, "--reconciler=master-count", "--apiserver-count", "-1"],
            "at least 1",
        ),
        (
            &[own, "--apiserver-count=3"],
            "--apiserver-count is only for",
        ),
        (&[own, "--address=10.0.0.2"], "--address is only for"),
        (&[own, "--health-checks=false"], "--health-checks"),
        (
            &[own, "--requestheader-allowed-names=proxy"],
            "--requestheader-client-ca-file",
        ),
        (
            &[own, "--client-ca-file=/no/such/file"],
            "--client-ca-file /no/such/file",
        ),
        (
            &[own, "--client-ca-file=Cargo.toml"],
            "holds no PEM certificate",
        ),
        (&[fixed], "needs at least one --address"),
        (
            &[fixed, own, "--address=10.0.0.2"],
            "--advertise-address is not for",
        ),
        // k0s#2787
        (&[fixed, "--address", ""], "--address"),
        (&[fixed, "--address=localhost"], "loopback"),
        (&[fixed, "--address=10.0.0"], "--address"),
        (
            &[fixed, "--address=https://lb:6443"],
            "without a scheme or a port",
        ),
        (
            &[fixed, "--address=10.0.0.1, fd00::1"],
            "different families",
        ),
    ] {
        run(Command::new(BINARY)
            .args(args)
            .arg("--kubeconfig=/no/kubeconfig"))
        .refused(cause);
    }
}
