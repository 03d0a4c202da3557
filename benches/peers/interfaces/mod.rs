//! Times each operation through gRPC, HTTP and the CLI, at two gallery sizes.

mod cli;
mod grpc;
mod http;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::statistics::elapsed_ms;
use super::{Bench, IMAGE_DIRECTORY, Result, Server};
use cli::CliDriver;
use grpc::GrpcDriver;
use http::HttpDriver;

const GALLERY_SIZES: [usize; 2] = [3_000, 30_000];
/// Repetitions per interface of an operation on one subject.
const SUBJECT_REPEAT_COUNT: usize = 100;
/// Repetitions per interface of an operation on the whole gallery.
const GALLERY_REPEAT_COUNT: usize = 5;

/// A subject id and the path of its photo.
type ImportRow = (String, PathBuf);

#[derive(Clone, Copy)]
enum Operation<'a> {
    /// Enrolls all rows by the interface's fastest method. Some photos are rejected.
    Import(&'a [ImportRow]),
    Enroll(&'a str, &'a Path),
    Identify(&'a Path),
    Verify(&'a str, &'a Path),
    Show(&'a str),
    Edit(&'a str),
    Export(&'a str),
    Erase(&'a str),
    Search(&'a str),
    ListAll,
    /// Lists the latest 100 entries.
    Audit,
    Backup,
}

/// The three interfaces of one server.
struct Drivers {
    grpc: GrpcDriver,
    http: HttpDriver,
    cli: CliDriver,
}

impl Drivers {
    /// Prints the median latency of each interface. The interfaces are interleaved, and
    /// `build_operation` receives a distinct index for each call.
    async fn time_operation<'a>(
        &self,
        label: &str,
        repeat_count: usize,
        build_operation: impl Fn(usize) -> Operation<'a>,
    ) -> Result {
        let mut latencies = [(); 3].map(|()| Vec::new());
        for index in 0..3 * repeat_count {
            let (operation, start) = (build_operation(index), Instant::now());
            match index % 3 {
                0 => self.grpc.run_operation(operation).await?,
                1 if matches!(operation, Operation::Backup) => continue,
                1 => self.http.run_operation(operation)?,
                _ => self.cli.run_operation(operation)?,
            }
            latencies[index % 3].push(elapsed_ms(start));
        }
        let medians = latencies.map(|mut latencies| {
            latencies.sort_by(f64::total_cmp);
            let median = latencies.get(latencies.len() / 2);
            median.map_or(" ".repeat(10), |ms| format!("{ms:>10.2}"))
        });
        println!("  {label:<26}{}", medians.concat());
        Ok(())
    }
}

fn list_image_paths(bench: &Bench, set_name: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(bench.work.join(IMAGE_DIRECTORY).join(set_name))?;
    let paths = entries.map(|entry| Ok(std::path::absolute(entry?.path())?));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub async fn compare_interfaces(bench: &Bench) -> Result {
    for gallery_size in GALLERY_SIZES {
        let title = format!("{gallery_size} subjects, median ms");
        println!("{title:<28}{:>10}{:>10}{:>10}", "gRPC", "HTTP", "CLI");
        time_all_operations(bench, gallery_size).await?;
    }
    Ok(())
}

async fn time_all_operations(bench: &Bench, gallery_size: usize) -> Result {
    let directory = tempfile::tempdir_in(&bench.work)?;
    let data_dir = directory.path().join("data");
    let server = Server::start(bench, &data_dir).await?;
    let drivers = Drivers {
        grpc: GrpcDriver(server.client.clone()),
        http: HttpDriver::new(&data_dir)?,
        cli: CliDriver::new(&bench.server, &data_dir, directory.path()),
    };

    let mut photos = list_image_paths(bench, "lfw-gallery")?;
    photos.extend(list_image_paths(bench, "lfw-probes")?);
    let rows: Vec<_> = (0..gallery_size)
        .zip(photos.iter().cycle())
        .map(|(index, photo)| (format!("staff-{index:05}"), photo.clone()))
        .collect();
    let batches: Vec<_> = rows.chunks(1000).collect();
    for label in ["import 1,000", "import them again"] {
        drivers.time_operation(label, batches.len() / 3, |i| Operation::Import(batches[i])).await?;
    }

    let references = list_image_paths(bench, "rap3df-gallery")?;
    let frames = list_image_paths(bench, "vga")?;
    let ids: Vec<_> = (0..3 * SUBJECT_REPEAT_COUNT).map(|i| format!("guest-{i}")).collect();
    let (ids, references, frames) = (&ids[..], &references[..], &frames[..]);
    let subject_operations: [(_, &dyn Fn(usize) -> _); 9] = [
        ("enroll", &|i| Operation::Enroll(&ids[i], &references[i % references.len()])),
        ("identify", &|i| Operation::Identify(&frames[i / 3])),
        ("verify", &|i| Operation::Verify(&ids[i], &frames[i / 3])),
        ("show", &|i| Operation::Show(&ids[i])),
        ("edit", &|i| Operation::Edit(&ids[i])),
        ("export", &|i| Operation::Export(&ids[i])),
        ("search by id", &|_| Operation::Search("ff-0123")),
        ("audit log", &|_| Operation::Audit),
        ("erase", &|i| Operation::Erase(&ids[i])),
    ];
    for (label, build_operation) in subject_operations {
        drivers.time_operation(label, SUBJECT_REPEAT_COUNT, build_operation).await?;
    }
    for (label, operation) in [("list all", Operation::ListAll), ("back up", Operation::Backup)] {
        drivers.time_operation(label, GALLERY_REPEAT_COUNT, |_| operation).await?;
    }

    drop(server);
    for (label, target) in [("restore, new gallery", "new"), ("restore, same gallery", "data")] {
        let start = Instant::now();
        drivers.cli.restore_backup(&directory.path().join(target))?;
        println!("  {label:<46}{:>10.2}", elapsed_ms(start));
    }
    Ok(())
}
