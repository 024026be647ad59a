"""How often the quickstart ends in its win, and how long it takes. The last line printed is JSON.

The win is a conclusive pick with attention that has at most 65% of the given model's parameters, loses nothing against
that model, and beats the plain network of its cost.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import nas_attn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), help="of the search")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output" / "demo")
    options, rows = parser.parse_args(), []
    for seed in options.seeds:
        folder, start = options.out / str(seed), time.monotonic()
        command = ["search", "quickstart", "--out", folder, "--set", f"search.seed={seed}"]
        subprocess.run([sys.executable, "-m", "nas_attn", *command], check=True, stdout=sys.stderr)
        seconds, study = time.monotonic() - start, nas_attn.open_study(folder)
        pick, row = study.recommendation(), study.results().query("recommended").iloc[0]
        share = row["params"] / study.history.given.params
        rows.append(
            {"seed": seed, "seconds": round(seconds), "runs": len(study.runs()), "pick": row["architecture"]}
            | {"share": round(share, 3), "wins": bool(pick.win == "both" and pick.conclusive and share <= 0.65)}
            | row[["model_gain", "equal_cost_gain", "gate_gain"]].astype(float).round(2).dropna().to_dict()
        )
        print(rows[-1], flush=True)
    print(json.dumps({"wins": sum(each["wins"] for each in rows), "searches": rows}))


if __name__ == "__main__":
    main()
