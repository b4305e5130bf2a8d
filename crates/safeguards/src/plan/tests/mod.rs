//! The planners on whole fleets, against a model of Cluster API's manager that admission restrains.

mod accidents;
mod cluster_fleet;
mod cluster_simulation;
mod clusters;
mod fleet;
mod gates;
mod life;
mod manager;
mod queries;
mod repairs;
mod simulation;
mod stalls;
mod stored;
mod topology;
