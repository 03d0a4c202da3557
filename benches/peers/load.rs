//! Load tests of the server alone.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use nirmatch::pb;
use nirmatch::pb::bulk_enroll_response::Result as ItemResult;
use tonic::Code;

use super::image_set::LabeledImage;
use super::opencv::CONCURRENCY_PER_CORE;
use super::server::build_enroll_request;
use super::statistics::{CallResult, elapsed_ms};
use super::{Bench, CallStatistics, ImageSet, Result, Server, get_core_count};

/// Identifies `frames` in a loop until `workload` completes.
pub async fn run_with_probe_load<T>(
    server: &Server,
    frames: &ImageSet,
    concurrency: usize,
    workload: impl Future<Output = Result<T>>,
) -> Result<(CallStatistics, T)> {
    let is_done = Cell::new(false);
    let samples = frames.cycle().take_while(|_| !is_done.get());
    let probes = server.time_identify_all(samples, concurrency);
    tokio::try_join!(probes, async { workload.await.inspect(|_| is_done.set(true)) })
}

struct AdmissionResult {
    is_admitted: bool,
    call: CallResult,
}

/// Times an Identify RPC. `RESOURCE_EXHAUSTED` is a result, not an error.
async fn try_identify(server: &Server, sample: &LabeledImage) -> Result<AdmissionResult> {
    let start = Instant::now();
    let result = server.time_identify(sample).await;
    let is_admitted = result.is_ok();
    let call = match result {
        Err(status) if status.code() == Code::ResourceExhausted => {
            CallResult { latency_ms: elapsed_ms(start), face_found: false, is_correct: false }
        }
        result => result?,
    };
    Ok(AdmissionResult { is_admitted, call })
}

fn print_admission_results(results: &[AdmissionResult], duration_ms: f64) {
    for (label, is_admitted) in [("admitted", true), ("rejected", false)] {
        let selected = results.iter().filter(|result| result.is_admitted == is_admitted);
        let calls: Vec<_> = selected.map(|result| result.call).collect();
        if !calls.is_empty() {
            CallStatistics { calls, duration_ms }.print_row(label);
        }
    }
}

/// Applies open-loop load: RPCs start at a fixed rate, regardless of earlier responses.
pub async fn measure_overload(bench: &Bench) -> Result {
    const DURATION_SECONDS: f64 = 5.0;
    let (server, frames) = (bench.start_default_server().await?, bench.read_image_set("vga")?);
    println!("Ten times the capacity: {frames}");
    let concurrency = CONCURRENCY_PER_CORE * get_core_count();
    let baseline = server.time_identify_all(frames.cycle().take(1000), concurrency).await?;
    baseline.print_row("at capacity");

    let (rate, start) = (10.0 * baseline.calls_per_second(), Instant::now());
    let samples = frames.cycle().take((rate * DURATION_SECONDS) as usize);
    let scheduled = stream::iter(samples.enumerate()).then(async |(index, sample)| {
        let send_time = start + Duration::from_secs_f64(index as f64 / rate);
        tokio::time::sleep_until(send_time.into()).await;
        sample
    });
    let calls = scheduled.map(|sample| try_identify(&server, sample));
    let results: Vec<_> = calls.buffer_unordered(1000).try_collect().await?;
    print_admission_results(&results, elapsed_ms(start));
    Ok(())
}

/// Enrolls `photos` through one stream into a temporary collection. Returns photos per second.
pub async fn measure_bulk_enroll_rate(server: &Server, photos: &[LabeledImage]) -> Result<f64> {
    let (mut client, collection) = (server.client.clone(), String::from("bulk"));
    let request =
        pb::CreateCollectionRequest { collection: collection.clone(), ..Default::default() };
    client.create_collection(request).await?;
    let items = photos.iter().enumerate().map(|(index, photo)| pb::BulkEnrollRequest {
        item: Some(pb::EnrollRequest {
            collection: collection.clone(),
            ..build_enroll_request(&index.to_string(), &photo.image)
        }),
    });
    let items: Vec<_> = items.collect();
    let start = Instant::now();
    let mut responses = client.bulk_enroll(stream::iter(items)).await?.into_inner();
    let mut enrolled_count = 0;
    while let Some(response) = responses.message().await? {
        enrolled_count += u32::from(matches!(response.result, Some(ItemResult::Enrolled(_))));
    }
    let rate = f64::from(enrolled_count) / start.elapsed().as_secs_f64();
    let request = pb::DeleteCollectionRequest { collection, force: true };
    client.delete_collection(request).await?;
    Ok(rate)
}

pub async fn measure_bulk_enrollment(bench: &Bench) -> Result {
    let (server, frames) = (bench.start_default_server().await?, bench.read_image_set("vga")?);
    let photos = bench.read_image_set("lfw-gallery")?;
    println!("Bulk enrollment: {photos}, with probes of {frames}");
    let rate = measure_bulk_enroll_rate(&server, &photos.samples).await?;
    println!("  {:<26}{rate:>7.1}/s", "enrolled, without probes");
    for (concurrency, photo_count) in [(1, 400), (CONCURRENCY_PER_CORE * get_core_count(), 100)] {
        let workload = measure_bulk_enroll_rate(&server, &photos.samples[..photo_count]);
        let (probes, rate) = run_with_probe_load(&server, &frames, concurrency, workload).await?;
        probes.print_row(&format!("probes, {concurrency} at a time"));
        println!("  {:<26}{rate:>7.1}/s", "enrolled concurrently");
    }
    Ok(())
}

pub async fn measure_memory(bench: &Bench) -> Result {
    const CALLS_PER_STEP: usize = 10_000;
    let server = bench.start_default_server().await?;
    let mut samples = Vec::new();
    for name in ["vga", "vga-empty", "rap3df-probes", "hd-near-color", "portrait-probes"] {
        samples.extend(bench.read_image_set(name)?.samples);
    }
    fastrand::Rng::with_seed(0).shuffle(&mut samples);
    println!("Resident memory over Identify calls of five sizes");
    let concurrency = CONCURRENCY_PER_CORE * get_core_count();
    for step in 1..=10 {
        let step_samples = samples.iter().cycle().take(CALLS_PER_STEP);
        server.time_identify_all(step_samples, concurrency).await?;
        let current_mib = server.read_memory()?.current_mib;
        println!("  {:>7} calls {current_mib:>5} MiB", step * CALLS_PER_STEP);
    }
    Ok(())
}

pub async fn measure_large_images(bench: &Bench) -> Result {
    const CONCURRENCY: usize = 32;
    let (server, images) = (bench.start_default_server().await?, bench.read_image_set("large")?);
    println!("{CONCURRENCY} concurrent images of 100 megapixels: {images}");
    let reference = &bench.read_image_set("portrait-probes")?.samples[0];
    server.time_enroll(reference).await?;
    let (before, start) = (server.read_memory()?, Instant::now());
    let samples = images.cycle().take(CONCURRENCY);
    let calls = samples.map(|sample| try_identify(&server, sample));
    let results: Result<Vec<_>> = join_all(calls).await.into_iter().collect();
    print_admission_results(&results?, elapsed_ms(start));
    let after = server.read_memory()?;
    println!(
        "  resident: {} MiB before, {} at the peak, {} after",
        before.current_mib, after.peak_mib, after.current_mib
    );
    server.delete_subject(&reference.subject_id).await
}
