//! With the real control plane.

mod agent_values;
mod chart;
mod chart_config;
mod events;
mod kubelet;
mod metadata;
mod release;
mod scaling_down;
