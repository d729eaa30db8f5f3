"""The tests' check that a sweep leaves the joint distribution alone, with more replicates and other seeds.

python validation/sampler_invariance.py [MODEL ...] [--replicates N]
"""

import argparse
import sys
import time
from pathlib import Path

from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "mcmc"))

from joint_distribution import sweep_scores
from test_joint_distribution import MODELS, target_of

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--replicates", type=int, default=10_000)
    options, largest, count = parser.parse_args(), 0.0, 0
    for name in options.models:
        scores = sweep_scores(target_of(name), options.replicates, seed=100 + list(MODELS).index(name)).abs()
        largest, count = max(largest, scores.fillna(float("inf")).max()), count + len(scores)
        print(f"{name:30} largest |z| {scores.max():.2f} of {len(scores):,}: {scores.idxmax()}", flush=True)
    limit = stats.norm.isf(0.01 / 2 / count)
    print(f"largest |z| {largest:.2f} of {count:,}; limit {limit:.2f}; {time.process_time():.0f} CPU seconds")
    sys.exit(int(largest > limit))
