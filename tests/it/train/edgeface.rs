//! Training from the EdgeFace presets.

use std::fs;

use nirmatch::model::Bundle;
use nirmatch::types::spectrum::Spectrum;

use super::{IMAGE_FLAGS, create_training_directory, run_train};
use crate::support::fixtures::get_preset_directory;
use crate::support::requests::{build_image, enroll_subject, identify_subject_id};
use crate::support::server::Server;

#[tokio::test]
#[ignore = "needs ../shared"]
async fn bundles_trained_from_edgeface_are_served() {
    let temp_dir = create_training_directory();
    let directory = temp_dir.path();
    for (preset, command) in
        [("edgeface-s", "adapt"), ("edgeface-base", "couple --vis-sections none --metric cosine")]
    {
        let output = format!("{preset}-trained");
        std::os::unix::fs::symlink(get_preset_directory(preset), directory.join(preset)).unwrap();
        let flags = format!("--models {preset} --steps 2 --batch 4 --force --out {output}");
        let report = run_train(directory, &format!("{command} {IMAGE_FLAGS} {flags}"));
        assert_eq!(report["after"]["run"]["precision"], "int8");

        // The gallery's templates stay valid.
        let [base, trained] =
            [preset, &output].map(|name| Bundle::open(directory.join(name)).unwrap());
        assert_eq!((trained.vis_digest(), trained.spec()), (base.vis_digest(), base.spec()));
        assert!(trained.onnx(Spectrum::Nir) != base.onnx(Spectrum::Nir));

        let server =
            Server::builder().env("NIRMATCH_MODELS", directory.join(&output)).start().await;
        let load_photo = |path: &str| build_image(fs::read(directory.join(path)).unwrap());
        enroll_subject(&mut server.client(), "p01", [load_photo("day/p01/0.pgm")]).await;
        for (probe, expected_id) in [("night/p01/1.pgm", Some("p01")), ("night/p02/1.pgm", None)] {
            let actual_id = identify_subject_id(&mut server.client(), load_photo(probe)).await;
            assert_eq!(actual_id.as_deref(), expected_id);
        }
    }
}
