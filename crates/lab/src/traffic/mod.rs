//! Requests through the real kube-proxy, inside a private network.

mod deployment;
mod kube_proxy;
mod nodes;
mod requests;
mod responder;

pub use self::{
    deployment::Deployment,
    kube_proxy::{KUBERNETES_IP, KubeProxy, SERVICE_RANGE},
    nodes::Node,
    requests::{Requests, Tally},
    responder::Responder,
};
