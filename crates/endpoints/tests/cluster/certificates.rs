//! Certificates as `openssl` makes them, with kubectl as the oracle.
//!
//! One API server holds every serving certificate, and picks one by the name that the client asks for.

use std::{fs, path::PathBuf};

use super::*;

/// A name, and the arguments of `openssl genpkey`.
const KEY_TYPES: [(&str, &str); 6] = [
    ("rsa2048", "-algorithm RSA -pkeyopt rsa_keygen_bits:2048"),
    ("rsa4096", "-algorithm RSA -pkeyopt rsa_keygen_bits:4096"),
    ("p256", "-algorithm EC -pkeyopt ec_paramgen_curve:P-256"),
    ("p384", "-algorithm EC -pkeyopt ec_paramgen_curve:P-384"),
    ("p521", "-algorithm EC -pkeyopt ec_paramgen_curve:P-521"),
    ("ed25519", "-algorithm ED25519"),
];
const ADMIN: &str = "/O=system:masters/CN=person";

/// A folder of keys and certificates, and the kubeconfigs to try.
struct Pki {
    folder: PathBuf,
    server_flags: Vec<String>,
    cases: Vec<Case>,
}

struct Case {
    /// Changes to a kubeconfig that works.
    cluster: Value,
    user: Value,
    /// What Trimtab says, where kubectl refuses too.
    refusal: Option<&'static str>,
}

impl Pki {
    fn openssl(&self, args: &str) -> String {
        let mut command = Command::new("openssl");
        run(command
            .current_dir(&self.folder)
            .args(args.split_whitespace()))
        .succeeded()
    }

    /// Makes `<name>.crt` for `<key>.key`. `signing` is the rest of the arguments of `openssl x509 -req`.
    fn issue(&self, name: &str, key: &str, subject: &str, extensions: &str, signing: &str) {
        fs::write(self.folder.join("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() {
            ""
        } else {
            "-extfile extensions"
        };
        self.openssl(&format!(
            "req -new -key {key}.key -subj {subject} -out request"
        ));
        self.openssl(&format!(
            "x509 -req -in request -out {name}.crt {extensions} {signing}"
        ));
    }

    /// Has the server answer to `name` with `<name>.crt`.
    fn serve(&mut self, name: &str, key: &str) {
        let folder = self.folder.display();
        self.server_flags.push(format!(
            "--tls-sni-cert-key={folder}/{name}.crt,{folder}/{key}.key:{name}"
        ));
    }

    fn trust(&mut self, name: &str, authority: &str, refusal: Option<&'static str>) {
        self.cases.push(Case {
            cluster: json!({ "tls-server-name": name, "certificate-authority-data": null, "certificate-authority": format!("{authority}.crt") }),
            user: json!({}),
            refusal,
        });
    }

    fn present(&mut self, certificate: &str, key: &str, refusal: Option<&'static str>) {
        let files = json!({ "client-certificate": format!("{certificate}.crt"), "client-key": format!("{key}.key") });
        self.cases.push(Case {
            cluster: json!({}),
            user: files,
            refusal,
        });
    }

    fn add_serving_certificates(&mut self, key: &str) {
        let authority = format!("ca-{key}");
        // The impostor has the CA's name, and another key.
        let impostor = format!("impostor-{key}");
        self.openssl(&format!(
            "req -x509 -key {authority}.key -subj /CN=ca -out {authority}.crt"
        ));
        self.openssl(&format!(
            "req -x509 -key {key}.key -subj /CN=ca -out {impostor}.crt"
        ));
        let digests = if key == "ed25519" {
            &[""][..]
        } else {
            &["-sha256", "-sha384", "-sha512"]
        };
        for digest in digests {
            let name = format!("{key}{digest}");
            let signing = format!("-CA {authority}.crt -CAkey {authority}.key {digest}");
            self.issue(
                &name,
                key,
                "/CN=server",
                &format!("subjectAltName=DNS:{name}"),
                &signing,
            );
            self.serve(&name, key);
            self.trust(&name, &authority, None);
            self.trust(&name, &impostor, Some("BadSignature"));
        }
        let name = format!("self-signed-{key}");
        self.openssl(&format!("req -x509 -key {key}.key -subj /CN=server -addext subjectAltName=DNS:{name} -out {name}.crt"));
        self.serve(&name, key);
        self.trust(&name, &name, None);
    }

    /// A certificate that is its own CA is spared no check but that of its issuer.
    fn add_unfit_certificates(&mut self) {
        for (name, extensions, days, refusal) in [
            ("expired", "subjectAltName=DNS:expired", 0, "Expired"),
            (
                "misnamed",
                "subjectAltName=DNS:other",
                1,
                "not valid for name",
            ),
            (
                "of-a-client",
                "subjectAltName=DNS:of-a-client\nextendedKeyUsage=clientAuth",
                1,
                "InvalidPurpose",
            ),
            (
                "critical",
                "subjectAltName=DNS:critical\n1.2.3.4=critical,ASN1:NULL",
                1,
                "CriticalExtension",
            ),
        ] {
            let extensions = format!("basicConstraints=CA:TRUE\n{extensions}");
            self.issue(
                name,
                "p256",
                "/CN=server",
                &extensions,
                &format!("-signkey p256.key -days {days}"),
            );
            self.serve(name, "p256");
            self.trust(name, name, Some(refusal));
        }
        self.trust(
            "self-signed-p256",
            "self-signed-p384",
            Some("invalid peer certificate"),
        );
    }

    fn add_client_certificates(&mut self, key: &str) {
        let signing = "-CA lab.crt -CAkey lab.key";
        let [plain, extended] = ["v1", "v3"].map(|version| format!("{version}-{key}"));
        // From 3.2, openssl makes version 1 only when told to.
        if run(Command::new("openssl").args(["req", "-help"]))
            .stderr
            .contains("-x509v1")
        {
            self.openssl(&format!("req -x509v1 -config /dev/null -key {key}.key -subj {ADMIN} {signing} -out {plain}.crt"));
        } else {
            self.issue(&plain, key, ADMIN, "", signing);
        }
        assert!(
            self.openssl(&format!("x509 -in {plain}.crt -text"))
                .contains("Version: 1 ")
        );
        self.issue(
            &extended,
            key,
            ADMIN,
            "extendedKeyUsage=clientAuth",
            signing,
        );
        self.present(&plain, key, None);
        self.present(&extended, key, None);
        self.present(&plain, &format!("ca-{key}"), Some("is not the key of"));
        if key != "ed25519" {
            self.openssl(&format!(
                "pkey -in {key}.key -traditional -out traditional-{key}.key"
            ));
            self.present(&plain, &format!("traditional-{key}"), None);
        }
    }
}

#[test]
fn a_certificate_works_exactly_when_it_works_for_kubectl() {
    let mut pki = Pki {
        folder: scratch_dir(),
        server_flags: Vec::new(),
        cases: Vec::new(),
    };
    for (key, algorithm) in KEY_TYPES {
        pki.openssl(&format!("genpkey {algorithm} -out {key}.key"));
        pki.openssl(&format!("genpkey {algorithm} -out ca-{key}.key"));
        pki.add_serving_certificates(key);
    }
    pki.add_unfit_certificates();
    // A server's own certificate is trusted too when a CA has signed it.
    pki.trust("p256-sha256", "p256-sha256", None);

    let cluster = Cluster::start_with(Options {
        flags: pki.server_flags.clone(),
        ..Options::default()
    });
    cluster.new_namespace("empty");
    fs::write(pki.folder.join("lab.crt"), cluster.authority.pem()).unwrap();
    fs::write(pki.folder.join("lab.key"), cluster.authority.key_pem()).unwrap();
    for (key, _) in KEY_TYPES {
        pki.add_client_certificates(key);
    }
    // This puts the curve's parameters before the key.
    pki.openssl("ecparam -genkey -name prime256v1 -out ecparam.key");
    pki.issue(
        "ecparam",
        "ecparam",
        ADMIN,
        "",
        "-CA lab.crt -CAkey lab.key",
    );
    pki.present("ecparam", "ecparam", None);

    let base: Value =
        serde_json::from_slice(&fs::read(cluster.kubeconfig("person")).unwrap()).unwrap();
    let kubeconfig = pki.folder.join("kubeconfig");
    for case in &pki.cases {
        let mut config = base.clone();
        config["clusters"][0]["cluster"] = merged(
            config["clusters"][0]["cluster"].take(),
            case.cluster.clone(),
        );
        if case.user != json!({}) {
            config["users"][0]["user"] = case.user.clone();
        }
        fs::write(&kubeconfig, config.to_string()).unwrap();
        let kubectl = run(Command::new(tools::find("kubectl"))
            .env("NO_PROXY", "*")
            .args(["get", "--raw=/api/v1/namespaces/empty", "--kubeconfig"])
            .arg(&kubeconfig));
        let trimtab = command(&kubeconfig, &["diff", "-n", "empty"]);
        let works = case.refusal.is_none();
        assert!(
            [kubectl.code == 0, trimtab.code == 0] == [works; 2]
                && trimtab.stderr.contains(case.refusal.unwrap_or("")),
            "{} {}\n{kubectl:?}\n{trimtab:?}",
            case.cluster,
            case.user
        );
    }
}
