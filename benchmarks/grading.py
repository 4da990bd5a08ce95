"""Grading time for 300 KB of one repeated fragment: python -m benchmarks.grading"""

import importlib.util
import math
import random
import time

from synth_ai.datasets.graders import GRADERS, Grader

SIZE = 300_000
BUDGET_MS = 50
TRIES = 10
OPTIONS = {"A": "1", "B": "a word", "C": "x = 1", "D": "A or B"}
PIECES = [
    *(r"\boxed{", r"\boxed{1}", r"\boxed{x}", r"\boxed{}", r"\boxed{2\pi}", r"\frac{", r"\text{"),
    *(r"\frac{1}{2}", "Answer:", "Answer: 1", "answer", "<think>", "</think>", "10^", "e-"),
    *("1,000", "if it were ", "answer would be ", "!", "# ", " is "),
    *(",000", r"\times", "1 ", "A ", "I ", "(B)", "x=", "**", "\u0301\u0316", "or", "word "),
    *("the answer is ", "答案：", "#### ", "<answer>", "A. x\n", "B is correct ", " or "),
    *("Ｂ", "yes, "),
    *'19.,{}()^_-+*/=aA$ \n\\"²é',
]
ENDINGS = ("Answer: %s", "Answer: 1%s", r"\boxed{%s}", "The answer is %s")


def milliseconds(grader: Grader, output: str, to_beat: float) -> float:
    """The best of several tries, since other work on the machine only ever adds time.

    It stops once this output cannot be the slowest, nor over the budget.
    """
    times: list[float] = []
    while len(times) < TRIES and min(times, default=math.inf) * 1000 >= min(to_beat, BUDGET_MS):
        start = time.perf_counter()
        grader.grade(output, "B" if grader.name == "choice" else "2", options=OPTIONS)
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def main() -> None:
    rng = random.Random(0)
    fragments = PIECES + ["".join(rng.choices(PIECES, k=rng.randint(2, 4))) for _ in range(1000)]
    print(f"{len(fragments):,} fragments, each repeated to {SIZE:,} characters")
    for name in GRADERS:
        if name == "math" and not importlib.util.find_spec("math_verify"):
            print("math: skipped, as the extra is not installed")
            continue
        grader = Grader(name)
        grader.grade(r"\boxed{x}", "2")
        times: dict[str, float] = {}
        for fragment in fragments:
            body = fragment * (SIZE // len(fragment))
            # A label or a box near the end puts the fragment through their readers too.
            endings = [frame % body[:3900] for frame in ENDINGS]
            outputs = [body, *(f"{body} {ending}" for ending in endings)]
            so_far = max(times.values(), default=0)
            times[fragment] = max(milliseconds(grader, output, so_far) for output in outputs)
        slowest = max(times, key=lambda fragment: times[fragment])
        over = sum(ms >= BUDGET_MS for ms in times.values())
        print(f"{name}: slowest {times[slowest]:.1f} ms ({slowest!r}); {over} over {BUDGET_MS} ms")


if __name__ == "__main__":
    main()
