"""Generates the benchmark's images: real faces composited onto synthetic backgrounds.

    frames.py DATA OUT

Each set is a directory of `<index>_<subject>.<extension>`, where an empty subject means no face.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from cv2.typing import MatLike

VGA, FULL_HD, PHONE_SIZE = (640, 480), (1920, 1080), (3000, 4000)
CAMERA_QUALITY, PHONE_QUALITY = 85, 92
# File names and contents.
FileIterator = Iterator[tuple[str, bytes]]

rng = np.random.default_rng(0)


def generate_noise(size: tuple[int, int], grain: int = 1) -> MatLike:
    """Returns noise with a standard deviation of about 1 and a grain size of `grain` pixels."""
    field = rng.standard_normal((size[1] // grain, size[0] // grain), np.float32)
    return cv2.resize(field, size, interpolation=cv2.INTER_CUBIC)


def draw_background(size: tuple[int, int]) -> MatLike:
    """Draws a dead leaves image, which has the edges and the power spectrum of a natural scene."""
    canvas: MatLike = np.full(size[::-1], 70, np.uint8)
    for radius in np.sort(size[0] / 100 / np.sqrt(rng.uniform(0.001, 1, 400)))[::-1]:
        x, y = (int(rng.integers(side)) for side in size)
        half_width, half_height = (int(radius * rng.uniform(0.3, 2)) for _ in range(2))
        intensity = (int(rng.integers(15, 170)),)
        if rng.random() < 0.7:
            cv2.rectangle(
                canvas,
                (x - half_width, y - half_height),
                (x + half_width, y + half_height),
                intensity,
                -1,
            )
        else:
            cv2.ellipse(
                canvas,
                (x, y),
                (half_width, half_height),
                rng.uniform(0, 180),
                0,
                360,
                intensity,
                -1,
            )
    texture = (
        1
        + 0.2 * generate_noise(size, size[0] // 4)
        + 0.04 * generate_noise(size, 16)
        + 0.03 * generate_noise(size, 3)
    )
    textured: MatLike = canvas * texture
    return cv2.GaussianBlur(textured, (0, 0), 0.8)


def paste_face(canvas: MatLike, face_image: MatLike, scale: float) -> None:
    """Alpha-blends `face_image` into `canvas` at a random position."""
    face_image = cv2.resize(face_image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    height, width = face_image.shape[:2]
    top = rng.integers(canvas.shape[0] - height + 1)
    left = rng.integers(canvas.shape[1] - width + 1)
    ramps = [
        np.minimum(np.arange(length), np.arange(length)[::-1]) / (0.06 * length)
        for length in (height, width)
    ]
    alpha = np.outer(*(np.minimum(ramp, 1).astype(np.float32) for ramp in ramps))
    region = canvas[top : top + height, left : left + width]
    region += (alpha if face_image.ndim == 2 else alpha[..., None]) * (face_image - region)


def read_image(path: Path) -> MatLike:
    image = cv2.imread(str(path), cv2.IMREAD_ANYCOLOR)
    if image is None:
        sys.exit(f"cannot read {path}")
    return image


def encode_image(image: MatLike, extension: str, *options: int) -> bytes:
    return cv2.imencode(extension, np.clip(image, 0, 255).astype(np.uint8), options)[1].tobytes()


def generate_nir_frames(
    faces: list[Path | None],
    size: tuple[int, int],
    scales: tuple[float, float],
    channels: int,
) -> FileIterator:
    for face in faces:
        frame = draw_background(size)
        if face:
            paste_face(frame, read_image(face), rng.uniform(*scales))
        frame = cv2.merge([frame + 2 * generate_noise(size)] * channels)
        name = f"{face.parent.name if face else ''}.jpg"
        yield name, encode_image(frame, ".jpg", cv2.IMWRITE_JPEG_QUALITY, CAMERA_QUALITY)


def draw_portrait(face: Path) -> MatLike:
    """Adds grain, because an upscaled photo would compress far better than a phone's photo."""
    photo = cv2.merge([draw_background(PHONE_SIZE) * tint for tint in (0.9, 1.1, 1.2)])
    paste_face(photo, read_image(face), rng.uniform(3, 4.4))
    return photo + cv2.merge(
        [3 * generate_noise(PHONE_SIZE) + 2 * generate_noise(PHONE_SIZE, 2)] * 3
    )


def generate_portraits(faces: list[Path]) -> FileIterator:
    for face in faces:
        data = encode_image(draw_portrait(face), ".jpg", cv2.IMWRITE_JPEG_QUALITY, PHONE_QUALITY)
        yield f"{face.parent.name}.jpg", data


def generate_large_images(face: Path) -> FileIterator:
    """Yields 100-megapixel images in the formats that need the most memory to decode."""
    image = cv2.resize(read_image(face), (10_000, 10_000), interpolation=cv2.INTER_NEAREST)
    yield (
        f"{face.parent.name}.jpg",
        encode_image(image, ".jpg", cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
    )
    yield (
        f"{face.parent.name}.png",
        encode_image(image, ".png", cv2.IMWRITE_PNG_COMPRESSION, 3),
    )


def copy_files(paths: list[Path]) -> FileIterator:
    return ((path.parent.name + path.suffix, path.read_bytes()) for path in paths)


def main() -> None:
    data_directory, output_directory = map(Path, sys.argv[1:])
    gallery, probes = (
        [
            data_directory / "rap3df" / line
            for line in (data_directory / "rap3df" / name).read_text().split()
        ]
        for name in ("gallery.txt", "probes.txt")
    )
    multi_photo_subjects = [
        sorted(directory.iterdir()) for directory in sorted(data_directory.glob("lfw/many/*"))
    ]
    single_photos = sorted(data_directory.glob("lfw/single/*/*"))
    neutral, smiling = (
        sorted(data_directory.glob(f"london/{expression}/*/*"))[:12]
        for expression in ("neutral", "smiling")
    )
    sets = {
        # RAP3DF's frames are 119x149, with faces about 55 pixels wide.
        "vga": generate_nir_frames([*probes], VGA, (1.2, 3), 1),
        "vga-empty": generate_nir_frames([None] * 200, VGA, (1, 1), 1),
        "hd-near": generate_nir_frames([*probes[0::4]], FULL_HD, (3, 6), 1),
        "hd-near-color": generate_nir_frames([*probes[1::4]], FULL_HD, (3, 6), 3),
        "hd-far": generate_nir_frames([*probes[2::4]], FULL_HD, (1, 1), 1),
        "hd-far-color": generate_nir_frames([*probes[3::4]], FULL_HD, (1, 1), 3),
        "hd-empty": generate_nir_frames([None] * 60, FULL_HD, (1, 1), 1),
        "hd-empty-color": generate_nir_frames([None] * 60, FULL_HD, (1, 1), 3),
        "portraits": generate_portraits(neutral),
        "portrait-probes": copy_files(smiling),
        "large": generate_large_images(neutral[0]),
        "rap3df-gallery": copy_files(gallery),
        "lfw-gallery": copy_files(
            [photos[0] for photos in multi_photo_subjects] + single_photos[:1000]
        ),
        "lfw-probes": copy_files(
            [photo for photos in multi_photo_subjects for photo in photos[1:]]
            + single_photos[-1000:]
        ),
        "rap3df-probes": copy_files(probes),
    }
    for name, files in sets.items():
        (output_directory / name).mkdir(parents=True, exist_ok=True)
        for index, (file_name, content) in enumerate(files):
            (output_directory / name / f"{index:04}_{file_name}").write_bytes(content)


if __name__ == "__main__":
    main()
