//! What the charts make of good, wrong and odd values.

use super::*;

fn at(path: &str, value: Value) -> Value {
    path.rsplit('.')
        .fold(value, |value, key| json!({ key: value }))
}

#[test]
fn a_wrong_value_fails_by_name() {
    for (chart, path, value) in [
        ("endpoints", "replicaCount", json!(2)),
        ("endpoints", "replicas", json!("two")),
        ("endpoints", "mode", json!("dryrun")),
        ("endpoints", "mode", Value::Null),
        ("endpoints", "controllers", json!([])),
        ("endpoints", "maxEndpointsPerSlice", json!(1001)),
        ("endpoints", "image.digest", json!("abc")),
        ("endpoints", "image.tga", json!("1")),
        ("endpoints", "logLevel", json!("verbose")),
        ("endpoints", "apiServers", json!(["https://user:secret@lb"])),
        ("endpoints", "resources.limits.memory", json!("1GB")),
        ("endpoints", "metrics.port", json!(80)),
        ("endpoints", "serviceAccount.create", json!(false)),
        ("apiserver-endpoints", "reconciler", json!("static")),
        ("apiserver-endpoints", "reconciler", json!("master-count")),
        ("apiserver-endpoints", "addresses", json!(["10.0.0.1"])),
        ("apiserver-endpoints", "healthChecks", json!(false)),
        (
            "servicecidr-bootstrap",
            "serviceClusterIPRange",
            json!(["10.96.0.0"]),
        ),
        (
            "servicecidr-bootstrap",
            "serviceClusterIPRange",
            json!(["10.96.0.0/16", "10.97.0.0/16"]),
        ),
        ("machinedeployment", "watchFilter", json!("a b")),
        ("machinedeployment", "watchNamespace", json!("Fleet")),
    ] {
        let output = template(chart, &at(path, value));
        assert!(
            output.code > 0 && output.stderr.contains(path.rsplit('.').next().unwrap()),
            "{path}: {output:?}"
        );
    }
}

/// Every value that takes text, with `text` in each place where it can stand.
fn with_text(schema: &Value, path: &str, text: &str) -> Vec<(String, Value)> {
    let kind = schema["type"].get(0).unwrap_or(&schema["type"]);
    let value = match (kind.as_str(), &schema["items"]) {
        (Some("object"), _) if schema["default"].is_null() => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let inner = |(key, schema): (&String, _)| {
                with_text(
                    schema,
                    format!("{path}.{key}").trim_start_matches('.'),
                    text,
                )
            };
            return properties.flat_map(inner).collect();
        }
        (Some("object"), _) => json!({ "key": text }),
        (Some("string"), _) => json!(text),
        (Some("array"), item) if item["type"] == "object" => {
            let fields = items(&item["required"])
                .map(trimtab_lab::text)
                .chain(["name"]);
            json!([fields.map(|field| (field, text)).collect::<Value>()])
        }
        (Some("array"), _) => json!([text]),
        _ => return Vec::new(),
    };
    vec![(path.to_owned(), value)]
}

#[test]
fn text_stays_text() {
    const ODD: &str = "a\"b'c\\\n---\nkind: Secret\n  x: [{{ .Values }}, #\u{2028}]";
    let monitored = json!({ "metrics": { "serviceMonitor": { "enabled": true }, "prometheusRule": { "enabled": true } } });
    for chart in CONTROLLERS {
        let schema =
            serde_json::from_str(&read(&format!("charts/{chart}/values.schema.json"))).unwrap();
        let mut accepted = 0;
        for ((path, odd), (_, plain)) in with_text(&schema, "", ODD)
            .into_iter()
            .zip(with_text(&schema, "", "PLAIN"))
        {
            let render = |value| template(chart, &merged(monitored.clone(), at(&path, value)));
            let output = render(odd);
            if output.code != 0 {
                assert!(
                    output
                        .stderr
                        .contains(&format!("/{}", path.replace('.', "/"))),
                    "{path}: {}",
                    output.stderr
                );
                continue;
            }
            let expected = json!(parse(&render(plain).succeeded()))
                .to_string()
                .replace("\"PLAIN\"", &json!(ODD).to_string());
            assert_eq!(
                json!(parse(&output.stdout)).to_string(),
                expected,
                "{chart}: {path}"
            );
            accepted += 1;
        }
        assert!(accepted > 10, "{chart}");
    }
}

#[test]
fn the_defaults_are_two_spread_replicas_of_this_version() {
    for chart in CONTROLLERS {
        let values = if chart == "apiserver-endpoints" {
            json!({ "reconciler": "static", "addresses": ["fd00::1"] })
        } else {
            Value::Null
        };
        let objects = parse(&template(chart, &values).succeeded());
        let spec = &of_kind(&objects, "Deployment")["spec"];
        let budget = &of_kind(&objects, "PodDisruptionBudget")["spec"];
        let pod = &spec["template"]["spec"];
        assert_eq!(
            (&spec["replicas"], &budget["maxUnavailable"]),
            (&json!(2), &json!(1))
        );
        assert_eq!(
            [
                &budget["selector"],
                &pod["topologySpreadConstraints"][0]["labelSelector"]
            ],
            [&spec["selector"]; 2]
        );
        assert_eq!(
            pod["containers"][0]["image"],
            format!("trimtab.dev/{chart}:{}", env!("CARGO_PKG_VERSION"))
        );
    }
}

#[test]
fn a_hosted_control_plane_gets_its_kubeconfig_and_no_rights_here() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let values = json!({ "kubeconfig": { "secretName": "tenant" }, "crds": { "install": true }, "image": { "digest": digest }, "apiServers": ["lb:6443", "https://[fd00::1]"] });
    let objects = parse(&template("servicecidr-bootstrap", &values).succeeded());
    let kinds: Vec<_> = objects.iter().map(|object| text(&object["kind"])).collect();
    assert_eq!(
        kinds,
        [
            "PodDisruptionBudget",
            "ServiceAccount",
            "Service",
            "Deployment"
        ]
    );
    let pod = &objects[3]["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let file = format!(
        "{}/{}",
        text(&container["volumeMounts"][0]["mountPath"]),
        text(&pod["volumes"][0]["secret"]["items"][0]["path"])
    );
    assert_eq!(
        container["args"].as_array().unwrap()[..3],
        [
            "--api-server=lb:6443",
            "--api-server=https://[fd00::1]",
            &format!("--kubeconfig={file}")
        ]
    );
    assert!(
        pod["automountServiceAccountToken"] == false
            && text(&container["image"]).ends_with(&format!("@{digest}"))
    );
}

#[test]
fn any_release_name_installs_beside_another_with_its_monitoring() {
    let cluster = Cluster::start();
    let operator = |name, plural| Kind::new("monitoring.coreos.com/v1", name, plural);
    let monitor = operator("ServiceMonitor", "servicemonitors");
    let rule = operator("PrometheusRule", "prometheusrules");
    [monitor, rule]
        .into_iter()
        .for_each(|kind| drop(cluster.create(CRD, provider::crd(kind))));
    cluster.wait_for_crds();
    let values = json!({
        "metrics": { "serviceMonitor": { "enabled": true }, "prometheusRule": { "enabled": true } },
        "flowSchema": { "enabled": true },
    });
    for (release, namespace) in [
        ("a", "123"),
        ("a", "no"),
        ("1.5", "no"),
        (&"x".repeat(53), "no"),
    ] {
        let args = [
            "install",
            release,
            "charts/servicecidr-bootstrap",
            "--create-namespace",
            "--namespace",
            namespace,
        ];
        helm(Some(&cluster), &args, &values).succeeded();
    }
    let schemas = Kind::new(
        "flowcontrol.apiserver.k8s.io/v1",
        "FlowSchema",
        "flowschemas",
    );
    assert_eq!(
        cluster
            .select(schemas, "app.kubernetes.io/managed-by=Helm")
            .len(),
        4
    );
    let ns = cluster.within("123");
    let service = ns.list(SERVICE).remove(0);
    let rules = ns.list(rule).remove(0);
    let selector = ns.list(monitor)[0]["spec"]["selector"]["matchLabels"].clone();
    assert_eq!(
        merged(service["metadata"]["labels"].clone(), selector),
        service["metadata"]["labels"]
    );
    let groups: Vec<_> = items(&rules["spec"]["groups"])
        .map(|group| text(&group["name"]))
        .collect();
    assert_eq!(groups, ["trimtab", "trimtab-servicecidr-bootstrap"]);
    for rule in items(&rules["spec"]["groups"]).flat_map(|group| items(&group["rules"])) {
        let query = text(&rule["expr"]);
        let own = format!(r#"{{namespace="123", job="{}""#, name(&service));
        assert_eq!(
            query.matches(&own).count(),
            query.matches('{').count(),
            "{query}"
        );
    }
}

#[test]
fn a_network_policy_lets_in_only_the_metrics_port() {
    let cluster = Cluster::start();
    let peers = json!([{ "podSelector": { "matchLabels": { "app": "prometheus" } } }]);
    let values = json!({ "networkPolicy": { "enabled": true, "metricsFrom": peers } });
    let release = release::Release::install(&cluster, "endpoints", &values);
    let kind = Kind::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
    let spec = release.objects(kind)[0]["spec"].take();
    let ports = json!([{ "port": 8080, "protocol": "TCP" }]);
    assert_eq!(spec["ingress"], json!([{ "from": peers, "ports": ports }]));
    assert_eq!(spec["egress"], json!([{}]));
}

#[test]
fn a_ca_is_mounted_by_its_folder_so_that_a_rename_shows() {
    let files =
        json!({ "clientCAFile": "/pki/ca.crt", "requestHeaderClientCAFile": "/pki/proxy.crt" });
    let objects =
        parse(&template("apiserver-endpoints", &json!({ "authentication": files })).succeeded());
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"]["spec"];
    let volume = json!({ "name": "ca-0", "hostPath": { "path": "/pki", "type": "Directory" } });
    assert_eq!(pod["volumes"], json!([volume]));
    let mount = json!({ "name": "ca-0", "mountPath": "/pki", "readOnly": true });
    assert_eq!(pod["containers"][0]["volumeMounts"], json!([mount]));

    for (values, cause) in [
        (
            json!({ "authentication": { "clientCAFile": "/etc/ca.crt" } }),
            "cannot be / or /etc",
        ),
        (
            json!({ "authentication": files, "securityContext": { "runAsUser": 0 } }),
            "root could read the keys",
        ),
    ] {
        let refusal = template("apiserver-endpoints", &values).stderr;
        assert!(refusal.contains(cause), "{refusal}");
    }
}
