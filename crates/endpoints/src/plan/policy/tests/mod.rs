mod avoided;
mod backends;
mod holders;
mod losses;
mod model;
mod pod_checks;
mod properties;
mod trials;
