//! Real databases of two members, which choose their own primary. They need a private network.

mod database;
mod patroni;
mod redis;

pub use self::{
    database::{Database, MEMBERS, Request, address_of},
    patroni::Patroni,
    redis::Redis,
};
