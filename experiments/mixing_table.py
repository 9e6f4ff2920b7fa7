"""Prints each maze run's mean score over its second half, as a Markdown table.

launch/local.sh python experiments/mixing_table.py runs/mixing
"""

import collections
import sys

from maze_windows import finished_runs


def main(workdir: str) -> None:
    scores = collections.defaultdict(list)
    for run in sorted(finished_runs(workdir), key=lambda run: run.config.seed):
        config = run.config
        case = config.maze_file, config.mixing_rule, config.intrinsic_weight
        scores[case].append(run.mean("episode_return", config.frames // 2, run.frames))
    print("| Layout | Rule | λ | Score |\n|---|---|---|---|")
    for (layout, rule, weight), values in sorted(scores.items()):
        print(f"| {layout} | {rule} | {weight:g} | {', '.join(f'{x:.0f}' for x in values)} |")


if __name__ == "__main__":
    main(sys.argv[1])
