"""Diagnoses recordings with a trained run: python -m gearjax.predict RUN_DIR FILE ... [--json]"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from gearjax.errors import InputError
from gearjax.runtime import cli, compilations


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m gearjax.predict",
        description="Prints a verdict for each file, or why it has none.",
    )
    add = parser.add_argument
    add("run", metavar="RUN_DIR")
    add("files", metavar="FILE", nargs="+", help="or a file a sensor, as in vib=a.csv,amps=b.csv")
    add("--json", action="store_true", help="print a list of objects, one for each file")
    add("--windows", action="store_true", help="also give each window's class")
    add("--explain", type=Path, metavar="DIR", help="write a page of evidence for each file")
    add("--variant", help="of a study with several (default: its reference)")
    add("--seed", type=int, help="use one seed (default: all together)")
    add(
        "--sample-rate",
        type=float,
        metavar="HZ",
        help="overrules the files' clocks (default: their own rate, or the training files')",
    )
    add(
        "--sensors",
        default="",
        metavar="A,B",
        help="names or positions to take, in the run's order",
    )
    add("--layout", choices=["auto", "rows", "sensors"], help="rows: each row is an example")
    add("--label-column", metavar="NAME", help="its name or position, or None if there is none")
    add("--decimal", choices=["auto", ".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="of text files, such as cp1252 (default: utf-8)")
    add("--speed", type=float, metavar="HZ", help="of the shaft, in turns a second")
    add("--speed-column", metavar="NAME", help="the files' tachometer, or their column of r/min")
    add("--pulses-per-turn", metavar="N", help="of that tachometer")
    add("--orders", metavar="NAME=ORDER,...", help="the machine's, as in inner=5.415,outer=3.585")
    add(
        "--condition", metavar="NAME", help="the operating condition, as the training data names it"
    )
    add("--machine", metavar="NAME", help="for a model of orders (default: known by its orders)")
    add("--side", default="", metavar="NAME=VALUE,...", help="side inputs that the files lack")
    flags = parser.parse_intermixed_args()
    sensors = [int(x) if x.strip().isdecimal() else x for x in flags.sensors.split(",") if x]

    compilations.cache()
    from gearjax import diagnosis
    from gearjax.config import dotted
    from gearjax.config.sections import ReadOptions

    model = diagnosis.load(flags.run, flags.variant)
    options: Any = dict(sample_rate=flags.sample_rate, sensors=sensors, seed=flags.seed)
    options |= dict(speed=flags.speed, condition=flags.condition, machine=flags.machine)
    options["side"] = _pairs(flags.side)
    for name in ReadOptions.model_fields.keys() - options.keys():
        if (typed := getattr(flags, name, None)) is not None:
            options[name] = dotted.parse(f"data.{name}", typed)
    verdicts: list[dict[str, Any]] = []
    code = 0
    for file, name in zip(flags.files, _page_names(flags.files), strict=True):
        try:
            source = _pairs(file) if "=" in file and not Path(file).exists() else file
            if flags.explain:
                from gearjax.report import verdict_page  # Matplotlib is slow to import

                explained = model.explain(source, **options)
                verdict_page.write(explained, file, flags.explain / name)
                found = explained.diagnosis
            else:
                found = model.predict(source, **options)
        except InputError as error:
            code = cli.complain(error, 2)
            verdicts.append(dict(file=file, label=None, error=str(error)))
            continue
        verdict = dict(file=file, **dataclasses.asdict(found), window_count=len(found.windows))
        if flags.explain:
            verdict["page"] = str(flags.explain / name)
        if not flags.windows:
            del verdict["windows"]
        verdicts.append(verdict)
        if not flags.json:
            print(_sentence(verdict), flush=True)
    if flags.json:
        print(json.dumps(verdicts, indent=1))
    return code


def _pairs(text: str) -> dict[str, str]:
    parts = [part.partition("=") for part in text.split(",") if part]
    if not all(name and value for name, _, value in parts):
        raise InputError(f"{text} is no list of NAME=VALUE. Write it as in load=3,oil=60.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _page_names(files: list[str]) -> list[str]:
    """Files of one name, from several folders, are numbered."""
    names: dict[str, str] = {}
    for file in files:
        name, number = f"{Path(file).name}.html", 1
        while name.casefold() in names:
            number += 1
            name = f"{Path(file).name}-{number}.html"
        names[name.casefold()] = name
    return list(names.values())


def _sentence(verdict: dict[str, Any]) -> str:
    nearest = verdict["nearest"]
    if verdict["label"] != nearest:
        details = [f"nearest {nearest}"]
    elif verdict["calibrated"]:
        details = [f"probability {min(verdict['probabilities'][nearest], 0.99):.2f}"]
    else:
        details = []
    if verdict["novelty"] is not None:
        details.append(f"novelty {verdict['novelty']:.2f}")
    details.append(f"{verdict['window_count']} windows")
    if verdict["silent_windows"]:
        details[-1] += f", {verdict['silent_windows']} of them silent"
    details.append(f"sensors {', '.join(verdict['sensors'])}")
    if verdict["rate_assumed"]:
        details.append(f"taken to be at {verdict['sample_rate']:g} Hz")
    lines = [f"{verdict['file']}: {verdict['label']} ({'; '.join(details)})"]
    if verdict["reason"]:
        lines.append(verdict["reason"])
    if "page" in verdict:
        lines.append(f"see {verdict['page']}")
    lines += [f"window {index}: {x}" for index, x in enumerate(verdict.get("windows", ()))]
    return "\n  ".join(lines)


if __name__ == "__main__":
    cli.exit_with(main)
