//! Faces without natural color: color casts, gray daylight and white masks.

use std::fs;

use image::imageops::{self, FilterType};
use image::{GrayImage, Luma, RgbImage};
use nirmatch::pb;

use super::identify_images;
use crate::support::fixtures::get_shared_data_path;
use crate::support::images::{apply_color_cast, encode_png};
use crate::support::requests::{
    build_enroll_request, build_verify_request, enroll_subject, load_face,
};
use crate::support::server::Server;

#[tokio::test]
async fn verify_applies_same_camera_margin_unless_probe_is_stated_nir() {
    let server = Server::start().await;
    let with_spectrum =
        |spectrum: pb::Spectrum| pb::Image { spectrum: spectrum.into(), ..load_face(1, 0) };
    enroll_subject(&mut server.client(), "ada", [with_spectrum(pb::Spectrum::Visible)]).await;
    let get_threshold = async |spectrum| {
        let response =
            server.client().verify(build_verify_request("ada", with_spectrum(spectrum))).await;
        response.unwrap().get_ref().threshold.unwrap()
    };
    let gray_threshold = get_threshold(pb::Spectrum::Unspecified).await;
    assert_eq!(gray_threshold, get_threshold(pb::Spectrum::Visible).await);
    assert!(get_threshold(pb::Spectrum::Nir).await < gray_threshold);
}

/// Adds chroma noise of about 4 levels in blotches of 8 pixels.
fn add_blotchy_noise(mut pixels: RgbImage, rng: &mut fastrand::Rng) -> RgbImage {
    let (width, height) = pixels.dimensions();
    let noise =
        RgbImage::from_fn(width / 8, height / 8, |_, _| [(); 3].map(|()| rng.u8(0..=20)).into());
    let noise = imageops::resize(&noise, width, height, FilterType::Triangle);
    for (sample, noise) in pixels.iter_mut().zip(noise.iter()) {
        *sample = sample.saturating_add_signed(*noise as i8 - 10);
    }
    pixels
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn noisy_pink_cast_is_classified_as_nir() {
    let (server, mut rng) = (Server::start().await, fastrand::Rng::with_seed(1));
    let list = fs::read_to_string(get_shared_data_path("rap3df/probes.txt")).unwrap();
    let (mut face_count, mut visible_count) = (0, 0);
    for path in list.lines().step_by(3) {
        let frame = image::open(get_shared_data_path("rap3df").join(path)).unwrap().into_luma8();
        let frame = add_blotchy_noise(apply_color_cast(&frame, [1.0, 0.8, 0.85]), &mut rng);
        let response = identify_images(&mut server.client(), [encode_png(frame)]).await;
        if let Some(face) = &response.frames[0].face {
            face_count += 1;
            visible_count += u32::from(face.spectrum() == pb::Spectrum::Visible);
        }
    }
    println!("{visible_count} of {face_count} pink NIR frames are classified as visible");
    assert!(face_count > 100 && visible_count <= face_count / 10);
}

/// Draws a white, pleated mask below the eyes at `[left_x, left_y, right_x, right_y]`.
fn draw_mask(face: &mut GrayImage, [left_x, left_y, right_x, right_y]: [f32; 4]) {
    let eye_distance = right_x - left_x;
    for (x, y, pixel) in face.enumerate_pixels_mut() {
        let x = (x as f32 - left_x.midpoint(right_x)) / eye_distance;
        let y = (y as f32 - left_y.midpoint(right_y)) / eye_distance;
        if (x / 1.05).hypot((y - 1.2) / 0.75) < 1.0 {
            *pixel = Luma([(220.0 + 12.0 * (22.0 * y).sin()) as u8]);
        }
    }
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn white_mask_is_rejected_in_gray() {
    let server = Server::start().await;
    let eyes = fs::read_to_string(get_shared_data_path("london/neutral_eyes.csv")).unwrap();
    assert_eq!(eyes.lines().count(), 71);
    for row in eyes.lines().skip(1) {
        let (subject, coordinates) = row.split_once(',').unwrap();
        let coordinates: Vec<f32> =
            coordinates.split(',').map(|text| text.parse().unwrap()).collect();
        let mut photos =
            fs::read_dir(get_shared_data_path("london/neutral").join(subject)).unwrap();
        let mut face = image::open(photos.next().unwrap().unwrap().path()).unwrap().into_luma8();
        enroll_subject(&mut server.client(), subject, [encode_png(face.clone())]).await;
        draw_mask(&mut face, coordinates.try_into().unwrap());
        let request = build_enroll_request(&format!("{subject} masked"), [encode_png(face)]);
        assert!(server.client().enroll(request).await.is_err(), "{subject}");
    }
}
