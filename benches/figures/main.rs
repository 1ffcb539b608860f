//! The figures of docs/internals/performance.md. `benches/run.sh` installs the peers and runs this.

mod agents;
mod batch;
#[cfg(feature = "cluster")]
#[path = "../../tests/support/cluster.rs"]
mod cluster;
mod data;
mod jobs;
mod latency;
#[path = "../../tests/support/noisy.rs"]
mod noisy;
mod project;
#[path = "../../tests/support/provider/mod.rs"]
mod provider;
mod sandbox;
mod scale;
mod soak;
#[cfg(feature = "cluster")]
mod workers;

fn main() {
    let figures: &[(&str, fn())] = &[
        ("standard", jobs::standard),
        ("tokens", jobs::noisy),
        ("loop", scale::long_loop),
        ("checkpoint", scale::checkpoint),
        ("growth", scale::growing_file),
        ("resume", scale::resume),
        ("latency", latency::measure),
        ("memory", scale::memory),
        ("sandbox", sandbox::measure),
        ("data", data::measure),
        ("batch", batch::beside_peers),
        ("items", batch::many_items),
        ("reuse", batch::disk_and_reuse),
        #[cfg(feature = "cluster")]
        ("workers", workers::measure),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, measure) in figures {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n== {name}");
            measure();
        }
    }
    if wanted.iter().any(|word| word == "soak") {
        soak::measure();
    }
}

/// The value that this share of them does not exceed.
fn quantile(samples: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut sorted: Vec<_> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() as f64 * share).ceil() as usize - 1]
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(samples, 0.5)
}
