//! A controller's life: connect, fill the caches, lead, and stop in order.

mod leading;
mod lifecycle;
mod services;
mod startup;
mod workers;

pub use self::{
    lifecycle::{serve, serve_until_ready},
    services::{Process, WatchHandle},
};
