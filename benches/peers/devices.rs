//! Compares the server on CUDA and on the CPU, for agreement and speed.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::load::measure_bulk_enroll_rate;
use super::opencv::{CONCURRENCY_PER_CORE, plan_rounds};
use super::{Bench, CallStatistics, ImageSet, Result, Server, get_core_count};

/// The name and flags of each server. The first is checked against the last.
const CONFIGURATIONS: [(&str, &[&str]); 3] = [
    ("CUDA", &["--device", "cuda"]),
    ("CPU, int8", &["--device", "cpu"]),
    ("CPU, float", &["--device", "cpu", "--precision", "float"]),
];

/// Below the server's default `queue`.
const MAX_CONCURRENCY: usize = 60;

/// The largest score difference that floating-point rounding explains.
const SCORE_TOLERANCE: f32 = 1e-4;

pub async fn compare_devices(bench: &Bench) -> Result {
    let directory = tempfile::tempdir_in(&bench.work)?;
    let core_count = get_core_count();
    let mut servers = Vec::new();
    println!("{core_count} cores; from start to SERVING");
    for (name, flags) in CONFIGURATIONS {
        let server = Server::start_with_flags(bench, &directory.path().join(name), flags).await?;
        println!("  {name:<26}{:>7.1} s", server.startup_time.as_secs_f64());
        bench.enroll_default_gallery(&server).await?;
        servers.push((name, server));
    }

    let max_concurrency = MAX_CONCURRENCY.min(CONCURRENCY_PER_CORE * core_count);
    for name in ["vga", "hd-near"] {
        let set = bench.read_image_set(name)?;
        check_agreement(&set, &servers[0].1, &servers[2].1).await?;
        for (busy_cores, concurrency) in [(1, 1), (core_count, max_concurrency)] {
            println!("Identify, {concurrency} at a time: {set}");
            time_servers(&set, &servers, busy_cores, concurrency).await?;
        }
    }

    let photos = bench.read_image_set("lfw-gallery")?;
    println!("Bulk enrollment: {photos}");
    for (name, server) in &servers {
        let rate = measure_bulk_enroll_rate(server, &photos.samples).await?;
        let peak_mib = server.read_memory()?.peak_mib;
        println!("  {name:<26}{rate:>7.1}/s  peak resident memory {peak_mib} MiB");
    }
    Ok(())
}

/// Fails unless both servers return the same results, at a concurrency that forms batches.
async fn check_agreement(set: &ImageSet, cuda: &Server, cpu: &Server) -> Result {
    let identify_all = async |server: &Server| {
        let calls = stream::iter(&set.samples).map(|sample| server.identify_image(&sample.image));
        calls.buffered(MAX_CONCURRENCY).try_collect::<Vec<_>>().await
    };
    let (mut mismatch_count, mut max_error) = (0, 0.0_f32);
    for (actual, expected) in identify_all(cuda).await?.iter().zip(identify_all(cpu).await?) {
        let mut is_equal = actual.decision == expected.decision;
        for (actual, expected) in actual.candidates.iter().zip(&expected.candidates) {
            is_equal &= actual.subject_id == expected.subject_id;
            max_error = max_error.max((actual.score - expected.score).abs());
        }
        mismatch_count += usize::from(!is_equal);
    }
    println!("CUDA against the CPU in float: {set}");
    println!("  {mismatch_count} decisions or candidates differ; max score error {max_error:.1e}");
    let devices_agree = mismatch_count == 0 && max_error <= SCORE_TOLERANCE;
    Ok(devices_agree.then_some(()).ok_or("the devices disagree")?)
}

async fn time_servers(
    set: &ImageSet,
    servers: &[(&str, Server)],
    busy_cores: usize,
    concurrency: usize,
) -> Result {
    let mut totals = CONFIGURATIONS.map(|_| CallStatistics::default());
    for (round, indexes) in plan_rounds(set, busy_cores).into_iter().enumerate() {
        for ((_, server), total) in servers.iter().zip(&mut totals) {
            let samples = indexes.iter().map(|&index| &set.samples[index]);
            let statistics = server.time_identify_all(samples, concurrency).await?;
            if round > 0 {
                total.merge(statistics);
            }
        }
    }
    for ((name, _), total) in servers.iter().zip(totals) {
        total.print_row(name);
    }
    Ok(())
}
