use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use proptest::prelude::*;
use smallvec::smallvec;
use trimtab_common::{Key, Text, watch::Event};

use super::*;
use crate::model::*;

fn key() -> Key {
    Key::new("shop", "web")
}

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().copied().collect()
}

fn service() -> Service {
    let port = ServicePort {
        name: "http".into(),
        protocol: "TCP".into(),
        app_protocol: None,
        target: TargetPort::Number(80),
    };
    let source = PodSource::Spec(Selector::parse("app=web").unwrap());
    Service {
        key: key(),
        uid: "uid".into(),
        source,
        families: vec![Family::V4],
        ports: vec![port],
        ..Service::default()
    }
}

/// Pod `number`, ready, on the Node of zone `number % 3`.
fn pod(number: usize) -> Pod {
    let key = key().sibling(&format!("pod-{number}"));
    let node = Some(format!("node-{}", number % 3).into());
    let target = Target::pod(&key, &number.to_string());
    let mut pod = Pod {
        key,
        target,
        labels: labels(&[("app", "web")]),
        node,
        ready: true,
        ..Pod::default()
    };
    pod.add_ip(&format!("10.1.{}.{}", number / 250, number % 250 + 1));
    pod
}

fn node(number: usize, cores: u64) -> Node {
    Node {
        name: format!("node-{number}").into(),
        zone: Some(format!("zone-{number}").into()),
        millicores: cores * 1000,
        counted: true,
        ..Node::default()
    }
}

/// A cluster in which plans take effect at once, by way of the wire format.
struct Model {
    cluster: Cluster,
    settings: Settings,
}

impl Model {
    fn new(service: Service, pods: usize, slice_size: usize) -> Self {
        let mut model = Self {
            cluster: Cluster::default(),
            settings: Settings {
                slice_size,
                ..Settings::default()
            },
        };
        model.cluster.apply_service(Event::Apply(service));
        for number in 0..3 {
            model.cluster.apply_node(Event::Apply(node(number, 4)));
        }
        model.add((0..pods).map(pod));
        model
    }

    fn add(&mut self, pods: impl IntoIterator<Item = Pod>) {
        for pod in pods {
            self.cluster.apply_pod(Event::Apply(pod));
        }
    }

    /// Makes the planned changes, calling `check` after each, and returns their verbs.
    fn settle_checking(
        &mut self,
        controller: Controller,
        check: impl Fn(&Self),
    ) -> Vec<&'static str> {
        let changes = plan(controller, &self.cluster, &key(), self.settings).changes;
        let object = |bytes: &[u8]| {
            trimtab_common::proto::unwrap_envelope(bytes)
                .unwrap()
                .to_vec()
        };
        for change in &changes {
            match &change.edit {
                Edit::Slice(step) => drop(self.cluster.apply_slice(match step.after() {
                    Some(new) => Event::Apply(Slice::decode(&object(&new.encode())).unwrap()),
                    None => Event::Delete(step.before().unwrap().clone()),
                })),
                Edit::Endpoints(step) => {
                    let sent = |new: &Endpoints| new.encode(order::Order::default());
                    self.cluster.apply_endpoints(match step.after() {
                        Some(new) => Event::Apply(Endpoints::decode(&object(&sent(new))).unwrap()),
                        None => Event::Delete(step.before().unwrap().clone()),
                    });
                }
            }
            check(self);
        }
        changes
            .iter()
            .map(|change| change.edit.verb().as_str())
            .collect()
    }

    fn settle(&mut self, controller: Controller) -> Vec<&'static str> {
        self.settle_checking(controller, |_| {})
    }

    fn slices(&self) -> Vec<&Arc<Slice>> {
        self.cluster.slices(&key(), Manager::Pods)
    }

    fn sizes(&self) -> Vec<usize> {
        let mut sizes: Vec<_> = self
            .slices()
            .iter()
            .map(|slice| slice.endpoints.len())
            .collect();
        sizes.sort_unstable();
        sizes
    }

    fn hints(&self) -> Vec<usize> {
        let mut counts = BTreeMap::<Text, usize>::new();
        for hints in self
            .slices()
            .iter()
            .flat_map(|slice| &slice.endpoints)
            .filter_map(|endpoint| endpoint.hints.as_ref())
        {
            *counts.entry(hints.zones[0].clone()).or_default() += 1;
        }
        counts.into_values().collect()
    }
}

/// Slices of at most 10, settled after each batch of Pods.
fn packed(batches: &[std::ops::Range<usize>]) -> Model {
    let mut model = Model::new(service(), 0, 10);
    model.settle(Controller::Slices);
    for batch in batches {
        model.add(batch.clone().map(pod));
        model.settle(Controller::Slices);
    }
    model
}

#[test]
fn a_service_without_pods_gets_one_empty_slice() {
    assert_eq!(packed(&[]).sizes(), [0]);
}

#[test]
fn new_pods_fill_whole_slices_and_reuse_the_empty_one() {
    let mut model = packed(&[]);
    model.add((0..25).map(pod));
    assert_eq!(
        model.settle(Controller::Slices),
        ["create", "create", "update"]
    );
    assert_eq!(model.sizes(), [5, 10, 10]);
}

#[test]
fn a_readiness_change_rewrites_one_slice() {
    let mut model = packed(&[0..10, 10..25]);
    model.add([Pod {
        ready: false,
        ..pod(3)
    }]);
    assert_eq!(model.settle(Controller::Slices), ["update"]);
}

#[test]
fn a_new_pod_goes_into_a_slice_that_changes_anyway() {
    let mut model = packed(&[0..10, 10..25]);
    model.add([
        Pod {
            finished: true,
            ..pod(3)
        },
        pod(25),
    ]);
    assert_eq!(model.settle(Controller::Slices), ["update"]);
    assert_eq!(model.sizes(), [5, 10, 10]);
}

#[test]
fn new_pods_go_where_they_all_fit() {
    assert_eq!(packed(&[0..25, 25..28]).sizes(), [8, 10, 10]);
}

#[test]
fn new_pods_are_not_split_over_two_slices() {
    assert_eq!(packed(&[0..28, 28..31]).sizes(), [3, 8, 10, 10]);
}

#[test]
fn of_the_slices_with_room_the_fullest_is_chosen() {
    assert_eq!(packed(&[0..28, 28..31, 31..32]).sizes(), [3, 9, 10, 10]);
}

#[test]
fn a_lower_maximum_splits_no_slice() {
    let mut model = packed(&[0..10, 10..25]);
    model.settings.slice_size = 2;
    assert!(model.settle(Controller::Slices).is_empty());
}

#[test]
fn a_port_edit_keeps_the_names_and_every_pod_published_throughout() {
    let mut model = Model::new(service(), 0, 10);
    for batch in [0..7, 7..13, 13..33] {
        model.add(batch.map(pod));
        model.settle(Controller::Slices);
    }
    let mut edited = service();
    edited.ports[0].target = TargetPort::Number(81);
    model.cluster.apply_service(Event::Apply(edited));
    let verbs = model.settle_checking(Controller::Slices, |model| {
        let published: HashSet<_> = model
            .slices()
            .iter()
            .flat_map(|it| &it.endpoints)
            .map(|it| it.addresses.clone())
            .collect();
        assert_eq!(published.len(), 33);
    });
    assert_eq!(verbs, ["update"; 4]);
}

#[test]
fn a_service_being_deleted_gets_updates_but_no_new_slice() {
    let mut model = Model::new(service(), 2, 2);
    model.settle(Controller::Slices);
    model.cluster.apply_service(Event::Apply(Service {
        deleting: true,
        ..service()
    }));
    model.add([
        Pod {
            ready: false,
            ..pod(0)
        },
        pod(2),
    ]);
    assert_eq!(model.settle(Controller::Slices), ["update"]);
}

#[test]
fn a_change_to_any_field_of_a_stored_endpoint_is_put_right() {
    fn target(endpoint: &mut Endpoint, edit: fn(&mut Target)) {
        let mut target = Target::clone(endpoint.target.as_ref().unwrap());
        edit(&mut target);
        endpoint.target = Some(Shared::new(target));
    }
    let edits: [fn(&mut Endpoint); 17] = [
        |it| it.addresses = smallvec!["10.9.9.9".into()],
        |it| it.addresses.push("10.9.9.9".into()),
        |it| it.conditions.ready = Some(false),
        |it| it.conditions.serving = Some(false),
        |it| it.conditions.terminating = None,
        |it| it.hostname = Some("x".into()),
        |it| it.node = None,
        |it| it.zone = Some("x".into()),
        |it| {
            it.hints = Some(Shared::new(Hints {
                zones: vec!["x".into()],
                nodes: vec![],
            }));
        },
        |it| {
            it.hints = Some(Shared::new(Hints {
                zones: vec![],
                nodes: vec!["x".into()],
            }));
        },
        |it| it.deprecated_topology = Some(labels(&[("x", "y")])),
        |it| target(it, |it| it.api_version = Some("x".into())),
        |it| target(it, |it| it.kind = None),
        |it| target(it, |it| it.namespace = None),
        |it| target(it, |it| it.name = None),
        |it| target(it, |it| it.uid = None),
        |it| target(it, |it| it.field_path = Some("x".into())),
    ];
    let port_edits: [fn(&mut Port); 4] = [
        |it| it.name = "x".into(),
        |it| it.number = None,
        |it| it.protocol = "UDP".into(),
        |it| it.app_protocol = Some("x".into()),
    ];
    let mut model = Model::new(service(), 2, 100);
    model.settle(Controller::Slices);
    let right = Slice::clone(model.slices()[0]);
    let with_endpoint = edits.map(|edit| {
        let mut slice = right.clone();
        edit(&mut slice.endpoints[1]);
        slice
    });
    let with_port = port_edits.map(|edit| {
        let mut port = right.ports[0].clone();
        edit(&mut port);
        Slice {
            ports: [port].into_iter().collect(),
            ..right.clone()
        }
    });
    for wrong in with_endpoint.into_iter().chain(with_port) {
        let described = format!("{wrong:?}");
        model.cluster.apply_slice(Event::Apply(wrong));
        assert_eq!(model.settle(Controller::Slices), ["update"], "{described}");
        assert_eq!(**model.slices()[0], right, "{described}");
    }
}

#[test]
fn a_change_to_any_field_of_a_stored_address_is_put_right() {
    let edits: [fn(&mut Endpoints); 8] = [
        |it| it.subsets[0].ready[0].ip = "10.0.0.1".into(),
        |it| it.subsets[0].ready[0].hostname = Some("x".into()),
        |it| it.subsets[0].ready[0].node = None,
        |it| it.subsets[0].ready[0].target = None,
        |it| it.subsets[0].unready = std::mem::take(&mut it.subsets[0].ready),
        |it| it.subsets[0].ports = Ports::default(),
        |it| it.meta.labels = Labels::default(),
        |it| it.meta.annotations = labels(&[(names::OVER_CAPACITY, "truncated")]),
    ];
    let mut model = Model::new(service(), 2, 100);
    model.settle(Controller::Endpoints);
    let right = Endpoints::clone(model.cluster.endpoints(&key()).unwrap());
    for edit in edits {
        let mut wrong = right.clone();
        edit(&mut wrong);
        model.cluster.apply_endpoints(Event::Apply(wrong));
        assert_eq!(model.settle(Controller::Endpoints), ["update"]);
        assert_eq!(**model.cluster.endpoints(&key()).unwrap(), right);
    }
}

#[test]
fn comparing_allocates_nothing() {
    let mut model = Model::new(service(), 50, 100);
    model.settle(Controller::Slices);
    model.settle(Controller::Endpoints);
    let slice = model.slices()[0];
    let endpoints = model.cluster.endpoints(&key()).unwrap();
    let same_slice = Slice::clone(slice);
    let same_subsets = endpoints.subsets.clone();
    let counted = allocation_counter::measure(|| {
        assert!(**slice == same_slice && endpoints.has_subsets(&same_subsets));
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
fn a_pod_change_costs_the_same_in_a_crowded_namespace() {
    let cost = |neighbours: usize| {
        let mut model = Model::new(service(), 10, 100);
        for number in 10..10 + neighbours {
            let app = format!("other-{number}");
            let source =
                PodSource::Spec(Selector::parse(&format!("a-release=shop,app={app}")).unwrap());
            model.cluster.apply_service(Event::Apply(Service {
                key: key().sibling(&app),
                source,
                ..service()
            }));
            model.add([Pod {
                labels: labels(&[("a-release", "shop"), ("app", &app)]),
                ..pod(number)
            }]);
        }
        let changed = Pod {
            labels: labels(&[("a-release", "shop"), ("app", "web")]),
            ..pod(0)
        };
        (
            model.cluster.candidates(&changed).count(),
            model
                .cluster
                .select(&key().namespace, service().selector().unwrap())
                .len(),
        )
    };
    assert_eq!([cost(3), cost(3000)], [(2, 10); 2]);
}

#[test]
fn truncation_drops_unready_addresses_first() {
    for (ready, unready, expected) in [
        (1000, 0, (1000, 0, false)),
        (990, 20, (990, 10, true)),
        (1000, 1, (1000, 0, true)),
        (1001, 5, (1000, 0, true)),
    ] {
        let mut model = Model::new(service(), ready, 100);
        model.add((ready..ready + unready).map(|number| Pod {
            ready: false,
            ..pod(number)
        }));
        model.settle(Controller::Endpoints);
        let endpoints = model.cluster.endpoints(&key()).unwrap();
        let marked = endpoints
            .meta
            .annotations
            .has(names::OVER_CAPACITY, "truncated");
        assert_eq!(
            (
                endpoints.subsets[0].ready.len(),
                endpoints.subsets[0].unready.len(),
                marked
            ),
            expected
        );
        assert!(model.settle(Controller::Endpoints).is_empty());
    }
}

#[test]
fn auto_hints_follow_each_zones_cpu() {
    for (cores, pods, expected) in [
        ([4, 4, 4], vec![0, 1, 2], vec![1, 1, 1]),
        ([4, 8, 0], vec![0, 3, 6, 9, 12, 15], vec![2, 4]),
        ([4, 4, 4], vec![0, 1], vec![]),
        ([4, 4, 4], vec![0, 1, 2, 3], vec![]),
        ([4, 0, 0], vec![0, 3], vec![]),
    ] {
        let mut model = Model::new(
            Service {
                distribution: Distribution::Auto,
                ..service()
            },
            0,
            100,
        );
        for (number, cores) in cores.into_iter().enumerate() {
            model.cluster.apply_node(Event::Apply(Node {
                counted: cores > 0,
                ..node(number, cores)
            }));
        }
        model.add(pods.iter().copied().map(pod));
        model.settle(Controller::Slices);
        assert_eq!(model.hints(), expected, "{cores:?} {pods:?}");
    }
}

#[test]
fn an_unparsable_ip_leaves_only_its_pod_out() {
    let mut model = Model::new(service(), 1, 100);
    let mut bad = Pod {
        ips: [None, None],
        ..pod(1)
    };
    bad.add_ip("10.1.0\n");
    model.add([bad]);
    let plan = plan(Controller::Slices, &model.cluster, &key(), model.settings);
    assert_eq!(
        plan.notices[0].message,
        r#"Pod pod-1 is left out: its IP "10.1.0\n" is not an IP address"#
    );
    assert_eq!(plan.tally.endpoints, 1);
}

#[test]
fn fields_of_a_newer_server_survive_an_update() {
    use trimtab_common::proto::{self, Encoder};
    let mut model = Model::new(service(), 1, 100);
    model.settle(Controller::Slices);
    let sent = model.slices()[0].encode();
    let mut newer = Encoder::default();
    for field in proto::fields(proto::unwrap_envelope(&sent).unwrap()).map(Result::unwrap) {
        if field.number > 2 {
            newer.raw(field.raw);
            continue;
        }
        newer.message(field.number, |out| {
            out.raw(field.bytes().unwrap());
            out.str(90, "nested");
        });
    }
    newer.str(90, "top");
    model
        .cluster
        .apply_slice(Event::Apply(Slice::decode(&newer.into_bytes()).unwrap()));
    assert!(model.settle(Controller::Slices).is_empty());
    model.add([Pod {
        ready: false,
        ..pod(0)
    }]);
    assert_eq!(model.settle(Controller::Slices), ["update"]);
    let sent = model.slices()[0].encode();
    let slice = proto::unwrap_envelope(&sent).unwrap();
    let found = [
        slice,
        proto::message_at(slice, 1).unwrap(),
        proto::message_at(slice, 2).unwrap(),
    ]
    .map(|it| proto::string_at(it, 90).unwrap());
    assert_eq!(found, ["top", "nested", "nested"]);
}

/// A slice and an Endpoints with one entry for each IP, Node, zone, Pod name and UID.
fn objects_of(entries: &[[Option<&str>; 5]]) -> (Slice, Endpoints) {
    let mut endpoints = Vec::new();
    let mut ready = Vec::new();
    for entry in entries {
        let [ip, node, zone, name, uid] = entry.map(|text| text.map(Text::from));
        let target = name.map(|name| {
            Shared::new(Target {
                name: Some(name),
                uid,
                ..Target::default()
            })
        });
        let address = Address {
            ip: ip.clone().unwrap_or_default(),
            hostname: None,
            node: node.clone(),
            target: target.clone(),
        };
        ready.push(address);
        endpoints.push(Endpoint {
            addresses: ip.into_iter().collect(),
            node,
            zone,
            target,
            ..Endpoint::default()
        });
    }
    ready.sort_by(Address::order);
    let subsets = vec![Subset {
        ready,
        ..Subset::default()
    }];
    (
        Slice {
            endpoints,
            ..Slice::default()
        },
        Endpoints {
            subsets,
            ..Endpoints::default()
        },
    )
}

proptest! {
    #![proptest_config(trimtab_lab::seeded(300))]

    #[test]
    fn any_history_settles_in_one_plan_with_each_pod_once(
        steps in prop::collection::vec((prop::collection::vec((0..30_usize, 0..5_u8), 0..20), 0..3_usize, 1..6_u64), 1..8),
        distribution in prop::sample::select(vec![Distribution::Anywhere, Distribution::Auto, Distribution::PreferSameNode]),
        slice_size in 1..12_usize,
    ) {
        let mut named = Service { distribution, ..service() };
        named.ports.push(ServicePort { name: "admin".into(), target: TargetPort::Name("admin".into()), ..named.ports[0].clone() });
        let mut model = Model::new(named, 0, slice_size);
        for (pods, zone, cores) in steps {
            model.cluster.apply_node(Event::Apply(node(zone, cores)));
            let admin = Shared::new(vec![NamedPort { name: "admin".into(), protocol: "TCP".into(), number: 9 }]);
            model.add(pods.into_iter().map(|(number, state)| {
                let ports = if state == 2 { admin.clone() } else { Shared::default() };
                Pod { ready: state != 0, finished: state == 1, ports, ..pod(number) }
            }));
            for controller in Controller::ALL {
                model.settle(controller);
                prop_assert!(model.settle(controller).is_empty(), "{controller:?} changed its mind");
            }
            let mut published: Vec<_> = model.slices().iter().flat_map(|it| &it.endpoints).map(|it| it.addresses[0].clone()).collect();
            let mut running: Vec<_> = model.cluster.pods_in(&key().namespace).filter(|it| !it.finished).filter_map(|it| it.ips[0].clone()).collect();
            published.sort();
            running.sort();
            prop_assert_eq!(published, running);
            prop_assert!(model.sizes().iter().all(|&size| size <= slice_size));
        }
    }

    #[test]
    fn an_earlier_version_never_changes_what_is_decoded(
        versions in prop::array::uniform2(prop::collection::vec(
            prop::array::uniform5(prop::option::weighted(0.8, prop::sample::select(vec!["a", "b"]))),
            0..5,
        )),
    ) {
        let [(old_slice, old_endpoints), (slice, endpoints)] = versions.map(|texts| objects_of(&texts));
        let (slice_bytes, endpoints_bytes) = (slice.encode(), endpoints.encode(order::Order::default()));
        let object = |bytes| trimtab_common::proto::unwrap_envelope(bytes).unwrap();
        prop_assert_eq!(Slice::decode_beside(object(&slice_bytes), |_| Some(old_slice.into())).unwrap(), slice);
        prop_assert_eq!(Endpoints::decode_beside(object(&endpoints_bytes), |_| Some(old_endpoints.into())).unwrap(), endpoints);
    }

    #[test]
    fn no_bytes_make_a_decoder_panic(bytes in prop::collection::vec(prop::sample::select(vec![0_u8, 1, 2, 4, 8, 10, 18, 26, 90, 255]), 0..24)) {
        let outcomes = [Pod::decode(&bytes).is_ok(), Slice::decode(&bytes).is_ok(), Endpoints::decode(&bytes).is_ok()];
        let _ = (Node::decode(&bytes), Service::decode(&bytes));
        if trimtab_common::proto::fields(&bytes).any(|field| field.is_err()) {
            prop_assert_eq!(outcomes, [false; 3]);
        }
    }
}
