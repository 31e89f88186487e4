"""Time jieba's Paddle mode and LAC, unmodified. Run it once with each implementation:

    graphcore run benchmarks/clients.py
    python benchmarks/clients.py          with PaddlePaddle 1.8.5

Both need the two packages; see docs/migrating.md. A rate is that of the median call among the first 300 of a process,
each with a new sentence. The first call also compiles the plan.
"""

import random
import statistics
import time

import jieba.lac_small.predict
from LAC import LAC

SENTENCES = [
    "今天早上下了一场小雨",
    "图书馆周末延长开放到晚上十点",
    "这家工厂去年生产了三万台电动自行车",
    "研究人员在云南的山区发现了一种新的兰花",
    "从北京开往上海的列车因为大雪晚点了两个小时",
    "学校计划在明年春天以前把旧的体育馆改建成实验室",
    "市政府昨天宣布将在五年内新建十二条地铁线路和四座跨江大桥",
    "他把多年来拍摄的照片整理成一本书送给了家乡的每一所小学和中学",
    "由于原材料价格持续上涨许多小企业不得不减少产量并且推迟原定的招聘计划",
    "气象台提醒沿海地区的居民注意防范台风带来的强降雨并建议渔船在周五中午以前全部回到港口避风",
]


def new_sentence(rng):
    text = rng.choice(SENTENCES) + rng.choice(SENTENCES)
    return text[rng.randrange(5) :][: rng.randint(5, 45)]


def seconds(tag, inputs):
    times = []
    for given in inputs:
        begin = time.perf_counter()
        tag(given)
        times.append(time.perf_counter() - begin)
    return times


def report(name, tag, takes_batches):
    rng = random.Random(0)
    times = seconds(tag, [new_sentence(rng) for _ in range(300)])
    line = "%-9s one by one %5.0f/s, all 300 in %.2f s" % (name, 1 / statistics.median(times), sum(times))
    if takes_batches:
        times = seconds(tag, [[new_sentence(rng) for _ in range(30)] for _ in range(40)])
        line += "   in batches of 30 %5.0f/s" % (30 / statistics.median(times))
    print(line)


if __name__ == "__main__":
    report("jieba", jieba.lac_small.predict.get_result, False)
    for mode in ("seg", "lac", "rank"):
        report("LAC " + mode, LAC(mode=mode).run, True)
