//! What the tests and the benchmark do to a database of either kind.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
};

use crate::{Client, Cluster, fixtures, kinds::*, merged, network::host, scratch_dir, text, tools};

/// The first begins as the primary.
pub const MEMBERS: [u8; 2] = [1, 2];

/// What a client asks of a database.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    /// Any member takes it.
    Read,
    /// Only a primary takes it.
    Write,
}

/// Where a member listens.
pub fn address_of(member: u8) -> IpAddr {
    host(100 + member)
}

/// The member that listens at the address in `text`.
pub(super) fn member_at(text: &str) -> Option<u8> {
    let ip: IpAddr = text.trim().parse().ok()?;
    MEMBERS.into_iter().find(|&it| address_of(it) == ip)
}

/// A primary and its replica.
pub trait Database: Sync {
    /// Its Pods' label `app`, and the name of the manual's Service for writes.
    const APP: &str;
    /// Where clients connect.
    const PORT: u16;

    /// Returns once the replica follows the primary.
    fn start(cluster: &Cluster) -> Self;

    /// The member that has carried out `request`, which was sent to `address` on a new connection.
    fn ask(&self, address: SocketAddr, request: Request) -> Option<u8>;

    /// Asks that the replica take the place of `primary`. It may return before that has happened.
    fn switch_over(&self, primary: u8);

    /// Ends every process of a member at once.
    fn kill(&self, member: u8);

    /// Starts a killed member again, on its old data.
    fn revive(&self, member: u8);

    /// Waits until `member` is a replica that could be promoted.
    fn wait_for_replica(&self, member: u8);

    /// Whether `member` takes a write that is sent straight to it.
    fn is_primary(&self, member: u8) -> bool {
        let address = SocketAddr::new(address_of(member), Self::PORT);
        self.ask(address, Request::Write).is_some()
    }

    /// Creates a ready Pod for each member, and applies the manual's recipes in the namespace `shop`. Returns the
    /// addresses of the Services for writes and for reads.
    fn publish(&self, cluster: &Cluster, shop: &Client) -> [SocketAddr; 2] {
        let app = Self::APP;
        for member in MEMBERS {
            let ip = address_of(member).to_string();
            let ports = serde_json::json!([{ "name": "patroni", "containerPort": 8008 }]);
            let spec = serde_json::json!({ "containers": [{ "name": "db", "image": "app", "ports": ports }] });
            let pod = fixtures::pod(&format!("{app}-{member}"), app, "n1", &ip);
            shop.create(POD, merged(pod, serde_json::json!({ "spec": spec })));
        }
        let mut recipes = tools::examples("following-a-primary.md");
        recipes.retain(|it| it.contains(&format!("{{app: {app}}}")));
        let file = scratch_dir().join("recipes.yaml");
        fs::write(&file, recipes.join("---\n")).expect("a scratch file");
        let file = file.to_str().expect("a path");
        cluster.kubectl(&["apply", "-f", file]).succeeded();
        [app.to_owned(), format!("{app}-read")].map(|name| {
            let ip = text(&shop.get(SERVICE, &name)["spec"]["clusterIP"]).parse();
            SocketAddr::new(ip.expect("a cluster IP"), Self::PORT)
        })
    }
}
