#!/usr/bin/env python3
"""Measures `nirmatch-train adapt` on RAP3DF, as docs/training.md describes.

Each fold holds out every third subject, adapts on the others, and searches the whole gallery with
the held-out subjects' frames.
"""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path

from published_calibration import write_image_list

FOLD_COUNT = 3
FIGURE_KEYS = ("rank_1", "verified_at_0.001")
DECISION_KEYS = ("right_match", "wrong_person", "left_out_named")


def accumulate_rates(command: list[str | Path], probe_count: int, totals: Counter[str]) -> None:
    """Runs the evaluation `command`, and adds its rates to `totals`, weighted by `probe_count`."""
    report = json.loads(subprocess.check_output([*command, "--frames", "3", "--json"]))
    for name in FIGURE_KEYS:
        totals[name] += probe_count * report["figures"][name]["mean"]
    for setting in report["decisions"]:
        for name in DECISION_KEYS:
            rate = setting["figures"][name]["mean"]
            totals[f"{name}, {setting['frames']} a probe"] += probe_count * rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with rap3df and lfw/single")
    parser.add_argument("work", type=Path, help="output directory for the folds' bundles")
    parser.add_argument("--models", type=Path, required=True, help="the base preset's directory")
    parser.add_argument("--folds", type=int, default=FOLD_COUNT, help="how many folds to run")
    args = parser.parse_args()

    rap3df = args.data.resolve() / "rap3df"
    work_directory = args.work
    work_directory.mkdir(parents=True, exist_ok=True)
    subjects = sorted(subject.name for subject in (rap3df / "nir").iterdir())
    frames = [rap3df / line for line in (rap3df / "probes.txt").read_text().split()]
    base_totals, adapted_totals = Counter[str](), Counter[str]()
    probe_count = 0
    for fold in range(args.folds):
        test_subjects, bundle = subjects[fold::FOLD_COUNT], work_directory / f"fold-{fold}"
        if not (bundle / "bundle.json").exists():
            adapt_command = ["nirmatch-train", "adapt", "--models", args.models, "--out", bundle]
            for spectrum in ("visible", "nir"):
                training_directories = [
                    rap3df / spectrum / name for name in subjects if name not in test_subjects
                ]
                adapt_command += [
                    f"--{spectrum}",
                    write_image_list(
                        work_directory / f"{spectrum}-{fold}.txt", training_directories
                    ),
                ]
            # --force keeps a fold that regresses, which avoids selection bias.
            adapt_command += ["--extra-visible", args.data / "lfw/single", "--force"]
            subprocess.run(adapt_command, check=True)

        probes = [frame for frame in frames if frame.parent.name in test_subjects]
        probe_count += len(probes)
        probe_list = work_directory / f"probes-{fold}.txt"
        probe_list.write_text("".join(f"{frame}\n" for frame in probes))
        eval_command = [
            "nirmatch",
            "eval",
            "--gallery",
            rap3df / "gallery.txt",
            "--probes",
            probe_list,
        ]
        accumulate_rates([*eval_command, "--models", args.models], len(probes), base_totals)
        accumulate_rates([*eval_command, "--models", bundle], len(probes), adapted_totals)

    print(f"{f'of {probe_count} frames, %':<28}{'base':>9}{'adapted':>9}")
    for name in base_totals:
        columns = (
            f"{100 * totals[name] / probe_count:>9.1f}" for totals in (base_totals, adapted_totals)
        )
        print(f"{name:<28}{''.join(columns)}")


if __name__ == "__main__":
    main()
