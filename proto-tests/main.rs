//! Black-box tests of the binary, with real clients and services.
//!
//! `make test` provides `OPENSEARCH_URL`, `PROMETHEUS`, `CHROMIUM`, `PROMTOOL`, `TEST_PYTHON`,
//! `NODE_PATH`, `HAPROXY`, `KUBERNETES_BIN` and `TEST_KUBECONFIG`.
//! A test that lacks one says that it is skipped, or fails if `CI=true`. `FLUENT_BIT` and `FLUENTD`
//! may name those programs, and `LOGWEIR` another binary to test.

mod accounting;
mod backlog;
mod buffer_tools;
mod check;
mod commands;
mod config_tests;
mod damage;
mod dead_letters;
mod durability;
mod examples;
mod fallbacks;
mod fluent_bit;
mod fluentd;
mod forward;
mod idle;
mod image;
mod inputs;
mod itinerary;
mod kubernetes;
mod main_job;
mod manual;
mod monitoring;
mod opensearch;
mod otlp;
mod outputs;
mod own_log;
mod reload;
mod rotation;
mod routes;
mod scaling;
mod schema;
mod shutdown;
mod soak;
mod status_page;
mod streams;
mod support;
mod tap;
mod users;
