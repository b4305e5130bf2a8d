mod backends;
mod holders;
mod losses;
mod model;
mod properties;
mod trials;
