mod budgets;
mod flow;
mod leases;
mod overnight;
mod properties;
mod simulator;
mod stored_names;
