mod budgets;
mod flow;
mod properties;
mod simulator;
