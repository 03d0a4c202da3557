#!/usr/bin/env python3
"""Regenerates the built-in calibration of a preset.

The last 1,300 subjects of lfw/single give the visible pair, the tail quantiles and the median
embedding norm. Every second RAP3DF subject gives the three pairs with NIR. The rest are test data.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

BUILTIN_DIRECTORY = Path(__file__).resolve().parent.parent / "src/model/builtin"
SPECTRA = ("visible", "nir")
SOURCE = (
    "In 8 bits: visible against visible and the tail from the last 1,300 people of a one-photo "
    "subset of Labeled Faces in the Wild, and the pairs with NIR from every second person (39) of "
    "RAP3DF, taken with a Kinect v2."
)

Json = dict[str, Any]


def write_image_list(path: Path, subjects: list[Path]) -> Path:
    """Writes the image paths of `subjects` to `path`, and returns `path`."""
    images = [image.resolve() for subject in subjects for image in sorted(subject.iterdir())]
    path.write_text("".join(f"{image}\n" for image in images))
    return path


def with_minimal_impostor_scores(calibration: Json) -> Json:
    """Returns `calibration` with impostor scores too low to constrain a fit that starts from it."""
    distribution = {"mean": -1.0, "deviation": 1e-6}
    pair = {"scores": distribution, "crowd": distribution}
    return calibration | {"impostors": dict.fromkeys(SPECTRA, dict.fromkeys(SPECTRA, pair))}


def run_calibrate(
    command: list[str], work_directory: Path, base: Json | None, **images: Path
) -> Json:
    """Runs `nirmatch calibrate` from `base`, if any, and returns the fitted calibration."""
    base_file, output_file = work_directory / "base.json", work_directory / "out.json"
    flags = [f"--{spectrum}={path}" for spectrum, path in images.items()]
    flags += [f"--out={output_file}", "--precision=int8", "--device=cpu"]
    if base is None:
        flags.append("--provisional")
    else:
        base_file.write_text(json.dumps(with_minimal_impostor_scores(base)))
        flags.append(f"--calibration={base_file}")
    subprocess.run(command + flags, check=True)
    result: Json = json.loads(output_file.read_text())
    return result


def main() -> None:
    """Fits the calibration and writes it to `BUILTIN_DIRECTORY`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds lfw/ and rap3df/")
    parser.add_argument("--nirmatch", default="nirmatch", help="the nirmatch executable")
    parser.add_argument("--preset", default="sface", help="a name from `nirmatch models`")
    parser.add_argument("--models", help="a directory with the preset's files")
    args = parser.parse_args()
    command = [args.nirmatch, "calibrate", f"--models={args.models or args.preset}"]

    def list_subjects(directory: str) -> list[Path]:
        return sorted((args.data / directory).iterdir())

    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        lfw_list = write_image_list(work_directory / "lfw.txt", list_subjects("lfw/single")[-1300:])
        rap3df_lists = {
            spectrum: write_image_list(
                work_directory / f"{spectrum}.txt", list_subjects(f"rap3df/{spectrum}")[1::2]
            )
            for spectrum in SPECTRA
        }

        visible_fit = run_calibrate(command, work_directory, None, visible=lfw_list)
        del visible_fit["provisional"]
        nir_fit = run_calibrate(command, work_directory, visible_fit, **rap3df_lists)

    impostors = nir_fit["impostors"]
    impostors["visible"]["visible"] = visible_fit["impostors"]["visible"]["visible"]
    if args.preset == "sface":
        # Version 1 is valid with any detector, which released bundles without a calibration need.
        visible_fit["version"] = 1
        del visible_fit["detector"], visible_fit["recognizer"]
    text = json.dumps(visible_fit | {"source": SOURCE, "impostors": impostors})
    rounded = json.loads(text, parse_float=lambda number: round(float(number), 4))
    output_file = BUILTIN_DIRECTORY / f"{args.preset}.calibration.json"
    output_file.write_text(json.dumps(rounded, indent=2) + "\n")


if __name__ == "__main__":
    main()
