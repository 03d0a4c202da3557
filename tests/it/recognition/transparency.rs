//! Transparent pixels do not affect recognition.

use std::fs;

use image::{DynamicImage, GrayImage, ImageBuffer, ImageFormat, LumaA, Rgba, RgbaImage};
use nirmatch::pb;
use nirmatch::vision::{InputDecoder, InputImage};

use super::assert_variants_match;
use crate::support::fixtures::get_shared_data_path;
use crate::support::images::{
    compose_frame, encode_image, encode_png, load_orl_image, scale_image,
};
use crate::support::requests::{build_image, enroll_subject, identify_subject_id};
use crate::support::server::Server;

const FRAME_SIZE: (u32, u32) = (320, 200);
/// Pixels from this column on are transparent.
const FIRST_HIDDEN_COLUMN: u32 = 130;

fn decode_pixels(encoded: pb::Image) -> Vec<u8> {
    let input = InputImage::from_encoded(encoded.data);
    let decoded = InputDecoder::open(&input).unwrap().decode().unwrap();
    decoded.data().to_vec()
}

/// Encodes `gray` as a palette PNG whose upper 128 entries are transparent.
fn encode_palette_png(gray: &GrayImage) -> Vec<u8> {
    let mut data = Vec::new();
    let mut encoder = png::Encoder::new(&mut data, gray.width(), gray.height());
    encoder.set_color(png::ColorType::Indexed);
    let palette = (0..=255).flat_map(|index: u8| [index % 128 * 2; 3]);
    encoder.set_palette(palette.collect::<Vec<_>>());
    encoder.set_trns([[255; 128], [0; 128]].concat());
    let indices: Vec<_> = gray
        .enumerate_pixels()
        .map(|(x, _, pixel)| pixel[0] / 2 + 128 * u8::from(x >= FIRST_HIDDEN_COLUMN))
        .collect();
    let writer = encoder.write_header();
    writer.unwrap().write_image_data(&indices).unwrap();
    data
}

/// Encodes one row of RGBA pixels as a big-endian TIFF with the tag `ExtraSamples`.
fn encode_tiff(pixels: &[[u8; 4]], extra_samples: u16) -> pb::Image {
    let width = pixels.len() as u16;
    let tags = [
        (256_u16, width),
        (257, 1),
        (258, 8),
        (262, 2),
        (273, 8),
        (277, 4),
        (279, 4 * width),
        (338, extra_samples),
    ];
    let mut data = b"MM\0*".to_vec();
    data.extend((8 + 4 * u32::from(width)).to_be_bytes());
    data.extend(pixels.as_flattened());
    data.extend((tags.len() as u16).to_be_bytes());
    for (tag, value) in tags {
        data.extend([tag, 3, 0, 1, value, 0].map(u16::to_be_bytes).concat());
    }
    data.extend([0; 4]);
    build_image(data)
}

#[tokio::test]
async fn visible_face_matches_instead_of_larger_transparent_face() {
    assert_variants_match(|subject| {
        let hidden_face = scale_image(&load_orl_image(if subject == 1 { 10 } else { 1 }, 0), 1.6);
        let faces = [(&load_orl_image(subject, 0), 20, 40), (&hidden_face, 140, 10)];
        let gray = compose_frame(FRAME_SIZE, 40, &faces);
        let (width, height) = FRAME_SIZE;
        let with_hidden_alpha = |alpha: u8| {
            DynamicImage::from(ImageBuffer::from_fn(width, height, |x, y| {
                let alpha = if x < FIRST_HIDDEN_COLUMN { 255 } else { alpha };
                LumaA([gray[(x, y)][0], alpha])
            }))
        };
        let masked = with_hidden_alpha(0);
        let pam_header = format!(
            "P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n"
        );
        vec![
            ("RGBA PNG", encode_png(masked.to_rgba8())),
            ("16-bit RGBA PNG", encode_png(masked.to_rgba16())),
            ("gray and alpha", encode_png(masked.clone())),
            ("16-bit gray and alpha", encode_png(masked.to_luma_alpha16())),
            ("alpha of 1", encode_png(with_hidden_alpha(1))),
            ("palette", build_image(encode_palette_png(&gray))),
            ("TIFF", encode_image(masked.to_rgba8(), ImageFormat::Tiff)),
            ("BMP", encode_image(masked.to_rgba8(), ImageFormat::Bmp)),
            ("WebP", encode_image(masked.to_rgba8(), ImageFormat::WebP)),
            ("PAM", build_image([pam_header.as_bytes(), masked.as_bytes()].concat())),
        ]
    })
    .await;
}

#[test]
fn alpha_is_composited_over_white() {
    let pixels = [[10, 20, 200, 255], [10, 20, 200, 128], [10, 20, 200, 0]];
    let straight = [10, 20, 200, 132, 137, 227, 255, 255, 255];
    let premultiplied = [10, 20, 200, 137, 147, 255, 255, 255, 255];
    let rgba = RgbaImage::from_raw(3, 1, pixels.concat()).unwrap();
    assert_eq!(decode_pixels(encode_png(rgba)), straight);
    assert_eq!(decode_pixels(encode_tiff(&pixels, 2)), straight);
    assert_eq!(decode_pixels(encode_tiff(&pixels, 1)), premultiplied);
}

#[test]
fn transparent_color_key_becomes_white() {
    let mut data = Vec::new();
    let mut encoder = png::Encoder::new(&mut data, 2, 1);
    encoder.set_trns(vec![0, 7]);
    let writer = encoder.write_header();
    writer.unwrap().write_image_data(&[6, 7]).unwrap();
    assert_eq!(decode_pixels(build_image(data)), [6, 255]);

    let rgba = RgbaImage::from_raw(2, 1, vec![6, 6, 6, 255, 7, 7, 7, 0]).unwrap();
    let gif = encode_image(rgba, ImageFormat::Gif);
    assert_eq!(decode_pixels(gif), [6, 6, 6, 255, 255, 255]);
}

#[test]
fn invisible_samples_do_not_affect_bit_depth() {
    let pixels = [LumaA([1020, u16::MAX]), LumaA([400, u16::MAX]), LumaA([u16::MAX, 0])];
    let ten_bit = ImageBuffer::from_fn(3, 32, |x, _| pixels[x as usize]);
    assert_eq!(decode_pixels(encode_png(ten_bit))[..3], [255, 100, 255]);
}

#[test]
fn opaque_or_unset_alpha_changes_no_pixel() {
    let mut rng = fastrand::Rng::with_seed(1);
    for alpha in [0, u16::MAX] {
        let rgba = DynamicImage::from(ImageBuffer::from_fn(33, 17, |_, _| {
            Rgba([rng.u16(..), rng.u16(..), rng.u16(..), alpha])
        }));
        for (with_alpha, without_alpha) in [
            (encode_png(rgba.to_rgba16()), encode_png(rgba.to_rgb16())),
            (encode_png(rgba.to_rgba8()), encode_png(rgba.to_rgb8())),
            (encode_png(rgba.to_luma_alpha16()), encode_png(rgba.to_luma16())),
            (encode_png(rgba.to_luma_alpha8()), encode_png(rgba.to_luma8())),
        ] {
            assert_eq!(decode_pixels(with_alpha), decode_pixels(without_alpha));
        }
    }
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn enrollment_stores_visible_subject() {
    for name in ["shows-001-enrols-004.png", "shows-001-refused.png"] {
        let server = Server::start().await;
        let data = fs::read(get_shared_data_path("cases/hidden_by_alpha").join(name)).unwrap();
        let rgba = image::load_from_memory(&data).unwrap().into_rgba8();
        let select_pixels = |alpha: u8| {
            encode_png(ImageBuffer::from_fn(rgba.width(), rgba.height(), |x, y| {
                let [red, green, blue, actual_alpha] = rgba[(x, y)].0;
                image::Rgb(if actual_alpha == alpha { [red, green, blue] } else { [128; 3] })
            }))
        };
        let mut client = server.client();
        enroll_subject(&mut client, "visible", [build_image(data)]).await;
        let matched = identify_subject_id(&mut client, select_pixels(255)).await;
        assert_eq!(matched.as_deref(), Some("visible"), "{name}");
        assert_eq!(identify_subject_id(&mut client, select_pixels(0)).await, None, "{name}");
    }
}
