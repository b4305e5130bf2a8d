//! The planners on whole fleets, against a model of Cluster API's manager that admission restrains.

mod accidents;
mod fleet;
mod gates;
mod life;
mod manager;
mod simulation;
mod stalls;
mod stored;
