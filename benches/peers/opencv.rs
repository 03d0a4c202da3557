//! Compares nirmatch and OpenCV on the same images, in short interleaved rounds so that drift in
//! the host's speed cancels out.

use super::statistics::CallResult;
use super::{Bench, CallStatistics, ImageSet, PeerProcess, Result, get_core_count};

/// The in-flight RPCs that saturate one core, given that each spends time in transit.
pub const CONCURRENCY_PER_CORE: usize = 4;
const ROUND_FRAMES_PER_CORE: usize = 40;
/// A small set is repeated to reach this many rounds.
const MIN_ROUND_COUNT: usize = 5;

/// Returns the sample indexes of each round. The first round is a warm-up.
pub fn plan_rounds(set: &ImageSet, busy_cores: usize) -> Vec<Vec<usize>> {
    let (sample_count, round_size) = (set.samples.len(), ROUND_FRAMES_PER_CORE * busy_cores);
    let total_count = (MIN_ROUND_COUNT * round_size).next_multiple_of(sample_count);
    let indexes: Vec<_> = (0..sample_count).cycle().take(total_count).collect();
    let warm_up = &indexes[..4 * busy_cores];
    let rounds = [warm_up].into_iter().chain(indexes.chunks(round_size));
    rounds.map(<[_]>::to_vec).collect()
}

pub async fn compare_throughput(bench: &Bench, set_names: &[&'static str]) -> Result {
    let core_count = get_core_count();
    for name in set_names {
        let set = bench.read_image_set(name)?;
        println!("Identify, every core busy: {set}");
        let concurrency = CONCURRENCY_PER_CORE * core_count;
        let [nirmatch, opencv] = time_identification(bench, &set, core_count, concurrency).await?;
        nirmatch.print_row("nirmatch");
        opencv.print_row("OpenCV");
        let ratio = nirmatch.calls_per_second() / opencv.calls_per_second();
        println!("  {:<26}{ratio:>7.2}x", "ratio");
    }
    Ok(())
}

pub async fn compare_latency(bench: &Bench, set_names: &[&'static str]) -> Result {
    for name in set_names {
        let set = bench.read_image_set(name)?;
        println!("Identify, one call at a time: {set}");
        let [nirmatch, opencv] = time_identification(bench, &set, 1, 1).await?;
        nirmatch.print_row("nirmatch");
        opencv.print_comparison("OpenCV", &nirmatch);
    }
    Ok(())
}

/// Returns the statistics of nirmatch and of OpenCV, which runs one process per busy core.
async fn time_identification(
    bench: &Bench,
    set: &ImageSet,
    busy_cores: usize,
    concurrency: usize,
) -> Result<[CallStatistics; 2]> {
    let server = bench.start_default_server().await?;
    let peers = (0..busy_cores).map(|_| PeerProcess::start(bench));
    let mut peers = peers.collect::<Result<Vec<_>>>()?;
    let (mut nirmatch, mut opencv) = (CallStatistics::default(), CallStatistics::default());
    for (round, indexes) in plan_rounds(set, busy_cores).into_iter().enumerate() {
        let samples = indexes.iter().map(|&index| &set.samples[index]);
        let nirmatch_round = server.time_identify_all(samples, concurrency).await?;

        for (offset, peer) in peers.iter_mut().enumerate() {
            let shard: Vec<_> = indexes.iter().skip(offset).step_by(busy_cores).collect();
            peer.send_request(("time_identify", set.name, shard))?;
        }
        let mut calls = Vec::new();
        for peer in &mut peers {
            calls.extend(peer.read_response::<Vec<CallResult>>()?);
        }
        let mut opencv_round = CallStatistics::from_sequential(calls);
        // The idle time of a process that finishes early is not counted.
        opencv_round.duration_ms /= busy_cores as f64;
        if round > 0 {
            nirmatch.merge(nirmatch_round);
            opencv.merge(opencv_round);
        }
    }
    Ok([nirmatch, opencv])
}

/// An enrollment is correct if the subject's second photo then has that subject at rank 1.
pub async fn compare_enrollment(bench: &Bench) -> Result {
    const ROUND_COUNT: usize = 2;
    let portraits = bench.read_image_set("portraits")?;
    let probes = bench.read_image_set("portrait-probes")?;
    println!("Enroll, one call at a time: {portraits}");
    let server = bench.start_default_server().await?;
    let (mut full_peer, mut reduced_peer) =
        (PeerProcess::start(bench)?, PeerProcess::start(bench)?);
    let (mut nirmatch, mut full, mut reduced) = (Vec::new(), Vec::new(), Vec::new());
    let count = portraits.samples.len();
    for index in (0..count).cycle().take(1 + ROUND_COUNT * count) {
        let portrait = &portraits.samples[index];
        let mut call = server.time_enroll(portrait).await?;
        let response = server.identify_image(&probes.samples[index].image).await?;
        let top_candidate = response.candidates.first();
        call.is_correct = top_candidate.is_some_and(|top| top.subject_id == portrait.subject_id);
        server.delete_subject(&portrait.subject_id).await?;
        nirmatch.push(call);
        full.push(full_peer.call_method(("time_enroll", index, false))?);
        reduced.push(reduced_peer.call_method(("time_enroll", index, true))?);
    }
    // The first call is a warm-up.
    let [nirmatch, full, reduced] =
        [nirmatch, full, reduced].map(|calls| CallStatistics::from_sequential(calls[1..].to_vec()));
    nirmatch.print_row("nirmatch");
    full.print_comparison("OpenCV", &nirmatch);
    reduced.print_comparison("OpenCV, 1/4-scale decode", &nirmatch);
    Ok(())
}
