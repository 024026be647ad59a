"""How often the search's claims are right, in simulated studies where the truth is known.

Everything but training is the product's own: the space, sampler, finalists, rounds, intervals and effects.
Every world has luck that runs of one seed share, unequal noise, a type that diverges in a tenth of its runs, and
10,000 images in each evaluation split.

    none          no network is better than another; each study is extended with trials, then with seeds
    narrow        the same, but a narrower backbone loses exactly the tolerance, so that any saving is a false win
    interactions  random effects of each type in each stage, and of each pair of them
    planted       one type in one stage gains twice the seed noise, among weak interactions; 100 trials
    faint         it gains 1.4 times the noise; 30 trials

Further worlds compare two equally good networks on few images or patients, and give the rate of false wins.
"""

import argparse
import json
from collections import defaultdict

import numpy as np
from threadpoolctl import threadpool_limits

from tests.simulated import judge
from tests.simulated_data import false_wins

SHARES = {"none": 0.25, "narrow": 0.25, "interactions": 0.15, "planted": 0.1, "faint": 0.25}
FEW_IMAGES = {
    "5 patients": {"groups": 5, "size": 100},
    "20 patients": {"groups": 20, "size": 50},
    "20 patients, resampled by image": {"groups": 20, "size": 50, "knows_groups": False},
    "6 folds of 5 patients": {"groups": 5, "size": 40, "folds": 6},
    "30 images": {"groups": 30, "size": 1},
    "6 folds of 30 images": {"groups": 30, "size": 1, "folds": 6},
    "6 folds of 500 images": {"groups": 500, "size": 1, "folds": 6},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=400)
    studies, summary = parser.parse_args().studies, {}
    for number, (scenario, share) in enumerate(SHARES.items()):
        seen = defaultdict(list)
        with threadpool_limits(1):
            for seed in range(count := round(share * studies)):
                for name, value in judge(scenario, number * studies + seed).items():
                    seen[name].append(value)
        summary[scenario] = {"studies": count} | {name: round(float(np.mean(each)), 4) for name, each in seen.items()}
        print(scenario, summary[scenario], flush=True)
    for name, world in FEW_IMAGES.items():
        with threadpool_limits(1):
            summary[name] = {key: round(each, 4) for key, each in false_wins(3 * studies, **world)._asdict().items()}
        print(name, summary[name], flush=True)
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
