mod budgets;
mod flow;
mod overnight;
mod properties;
mod simulator;
mod stored_names;
